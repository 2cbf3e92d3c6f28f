//! From a message on the queue to a record.

use anyhow::{Result, ensure};
use davit_lab::{
    Fault, Machine, RECORDS, eventually, notice,
    object::{is_cordoned, is_fenced},
    sqs::Quirks,
};
use http::Method;

use crate::world::{World, in_seconds, linger, time};

#[tokio::test]
async fn each_kind_of_notice_becomes_its_record_with_no_ec2_call() -> Result<()> {
    let world = World::new("kinds", 6).await?;
    let _davit = world.start(&[]).await?;
    let (now, id) = (in_seconds(0), |node: usize| world.nodes[node].instance_id.as_str());
    let after = |seconds| now + jiff::SignedDuration::from_secs(seconds);
    world.cloud.send([
        notice::spot(id(0), now),
        notice::through_sns(&notice::spot(id(1), now)),
        notice::capacity_reservation(id(2), now, after(300)),
        notice::state_change(id(3), now, "stopping"),
        notice::rebalance(id(4), now),
        notice::state_change(id(5), now, "running"),
    ]);

    let expected = [
        ("SpotInterruption", 120),
        ("SpotInterruption", 120),
        ("SpotInterruption", 300),
        ("InstanceStopped", 0),
    ];
    for (node, (cause, seconds)) in expected.into_iter().enumerate() {
        let spec = &world.await_phase(node, "Drained").await?["spec"];
        assert_eq!(spec["cause"], cause);
        assert_eq!(time(&spec["deadline"]), after(seconds));
        assert_eq!(spec["providerID"], world.nodes[node].provider_id());
        assert_eq!(spec["nodeUID"], world.node(node).await?["metadata"]["uid"]);
    }
    assert_eq!(world.await_phase(4, "Noted").await?["spec"]["cause"], "Rebalance");
    world.await_empty_queue().await?;
    assert!(!is_cordoned(&world.node(4).await?));
    assert!(world.records(5).await?.is_empty());
    assert_eq!(Vec::from_iter(world.cloud.calls().keys()), ["DeleteMessageBatch", "ReceiveMessage"]);
    Ok(())
}

#[tokio::test]
async fn a_rebalance_recommendation_drains_when_asked_to() -> Result<()> {
    let world = World::new("rebalance", 1).await?;
    let _davit = world.start(&["--enable-rebalance-draining"]).await?;
    world.cloud.send([notice::rebalance(&world.nodes[0].instance_id, in_seconds(0))]);
    world.await_phase(0, "Drained").await?;
    assert!(is_fenced(&world.node(0).await?));
    Ok(())
}

#[tokio::test]
async fn a_message_is_deleted_only_after_its_record_is_stored() -> Result<()> {
    let world = World::new("store-first", 1).await?;
    let _davit = world.start(&[]).await?;
    world
        .proxy
        .inject(|call| (call.method == Method::POST && call.path == RECORDS).then_some(Fault::Refuse(500)));
    world.reclaim(0);
    world.await_calls(3, "three tries to store the record", |call| call.fault.is_some()).await?;
    assert!(!world.cloud.calls().contains_key("DeleteMessageBatch"));

    world.proxy.heal();
    world.await_empty_queue().await?;
    assert_eq!(world.records(0).await?.len(), 1);
    Ok(())
}

#[tokio::test]
async fn deletes_are_batched_and_a_failed_entry_is_sent_again() -> Result<()> {
    let world = World::new("batches", 0).await?;
    let _davit = world.start(&[]).await?;
    let harmless =
        |count| (0..count).map(|_| notice::state_change("i-00000000000000001", in_seconds(0), "running"));
    let batches = || world.cloud.calls().get("DeleteMessageBatch").copied().unwrap_or_default();
    world.cloud.send(harmless(100));
    world.await_empty_queue().await?;
    let before = batches();
    assert!(before <= 50, "{before} calls deleted 100 messages");

    world.cloud.queue().quirks.failed_entry = 1.0;
    world.cloud.send(harmless(1));
    eventually("a second try", || async {
        ensure!(batches() >= before + 2, "none yet");
        Ok(())
    })
    .await?;
    world.cloud.queue().quirks.failed_entry = 0.0;
    world.await_empty_queue().await
}

#[tokio::test]
async fn duplicates_in_any_order_give_one_drain() -> Result<()> {
    let world = World::new("duplicates", 1).await?;
    world.run(world.app("web", 0).stopping_in(2)).await?;
    let _davit = world.start(&[]).await?;
    world.cloud.queue().quirks = Quirks::AWKWARD;
    let id = &world.nodes[0].instance_id;
    let newest_first = [
        notice::state_change(id, in_seconds(0), "shutting-down"),
        notice::spot(id, in_seconds(-1)),
        notice::rebalance(id, in_seconds(-60)),
    ];
    world.cloud.send(newest_first.iter().cycle().take(15).cloned());
    world.await_empty_queue().await?;
    world
        .await_record(0, "to settle", |record| {
            record["status"]["drainedAt"].is_string() || record["spec"]["cause"] == "Rebalance"
        })
        .await?;

    assert_eq!(world.records(0).await?.len(), 3);
    assert_eq!(world.proxy.calls(|call| call.is_eviction() && call.succeeded()).len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_notice_waits_for_a_node_that_is_joining() -> Result<()> {
    let mut world = World::new("joining", 0).await?;
    world.nodes.push(Machine::new(world.name, 0));
    let _davit = world.start(&[]).await?;
    world.reclaim(0);
    eventually("the notice to be received", || async {
        ensure!(world.cloud.queue().next_visible_at() > Some(in_seconds(1)), "it is not in flight");
        Ok(())
    })
    .await?;
    linger().await;

    world.kubelets.boot(&world.nodes).await?;
    world.await_phase(0, "Drained").await?;
    world.await_empty_queue().await
}

#[tokio::test]
async fn a_thousand_notices_for_other_clusters_cost_no_write_and_hide_no_real_one() -> Result<()> {
    let world = World::new("crowd", 1).await?;
    let _davit = world.start(&[]).await?;
    let strangers = Machine::pool("elsewhere", 1000);
    world.cloud.send(strangers.iter().map(|machine| notice::spot(&machine.instance_id, in_seconds(0))));
    world.reclaim(0);
    world.await_phase(0, "Drained").await?;

    assert_eq!(world.proxy.calls(|call| call.is_write() && call.path == RECORDS).len(), 1);
    assert!(world.cloud.queue().ids().len() >= 1000, "their nodes may yet join");
    eventually("more receivers than an idle queue gets", || async {
        ensure!(world.cloud.open_polls() >= 8, "there are {}", world.cloud.open_polls());
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_notice_whose_node_never_joins_is_deleted_in_the_end() -> Result<()> {
    let world = World::new("unmatched", 0).await?;
    let _davit = world.start(&[]).await?;
    let sent = in_seconds(-240);
    world.cloud.queue().send(sent, notice::spot("i-00000000000000001", sent));
    world.await_empty_queue().await?;
    assert!(world.proxy.calls(|call| call.is_write() && call.path == RECORDS).is_empty());
    Ok(())
}
