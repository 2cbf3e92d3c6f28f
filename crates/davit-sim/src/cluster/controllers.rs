//! Small imitations of Kubernetes' own controllers, each a little behind: replicas, scheduling, PDB status and pod GC.
//!
//! There is no taint eviction controller, so under `--node-health=assist` nothing but davit takes pods off a node.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use davit_lab::resize;
use futures::future::select_all;
use jiff::Timestamp;
use serde_json::{Map, Value, json};
use tokio::time::{sleep, timeout};

use crate::{
    cluster::{
        apps::{App, bind},
        capacity::schedule_large_pods,
        facts::{created, is_serving, tolerates_fence},
        names::NAMESPACE,
    },
    engine::{
        faults::Fault,
        state::{Actor, State, World},
    },
    jobs::{rollout::brake::images::has_bad_image, vpa::world::resizes::size_new_pod},
    scenario::settings::HealthMode,
    server::{Call, Kind, Object, Verb, merge, stamp, time},
};

/// How long a PDB counts an evicted pod that does not begin to terminate.
const DISRUPTED_POD_TIMEOUT: Duration = Duration::from_secs(120);
const CRASHING: &str = "CrashLoopBackOff";

/// Never returns.
pub async fn run_controllers(world: World, apps: Vec<App>) {
    let (mut placed, mut restored_at) = (BTreeSet::new(), None);
    loop {
        let has_timer = {
            let state = &mut *world.lock();
            let restore = state.restart.filter(|restart| restart.is_restore).map(|restart| restart.began);
            if std::mem::replace(&mut restored_at, restore) != restore {
                placed.clear();
            }
            collect_orphans(state);
            restore_readiness(state);
            for app in &apps {
                replenish(state, app);
                schedule(&world, state, app, &mut placed);
            }
            if apps.iter().any(|app| app.is_large) {
                schedule_large_pods(state);
            }
            update_pdbs(state)
        };
        let kinds = [Kind::Pod, Kind::Node, Kind::Pdb, Kind::Deployment];
        let changed = select_all(kinds.map(|kind| Box::pin(world.changed(kind))));
        if has_timer {
            drop(timeout(DISRUPTED_POD_TIMEOUT, changed).await);
        } else {
            changed.await;
        }
        let delay = world.lock().millis(5..=400);
        sleep(delay).await;
    }
}

fn collect_orphans(state: &mut State) {
    let store = state.store();
    let is_orphan =
        |pod: &Object| !pod.node_name().is_empty() && store.get(Kind::Node, pod.node_name()).is_none();
    let orphans: Vec<_> = store.all(Kind::Pod).filter(|pod| is_orphan(pod)).cloned().collect();
    for pod in orphans {
        state.remove("pod-gc", Kind::Pod, &pod.key);
    }
}

/// Makes Ready the pods that were marked while their kubelet was silent, and those that have stopped crashing.
fn restore_readiness(state: &mut State) {
    let store = state.store();
    let is_marked = |pod: &Object| {
        pod.phase() == "Running"
            && !pod.is("Ready")
            && !pod.is(resize::IN_PROGRESS)
            && store.get(Kind::Node, pod.node_name()).is_some_and(|node| node.is("Ready"))
    };
    let may_recover = |pod: &Object| {
        let is_crashing = || pod.condition("Ready").is_some_and(|ready| ready["reason"] == CRASHING);
        !state.lasting.has(Fault::PodsNeverStart)
            && !has_bad_image(state, pod.node_name())
            && (state.settings.health == HealthMode::Replace || is_crashing())
    };
    let pods = store.all(Kind::Pod).filter(|pod| may_recover(pod) && is_marked(pod));
    let ready = running("True", "", state.now());
    for pod in pods.cloned().collect::<Vec<_>>() {
        state.edit("kubelet", Kind::Pod, &pod.key, |pod| merge(&mut pod["status"], &ready, true));
    }
}

