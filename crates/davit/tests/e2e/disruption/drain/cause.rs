//! How nodes and pods learn the cause.

use anyhow::Result;
use davit_lab::object::{TAINT, condition, taint};
use serde_json::Value;

use crate::world::{World, time};

fn shows(node: &Value, kind: &str, status: &str) -> bool {
    condition(node, kind)
        .is_some_and(|found| found["status"] == status && found["reason"] == "SpotInterruption")
}

#[tokio::test]
async fn the_taint_the_conditions_and_the_events_carry_the_cause() -> Result<()> {
    let world = World::new("cause", 1).await?;
    world.run_guarded(world.app("db", 0)).await?;
    let _davit = world.start(&[]).await?;
    world.reclaim(0);

    let draining =
        |node: &Value| shows(node, "MaintenancePlanned", "True") && shows(node, "DrainInProgress", "True");
    let node = world.await_node(0, "to show the drain", draining).await?;
    assert_eq!(taint(&node, TAINT).unwrap()["value"], "SpotInterruption");
    assert_eq!(taint(&node, TAINT).unwrap()["effect"], "NoSchedule");
    assert!(!shows(&node, "Drained", "True"));
    world.await_event(0, "SpotInterruption").await?;

    world.relax_pdb("db").await?;
    let drained = |node: &Value| shows(node, "Drained", "True") && shows(node, "DrainInProgress", "False");
    let node = world.await_node(0, "to show that it is drained", drained).await?;
    assert_eq!(condition(&node, "Ready").unwrap()["status"], "True");
    assert!(world.await_event(0, "Drained").await?["message"].as_str().unwrap().contains("SpotInterruption"));
    Ok(())
}

#[tokio::test]
async fn a_pod_that_reads_its_annotations_is_told_first_and_any_other_costs_one_call() -> Result<()> {
    let world = World::new("annotated", 1).await?;
    world.run(world.app("listener", 0).reading_annotations()).await?;
    world.run(world.app("plain", 0)).await?;
    let _davit = world.start(&[]).await?;
    let deadline = world.reclaim_in(0, 120);
    world.await_event(0, "Drained").await?;

    let annotations = &world.at_sigterm("listener")["metadata"]["annotations"];
    assert_eq!(annotations["davit.dev/cause"], "SpotInterruption");
    assert_eq!(time(&annotations["davit.dev/deadline"]), deadline);
    let calls = world.calls_about("listener");
    let [.., annotation, eviction] = calls.as_slice() else { panic!("{calls:?}") };
    assert!(eviction.at.duration_since(annotation.at).as_millis() >= 900, "the kubelet needs a pause");

    assert_eq!(world.calls_about("plain").len(), 1);
    let events = world.proxy.calls(|call| call.path.ends_with("/events"));
    assert!(events.iter().all(|call| call.body["involvedObject"]["kind"] == "Node"), "{events:?}");
    Ok(())
}
