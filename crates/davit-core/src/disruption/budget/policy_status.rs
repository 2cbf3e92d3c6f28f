//! What each `DisruptionPolicy` shows: whether it is valid, and who holds its slots.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    census::Census,
    holds::repair_halt,
    limit::{Limit, is_in_force},
    losses::Losses,
    storm,
};
use crate::{
    cluster::Node,
    disruption::{
        Plan, Situation,
        action::DisruptionAction,
        policy::{BudgetStatus, Policy, PolicyCondition, PolicyStatus, StormStatus},
        record::Record,
    },
    kernel::{Timer, WeeklyWindow, time::whole_seconds},
};

/// These keep a policy's status far below etcd's limit on an object's size.
const HOLDERS_MAX: usize = 2000;
const BUDGETS_MAX: usize = 200;

/// Plans the status of each policy, except one whose nodes are all another installation's.
pub(crate) fn report(situation: Situation<'_>, census: &Census<'_>, plan: &mut Plan) {
    let Situation { view, settings, .. } = situation;
    for policy in view.policies().last_seen().iter() {
        let mut pool: Vec<_> =
            view.nodes().iter().filter(|node| policy.selector.matches(&node.labels)).collect();
        if !pool.is_empty() && !pool.iter().any(|node| settings.selects(node)) {
            continue;
        }
        pool.retain(|node| census.has_joined(node));
        let owed = census.owed().filter(|(lost, _)| {
            lost.pools.contains(&policy.meta.key.name) || Losses::is_pool_unknown(&lost.pools)
        });
        let holders: Vec<_> = pool
            .iter()
            .filter_map(|node| census.holder(node))
            .chain(owed.map(|(_, holder)| holder))
            .collect();
        let is_waiting = |(record, node): &&(&Record, &Node)| {
            record.status.queue.is_some() && policy.selector.matches(&node.labels)
        };
        let window = WeeklyWindow::next_of(&policy.windows, situation.now);
        let next_window_at =
            window.as_ref().map(|it| it.start).filter(|time| plan.timer.set(*time).is_pending());
        if let Some(window) = &window {
            plan.timer.set(window.end);
        }
        let halt = repair_halt(situation, policy, &mut plan.timer);
        let storm = if halt.is_some() { None } else { storm::review(situation, policy, &mut plan.timer) };
        let status = PolicyStatus {
            window_open: window.map(|_| next_window_at.is_none()),
            next_window_at,
            observed_generation: Some(policy.generation),
            conditions: Some(conditions(situation, policy, halt, storm.as_ref())),
            storm,
            nodes: Some(count(pool.len())),
            down: Some(count(holders.len())),
            queued: Some(count(census.queue.iter().filter(is_waiting).count())),
            holders: Some(holders.into_iter().take(HOLDERS_MAX).cloned().collect()),
            budgets: Some(budgets(situation, policy, &pool, census, &mut plan.timer)),
        };
        if status != policy.status {
            plan.actions.push(DisruptionAction::SetPolicyStatus {
                policy: policy.meta.clone(),
                status: Box::new(status),
            });
        }
    }
}

fn conditions(
    situation: Situation<'_>,
    policy: &Policy,
    halt: Option<String>,
    storm: Option<&StormStatus>,
) -> Vec<PolicyCondition> {
    let condition = |kind: &str, holds: bool, reason: &str, message: String| {
        let status = if holds { "True" } else { "False" };
        let stored =
            policy.status.conditions.iter().flatten().find(|it| it.r#type == kind && it.status == status);
        let last_transition_time = stored.map_or(whole_seconds(situation.now), |it| it.last_transition_time);
        PolicyCondition {
            r#type: kind.into(),
            status: status.into(),
            reason: reason.into(),
            message,
            last_transition_time,
        }
    };
    let valid = match &policy.error {
        None => condition("Valid", true, "Accepted", String::new()),
        Some(error) => {
            condition("Valid", false, "Invalid", format!("{error}. Voluntary work on its nodes waits."))
        }
    };
    let Some(repair) = &policy.spec.repair else { return vec![valid] };
    let halted = match (halt, storm) {
        _ if !situation.jobs.repairs_nodes => {
            condition("RepairHalted", true, "Off", "davit runs without --node-health.".into())
        }
        (Some(why), _) => condition("RepairHalted", true, storm::HALTED, format!("{why}.")),
        (None, Some(storm)) => {
            let (reason, message) = storm::describe(situation, repair, storm);
            condition("RepairHalted", false, reason, message)
        }
        (None, None) => condition("RepairHalted", false, "WithinLimit", String::new()),
    };
    vec![valid, halted]
}

fn budgets(
    situation: Situation<'_>,
    policy: &Policy,
    pool: &[&Node],
    census: &Census<'_>,
    timer: &mut Timer,
) -> Vec<BudgetStatus> {
    let mut all = Vec::new();
    for (index, budget) in policy.budgets.iter().enumerate() {
        let active = is_in_force(situation, budget, timer);
        let mut groups = BTreeMap::new();
        for node in pool {
            let limit = Limit::of_budget(policy, index, node);
            let (_, size, down) = groups.entry(limit.value()).or_insert((limit, 0, 0));
            *size += 1;
            *down += i32::from(census.holder(node).is_some());
        }
        all.extend(groups.into_iter().map(|(value, (limit, size, down))| BudgetStatus {
            index: count(index),
            value: value.map(Into::into),
            active,
            allowed: count(limit.allowed(size)),
            down: down + count(census.owed().filter(|(lost, _)| limit.covers_lost(lost)).count()),
        }));
    }
    if all.len() > BUDGETS_MAX {
        all.sort_by_key(|budget| Reverse(budget.down));
        all.truncate(BUDGETS_MAX);
    }
    all
}

fn count(number: usize) -> i32 {
    i32::try_from(number).unwrap_or(i32::MAX)
}
