//! `davit.dev/rollout: managed`: taking a MachineDeployment over, and carrying out the orders for its sets.
//!
//! An order is first written to the deployment, and nothing else is decided until every set has it. So two leaders,
//! or a write that lands late, cannot spend the same room twice.

use jiff::{SignedDuration, Timestamp};

use super::{
    family::{Family, Member},
    hand_back::unpause,
    model::{DeploymentMetadata, MachineDeployment, ManagedState, PausedBy, Strategy},
    order, set, status,
};
use crate::{
    jobs::{
        Plan,
        rollout::{
            brake::Signal,
            model::RolloutPhase,
            planner::{Goal, sum},
            verdict::Verdict,
        },
    },
    kernel::time::{after, is_future, seconds, whole_millis},
};

/// An order is carried out within this time or not at all, because it rests on counts of machines that age.
///
/// A higher value would let a set shrink on older counts, and needs a longer [`ORDER_LIFETIME`]. A lower one would
/// drop orders on a slow API server, and each dropped order stalls the rollout until it lapses.
const ORDER_FRESH: SignedDuration = seconds(15);
/// An order that was not carried out lapses after this time, and the next may be made.
///
/// The time covers [`ORDER_FRESH`], 20 s for the longest call and 25 s for the oldest trusted view. By then no write of
/// the order is on its way, and the view has the sets that it names. With less, two orders could spend the same room.
const ORDER_LIFETIME: SignedDuration = seconds(60);

/// Changes `metadata` to what the deployment's should be. Returns a verdict, unless that of the machines is enough.
pub(super) fn manage(
    family: &Family<'_>,
    signal: &Signal,
    metadata: &mut DeploymentMetadata,
    plan: &mut Plan,
) -> Option<Verdict> {
    let (deployment, view) = (family.deployment, family.situation.view);
    let now = whole_millis(family.situation.now);
    let goal = match goal_of(family) {
        Ok(goal) => goal,
        Err(why) => {
            unpause(deployment, metadata);
            return Some((
                RolloutPhase::Refused,
                format!("Not taken over, as {why}. Its machines are still drained."),
            ));
        }
    };
    let taking_over = |what: &str| Some((RolloutPhase::Rolling, format!("Taking over: {what}.")));
    let Some(mut state) = usable_state(deployment, now) else {
        let is_free = deployment.is_taken_over() && has_controller_stopped(deployment);
        metadata.paused_by = Some(PausedBy::Davit);
        metadata.state = is_free.then(|| ManagedState { since: now, at: now, ..Default::default() }).into();
        return taking_over("waiting for Cluster API to report Paused");
    };
    if view.machine_sets().current_as_of().min(view.machines().current_as_of()) < Some(state.since) {
        plan.timer.awaits_view = true;
        return taking_over("reading its sets again");
    }
    plan.actions.extend(status::write(family, goal));
    set::note_on_deployment(family, metadata);
    state.size = state.size.follow(family, goal);
    metadata.state = Some(state.clone()).into();
    let of_size = state.size.verdict();

    if !carry_out(family, goal, &state, plan) {
        return of_size;
    }
    let Some(stays) = order::staying_set(family) else {
        if !deployment.is_paused {
            plan.actions.push(set::create(family, goal));
        }
        return of_size;
    };
    let Some(mut sets) =
        order::decide(family, braked(family, state.size.goal(goal), signal), &state, stays, plan)
    else {
        return of_size;
    };
    let by_brake = signal.hold.clone().filter(|_| !goal.is_on_delete);
    let hold = by_brake.or_else(|| order::hold_on_removals(family, &sets, stays, &mut plan.timer));
    if hold.is_some() {
        let mut grows = false;
        for set in &family.sets {
            let Some(ordered) = sets.get_mut(&set.meta.key.name) else { continue };
            grows |= ordered.replicas > set.size();
            ordered.replicas = ordered.replicas.max(set.size());
        }
        if !grows {
            return hold;
        }
    }
    let seen = view.machines().last_seen().watched_version();
    metadata.state = Some(ManagedState { at: now, seen, sets, ..state }).into();
    hold.or(of_size)
}

