//! Whether a machine that the cloud took away has come back, which ends its record.

use jiff::SignedDuration;

use super::{hook::LifecycleHook, lifecycle::Standing, model::Record, status::Phase};
use crate::{
    cluster::{Node, Readiness},
    disruption::Situation,
    kernel::{
        Cause, Timer,
        time::{after, is_future, seconds},
    },
};

/// A node must become Ready this long after its machine went to count as back. A machine that is shutting down may
/// still report Ready for a moment, and a lower value would lift its fence just as it goes.
const RETURN_TIME_MIN: SignedDuration = seconds(30);

/// The record's standing if its machine seems to have come back. A machine that its hook still holds has only
/// flapped.
pub(super) fn after_return(
    situation: Situation<'_>,
    record: &Record,
    node: &Node,
    timer: &mut Timer,
) -> Option<Standing> {
    if !seems_back(situation, record, node, timer) {
        return None;
    }
    let has_rebooted = record.status.boot_id.is_some() && record.status.boot_id != node.boot_id;
    let is_hook_open = match LifecycleHook::of(situation, record) {
        Some(hook) if !has_rebooted => hook.is_open(),
        _ => Some(false),
    };
    match is_hook_open {
        None => Some(Standing::HookInDoubt),
        Some(true) => None,
        Some(false) => Some(Standing::Ending(Phase::Finished, "The machine has come back.")),
    }
}

/// Whether the node shows that its machine went and has returned, by a new boot ID or by becoming Ready again.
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
    let is_unfenced = record.status.fenced_at.is_none();
    let hook_began = (record.spec.hook.is_some() && is_unfenced).then(|| record.noticed_at());
    let Some(went_at) = record.status.released_at.or(record.spec.deadline).or(hook_began) else {
        return false;
    };
    // Hibernation keeps the boot ID, and a late notice finds the new one already in place. Maintenance whose boot ID
    // was noted in time does neither, and there this would only be Ready flapping.
    let is_late =
        is_unfenced && (record.status.boot_id.is_none() || ready_since <= Some(record.meta.created));
    let has_woken = record.spec.notice.is_some()
        && (is_late || record.spec.cause != Cause::ScheduledMaintenance)
        && ready_since > Some(after(went_at, RETURN_TIME_MIN));
    (has_rebooted || has_woken) && timer.set(went_at).is_due()
}
