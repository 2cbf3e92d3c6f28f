//! Voluntary work queues for a slot, and nothing else does.

use anyhow::{Result, ensure};
use davit_lab::{
    Fault, Proxy, Workload, eventually,
    object::{is_fenced, phase},
};
use serde_json::{Value, json};

use crate::world::{Running, World, in_seconds, linger};

#[tokio::test]
async fn drains_queue_behind_all_that_is_down_and_a_deadline_does_not() -> Result<()> {
    let world = World::new("queue", 5).await?;
    let policy = world.govern(json!({"budgets": [{"nodes": "40%"}]})).await?;
    world.api.merge(&world.nodes[4].node_path(), &json!({"spec": {"unschedulable": true}})).await?;
    let davit = world.start(&[]).await?;
    let first = world.drain_by_hand(0).await?;
    world.await_phase(0, "Drained").await?;
    world.drain_by_hand(1).await?;

    let queued =
        world.await_message(1, "allows 2 down, and has queue-0 (Disrupted), queue-4 (Cordoned)").await?;
    assert_eq!((phase(&queued), &queued["status"]["queue"]["position"]), ("Queued", &json!(1)));
    let status =
        &world.await_object(&policy, "to count the queue", |it| it["status"]["queued"] == 1).await?["status"];
    let holders = json!([
        {"node": "queue-0", "reason": "Disrupted", "disruption": "queue-0"},
        {"node": "queue-4", "reason": "Cordoned"},
    ]);
    assert_eq!((&status["holders"], &status["budgets"][0]["allowed"]), (&holders, &json!(2)));
    assert!(davit.metric("davit_oldest_queued_timestamp_seconds", "").await? > 0.0);
    let ledger = world.proxy.calls(|call| call.path.contains("/configmaps") && call.body.is_object());
    let fence = world.proxy.calls(|call| call.path == world.nodes[0].node_path() && call.body.is_object());
    assert!(ledger[0].at < fence[0].at);

    world.api.delete(&first).await?;
    world.await_phase(1, "Drained").await?;
    world.reclaim(2);
    world.await_phase(2, "Drained").await?;
    let mut forced = world.manual_record(3);
    forced["spec"]["force"] = json!(true);
    forced["spec"]["deadline"] = json!(in_seconds(16));
    world.api.create(&forced).await?;
    world.await_phase(3, "Drained").await?;
    assert_eq!(davit.metric("davit_oldest_queued_timestamp_seconds", "").await?, 0.0);
    Ok(())
}

#[tokio::test]
async fn two_leaders_cannot_spend_one_slot() -> Result<()> {
    let world = World::new("one-slot", 2).await?;
    world.govern(json!({"budgets": [{"nodes": 1}]})).await?;
    let other = Proxy::start(&world.cluster)?;
    let mut davits = Vec::new();
    // Each davit acts for one node, so each tries to take the slot for its own node.
    for (node, proxy) in world.nodes.iter().zip([&world.proxy, &other]) {
        let selector = format!("--node-selector=kubernetes.io/hostname={}", node.name);
        davits.push(
            Running::start(&world.launch_through(proxy).arg("--leader-elect=false").arg(selector)).await?,
        );
        proxy.inject(|call| {
            (call.path.contains("/configmaps") && call.body.is_object()).then_some(Fault::Hold)
        });
    }
    world.drain_by_hand(0).await?;
    world.drain_by_hand(1).await?;
    eventually("both writes of the slot to be on their way", || async {
        let is_sent = |proxy: &Proxy| !proxy.calls(|call| call.body["kind"] == "ConfigMap").is_empty();
        ensure!(is_sent(&world.proxy) && is_sent(&other), "not yet");
        Ok(())
    })
    .await?;
    world.proxy.heal();
    other.heal();

    eventually("one to be drained and one queued", || async {
        let records = [world.records(0).await?, world.records(1).await?].concat();
        let mut phases: Vec<_> = records.iter().map(phase).collect();
        phases.sort();
        ensure!(phases == ["Drained", "Queued"], "{phases:?}");
        Ok(())
    })
    .await?;
    assert_ne!(is_fenced(&world.node(0).await?), is_fenced(&world.node(1).await?));
    Ok(())
}

#[tokio::test]
async fn the_next_drain_waits_for_the_last_ones_pods_and_for_a_pause() -> Result<()> {
    let world = World::new("settle", 3).await?;
    let policy = world.govern(json!({"budgets": [{"nodes": 2}], "drain": {"waitForRoom": false}})).await?;
    let app = Workload::new(world.name, "web").with("nodeSelector", json!({"settles": "here"}));
    let label = json!({"metadata": {"labels": {"settles": "here"}}});
    world.api.merge(&world.nodes[0].node_path(), &label).await?;
    world.api.create(&app.deployment(1)).await?;
    let is_available = |deployment: &Value| deployment["status"]["readyReplicas"] == 1;
    world.await_object("/apis/apps/v1/namespaces/settle/deployments/web", "to run", is_available).await?;
    let _davit = world.start(&[]).await?;
    world.drain_by_hand(0).await?;
    world.await_phase(0, "Drained").await?;
    world.drain_by_hand(1).await?;
    world.await_message(1, "the pods of Deployment settle/web from settle-0 to run again").await?;

    world.api.merge(&policy, &json!({"spec": {"paused": true}})).await?;
    world.await_message(1, "paused").await?;
    world.api.merge(&world.nodes[2].node_path(), &label).await?;
    linger().await;
    assert!(!is_fenced(&world.node(1).await?));
    world.api.merge(&policy, &json!({"spec": {"paused": false}})).await?;
    world.await_phase(1, "Drained").await.map(drop)
}

#[tokio::test]
async fn an_invalid_policy_says_why_and_blocks_voluntary_work_until_it_is_put_right() -> Result<()> {
    let world = World::new("invalid", 2).await?;
    let budget = |zone| json!({"budgets": [{"nodes": 2, "schedule": "* * * * *", "duration": "1h", "timeZone": zone}]});
    let policy = world.govern(budget("Europe/Berlim")).await?;
    let davit = world.start(&[]).await?;
    world.drain_by_hand(0).await?;
    world.reclaim(1);
    world.await_message(0, "Europe/Berlim").await?;
    world.await_phase(1, "Drained").await?;
    let is_invalid = |policy: &Value| policy["status"]["conditions"][0]["status"] == "False";
    let condition =
        &world.await_object(&policy, "to be invalid", is_invalid).await?["status"]["conditions"][0];
    assert!(condition["message"].as_str().unwrap().contains("budgets[0].timeZone"));
    assert!(davit.metric("davit_invalid_policies", "").await? >= 1.0);

    world.api.merge(&policy, &json!({"spec": budget("Europe/Berlin")})).await?;
    world.await_phase(0, "Drained").await.map(drop)
}