/// The goal within what the brake allows. A deployment that is held still grows with `spec.replicas`, and no more.
fn braked(family: &Family<'_>, goal: Goal, signal: &Signal) -> Goal {
    if signal.hold.is_none() {
        return signal.narrow(goal);
    }
    let ordered = sum(family.sets.iter().map(|set| set.size()));
    Goal { surge: ordered.saturating_sub(goal.replicas).min(goal.surge), unavailable: 0, ..goal }
}

/// A state from the future comes from a backup, as its order does. davit then takes the deployment over afresh.
fn usable_state(deployment: &MachineDeployment, now: Timestamp) -> Option<ManagedState> {
    let state = deployment.metadata.state.value.as_ref()?;
    (deployment.is_taken_over() && !is_future(state.since.max(state.at), now)).then(|| state.clone())
}

/// Whether Cluster API's controller has reported that it is paused, at the current generation.
fn has_controller_stopped(deployment: &MachineDeployment) -> bool {
    deployment.status.iter().flat_map(|status| &status.conditions).any(|condition| {
        condition.kind == "Paused"
            && condition.holds == Some(true)
            && condition.observed_generation == Some(deployment.generation)
    })
}

/// Plans the writes that the sets lack, for the last order and for what they inherit. Returns whether all is done.
fn carry_out(family: &Family<'_>, goal: Goal, state: &ManagedState, plan: &mut Plan) -> bool {
    let mut is_busy = false;
    let has_aged = |span, plan: &mut Plan| plan.timer.set(after(state.at, span)).is_due();
    // Once a set has grown again, a view from before it shrank takes its removed machines for ones that stay.
    let is_behind = family.situation.view.machines().last_seen().awaits(state.seen, &family.deployment.meta);
    if is_behind && !has_aged(ORDER_LIFETIME, plan) {
        is_busy = true;
        plan.timer.awaits_view = true;
    }
    for (name, ordered) in &state.sets {
        let is_open = match family.sets.iter().find(|set| set.meta.key.name == *name) {
            Some(set) if set.generation == ordered.generation => set.size() != ordered.replicas,
            Some(set) => set.generation < ordered.generation,
            None => ordered.replicas > 0,
        };
        is_busy |= is_open && !has_aged(ORDER_LIFETIME, plan);
    }
    for (index, set) in family.sets.iter().enumerate().filter(|(_, set)| !set.is_deleting) {
        let ordered = state.sets.get(&set.meta.key.name).filter(|it| it.generation == set.generation);
        let size = match ordered {
            Some(it) if it.replicas != set.size() && !has_aged(ORDER_FRESH, plan) => it.replicas,
            _ => set.size(),
        };
        let update = set::update(family, index, goal, size);
        is_busy |= update.is_some();
        plan.actions.extend(update);
    }
    !is_busy
}

/// The deployment's size and limits, or why davit cannot take it over.
fn goal_of(family: &Family<'_>) -> Result<Goal, &'static str> {
    let deployment = family.deployment;
    let is_foreign = |it: &Member<'_>| it.node.is_some_and(|node| !family.situation.disruption.selects(node));
    if deployment.is_owned_by_class {
        return Err("a ClusterClass owns it");
    }
    if deployment.metadata.paused_by == Some(PausedBy::Other) {
        return Err("someone else has paused it with cluster.x-k8s.io/paused");
    }
    if family.sets.iter().any(|it| it.updates_in_place) || family.machines().any(|it| it.updates_in_place) {
        return Err("an in-place update is under way");
    }
    if family.members.iter().any(is_foreign) {
        return Err("some of its nodes are outside --node-selector");
    }
    let replicas = deployment.replicas.ok_or("spec.replicas is missing or negative")?;
    match &deployment.strategy {
        Strategy::OnDelete => Ok(Goal::on_delete(replicas)),
        Strategy::RollingUpdate { max_surge, max_unavailable } => {
            Goal::rolling(replicas, max_surge.as_ref(), max_unavailable.as_ref())
                .ok_or("maxSurge or maxUnavailable is neither a count from 0 nor a percentage")
        }
        Strategy::Unknown => Err("its strategy is neither RollingUpdate nor OnDelete"),
    }
}
