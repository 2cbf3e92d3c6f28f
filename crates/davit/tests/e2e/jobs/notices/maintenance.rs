//! Scheduled maintenance, from AWS Health and from polling.

use anyhow::Result;
use davit_lab::{
    fleet::ScheduledEvent,
    notice,
    object::{TAINT, is_cordoned, is_fenced, taint},
};
use serde_json::json;

use crate::world::{World, in_seconds};

const WEEK: i64 = 7 * 24 * 3600;

#[tokio::test]
async fn every_instance_drains_at_the_lead_time_and_returns_after_its_reboot_or_a_cancellation() -> Result<()>
{
    let world = World::new("health", 3).await?;
    world.govern(json!({"budgets": [{"nodes": "100%"}]})).await?;
    world.run(world.app("web", 0)).await?;
    world.api.merge(&world.nodes[1].node_path(), &json!({"spec": {"unschedulable": true}})).await?;
    let _davit = world.start(&["--maintenance-lead-time=10m"]).await?;
    let ids: Vec<_> = world.nodes.iter().map(|node| node.instance_id.as_str()).collect();
    let announce =
        |ids: &[&str], sent, start| world.cloud.send([notice::health("event", ids, in_seconds(sent), start)]);

    announce(&ids, -30, Some(in_seconds(WEEK)));
    for node in 0..3 {
        world.await_phase(node, "Scheduled").await?;
    }
    // A reboot in the weeks before is not the maintenance.
    world.kubelets.boot(&world.nodes[..1]).await?;
    assert!(world.is_spared("web").await && !is_cordoned(&world.node(0).await?));

    announce(&ids, -10, Some(in_seconds(605)));
    announce(&ids, -20, Some(in_seconds(2 * WEEK)));
    for node in 0..3 {
        world.await_phase(node, "Drained").await?;
    }
    assert!(!world.is_spared("web").await);

    world.kubelets.boot(&world.nodes[..1]).await?;
    world.await_phase(0, "Finished").await?;
    assert!(!is_cordoned(&world.node(0).await?));
    announce(&ids[1..2], 0, None);
    world.await_phase(1, "Cancelled").await?;
    let node = world.node(1).await?;
    assert!(is_cordoned(&node) && taint(&node, TAINT).is_none(), "the cordon was not davit's");
    assert!(is_fenced(&world.node(2).await?));
    world.await_empty_queue().await
}

#[tokio::test]
async fn polling_finds_the_events_of_every_page_and_their_cancellation() -> Result<()> {
    let world = World::new("poll", 4).await?;
    let event = |node: usize, seconds, is_cancelled| ScheduledEvent {
        instance_id: world.nodes[node].instance_id.clone(),
        not_before: in_seconds(seconds),
        is_cancelled,
    };
    world.cloud.fleet().events =
        vec![event(0, WEEK, false), event(1, 600, true), event(2, WEEK, false), event(3, 600, false)];
    let flags = ["--poll-instance-status", "--leader-elect=false"];
    let first = world.start(&flags).await?;
    world.await_phase(0, "Scheduled").await?;
    world.await_phase(3, "Drained").await?;
    assert!(world.records(1).await?.is_empty());
    drop(first);

    world.cloud.fleet().events[3].is_cancelled = true;
    let _second = world.start(&flags).await?;
    world.await_phase(3, "Cancelled").await?;
    assert!(!is_cordoned(&world.node(3).await?));
    Ok(())
}
