//! `davit.dev/rollout: managed`: taking a MachineDeployment over, and sizing its sets.
//!
//! A decision is first written to the deployment, and nothing else is decided until every set has it. So two leaders,
//! or a write that lands late, cannot spend the same room twice.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Family, Member, hook,
    model::{
        MachineDeployment, MachineSet, NAMED_ANNOTATION, OWN_VALUE, PAUSED_ANNOTATION, STATE_ANNOTATION,
    },
    set,
    size::KeptSize,
    status, unpause,
};
use crate::{
    cluster::Node,
    disruption::{Response, Rules},
    jobs::{
        Action, Plan,
        rollout::{
            Verdict,
            action::RolloutAction,
            model::RolloutPhase,
            planner::{Goal, Set, plan_sizes},
            require,
        },
    },
    kernel::{
        Amount, Cause, Name, Timer,
        time::{after, is_future, seconds, whole_millis},
    },
};

/// An order that has not been carried out by then rests on counts that have aged.
const ORDER_FRESH: SignedDuration = seconds(15);
/// By then no write of it is still on its way, and any trusted view has the sets that it names.
const ORDER_LIFETIME: SignedDuration = seconds(60);

/// This is a stored format: only add to it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct State {
    /// When Cluster API's controller was seen to have stopped.
    since: Timestamp,
    at: Timestamp,
    /// How far the watch of Machines had come, for the leader that made the order.
    seen: u64,
    sets: BTreeMap<Name, Ordered>,
    size: KeptSize,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Ordered {
    /// The generation that the order was made from.
    generation: i64,
    replicas: u32,
    /// How many machines it may have made before it saw the order.
    most: u32,
}

fn state_of(deployment: &MachineDeployment) -> Option<State> {
    serde_json::from_str(deployment.body.annotation(STATE_ANNOTATION)?).ok()
}

/// A state from the future comes from a backup, as its order does. davit then takes the deployment over afresh.
fn usable_state(deployment: &MachineDeployment, now: Timestamp) -> Option<State> {
    state_of(deployment)
        .filter(|state| deployment.is_taken_over() && !is_future(state.since.max(state.at), now))
}

pub(crate) fn last_order(deployment: &MachineDeployment) -> Option<Timestamp> {
    state_of(deployment).map(|state| state.at)
}

/// Changes `metadata` to what the deployment's should be. Returns a verdict unless the machines tell the story.
pub(crate) fn manage(family: &Family<'_>, metadata: &mut Value, plan: &mut Plan) -> Option<Verdict> {
    let (deployment, view, now) =
        (family.deployment, family.situation.view, whole_millis(family.situation.now));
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
        let has_stopped = |condition: &Value| {
            (&condition["type"], &condition["status"]) == (&json!("Paused"), &json!("True"))
                && condition["observedGeneration"] == deployment.body.generation()
        };
        let is_free = deployment.is_taken_over() && deployment.body.conditions().iter().any(has_stopped);
        let state = is_free.then(|| json!(State { since: now, at: now, ..State::default() }).to_string());
        metadata["annotations"][PAUSED_ANNOTATION] = OWN_VALUE.into();
        metadata["annotations"][STATE_ANNOTATION] = json!(state);
        return taking_over("waiting for Cluster API to report Paused");
    };
    if view.machine_sets().current_as_of().min(view.machines().current_as_of()) < Some(state.since) {
        plan.timer.awaits_view = true;
        return taking_over("reading its sets again");
    }
    plan.actions.extend(status::write(family, goal));
    set::note_on_deployment(family, metadata);
    state.size = state.size.follow(family, goal);
    metadata["annotations"][STATE_ANNOTATION] = json!(state).to_string().into();
    let news = state.size.news();

    let mut is_busy = false;
    let has_aged = |span, plan: &mut Plan| plan.timer.set(after(state.at, span)).is_due();
    // Once a set has grown again, a view from before it shrank takes its removed machines for ones that stay.
    let is_behind = view.machines().last_seen().awaits(state.seen, &deployment.meta);
    if is_behind && !has_aged(ORDER_LIFETIME, plan) {
        (is_busy, plan.timer.awaits_view) = (true, true);
    }
    for (name, ordered) in &state.sets {
        let set = family.sets.iter().find(|set| set.meta.key.name == *name);
        let is_open = set.map_or(ordered.replicas > 0, |set| {
            (set.body.generation(), set.size() == ordered.replicas) < (ordered.generation, true)
        });
        is_busy |= is_open && !has_aged(ORDER_LIFETIME, plan);
    }
    for (index, set) in family.sets.iter().enumerate().filter(|(_, set)| !set.body.is_deleting()) {
        let ordered = state.sets.get(&set.meta.key.name).filter(|it| it.generation == set.body.generation());
        let size =
            ordered.map(|it| it.replicas).filter(|size| *size != set.size() && !has_aged(ORDER_FRESH, plan));
        let update = set::update(family, index, goal, size.unwrap_or(set.size()));
        is_busy |= update.is_some();
        plan.actions.extend(update);
    }
    if is_busy {
        return news;
    }
    let Some(stays) = staying_set(family) else {
        plan.actions.extend((!family.is_paused()).then(|| set::create(family, goal)));
        return news;
    };
    let Some(mut sets) = decide(family, state.size.goal(goal), &state, stays, plan) else { return news };
    let hold = hold_on_removals(family, &sets, stays, &mut plan.timer);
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
    metadata["annotations"][STATE_ANNOTATION] =
        json!(State { at: now, seen, sets, ..state }).to_string().into();
    hold.or(news)
}

