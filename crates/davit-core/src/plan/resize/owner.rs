//! Which VPA has a workload's pods: the oldest that targets their topmost owner.

use std::sync::Arc;

use jiff::SignedDuration;

use crate::{
    action::{Action, ResizeAction},
    model::{OwnerLook, Pod, Reference, Vpa},
    plan::{Plan, Situation},
    selector::Selector,
    time::{after, is_future, seconds},
    view::View,
};

/// Owners and selectors hardly ever change.
const FOUND_FRESH: SignedDuration = seconds(600);
const ABSENT_FRESH: SignedDuration = seconds(30);
/// A count of replicas that a disruption is decided on.
const COUNT_FRESH: SignedDuration = seconds(20);
/// Ends a cycle of owners.
const DEPTH_MAX: usize = 8;

pub(super) enum Control<'a> {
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

    pub(crate) fn vpa_of(&self, pod: &Pod) -> Result<&'a Vpa, String> {
        match self {
            Self::By(vpa, selector) if selector.matches(&pod.labels) => Ok(vpa),
            Self::By(vpa, _) => Err(format!("The selector of {} does not match it.", vpa.target)),
            Self::None(why) | Self::Unknown(why) => Err(why.clone()),
        }
    }
}

fn ask(asker: &dyn std::fmt::Display, owner: &Reference, plan: &mut Plan) {
    let action =
        ResizeAction::ReadOwner { requester: format!("{asker}: {owner}").into(), owner: owner.clone() };
    let action = Action::Resize(action);
    if !plan.actions.contains(&action) {
        plan.actions.push(action);
    }
}

/// The last answer, however old. It asks again when that is due.
fn look(
    situation: Situation<'_>,
    asker: &dyn std::fmt::Display,
    owner: &Reference,
    plan: &mut Plan,
) -> Option<Arc<OwnerLook>> {
    // An owner that was missing before this work began has most likely come since.
    let is_usable = |(look, asked_at): &(Arc<OwnerLook>, _)| {
        **look != OwnerLook::Missing || *asked_at >= situation.history.began
    };
    let known = situation.view.facts().owner(owner, situation.now).filter(is_usable);
    let is_due = known.as_ref().is_none_or(|(look, asked_at)| {
        let fresh = if matches!(**look, OwnerLook::Found(_) | OwnerLook::NotScalable) {
            FOUND_FRESH
        } else {
            ABSENT_FRESH
        };
        plan.has_reached(after(*asked_at, fresh), situation.now)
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
    let owner = match revision(pod) {
        Some(hash) => {
            Reference::new(&workload.namespace, "", "ReplicaSet", &format!("{}-{hash}", workload.name))
        }
        None => workload.clone(),
    };
    let known = situation.view.facts().owner(&owner, situation.now);
    let Some((look, _)) =
        known.filter(|(_, asked_at)| !plan.has_reached(after(*asked_at, COUNT_FRESH), situation.now))
    else {
        ask(workload, &owner, plan);
        return Err("Reading its controller.".into());
    };
    match &*look {
        OwnerLook::Found(found) => Ok(found.replicas),
        OwnerLook::Missing => Ok(Some(0)),
        OwnerLook::NotScalable => Err(format!("{owner} does not say how many pods it wants.")),
        OwnerLook::Unreadable(error) => Err(format!("{owner} cannot be read: {error}")),
    }
}

/// Tells one ReplicaSet of a Deployment from the next.
pub(super) fn revision(pod: &Pod) -> Option<&str> {
    pod.owned_by("Deployment").and(pod.labels.get("pod-template-hash"))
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
        let (parent, why) = match &*look(situation, asker, &owner, plan)? {
            OwnerLook::Found(found) => {
                best = Some((owner.clone(), found.selector.clone()));
                (found.parent.clone(), String::new())
            }
            OwnerLook::Unreadable(error) => {
                return Some(Err(NoTop::Unreadable(format!("{owner} cannot be read: {error}"))));
            }
            OwnerLook::Missing if owner.api_version.is_none() => {
                return Some(Err(NoTop::Absent(format!("There is no {owner}."))));
            }
            OwnerLook::Missing => (None, format!("There is no {owner}.")),
            OwnerLook::NotScalable => {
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

/// One rule for new pods and running ones, or each would undo the other.
fn winner<'a>(view: &'a View, top: &Reference) -> Option<&'a Vpa> {
    view.vpas_of(top).min_by_key(|vpa| (!vpa.sizes_pods(), vpa.meta.created))
}

/// `None` until the owners have been read.
pub(super) fn control<'a>(
    situation: Situation<'a>,
    workload: &'a Reference,
    plan: &mut Plan,
) -> Option<Control<'a>> {
    let untargeted =
        |top: &Reference| Control::None(format!("No valid VerticalPodAutoscaler targets {top}."));
    if !situation.view.may_have_vpa(workload) {
        return Some(untargeted(workload));
    }
    Some(match top(situation, workload, workload, plan)? {
        Ok((top, selector)) => {
            winner(situation.view, &top).map_or_else(|| untargeted(&top), |vpa| Control::By(vpa, selector))
        }
        Err(NoTop::Absent(why)) => Control::None(why),
        Err(NoTop::Unreadable(why)) => Control::Unknown(why),
    })
}

pub enum Standing {
    Usable,
    /// Each with the reason.
    Untargeted(String),
    Outranked(String),
}

/// Whether the VPA can have pods. `None` until that is known.
pub(crate) fn standing(situation: Situation<'_>, vpa: &Vpa, plan: &mut Plan) -> Option<Standing> {
    let key = &vpa.meta.key;
    let top = top(situation, key, &vpa.target, plan)?;
    Some(match top {
        Err(NoTop::Unreadable(why)) => Standing::Untargeted(why),
        Err(NoTop::Absent(why)) => {
            // A chart often creates the VPA just before its target.
            let is_missing =
                look(situation, key, &vpa.target, plan).is_some_and(|look| *look == OwnerLook::Missing);
            let is_new = is_missing && !is_future(vpa.meta.created, situation.now);
            if is_new && !plan.has_reached(after(vpa.meta.created, ABSENT_FRESH * 2), situation.now) {
                return None;
            }
            Standing::Untargeted(why)
        }
        Ok((top, _)) if !top.names(&vpa.target) => {
            Standing::Untargeted(format!("{} belongs to {top}; target that.", vpa.target))
        }
        Ok((top, _)) => match winner(situation.view, &top).filter(|winner| winner.meta.key != *key) {
            Some(winner) => {
                Standing::Outranked(format!("The older {} has the same target.", winner.meta.key.name))
            }
            None => Standing::Usable,
        },
    })
}
