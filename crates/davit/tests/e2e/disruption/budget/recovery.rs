//! Voluntary work waits until what earlier disruptions took is back.

use anyhow::Result;
use davit_lab::{
    Machine, Workload,
    object::{is_fenced, phase},
};
use serde_json::{Value, json};

use crate::{
    commands::await_answer,
    world::{Running, World, in_seconds, linger},
};

/// One pod that fits only on the first node, so that the real scheduler finds no room for the next.
async fn run_pinned(world: &World) -> Result<String> {
    let app = Workload::new(world.name, "web")
        .with("nodeSelector", json!({"kubernetes.io/hostname": world.nodes[0].name}));
    world.api.create(&app.deployment(1)).await?;
    let path = format!("/apis/apps/v1/namespaces/{}/deployments/web", world.name);
    world.await_object(&path, "to run", |it: &Value| it["status"]["readyReplicas"] == 1).await?;
    Ok(path)
}

#[tokio::test]
async fn pods_that_do_not_come_back_halt_the_queue_over_a_restart_until_a_person_resumes() -> Result<()> {
    let world = World::rolling("halt", 2).await?;
    world.govern(json!({"settleTimeout": "1s", "drain": {"waitForRoom": false}})).await?;
    run_pinned(&world).await?;
    let first = world.start(&[]).await?;
    world.drain_by_hand(0).await?;
    world.await_phase(0, "Drained").await?;
    world.drain_by_hand(1).await?;
    world.await_message(1, "halted").await?;
    world.api.delete(&world.nodes[0].node_path()).await?;
    drop(first);

    let second = world.start(&[]).await?;
    world.await_phase(0, "Finished").await?;
    linger().await;
    assert!(!is_fenced(&world.node(1).await?));
    assert_eq!(second.metric("davit_halting_losses", "").await?, 1.0);
    await_answer(&world, "status", 3, &["Halted: Deployment halt/web", "davit resume"]).await?;
    await_answer(&world, "resume", 0, &["Deployment halt/web", "Resumed"]).await?;
    world.await_phase(1, "Drained").await?;
    await_answer(&world, "resume", 0, &["Nothing is halted"]).await?;
    Ok(())
}

#[tokio::test]
async fn a_workload_that_is_scaled_down_is_no_longer_waited_for() -> Result<()> {
    let world = World::new("scaled-down", 2).await?;
    world.ignore_room().await?;
    let deployment = run_pinned(&world).await?;
    let _davit = world.start(&[]).await?;
    world.drain_by_hand(0).await?;
    world.await_phase(0, "Drained").await?;
    world.drain_by_hand(1).await?;
    world.await_message(1, "the pods of Deployment scaled-down/web").await?;
    world.api.merge(&deployment, &json!({"spec": {"replicas": 0}})).await?;
    world.await_phase(1, "Drained").await.map(drop)
}

#[tokio::test]
async fn a_reclaimed_machine_fills_the_budget_until_another_joins() -> Result<()> {
    let world = World::rolling("owed", 2).await?;
    world.govern(json!({"budgets": [{"nodes": 1}]})).await?;
    // With no cloud to ask, only a new node shows that the machine is back.
    let _davit = Running::start(&world.launch_through(&world.proxy)).await?;
    let mut spot = world.manual_record(0);
    spot["spec"]["cause"] = json!("SpotInterruption");
    spot["spec"]["deadline"] = json!(in_seconds(120));
    world.api.create(&spot).await?;
    world.await_phase(0, "Drained").await?;
    world.api.delete(&world.nodes[0].node_path()).await?;
    world.drain_by_hand(1).await?;
    assert_eq!(phase(&world.await_message(1, "owed-0 (Gone)").await?), "Queued");
    world.kubelets.boot(&Machine::pool(world.name, 3)[2..]).await?;
    world.await_phase(1, "Drained").await.map(drop)
}