fn replenish(state: &mut State, app: &App) {
    let prefix = format!("{NAMESPACE}/{}-", app.name);
    let pods = pods_of(state, app);
    let mut present: Vec<_> = pods.filter(|pod| app.is_stateful || !pod.is_terminating()).cloned().collect();
    let wanted = observe_deployment(state, app).or(size_of_set(state, app)).unwrap_or(app.nodes.len());
    // As a ReplicaSet chooses, with no regard for fences: the least ready first, then the newest.
    present.sort_by_key(|pod| (!pod.is("Ready"), pod.node_name().is_empty(), pod.uid().to_owned()));
    for pod in present.iter().skip(wanted) {
        state.serve(
            Actor::Other("replicas"),
            &Call::new(Verb::Delete, Kind::Pod, &pod.key, json!({})),
            false,
        );
    }
    for _ in present.len()..wanted {
        let is_free = |number: &u64| state.store().get(Kind::Pod, &format!("{prefix}{number}")).is_none();
        let first = if app.is_stateful { 0 } else { state.store().revision() };
        let (key, mut pod) = app.pod((first..).find(is_free).unwrap_or(first));
        size_new_pod(state, app, &mut pod);
        state.insert("replicas", Kind::Pod, &key, pod);
    }
}

/// `placed` holds the UID of every pod that has been given a node.
fn schedule(world: &World, state: &mut State, app: &App, placed: &mut BTreeSet<String>) {
    if state.lasting.has(Fault::NoRoom) || app.is_large {
        return;
    }
    let waits = |pod: &Object| pod.node_name().is_empty() && !placed.contains(pod.uid());
    for pod in pods_of(state, app).filter(|pod| waits(pod)).cloned().collect::<Vec<_>>() {
        // The node is chosen now and bound later, so a pod can land just after a fence.
        let Some(node) = choose_node(state, &pod) else {
            continue;
        };
        placed.insert(pod.uid().to_owned());
        let (world, delay) = (world.clone(), state.millis(1..=300));
        world.clone().spawn(async move {
            sleep(delay).await;
            let state = &mut *world.lock();
            let (now, never_starts) = (state.now(), state.lasting.has(Fault::PodsNeverStart));
            state.edit("scheduler", Kind::Pod, &pod.key, |pod| {
                if pod["spec"]["nodeName"].is_null() {
                    bind(pod, &node, now);
                    if never_starts {
                        // The kubelets start only Pending pods.
                        merge(&mut pod["status"], &running("False", CRASHING, now), true);
                    }
                }
            });
        });
    }
}

fn running(ready: &str, reason: &str, now: Timestamp) -> Value {
    let ready = json!({"type": "Ready", "status": ready, "reason": reason, "lastTransitionTime": stamp(now)});
    json!({"phase": "Running", "conditions": [ready]})
}

fn pods_of<'a>(state: &'a State, app: &App) -> impl Iterator<Item = &'a Arc<Object>> + use<'a> {
    let prefix = format!("{NAMESPACE}/{}-", app.name);
    state.store().all(Kind::Pod).filter(move |pod| pod.key.starts_with(&prefix))
}

fn size_of_set(state: &State, app: &App) -> Option<usize> {
    let (kind, name) = app.set();
    state.store().get(kind, &format!("{NAMESPACE}/{name}"))?.spec()["replicas"].as_u64()?.try_into().ok()
}

/// Returns the Deployment's count, if the app has one.
fn observe_deployment(state: &mut State, app: &App) -> Option<usize> {
    let deployment = state.store().get(Kind::Deployment, &format!("{NAMESPACE}/{}", app.name))?.clone();
    let status = json!({"observedGeneration": deployment.metadata()["generation"]});
    if status != *deployment.status() {
        state.edit("replicas", Kind::Deployment, &deployment.key, |deployment| deployment["status"] = status);
    }
    let replicas = &deployment.spec()["replicas"];
    state.edit("replicas", Kind::ReplicaSet, &format!("{}-hash", deployment.key), |set| {
        set["spec"]["replicas"] = replicas.clone();
        set["metadata"]["labels"] = deployment.spec()["selector"]["matchLabels"].clone();
        // They are copied, and never removed.
        for (key, value) in deployment.metadata()["annotations"].as_object().into_iter().flatten() {
            set["metadata"]["annotations"][key] = value.clone();
        }
    });
    replicas.as_u64()?.try_into().ok()
}

/// Whether the scheduler may put the pod on the node.
pub fn can_host(node: &Object, pod: &Object) -> bool {
    let cores = resize::requested(&pod.value).div_ceil(1000);
    resize::millicores(&node.status()["allocatable"]) >= cores * 1000
        && node.is("Ready")
        && (tolerates_fence(pod) || (!node.is_cordoned() && node.taints().iter().all(is_soft)))
}

fn is_soft(taint: &Value) -> bool {
    taint["effect"] == "PreferNoSchedule"
}

