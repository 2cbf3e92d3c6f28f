//! `--node-health`, in both modes.

mod assist;
mod ladder;
mod parity;
mod repair;
mod replace;

use anyhow::Result;
use davit_lab::{
    Process,
    object::{condition, items},
    tools,
};
use serde_json::{Value, json};

use crate::world::{Running, World, in_seconds};

const OUT_OF_SERVICE: &str = "out-of-service:NoExecute";
/// Short timings, as flags that both davit and kube-controller-manager take.
const BRISK: [&str; 3] =
    ["--node-monitor-grace-period=12s", "--node-monitor-period=1s", "--node-eviction-rate=10"];

async fn start_replacing(world: &World) -> Result<Running> {
    world.start(&[&BRISK[..], &["--node-health=replace"]].concat()).await
}

async fn start_built_in(world: &World) -> Result<Process> {
    let flags = format!("--controllers=nodelifecycle,taint-eviction-controller {}", BRISK.join(" "));
    world.cluster.run_component(tools::CONTROLLER_MANAGER, &flags).await
}

/// Posts a condition, as a kubelet or a problem detector would.
async fn report(world: &World, node: usize, kind: &str, status: &str) -> Result<()> {
    let now = in_seconds(0);
    let condition =
        json!({"type": kind, "status": status, "lastHeartbeatTime": now, "lastTransitionTime": now});
    let path = format!("{}/status", world.nodes[node].node_path());
    Ok(world.api.merge_by_key(&path, &json!({"status": {"conditions": [condition]}})).await.map(drop)?)
}

/// Skips the grace period that the shared controller manager would allow.
async fn lose(world: &World, node: usize) -> Result<()> {
    world.kubelets.power_off(&world.nodes[node].name);
    report(world, node, "Ready", "Unknown").await
}

/// Gives the node a NoExecute taint. The patch replaces the whole list, so the node must have no other taints.
async fn turn_pods_out(world: &World, node: usize) -> Result<()> {
    let patch = json!({"spec": {"taints": [{"key": "example.com/out", "effect": "NoExecute"}]}});
    Ok(world.api.merge(&world.nodes[node].node_path(), &patch).await.map(drop)?)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn readiness(object: &Value) -> &str {
    condition(object, "Ready").map_or("", |ready| text(&ready["status"]))
}

/// The node's taints, each as `key:effect` with no built-in prefix.
fn taints(node: &Value) -> impl Iterator<Item = String> {
    let short = |taint: &Value| {
        format!(
            "{}:{}",
            text(&taint["key"]).trim_start_matches("node.kubernetes.io/"),
            text(&taint["effect"])
        )
    };
    items(&node["spec"]["taints"]).iter().map(short)
}

fn has_taint(node: &Value, wanted: &str) -> bool {
    taints(node).any(|taint| taint == wanted)
}
