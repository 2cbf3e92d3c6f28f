//! Where one record stands: from being pinned to a node, to its end and its collection.

use jiff::{SignedDuration, Timestamp};

use super::{
    came_back::after_return, deadline, eviction, model::Record, recovery, rules::Rules, status::Phase,
};
use crate::{
    cluster::{Node, Readiness},
    disruption::{
        Plan, Situation,
        action::DisruptionAction,
        policy::{AfterDrain, Response},
    },
    kernel::{
        Cause, Step, Timer,
        time::{after, seconds},
    },
};

/// How long an ended record is kept, where its notice cannot be repeated.
const DAY: SignedDuration = seconds(24 * 3600);
/// The longest that SQS keeps a message, and so could repeat it. If a record were collected sooner, a repeat of its
/// notice could drain the node again.
const QUEUE_RETENTION_MAX: SignedDuration = seconds(14 * 24 * 3600);
/// A rebalance recommendation is stale after this long. Without a limit, switching rebalance draining on would
/// drain every node that ever had one.
const ADVICE_LIFETIME: SignedDuration = seconds(3600);

/// Where a record stands, which decides what its node's plan does for it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Standing {
    /// Its node is not in the view, and a live read has yet to agree.
    Unconfirmed,
    /// Nothing is done to the node until the record names its UID.
    Unpinned,
    /// Its machine seems to have come back, and AWS has yet to say whether its lifecycle hook is over.
    HookInDoubt,
    /// It is live, and asks for nothing, for this reason.
    Noted(&'static str),
    /// The drain starts at this time.
    Scheduled(Timestamp),
    /// It is due, and waits for a slot. Only the budget step gives this answer.
    Queued,
    /// It is due, so its node is fenced and drained.
    Draining,
    /// It is over, and its status is to get this phase and this message.
    Ending(Phase, &'static str),
    /// Its status says that it is over.
    Ended,
}

/// Where the record stands by itself. One that is due is `Draining`, and the budget step may yet queue it.
pub(crate) fn standing_before_budget(
    situation: Situation<'_>,
    record: &Record,
    node: Option<&Node>,
    timer: &mut Timer,
) -> Standing {
    if record.has_ended() {
        return Standing::Ended;
    }
    if record.spec.cancelled {
        return Standing::Ending(Phase::Cancelled, "Cancelled.");
    }
    let Some(node) = node.filter(|node| is_target(record, node)) else {
        return match (situation.history.was_applied(Step::ReadNode, &record.meta.uid), record.node_uid()) {
            (false, _) => Standing::Unconfirmed,
            (true, Some(_)) => Standing::Ending(Phase::Finished, "The node is gone."),
            (true, None) => Standing::Ending(
                Phase::Finished,
                "No such node existed when this record was created. Check spec.nodeName, and create the record again.",
            ),
        };
    };
    if let Some(origin) = &record.spec.eviction {
        eviction::standing(situation, record, origin, node, timer)
    } else if record.node_uid().is_none() {
        Standing::Unpinned
    } else if node.maintenance.is_done_for(&record.meta.key.name) {
        Standing::Ending(Phase::Finished, "The maintenance is done, and the node is given back.")
    } else if let Some(standing) = after_return(situation, record, node, timer) {
        standing
    } else if has_outlasted_window(record, node, timer) {
        Standing::Ending(Phase::Finished, "The maintenance window has closed.")
    } else if record.spec.notice.as_ref().is_some_and(|notice| notice.action.as_deref() == Some("advise")) {
        Standing::Noted("Recorded only: this event needs no drain.")
    } else {
        respond(situation, record, node, timer)
    }
}

/// Whether this is the node that the record means, and not a later one of the same name.
fn is_target(record: &Record, node: &Node) -> bool {
    match (record.node_uid(), record.instance()) {
        (Some(uid), _) => *uid == node.meta.uid,
        (None, Some(instance)) => node.instance() == Some(instance),
        // davit may have been down while the node that was meant gave its name to another.
        (None, None) => node.meta.created <= record.meta.created,
    }
}

fn has_outlasted_window(record: &Record, node: &Node, timer: &mut Timer) -> bool {
    node.readiness == Readiness::Ready && record.spec.window_end.is_some_and(|end| timer.set(end).is_due())
}

/// What the policies and the clock make of a live record whose machine has neither gone nor come back.
fn respond(situation: Situation<'_>, record: &Record, node: &Node, timer: &mut Timer) -> Standing {
    let (rules, cause) = (Rules::of(situation, Some(node)), record.spec.cause);
    if let Some((phase, message)) = recovery::ending(situation, &rules, record, node, timer) {
        return Standing::Ending(phase, message);
    }
    match rules.response(record) {
        Response::Ignore => {
            return Standing::Ending(Phase::Finished, "Ignored, as a DisruptionPolicy says.");
        }
        Response::Record
            if cause == Cause::Rebalance
                && timer.set(after(record.meta.created, ADVICE_LIFETIME)).is_due() =>
        {
            return Standing::Ending(Phase::Finished, "The recommendation led to nothing.");
        }
        Response::Record if rules.for_cause(cause, |rule| rule.action).is_some() => {
            return Standing::Noted("Recorded only, as a DisruptionPolicy says.");
        }
        Response::Record => {
            return Standing::Noted("Recorded only: --enable-rebalance-draining is off.");
        }
        Response::Cordon | Response::Drain => {}
    }
    // A policy that cannot be read may have given the longer lead time that the drain began under.
    let may_be_due = record.has_started()
        && situation.heeds_policies()
        && timer.require_known(situation.view.policies()).is_err();
    if let Some((phase, message)) = expiry(situation, record, node, timer) {
        Standing::Ending(phase, message)
    } else if let Some(start) = deadline::drain_start(situation, record, node)
        && !may_be_due
        && timer.set(start).is_pending()
    {
        Standing::Scheduled(start)
    } else {
        Standing::Draining
    }
}

/// How the record ends by a limit of time, if that has come.
fn expiry(
    situation: Situation<'_>,
    record: &Record,
    node: &Node,
    timer: &mut Timer,
) -> Option<(Phase, &'static str)> {
    let (status, cause) = (&record.status, record.spec.cause);

    if cause == Cause::Manual
        && status.emptied_at.is_none()
        && record.spec.give_up_at.is_some_and(|time| timer.set(time).is_due())
    {
        return Some((
            Phase::Cancelled,
            "Given up: the node was not drained in time, and is back in service.",
        ));
    }
    if !situation.settings.heeds_policies || situation.view.is_partial() || status.replaced_at.is_some() {
        return None;
    }
    let rules = Rules::of(situation, Some(node));
    let wait = rules.give_back_after(cause);
    if let Some(drained_at) = status.drained_at
        && rules.then_for(record) == AfterDrain::GiveBack
        && may_come_back(cause)
    {
        return timer
            .set(after(drained_at, wait))
            .is_due()
            .then_some((Phase::Finished, "The node is given back."));
    }
    let since = status.fenced_at.unwrap_or(record.meta.created);
    let is_stale = cause == Cause::Rebalance && timer.set(after(since, wait.max(ADVICE_LIFETIME))).is_due();
    is_stale.then_some((Phase::Finished, "The recommendation led to nothing."))
}

/// Whether a node may be given back after a drain for this cause. The API server refuses a policy that says
/// otherwise, but a node that the cloud is about to take must not depend on that.
fn may_come_back(cause: Cause) -> bool {
    cause.may_be_voluntary() && cause != Cause::ScheduledMaintenance
}

/// Deletes an ended record in due time. A hand-written one is never collected, or a GitOps tool would create it
/// again. One whose apps are short is kept, and its day begins when the last of them is back.
pub(crate) fn collect(situation: Situation<'_>, record: &Record, plan: &mut Plan) {
    if record.spec.notice.is_none() && record.spec.source.is_none() {
        return;
    }
    // While its machine has a Node, the record is what keeps a repeat of the notice from draining it again.
    let could_repeat = record.instance().is_some_and(|instance| situation.view.node_of(&instance).is_some());
    let spans = record.status.workloads.iter().flat_map(|impact| impact.degraded.last());
    let Some(ends) = spans.map(|span| span.end).collect::<Option<Vec<_>>>() else { return };
    let ended_at =
        ends.into_iter().fold(record.status.ended_at.unwrap_or(record.meta.created), Timestamp::max);
    if plan.timer.set(after(ended_at, if could_repeat { QUEUE_RETENTION_MAX } else { DAY })).is_due() {
        plan.actions.push(DisruptionAction::DeleteRecord { record: record.meta.clone() });
    }
}
