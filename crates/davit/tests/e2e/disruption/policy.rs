//! What a DisruptionPolicy may say, and what a drain waits for.

use anyhow::Result;
use davit_lab::{
    POLICIES, notice,
    object::{is_cordoned, is_fenced},
};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::world::{Running, World, policy};

#[tokio::test]
async fn the_api_server_refuses_a_bad_policy_and_says_why() -> Result<()> {
    let world = World::new("refused-policy", 0).await?;
    let create = async |spec: &Value| {
        world.api.post(&format!("{POLICIES}?dryRun=All"), &policy("p", spec.clone())).await
    };
    let (budget, cause) = (|it: Value| json!({"budgets": [it]}), |it: Value| json!({"causes": [it]}));
    for (spec, words) in [
        (budget(json!({"nodes": -1})), "count from 0"),
        (budget(json!({"nodes": "150%"})), "0% to 100%"),
        (budget(json!({"nodes": "lots"})), "budgets[0].nodes"),
        (budget(json!({"per": "zone"})), "nodes: Required"),
        (budget(json!({"nodes": 1, "causes": ["rollout"]})), "Rollout"),
        (budget(json!({"nodes": 1, "schedule": "0 9 * * *"})), "go together"),
        (budget(json!({"nodes": 1, "timeZone": "UTC"})), "needs a schedule"),
        (budget(json!({"nodes": 1, "schedule": "TZ=UTC 0 9 * * *", "duration": "1h"})), "five cron fields"),
        (budget(json!({"nodes": 1, "schedule": "@daily", "duration": "a while"})), "90s, 30m"),
        (cause(json!({"cause": "Rebalance", "then": "KeepFenced"})), "for ever"),
        (cause(json!({"cause": "SpotInterruption", "then": "GiveBack"})), "cannot be given back"),
        (cause(json!({"cause": "Manual", "action": "Cordon", "then": "Replace"})), "needs the action Drain"),
        (cause(json!({"cause": "Manual", "giveBackAfter": "1h"})), "needs then: GiveBack"),
        (json!({"causes": [{"cause": "Manual"}, {"cause": "Manual"}]}), "listed once"),
        (json!({"nodeSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}), "need values"),
    ] {
        let error = create(&spec).await.expect_err(&spec.to_string()).to_string();
        assert!(error.contains(words), "{spec}: {error}");
    }
    let window =
        json!({"nodes": 0, "causes": ["Rollout"], "schedule": " 0 9 * * Mon-Fri", "duration": "8 Hours"});
    create(&json!({"budgets": [{"nodes": "100%"}, {"nodes": "3", "per": "zone"}, window]})).await?;
    Ok(())
}

#[tokio::test]
async fn each_cause_is_ignored_recorded_fenced_or_given_back_as_the_policy_says() -> Result<()> {
    let world = World::new("per-cause", 4).await?;
    let causes = json!([
        {"cause": "Rebalance", "action": "Ignore"},
        {"cause": "InstanceStopped", "action": "Record"},
        {"cause": "SpotInterruption", "action": "Cordon"},
        {"cause": "Manual", "then": "GiveBack", "giveBackAfter": "1s"},
    ]);
    world.govern(json!({"causes": causes})).await?;
    world.run(world.app("web", 2)).await?;
    let _davit = world.start(&[]).await?;
    let (now, id) = (Timestamp::now(), |node: usize| &world.nodes[node].instance_id);
    world.cloud.send([notice::rebalance(id(0), now), notice::state_change(id(1), now, "stopping")]);
    world.reclaim(2);
    world.drain_by_hand(3).await?;

    world.await_message(1, "Recorded only").await?;
    world.await_message(2, "leave its pods running").await?;
    assert!(world.await_phase(3, "Finished").await?["status"]["drainedAt"].is_string());
    world.await_empty_queue().await?;
    assert!(world.records(0).await?.is_empty() && world.is_spared("web").await);
    for (node, is_closed) in [(0, false), (1, false), (2, true), (3, false)] {
        assert_eq!(is_cordoned(&world.node(node).await?), is_closed, "node {node}");
    }
    Ok(())
}

#[tokio::test]
async fn a_drained_machine_is_replaced_by_its_group_with_no_queue_and_a_refusal_is_shown() -> Result<()> {
    let world = World::new("replace", 2).await?;
    world
        .govern(json!({"budgets": [{"nodes": 2}], "causes": [{"cause": "Manual", "then": "Replace"}]}))
        .await?;
    world.cloud.launch(&world.nodes[..1]);
    world.run_guarded(world.app("db", 0)).await?;
    let launch = world.launch_through(&world.proxy).arg(format!("--aws-endpoint={}", world.cloud.endpoint()));
    let _davit = Running::start(&launch).await?;
    world.drain_by_hand(0).await?;
    world.drain_by_hand(1).await?;
    world.await_blocked(0, 1).await?;
    world.await_message(1, "No managed instance found").await?;
    assert!(world.cloud.fleet().replaced.is_empty());

    world.relax_pdb("db").await?;
    world.await_message(0, "is replacing it").await?;
    assert_eq!(world.cloud.fleet().replaced, [world.nodes[0].instance_id.clone()]);
    Ok(())
}

#[tokio::test]
async fn a_voluntary_drain_waits_for_a_marker_a_local_service_and_a_volume() -> Result<()> {
    const EXCLUSION: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
    let world = World::new("careful", 2).await?;
    world.run(world.app("web", 0).annotated("davit.dev/do-not-disrupt", "true")).await?;
    let spec = json!({"type": "NodePort", "externalTrafficPolicy": "Local", "selector": {"app": "web"}, "ports": [{"port": 80}]});
    let metadata = json!({"name": "web", "namespace": world.name});
    world
        .api
        .create(&json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}))
        .await?;
    let spec =
        json!({"attacher": "lab", "nodeName": "careful-0", "source": {"persistentVolumeName": "disk"}});
    let attachment = json!({"apiVersion": "storage.k8s.io/v1", "kind": "VolumeAttachment", "metadata": {"name": "careful"}, "spec": spec});
    world.api.create(&attachment).await?;
    let _davit = world.start(&[]).await?;
    world.drain_by_hand(0).await?;

    assert_eq!(world.await_blocked(0, 1).await?["status"]["blockers"][0]["reason"], "DoNotDisrupt");
    let node = world.node(0).await?;
    assert!(is_fenced(&node) && node["metadata"]["labels"][EXCLUSION].is_null());
    let mut elsewhere = world.app("web", 1).pod();
    elsewhere["metadata"]["name"] = json!("elsewhere");
    world.api.create(&elsewhere).await?;
    world
        .await_node(0, "to leave the load balancer", |node| node["metadata"]["labels"][EXCLUSION] == "davit")
        .await?;
    assert!(world.is_spared("web").await);

    let unmark = json!({"metadata": {"annotations": {"davit.dev/do-not-disrupt": null}}});
    world.api.merge(&world.pod_path("web"), &unmark).await?;
    world.await_message(0, "volume disk to detach").await?;
    world.api.delete("/apis/storage.k8s.io/v1/volumeattachments/careful").await?;
    world.await_phase(0, "Drained").await.map(drop)
}