/// A deletion cannot be taken back, and no hook holds a Machine whose record a policy ignores. So the policies come first.
fn hold_on_removals(
    family: &Family<'_>,
    order: &BTreeMap<Name, Ordered>,
    stays: usize,
    timer: &mut Timer,
) -> Option<Verdict> {
    let situation = family.situation;
    let live =
        |index| family.members.iter().filter(move |it| it.set == Some(index) && !it.machine.is_deleting);
    let loses_machines = |index: &usize| {
        order
            .get(&family.sets[*index].meta.key.name)
            .is_some_and(|it| (it.replicas as usize) < live(*index).count())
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
    let node = losing
        .into_iter()
        .filter(|index| *index != stays)
        .flat_map(live)
        .filter_map(|it| it.node)
        .find(is_ignored)?;
    let why = format!(
        "A DisruptionPolicy says to ignore rollouts on node {}, so it cannot be drained.",
        node.name()
    );
    Some((RolloutPhase::Blocked, why))
}

/// A paused deployment is still scaled, if there is no doubt about which set that means.
fn staying_set(family: &Family<'_>) -> Option<usize> {
    let filled: Vec<_> = (0..family.sets.len()).filter(|index| family.sets[*index].size() > 0).collect();
    match filled[..] {
        _ if !family.is_paused() => family.new,
        [] => family.new.or(family.sets.len().checked_sub(1)),
        [only] => Some(only),
        _ => None,
    }
}

/// The next order, if any size is to change.
fn decide(
    family: &Family<'_>,
    goal: Goal,
    state: &State,
    stays: usize,
    plan: &mut Plan,
) -> Option<BTreeMap<Name, Ordered>> {
    let counts: Vec<_> = (0..family.sets.len())
        .map(|index| count(family, goal, state, index, stays, &mut plan.timer))
        .collect();
    let orders = plan_sizes(goal, &counts, stays);

    let is_done = counts[stays].available == goal.replicas && family.members.len() as u32 == goal.replicas;
    for (index, (set, order)) in family.sets.iter().zip(&orders).enumerate() {
        let live = || family.members.iter().filter(|it| it.set == Some(index) && !it.machine.is_deleting);
        let mark = |it: &Member<'_>, value: Option<&str>, verb| {
            hook::annotate(it.machine, json!({NAMED_ANNOTATION: value}), verb)
        };
        let broken = live().filter(|it| !it.is_available && it.machine.named.is_none());
        plan.actions.extend(
            broken
                .take(order.to_name as usize)
                .map(|it| mark(it, Some(OWN_VALUE), "name as the first to go")),
        );
        let mended = live().filter(|it| it.is_available && it.machine.named == Some(true));
        plan.actions.extend(mended.map(|it| mark(it, None, "spare")));
        let is_empty =
            set.size() == 0 && counts[index].most == 0 && set.is_observed() && !set.body.is_deleting();
        if is_done && is_empty && index != stays && !family.is_paused() {
            plan.actions.push(Action::Rollout(RolloutAction::DeleteSet { set: set.meta.clone() }));
        }
    }
    let shrinks = counts.iter().zip(&orders).any(|(set, order)| order.size < set.size);
    // Or Cluster API would drain it past the budgets.
    let lacks_hook = |it: &Member<'_>| !it.machine.is_hooked && !it.machine.is_deleting && it.node.is_some();
    if counts.iter().zip(&orders).all(|(set, order)| set.size == order.size)
        || (shrinks && family.members.iter().any(lacks_hook))
    {
        return None;
    }
    let ordered = family.sets.iter().zip(counts).zip(orders).map(|((set, counts), order)| {
        (
            set.meta.key.name.clone(),
            Ordered { generation: set.body.generation(), replicas: order.size, most: counts.most },
        )
    });
    Some(ordered.collect())
}

