//! The one drain: it takes a fenced node's pods off in waves, and says how far it has come.

pub(crate) mod departure;
mod handover;
mod holds;
mod late_pods;
mod live_reads;
pub(crate) mod removal;
mod selection;
pub(crate) mod surge;
#[cfg(test)]
mod tests;

pub(crate) use holds::pod_hold;
pub(crate) use live_reads::has_sought_pods;
use removal::clear_warnings;
pub(crate) use selection::{Drain, Staying};
use selection::{Selection, Wave};
pub(crate) use surge::{Replacer, Surge, plan_restore, restore_surges};

use super::{
    inputs::NodeInputs,
    record::{Blocker, Disruption, LatePods, Rules},
    situation::{Plan, Situation},
};
use crate::{
    cluster::Node,
    kernel::{Timer, Unknown, time::after},
};

#[derive(Debug, Default)]
pub(crate) struct DrainProgress {
    pub pods_left: u32,
    pub blockers: Vec<Blocker>,
    pub tolerating: Vec<String>,
    pub late_pods: Option<Box<LatePods>>,
    /// No pod is left but those of DaemonSets.
    pub is_emptied: bool,
    pub is_drained: bool,
    /// No pod has to leave, so the fence is all that a drain comes to.
    pub is_fence_only: bool,
    /// Why the drain does not go on, if the cause is not a pod's own.
    pub waiting_for: Option<String>,
}

/// `None` while nothing is known that the records' status does not say already.
pub(crate) fn plan_drain(
    situation: Situation<'_>,
    node: &Node,
    disruption: &Disruption<'_>,
    inputs: &NodeInputs,
    plan: &mut Plan,
) -> Option<DrainProgress> {
    let Situation { view, .. } = situation;
    if !situation.evicts_for(disruption.lead) {
        plan.actions.extend(clear_warnings(view, node));
        let is_fenced = node.fence().is_some();
        return Some(DrainProgress {
            is_emptied: is_fenced,
            is_drained: is_fenced,
            is_fence_only: true,
            ..DrainProgress::default()
        });
    }
    let evictor =
        inputs.evictor.as_ref().filter(|evictor| evictor.takes_over(node, disruption, &mut plan.timer));
    let drain = Drain {
        situation,
        rules: Rules::of(situation, Some(node)),
        node,
        disruption,
        pod_rules: &inputs.pod_rules,
        evictor,
    };
    let can_wait = disruption.can_wait(situation, node, &mut plan.timer);
    let was_drained = node.note.as_ref().is_some_and(|note| disruption.was_drained(note));

    let unwatched = plan.timer.require_current(view.pods()).err();
    let has_watch_failed = view.has_listed_pods() || view.pods().last_seen().failure().is_some();
    // A new leader would otherwise list the pods of every drained node, just ahead of its list of them all.
    let polls = unwatched.is_some() && (has_watch_failed || !was_drained);
    let knows_pods = unwatched.is_none() || (polls && drain.poll_pods(!can_wait && !was_drained, plan));
    // A part of the first list would give the waves in the wrong order.
    if !knows_pods && (was_drained || !has_sought_pods(situation, node)) {
        return None;
    }
    let Selection { leaving, staying, tolerated, protected, blockers, tolerating, late_pods, unknown_rules } =
        drain.select(plan);
    if was_drained && can_wait && unknown_rules.is_some() {
        return None;
    }
    let present: Vec<_> =
        staying.iter().map(|pod| pod.wave).chain(leaving).chain(protected.clone()).collect();
    let pods_left = u32::try_from(present.len()).unwrap_or(u32::MAX);
    let mut progress =
        DrainProgress { pods_left, blockers, tolerating, late_pods, ..DrainProgress::default() };

    progress.is_emptied = knows_pods
        && protected.is_empty()
        && present.iter().all(|wave| *wave >= Wave::Daemon)
        && node.fence().is_some_and(|note| drain.has_seen_every_pod(note, plan));
    if progress.is_emptied {
        progress.waiting_for = departure::pending(situation, node, disruption, &mut plan.timer);
    } else if !knows_pods {
        progress.waiting_for = unwatched.as_ref().map(Unknown::to_string);
    }
    // DaemonSets run the storage and the network that those waits are for.
    let may_stop_daemons = progress.is_emptied && progress.waiting_for.is_none();
    progress.is_drained = may_stop_daemons && pods_left == 0;
    if staying.is_empty() && tolerated.is_empty() && evictor.is_none() {
        return Some(progress);
    }

    let is_late = disruption.halfway().is_some_and(|halfway| plan.timer.set(halfway).is_due());
    plan.summary.is_at_risk = is_late && !staying.is_empty();
    let is_stale = view.trusted_until().is_none_or(|until| plan.timer.set(until).is_due());
    plan.timer.awaits_view |= is_stale;
    let unknown = unwatched.or(unknown_rules).or_else(|| drain.unknown_kind(&mut plan.timer));
    // Replacements could land on an open node, but that is better than dying with the machine.
    if node.fence().is_none() && !is_late {
        progress.waiting_for = Some("the fence".into());
    } else if is_stale && (can_wait || !drain.poll_cause(plan)) {
        progress.waiting_for = Some("a current view of nodes and records".into());
    } else if let Some(halt) = disruption.halt(situation, node, &mut plan.timer) {
        progress.waiting_for = Some(halt);
    } else if let Some(unknown) = unknown.filter(|_| can_wait) {
        progress.waiting_for = Some(unknown.to_string());
    } else {
        if progress.blockers.is_empty()
            && staying.iter().any(|pod| matches!(pod.surge, Surge::Wanted | Surge::Starting))
        {
            let unknown = drain.unknown_to_surge().map(|unknown| unknown.to_string());
            progress.waiting_for = unknown.or(Some("replacement pods to be Ready".into()));
        }
        // A pod holds up every later wave until it has gone, whatever keeps it: those may serve its volumes or network.
        let last = if may_stop_daemons { Wave::CriticalDaemon } else { Wave::Own };
        let current = present.into_iter().fold(last, Wave::min);
        let are_told = drain.remove_in_waves(current, staying.into_iter().chain(tolerated).collect(), plan);
        if let Some(evictor) = evictor {
            progress.waiting_for.get_or_insert(evictor.wait(situation));
            if are_told {
                evictor.hand_over(situation, plan);
            }
        }
    }
    Some(progress)
}

