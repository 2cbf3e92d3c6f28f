//! Whether a record that is due may start its drain, or must queue.

use jiff::{SignedDuration, Timestamp};

use super::{Deadline, Plan, Situation, limit::Limit, rollout, rules::Rules};
use crate::{
    model::{Cause, Node, Readiness, Record, Slot},
    time::{after, before, seconds},
    view::Subject,
};

/// A slot that is not used in this time is decided again: the count that it was granted on has aged.
const SLOT_FRESH: SignedDuration = seconds(15);
/// For the fence, and the calls that stop the slowest pod.
const START_MARGIN: SignedDuration = seconds(10);

/// Maintenance whose window has opened is upon the machine, whatever davit does.
pub(super) fn is_voluntary(situation: Situation<'_>, record: &Record) -> bool {
    let is_upon_it = record.spec.cause == Cause::ScheduledMaintenance
        && record.spec.deadline.is_some()
        && Deadline::of(record, situation.now).is_none();
    situation.heeds_policies() && record.spec.cause.can_wait() && !is_upon_it
}

/// Early enough to give the slowest pod its grace, and PodDisruptionBudgets half of the notice to make room in.
pub(super) fn last_safe_moment(situation: Situation<'_>, record: &Record, node: &Node) -> Option<Timestamp> {
    let deadline = Deadline::of(record, situation.now)?;
    let pods = situation.view.pods_on(node.name()).filter(|pod| pod.is_drainable());
    let grace =
        situation.settings.pod_grace.or_else(|| pods.map(|pod| pod.template.grace).max()).unwrap_or_default();
    Some(before(before(deadline.at, grace), START_MARGIN).min(deadline.halfway))
}

pub(super) fn can_wait(situation: Situation<'_>, record: &Record, node: &Node, plan: &mut Plan) -> bool {
    is_voluntary(situation, record)
        && last_safe_moment(situation, record, node).is_none_or(|time| !plan.has_reached(time, situation.now))
}

pub(super) fn is_queued(situation: Situation<'_>, record: &Record, node: &Node, plan: &mut Plan) -> bool {
    let Situation { view, now, .. } = situation;
    if record.has_started() || !can_wait(situation, record, node, plan) {
        return false;
    }
    // Its deletion is on the way, and the rollout counts the node among those that stay.
    if rollout::is_withdrawn(view, record) && node.fence().is_none() {
        return true;
    }
    // Its last safe moment moves later as its slowest pods leave, which can be before its status shows that it began.
    if Deadline::of(record, now).is_some() && joins_drain(situation, node) {
        return false;
    }
    let is_own = |slot: &&Slot| slot.record == record.meta.uid && slot.ended_at.is_none();
    if let Some(slot) = view.slots().iter().find(is_own) {
        return node.fence().is_none() && plan.has_reached(after(slot.since, SLOT_FRESH), now);
    }
    !situation.trusts(&[view.nodes().current_as_of(), view.policies().current_as_of()], plan)
        || Rules::of(situation, Some(node)).halt_for(record, plan).is_some()
        || !limits(situation, record, node, plan).is_empty()
}

/// The node is being drained anyway, so one more reason takes nothing from any budget.
pub(super) fn joins_drain(situation: Situation<'_>, node: &Node) -> bool {
    let records = situation.view.records_of(&Subject::Node(node.name().clone()));
    let started = records.filter(|record| record.has_started() && !record.spec.cancelled);
    node.fence().is_some() && started.map(|record| situation.evicts_for(record)).max() != Some(false)
}

/// A node that is not Ready, or that Karpenter is removing, is lost already and needs no slot.
pub(super) fn limits<'a>(
    situation: Situation<'a>,
    record: &Record,
    node: &'a Node,
    plan: &mut Plan,
) -> Vec<Limit<'a>> {
    if node.readiness != Readiness::Ready
        || situation.view.claim_of(node).is_some_and(|claim| claim.is_deleting)
    {
        return Vec::new();
    }
    Limit::binding(situation, node, record, plan)
}

/// When the record became due, which is its place in the queue.
pub(super) fn due_at(situation: Situation<'_>, record: &Record, node: &Node) -> Timestamp {
    drain_start(situation, record, node).map_or(record.meta.created, |start| start.max(record.meta.created))
}

pub(super) fn drain_start(situation: Situation<'_>, record: &Record, node: &Node) -> Option<Timestamp> {
    Some(before(record.spec.deadline?, Rules::of(situation, Some(node)).lead_time(record.spec.cause)?))
}
