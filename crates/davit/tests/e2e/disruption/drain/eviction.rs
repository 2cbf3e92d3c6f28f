//! Which pods leave, in what order, and what holds them.

use anyhow::{Context, Result};
use davit_lab::{
    Call, Fault, Workload, eventually,
    object::{is_serving, name},
};
use serde_json::json;

use crate::world::{World, linger};

#[tokio::test]
async fn ordinary_pods_leave_first_then_critical_ones_then_davits_own() -> Result<()> {
    let world = World::new("order", 1).await?;
    let pods = [
        world.run(world.app("web", 0).stopping_in(2)).await?,
        world.run(world.app("dns", 0).critical().stopping_in(2)).await?,
        world.run(world.app("davit", 0)).await?,
    ];
    let _davit = world.start(&["--pod-name=davit", "--pod-namespace=order"]).await?;
    world.drain_by_hand(0).await?;
    world.await_phase(0, "Drained").await?;

    let evictions = world.proxy.calls(|call| call.is_eviction() && call.succeeded());
    let uids: Vec<_> =
        evictions.iter().map(|call| &call.body["deleteOptions"]["preconditions"]["uid"]).collect();
    assert_eq!(uids, pods.each_ref().map(|pod| &pod["metadata"]["uid"]));
    for pair in evictions.windows(2) {
        assert!(
            pair[1].at.duration_since(pair[0].at).as_secs() >= 2,
            "a wave began before the last had gone"
        );
    }
    Ok(())
}

#[tokio::test]
async fn daemon_set_mirror_and_finished_pods_are_left_alone() -> Result<()> {
    let world = World::new("left-alone", 1).await?;
    world.api.create(&Workload::new(world.name, "agent").in_pool(world.name).daemon_set()).await?;
    let agent = eventually("the DaemonSet's pod", || async {
        let pods = world.api.list(&world.pod_path("")).await?;
        pods.into_iter().find(is_serving).context("none runs")
    })
    .await?;
    let mirror = world.app("mirror", 0).annotated("kubernetes.io/config.mirror", "hash");
    world.run(mirror).await?;
    world.run(world.app("job", 0)).await?;
    world.api.merge(&world.pod_path("job/status"), &json!({"status": {"phase": "Succeeded"}})).await?;
    world.run(world.app("web", 0)).await?;
    let _davit = world.start(&[]).await?;
    world.reclaim(0);
    world.await_phase(0, "Drained").await?;

    assert!(!world.is_spared("web").await);
    for pod in [name(&agent), "mirror", "job"] {
        assert!(world.calls_about(pod).is_empty(), "davit touched {pod}");
    }
    Ok(())
}

#[tokio::test]
async fn a_late_pod_is_evicted_unless_it_tolerates_the_fence() -> Result<()> {
    let world = World::new("late", 1).await?;
    world.run(world.app("resident", 0).tolerating_everything()).await?;
    let _davit = world.start(&[]).await?;
    world.drain_by_hand(0).await?;
    world.await_phase(0, "Drained").await?;
    assert!(!world.is_spared("resident").await);

    // The real scheduler binds the tolerant pod, past the fence.
    world.run(Workload::new(world.name, "tolerant").in_pool(world.name).tolerating_everything()).await?;
    world.api.create(&world.app("straggler", 0).pod()).await?;
    let straggler = world.pod_path("straggler/eviction");
    world
        .await_calls(1, "the straggler's eviction", |call| call.path == straggler && call.succeeded())
        .await?;
    world
        .await_record(0, "to be Drained and name the tolerant pod", |record| {
            record["status"]["phase"] == "Drained"
                && record["status"]["toleratingPods"] == json!(["late/tolerant"])
        })
        .await?;
    world.await_event(0, "PodsTolerateFence").await?;
    assert!(world.calls_about("tolerant").is_empty());
    Ok(())
}

#[tokio::test]
async fn a_pdb_holds_only_its_own_pod_and_only_until_it_changes() -> Result<()> {
    let world = World::new("budget", 1).await?;
    world.run_guarded(world.app("db", 0)).await?;
    world.run(world.app("web", 0)).await?;
    let _davit = world.start(&[]).await?;
    world.drain_by_hand(0).await?;

    let status = &world.await_blocked(0, 1).await?["status"];
    assert_eq!(status["phase"], "Draining");
    assert_eq!(status["blockers"][0]["pod"], "budget/db");
    assert_eq!(status["blockers"][0]["budgets"], json!(["budget/db"]));
    linger().await;
    assert!(world.is_spared("db").await);
    assert!(world.calls_about("db").len() <= 2, "davit polls a PDB that has not changed");

    world.relax_pdb("db").await?;
    assert!(world.await_phase(0, "Drained").await?["status"]["blockers"].is_null());
    assert!(world.calls_about("db").iter().all(Call::is_eviction));
    Ok(())
}

#[tokio::test]
async fn status_names_every_pdb_of_a_pod_that_has_several() -> Result<()> {
    let world = World::new("several", 1).await?;
    world.run_guarded(world.app("db", 0)).await?;
    let mut second = world.app("db", 0).budget(0);
    second["metadata"]["name"] = json!("other");
    world.api.create(&second).await?;
    let _davit = world.start(&[]).await?;
    world.drain_by_hand(0).await?;

    let blocker = &world.await_blocked(0, 1).await?["status"]["blockers"][0];
    assert_eq!(blocker["budgets"], json!(["several/db", "several/other"]));
    Ok(())
}

#[tokio::test]
async fn an_eviction_with_a_stale_uid_spares_the_successor() -> Result<()> {
    let world = World::new("stale-uid", 2).await?;
    world.run(world.app("db-0", 0)).await?;
    let _davit = world.start(&[]).await?;
    world.proxy.inject(|call| call.is_eviction().then_some(Fault::Hold));
    world.drain_by_hand(0).await?;
    world.await_calls(1, "the eviction to be under way", Call::is_eviction).await?;

    world.api.delete_with(&world.pod_path("db-0"), &json!({"gracePeriodSeconds": 0})).await?;
    world.run(world.app("db-0", 1)).await?;
    world.proxy.heal();
    let answered = world
        .await_calls(1, "the eviction to land", |call| call.is_eviction() && call.status.is_some())
        .await?;
    assert_eq!(answered[0].status, Some(409));
    world.await_phase(0, "Drained").await?;
    assert!(world.is_spared("db-0").await);
    Ok(())
}
