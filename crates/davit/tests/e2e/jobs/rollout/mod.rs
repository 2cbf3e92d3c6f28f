//! `--rollouts`. A rollout is not bounded by a selector, so each of these tests has a cluster to itself.

mod bad_image;
mod cluster_api;
pub mod group;
mod in_place;

use anyhow::{Result, ensure};
use davit_lab::{
    Availability, RECORDS, Workload, eventually,
    object::{is_fenced, is_serving, taint},
};
use serde_json::{Value, json};

use crate::{
    commands::await_answer,
    world::{World, linger},
};

const OUTDATED: &str = "davit.dev/outdated";

/// Runs an app of two replicas, with a PDB that keeps one.
async fn deploy(world: &World) -> Result<Availability> {
    let app = Workload::new(world.name, "web");
    world.api.create(&app.deployment(2)).await?;
    world.api.create(&app.budget(1)).await?;
    let pods = format!("/api/v1/namespaces/{}/pods", world.name);
    eventually("the app to run", || async {
        ensure!(world.api.list(&pods).await?.iter().filter(|pod| is_serving(pod)).count() == 2);
        Ok(())
    })
    .await?;
    Ok(Availability::start(&world.api, &pods).await)
}

async fn rollout_records(world: &World) -> Result<Vec<Value>> {
    let mut records = world.api.list(RECORDS).await?;
    records.retain(|record| record["spec"]["cause"] == "Rollout");
    Ok(records)
}

/// Gives the first two nodes notice, and returns once both are fenced.
async fn storm(world: &World) -> Result<()> {
    for node in 0..2 {
        world.reclaim(node);
        world.await_node(node, "to be fenced", is_fenced).await?;
    }
    Ok(())
}

/// Checks that davit waits out the storm. No other node may be drained until the storm's nodes have gone.
async fn outlast_storm(world: &World) -> Result<()> {
    linger().await;
    linger().await;
    for node in 2..world.nodes.len() {
        assert!(!is_fenced(&world.node(node).await?));
    }
    for machine in &world.nodes[..2] {
        world.kubelets.remove(machine).await?;
    }
    Ok(())
}

async fn await_no_marks(world: &World) -> Result<()> {
    eventually("the nodes to bear no mark", || async {
        for node in world.api.list("/api/v1/nodes").await? {
            ensure!(taint(&node, OUTDATED).is_none() && node["metadata"]["annotations"].is_null(), "{node}");
        }
        Ok(())
    })
    .await
}
