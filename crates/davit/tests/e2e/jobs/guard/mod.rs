//! The guard, called by the real API server for the real `kubectl drain` and for plain evictions.

mod failing_open;
mod replacement;
mod turns;

use anyhow::{Result, ensure};
use davit_lab::{Workload, eventually, guard, guard::Guard, object::name};
use serde_json::{Value, json};

use crate::world::{Running, World};

async fn start(world: &World, guard: &Guard) -> Result<Running> {
    guard.start(&world.api, world.launch()).await.map(Running)
}

/// Asks once. Returns what the guard, or a PDB, has against it.
async fn evict(world: &World, pod: &str) -> Result<Option<String>> {
    guard::evict(&world.api, world.name, pod, json!({})).await
}

/// Asks until the answer has these words, and fails if the pod is evicted meanwhile.
async fn await_hold(world: &World, pod: &str, words: &str) -> Result<String> {
    eventually(&format!("a hold that says {words:?}"), || async {
        let held = evict(world, pod).await?;
        ensure!(held.as_ref().is_none_or(|message| message.contains(words)), "{held:?}");
        Ok(held.ok_or_else(|| anyhow::anyhow!("{pod} was evicted, and not held for {words:?}")))
    })
    .await?
}

async fn await_eviction(world: &World, pod: &str) -> Result<()> {
    eventually(&format!("{pod} to be evicted"), || async {
        evict(world, pod).await?.map_or(Ok(()), |message| Err(anyhow::anyhow!(message)))
    })
    .await
}

async fn cordon(world: &World, node: usize, is_cordoned: bool) -> Result<()> {
    let patch = json!({"spec": {"unschedulable": is_cordoned}});
    Ok(world.api.merge(&world.nodes[node].node_path(), &patch).await.map(drop)?)
}

fn deployment_path(world: &World, name: &str) -> String {
    format!("/apis/apps/v1/namespaces/{}/deployments/{name}", world.name)
}

/// Runs one replica that has opted in to a replacement first, and returns its pod's name.
async fn deploy(world: &World, app: Workload) -> Result<String> {
    let mut deployment = app.in_pool(world.name).deployment(1);
    deployment["metadata"]["annotations"] = json!({"davit.dev/surge": "true"});
    let app = name(&world.api.create(&deployment).await?).to_owned();
    world
        .await_object(&deployment_path(world, &app), "to run", |it| it["status"]["readyReplicas"] == 1)
        .await?;
    Ok(name(&pods_of(world, &app).await?[0]).to_owned())
}

async fn pods_of(world: &World, app: &str) -> Result<Vec<Value>> {
    Ok(world.api.list(&format!("/api/v1/namespaces/{}/pods?labelSelector=app%3D{app}", world.name)).await?)
}

async fn await_restored(world: &World, app: &str) -> Result<()> {
    let is_restored =
        |it: &Value| it["spec"]["replicas"] == 1 && !it["metadata"].to_string().contains("davit.dev/surged");
    world.await_object(&deployment_path(world, app), "to be restored", is_restored).await.map(drop)
}
