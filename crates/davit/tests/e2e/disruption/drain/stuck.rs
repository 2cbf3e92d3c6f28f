//! Drains that something stands in the way of.

use anyhow::{Result, ensure};
use davit_lab::{Call, Fault, eventually};
use http::Method;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::world::{Running, World, linger};

fn is_list_of(call: &Call, plural: &str) -> bool {
    call.path.ends_with(plural) && !call.query.contains("spec.nodeName")
}

async fn await_sigterm(world: &World, pod: &str) -> Result<Value> {
    eventually(&format!("{pod} to be told to stop"), || async {
        let stopped = world.at_sigterm(pod);
        ensure!(!stopped.is_null(), "it runs on");
        Ok(stopped)
    })
    .await
}

#[tokio::test]
async fn a_deadline_is_kept_while_neither_pods_nor_their_pdbs_can_be_listed() -> Result<()> {
    let world = World::new("unlisted", 1).await?;
    world.run(world.app("web", 0)).await?;
    world.run_guarded(world.app("db", 0).grace(5)).await?;
    let is_broken = |call: &Call| is_list_of(call, "/pods") || is_list_of(call, "/poddisruptionbudgets");
    world.proxy.inject(move |call| is_broken(call).then_some(Fault::Refuse(500)));
    let _davit = Running::spawn(&world.launch())?;
    let deadline = world.reclaim_in(0, 25);
    world.await_phase(0, "Drained").await?;

    let deletes = world.proxy.calls(|call| call.method == Method::DELETE);
    assert!(deletes.iter().all(|call| call.path == world.pod_path("db")), "{deletes:?}");
    assert!(deletes[0].at < deadline);
    assert_eq!(world.calls_about("db")[0].status, Some(429), "the PDB is asked first");
    Ok(())
}

#[tokio::test]
async fn a_pod_is_stopped_in_time_though_its_annotation_eviction_and_condition_all_hang() -> Result<()> {
    let world = World::new("hanging", 1).await?;
    world.run(world.app("web", 0).grace(10).reading_annotations()).await?;
    let path = world.pod_path("web");
    let hangs = move |call: &Call| call.path.starts_with(&path) && call.method != Method::DELETE;
    world.proxy.inject(move |call| hangs(call).then_some(Fault::Hang));
    let _davit = world.start(&[]).await?;
    let deadline = world.reclaim_in(0, 30);
    let stopped = await_sigterm(&world, "web").await?;

    assert!(Timestamp::now() < deadline);
    assert!(stopped["metadata"]["deletionGracePeriodSeconds"].as_i64() > Some(1), "{stopped}");
    assert!(world.calls_about("web").iter().any(Call::is_eviction), "the eviction API is asked first");
    Ok(())
}

#[tokio::test]
async fn an_eviction_that_is_accepted_and_not_carried_out_is_named_and_repeated() -> Result<()> {
    let world = World::new("in-vain", 1).await?;
    world.run(world.app("web", 0)).await?;
    world.proxy.inject(|call| call.is_eviction().then_some(Fault::Refuse(201)));
    let _davit = world.start(&[]).await?;
    world.drain_by_hand(0).await?;
    world.await_message(0, "Its eviction was accepted, and it is not terminating").await?;
    world.proxy.heal();
    world.await_phase(0, "Drained").await?;
    Ok(())
}

#[tokio::test]
async fn a_workload_that_names_the_node_is_left_alone_after_a_few_rounds_and_over_a_restart() -> Result<()> {
    let world = World::new("pinned", 1).await?;
    world.run(world.app("first", 0)).await?;
    world.api.create(&world.app("engine", 0).deployment(1)).await?;
    let davit = world.start(&[]).await?;
    world.drain_by_hand(0).await?;
    let is_named = |record: &Value| record["status"]["blockers"][0]["reason"] == "Recreated";
    world.await_record(0, "to name the loop", is_named).await?;
    linger().await;
    let evictions = world.proxy.calls(Call::is_eviction).len();
    drop(davit);

    let _davit = world.start(&["--leader-elect=false"]).await?;
    linger().await;
    assert!(evictions <= 10, "{evictions} evictions");
    assert_eq!(world.proxy.calls(Call::is_eviction).len(), evictions);
    assert_eq!(
        world.await_record(0, "to name the loop", is_named).await?["status"]["phase"],
        json!("Draining")
    );
    Ok(())
}
