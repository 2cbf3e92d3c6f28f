//! Where one record stands: from being pinned to a node, to its end and its collection.

use jiff::{SignedDuration, Timestamp};

use super::{deadline, hook::LifecycleHook, model::Record, recovery, rules::Rules, status::Phase};
use crate::{
    cluster::{Node, Readiness},
    disruption::{
        Plan, Situation,
        action::DisruptionAction,
        policy::{AfterDrain, Response},
    },
    kernel::{
        Cause, Step, Timer,
        time::{after, is_future, seconds},
    },
};

const DAY: SignedDuration = seconds(24 * 3600);
/// The longest that SQS keeps a message, and so could repeat it.
const QUEUE_RETENTION_MAX: SignedDuration = seconds(14 * 24 * 3600);
/// A machine that is shutting down may still report Ready for a moment.
const RETURN_TIME_MIN: SignedDuration = seconds(30);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Standing {
    /// Its node is not in the view, and a live read has yet to agree.
    Unconfirmed,
    /// Nothing is done to the node until the record names its UID.
    Unpinned,
    /// Its machine seems to have come back, and AWS has yet to say whether its lifecycle hook is over.
    HookInDoubt,
    Noted(&'static str),
    /// The drain starts at this time.
    Scheduled(Timestamp),
    /// It is due, and waits for its turn.
    Queued,
    Draining,
    Ending(Phase, &'static str),
    Ended,
}

/// Where the record stands by itself. `None` if it is due, and so only the budget has yet to decide.
pub(crate) fn standing_before_budget(
    situation: Situation<'_>,
    record: &Record,
    node: Option<&Node>,
    timer: &mut Timer,
) -> Option<Standing> {
    if record.has_ended() {
        return Some(Standing::Ended);
    }
    if record.spec.cancelled {
        return Some(Standing::Ending(Phase::Cancelled, "Cancelled."));
    }
    let Some(node) = node.filter(|node| is_target(record, node)) else {
        return match (situation.history.was_applied(Step::ReadNode, &record.meta.uid), record.node_uid()) {
            (false, _) => Some(Standing::Unconfirmed),
            (true, Some(_)) => Some(Standing::Ending(Phase::Finished, "The node is gone.")),
            (true, None) => Some(Standing::Ending(
                Phase::Finished,
                "No such node existed when this record was created. Check spec.nodeName, and create the record again.",
            )),
        };
    };
    if record.node_uid().is_none() {
        Some(Standing::Unpinned)
    } else if let Some(standing) = after_return(situation, record, node, timer) {
        Some(standing)
    } else if has_outlasted_window(record, node, timer) {
        Some(Standing::Ending(Phase::Finished, "The maintenance window has closed."))
    } else if record.spec.notice.as_ref().is_some_and(|notice| notice.action.as_deref() == Some("advise")) {
        Some(Standing::Noted("Recorded only: this event needs no drain."))
    } else {
        respond(situation, record, node, timer)
    }
}

/// For a live record whose machine has neither gone nor come back.
fn respond(situation: Situation<'_>, record: &Record, node: &Node, timer: &mut Timer) -> Option<Standing> {
    let (rules, cause) = (Rules::of(situation, Some(node)), record.spec.cause);
    if let Some((phase, message)) = recovery::ending(situation, &rules, record, node, timer) {
        return Some(Standing::Ending(phase, message));
    }
    match rules.response(record) {
        Response::Ignore => {
            return Some(Standing::Ending(Phase::Finished, "Ignored, as a DisruptionPolicy says."));
        }
        Response::Record
            if cause == Cause::Rebalance
                && timer.set(after(record.meta.created, ADVICE_LIFETIME)).is_due() =>
        {
            return Some(Standing::Ending(Phase::Finished, "The recommendation led to nothing."));
        }
        Response::Record if rules.for_cause(cause, |rule| rule.action).is_some() => {
            return Some(Standing::Noted("Recorded only, as a DisruptionPolicy says."));
        }
        Response::Record => {
            return Some(Standing::Noted("Recorded only: --enable-rebalance-draining is off."));
        }
        Response::Cordon | Response::Drain => {}
    }
    // A policy that cannot be read may have given the longer lead time that the drain began under.
    let may_be_due = record.has_started()
        && situation.heeds_policies()
        && timer.require_known(situation.view.policies()).is_err();
    if let Some((phase, message)) = expiry(situation, record, node, timer) {
        Some(Standing::Ending(phase, message))
    } else if let Some(start) = deadline::drain_start(situation, record, node)
        .filter(|start| !may_be_due && timer.set(*start).is_pending())
    {
        Some(Standing::Scheduled(start))
    } else {
        None
    }
}

fn has_outlasted_window(record: &Record, node: &Node, timer: &mut Timer) -> bool {
    node.readiness == Readiness::Ready && record.spec.window_end.is_some_and(|end| timer.set(end).is_due())
}

fn is_target(record: &Record, node: &Node) -> bool {
    match (record.node_uid(), record.instance()) {
        (Some(uid), _) => *uid == node.meta.uid,
        (None, Some(instance)) => node.instance() == Some(instance),
        // davit may have been down while the node that was meant gave its name to another.
        (None, None) => node.meta.created <= record.meta.created,
    }
}

/// `None` unless the machine seems to have come back. One that its hook still holds has only flapped.
fn after_return(
    situation: Situation<'_>,
    record: &Record,
    node: &Node,
    timer: &mut Timer,
) -> Option<Standing> {
    if !seems_back(situation, record, node, timer) {
        return None;
    }
    let has_rebooted = record.status.boot_id.is_some() && record.status.boot_id != node.boot_id;
    match LifecycleHook::of(situation, record)
        .filter(|_| !has_rebooted)
        .map_or(Some(false), |hook| hook.is_open())
    {
        None => Some(Standing::HookInDoubt),
        Some(true) => None,
        Some(false) => Some(Standing::Ending(Phase::Finished, "The machine has come back.")),
    }
}

fn seems_back(situation: Situation<'_>, record: &Record, node: &Node, timer: &mut Timer) -> bool {
    // Whoever drains a node by hand may reboot it several times before the work is done.
    let may_return = !matches!(record.spec.cause, Cause::Manual | Cause::Unhealthy | Cause::Rollout)
        && !record.is_terminal();
    if !may_return || node.readiness != Readiness::Ready {
        return false;
    }
    // A kubelet whose clock is ahead must not pass for one that has come back.
    let ready_since = node.readiness_since.filter(|time| !is_future(*time, situation.now));
    // A reboot leaves a machine on the host that is being retired. After a stop and start, AWS closes the event.
    let is_retiring = record.spec.notice.as_ref().is_some_and(|notice| notice.is_retirement());
    if is_retiring && ready_since <= record.spec.deadline {
        return false;
    }
    let has_rebooted =
        matches!((&record.status.boot_id, &node.boot_id), (Some(then), Some(now)) if then != now);
    // Maintenance can be started early, and a released machine goes when it likes.
    let may_go_early = record.spec.deadline.is_none()
        || record.status.released_at.is_some()
        || (record.spec.cause == Cause::ScheduledMaintenance && record.status.fenced_at.is_some());
    if has_rebooted && may_go_early {
        return true;
    }
    let is_news = record.status.fenced_at.is_none();
    let hook_began = (record.spec.hook.is_some() && is_news).then(|| record.noticed_at());
    let Some(went_at) = record.status.released_at.or(record.spec.deadline).or(hook_began) else {
        return false;
    };
    // Hibernation keeps the boot ID, and a late notice finds the new one already in place. Maintenance whose boot ID
    // was noted in time does neither, and there this would only be Ready flapping.
    let is_late = is_news && (record.status.boot_id.is_none() || ready_since <= Some(record.meta.created));
    let has_woken = record.spec.notice.is_some()
        && (is_late || record.spec.cause != Cause::ScheduledMaintenance)
        && ready_since > Some(after(went_at, RETURN_TIME_MIN));
    (has_rebooted || has_woken) && timer.set(went_at).is_due()
}

/// A hand-written record is never collected, or a GitOps tool would create it again.
pub(crate) fn collect(situation: Situation<'_>, record: &Record, plan: &mut Plan) {
    if record.spec.notice.is_none() && record.spec.source.is_none() {
        return;
    }
    // While its machine has a Node, the record is what keeps a repeat of the notice from draining it again.
    let could_repeat = record.instance().is_some_and(|instance| situation.view.node_of(&instance).is_some());
    let ended_at = record.status.ended_at.unwrap_or(record.meta.created);
    if plan.timer.set(after(ended_at, if could_repeat { QUEUE_RETENTION_MAX } else { DAY })).is_due() {
        plan.actions.push(DisruptionAction::DeleteRecord { record: record.meta.clone() });
    }
}

/// A recommendation is stale by then. Or switching rebalance draining on would drain every node that ever had one.
pub(crate) const ADVICE_LIFETIME: SignedDuration = seconds(3600);

/// How the record ends by a limit of time, if that has come.
pub(crate) fn expiry(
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
    match status.drained_at.filter(|_| rules.then_for(record) == AfterDrain::GiveBack && may_come_back(cause))
    {
        Some(drained_at) => timer
            .set(after(drained_at, wait))
            .is_due()
            .then_some((Phase::Finished, "The node is given back.")),
        None => {
            let since = status.fenced_at.unwrap_or(record.meta.created);
            (cause == Cause::Rebalance && timer.set(after(since, wait.max(ADVICE_LIFETIME))).is_due())
                .then_some((Phase::Finished, "The recommendation led to nothing."))
        }
    }
}

/// The API server refuses a policy that says otherwise, but a node that the cloud is about to take must not depend on that.
fn may_come_back(cause: Cause) -> bool {
    cause.can_wait() && cause != Cause::ScheduledMaintenance
}
