//! Drains finish or name what blocks them, and `Drained` means it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde_json::Value;

use crate::{
    cluster::{
        facts::{apps, created, deployment_of, is_drainable, pdbs_of, ready_pods, tolerates_fence},
        names::{DO_NOT_DISRUPT, OWN_APP, SURGE_NOTE},
    },
    disruption::{
        budget::losses::names_a_repair_halt,
        facts::{hard_deadline, has_fence_note, is_under_way, is_written_off, pinned_node},
        room::checks::lacks_room,
    },
    engine::{
        check::{Check, CheckResult, Observation, WINDOW, require},
        state::{Actor, State},
    },
    jobs::rollout::in_place::facts::awaits_reboot,
    server::{Kind, Object, list},
};

/// A record says Drained only when no pod from before the fence is left. In the end, each pod that is left is held by a
/// PDB, a marker, a short workload, a lack of room or a surge, and the status names it.
///
/// A repair that has halted may leave its pods, if it says so and its pool is truly unhealthy.
///
/// A pod that is a minute past its grace on an unready node counts as gone, since no kubelet will confirm its end.
#[derive(Default)]
pub struct NodesAreDrained {
    /// By UID, the revision at which a pod was bound or a node was last fenced.
    since: BTreeMap<String, u64>,
}

impl Check for NodesAreDrained {
    fn name(&self) -> &'static str {
        "nodes-are-drained"
    }

    fn observe(&mut self, state: &State, observation: &Observation) -> CheckResult {
        let Observation::Changed { actor, change } = observation else { return Ok(()) };
        let object = &change.object;
        let becomes = |is: fn(&Object) -> bool| is(object) && !change.before.as_deref().is_some_and(is);
        match (object.kind, actor) {
            (Kind::Pod, _) if becomes(|pod| !pod.node_name().is_empty()) => self.note(object),
            (Kind::Node, _) if becomes(has_fence_note) => self.note(object),
            (Kind::Record, Actor::Davit(_)) if becomes(|record| record.phase() == "Drained") => {
                return self.is_drained(state, object);
            }
            _ => {}
        }
        Ok(())
    }

    fn at_rest(&self, state: &State) -> CheckResult {
        for record in state.store().all(Kind::Record) {
            if let Some(node) = pinned_node(state, record).filter(|node| is_under_way(state, record, node)) {
                accounts_for_every_pod(state, record, node)?;
            }
        }
        Ok(())
    }
}

impl NodesAreDrained {
    fn note(&mut self, object: &Object) {
        self.since.insert(object.uid().to_owned(), object.revision);
    }

    /// A pod bound after the fence may be news to davit. One bound before it may not.
    fn is_drained(&self, state: &State, record: &Object) -> CheckResult {
        let Some(node) = pinned_node(state, record) else { return Ok(()) };
        let Some(fenced) = self.since.get(node.uid()) else {
            return Err(format!("{} is Drained, and {} was never fenced", record.key, node.key));
        };
        if is_only_cordoned(state, record) {
            return Ok(());
        }
        for pod in state.store().pods_on(&node.key).filter(|pod| is_drainable(pod) && !tolerates_fence(pod)) {
            let was_there = self.since.get(pod.uid()) < Some(fenced);
            require!(
                !was_there || is_written_off(state, node, pod),
                "{} is Drained, and {} is still on the node",
                record.key,
                pod.key
            );
        }
        Ok(())
    }
}

/// The reason that the status must give for a pod that davit has not tried to evict.
fn reason_to_wait(state: &State, pod: &Object) -> Option<&'static str> {
    let was_reset = |deployment: &&Arc<Object>| {
        let note = deployment.annotation(SURGE_NOTE).and_then(|note| note.parse::<Value>().ok());
        note.is_some_and(|note| note["surged"] != deployment.spec()["replicas"])
    };
    let lacks_pod = |deployment: &&Arc<Object>| {
        state.store().all(Kind::Pod).any(|other| deployment.selects(other) && !other.is("Ready"))
    };
    if pod.annotation(DO_NOT_DISRUPT).is_some() {
        Some("DoNotDisrupt")
    } else if deployment_of(state, pod).is_some_and(|it| was_reset(&it) || lacks_pod(&it)) {
        Some("AwaitingReplacement")
    } else {
        None
    }
}

