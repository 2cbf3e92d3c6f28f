//! Records as people write and read them, and how they end.

use anyhow::Result;
use davit_lab::{
    install_crds, notice,
    object::{is_cordoned, is_fenced, name},
    status_code,
};
use serde_json::json;

use crate::world::{Running, World, binary, in_seconds, linger};

#[tokio::test]
async fn a_hand_written_record_drains_with_no_queue_and_cancelling_undoes_it() -> Result<()> {
    let world = World::new("by-hand", 1).await?;
    world.run(world.app("web", 0)).await?;
    let _davit = Running::start(&world.launch_through(&world.proxy)).await?;
    let path = world.drain_by_hand(0).await?;
    let record = world.await_phase(0, "Drained").await?;
    let node = world.node(0).await?;
    assert!(is_fenced(&node) && !world.is_spared("web").await);
    assert_eq!(record["status"]["nodeUID"], node["metadata"]["uid"]);

    world.api.merge(&path, &json!({"spec": {"cancelled": true}})).await?;
    world.await_phase(0, "Cancelled").await?;
    assert!(!is_cordoned(&world.node(0).await?));
    Ok(())
}

#[tokio::test]
async fn kubectl_shows_node_cause_phase_pods_left_and_deadline() -> Result<()> {
    let world = World::new("columns", 1).await?;
    world.run_guarded(world.app("db", 0)).await?;
    let _davit = world.start(&[]).await?;
    let deadline = world.reclaim_in(0, 3600).to_string();
    let record = world.await_blocked(0, 1).await?;

    let table = world.cluster.kubectl(&["get", "nodedisruptions", name(&record)]).await?;
    let (heading, row) = table.split_once('\n').unwrap();
    for column in ["NODE", "CAUSE", "PHASE", "PODS", "DEADLINE"] {
        assert!(heading.contains(column), "{table}");
    }
    let cells: Vec<_> = row.split_whitespace().collect();
    assert_eq!(cells[1..6], ["columns-0", "SpotInterruption", "Draining", "1", &deadline], "{table}");
    Ok(())
}

#[tokio::test]
async fn the_server_refuses_an_unforced_deadline_and_a_changed_target_or_cause() -> Result<()> {
    let world = World::new("validation", 2).await?;
    let mut record = world.manual_record(0);
    record["spec"]["deadline"] = json!(in_seconds(3600).to_string());
    let refusal = world.api.create(&record).await.unwrap_err();
    assert!(status_code(&refusal) == Some(422) && refusal.to_string().contains("force"), "{refusal}");
    record["spec"]["force"] = json!(true);
    world.api.create(&record).await?;

    let path = world.drain_by_hand(1).await?;
    for change in [json!({"nodeName": "other"}), json!({"cause": "Unhealthy"})] {
        let refusal = world.api.merge(&path, &json!({"spec": change})).await.unwrap_err();
        assert_eq!(status_code(&refusal), Some(422));
    }
    Ok(())
}

#[tokio::test]
async fn a_record_finishes_with_its_node_and_spares_a_later_one_of_the_same_name() -> Result<()> {
    let world = World::alone("reborn", 1).await?;
    install_crds(&world.cluster, binary()).await?;
    let davit = world.start(&["--leader-elect=false"]).await?;
    world.drain_by_hand(0).await?;
    world.await_phase(0, "Drained").await?;
    drop(davit);

    world.api.delete(&world.nodes[0].node_path()).await?;
    world.kubelets.boot(&world.nodes).await?;
    world.run(world.app("web", 0)).await?;
    let _davit = world.start(&["--leader-elect=false"]).await?;
    world.await_phase(0, "Finished").await?;
    linger().await;
    assert!(!is_cordoned(&world.node(0).await?) && world.is_spared("web").await);
    Ok(())
}

#[tokio::test]
async fn a_stopped_machine_is_opened_again_when_it_comes_back() -> Result<()> {
    let world = World::new("returns", 1).await?;
    let _davit = world.start(&[]).await?;
    world.cloud.send([notice::state_change(&world.nodes[0].instance_id, in_seconds(0), "stopping")]);
    world.await_phase(0, "Drained").await?;
    assert!(is_fenced(&world.node(0).await?));

    world.kubelets.boot(&world.nodes).await?;
    world.await_phase(0, "Finished").await?;
    assert!(!is_cordoned(&world.node(0).await?));
    Ok(())
}
