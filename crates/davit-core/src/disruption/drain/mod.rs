//! Step 4: taking a fenced node's pods off in waves, and saying how far that has come.
//!
//! [`plan_drain`] goes through the files in this order:
//!
//! 1. `live_reads.rs` makes sure that the node's pods are known, where the watch cannot prove it.
//! 2. `selection.rs` sorts them into those that are left alone, are leaving already, or have yet to be stopped.
//!    `late_pods.rs` bounds the evictions of pods that keep coming after the fence.
//! 3. `staying.rs` says what each pod that has yet to be stopped waits for: a hold (`holds.rs`), a replacement
//!    (`surge`), room (`room.rs`) or a PDB. `blockers.rs` puts that into words.
//! 4. `waves.rs` picks the pods whose turn it is, and `removal.rs` annotates and evicts each. `handover.rs` leaves
//!    the evicting to Karpenter, where that owns the node.
//! 5. `departure.rs` waits for volumes and load balancers once the node is empty. Then DaemonSets' pods may be
//!    stopped, and the node is Drained.
//!
//! Under a deadline each pod has a **delete time** (`Disruption::delete_at`). From then on it waits for no wave, hold
//! or replacement, and it is deleted if its eviction fails.

mod blockers;
pub(crate) mod departure;
mod handover;
mod holds;
mod late_pods;
mod live_reads;
pub(super) mod removal;
mod room;
mod selection;
mod staying;
mod surge;
#[cfg(test)]
mod tests;
mod waves;

pub(crate) use holds::{pod_hold, shortage_from_elsewhere};
use jiff::SignedDuration;
pub(crate) use live_reads::has_sought_pods;
pub(crate) use removal::ANNOTATION_PAUSE;
use removal::clear_warnings;
use selection::Selection;
pub(crate) use staying::Staying;
pub(crate) use surge::{Replacer, Surge, plan_restore, restore_surges};
use waves::Wave;

use super::{
    inputs::{Evictor, NodeInputs, PodRules},
    record::{Blocker, Disruption, LatePods, Rules},
    situation::{Plan, Situation},
};
use crate::{
    cluster::Node,
    kernel::{Timer, Unknown, time::seconds},
};

/// How long a new leader's involuntary drains wait for the first list of a kind that they can do without. The wait
/// comes out of the notice, but with none a change of leader would skip replacements and the wait for volumes.
const FIRST_LIST_WAIT: SignedDuration = seconds(5);

/// One drain of one node.
pub(crate) struct Drain<'a> {
    pub situation: Situation<'a>,
    pub rules: Rules<'a>,
    pub node: &'a Node,
    pub disruption: &'a Disruption<'a>,
    /// The tool that evicts in davit's place. A pod is then davit's to remove only at its delete time, or if its
    /// grace would outlast the node.
    pub evictor: Option<&'a Evictor>,
    pub pod_rules: &'a PodRules,
}

/// How far a drain has come, for the completion step and the report.
#[derive(Debug, Default)]
pub(super) struct DrainProgress {
    /// The pods that must still leave, terminating ones included.
    pub pods_left: u32,
    pub blockers: Vec<Blocker>,
    /// The pods that were bound after the fence because they tolerate it. They are not waited for.
    pub tolerating: Vec<String>,
    pub late_pods: Option<Box<LatePods>>,
    /// No pod is left but those of DaemonSets.
    pub is_emptied: bool,
    /// No pod has to leave any more, and volumes and load balancers have let go.
    pub is_drained: bool,
    /// No pod has to leave, so the fence is all that a drain comes to.
    pub is_fence_only: bool,
    /// Why the drain does not go on, if the cause is not a pod's own.
    pub waiting_for: Option<String>,
}

/// Plans the removal of every pod whose turn has come, and returns how far the drain is. It returns `None` while
/// nothing is known that the records' status does not say already.
pub(super) fn plan_drain(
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

    // Learn the node's pods, from the watch or else by listing them.
    let unwatched = plan.timer.require_current(view.pods()).err();
    let has_watch_failed = view.has_listed_pods() || view.pods().last_seen().failure().is_some();
    // A new leader would otherwise list the pods of every drained node, just ahead of its list of them all.
    let polls = unwatched.is_some() && (has_watch_failed || !was_drained);
    let knows_pods = unwatched.is_none() || (polls && drain.poll_pods(!can_wait && !was_drained, plan));
    // A part of the first list would give the waves in the wrong order.
    if !knows_pods && (was_drained || !has_sought_pods(situation, node)) {
        return None;
    }

    // Sort them, and count what is left.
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
    // DaemonSets run the storage and the network that volumes and load balancers need in order to let go.
    let may_stop_daemons = progress.is_emptied && progress.waiting_for.is_none();
    progress.is_drained = may_stop_daemons && pods_left == 0;
    if staying.is_empty() && tolerated.is_empty() && evictor.is_none() {
        return Some(progress);
    }

    // Remove those whose turn has come, unless the drain as a whole must wait.
    let is_late = disruption.halfway().is_some_and(|halfway| plan.timer.set(halfway).is_due());
    plan.summary.is_at_risk = is_late && !staying.is_empty();
    let is_stale = view.trusted_until().is_none_or(|until| plan.timer.set(until).is_due());
    plan.timer.awaits_view |= is_stale;
    let unknown = unwatched.or(unknown_rules).or_else(|| drain.unknown_kind(&mut plan.timer));
    // Past half of the notice, pods go even with no fence. Their replacements could land on this open node, but
    // that is better than dying with the machine.
    if node.fence().is_none() && !is_late {
        progress.waiting_for = Some("the fence".into());
    } else if is_stale && (can_wait || !drain.poll_cause(plan)) {
        progress.waiting_for = Some("a current view of nodes and records".into());
    } else if let Some(hold) = disruption.hold(situation, node, &mut plan.timer) {
        progress.waiting_for = Some(hold);
    } else if can_wait && let Some(unknown) = unknown {
        progress.waiting_for = Some(unknown.to_string());
    } else {
        if progress.blockers.is_empty()
            && staying.iter().any(|pod| matches!(pod.surge, Surge::Wanted | Surge::Starting))
        {
            let unknown = drain.unknown_to_surge().map(|unknown| unknown.to_string());
            progress.waiting_for = unknown.or(Some("replacement pods to be Ready".into()));
        }
        // A pod holds up every later wave until it has gone, whatever keeps it, since later pods may serve its
        // volumes or its network.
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
        let node_claims = if situation.jobs.watches_node_claims {
            timer.require_known(view.node_claims()).err()
        } else {
            None
        };
        timer.require_known(view.pdbs()).err().or(node_claims)
    }
}