fn choose_node(state: &mut State, pod: &Object) -> Option<String> {
    let mut nodes: Vec<_> = state.server.store.all(Kind::Node).filter(|node| can_host(node, pod)).collect();
    let mut prefer = |is_better: &dyn Fn(&Object) -> bool| {
        if nodes.iter().any(|node| is_better(node)) {
            nodes.retain(|node| is_better(node));
        }
    };
    prefer(&|node| tolerates_fence(pod) || !node.taints().iter().any(is_soft));
    // A node that has just been updated is empty, so a scheduler favours it. Chance alone would seldom try a bad image.
    prefer(&|node| has_bad_image(state, &node.key));
    state.rng.choice(nodes).map(|node| node.key.clone())
}

/// Returns whether a PDB is waiting for an entry of `disruptedPods` to time out.
fn update_pdbs(state: &mut State) -> bool {
    let mut has_timer = false;
    for pdb in state.store().all(Kind::Pdb).cloned().collect::<Vec<_>>() {
        let status = pdb_status(state, &pdb);
        has_timer |= !status["disruptedPods"].is_null();
        if status != *pdb.status() {
            state.edit("disruption", Kind::Pdb, &pdb.key, |pdb| pdb["status"] = status);
        }
    }
    has_timer
}

/// Whether a PDB has no room only because it takes a Ready pod for its evicted namesake.
///
/// Kubernetes does so for two minutes when a StatefulSet's pod follows the old one between two looks of the
/// disruption controller. davit can only wait that out.
pub fn is_pdb_closed_by_namesake(state: &State) -> bool {
    state.store().all(Kind::Pdb).any(|pdb| {
        let status = pdb.status();
        let is_mistaken = |pod: &Object| {
            pdb.selects(pod)
                && is_serving(pod)
                && time(&status["disruptedPods"][pod.name()]).is_some_and(|evicted| created(pod) >= evicted)
        };
        let mistaken = state.store().all(Kind::Pod).filter(|pod| is_mistaken(pod)).count() as u64;
        let healthy = status["currentHealthy"].as_u64().map(|counted| counted + mistaken);
        status["disruptionsAllowed"] == 0 && healthy > status["desiredHealthy"].as_u64()
    })
}

fn pdb_status(state: &State, pdb: &Object) -> Value {
    let (mut expected, mut healthy, mut disrupted) = (0, 0, Map::new());
    for pod in state.store().all(Kind::Pod).filter(|pod| pdb.selects(pod)) {
        expected += 1;
        let entry = &pdb.status()["disruptedPods"][pod.name()];
        if pod.is_terminating() {
            continue;
        } else if time(entry).is_some_and(|since| state.now() < since + DISRUPTED_POD_TIMEOUT) {
            disrupted.insert(pod.name().to_owned(), entry.clone());
        } else if pod.is("Ready") {
            healthy += 1;
        }
    }
    let desired = pdb.spec()["minAvailable"].as_i64().unwrap_or(0);
    let mut status = json!({
        "observedGeneration": pdb.metadata()["generation"],
        "expectedPods": expected,
        "currentHealthy": healthy,
        "desiredHealthy": desired,
        "disruptionsAllowed": (healthy - desired).max(0),
    });
    if !disrupted.is_empty() {
        status["disruptedPods"] = disrupted.into();
    }
    status
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Scenario;

    #[test]
    fn only_a_pdb_that_a_namesake_alone_keeps_closed_stops_the_settle_clock() {
        let is_closed = |evicted_at: &str, desired: u64, allowed: u64| {
            let world = World::new(&Scenario::default(), false);
            let state = &mut *world.lock();
            let app = App::new("db", &[]);
            let (key, mut pod) = app.pod(0);
            pod["status"] = running("True", "", state.now());
            state.insert("test", Kind::Pod, &key, pod);
            let mut pdb = app.workload().budget(1);
            pdb["status"] = json!({"currentHealthy": 1, "desiredHealthy": desired, "disruptionsAllowed": allowed,
                "disruptedPods": {"db-0": evicted_at}});
            state.insert("test", Kind::Pdb, "apps/db", pdb);
            is_pdb_closed_by_namesake(state)
        };
        let (before_the_pod, after_the_pod) = ("2026-01-01T00:00:00Z", "2028-01-01T00:00:00Z");
        assert!(is_closed(before_the_pod, 1, 0));
        assert!(!is_closed(after_the_pod, 1, 0), "the pod itself was evicted");
        assert!(!is_closed(before_the_pod, 0, 1), "it has room all the same");
        assert!(!is_closed(before_the_pod, 2, 0), "it would have no room anyway");
    }
}
