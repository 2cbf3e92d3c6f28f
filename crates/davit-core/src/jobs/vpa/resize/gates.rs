//! What an eviction, or a resize that restarts a container, must get past. Each answer is why it may not go now.
//!
//! Upstream's `minReplicas` and eviction tolerance:
//! <https://github.com/kubernetes/autoscaler/blob/master/vertical-pod-autoscaler/pkg/updater/restriction/pods_restriction_factory.go>

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
};

use jiff::SignedDuration;

use super::{
    Decision, Resizer, case::Case, event, initial_resources::is_own, owner, replacement::Replacement, state,
};
use crate::{
    cluster::{Marker, Pdb, Pod, PodPhase, Readiness, Size},
    disruption::{Rules, Turn, is_in_force, pod_deferral, pod_hold},
    jobs::{
        Action, Plan,
        vpa::{action::ResizeAction, model::Vpa, sizing::meets_requirements},
    },
    kernel::{
        Key, ResizeReason, Timer, Uid, Unknown, digest,
        time::{after, is_future, seconds},
    },
};

/// How often the webhook's Lease is read while it is not known to be renewed.
const LEASE_RECHECK: SignedDuration = seconds(10);
/// How soon a pod that found no room is tried again. Room can appear on any node or in a quota, and no such change
/// outdates this plan.
const ROOM_RECHECK: RangeInclusive<SignedDuration> = seconds(5)..=seconds(60);
/// The pause grows by a second for this many nodes, since the search costs more in a larger cluster.
const NODES_PER_SECOND: i64 = 20;

/// Why a pod may not go now. `Wait` passes by itself, and `Blocked` needs something to change.
pub(super) type Stop = (Decision, String);

pub(super) fn waiting_for(unknown: Unknown) -> Stop {
    (Decision::Wait, format!("Waiting for {unknown}."))
}

fn unless(holds: bool, decision: Decision, why: impl FnOnce() -> String) -> Result<(), Stop> {
    if holds { Ok(()) } else { Err((decision, why())) }
}

/// The pods of one direct controller.
#[derive(Clone, Copy, Default)]
struct Tally {
    live: u32,
    running: u32,
    ready: u32,
}

/// The checks, with the counts that all of one workload's pods share.
pub(super) struct Gates<'a, 'r> {
    resizer: &'r Resizer<'a>,
    vpa: &'a Vpa,
    /// The pods whose turn has yet to show on them.
    spoken_for: BTreeSet<&'a Uid>,
    tallies: BTreeMap<Option<&'a str>, Tally>,
    /// How many healthy pods each PDB has, once they have been counted.
    healthy: BTreeMap<&'a Key, i32>,
}

impl<'a, 'r> Gates<'a, 'r> {
    pub fn new(resizer: &'r Resizer<'a>, vpa: &'a Vpa, spoken_for: BTreeSet<&'a Uid>) -> Self {
        let mut gates = Self { resizer, vpa, spoken_for, tallies: BTreeMap::new(), healthy: BTreeMap::new() };
        for pod in &resizer.pods {
            let is_up = gates.is_up(pod);
            let tally = gates.tallies.entry(pod.revision()).or_default();
            tally.live += 1;
            tally.running += u32::from(is_up);
            tally.ready += u32::from(is_up && pod.ready);
        }
        gates
    }

    fn is_up(&self, pod: &Pod) -> bool {
        let node = pod.node.as_ref().and_then(|name| self.resizer.situation.view.nodes().named(name));
        pod.is_active()
            && pod.phase == PodPhase::Running
            && node.is_some_and(|node| node.readiness == Readiness::Ready)
            && !self.spoken_for.contains(&pod.meta.uid)
            && !state::may_be_restarting(pod)
    }

