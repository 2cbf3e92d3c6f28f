//! What a drain reads for itself, where a watch proves too little or has failed.

use jiff::{SignedDuration, Timestamp};

use super::Drain;
use crate::{
    cluster::{FenceNote, Node},
    disruption::{Plan, Situation, action::DisruptionAction},
    kernel::{
        Attempt, CallId, Step, Timer, Uid, VIEW_AGE_MAX,
        time::{after, seconds},
    },
};

/// How often a drain that cannot wait reads what it cannot watch.
const POLL: SignedDuration = seconds(2);
/// How often any other drain does so. It is slower, since the API server may be struggling.
const SLOW_POLL: SignedDuration = seconds(10);

impl<'a> Drain<'a> {
    /// Stands in for the watch of all pods. Returns whether the node's pods are known.
    pub fn poll_pods(&self, is_pressing: bool, plan: &mut Plan) -> bool {
        let last = self.last_list();
        if self.is_due(last, if is_pressing { POLL } else { SLOW_POLL }, &mut plan.timer) {
            self.list_pods(is_pressing, plan);
        }
        self.is_fresh(last, &mut plan.timer)
    }

    /// Stands in for the watches of nodes and records. Returns whether the drain's cause is known to be live.
    pub fn poll_cause(&self, plan: &mut Plan) -> bool {
        let mut is_live = true;
        for record in &self.disruption.records {
            let last = self.situation.history.last(Step::ReadCause, &record.meta.uid);
            if self.is_due(last, POLL, &mut plan.timer) {
                plan.actions.push(DisruptionAction::ReadCause {
                    record: record.meta.clone(),
                    node: self.node.meta.clone(),
                });
            }
            is_live &= self.is_fresh(last, &mut plan.timer);
        }
        is_live
    }

    /// Whether the view is proved to hold every pod of the node. An empty view proves nothing while the pod watch
    /// may be behind the fence, so the pods are listed if nothing else proves it.
    pub fn has_seen_every_pod(&self, note: &FenceNote, plan: &mut Plan) -> bool {
        let (view, history) = (self.situation.view, self.situation.history);
        let has_vanished = |uid: &CallId| {
            view.pods_on(&self.node.name()).all(|pod| pod.meta.uid != *uid)
                && !view.pods().last_seen().awaits_deletion(&Uid::from(&**uid))
        };
        // A watch that has shown the end of a pod that was evicted after the fence is past the fence.
        let is_proven = self.disruption.was_drained(note)
            || self.last_list().is_some_and(Attempt::was_applied)
            || history.iter().any(|(key, attempt)| {
                key.step == Step::Evict
                    && attempt.was_applied()
                    && attempt.at >= note.since
                    && has_vanished(&key.object)
            });
        if !is_proven {
            self.list_pods(false, plan);
        }
        is_proven
    }

    /// Whether the node's pods have been listed, or a list has failed, since `time`. If not, they are listed then.
    pub fn has_listed_since(&self, time: Timestamp, plan: &mut Plan) -> bool {
        let has_listed = self.last_list().is_some_and(|list| list.at >= time);
        if !has_listed && plan.timer.set(time).is_due() {
            self.list_pods(self.disruption.deadline().is_some(), plan);
        }
        has_listed
    }

    /// The last live list of the node's pods under this fence.
    pub fn last_list(&self) -> Option<&'a Attempt> {
        self.situation.history.last(Step::ListPods, &fence_name(self.node))
    }

    fn list_pods(&self, is_pressing: bool, plan: &mut Plan) {
        let (node, fence) = (self.node.name(), fence_name(self.node));
        if !plan.actions.iter().any(|action| matches!(action, DisruptionAction::ListPods { .. })) {
            let seen = self.situation.view.pods_on(&node).map(|pod| pod.meta.clone()).collect();
            plan.actions.push(DisruptionAction::ListPods { node, fence, seen, is_pressing });
        }
    }

    fn is_due(&self, last: Option<&Attempt>, interval: SignedDuration, timer: &mut Timer) -> bool {
        last.is_none_or(|read| !read.was_applied() || timer.set(after(read.at, interval)).is_due())
    }

    fn is_fresh(&self, last: Option<&Attempt>, timer: &mut Timer) -> bool {
        last.is_some_and(|read| read.was_applied() && timer.set(after(read.at, VIEW_AGE_MAX)).is_pending())
    }
}

/// Whether the view has the node's pods, or as many of them as a live list could get.
pub(crate) fn has_sought_pods(situation: Situation<'_>, node: &Node) -> bool {
    let view = situation.view;
    (view.has_listed_pods() && !view.pods().last_seen().may_be_discarded())
        || situation.history.last(Step::ListPods, &fence_name(node)).is_some()
}

/// Tells one drain of the node from the next.
fn fence_name(node: &Node) -> CallId {
    let since = node.note.as_ref().map(|note| note.since).unwrap_or_default();
    format!("{}@{since}", node.meta.uid).into()
}
