//! A voluntary drain looks for room first, and one that cannot finish gives way. The real scheduler places the pods.

use anyhow::{Result, ensure};
use davit_lab::{
    Machine, Workload, eventually,
    object::{is_fenced, is_serving, name},
};
use serde_json::{Value, json};

use crate::{
    commands::{ask, await_answer},
    world::{World, linger},
};

/// Runs a Deployment whose pods each take most of a node of the pool, and returns them.
async fn run_large(world: &World, replicas: usize) -> Result<Vec<Value>> {
    let app = Workload::new(world.name, "large").in_pool(world.name).sized(40_000);
    world.api.create(&app.deployment(replicas)).await?;
    await_pods(world, "app%3Dlarge", replicas, is_serving).await
}

async fn await_pods(
    world: &World,
    selector: &str,
    count: usize,
    test: fn(&Value) -> bool,
) -> Result<Vec<Value>> {
    let path = format!("/api/v1/namespaces/{}/pods?labelSelector={selector}", world.name);
    eventually(&format!("{count} pods with {selector}"), || async {
        let pods = world.api.list(&path).await?;
        ensure!(pods.len() == count && pods.iter().all(test), "{}", json!(pods));
        Ok(pods)
    })
    .await
}

async fn await_eviction(world: &World, pod: &str) -> Result<()> {
    eventually(&format!("{pod} to go"), || async {
        ensure!(!world.is_spared(pod).await, "it still runs");
        Ok(())
    })
    .await
}

async fn await_placeholders(world: &World, count: usize) -> Result<Vec<Value>> {
    let is_unschedulable = |pod: &Value| pod["status"]["conditions"][0]["reason"] == "Unschedulable";
    await_pods(world, "davit.dev/placeholder", count, is_unschedulable).await
}

#[tokio::test]
async fn a_drain_asks_for_the_room_that_it_lacks_and_evicts_once_a_node_has_joined() -> Result<()> {
    let world = World::new("room", 2).await?;
    let restricted = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    let pods = run_large(&world, 2).await?;
    let preview = ask(&world, "plan room-0 -o json").await?.json();
    assert_eq!(preview["placements"][0]["verdict"], "DoesNotFit", "{preview}");
    assert_eq!(preview["workloads"][0]["degradedSeconds"], Value::Null);

    world.api.merge("/api/v1/namespaces/room", &restricted).await?;
    let _davit = world.start(&[]).await?;
    world.drain_by_hand(0).await?;
    world.await_message(0, "Insufficient cpu").await?;
    let placeholder = await_placeholders(&world, 1).await?.remove(0);
    assert_eq!(placeholder["spec"]["containers"][0]["resources"]["requests"]["cpu"], "40");
    linger().await;
    assert!(!is_fenced(&world.node(0).await?));
    for pod in &pods {
        assert!(world.is_spared(name(pod)).await);
    }

    let unrestricted = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": null}}});
    world.api.merge("/api/v1/namespaces/room", &unrestricted).await?;
    world.kubelets.boot(&[Machine::new("room", 2)]).await?;
    world.await_phase(0, "Drained").await?;
    await_pods(&world, "app%3Dlarge", 2, is_serving).await?;
    await_placeholders(&world, 0).await?;
    Ok(())
}

#[tokio::test]
async fn a_person_can_cancel_the_wait_for_room_or_overrule_it_and_markers_but_not_a_pdb() -> Result<()> {
    let world = World::new("overrule", 1).await?;
    let large = run_large(&world, 1).await?.remove(0);
    world.run(world.app("marked", 0).annotated("davit.dev/do-not-disrupt", "true")).await?;
    world.run_guarded(world.app("guarded", 0)).await?;
    let _davit = world.start(&[]).await?;
    await_answer(&world, "drain overrule-0", 0, &["Queued", "room for pod"]).await?;
    await_placeholders(&world, 1).await?;
    await_answer(&world, "undrain overrule-0", 0, &[]).await?;
    await_placeholders(&world, 0).await?;

    await_answer(&world, "drain overrule-0", 0, &["Queued"]).await?;
    await_answer(&world, "drain overrule-0 --ignore-room", 0, &[]).await?;
    await_eviction(&world, name(&large)).await?;
    assert!(world.is_spared("marked").await);
    await_answer(&world, "drain overrule-0 --ignore-do-not-disrupt", 0, &[]).await?;
    await_eviction(&world, "marked").await?;
    linger().await;
    assert!(world.is_spared("guarded").await);
    await_placeholders(&world, 0).await?;
    Ok(())
}

#[tokio::test]
async fn a_stuck_drain_gives_its_node_back_so_that_the_next_can_go() -> Result<()> {
    let world = World::new("give-way", 2).await?;
    world.govern(json!({"budgets": [{"nodes": 1}], "drain": {"stuckTimeout": "2s"}})).await?;
    world.run_guarded(world.app("primary", 0)).await?;
    let _davit = world.start(&[]).await?;
    world.drain_by_hand(0).await?;
    world.await_blocked(0, 1).await?;
    world.drain_by_hand(1).await?;
    world.await_phase(1, "Drained").await?;
    let record = world.await_message(0, "held the last try up").await?;
    assert_eq!(
        (&record["status"]["phase"], &record["status"]["retry"]["tries"]),
        (&json!("Queued"), &json!(1))
    );
    assert!(!is_fenced(&world.node(0).await?) && world.is_spared("primary").await);
    Ok(())
}
