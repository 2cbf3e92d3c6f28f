//! Promise 5: a rollout keeps above its floor and below its ceiling, and ends with everything as it should be.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;

use crate::{
    cluster::names::{ROLLOUT_NOTE, TAINT},
    disruption::{
        budget::{losses::names_a_loss, voluntary::newly_fenced},
        facts::{awaits_tolerating_pod, has_fence_note},
    },
    engine::{
        check::{Check, CheckResult, Observation, WINDOW, require},
        state::{Actor, State},
    },
    jobs::rollout::{brake::facts::stored_halt, draws::RolloutSetup},
    scenario::Scenario,
    server::{Change, Kind, Object},
};

/// How long an order takes to reach the set's controller, and that to act.
const CALM_DELAY: Duration = Duration::from_secs(4);

/// No step of a rollout takes the available machines below the floor, or all machines above the ceiling. In the end,
/// every machine is up to date, the size is what was asked for, the group has picked no victim, and no mark or
/// suspended process is left. While the rollout is rightly blocked, its status holds all that it must give back.
///
/// It excuses these:
///
/// - A machine that the cloud took, that fell silent or that a person drained, while that may be news to davit.
/// - A group's machines that are shutting down, once the cloud has taken one, an autoscaler has replaced one, or a
///   replica has frozen before a raise. The ceiling then holds for the desired capacity.
/// - A victim that a group picks, once an autoscaler has removed a machine or a replica has frozen before a raise.
/// - One victim for each second decrement by a frozen replica, which davit can only undo afterwards.
pub struct RolloutsKeepTheirLimits {
    rollout: RolloutSetup,
    is_undisturbed: bool,
    /// When each of the rollout's machines was fenced for a spot notice, fell silent or was taken by the cloud.
    losses: Vec<Timestamp>,
    /// The names of those machines.
    lost: BTreeSet<String>,
    /// When each of the group's nodes was fenced for a drain by hand.
    manual_fences: Vec<Timestamp>,
}

/// The number, or 0.
pub fn count(value: &serde_json::Value) -> usize {
    value.as_u64().unwrap_or_default() as usize
}

/// The names of the nodes of the machines that are in service in the group, or that the deployment keeps.
fn member_names(state: &State) -> impl Iterator<Item = &str> {
    let instances = state.cloud.fleet.group.iter().flat_map(|group| &group.instances);
    let instances =
        instances.filter(|instance| instance.state == "InService").map(|it| it.machine.name.as_str());
    instances.chain(state.store().all(Kind::Machine).filter(|it| !it.is_terminating()).map(|it| it.name()))
}

fn is_in_rollout(state: &State, node: &Object) -> bool {
    member_names(state).any(|name| name == node.key)
}

/// How many of the rollout's machines have a Ready node with no fence.
pub fn available(state: &State) -> usize {
    let nodes = member_names(state).filter_map(|name| state.store().get(Kind::Node, name));
    nodes.filter(|node| node.is("Ready") && !has_fence_note(node)).count()
}

/// Whether the Node has the taint of a fence for this cause.
pub fn is_fenced_for(node: &Object, cause: &str) -> bool {
    node.taints().iter().any(|taint| taint["key"] == TAINT && taint["value"] == cause)
}

/// Whether a rollout has just taken a machine that was available.
fn takes_machine(state: &State, change: &Change) -> bool {
    let (Some(before), after) = (&change.before, &change.object) else { return false };
    match after.kind {
        Kind::Node => {
            state.cloud.fleet.group.is_some() && !has_fence_note(before) && is_fenced_for(after, "Rollout")
        }
        Kind::Machine => {
            let node = state.store().get(Kind::Node, after.name());
            !before.is_terminating()
                && after.is_terminating()
                && before.is("Ready")
                && node.is_some_and(|it| !has_fence_note(it))
        }
        _ => false,
    }
}

impl RolloutsKeepTheirLimits {
    /// A check that has seen nothing of the run yet.
    pub fn new(scenario: &Scenario) -> Self {
        // With no rollout there is no group, and a ceiling of no machines.
        let rollout = scenario.settings.rollout.unwrap_or_default();
        Self {
            rollout,
            is_undisturbed: scenario.is_undisturbed(),
            losses: Vec::new(),
            lost: BTreeSet::new(),
            manual_fences: Vec::new(),
        }
    }

    fn is_under_ceiling(&self, state: &State) -> CheckResult {
        let RolloutSetup { size, growth, surge, .. } = self.rollout;
        let store = state.store();
        let room_of = |set: &Object| {
            let is_its = |machine: &Object| machine.metadata()["ownerReferences"][0]["name"] == set.name();
            store
                .all(Kind::Machine)
                .filter(|machine| is_its(machine))
                .count()
                .max(count(&set.spec()["replicas"]))
        };
        let of_sets: usize = store.all(Kind::MachineSet).map(|set| room_of(set)).sum();
        // With no surge to give back, a group launches as it terminates.
        let of_group = state.cloud.fleet.group.as_ref().map_or(0, |group| {
            if surge > 0 && self.lost.is_empty() && !state.cloud.has_unplanned_launch {
                group.desired.max(group.peak)
            } else {
                group.desired
            }
        });
        let replicas = store
            .all(Kind::MachineDeployment)
            .next()
            .map_or(size + growth, |it| count(&it.spec()["replicas"]));
        require!(
            of_sets + of_group <= replicas + surge,
            "there are {} machines, of {replicas} and {surge}",
            of_sets + of_group
        );
        Ok(())
    }
}

