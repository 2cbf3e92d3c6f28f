//! One leader at a time, and a view that is known to be current.

use std::time::Duration;

use anyhow::{Result, ensure};
use davit_lab::{
    Call, Fault, Proxy,
    object::{condition, is_cordoned},
    within,
};
use jiff::Timestamp;
use serde_json::Value;

use crate::world::{Running, World, linger, time};

fn is_work(call: &Call) -> bool {
    call.is_write() && !call.is_for_lease()
}

/// Waits until the Lease is held by someone other than the holder in `before`, and returns its spec.
async fn await_new_holder(world: &World, before: &Value) -> Result<Value> {
    let path = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases/davit", world.name);
    let has_changed_hands = |lease: &Value| {
        let holder = &lease["spec"]["holderIdentity"];
        holder.as_str().is_some_and(|name| !name.is_empty()) && *holder != before["holderIdentity"]
    };
    Ok(world.await_object(&path, "to change hands", has_changed_hands).await?["spec"].take())
}

struct Pair {
    leader: Running,
    lease: Value,
    _standby: Running,
    standby_proxy: Proxy,
}

async fn start_pair(world: &World) -> Result<Pair> {
    let leader = world.start(&[]).await?;
    let lease = await_new_holder(world, &Value::Null).await?;
    let standby_proxy = Proxy::start(&world.cluster)?;
    let standby = Running::start(&world.launch_through(&standby_proxy).cloud(&world.cloud)).await?;
    Ok(Pair { leader, lease, _standby: standby, standby_proxy })
}

/// When the leader last sent a renewal that the server accepted.
fn last_renewal(world: &World, lease: &Value) -> Timestamp {
    let renewals = world.proxy.calls(|call| {
        call.is_for_lease()
            && call.succeeded()
            && call.body["spec"]["holderIdentity"] == lease["holderIdentity"]
    });
    renewals.last().unwrap().at
}

#[tokio::test]
async fn a_standby_writes_nothing_and_on_sigterm_need_not_wait_for_the_lease_to_expire() -> Result<()> {
    let world = World::new("sigterm", 2).await?;
    let pair = start_pair(&world).await?;
    world.reclaim(0);
    world.await_phase(0, "Drained").await?;
    assert!(pair.standby_proxy.calls(Call::is_write).is_empty());

    pair.leader.process.signal("TERM")?;
    assert!(pair.leader.await_exit().await?.success());
    let acquired = time(&await_new_holder(&world, &pair.lease).await?["acquireTime"]);
    let unrenewed = acquired.duration_since(last_renewal(&world, &pair.lease));
    assert!(unrenewed.as_secs() < pair.lease["leaseDurationSeconds"].as_i64().unwrap() - 1, "{unrenewed}");
    world.reclaim(1);
    world.await_phase(1, "Drained").await.map(drop)
}

#[tokio::test]
async fn after_a_kill_the_standby_waits_out_the_lease_and_finishes_the_drain() -> Result<()> {
    let world = World::new("killed", 1).await?;
    world.run_guarded(world.app("db", 0)).await?;
    let pair = start_pair(&world).await?;
    world.reclaim_in(0, 3600);
    let fenced_at = world.await_blocked(0, 1).await?["status"]["fencedAt"].take();
    world.await_empty_queue().await?;

    pair.leader.process.signal("KILL")?;
    pair.leader.await_exit().await?;
    world.relax_pdb("db").await?;
    assert_eq!(world.await_phase(0, "Drained").await?["status"]["fencedAt"], fenced_at);
    let first_write = pair.standby_proxy.calls(Call::is_write)[0].at;
    assert_eq!(pair.lease["leaseDurationSeconds"], 10);
    assert!(first_write.duration_since(last_renewal(&world, &pair.lease)).as_secs() >= 10);
    Ok(())
}

#[tokio::test]
async fn a_leader_that_cannot_renew_stops_writing_until_it_can() -> Result<()> {
    let world = World::new("unrenewed", 1).await?;
    let _davit = world.start(&[]).await?;
    let lease = await_new_holder(&world, &Value::Null).await?;
    world.proxy.inject(|call| (call.is_for_lease() && call.is_write()).then_some(Fault::Hang));
    tokio::time::sleep(Duration::from_secs(lease["leaseDurationSeconds"].as_u64().unwrap())).await;
    world.drain_by_hand(0).await?;
    linger().await;
    assert!(world.proxy.calls(is_work).is_empty());
    assert!(!is_cordoned(&world.node(0).await?));

    world.proxy.heal();
    world.await_phase(0, "Drained").await.map(drop)
}

#[tokio::test]
async fn a_watch_that_stalls_silently_is_replaced_within_half_a_spot_notice() -> Result<()> {
    let world = World::new("stalled", 2).await?;
    let davit = world.start(&[]).await?;
    // A new leader opens new watches, so let it get to work first.
    world.drain_by_hand(0).await?;
    world.await_phase(0, "Drained").await?;
    world.proxy.stall_open_watches();
    world.drain_by_hand(1).await?;

    within(Duration::from_secs(60), "the stall to be noticed", || async {
        ensure!(davit.metric("davit_watch_restarts_total", "stalled").await? > 0.0, "none is counted");
        world.await_phase(1, "Drained").await.map(drop)
    })
    .await
}

#[tokio::test]
async fn once_the_work_is_done_only_the_lease_is_written() -> Result<()> {
    let world = World::new("settles", 1).await?;
    world.run(world.app("web", 0)).await?;
    let _davit = world.start(&[]).await?;
    world.reclaim(0);
    world.await_phase(0, "Drained").await?;
    world.await_event(0, "Drained").await?;
    let is_drained = |node: &Value| condition(node, "Drained").is_some_and(|found| found["status"] == "True");
    world.await_node(0, "to show that it is drained", is_drained).await?;
    // What the drain did to the apps is gathered for a moment, so it can be the last write.
    let is_accounted = |record: &Value| record["status"]["workloads"][0]["takenAt"].is_string();
    world.await_record(0, "to account for the pod", is_accounted).await?;

    let done = Timestamp::now();
    world
        .await_calls(4, "four more renewals", |call| call.is_write() && call.is_for_lease() && call.at > done)
        .await?;
    let late = world.proxy.calls(|call| is_work(call) && call.at > done);
    assert!(late.is_empty(), "{late:?}");
    Ok(())
}
