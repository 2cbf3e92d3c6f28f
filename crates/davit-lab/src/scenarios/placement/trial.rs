//! One seed's trial: build the cluster, ask `davit plan`, drain for real, and set the two side by side.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::{process::Command, time::sleep};

use super::{
    app::{App, CAPPED},
    constraint::Constraint,
    layout::Layout,
    stage::{Settled, Stage, node_of, pod_path, text, uid, unschedulable, workload},
    tally::{Group, Prediction},
};
use crate::object::{TAINT, items, name};

/// Time for the scheduler to hear of a cordon, or to try a replacement while the old pod is still terminating.
const MOMENT: Duration = Duration::from_millis(200);
/// What is saved of a cluster.
const KINDS: &str = "nodes,pods,namespaces,persistentvolumes,persistentvolumeclaims,csinodes,resourcequotas,\
    deployments,replicasets,statefulsets";

/// Runs the trial on an empty stage. With `save`, the cluster and the outcome are written to that file.
pub async fn run(
    stage: &Stage,
    davit: &Path,
    seed: u64,
    fill_max: u8,
    save: Option<&Path>,
) -> Result<Vec<Group>> {
    let (layout, mut dice) = Layout::generate(seed, fill_max);
    let (mut wanted, before) = stage.build(&layout, &mut dice).await?;
    let app_of = |pod: &Value| layout.apps.iter().find(|app| app.name == workload(pod));
    let is_in_use =
        |node: &str| before.pods.iter().any(|pod| node_of(pod) == Some(node) && app_of(pod).is_some());
    let drained = layout.choose_drained(is_in_use, &mut dice);
    let is_drained = |pod: &&Value| node_of(pod).is_some_and(|node| drained.contains(&node));
    let mut leaving: Vec<_> =
        before.pods.iter().filter(is_drained).filter_map(|pod| Some((pod, app_of(pod)?))).collect();
    leaving.sort_by_key(|(pod, _)| name(pod));
    dice.shuffle(&mut leaving);
    let is_needed = |pod: &&Value| is_drained(pod) || (layout.features.surge && node_of(pod).is_some());
    try_join_all(before.pods.iter().filter(is_needed).map(|pod| make_ready(stage, pod))).await?;
    let objects = match save {
        Some(_) => serde_json::from_str(&stage.cluster.kubectl(&["get", KINDS, "-A", "-o=json"]).await?)?,
        None => Value::Null,
    };

    let plan = plan(stage, davit, &drained, layout.features.surge).await?;
    try_join_all(drained.iter().map(|node| fence(stage, &layout, node))).await?;
    sleep(MOMENT).await;
    let mut evicted = Vec::new();
    for (pod, app) in &leaving {
        if is_surged(&plan, app) {
            let replicas = wanted.entry(app.name.clone()).or_default();
            *replicas += 1;
            stage.api.merge(&app.path(), &json!({"spec": {"replicas": replicas}})).await?;
        } else {
            evict(stage, pod, layout.features.slow_exits).await?;
            evicted.push(*pod);
        }
    }
    if layout.features.slow_exits {
        sleep(MOMENT).await;
    }
    let after = stage.retry_pending(&wanted, stage.settle(&wanted, &evicted).await?).await?;
    let is_new = |pod: &&Value| !before.pods.iter().any(|old| uid(old) == uid(pod));
    ensure!(!after.pods.iter().filter(is_new).any(|pod| is_drained(&pod)), "a pod went to a drained node");

    let mut groups = BTreeMap::new();
    for (pod, app) in leaving {
        let peers = peers_of(pod, app);
        let group =
            groups.entry(peers).or_insert_with_key(|peers| outcome(peers, app, &plan, &before, &after));
        group.predictions.push(prediction(&plan, pod)?);
    }
    if let Some(file) = save {
        let all = json!({"drained": drained, "before": objects["items"], "plan": plan, "after": after.pods});
        std::fs::write(file, all.to_string()).with_context(|| format!("writing {}", file.display()))?;
    }
    Ok(groups.into_values().collect())
}

async fn make_ready(stage: &Stage, pod: &Value) -> Result<Value> {
    let ready =
        json!({"type": "Ready", "status": "True", "lastTransitionTime": format!("{:.0}", Timestamp::now())});
    let patch = json!({"status": {"phase": "Running", "conditions": [ready]}});
    Ok(stage.api.merge_by_key(&format!("{}/status", pod_path(pod)), &patch).await?)
}