    /// Whether all that the user has said of this pod and its node lets it go.
    pub(super) fn consent(
        &self,
        case: &Case<'a, '_>,
        rules: &Rules<'_>,
        evicts: bool,
        timer: &mut Timer,
    ) -> Result<(), Stop> {
        let (situation, pod, blocked) = (self.resizer.situation, case.pod, Decision::Blocked);
        let view = situation.view;
        timer.require_current(view.pdbs()).map_err(waiting_for)?;
        if situation.disruption.heeds_policies {
            timer.require_current(view.policies()).map_err(waiting_for)?;
            timer.require_current(view.ledgers()).map_err(waiting_for)?;
        }
        // A VPA that evicts only to shrink must still let a shrink be undone.
        let is_asked_for = self.vpa.requirements.is_empty()
            || case.memory.is_restored
            || meets_requirements(&self.vpa.requirements, &case.current, &case.advice);
        unless(is_asked_for, blocked, || "The change does not meet its VPA's evictionRequirements.".into())?;
        let least = self.vpa.min_replicas.unwrap_or(self.resizer.settings.min_replicas);
        let live = self.tallies[&pod.revision()].live;
        unless(live >= least, blocked, || {
            format!("Its controller has {live} of the {least} pods that minReplicas asks for.")
        })?;
        if let Some((_, what)) = rules.hold() {
            return Err((blocked, format!("Waiting for {what}.")));
        }
        for policy in &rules.policies {
            let is_closed = policy
                .budgets
                .iter()
                .any(|it| it.stops_resizes() && is_in_force(situation.shared(), it, timer));
            unless(!is_closed, Decision::Wait, || {
                format!("DisruptionPolicy {} allows no disruption now.", policy.meta.key)
            })?;
        }
        if let Some(what) = rules.closed_window(timer) {
            return Err((Decision::Wait, format!("Waiting for {what}.")));
        }
        // A resize holds no node, so nothing caps the pod's say in it.
        if let Some(why) = pod_deferral(pod, situation.now, timer) {
            return Err((Decision::Wait, why));
        }
        // A restart loses no data and no Job, so only a marker holds it.
        let is_held = evicts || matches!(pod.template.marker, Some(Marker::DoNotDisrupt { .. }));
        if is_held
            && let Some(node) = case.node()
            && let Some(why) = pod_hold(situation.shared(), rules, node, pod, timer)
        {
            return Err((blocked, why));
        }
        Ok(())
    }

    /// Whether a webhook is there to give a new pod its size.
    pub fn webhook(&self, plan: &mut Plan) -> Result<(), Stop> {
        let situation = self.resizer.situation;
        let Some((lease, timeout)) = &self.resizer.settings.admission else { return Ok(()) };
        // A renewal that lies in the future would vouch for a webhook long after its death.
        let known = situation.view.webhook_lease(situation.now);
        let known = known
            .map(|(renewed_at, asked_at)| (renewed_at.filter(|time| !is_future(*time, asked_at)), asked_at));
        if known
            .and_then(|(renewed_at, _)| renewed_at)
            .is_some_and(|time| situation.now < after(time, *timeout))
        {
            return Ok(());
        }
        if known.is_none_or(|(_, asked_at)| plan.timer.set(after(asked_at, LEASE_RECHECK)).is_due()) {
            let requester = self.resizer.workload.to_string().into();
            let action = Action::from(ResizeAction::ReadAdmission { requester, lease: lease.clone() });
            if !plan.actions.contains(&action) {
                plan.actions.push(action);
            }
        }
        // A Lease that was alive when it was last read has most likely been renewed since.
        let was_alive = known.is_none_or(|(renewed_at, asked_at)| {
            renewed_at.is_some_and(|time| asked_at < after(time, *timeout))
        });
        Err(match was_alive {
            true => (Decision::Wait, format!("Reading the Lease {lease}.")),
            false => (
                Decision::Blocked,
                format!("No webhook renews the Lease {lease}, so a new pod would not get the new size."),
            ),
        })
    }

