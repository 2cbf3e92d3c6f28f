//! Writing a record's status.

use jiff::SignedDuration;

use super::{
    deadline::known_since,
    hook::LifecycleHook,
    model::Record,
    status::{Phase, RecordStatus},
};
use crate::{
    cluster::Node,
    disruption::{Plan, Situation, action::DisruptionAction},
    kernel::{
        Step,
        time::{after, seconds, whole_millis},
    },
};

/// Keeps a status far below etcd's limit on an object's size.
pub(crate) const LISTED_PODS_MAX: usize = 250;

/// The least time between writes that change only the counts of pods. A storm would otherwise spend a status write
/// on every pod that goes.
const COUNT_INTERVAL: SignedDuration = seconds(5);

/// The least time between any other writes that are not urgent and keep the phase.
const DETAIL_INTERVAL: SignedDuration = seconds(1);

/// The stored status in a new phase, pinned to `node` if it was not yet.
pub(crate) fn status(
    situation: Situation<'_>,
    record: &Record,
    node: Option<&Node>,
    phase: Phase,
    message: String,
) -> RecordStatus {
    let mut status = RecordStatus {
        phase: Some(phase),
        message: Some(message),
        blockers: None,
        tolerating_pods: None,
        queue: None,
        stuck_since: None,
        exemption: None,
        ..record.status.clone()
    };
    if let Some(node) = node {
        status.node_name = Some(node.name());
        status.node_uid = Some(node.meta.uid.clone());
        // A reboot in the weeks before the drain is not the one that the record is waiting for.
        let is_early = status.fenced_at.is_none()
            && record.spec.deadline.is_some_and(|deadline| situation.now < deadline);
        if is_early || status.boot_id.is_none() {
            status.boot_id.clone_from(&node.boot_id);
        }
    }
    if let Some(origin) = &record.spec.eviction {
        status.hold_ends_at =
            node.and_then(|node| super::eviction::hold_ends_at(situation, origin, node, phase));
        status.pods_left = status.pods_left.filter(|_| phase == Phase::Draining);
    }
    status.observed_deadline = record.spec.deadline;
    status.deadline_since = known_since(record, situation.now);
    if let Some(hook) = LifecycleHook::of(situation, record) {
        hook.report(&mut status);
    }
    if matches!(phase, Phase::Finished | Phase::Cancelled) {
        status.ended_at = Some(whole_millis(situation.now));
    }
    status
}

/// Plans the write of a status that has changed, at once if anything waits for it and otherwise after a pause.
pub(crate) fn set_status(situation: Situation<'_>, record: &Record, status: RecordStatus, plan: &mut Plan) {
    let stored = &record.status;
    if status.ended_at.is_none() {
        plan.summary.live_records.push((record.spec.cause, status.phase.unwrap_or_default()));
    }
    if status == *stored {
        return;
    }
    let is_pin = record.node_uid().is_none() && status.node_uid.is_some();
    // A hook is completed only once the drain is on record.
    let frees_hook = record.spec.hook.is_some() && status.drained_at.is_some() && stored.drained_at.is_none();
    let is_urgent = is_pin
        || frees_hook
        || (record.generation > 1 && status.observed_deadline != stored.observed_deadline);
    let only_counts =
        RecordStatus { pods_left: stored.pods_left, pods_total: stored.pods_total, ..status.clone() }
            == *stored;
    let interval = if only_counts { COUNT_INTERVAL } else { DETAIL_INTERVAL };
    let last_write =
        situation.history.last(Step::SetStatus, &record.meta.uid).filter(|attempt| attempt.was_applied());
    if is_urgent
        || status.phase != stored.phase
        || last_write.is_none_or(|write| plan.timer.set(after(write.at, interval)).is_due())
    {
        plan.actions.push(DisruptionAction::SetStatus {
            record: record.meta.clone(),
            status: Box::new(status),
            is_urgent,
        });
    }
}
