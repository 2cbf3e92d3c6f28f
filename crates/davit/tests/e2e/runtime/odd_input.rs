//! Odd or large input hides no object and stops nothing.

use anyhow::Result;
use davit_lab::{RECORDS, notice, object::is_fenced};
use jiff::SignedDuration;
use serde_json::json;

use crate::world::{World, in_seconds, linger, time};

const FAR: &str = "9999-12-31T23:59:59Z";

#[tokio::test]
async fn a_pod_with_odd_fields_is_drained_and_a_record_with_odd_times_keeps_its_fence() -> Result<()> {
    let world = World::new("odd-fields", 1).await?;
    let tolerations = json!([{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": i64::MAX}]);
    world.run(world.app("odd", 0).with("tolerations", tolerations)).await?;
    let status = format!("{}/status", world.pod_path("odd"));
    world.api.merge(&status, &json!({"status": {"startTime": FAR}})).await?;
    let _davit = world.start(&[]).await?;
    let name = world.drain_by_hand(0).await?;
    world.await_phase(0, "Drained").await?;
    assert!(!world.is_spared("odd").await);

    let record = format!("{RECORDS}/{}", name.rsplit('/').next().unwrap_or_default());
    for odd in [FAR, "2099-01-01t12:00:00x1234567890+99:99"] {
        world.api.merge(&record, &json!({"spec": {"revisedAt": odd}})).await?;
        linger().await;
        assert!(is_fenced(&world.node(0).await?), "{odd}");
    }
    Ok(())
}

#[tokio::test]
async fn a_misdated_notice_keeps_its_deadline_and_a_huge_one_finds_its_node() -> Result<()> {
    let world = World::new("odd-notices", 2).await?;
    let _davit = world.start(&[]).await?;
    let next_year = in_seconds(0) + SignedDuration::from_hours(365 * 24);
    let strangers: Vec<_> = (0..20_000).map(|number| format!("i-{number:017}x")).collect();
    let ids: Vec<_> = strangers.iter().chain([&world.nodes[1].instance_id]).map(String::as_str).collect();
    world.cloud.send([
        notice::health("event", &ids, in_seconds(0), Some(next_year)),
        notice::spot(&world.nodes[0].instance_id, next_year),
    ]);
    let deadline = time(&world.await_phase(0, "Drained").await?["spec"]["deadline"]);
    assert!(deadline <= in_seconds(121), "{deadline}");
    world.await_phase(1, "Scheduled").await.map(drop)
}