impl Drain<'_> {
    /// A kind that every eviction depends on, if one is unknown. An agent watches neither.
    fn unknown_kind(&self, timer: &mut Timer) -> Option<Unknown> {
        let (situation, view) = (self.situation, self.situation.view);
        if view.is_partial() {
            return None;
        }
        let heeds_claims = situation.jobs.watches_node_claims;
        let claims = heeds_claims.then(|| timer.require_known(view.node_claims()).err()).flatten();
        timer.require_known(view.pdbs()).err().or(claims)
    }

    /// Returns whether every pod has been told as far as it can be, and each that is davit's to evict has been tried once.
    fn remove_in_waves(&self, current: Wave, mut staying: Vec<Staying<'_>>, plan: &mut Plan) -> bool {
        staying.sort_by_key(|pod| pod.wave);
        let (mut first_busy, mut are_told, mut unreplaced) = (None, true, Vec::new());
        for pod in staying.iter().filter(|pod| !pod.is_held()) {
            // Pods that have the same last call are still told in order, as far as its margin allows. davit's own
            // must stay for as long as it has others to stop.
            let is_behind = first_busy.is_some_and(|wave| wave < pod.wave);
            let is_due = pod.delete_at.is_some_and(|time| {
                !is_behind || (pod.wave != Wave::Own && plan.timer.set(after(time, self.patience())).is_due())
            });
            // Karpenter gives a pod all of its grace, even if the machine goes before that is over.
            let outlasts_node = self
                .disruption
                .deadline()
                .is_some_and(|deadline| after(self.situation.now, self.disruption.grace(pod.pod)) > deadline);
            let has_turn = is_due || (pod.wave <= current && (self.evictor.is_none() || outlasts_node));
            let is_warned = self.warn(pod, plan);
            are_told &= is_warned && !(has_turn && !is_due && pod.eviction.is_none());
            match &pod.surge {
                _ if !has_turn => {}
                Surge::Wanted => unreplaced.push(pod.pod),
                Surge::Starting | Surge::Stalled(_) => {}
                Surge::Clear | Surge::Unfit(_) => {
                    if self.remove(pod, is_warned, plan) {
                        first_busy.get_or_insert(pod.wave);
                    }
                }
            }
        }
        self.surger().raise(unreplaced, plan);
        are_told
    }
}
