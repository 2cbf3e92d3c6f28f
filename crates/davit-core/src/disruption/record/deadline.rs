//! What a record's deadline means: whether it is enforced, and how long its drain can wait.

use jiff::{SignedDuration, Timestamp};

use super::{model::Record, rules::Rules};
use crate::{
    cluster::Node,
    disruption::Situation,
    kernel::{
        Cause, Timer,
        time::{after, before, seconds, whole_millis},
    },
};

/// A drain that begins this long after its deadline has missed it, and is an ordinary drain. The machine is still
/// there, so overriding PDBs would cost pods for nothing. With a lower value, a machine that the cloud takes a
/// little late would go with its pods still waiting.
const OUTLIVED: SignedDuration = seconds(300);
/// How much earlier than its slowest pod's grace a queued drain starts. It covers the fence and the calls that stop
/// that pod, and with less they would come out of the pod's grace.
const START_MARGIN: SignedDuration = seconds(10);

/// A deadline that davit learned of in time, and so enforces.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Deadline {
    /// When the machine goes.
    pub at: Timestamp,
    /// The middle of the notice. Until then no PDB gives way, however long a pod's grace is.
    pub halfway: Timestamp,
}

impl Deadline {
    /// The record's deadline, if it is enforced. One that had passed on arrival is not: that machine is either gone
    /// or was never taken, and overriding a PDB or cutting grace would help in neither case.
    pub fn of(record: &Record, now: Timestamp) -> Option<Self> {
        if record.spec.cause == Cause::Manual && !record.spec.force {
            return None;
        }
        let at = record.spec.deadline?;
        let since = known_since(record, now)?;
        let gave_notice = record.spec.notice.as_ref().is_none_or(|notice| notice.time < at);
        // davit was away, and finds the machine still there.
        let was_outlived = record.status.fenced_at.unwrap_or(now) > after(at, OUTLIVED);
        (gave_notice && since < at && !was_outlived)
            .then(|| Self { at, halfway: after(since, at.duration_since(since) / 2) })
    }
}

/// When the record's present deadline became known or, for a record that was Scheduled, when it became due.
pub(crate) fn known_since(record: &Record, now: Timestamp) -> Option<Timestamp> {
    let deadline = record.spec.deadline?;
    let stored =
        if record.status.observed_deadline == Some(deadline) { record.status.deadline_since } else { None };
    // `creationTimestamp` is rounded down, and the benefit of that doubt goes to the PDB.
    let created = after(record.meta.created, seconds(1));
    let unedited = (record.generation <= 1).then_some(created);
    // A slow clock must not make an edit look older than its record.
    Some(stored.or(unedited).unwrap_or(whole_millis(now).max(created)))
}

/// Whether the record is voluntary, and its latest start has yet to come.
pub(crate) fn can_wait(situation: Situation<'_>, record: &Record, node: &Node, timer: &mut Timer) -> bool {
    is_voluntary(situation, record)
        && latest_start(situation, record, node).is_none_or(|time| timer.set(time).is_pending())
}

/// Whether davit may put the work off, so that budgets and holds apply to it. Maintenance whose window has opened
/// is upon the machine, whatever davit does.
pub(crate) fn is_voluntary(situation: Situation<'_>, record: &Record) -> bool {
    let is_upon_it = record.spec.cause == Cause::ScheduledMaintenance
        && record.spec.deadline.is_some()
        && Deadline::of(record, situation.now).is_none();
    situation.heeds_policies() && record.spec.cause.may_be_voluntary() && !is_upon_it
}

/// The latest time at which a voluntary drain can start and still keep its deadline. It is early enough to give the
/// slowest pod its grace, and PDBs half of the notice to make room in.
pub(crate) fn latest_start(situation: Situation<'_>, record: &Record, node: &Node) -> Option<Timestamp> {
    let deadline = Deadline::of(record, situation.now)?;
    let pods = situation.view.pods_on(&node.name()).filter(|pod| pod.is_drainable());
    let grace = situation
        .settings
        .drain
        .pod_grace
        .or_else(|| pods.map(|pod| pod.template.grace).max())
        .unwrap_or_default();
    Some(before(before(deadline.at, grace), START_MARGIN).min(deadline.halfway))
}

/// When the record became due or last gave way, which is its place in the queue.
pub(crate) fn due_at(situation: Situation<'_>, record: &Record, node: &Node) -> Timestamp {
    let given_back_at = record.status.retry.as_ref().map(|retry| retry.given_back_at);
    drain_start(situation, record, node)
        .max(given_back_at)
        .map_or(record.meta.created, |time| time.max(record.meta.created))
}

/// When a record whose cause has a lead time becomes due. Any other is due at once.
pub(super) fn drain_start(situation: Situation<'_>, record: &Record, node: &Node) -> Option<Timestamp> {
    Some(before(record.spec.deadline?, Rules::of(situation, Some(node)).lead_time(record.spec.cause)?))
}
