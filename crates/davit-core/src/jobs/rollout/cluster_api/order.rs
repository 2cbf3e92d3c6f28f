//! The next order for a managed deployment: the size of each set, from the counts of its machines.

use std::collections::BTreeMap;

use super::{
    family::{Family, Member},
    hook,
    model::{ManagedState, SetOrder},
};
use crate::{
    cluster::Node,
    disruption::{Response, Rules},
    jobs::{
        Action, Plan,
        rollout::{
            action::{MachineChange, RolloutAction},
            model::RolloutPhase,
            planner::{Goal, Set, plan_sizes},
            verdict::{Verdict, require},
        },
    },
    kernel::{Cause, Name, Timer},
};

/// The index of the set that is to have all the machines in the end.
///
/// A paused deployment is still scaled, if there is no doubt about which set that means.
pub(super) fn staying_set(family: &Family<'_>) -> Option<usize> {
    if !family.deployment.is_paused {
        return family.new;
    }
    let filled: Vec<_> = (0..family.sets.len()).filter(|index| family.sets[*index].size() > 0).collect();
    match filled[..] {
        [] => family.new.or(family.sets.len().checked_sub(1)),
        [only] => Some(only),
        _ => None,
    }
}

/// The next order, if any size is to change. This also names the machines that go first, and deletes empty old sets.
pub(super) fn decide(
    family: &Family<'_>,
    goal: Goal,
    state: &ManagedState,
    stays: usize,
    plan: &mut Plan,
) -> Option<BTreeMap<Name, SetOrder>> {
    let counts: Vec<_> = (0..family.sets.len())
        .map(|index| count(family, goal, state, index, stays, &mut plan.timer))
        .collect();
    let orders = plan_sizes(goal, &counts, stays);

    let is_done = counts[stays].available == goal.replicas && family.members.len() as u32 == goal.replicas;
    for (index, (set, order)) in family.sets.iter().zip(&orders).enumerate() {
        let broken = family.live_in(index).filter(|it| !it.is_available && it.machine.named.is_none());
        for member in broken.take(order.to_name as usize) {
            plan.actions.push(hook::annotate(member.machine, MachineChange::NameFirstToGo));
        }
        for mended in family.live_in(index).filter(|it| it.is_available && it.machine.named == Some(true)) {
            plan.actions.push(hook::annotate(mended.machine, MachineChange::Spare));
        }
        let is_empty = set.size() == 0 && counts[index].most == 0 && set.is_observed() && !set.is_deleting;
        if is_done && is_empty && index != stays && !family.deployment.is_paused {
            plan.actions.push(Action::Rollout(RolloutAction::DeleteSet { set: set.meta.clone() }));
        }
    }
    let shrinks = counts.iter().zip(&orders).any(|(set, order)| order.size < set.size);
    // No set shrinks while a Machine lacks its hook, because Cluster API would drain that one past the budgets.
    let lacks_hook = |it: &Member<'_>| !it.machine.is_hooked && !it.machine.is_deleting && it.node.is_some();
    if counts.iter().zip(&orders).all(|(set, order)| set.size == order.size)
        || (shrinks && family.members.iter().any(lacks_hook))
    {
        return None;
    }
    let ordered = family.sets.iter().zip(counts).zip(orders).map(|((set, counts), order)| {
        let order = SetOrder { generation: set.generation, replicas: order.size, most: counts.most };
        (set.meta.key.name.clone(), order)
    });
    Some(ordered.collect())
}

/// The planner's counts for the set at `index`.
fn count(
    family: &Family<'_>,
    goal: Goal,
    state: &ManagedState,
    index: usize,
    stays: usize,
    timer: &mut Timer,
) -> Set {
    let set = family.sets[index];
    let size = if set.is_deleting { 0 } else { set.size() };
    let earlier = match state.sets.get(&set.meta.key.name) {
        Some(ordered) if !set.is_observed() => ordered.most,
        _ => 0,
    };
    let members = family.members.iter().filter(|it| it.set == Some(index)).count() as u32;
    let seen = members.max(set.reported_machines());
    // Under OnDelete an old set makes no machines.
    let most = if goal.is_on_delete { seen } else { seen.max(size).max(earlier) };
    let mut counts = Set { size, most, ..Set::default() };
    // A healthy machine that someone has marked for a scale-down is theirs to give up, whatever else is broken.
    let mut surplus =
        if index == stays { family.live_in(index).count().saturating_sub(goal.replicas as usize) } else { 0 };
    let is_scaling_down = surplus > 0;
    let mut may_lose_available = false;
    for &Member { machine, is_available, .. } in family.live_in(index) {
        let is_given_up = is_available && machine.named == Some(false) && surplus > 0;
        surplus -= usize::from(is_given_up);
        let is_available = is_available && !is_given_up;
        // A reply may be ahead of the watch, and so of a deletion that came before the naming.
        let is_named = machine.named.is_some()
            && family.situation.view.machines().last_seen().has_seen(machine.meta.version);
        timer.awaits_view |= machine.named.is_some() && !is_named;
        counts.live += 1;
        counts.available += u32::from(is_available);
        counts.named += u32::from(is_named && !is_available);
        // Among the machines that someone else has marked, it does not matter which go.
        let is_as_good = machine.named == Some(false) && is_scaling_down;
        may_lose_available |= is_available && machine.named.is_some() && !is_as_good;
    }
    Set { named: if may_lose_available { 0 } else { counts.named }, ..counts }
}

/// Why the order may remove no machine, if the policies are unknown or would ignore its drain.
///
/// A deletion cannot be taken back, and no hook holds a Machine whose record a policy ignores.
pub(super) fn hold_on_removals(
    family: &Family<'_>,
    order: &BTreeMap<Name, SetOrder>,
    stays: usize,
    timer: &mut Timer,
) -> Option<Verdict> {
    let situation = family.situation;
    let loses_machines = |index: &usize| {
        let ordered = order.get(&family.sets[*index].meta.key.name);
        ordered.is_some_and(|it| (it.replicas as usize) < family.live_in(*index).count())
    };
    let losing: Vec<_> = (0..family.sets.len()).filter(loses_machines).collect();
    if losing.is_empty() || !situation.shared().heeds_policies() {
        return None;
    }
    if let Err(missing) = require(situation, situation.view.policies(), timer) {
        return missing.verdict().or(Some((RolloutPhase::Rolling, "Reading the policies.".into())));
    }
    let is_ignored = |node: &&Node| {
        Rules::of(situation.shared(), Some(node)).for_cause(Cause::Rollout, |rule| rule.action)
            == Some(Response::Ignore)
    };
    let old = losing.into_iter().filter(|index| *index != stays);
    let node = old.flat_map(|index| family.live_in(index)).filter_map(|it| it.node).find(is_ignored)?;
    let why = format!(
        "A DisruptionPolicy says to ignore rollouts on node {}, so it cannot be drained.",
        node.name()
    );
    Some((RolloutPhase::Blocked, why))
}
