//! Orders for work on a drained node, such as a reboot. Every job that reboots a node gives its order here.

use jiff::SignedDuration;

use super::machine_release::{self, Hold};
use crate::{
    cluster::{Maintenance, Node, Work, WorkOrder},
    disruption::{
        PodRules, Situation,
        action::DisruptionAction,
        record::{Record, Rules},
    },
    kernel::{
        Cause, Subject, Timer,
        time::{after, whole_millis},
    },
};

/// The order for this work, if it may begin now: the node is still fenced and drained, and nobody else is at work on it.
pub(crate) fn prepare(
    situation: Situation<'_>,
    node: &Node,
    record: &Record,
    pod_rules: &PodRules,
    (work, timeout): (Work, SignedDuration),
    timer: &mut Timer,
) -> Result<WorkOrder, Hold> {
    let Situation { view, now, .. } = situation;
    machine_release::check(situation, node, record, pod_rules, timer)?;
    if situation.heeds_policies() {
        timer.require_current(view.policies()).map_err(|unknown| Hold::Evidence(unknown.to_string()))?;
    }
    if let Some((_, what)) = Rules::of(situation, Some(node)).hold() {
        return Err(Hold::Evidence(what));
    }
    let is_at_work = |other: &&Record| {
        other.meta.uid != record.meta.uid
            && !other.has_ended()
            && (other.spec.cause == Cause::Manual
                || node.maintenance.order_for(&other.meta.key.name).is_some())
    };
    if let Some(other) = view.records_of(&Subject::Node(node.name())).find(is_at_work) {
        return Err(Hold::Evidence(format!("NodeDisruption {} to end", other.meta.key)));
    }
    let boot_id = node.boot_id.clone().ok_or_else(|| Hold::Evidence("the Node to have a boot ID".into()))?;
    let spared = view.pods_on(&node.name()).filter(|pod| pod.is_drainable());
    Ok(WorkOrder {
        record: record.meta.key.name.clone(),
        work,
        boot_id,
        since: whole_millis(now),
        expires_at: whole_millis(after(now, timeout)),
        spared: spared.map(|pod| pod.meta.uid.clone()).collect(),
        ..WorkOrder::default()
    })
}

/// The write that gives the node these annotations. `what` completes "davit would ...".
pub(crate) fn write(node: &Node, maintenance: Maintenance, what: String) -> DisruptionAction {
    DisruptionAction::Maintain { node: node.meta.clone(), maintenance: Box::new(maintenance), what }
}

/// Whether work has begun that cannot be called back, so that the node must stay closed even with no live record.
pub(crate) fn is_under_way(situation: Situation<'_>, node: &Node, timer: &mut Timer) -> bool {
    node.maintenance.order.as_deref().is_some_and(|order| {
        order.claimed_by.is_some()
            && order.error.is_none()
            && !order.is_past(node.boot_id.as_deref())
            && !order.is_overdue(situation.now, timer)
    })
}