fn count(
    family: &Family<'_>,
    goal: Goal,
    state: &State,
    index: usize,
    stays: usize,
    timer: &mut Timer,
) -> Set {
    let (set, members) = (family.sets[index], || family.members.iter().filter(|it| it.set == Some(index)));
    let size = if set.body.is_deleting() { 0 } else { set.size() };
    let earlier =
        state.sets.get(&set.meta.key.name).filter(|_| !set.is_observed()).map_or(0, |ordered| ordered.most);
    let seen = (members().count() as u32).max(set.body.count("replicas"));
    // Under OnDelete an old set makes no machines.
    let mut counts = Set {
        size,
        most: if goal.is_on_delete { seen } else { seen.max(size).max(earlier) },
        ..Set::default()
    };
    let live = || members().filter(|it| !it.machine.is_deleting);
    // A healthy machine that someone has marked for a scale-down is theirs to give up, whatever else is broken.
    let mut surplus = if index == stays { live().count().saturating_sub(goal.replicas as usize) } else { 0 };
    let is_scaling_down = surplus > 0;
    let mut may_lose_available = false;
    for &Member { machine, is_available, .. } in live() {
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
        // Among those that someone else has marked, it does not matter which go.
        let is_as_good = machine.named == Some(false) && is_scaling_down;
        may_lose_available |= is_available && machine.named.is_some() && !is_as_good;
    }
    Set { named: if may_lose_available { 0 } else { counts.named }, ..counts }
}

/// Or why davit cannot own the deployment.
fn goal_of(family: &Family<'_>) -> Result<Goal, &'static str> {
    let (deployment, body) = (family.deployment, &family.deployment.body);
    let strategy = &body.spec()["rollout"]["strategy"];
    let moves_machines = |set: &&MachineSet| {
        let mut keys = set.body.metadata()["annotations"].as_object().into_iter().flat_map(|all| all.keys());
        keys.any(|key| key.starts_with("in-place-updates.internal.cluster.x-k8s.io/"))
    };
    let is_foreign = |it: &Member<'_>| it.node.is_some_and(|node| !family.situation.disruption.selects(node));
    let refusals = [
        (!body.metadata()["labels"]["topology.cluster.x-k8s.io/owned"].is_null(), "a ClusterClass owns it"),
        (
            body.annotation(PAUSED_ANNOTATION).is_some() && !deployment.is_taken_over(),
            "someone else has paused it with cluster.x-k8s.io/paused",
        ),
        (
            family.sets.iter().any(moves_machines) || family.machines().any(|it| it.updates_in_place),
            "an in-place update is under way",
        ),
        (family.members.iter().any(is_foreign), "some of its nodes are outside --node-selector"),
    ];
    if let Some((_, why)) = refusals.into_iter().find(|(holds, _)| *holds) {
        return Err(why);
    }
    let replicas = body.replicas().ok_or("spec.replicas is missing or negative")?;
    let limit = |name: &str| serde_json::from_value::<Amount>(strategy["rollingUpdate"][name].clone()).ok();
    match strategy["type"].as_str() {
        Some("OnDelete") => Ok(Goal::on_delete(replicas)),
        Some("RollingUpdate") | None => {
            Goal::rolling(replicas, limit("maxSurge").as_ref(), limit("maxUnavailable").as_ref())
                .ok_or("maxSurge or maxUnavailable is neither a count from 0 nor a percentage")
        }
        Some(_) => Err("its strategy is neither RollingUpdate nor OnDelete"),
    }
}
