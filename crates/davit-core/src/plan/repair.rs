//! Repair rules: which nodes get an `Unhealthy` record, when they have recovered, and when too many are unwell to act.

use crate::timer::Timer;
use jiff::{SignedDuration, Timestamp};

use super::{HealthMode, Plan, Situation, census, posting, report::node_event, rules::Rules};
use crate::{
    action::Action,
    event::EventReason,
    model::{
        AfterDrain, Cause, ConditionStatus, Name, Node, Phase, Policy, Readiness, Record, RecordSpec,
        RepairOrigin, RepairRule, digest,
    },
    time::{after, is_future, seconds},
    view::Subject,
};

/// The call that ends a drained machine may be on its way for this long, and must not meet an open node.
const REPLACEMENT_FLIGHT: SignedDuration = seconds(45);

/// A Node may be from a backup, or from before an outage of the API server. A live kubelet puts it right in this time.
const LISTENING_TIME: SignedDuration = seconds(30);

const SOURCE: &str = "repair";
const MAX_UNHEALTHY_PERCENT: usize = 20;

fn rules_in(policy: &Policy) -> impl Iterator<Item = &RepairRule> {
    policy.spec.repair.iter().flat_map(|repair| &repair.rules)
}

/// People write `ready` for `Ready`, and no two conditions differ only in that.
fn matching_since(node: &Node, condition: &str, status: ConditionStatus) -> Option<Option<Timestamp>> {
    let report = node.reports.iter().find(|report| report.kind.eq_ignore_ascii_case(condition.trim()))?;
    (report.status == status).then_some(report.since)
}

/// The rule behind a record that repair made, as the policies have it now.
pub(super) fn rule_of<'a>(rules: &Rules<'a>, record: &Record) -> Option<&'a RepairRule> {
    let origin = record.spec.repair.as_ref()?;
    let mut all = rules.policies.iter().flat_map(|policy| rules_in(policy));
    all.find(|rule| rule.condition == origin.condition && rule.status == origin.status)
}

