//! `out-of-service`, beside the real controller manager.

use anyhow::Result;
use davit_lab::{Workload, notice, object::is_serving};
use jiff::Timestamp;

use super::*;
use crate::world::linger;

#[tokio::test]
async fn a_stateful_pod_moves_only_once_ec2_says_stopped_and_its_node_returns_when_it_is_back() -> Result<()>
{
    let world = World::assisted("stopped", 2).await?;
    world.cloud.launch(&world.nodes);
    let _davit = world.start(&["--node-health=assist"]).await?;
    world.api.create(&Workload::new(world.name, "db").in_pool(world.name).stateful_set(1)).await?;
    let path = world.pod_path("db-0");
    let pod = world.await_object(&path, "to run", is_serving).await?;
    let home = usize::from(pod["spec"]["nodeName"] != world.nodes[0].name);
    let id = &world.nodes[home].instance_id;

    world.cloud.fleet().states.insert(id.clone(), "stopping");
    lose(&world, home).await?;
    world.cloud.send([notice::state_change(id, Timestamp::now(), "stopped")]);
    world.await_empty_queue().await?;
    linger().await;
    assert!(world.cloud.calls()["DescribeInstances"] > 0);
    world.cloud.fleet().errors.insert("DescribeInstances", "UnauthorizedOperation");
    world.cloud.fleet().states.insert(id.clone(), "stopped");
    linger().await;
    assert!(!has_taint(&world.node(home).await?, OUT_OF_SERVICE));
    assert_eq!(world.api.get(&path).await?["metadata"]["uid"], pod["metadata"]["uid"]);

    world.cloud.fleet().errors.clear();
    let has_moved = |new: &Value| is_serving(new) && new["spec"]["nodeName"] == world.nodes[1 - home].name;
    world.await_object(&path, "to move", has_moved).await?;
    world.await_event(home, "OutOfService").await?;

    world.cloud.fleet().states.clear();
    world.kubelets.boot(&world.nodes[home..=home]).await?;
    world.await_node(home, "to lose every taint", |node| taints(node).count() == 0).await.map(drop)
}

#[tokio::test]
async fn an_administrators_word_counts_only_for_this_boot_of_this_node() -> Result<()> {
    let world = World::assisted("word", 1).await?;
    world.cloud.launch(&world.nodes);
    let _davit = world.start(&["--node-health=assist"]).await?;
    world.run(world.app("db", 0)).await?;
    let node = world.node(0).await?;
    let (uid, boot) = (text(&node["metadata"]["uid"]), text(&node["status"]["nodeInfo"]["bootID"]));
    let say = async |word: String| {
        let patch = json!({"metadata": {"annotations": {"davit.dev/powered-off": word}}});
        world.api.merge(&world.nodes[0].node_path(), &patch).await
    };
    say(format!("{uid}/an-earlier-boot")).await?;
    lose(&world, 0).await?;
    linger().await;
    assert!(!has_taint(&world.node(0).await?, OUT_OF_SERVICE));

    say(format!(" {}/{boot}\r\n", uid.to_uppercase())).await?;
    let is_forced = |call: &davit_lab::Call| call.body["gracePeriodSeconds"] == 0 && call.succeeded();
    world.await_calls(1, "the pod to be force-deleted", is_forced).await?;
    assert!(has_taint(&world.node(0).await?, OUT_OF_SERVICE));
    world.kubelets.boot(&world.nodes).await?;
    let is_clean = |node: &Value| {
        taints(node).count() == 0 && !node["metadata"]["annotations"].to_string().contains("davit.dev")
    };
    world.await_node(0, "to be clean", is_clean).await.map(drop)
}
