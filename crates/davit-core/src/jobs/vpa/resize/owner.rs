//! Which VPA has a workload's pods: the oldest that targets their topmost owner.
//!
//! Upstream's is `GetControllingVPAForPod`:
//! <https://github.com/kubernetes/autoscaler/blob/master/vertical-pod-autoscaler/pkg/utils/vpa/api.go>

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};

use crate::{
    cluster::{OwnerSnapshot, Pod},
    disruption::DisruptionAction,
    jobs::{
        Action, Plan, View,
        vpa::{Situation, model::Vpa},
    },
    kernel::{
        Reference, Selector,
        time::{after, before, is_future, seconds},
    },
};

/// How long a read of an owner is used. Owners hardly ever change, and a built-in one's selector never does.
const FOUND_FRESH: SignedDuration = seconds(600);
/// How long a read of a `/scale` is used. Its selector may follow the active revision.
const SCALE_FRESH: SignedDuration = seconds(60);
/// How soon an owner that was missing or unreadable is read again.
const ABSENT_FRESH: SignedDuration = seconds(30);
/// How long a count of replicas may decide a disruption. With a higher value, the tolerance could rest on a scale
/// that has changed.
const COUNT_FRESH: SignedDuration = seconds(20);
/// How many owners are followed upwards, which ends a cycle of them.
const DEPTH_MAX: usize = 8;

/// Which VPA has the pods of one controller.
pub(super) enum Control<'a> {
    /// This VPA has those that the selector matches.
    By(&'a Vpa, Selector),
    /// Why no VPA has them.
    None(String),
    /// Which owner cannot be read, and why.
    Unknown(String),
}

/// Why a workload has no topmost owner that a VPA could target.
enum NoTop {
    Absent(String),
    Unreadable(String),
}

impl<'a> Control<'a> {
    pub fn vpa(&self) -> Option<&'a Vpa> {
        if let Self::By(vpa, _) = self { Some(vpa) } else { None }
    }

    pub(super) fn vpa_of(&self, pod: &Pod) -> Result<&'a Vpa, String> {
        match self {
            Self::By(vpa, selector) if selector.matches(&pod.labels) => Ok(vpa),
            Self::By(vpa, _) => Err(format!("The selector of {} does not match it.", vpa.target)),
            Self::None(why) | Self::Unknown(why) => Err(why.clone()),
        }
    }
}

/// The control of each ReplicaSet that a workload's pods name, since only their names say that they belong together.
pub(super) struct Controls<'a>(BTreeMap<Option<&'a str>, Control<'a>>);

impl<'a> Controls<'a> {
    /// Returns `None` until the owners have been read.
    pub fn of(
        situation: Situation<'a>,
        workload: &Reference,
        pods: &[&'a Pod],
        plan: &mut Plan,
    ) -> Option<Self> {
        let mut by_revision = BTreeMap::<_, Vec<_>>::new();
        for pod in pods {
            by_revision.entry(pod.revision()).or_default().push(*pod);
        }
        if pods.is_empty() {
            by_revision.insert(None, Vec::new());
        }
        let doubted_before = before(situation.now, ABSENT_FRESH);
        let of = |(revision, pods): (_, Vec<_>)| {
            Some((revision, control(situation, workload, &pods, doubted_before, plan)?))
        };
        // All are asked for at once, before any is found to be missing.
        let all: Vec<_> = by_revision.into_iter().map(of).collect();
        all.into_iter().collect::<Option<_>>().map(Self)
    }

    /// The control that speaks for the workload: one that is not known, or else one that has a VPA.
    pub fn main(&self) -> &Control<'a> {
        const NOBODY: &Control<'_> = &Control::None(String::new());
        let rank = |it: &&Control<'_>| (!matches!(it, Control::Unknown(_)), it.vpa().is_none());
        self.0.values().min_by_key(rank).unwrap_or(NOBODY)
    }

    pub fn vpa_of(&self, pod: &Pod) -> Result<&'a Vpa, String> {
        let own = self.0.iter().find(|(revision, _)| **revision == pod.revision());
        let vpa = own.map_or(self.main(), |(_, own)| own).vpa_of(pod)?;
        match self.main().vpa().filter(|other| other.meta.key != vpa.meta.key) {
            Some(other) => {
                Err(format!("Its ReplicaSet is named like those of {}, whose VPA goes first.", other.target))
            }
            None => Ok(vpa),
        }
    }
}