/// Why a record that repair made is over, if it is.
pub(super) fn ending(
    situation: Situation<'_>,
    rules: &Rules<'_>,
    record: &Record,
    node: &Node,
    timer: &mut Timer,
) -> Option<(Phase, &'static str)> {
    let origin = record.spec.repair.as_ref().filter(|_| record.status.replaced_at.is_none())?;
    let ordered_at = record.status.drained_at.filter(|_| record.status.then == Some(AfterDrain::Replace));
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

/// So many nodes rarely fail by themselves, and replacing them would not mend whatever they share.
pub(super) fn halt_of(situation: Situation<'_>, policy: &Policy, timer: &mut Timer) -> Option<String> {
    let repair = policy.spec.repair.as_ref()?;
    // Or a pool whose machines are never replaced would look well again each time that one was taken.
    let machines = situation.view.ledger().into_iter().flat_map(|ledger| &ledger.losses.machines);
    let gone =
        machines.filter(|lost| lost.is_missing() && lost.pools.contains(&policy.meta.key.name)).count();
    let (mut size, mut unhealthy) = (gone, gone);
    for node in situation.view.nodes().iter().filter(|node| policy.selector.matches(&node.labels)) {
        if !census::is_joining(node, timer) {
            let matches = |rule: &RepairRule| matching_since(node, &rule.condition, rule.status).is_some();
            size += 1;
            unhealthy += usize::from(node.readiness != Readiness::Ready || repair.rules.iter().any(matches));
        }
    }
    let by_default = (size * MAX_UNHEALTHY_PERCENT).div_ceil(100);
    let allowed = repair.max_unhealthy.as_ref().and_then(|amount| amount.of(size)).unwrap_or(by_default);
    (unhealthy > allowed).then(|| {
        let or_gone = if gone > 0 { format!(" or gone with no replacement ({gone})") } else { String::new() };
        format!(
            "{unhealthy} of the {size} nodes of DisruptionPolicy {} are unhealthy{or_gone}, and it allows {allowed}",
            policy.meta.key
        )
    })
}

/// What halts a record that repair made, in words that follow "Waiting for".
pub(super) fn halt(
    situation: Situation<'_>,
    rules: &Rules<'_>,
    record: &Record,
    timer: &mut Timer,
) -> Option<String> {
    record.spec.repair.as_ref()?;
    // Other nodes' changes outdate no plan of this one.
    timer.awaits_view = true;
    if let Err(unknown) = timer.require_current(situation.view.ledgers()) {
        return Some(unknown.to_string());
    }
    let why = rules.policies.iter().find_map(|policy| halt_of(situation, policy, timer))?;
    Some(format!("the pool to recover, as repair has halted: {why}"))
}

pub(super) fn plan_repairs(situation: Situation<'_>, plan: &mut Plan) {
    let Situation { view, settings, .. } = situation;
    if settings.health.mode == HealthMode::Off
        || view.policies().last_seen().iter().all(|policy| policy.spec.repair.is_none())
    {
        return;
    }
    let halted = view
        .policies()
        .last_seen()
        .iter()
        .filter_map(|policy| Some((policy, halt_of(situation, policy, &mut plan.timer)?)));
    let halted: Vec<_> = halted.collect();
    plan.summary.halted_repairs = halted.len();
    for node in view.nodes().iter().filter(|node| settings.selects(node)) {
        let Some((rule, name)) =
            due_rule(situation, node, &mut plan.timer).filter(|_| !is_in_other_hands(situation, node))
        else {
            continue;
        };
        if view.records().named(&name).is_some() {
            continue;
        }
        match halted.iter().find(|(policy, _)| policy.selector.matches(&node.labels)) {
            None => plan.actions.push(create(node, rule, name)),
            Some((_, why)) => {
                let message = format!("Not repairing node {}, as repair has halted: {why}.", node.name());
                let cause = Some(Cause::Unhealthy);
                plan.events.push(node_event(
                    situation,
                    node,
                    EventReason::RepairHalted,
                    cause,
                    message,
                    digest(&name),
                ));
            }
        }
    }
    posting::apply_settings(settings, plan);
}

/// With the name of its record, which is the same for as long as the condition lasts. So a cancelled repair stays so.
fn due_rule<'a>(
    situation: Situation<'a>,
    node: &'a Node,
    timer: &mut Timer,
) -> Option<(&'a RepairRule, Name)> {
    let mut rules = Rules::of(situation, Some(node)).policies.into_iter().flat_map(rules_in);
    rules.find_map(|rule| {
        let since = matching_since(node, &rule.condition, rule.status)?;
        let (wait, listening_since) = (rule.after.get()?, situation.view.heartbeats().listening_since(node));
        let start = since.filter(|time| !is_future(*time, situation.now));
        let start = start.unwrap_or(situation.history.began.max(listening_since));
        let due = after(start, wait).max(after(listening_since, wait.min(LISTENING_TIME)));
        let episode =
            || format!("{}/{}/{}/{}", node.meta.uid, rule.condition, rule.status, since.unwrap_or_default());
        timer.set(due).is_due().then(|| (rule, node.record_name("repair", &episode())))
    })
}

/// Someone is rebooting or removing the node on purpose, or it is being repaired already.
fn is_in_other_hands(situation: Situation<'_>, node: &Node) -> bool {
    let holds = |record: &Record| match record.spec.cause {
        Cause::Unhealthy => !record.has_ended(),
        Cause::Manual | Cause::ScheduledMaintenance => record.has_started(),
        _ => false,
    };
    node.is_rebooting
        || node.is_drained_by_others()
        || node.is_deleting
        || node.has_taint("ToBeDeletedByClusterAutoscaler")
        || situation.view.records_of(&Subject::Node(node.name().clone())).any(holds)
}

fn create(node: &Node, rule: &RepairRule, name: Name) -> Action {
    let spec = RecordSpec {
        node_name: Some(node.name().clone()),
        node_uid: Some(node.meta.uid.clone()),
        cause: Cause::Unhealthy,
        source: Some(SOURCE.into()),
        repair: Some(RepairOrigin { condition: rule.condition.clone(), status: rule.status }),
        ..RecordSpec::default()
    };
    Action::CreateRecord { requester: name.clone(), name, spec: Box::new(spec) }
}
