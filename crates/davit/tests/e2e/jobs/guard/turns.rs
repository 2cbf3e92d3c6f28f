//! Budgets, pauses and windows, for other tools' evictions and for davit's own drains.

use jiff::{Timestamp, ToSpan, tz::TimeZone};

use super::*;
use crate::{commands::ask, world::linger};

/// A day on which no window is open now, nor for at least another day.
fn far_day() -> String {
    (Timestamp::now().to_zoned(TimeZone::UTC).date() + 3.days()).strftime("%a").to_string()
}

#[tokio::test]
async fn nodes_that_were_closed_together_go_one_budget_at_a_time_and_count_against_davits_own() -> Result<()>
{
    let (world, guard) = World::guarded("turns", 3).await?;
    world.govern(json!({"budgets": [{"nodes": 1}]})).await?;
    for (pod, node) in [("a1", 0), ("a2", 0), ("b", 1)] {
        world.run(world.app(pod, node)).await?;
    }
    cordon(&world, 0, true).await?;
    cordon(&world, 1, true).await?;
    let _davit = start(&world, &guard).await?;

    await_hold(&world, "a1", "allows 1 down").await?;
    evict(&world, "b").await?;
    await_eviction(&world, "a1").await?;
    await_hold(&world, "b", &format!("has {}", world.nodes[0].name)).await?;
    let status = ask(&world, "status").await?.out;
    assert!(status.lines().any(|row| row.starts_with("turns-1") && row.contains("Eviction by")), "{status}");

    assert_eq!(evict(&world, "a2").await?, None);
    world.await_phase(0, "Finished").await?;
    cordon(&world, 0, false).await?;
    await_eviction(&world, "b").await?;
    world.await_phase(1, "Finished").await?;
    cordon(&world, 1, false).await?;

    // A node that a caller evicts from counts though it is open.
    for pod in ["c1", "c2"] {
        world.run(world.app(pod, 0)).await?;
    }
    await_eviction(&world, "c1").await?;
    world.drain_by_hand(2).await?;
    world.await_message(2, &format!("has {}", world.nodes[0].name)).await.map(drop)
}

#[tokio::test]
async fn a_pause_and_a_window_hold_an_eviction_until_a_person_or_the_bound_lets_it_through() -> Result<()> {
    let (world, guard) = World::guarded("bounded", 2).await?;
    let policy = world.govern(json!({"paused": true})).await?;
    for (pod, node) in [("urgent", 0), ("patient", 1)] {
        world.run(world.app(pod, node)).await?;
    }
    let davit = start(&world, &guard).await?;
    await_hold(&world, "urgent", "which is paused").await?;
    world.api.merge(&policy, &json!({"spec": {"paused": false, "windows": [{"days": [far_day()]}]}})).await?;
    let message = await_hold(&world, "urgent", "opens next at").await?;

    let (_, step) = message.split_once("In an emergency: kubectl ").unwrap_or_default();
    world.cluster.kubectl(&step.split(' ').collect::<Vec<_>>()).await?;
    await_eviction(&world, "urgent").await?;

    await_hold(&world, "patient", "opens next at").await?;
    world.api.merge(&policy, &json!({"spec": {"evictions": {"maxHold": "6s"}}})).await?;
    await_eviction(&world, "patient").await?;
    assert_eq!(davit.metric("davit_eviction_reviews_total", "HoldRanOut").await?, 1.0);
    Ok(())
}

#[tokio::test]
async fn davits_own_drain_waits_for_the_policys_window_then_the_pods_and_then_for_not_now() -> Result<()> {
    let world = World::new("windows", 1).await?;
    let policy = world.govern(json!({"windows": [{"days": [far_day()], "timeZone": "UTC"}]})).await?;
    world.run(world.app("weekly", 0).annotated("davit.dev/window", &far_day())).await?;
    world.run(world.app("busy", 0)).await?;
    let condition = json!({"type": "davit.dev/not-now", "status": "True", "message": "compacting"});
    let status = json!({"status": {"conditions": [condition]}});
    world.api.merge_by_key(&format!("{}/status", world.pod_path("busy")), &status).await?;
    let _davit = world.start(&[]).await?;
    world.drain_by_hand(0).await?;

    let record = world.await_message(0, "a window of DisruptionPolicy windows").await?;
    let stored =
        world.await_object(&policy, "to be closed", |it| it["status"]["windowOpen"] == false).await?;
    let opens = stored["status"]["nextWindowAt"].as_str().unwrap_or("never");
    assert!(record["status"]["message"].to_string().contains(opens), "{record}");
    assert!(ask(&world, "status").await?.out.contains("DisruptionPolicy windows: its next window opens at"));

    world.api.merge(&policy, &json!({"spec": {"windows": [{}]}})).await?;
    world.await_message(0, "the window of pod windows/weekly").await?;
    assert!(world.node(0).await?["spec"]["unschedulable"].is_null());
    let daily = json!({"metadata": {"annotations": {"davit.dev/window": "daily"}}});
    world.api.merge(&world.pod_path("weekly"), &daily).await?;
    world.await_message(0, "davit.dev/not-now (compacting)").await?;
    linger().await;
    assert!(world.is_spared("busy").await && !world.is_spared("weekly").await);

    world.api.merge(&policy, &json!({"spec": {"drain": {"maxDeferral": "1s"}}})).await?;
    world.await_phase(0, "Drained").await.map(drop)
}