fn ask(asker: &dyn std::fmt::Display, owner: &Reference, plan: &mut Plan) {
    let action =
        DisruptionAction::ReadOwner { requester: format!("{asker}: {owner}").into(), owner: owner.clone() };
    let action = Action::from(action);
    if !plan.actions.contains(&action) {
        plan.actions.push(action);
    }
}

/// The last answer about the owner, however old. It asks again when that is due.
fn read_owner(
    situation: Situation<'_>,
    asker: &dyn std::fmt::Display,
    owner: &Reference,
    plan: &mut Plan,
) -> Option<Arc<OwnerSnapshot>> {
    // An owner that was missing before this work began has most likely come since.
    let is_usable = |(look, asked_at): &(Arc<OwnerSnapshot>, _)| {
        **look != OwnerSnapshot::Missing || *asked_at >= situation.history.began
    };
    let known = situation.view.owner_snapshot(owner, situation.now).filter(is_usable);
    let is_due = known.as_ref().is_none_or(|(look, asked_at)| {
        let fresh = match **look {
            OwnerSnapshot::Found(_) if owner.api_version.is_some() => SCALE_FRESH,
            OwnerSnapshot::Found(_) | OwnerSnapshot::NotScalable => FOUND_FRESH,
            OwnerSnapshot::Missing | OwnerSnapshot::Unreadable(_) => ABSENT_FRESH,
        };
        plan.timer.set(after(*asked_at, fresh)).is_due()
    });
    if is_due {
        ask(asker, owner, plan);
    }
    known.map(|(look, _)| look)
}

/// What the pod's own controller is set to, or 0 if that is gone. The error says why that is not known.
pub(super) fn replicas(
    situation: Situation<'_>,
    workload: &Reference,
    pod: &Pod,
    plan: &mut Plan,
) -> Result<Option<u32>, String> {
    let owner = pod.controller().unwrap_or_else(|| workload.clone());
    let known = situation.view.owner_snapshot(&owner, situation.now);
    let Some((look, _)) =
        known.filter(|(_, asked_at)| plan.timer.set(after(*asked_at, COUNT_FRESH)).is_pending())
    else {
        ask(workload, &owner, plan);
        return Err("Reading its controller.".into());
    };
    match &*look {
        OwnerSnapshot::Found(found) => Ok(found.replicas),
        OwnerSnapshot::Missing => Ok(Some(0)),
        OwnerSnapshot::NotScalable => Err(format!("{owner} does not say how many pods it wants.")),
        OwnerSnapshot::Unreadable(error) => Err(format!("{owner} cannot be read: {error}")),
    }
}

/// How many pods a new pod's controller has yet to create, by a read that was made for this pod.
pub(super) fn uncreated(situation: Situation<'_>, pod: &Pod, plan: &mut Plan) -> Option<u32> {
    let owner = pod.controller()?;
    let known = situation.view.owner_snapshot(&owner, situation.now);
    let Some((look, _)) = known.filter(|(_, asked_at)| *asked_at >= situation.history.began) else {
        ask(&pod.meta.key, &owner, plan);
        return None;
    };
    Some(if let OwnerSnapshot::Found(found) = &*look { found.uncreated } else { 0 })
}

/// Reads the Jobs in the VPA's namespace, since only a Job's owner references tell which CronJob made it.
pub(crate) fn read_jobs(situation: Situation<'_>, vpa: &Vpa, plan: &mut Plan) {
    let jobs: BTreeSet<_> =
        situation.view.job_pods(&vpa.meta.key.namespace).filter_map(Pod::workload).collect();
    for job in &jobs {
        read_owner(situation, &vpa.meta.key, job, plan);
    }
}

/// The highest owner that is built in or has `/scale`, with its selector, or why there is none. `None` until that is known.
fn top(
    situation: Situation<'_>,
    asker: &dyn std::fmt::Display,
    start: &Reference,
    plan: &mut Plan,
) -> Option<Result<(Reference, Selector), NoTop>> {
    let (mut owner, mut best) = (start.clone(), None);
    for _ in 0..DEPTH_MAX {
        let (parent, why) = match &*read_owner(situation, asker, &owner, plan)? {
            OwnerSnapshot::Found(found) => {
                best = Some((owner.clone(), found.selector.clone()));
                (found.parent.clone(), String::new())
            }
            OwnerSnapshot::Unreadable(error) => {
                return Some(Err(NoTop::Unreadable(format!("{owner} cannot be read: {error}"))));
            }
            OwnerSnapshot::Missing if owner.api_version.is_none() => {
                return Some(Err(NoTop::Absent(format!("There is no {owner}."))));
            }
            OwnerSnapshot::Missing => (None, format!("There is no {owner}.")),
            OwnerSnapshot::NotScalable => {
                let version = owner.api_version.as_deref().unwrap_or_default();
                (
                    None,
                    format!(
                        "The cluster has no kind {} in {version:?} with a scale subresource.",
                        owner.kind
                    ),
                )
            }
        };
        let Some(parent) = parent else {
            let selecting = |(top, selector): (Reference, Option<Selector>)| match selector {
                Some(selector) => Ok((top, selector)),
                None => Err(format!("{top} has no selector.")),
            };
            return Some(best.ok_or(why).and_then(selecting).map_err(NoTop::Absent));
        };
        owner = parent;
    }
    Some(Err(NoTop::Absent(format!("The owners of {start} go round in a circle."))))
}

