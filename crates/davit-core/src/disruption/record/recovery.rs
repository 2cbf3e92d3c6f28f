//! When a record that a policy's repair rule has made is over.

use jiff::{SignedDuration, Timestamp};

use super::{model::Record, repair_status::RepairStatus, rules::Rules, spec::RepairOrigin, status::Phase};
use crate::{
    cluster::{ConditionStatus, Node, Readiness},
    disruption::{
        Situation,
        policy::{AfterDrain, Policy, RepairRule},
    },
    kernel::{
        Timer,
        time::{after, is_future, seconds},
    },
};

/// The call that ends a drained machine may be on its way for this long: 25 s for the oldest view that it is
/// planned on, and 20 s of flight. If the record ended sooner, the call could meet an open node with new pods.
const REPLACEMENT_FLIGHT: SignedDuration = seconds(45);
/// The default of `repair.healthyDelay`. A problem detector starts with every condition clear after a boot, and needs
/// a while to find the fault again. With much less, a node that a reboot has not mended would get pods first.
const HEALTHY_DELAY: SignedDuration = seconds(120);

/// Why a record that repair made is over, if it is.
pub(super) fn ending(
    situation: Situation<'_>,
    rules: &Rules<'_>,
    record: &Record,
    node: &Node,
    timer: &mut Timer,
) -> Option<(Phase, &'static str)> {
    let origin = record.spec.repair.as_ref()?;
    if record.status.replaced_at.is_some() {
        return None;
    }
    let repair = record.status.repair.as_deref();
    let step_began_at = repair.and_then(RepairStatus::current).map(|(_, step)| step.started_at);
    let ordered_at = if record.status.then == Some(AfterDrain::Replace) {
        record.status.drained_at.max(step_began_at)
    } else {
        None
    };
    let ordered_at =
        ordered_at.map(|time| if is_future(time, situation.now) { situation.history.began } else { time });
    if ordered_at.is_some_and(|time| timer.set(after(time, REPLACEMENT_FLIGHT)).is_pending()) {
        return None;
    }
    let knows_rules = situation.view.policies().known().is_ok()
        && situation.heeds_policies()
        && rules.policies.iter().all(|policy| policy.error.is_none());
    let has_proved_it = repair.is_none_or(|repair| {
        !awaits_reboot(situation, record, node, timer)
            && proved_well_at(rules, record, node, repair).is_some_and(|time| timer.set(time).is_due())
    });
    let looks_well = looks_well(node, origin) && has_proved_it;
    // A new leader may still see the node as it was before it failed.
    let made_at = if is_future(record.meta.created, situation.now) {
        situation.history.began
    } else {
        record.meta.created
    };
    let is_later = node.note.is_some() || situation.view.nodes().current_as_of() >= Some(made_at);
    timer.awaits_view |= looks_well && !is_later;
    if looks_well && is_later {
        Some((Phase::Finished, "The node has recovered, and is given back."))
    } else {
        (knows_rules && rule_of(rules, record).is_none())
            .then_some((Phase::Cancelled, "No policy has its repair rule any more."))
    }
}

/// Whether the node is Ready, and free of the condition that it is repaired for.
pub(crate) fn looks_well(node: &Node, origin: &RepairOrigin) -> bool {
    node.readiness == Readiness::Ready && matching_since(node, &origin.condition, origin.status).is_none()
}

/// Whether a reboot that was ordered for the record may still come.
pub(crate) fn awaits_reboot(
    situation: Situation<'_>,
    record: &Record,
    node: &Node,
    timer: &mut Timer,
) -> bool {
    node.maintenance.order_for(&record.meta.key.name).is_some_and(|order| {
        order.error.is_none()
            && !order.is_past(node.boot_id.as_deref())
            && !order.is_overdue(situation.now, timer)
    })
}

/// When a node that has been through some steps will have looked well for long enough, if it does now.
pub(crate) fn proved_well_at(
    rules: &Rules<'_>,
    record: &Record,
    node: &Node,
    repair: &RepairStatus,
) -> Option<Timestamp> {
    let condition = record.spec.repair.as_ref()?.condition.trim();
    // The node's own times show a relapse that no leader saw.
    let changes =
        node.conditions.iter().filter(|it| it.kind.eq_ignore_ascii_case(condition)).map(|it| it.since);
    let changes = changes.chain([node.readiness_since]).flatten();
    let since = changes
        .filter(|time| !is_future(*time, rules.situation.now))
        .fold(repair.healthy_since?, Timestamp::max);
    let delay = rules.for_repair(|repair| repair.healthy_delay.as_ref()?.get()).unwrap_or(HEALTHY_DELAY);
    let may_be_ended = repair.current().is_some_and(|(_, step)| step.action.as_then().is_some());
    Some(after(since, if may_be_ended { delay.max(REPLACEMENT_FLIGHT) } else { delay }))
}

/// The rule behind a record that repair made, as the policies have it now.
pub(crate) fn rule_of<'a>(rules: &Rules<'a>, record: &Record) -> Option<&'a RepairRule> {
    let origin = record.spec.repair.as_ref()?;
    let mut all = rules.policies.iter().flat_map(|policy| rules_in(policy));
    all.find(|rule| rule.condition == origin.condition && rule.status == origin.status)
}

pub(crate) fn rules_in(policy: &Policy) -> impl Iterator<Item = &RepairRule> {
    policy.spec.repair.iter().flat_map(|repair| &repair.rules)
}

/// If the node has the condition with this status, since when, as far as that is known. Case is ignored, since
/// people write `ready` for `Ready` and no two conditions differ only in that.
pub(crate) fn matching_since(
    node: &Node,
    condition: &str,
    status: ConditionStatus,
) -> Option<Option<Timestamp>> {
    let found = node.conditions.iter().find(|found| found.kind.eq_ignore_ascii_case(condition.trim()))?;
    (found.status == status).then_some(found.since)
}
