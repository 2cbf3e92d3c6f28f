//! A surged Deployment never has fewer Ready pods than it had, and gets its count back.

use jiff::Timestamp;
use serde_json::Value;

use crate::{
    cluster::{
        controllers::can_host,
        facts::{deployment_of, is_serving, original_replicas, stops_serving},
        names::SURGE_NOTE,
        taints::was_turned_out,
    },
    disruption::facts::{could_wait, drains},
    engine::{
        check::{Check, CheckResult, Observation, WINDOW, require},
        state::{Actor, State},
    },
    jobs::guard::facts::{GUARDED, guarded_node},
    server::{Change, Kind, Object, list},
};

/// Neither a voluntary eviction, nor one that the guard lets through, nor the scale-down after it leaves fewer Ready pods than the original count. In the
/// end, each count is restored.
///
/// It excuses a shortfall for 45 s after a pod was lost in another way, the count was reset or a drain was undone. An
/// eviction may have been on its way by then.
#[derive(Default)]
pub struct SurgeKeepsPodsReady {
    /// When something last undercut an eviction that may have been on its way: a pod lost in some other manner, a
    /// reverted count, or a drain undone.
    undercut_at: Option<Timestamp>,
}

impl SurgeKeepsPodsReady {
    fn pod_lost(&mut self, state: &State, actor: Actor, pod: &Object) -> CheckResult {
        let Some(deployment) = deployment_of(state, pod) else { return Ok(()) };
        let (store, since) = (state.store(), state.now() - WINDOW);
        let mut nodes = store.held_since(Kind::Node, since).filter(|node| node.key == pod.node_name());
        let is_promised = match actor {
            Actor::Davit(_) => {
                !was_turned_out(state, pod)
                    && nodes.all(|node| node.is("Ready") && could_wait(state, node, since))
            }
            GUARDED => guarded_node(state, pod).is_some(),
            Actor::Other(who) => who == "replicas",
        };
        let ready =
            store.all(Kind::Pod).filter(|other| deployment.selects(other) && is_serving(other)).count();
        if !is_promised {
            self.undercut_at = Some(state.now());
        }
        require!(
            ready >= original_replicas(deployment) || self.undercut_at > Some(since),
            "{} has {ready} Ready pods, since {actor} removed {}",
            deployment.key,
            pod.key
        );
        Ok(())
    }
}

fn is_undone(change: &Change) -> bool {
    let was_cancelled = change.before.as_ref().is_some_and(|before| before.spec()["cancelled"] == true);
    change.removed || (change.object.spec()["cancelled"] == true && !was_cancelled)
}

impl Check for SurgeKeepsPodsReady {
    fn name(&self) -> &'static str {
        "surge-keeps-pods-ready"
    }

    fn observe(&mut self, state: &State, observation: &Observation) -> CheckResult {
        let &Observation::Changed { actor, change } = observation else { return Ok(()) };
        let object = &change.object;
        match object.kind {
            Kind::Pod if stops_serving(change) => {
                return self.pod_lost(state, actor, object);
            }
            Kind::Record if is_undone(change) => self.undercut_at = Some(state.now()),
            Kind::Deployment if actor == Actor::Other("gitops") => self.undercut_at = Some(state.now()),
            Kind::Deployment => {
                let is_enough = object.spec()["replicas"].as_u64() >= Some(original_replicas(object) as u64);
                require!(is_enough, "{actor} scaled {} below its original count", object.key);
            }
            _ => {}
        }
        Ok(())
    }

    fn at_rest(&self, state: &State) -> CheckResult {
        let store = state.store();
        let is_to_leave = |pod: &Object| {
            let node = store.get(Kind::Node, pod.node_name());
            node.is_some_and(|node| store.all(Kind::Record).any(|record| drains(state, record, node)))
        };
        for deployment in store.all(Kind::Deployment) {
            let pods = || store.all(Kind::Pod).filter(|pod| deployment.selects(pod));
            let is_stalled = awaits_room_for_resize(state, deployment);
            let leaving = pods().filter(|pod| is_to_leave(pod)).count() + usize::from(is_stalled);
            let (replicas, most) = (&deployment.spec()["replicas"], original_replicas(deployment) + leaving);
            require!(
                replicas.as_u64() <= Some(most as u64),
                "{} is left with {replicas} replicas",
                deployment.key
            );
            require!(
                leaving > 0 || deployment.annotation(SURGE_NOTE).is_none(),
                "{} keeps davit's note",
                deployment.key
            );
        }
        Ok(())
    }
}

/// A resize keeps its extra pod while no node has room for it, since the old pod must not go first. That excuses one
/// pod, and only while the note names an old pod that still runs.
fn awaits_room_for_resize(state: &State, deployment: &Object) -> bool {
    let note: Value = deployment.annotation(SURGE_NOTE).and_then(|it| it.parse().ok()).unwrap_or_default();
    let pods = || state.store().all(Kind::Pod).filter(|pod| deployment.selects(pod));
    let is_waiting = |entry: &Value| {
        entry["vpa"].is_string() && pods().any(|pod| entry["uid"] == pod.uid() && !pod.is_terminating())
    };
    let fits_nowhere = |pod: &Object| {
        pod.node_name().is_empty() && !state.store().all(Kind::Node).any(|node| can_host(node, pod))
    };
    list(&note["pods"]).iter().any(is_waiting) && pods().any(|pod| fits_nowhere(pod))
}