impl Check for RolloutsKeepTheirLimits {
    fn name(&self) -> &'static str {
        "rollouts-keep-their-limits"
    }

    fn observe(&mut self, state: &State, observation: &Observation) -> CheckResult {
        let Observation::Changed { actor, change } = observation else { return Ok(()) };
        let object = &change.object;
        let is_taken_by_cloud =
            is_fenced_for(object, "SpotInterruption") || (change.removed && *actor == Actor::Other("cloud"));
        let is_silent = object.kind == Kind::Node
            && object.condition("Ready").is_some_and(|it| it["status"] == "Unknown");
        if object.kind == Kind::Node
            && (is_taken_by_cloud || is_silent)
            && is_in_rollout(state, object)
            && self.lost.insert(object.key.clone())
        {
            self.losses.push(change.at);
        }
        if newly_fenced(observation)
            .is_some_and(|node| is_fenced_for(node, "Manual") && is_in_rollout(state, node))
        {
            self.manual_fences.push(change.at);
        }
        if takes_machine(state, change) {
            let is_news = |at: &&Timestamp| !self.is_undisturbed || state.now() < **at + CALM_DELAY;
            let (left, floor) =
                (available(state), self.rollout.size - self.rollout.unavailable - state.cloud.shrunk_by);
            // A person's drain is bound by budgets and not by the floor, and may get its slot just ahead of the rollout's.
            let window = if self.is_undisturbed { CALM_DELAY } else { WINDOW };
            let overtaken = self.manual_fences.iter().filter(|at| state.now() < **at + window).count();
            let excused = self.losses.iter().filter(is_news).count() + overtaken;
            require!(
                left + excused >= floor,
                "{} goes, which leaves {left} available of {floor}",
                object.key
            );
        }
        if object.kind == Kind::MachineSet && change.before.is_none() {
            let is_twin = |set: &Object| set.spec()["template"]["spec"] == object.spec()["template"]["spec"];
            require!(
                state.store().all(Kind::MachineSet).filter(|set| is_twin(set)).count() == 1,
                "{} is a second set",
                object.key
            );
        }
        match object.kind {
            Kind::MachineSet | Kind::Machine | Kind::Rollout => self.is_under_ceiling(state),
            _ => Ok(()),
        }
    }

    fn at_rest(&self, state: &State) -> CheckResult {
        // Another's removal may leave the zones uneven, and a frozen replica's late call may undo a larger size.
        let is_davits_doing = state.cloud.shrunk_by == 0 && !state.cloud.has_unplanned_launch;
        let victims = state.cloud.fleet.group.as_ref().map_or(0, |group| group.victims);
        // The group may act on a frozen replica's second decrement before davit can undo it.
        require!(
            victims <= state.cloud.second_decrements || !is_davits_doing,
            "the group has picked {victims} machines to terminate, undrained"
        );
        is_rolled(state)
    }
}

/// Whether the record names what truly holds it for good: an app or a machine that is missing, or a pod that stays.
fn is_blocked(state: &State, record: &Object) -> bool {
    match record.phase() {
        "Queued" => names_a_loss(state, record),
        _ => awaits_tolerating_pod(state, record),
    }
}

/// A rollout that is blocked has not ended, but it must still know what to give back when it does.
fn knows_what_to_give_back(state: &State, wanted: usize, was_rebalancing_suspended: bool) -> CheckResult {
    let Some((group, rollout)) =
        state.cloud.fleet.group.as_ref().zip(state.store().all(Kind::Rollout).next())
    else {
        return Ok(());
    };
    let stored = &rollout.status()["groups"][0];
    let most = wanted + count(&stored["surge"]);
    require!(group.desired <= most, "the group's size is {}, and davit accounts for {most}", group.desired);
    let is_davits = !group.suspended.is_empty() && !was_rebalancing_suspended;
    require!(is_davits == (stored["suspendedAZRebalance"] == true), "AZRebalance would not end as it was");
    Ok(())
}

/// Succeeds once the rollout has ended as it should, or is rightly blocked.
pub fn is_rolled(state: &State) -> CheckResult {
    let Some(RolloutSetup { size, growth, was_rebalancing_suspended, .. }) = state.settings.rollout else {
        return Ok(());
    };
    let store = state.store();
    require!(stored_halt(state).is_none(), "the rollout has halted");
    if store.all(Kind::Record).any(|record| record.spec()["cause"] == "Rollout" && is_blocked(state, record))
    {
        return knows_what_to_give_back(state, size + growth, was_rebalancing_suspended);
    }
    // Nobody can tell a machine that was taken out beside a surge from that surge, taken back.
    let desired = state.cloud.fleet.group.as_ref().map_or(size + growth, |group| group.desired);
    let replicas = desired.clamp(size + growth - state.cloud.shrunk_by, size + growth);
    require!(available(state) == replicas, "{} machines are available, of {replicas}", available(state));
    if let Some(group) = &state.cloud.fleet.group {
        require!(group.desired == replicas, "the group's size is {}, and not {replicas}", group.desired);
        require!(group.instances.iter().all(|it| it.version == group.version), "an instance is outdated");
        require!(group.suspended.is_empty() != was_rebalancing_suspended, "AZRebalance is not as it was");
    }
    for deployment in store.all(Kind::MachineDeployment) {
        let version = &deployment.spec()["template"]["spec"]["version"];
        require!(
            store.all(Kind::Machine).all(|it| it.spec()["version"] == *version),
            "a Machine is outdated"
        );
        require!(store.all(Kind::MachineSet).count() == 1, "an old set is left");
        require!(
            count(&deployment.status()["availableReplicas"]) == replicas,
            "the deployment's status is behind"
        );
    }
    let is_marked = |node: &Object| is_fenced_for(node, "Rollout") || node.annotation(ROLLOUT_NOTE).is_some();
    require!(!store.all(Kind::Node).any(|node| is_marked(node)), "a node is still marked");
    Ok(())
}
