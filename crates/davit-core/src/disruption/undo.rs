//! Giving a node back once none of its records is draining.

use super::{
    action::DisruptionAction,
    completion::work_order,
    drain::removal,
    events::node_event,
    fence,
    record::{Phase, Record},
    report,
    situation::{Plan, Situation},
    view::DisruptionView,
};
use crate::{
    cluster::Node,
    kernel::{Attempt, Cause, EventReason, Step, Subject, Timer, time::is_future},
};

/// Plans the writes that give the node back. Returns whether the fence is still to be lifted, and can be.
pub(super) fn plan_undo(situation: Situation<'_>, node: &Node, plan: &mut Plan) -> bool {
    // The fence stays while kured reboots the node. kured found the node cordoned already, and counts on its
    // staying so. So does an agent that has claimed an order to reboot.
    if node.note.is_some()
        && (node.is_rebooting || work_order::is_under_way(situation, node, &mut plan.timer))
    {
        return false;
    }
    let actions = lift_marks(situation.view, node);
    let is_fenced = matches!(actions.first(), Some(DisruptionAction::Unfence { .. }));
    let disown = fence::disown_taints(situation, node, plan);
    plan.actions.extend(actions.into_iter().chain(disown));
    if let Some(note) = &node.note {
        let cause = node.own_taint().and_then(|taint| Cause::named(&taint.value));
        let cause = cause.or(node.lifecycle_conditions.first().map(|condition| condition.cause));
        let is_queued =
            |record: &Record| record.status.phase == Some(Phase::Queued) && !record.spec.cancelled;
        let message = if situation.view.records_of(&Subject::Node(node.name())).any(is_queued) {
            "The drain of this node is back in the queue: lifting davit's fence.".to_owned()
        } else {
            "No disruption of this node is live: lifting davit's fence.".to_owned()
        };
        plan.events.push(node_event(
            situation,
            node,
            EventReason::FenceLifted,
            cause,
            message,
            note.since.as_millisecond().to_string(),
        ));
    }
    is_fenced && !situation.history.last(Step::Unfence, &node.meta.uid).is_some_and(Attempt::was_rejected)
}

/// The writes that take every mark of davit's off a node and its pods, and restore what it changed.
pub(crate) fn lift_marks(view: &DisruptionView, node: &Node) -> Vec<DisruptionAction> {
    let unfence = fence::lift(node).into_iter();
    unfence.chain(report::clear_conditions(node)).chain(removal::clear_warnings(view, node)).collect()
}

/// Whether the fence may have a record that the view lacks. An agent lifts only one that it raised, or whose record it has seen.
pub(super) fn is_unexplained(situation: Situation<'_>, node: &Node, timer: &mut Timer) -> bool {
    let (view, Some(note)) = (situation.view, &node.note) else { return false };
    let is_own = situation.history.iter().any(|(key, _)| matches!(key.step, Step::Fence(_)));
    let is_its_cause = |record: &Record| record.status.fenced_at == Some(note.since);
    // Another leader's watch may be ahead of this one.
    let is_ahead = !is_own
        && !is_future(note.since, situation.now)
        && view.records().current_as_of() < Some(note.since)
        && !view.records_of(&Subject::Node(node.name())).any(is_its_cause);
    let is_unlisted = is_ahead || view.records().failure().is_some();
    timer.awaits_view |= is_unlisted;
    is_unlisted || (view.may_miss_cause_of(node) && !is_own)
}
