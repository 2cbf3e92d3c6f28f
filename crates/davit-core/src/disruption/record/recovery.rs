//! When a record that a policy's repair rule has made is over.

use jiff::{SignedDuration, Timestamp};

use super::{model::Record, rules::Rules, status::Phase};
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
    let ordered_at =
        if record.status.then == Some(AfterDrain::Replace) { record.status.drained_at } else { None };
    let ordered_at =
        ordered_at.map(|time| if is_future(time, situation.now) { situation.history.began } else { time });
    if ordered_at.is_some_and(|time| timer.set(after(time, REPLACEMENT_FLIGHT)).is_pending()) {
        return None;
    }
    let knows_rules = situation.view.policies().known().is_ok()
        && situation.heeds_policies()
        && rules.policies.iter().all(|policy| policy.error.is_none());
    let looks_well = node.readiness == Readiness::Ready
        && matching_since(node, &origin.condition, origin.status).is_none();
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

/// The rule behind a record that repair made, as the policies have it now.
pub(super) fn rule_of<'a>(rules: &Rules<'a>, record: &Record) -> Option<&'a RepairRule> {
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
