//! A watch that fails, and a clock that is wrong.

use anyhow::{Result, ensure};
use davit_lab::{Fault, eventually, object::is_fenced};
use jiff::SignedDuration;
use serde_json::json;

use crate::world::{Running, World, in_seconds};

async fn await_unknown(davit: &Running, kind: &str, value: f64) -> Result<()> {
    eventually(&format!("the gauge of {kind} to read {value}"), || async {
        ensure!(davit.metric("davit_kind_unknown", kind).await? == value);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_failing_watch_of_policies_holds_voluntary_drains_by_name_and_no_deadline() -> Result<()> {
    let world = World::new("unwatched-policies", 2).await?;
    world.govern(json!({"budgets": [{"nodes": 2}]})).await?;
    tokio::try_join!(world.run(world.app("patient", 0)), world.run(world.app("urgent", 1)))?;
    let davit = world.start(&[]).await?;
    world.proxy.inject(|call| call.path.ends_with("/disruptionpolicies").then_some(Fault::Refuse(500)));
    await_unknown(&davit, "disruptionpolicies", 1.0).await?;

    world.drain_by_hand(0).await?;
    world.await_message(0, "Waiting for a current list of DisruptionPolicies").await?;
    world.reclaim(1);
    world.await_phase(1, "Drained").await?;
    assert!(!is_fenced(&world.node(0).await?) && world.is_spared("patient").await);

    world.proxy.heal();
    world.await_phase(0, "Drained").await?;
    await_unknown(&davit, "disruptionpolicies", 0.0).await
}

#[tokio::test]
async fn a_deadline_is_kept_by_the_servers_clock_when_davits_own_is_an_hour_behind() -> Result<()> {
    let world = World::new("slow-clock", 1).await?;
    world.run_guarded(world.app("db", 0)).await?;
    world.proxy.set_clock_ahead(SignedDuration::from_hours(1));
    let _davit = world.start(&[]).await?;
    let mut spot = world.manual_record(0);
    spot["spec"]["cause"] = json!("SpotInterruption");
    spot["spec"]["deadline"] = json!(in_seconds(3600 + 20));
    world.api.create(&spot).await?;
    // By davit's own clock, the PodDisruptionBudget would hold the pod for nearly an hour more.
    world.await_phase(0, "Drained").await?;
    assert!(world.calls_about("db").iter().any(|call| call.method == "DELETE" && call.succeeded()));
    Ok(())
}