/// A pod stays for as long as one of an earlier wave does.
fn wave(pod: &Object) -> (bool, bool) {
    (pod.label("app") == Some(OWN_APP), pod.spec()["priorityClassName"].is_string())
}

fn accounts_for_every_pod(state: &State, record: &Object, node: &Object) -> CheckResult {
    let (name, status) = (&record.key, record.status());
    let is_tolerated = |pod: &Object| {
        tolerates_fence(pod) && list(&status["toleratingPods"]).iter().any(|key| *key == pod.key)
    };
    let is_left = |pod: &Object| is_drainable(pod) && !is_tolerated(pod) && !is_written_off(state, node, pod);
    let left: Vec<_> = state.store().pods_on(&node.key).filter(|pod| is_left(pod)).collect();
    let phase = if left.is_empty() { "Drained" } else { "Draining" };
    require!(record.phase() == phase, "{name} is {:?} with {} pods left", record.phase(), left.len());
    require!(
        status["podsLeft"] == left.len(),
        "{name} counts {} pods left of {}",
        status["podsLeft"],
        left.len()
    );
    // Another tool takes that condition for its order to reboot.
    let is_drained =
        left.is_empty() && (awaits_reboot(node) || record.spec()["rollout"]["handsOver"] != true);
    require!(node.is("Drained") == is_drained, "the Drained condition of {} is wrong", node.key);
    require!(
        node.is("DrainInProgress") != left.is_empty(),
        "the DrainInProgress condition of {} is wrong",
        node.key
    );

    if names_a_repair_halt(state, record) {
        return Ok(());
    }
    let is_overdue = state.settings.override_pdbs
        && record.metadata()["generation"] == 1
        && hard_deadline(record).is_some_and(|deadline| {
            created(record) + Duration::from_secs(1) < deadline && deadline < state.now()
        });
    for pod in &left {
        let key = &pod.key;
        require!(!is_overdue, "the deadline of {name} has passed, and {key} is still on the node");
        let pdbs: Vec<_> = pdbs_of(state, pod).collect();
        if left.iter().any(|other| wave(other) < wave(pod)) {
            continue;
        }
        let blocker = list(&status["blockers"]).iter().find(|blocker| blocker["pod"] == *key);
        if reason_to_wait(state, pod).is_some_and(|reason| blocker.is_some_and(|it| it["reason"] == reason)) {
            continue;
        }
        let is_short = apps(state)
            .any(|(app, wanted)| pod.label("app") == Some(app) && ready_pods(state, app, true) < wanted);
        if is_short && blocker.is_some_and(|it| it["reason"] == "WorkloadShort") {
            continue;
        }
        if blocker.is_some_and(|it| it["reason"] == "NoRoom") && lacks_room(state, record, node) {
            continue;
        }
        let is_held = pdbs.len() > 1 || pdbs.iter().any(|pdb| pdb.status()["disruptionsAllowed"] == 0);
        require!(is_held, "nothing holds {key}, and it is still on {}", node.key);
        let names = |pdb: &Object| {
            blocker.is_some_and(|blocker| list(&blocker["budgets"]).iter().any(|key| *key == pdb.key))
        };
        require!(pdbs.iter().all(|pdb| names(pdb)), "{name} does not name the PDB that holds {key}");
    }
    Ok(())
}

/// Under a policy that only cordons for the record's cause, the fence is the whole drain. `release-is-safe` still
/// requires the node to be empty before its machine goes.
fn is_only_cordoned(state: &State, record: &Object) -> bool {
    let cordons = |rule: &Value| rule["cause"] == record.spec()["cause"] && rule["action"] == "Cordon";
    let mut policies = state.store().held_since(Kind::Policy, state.now() - WINDOW);
    policies.any(|policy| list(&policy.spec()["causes"]).iter().any(cordons))
}