async fn plan(stage: &Stage, davit: &Path, nodes: &[&str], surges: bool) -> Result<Value> {
    let mut command = Command::new(davit);
    command.env_clear().env("HOME", stage.cluster.directory()).kill_on_drop(true);
    command.args(["plan", "-o", "json", "--kubeconfig"]).arg(stage.cluster.kubeconfig()).args(nodes);
    if surges {
        command.arg("--surge");
    }
    let output = command.output().await.with_context(|| format!("starting {}", davit.display()))?;
    ensure!(output.status.success(), "davit plan: {}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).context("reading what davit plan printed")
}

/// Marks the node as davit and then kube-controller-manager would.
async fn fence(stage: &Stage, layout: &Layout, node: &str) -> Result<Value> {
    let own = layout.nodes.iter().filter(|it| name(it) == node).flat_map(|it| items(&it["spec"]["taints"]));
    let added =
        [TAINT, "node.kubernetes.io/unschedulable"].map(|key| json!({"key": key, "effect": "NoSchedule"}));
    let patch = json!({"spec": {"unschedulable": true, "taints": own.chain(&added).collect::<Vec<_>>()}});
    Ok(stage.api.merge(&format!("/api/v1/nodes/{node}"), &patch).await?)
}

async fn evict(stage: &Stage, pod: &Value, is_slow: bool) -> Result<Value> {
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": name(pod)},
        "deleteOptions": {"gracePeriodSeconds": if is_slow { 30 } else { 0 }},
    });
    Ok(stage.api.post(&format!("{}/eviction", pod_path(pod)), &eviction).await?)
}

fn is_surged(plan: &Value, app: &App) -> bool {
    let name = format!("{}/{}", app.namespace, app.name);
    items(&plan["workloads"]).iter().any(|workload| workload["name"] == name && workload["surged"] == true)
}

/// A name for the pods that can stand in for this one: those of its workload whose volumes are where its own is.
fn peers_of(pod: &Value, app: &App) -> String {
    let volume = app.volumes.iter().find(|it| name(it).strip_prefix("data-") == Some(name(pod)));
    let place = "/spec/nodeAffinity/required/nodeSelectorTerms/0/matchExpressions/0/values/0";
    match volume.and_then(|volume| volume.pointer(place)) {
        Some(place) => format!("{} in {}", workload(pod), text(place)),
        None => workload(pod).to_owned(),
    }
}

fn prediction(plan: &Value, pod: &Value) -> Result<Prediction> {
    let key = format!("{}/{}", text(&pod["metadata"]["namespace"]), name(pod));
    let placement = items(&plan["placements"]).iter().find(|placement| placement["pod"] == key);
    let placement = placement.with_context(|| format!("davit plan has no verdict on {key}"))?;
    Ok(Prediction {
        verdict: serde_json::from_value(placement["verdict"].clone())?,
        reason: text(&placement["reason"]).to_owned(),
        is_contended: placement["contended"] == true,
    })
}

/// What became of these peers, with no predictions yet.
fn outcome(peers: &str, app: &App, plan: &Value, before: &Settled, after: &Settled) -> Group {
    let [old, new] = [before, after].map(|it| it.pods.iter().filter(|pod| peers_of(pod, app) == peers));
    let old_bound: BTreeSet<_> = old.clone().filter(|pod| node_of(pod).is_some()).map(uid).collect();
    let backlog = old.count() - old_bound.len();
    let refusal = after.refused.get(&app.name).map(String::as_str);
    let messages: Vec<_> = new.clone().filter_map(unschedulable).chain(refusal).collect();
    let mut constraints = app.constraints.clone();
    if is_surged(plan, app) {
        constraints.insert(Constraint::Surge);
        constraints.extend((app.namespace == CAPPED).then_some(Constraint::Quota));
    }
    Group {
        name: format!("{}/{peers}", app.namespace),
        constraints,
        predictions: Vec::new(),
        placed: new.filter(|pod| node_of(pod).is_some() && !old_bound.contains(uid(pod))).count(),
        pending: messages.len(),
        left_out: messages.len().saturating_sub(backlog),
        message: messages.first().copied().unwrap_or_default().to_owned(),
    }
}