    /// Whether a pod of the new size would be admitted and placed, beside those of the pods that are going already.
    pub fn replacement(
        &self,
        case: &Case<'a, '_>,
        held: Option<&Turn>,
        leaves_first: bool,
        plan: &mut Plan,
    ) -> Result<(), Stop> {
        let (situation, pod, view) = (self.resizer.situation, case.pod, self.resizer.situation.view);
        unless(!is_own(pod), Decision::Blocked, || "davit's webhook does not size davit's own pods.".into())?;
        let quotas = plan.timer.require_known(view.quotas()).map_err(waiting_for)?;
        let quotas = quotas.in_namespace(&pod.meta.key.namespace).collect();
        let replacement = Replacement { resizer: self.resizer, vpa: self.vpa, case, quotas, leaves_first };
        let going = self.spoken_for.iter().copied().filter(|uid| **uid != pod.meta.uid).collect();
        let reserved = replacement.reserved(held);
        let Some(why) = replacement.obstacle(&going, reserved).map_err(waiting_for)? else { return Ok(()) };
        let pause = seconds(view.nodes().count().try_into().unwrap_or(i64::MAX) / NODES_PER_SECOND);
        plan.timer.set(after(situation.now, pause.clamp(*ROOM_RECHECK.start(), *ROOM_RECHECK.end())));
        if !going.is_empty()
            || (reserved != Size::default() && replacement.obstacle(&going, Size::default()) == Ok(None))
        {
            return Err((
                Decision::Wait,
                "There is no room to replace it beside the pods that are going.".into(),
            ));
        }
        let message = format!("No pod of {} is evicted for its size. {why}", self.resizer.workload);
        let dedup_key = digest(&format!("{}{message}", self.vpa.spec_digest));
        plan.events.push(event(situation, ResizeReason::NoRoomForSize, &self.vpa.meta, dedup_key, message));
        Err((Decision::Blocked, why))
    }

    /// Whether the eviction tolerance lets the pod go. Returns how many pods the whole workload wants, if the pod's
    /// controller has all of them.
    pub fn tolerance(&self, pod: &'a Pod, plan: &mut Plan) -> Result<Option<u32>, Stop> {
        if pod.phase == PodPhase::Pending {
            return Ok(None);
        }
        let Resizer { situation, settings, workload, .. } = self.resizer;
        let tally = self.tallies[&pod.revision()];
        let wanted = owner::replicas(*situation, workload, pod, plan).map_err(|why| (Decision::Wait, why))?;
        let configured = wanted.unwrap_or(tally.live);
        // A pod that is not Ready costs no service, and a resize may be just what it needs.
        let others = if pod.ready { tally.ready } else { tally.running } - u32::from(self.is_up(pod));
        let tolerance = ((f64::from(configured) * settings.tolerance) as u32).max(1);
        unless(configured > 0 && others + tolerance >= configured, Decision::Wait, || {
            format!("Only {tolerance} of its controller's {configured} pods may be down at once.")
        })?;
        Ok(if self.tallies.len() == 1 { wanted } else { None })
    }

    /// Whether the pod's PDB has room. The server holds an eviction to a PDB but not a restart, and the PDB's status
    /// lags the restarts that davit has begun.
    pub fn pdb(&mut self, pod: &'a Pod, evicts: bool) -> Result<(), Stop> {
        let view = self.resizer.situation.view;
        let pdbs = view.pdbs_covering(pod);
        let mut has_room = !Pdb::would_refuse(&pdbs, pod);
        if !evicts
            && pod.ready
            && let Some(pdb) = pdbs.first()
        {
            let covered =
                view.pods().last_seen().in_namespace(&pod.meta.key.namespace).filter(|it| pdb.covers(it));
            let known = self.healthy.get(&pdb.meta.key).copied();
            let healthy =
                known.unwrap_or_else(|| covered.filter(|it| it.ready && self.is_up(it)).count() as i32);
            self.healthy.insert(&pdb.meta.key, healthy);
            has_room &= healthy - i32::from(self.is_up(pod)) >= pdb.required;
        }
        unless(has_room, Decision::Wait, || {
            let names: Vec<_> = pdbs.iter().map(|pdb| &*pdb.meta.key.name).collect();
            format!("PodDisruptionBudget {} has no room.", names.join(", "))
        })
    }
}
