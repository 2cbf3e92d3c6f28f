//! What gives way when the machine is going, and when.

use anyhow::Result;
use davit_lab::{Call, notice, object::condition};
use http::Method;
use jiff::{SignedDuration, Timestamp};

use crate::world::{World, in_seconds, linger, time};

fn grace_at_sigterm(world: &World, pod: &str) -> i64 {
    world.at_sigterm(pod)["metadata"]["deletionGracePeriodSeconds"].as_i64().unwrap()
}

fn is_delete(call: &Call) -> bool {
    call.method == Method::DELETE
}

#[tokio::test]
async fn grace_is_cut_to_the_time_that_is_left() -> Result<()> {
    let world = World::new("grace", 1).await?;
    world.run(world.app("slow", 0).grace(600)).await?;
    world.run(world.app("quick", 0).grace(10)).await?;
    let _davit = world.start(&[]).await?;
    let deadline = world.reclaim_in(0, 120);
    world.await_phase(0, "Drained").await?;

    let left = deadline.duration_since(world.calls_about("slow")[0].at).as_secs();
    let grace = grace_at_sigterm(&world, "slow");
    assert!((left - 10..=left + 1).contains(&grace), "{grace} s of grace with {left} s left");
    assert_eq!(grace_at_sigterm(&world, "quick"), 10);
    Ok(())
}

#[tokio::test]
async fn a_pdb_gives_way_in_time_for_the_grace_but_never_in_the_first_half() -> Result<()> {
    let world = World::new("override", 1).await?;
    world.run_guarded(world.app("quick", 0).grace(5)).await?;
    world.run_guarded(world.app("slow", 0).grace(600)).await?;
    let _davit = world.start(&[]).await?;
    let deadline = world.reclaim_in(0, 36);
    let created = time(&world.await_phase(0, "Drained").await?["metadata"]["creationTimestamp"]);

    let halfway = created + deadline.duration_since(created) / 2;
    let delete_at = deadline - SignedDuration::from_secs(5 + 5);
    for (pod, from, until) in [("slow", halfway, delete_at), ("quick", delete_at, deadline)] {
        let calls = world.calls_about(pod);
        assert_eq!(calls[0].status, Some(429), "the PDB is asked first");
        let delete = calls.iter().find(|call| is_delete(call)).unwrap();
        assert!(
            (from..until).contains(&delete.at),
            "{pod} went at {}, not from {from} to {until}",
            delete.at
        );
        let stopped = world.at_sigterm(pod);
        assert_eq!(delete.body["preconditions"]["uid"], stopped["metadata"]["uid"]);
        assert_eq!(condition(&stopped, "DisruptionTarget").unwrap()["status"], "True");
    }
    assert_eq!(grace_at_sigterm(&world, "quick"), 5);
    assert!((1..=18).contains(&grace_at_sigterm(&world, "slow")));
    Ok(())
}

#[tokio::test]
async fn overriding_pdbs_can_be_turned_off() -> Result<()> {
    let world = World::new("no-override", 1).await?;
    world.run_guarded(world.app("db", 0)).await?;
    let _davit = world.start(&["--override-pdbs=false"]).await?;
    let deadline = world.reclaim_in(0, 10);
    world.await_blocked(0, 1).await?;
    tokio::time::sleep(deadline.duration_since(Timestamp::now()).try_into().unwrap_or_default()).await;
    linger().await;

    assert!(world.is_spared("db").await);
    assert!(world.proxy.calls(is_delete).is_empty());
    Ok(())
}

#[tokio::test]
async fn a_notice_that_arrives_past_its_deadline_overrides_nothing() -> Result<()> {
    let world = World::new("overdue", 1).await?;
    world.run_guarded(world.app("db", 0)).await?;
    world.run(world.app("web", 0).grace(45)).await?;
    let _davit = world.start(&[]).await?;
    world.cloud.send([notice::spot(&world.nodes[0].instance_id, in_seconds(-200))]);
    world.await_blocked(0, 1).await?;
    linger().await;

    assert!(world.is_spared("db").await);
    assert!(world.proxy.calls(is_delete).is_empty());
    assert_eq!(grace_at_sigterm(&world, "web"), 45);
    Ok(())
}
