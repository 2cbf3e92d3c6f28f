//! Kubernetes' own controllers, each a little behind: replicas, scheduling, PDB status, pod GC.

use std::time::Duration;

use davit_lab::resize;
use futures::future::select_all;
use serde_json::{Map, Value, json};
use tokio::time::{sleep, timeout};

use super::apps::{App, bind};
use crate::names::NAMESPACE;
use crate::server::{Call, Kind, Object, Verb, merge, stamp, time};
use crate::state::{Actor, State, World};

/// How long a PDB counts an evicted pod that does not begin to terminate.
const DISRUPTED_POD_TIMEOUT: Duration = Duration::from_secs(120);

pub async fn run(world: World, apps: Vec<App>) {
    loop {
        let has_timer = {
            let state = &mut *world.lock();
            collect_orphans(state);
            restore_readiness(state);
            for app in &apps {
                replenish(&world, state, app);
            }
            update_budgets(state)
        };
        let kinds = [Kind::Pod, Kind::Node, Kind::Budget, Kind::Deployment];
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

/// A kubelet that is back puts right the pods that were marked while it was silent.
fn restore_readiness(state: &mut State) {
    let store = state.store();
    let is_marked = |pod: &Object| {
        pod.phase() == "Running"
            && !pod.is("Ready")
            && !pod.is(resize::IN_PROGRESS)
            && store.get(Kind::Node, pod.node_name()).is_some_and(|node| node.is("Ready"))
    };
    let pods = store.all(Kind::Pod).take_while(|_| state.settings.is_worst_day).filter(|pod| is_marked(pod));
    let ready = json!({"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": stamp(state.now())}]});
    for pod in pods.cloned().collect::<Vec<_>>() {
        state.edit("kubelet", Kind::Pod, &pod.key, |pod| merge(&mut pod["status"], &ready, true));
    }
}

fn replenish(world: &World, state: &mut State, app: &App) {
    let prefix = format!("{NAMESPACE}/{}-", app.name);
    let pods = state.store().all(Kind::Pod).filter(|pod| pod.key.starts_with(&prefix));
    let mut present: Vec<_> = pods.filter(|pod| app.is_stateful || !pod.is_terminating()).cloned().collect();
    let wanted = observe_deployment(state, app).unwrap_or(app.nodes.len());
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
        super::resizes::admit(state, app, &mut pod);
        let cores = resize::requested(&pod).div_ceil(1000);
        state.insert("replicas", Kind::Pod, &key, pod);
        // The node is chosen now and bound later, so a pod can land just after a fence.
        let Some(node) = choose_node(state, app, cores) else { continue };
        let (world, delay) = (world.clone(), state.millis(1..=300));
        world.clone().spawn(async move {
            sleep(delay).await;
            let (state, key) = (&mut *world.lock(), &key);
            let now = state.now();
            state.edit("scheduler", Kind::Pod, key, |pod| {
                if pod["spec"]["nodeName"].is_null() {
                    bind(pod, &node, now);
                }
            });
        });
    }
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
        set["spec"]["replicas"] = replicas.clone()
    });
    replicas.as_u64()?.try_into().ok()
}

fn choose_node(state: &mut State, app: &App, cores: u64) -> Option<String> {
    let fits = |node: &Object| {
        resize::millicores(&node.status()["allocatable"]) >= cores * 1000
            && node.is("Ready")
            && (app.tolerates_all || (!node.is_cordoned() && node.taints().is_empty()))
    };
    let nodes: Vec<_> = state.server.store.all(Kind::Node).filter(|node| fits(node)).collect();
    state.rng.choice(nodes).map(|node| node.key.clone())
}

/// Returns whether a PDB is waiting for an entry of `disruptedPods` to time out.
fn update_budgets(state: &mut State) -> bool {
    let mut has_timer = false;
    for budget in state.store().all(Kind::Budget).cloned().collect::<Vec<_>>() {
        let status = budget_status(state, &budget);
        has_timer |= !status["disruptedPods"].is_null();
        if status != *budget.status() {
            state.edit("disruption", Kind::Budget, &budget.key, |budget| budget["status"] = status);
        }
    }
    has_timer
}

/// Whether a PDB takes a pod for its evicted namesake, as it does when the one follows the other between two looks.
pub fn mistakes_a_namesake(state: &State) -> bool {
    state.store().all(Kind::Budget).any(|budget| {
        state.store().all(Kind::Pod).any(|pod| {
            let evicted = time(&budget.status()["disruptedPods"][pod.name()]);
            evicted.is_some_and(|evicted| time(&pod.metadata()["creationTimestamp"]) >= Some(evicted))
        })
    })
}

fn budget_status(state: &State, budget: &Object) -> Value {
    let (mut expected, mut healthy, mut disrupted) = (0, 0, Map::new());
    for pod in state.store().all(Kind::Pod).filter(|pod| budget.selects(pod)) {
        expected += 1;
        let entry = &budget.status()["disruptedPods"][pod.name()];
        if pod.is_terminating() {
            continue;
        } else if time(entry).is_some_and(|since| state.now() < since + DISRUPTED_POD_TIMEOUT) {
            disrupted.insert(pod.name().to_owned(), entry.clone());
        } else if pod.is("Ready") {
            healthy += 1;
        }
    }
    let desired = budget.spec()["minAvailable"].as_i64().unwrap_or(0);
    let mut status = json!({
        "observedGeneration": budget.metadata()["generation"],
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
