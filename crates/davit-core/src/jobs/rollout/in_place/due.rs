//! Which nodes are due for work in place, and what keeps one from starting.

use jiff::{SignedDuration, Timestamp};

use super::{Maintainer, model::InPlaceState};
use crate::{
    cluster::{Node, PodPhase, Readiness, Receipt},
    disruption::{Rules, work_order},
    jobs::{
        Plan,
        rollout::{Situation, WRITES_AT_ONCE},
    },
    kernel::{
        Key, Timer,
        time::{after, is_future, seconds, whole_millis},
    },
};

/// A sentinel that comes back this many times in a row is not believed, until [`STREAK_TIME`] has passed.
const STREAK_MAX: u32 = 3;
/// Reboots for the sentinel are in a row while they are no further apart than this. A daily patch is not.
const STREAK_TIME: SignedDuration = seconds(12 * 3600);

impl<'a> Maintainer<'a> {
    /// Takes up `spec.after` once its time has come. Any change to it asks again.
    pub(super) fn follow_after(&self, state: &mut InPlaceState, timer: &mut Timer) {
        let asked = self.rollout.spec.after.filter(|time| timer.set(*time).is_due());
        if asked.is_some() && asked != state.after {
            (state.after, state.answered) = (asked, false);
            state.asked_at = Some(whole_millis(self.situation.now));
        }
    }

    /// The `spec.after` that nodes are to answer now.
    pub(super) fn open_request(&self, state: &InPlaceState) -> Option<Timestamp> {
        state.after.filter(|_| state.after == self.rollout.spec.after && !state.answered)
    }

    pub(super) fn receipt_of(&self, node: &'a Node) -> Option<&'a Receipt> {
        let counts = |receipt: &&Receipt| !receipt.awaits_reboot(node.boot_id.as_deref());
        node.maintenance.receipts.iter().find(|it| it.rollout == self.rollout.meta.key.name).filter(counts)
    }

    pub(super) fn is_due(&self, node: &'a Node, state: &InPlaceState) -> bool {
        let is_asked = self.open_request(state).is_some_and(|request| {
            Some(node.meta.created) <= state.asked_at
                && self.receipt_of(node).is_none_or(|receipt| receipt.after != Some(request))
        });
        !self.rollout.is_deleting
            && (is_asked || (self.has_sentinel(node) && self.streak_of(node) < STREAK_MAX))
    }

    /// Whether the sentinel has appeared in this boot.
    pub(super) fn has_sentinel(&self, node: &Node) -> bool {
        self.spec.heeds_sentinel()
            && node.boot_id.is_some()
            && node.maintenance.agent.sentinel == node.boot_id
    }

    pub(super) fn streak_of(&self, node: &'a Node) -> u32 {
        let recent = self.receipt_of(node).filter(|it| self.situation.now < after(it.at, STREAK_TIME));
        recent.map_or(0, |receipt| receipt.streak)
    }

    /// A sentinel that davit will not act on, in a sentence.
    pub(super) fn ignored_sentinel(&self, node: &'a Node) -> Option<String> {
        node.maintenance.agent.sentinel.as_ref().filter(|_| self.spec.heeds_sentinel())?;
        let what = if !self.has_sentinel(node) {
            "has outlasted a reboot, and counts again only once it has gone"
        } else if self.streak_of(node) >= STREAK_MAX {
            "keeps coming back, and is ignored for 12 hours"
        } else {
            return None;
        };
        Some(format!("The sentinel of node {} {what}.", node.name()))
    }

    /// Why a node that is due cannot start, in words that follow its name.
    pub(super) fn obstacle(&self, node: &Node) -> Option<String> {
        let situation = self.situation;
        let blocking_pod = || {
            let mut pods = situation.view.pods_on(&node.name()).filter(|pod| pod.phase != PodPhase::Finished);
            pods.find(|pod| self.blockers.iter().any(|selector| selector.matches(&pod.labels)))
        };
        if node.readiness != Readiness::Ready {
            Some("is not Ready".into())
        } else if node.is_deleting
            || node.is_scaled_down()
            || node.is_rebooting
            || node.is_drained_by_others()
        {
            Some("is in another tool's hands".into())
        } else if node.boot_id.is_none() {
            Some("reports no boot ID".into())
        } else if self.spec.needs_agent() && !node.maintenance.agent.reboots {
            Some("has no agent that reboots; set the chart's agent.reboot.enabled".into())
        } else if let Some((_, what)) = Rules::of(situation.shared(), Some(node)).hold() {
            Some(format!("waits for {what}"))
        } else if self.blockers.is_empty() {
            None
        } else {
            blocking_pod().map(|pod| format!("has pod {}, which matches blockingPodSelector", pod.meta.key))
        }
    }
}

/// Takes off the rollout's receipts that are no longer needed. `is_needed` is asked only if the rollout exists.
pub(in crate::jobs::rollout) fn collect_receipts(
    situation: Situation<'_>,
    rollout: &Key,
    is_needed: Option<&dyn Fn(&Receipt) -> bool>,
    plan: &mut Plan,
) {
    let Situation { view, now, .. } = situation;
    let mut writes = Vec::new();
    for node in view.nodes().iter() {
        let Some(receipt) = node.maintenance.receipts.iter().find(|it| it.rollout == rollout.name) else {
            continue;
        };
        let is_counted =
            |timer: &mut Timer| receipt.streak > 0 && timer.set(after(receipt.at, STREAK_TIME)).is_pending();
        if is_needed.is_some_and(|is_needed| is_needed(receipt) || is_counted(&mut plan.timer))
            || view.records().named(&receipt.record).is_some_and(|record| !record.has_ended())
        {
            continue;
        }
        // Another leader may have written the receipt for a version of the rollout that this one has yet to see.
        if view.rollouts().current_as_of() <= Some(receipt.at) && !is_future(receipt.at, now) {
            plan.timer.awaits_view = true;
            continue;
        }
        let mut rest = node.maintenance.clone();
        rest.receipts.retain(|it| it.rollout != rollout.name);
        writes.push(work_order::write(
            node,
            rest,
            format!("take the receipt of {rollout} off node {}", node.name()),
        ));
    }
    plan.actions.extend(writes.into_iter().take(WRITES_AT_ONCE).map(Into::into));
}