/// Whether a VPA that targets the workload could have its pods. `None` while its owners are not known.
pub(crate) fn is_topmost(situation: Situation<'_>, workload: &Reference, plan: &mut Plan) -> Option<bool> {
    let (top, _) = top(situation, &format_args!("the VPA of {workload}"), workload, plan)?.ok()?;
    Some(top.names(workload))
}

/// The VPA that has this workload. New pods and running ones go by this one rule, or each would undo the other.
fn winner<'a>(view: &'a View, top: &Reference) -> Option<&'a Vpa> {
    view.vpas_of(top).min_by_key(|vpa| vpa.rank())
}

/// Which VPA has these pods, which share one controller. Returns `None` until the owners have been read.
///
/// A selector that leaves a pod out is read again if it dates from before `doubted_before`.
pub(super) fn control<'a>(
    situation: Situation<'a>,
    workload: &Reference,
    pods: &[&Pod],
    doubted_before: Timestamp,
    plan: &mut Plan,
) -> Option<Control<'a>> {
    let untargeted =
        |top: &Reference| Control::None(format!("No valid VerticalPodAutoscaler targets {top}."));
    if !situation.view.may_have_vpa(workload) {
        return Some(untargeted(workload));
    }
    let controller = pods.first().and_then(|pod| pod.controller()).unwrap_or_else(|| workload.clone());
    let (top, selector) = match top(situation, workload, &controller, plan)? {
        Ok(found) => found,
        Err(NoTop::Absent(why)) => return Some(Control::None(why)),
        Err(NoTop::Unreadable(why)) => return Some(Control::Unknown(why)),
    };
    let Some(vpa) = winner(situation.view, &top) else { return Some(untargeted(&top)) };
    if pods.iter().any(|pod| !selector.matches(&pod.labels)) {
        let (_, asked_at) = situation.view.owner_snapshot(&top, situation.now)?;
        plan.timer.set(after(asked_at, ABSENT_FRESH + seconds(1)));
        if asked_at < doubted_before {
            ask(workload, &top, plan);
        }
    }
    // A change to the VPA outdates only the workload that is named as its target is.
    plan.timer.awaits_view |= !top.names(workload) && !top.may_own_workloads();
    Some(Control::By(vpa, selector))
}

/// Whether a VPA can have its target's pods.
pub enum TargetStanding {
    Usable,
    /// The target cannot have pods, for this reason.
    Untargeted(String),
    /// Another VPA has the same target and goes first. The string says which.
    Outranked(String),
}

/// Whether the VPA can have pods. `None` until that is known.
pub(crate) fn target_standing(
    situation: Situation<'_>,
    vpa: &Vpa,
    plan: &mut Plan,
) -> Option<TargetStanding> {
    let key = &vpa.meta.key;
    let top = top(situation, key, &vpa.target, plan)?;
    Some(match top {
        Err(NoTop::Unreadable(why)) => TargetStanding::Untargeted(why),
        Err(NoTop::Absent(why)) => {
            // A chart often creates the VPA just before its target.
            let is_missing = read_owner(situation, key, &vpa.target, plan)
                .is_some_and(|look| *look == OwnerSnapshot::Missing);
            let is_new = is_missing && !is_future(vpa.meta.created, situation.now);
            if is_new && plan.timer.set(after(vpa.meta.created, ABSENT_FRESH * 2)).is_pending() {
                return None;
            }
            TargetStanding::Untargeted(why)
        }
        Ok((top, _)) if !top.names(&vpa.target) => {
            TargetStanding::Untargeted(format!("{} belongs to {top}; target that.", vpa.target))
        }
        Ok((top, _)) => match winner(situation.view, &top).filter(|winner| winner.meta.key != *key) {
            Some(winner) => {
                TargetStanding::Outranked(format!("The older {} has the same target.", winner.meta.key.name))
            }
            None => TargetStanding::Usable,
        },
    })
}
