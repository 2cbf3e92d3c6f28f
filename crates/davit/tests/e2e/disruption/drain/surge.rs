//! Replacement first, against the real Deployment, ReplicaSet and autoscaler controllers.

use anyhow::Result;
use davit_lab::{Availability, Workload};
use serde_json::{Value, json};

use crate::world::{World, in_seconds, linger};

const NOTE: &str = "davit.dev/surge-state";

fn path(world: &World, name: &str) -> String {
    format!("/apis/apps/v1/namespaces/{}/deployments/{name}", world.name)
}

/// Lets the pool's pods onto these nodes.
async fn open(world: &World, nodes: &[usize]) -> Result<()> {
    for node in nodes {
        world
            .api
            .merge(&world.nodes[*node].node_path(), &json!({"metadata": {"labels": {"open": world.name}}}))
            .await?;
    }
    Ok(())
}

async fn deploy(
    world: &World,
    name: &str,
    replicas: usize,
    edit: impl FnOnce(&mut Value),
) -> Result<Workload> {
    let app = Workload::new(world.name, name).with("nodeSelector", json!({"open": world.name}));
    let mut deployment = app.deployment(replicas);
    deployment["metadata"]["annotations"] = json!({"davit.dev/surge": "true"});
    edit(&mut deployment);
    world.api.create(&deployment).await?;
    world.await_object(&path(world, name), "to run", |it| it["status"]["readyReplicas"] == replicas).await?;
    Ok(app)
}

async fn await_restored(world: &World, path: &str, field: &str, value: usize) -> Result<Value> {
    let is_restored =
        |it: &Value| it["spec"][field] == value && it["metadata"]["annotations"][NOTE].is_null();
    world.await_object(path, "to be restored", is_restored).await
}

#[tokio::test]
async fn no_app_loses_a_ready_pod_while_two_nodes_drain_and_davit_is_killed() -> Result<()> {
    let world = World::new("surge", 3).await?;
    world.govern(json!({"budgets": [{"nodes": 2}], "drain": {"waitForRoom": false}})).await?;
    open(&world, &[0, 1]).await?;
    deploy(&world, "single", 1, |_| ()).await?;
    deploy(&world, "triple", 3, |_| ()).await?;
    let guarded = deploy(&world, "guarded", 1, |_| ()).await?;
    world.api.create(&guarded.budget(1)).await?;
    let availability = Availability::start(&world.api, "/api/v1/namespaces/surge/pods").await;
    // Both nodes are cordoned first, or a pod could be replaced on the one that is fenced second.
    for node in 0..2 {
        world.api.merge(&world.nodes[node].node_path(), &json!({"spec": {"unschedulable": true}})).await?;
    }
    let flags = ["--surge", "--leader-elect=false"];
    let davit = world.start(&flags).await?;
    world.drain_by_hand(0).await?;
    world.drain_by_hand(1).await?;
    let surged =
        world.await_object(&path(&world, "triple"), "to surge", |it| it["spec"]["replicas"] == 6).await?;
    assert!(surged["metadata"]["annotations"][NOTE].as_str().unwrap().contains(r#""original":3"#));
    drop(davit);

    open(&world, &[2]).await?;
    let _davit = world.start(&flags).await?;
    for (name, replicas) in [("single", 1), ("triple", 3), ("guarded", 1)] {
        await_restored(&world, &path(&world, name), "replicas", replicas).await?;
    }
    world.await_phase(0, "Drained").await?;
    world.await_phase(1, "Drained").await?;
    linger().await;
    assert_eq!(json!(availability.fewest()), json!({"single": 1, "triple": 3, "guarded": 1}));
    assert_eq!(availability.ready(), 5);
    Ok(())
}

#[tokio::test]
async fn a_pod_that_cannot_start_or_a_reset_holds_the_drain_until_a_deadline() -> Result<()> {
    let world = World::new("reset", 1).await?;
    world.ignore_room().await?;
    open(&world, &[0]).await?;
    deploy(&world, "web", 1, |_| ()).await?;
    let _davit = world.start(&["--surge"]).await?;
    let record = world.drain_by_hand(0).await?;
    world.await_message(0, "cannot be scheduled").await?;

    world.api.merge(&path(&world, "web"), &json!({"spec": {"replicas": 1}})).await?;
    world.await_message(0, "something has reset it to 1").await?;
    assert!(world.proxy.calls(|call| call.is_eviction()).is_empty());
    world.api.merge(&record, &json!({"spec": {"force": true, "deadline": in_seconds(6)}})).await?;
    world.await_phase(0, "Drained").await?;
    await_restored(&world, &path(&world, "web"), "replicas", 1).await?;
    assert_eq!(
        world.proxy.calls(|call| call.body["spec"]["replicas"].is_number() && call.succeeded()).len(),
        1
    );
    Ok(())
}

#[tokio::test]
async fn a_policy_opts_in_an_autoscaler_is_gone_through_and_recreate_is_left_out() -> Result<()> {
    let world = World::new("autoscaled", 2).await?;
    world.govern(json!({"drain": {"surge": true}})).await?;
    open(&world, &[0]).await?;
    deploy(&world, "web", 1, |it| it["metadata"]["annotations"] = json!({})).await?;
    deploy(&world, "single", 1, |it| it["spec"]["strategy"] = json!({"type": "Recreate"})).await?;
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let autoscaler = json!({
        "apiVersion": "autoscaling/v2",
        "kind": "HorizontalPodAutoscaler",
        "metadata": {"name": "web", "namespace": world.name},
        "spec": {"scaleTargetRef": target, "minReplicas": 1, "maxReplicas": 3},
    });
    world.api.create(&autoscaler).await?;
    open(&world, &[1]).await?;
    let availability = Availability::start(&world.api, "/api/v1/namespaces/autoscaled/pods").await;
    let _davit = world.start(&["--surge"]).await?;
    world.drain_by_hand(0).await?;

    world.await_phase(0, "Drained").await?;
    await_restored(
        &world,
        "/apis/autoscaling/v2/namespaces/autoscaled/horizontalpodautoscalers/web",
        "minReplicas",
        1,
    )
    .await?;
    assert_eq!(json!(availability.fewest()), json!({"web": 1, "single": 0}));
    assert!(
        world.proxy.calls(|call| call.path.contains("/deployments/") && call.body.is_object()).is_empty()
    );
    Ok(())
}
