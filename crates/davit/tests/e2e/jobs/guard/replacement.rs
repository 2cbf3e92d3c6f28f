//! A replacement first, and the annotation, for pods that another tool evicts.

use davit_lab::{Availability, CLAIMS, Port, minimal_claim_definition};

use super::*;
use crate::{commands::ask, world::linger};

#[tokio::test]
async fn kubectl_drain_through_a_standby_takes_no_app_down_and_the_report_says_who_asked() -> Result<()> {
    let (world, guard) = World::guarded("guarded", 2).await?;
    cordon(&world, 1, true).await?;
    let single = deploy(&world, Workload::new(world.name, "single").reading_annotations()).await?;
    let pinned = Workload::new(world.name, "pinned");
    deploy(&world, pinned.clone()).await?;
    world.api.create(&pinned.budget(1)).await?;
    deploy(&world, Workload::new(world.name, "plain")).await?;
    let opt_out = json!({"metadata": {"annotations": {"davit.dev/surge": "false"}}});
    world.api.merge(&deployment_path(&world, "plain"), &opt_out).await?;
    cordon(&world, 1, false).await?;
    let port = Port::claim()?;
    let leader = Running::start(&world.launch().args(guard.flags_on(&port))).await?;
    leader.await_log("Leading").await?;
    let standby = start(&world, &guard).await?;
    let availability = Availability::start(&world.api, "/api/v1/namespaces/guarded/pods").await;

    world.cluster.kubectl(&["drain", &world.nodes[0].name, "--timeout=90s"]).await?;
    await_restored(&world, "single").await?;
    await_restored(&world, "pinned").await?;
    assert_eq!(json!(availability.fewest()), json!({"single": 1, "pinned": 1, "plain": 0}));
    assert_eq!(world.at_sigterm(&single)["metadata"]["annotations"]["davit.dev/cause"], "Drain");
    assert!(world.proxy.calls(|call| call.is_eviction()).is_empty(), "the evictions are kubectl's");
    assert!(world.node(0).await?["metadata"]["annotations"]["davit.dev/fence"].is_null());
    assert!(standby.metric("davit_eviction_reviews_total", "Replacement").await? >= 2.0);
    assert_eq!(standby.metric("davit_leader", "").await?, 0.0);

    let record = world.await_phase(0, "Finished").await?;
    let user = record["spec"]["eviction"]["users"][0].as_str().unwrap_or_default();
    eventually("the report to name the caller", || async {
        let report: Value = ask(&world, "report -o json").await?.out.parse()?;
        let is_plain = |it: &&Value| it["name"] == "guarded/plain" && it["downSeconds"].as_i64() > Some(0);
        let plain = report["workloads"].as_array().into_iter().flatten().find(is_plain);
        ensure!(
            plain.is_some_and(|it| it["disruptions"][0]["askedBy"] == format!("{user}, for Drain")),
            "{report}"
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_surge_is_bounded_outlasts_a_restart_and_is_undone_when_the_caller_has_stopped() -> Result<()> {
    let (world, guard) = World::guarded("abandoned", 1).await?;
    world.govern(json!({"evictions": {"undoAfter": "30s"}})).await?;
    let first = deploy(&world, Workload::new(world.name, "web").reading_annotations()).await?;
    let path = deployment_path(&world, "web");
    let davit = start(&world, &guard).await?;

    let dry_run = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": first}});
    world.api.post(&format!("{}/eviction?dryRun=All", world.pod_path(&first)), &dry_run).await?;
    world.cluster.kubectl(&["drain", &world.nodes[0].name, "--dry-run=server", "--timeout=60s"]).await?;
    linger().await;
    assert_eq!(davit.metric("davit_eviction_reviews_total", "DryRun").await?, 2.0);
    assert_eq!(
        (world.records(0).await?.len(), &world.api.get(&path).await?["spec"]["replicas"]),
        (0, &json!(1))
    );

    await_hold(&world, &first, "replacement").await?;
    world.await_object(&path, "to surge", |it| it["status"]["readyReplicas"] == 2).await?;
    let pods = pods_of(&world, "web").await?;
    let extra = pods.iter().map(name).find(|it| *it != first).unwrap_or_default();
    await_hold(&world, extra, "replacement").await?;
    world.await_record(0, "to list both", |it| it["spec"]["eviction"]["pods"][1].is_object()).await?;
    davit.process.signal("TERM")?;
    davit.await_exit().await?;
    let _davit = start(&world, &guard).await?;
    linger().await;
    assert_eq!(world.api.get(&path).await?["spec"]["replicas"], 2, "the extra pod gets no extra pod");

    await_restored(&world, "web").await?;
    world.await_message(0, "The caller has stopped asking.").await?;
    eventually("one pod with no annotation", || async {
        let pods = pods_of(&world, "web").await?;
        ensure!(
            pods.len() == 1 && pods[0]["metadata"]["annotations"]["davit.dev/cause"].is_null(),
            "{}",
            json!(pods)
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_pod_hears_karpenters_reason_and_karpenters_deadline_ends_every_hold() -> Result<()> {
    let (world, guard) = World::guarded_apart("drifted", 1).await?;
    world.api.create(&minimal_claim_definition()).await?;
    let claim = json!({"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": {"name": "claim"}});
    eventually("NodeClaims to be served", || async { Ok(world.api.create(&claim).await?) }).await?;
    let reason = json!({"type": "DisruptionReason", "status": "True", "reason": "Drifted"});
    let status = json!({"status": {"providerID": world.nodes[0].provider_id(), "conditions": [reason]}});
    world.api.merge(&format!("{CLAIMS}/claim/status"), &status).await?;
    let stuck = deploy(&world, Workload::new(world.name, "stuck")).await?;
    world.run(world.app("listening", 0).reading_annotations()).await?;
    let taint = json!({"key": "karpenter.sh/disrupted", "effect": "NoSchedule"});
    world.api.merge(&world.nodes[0].node_path(), &json!({"spec": {"taints": [taint]}})).await?;
    let _davit = start(&world, &guard).await?;

    await_eviction(&world, "listening").await?;
    await_hold(&world, &stuck, "cannot be scheduled").await?;
    assert_eq!(world.at_sigterm("listening")["metadata"]["annotations"]["davit.dev/cause"], "Drift");
    world.await_blocked(0, 1).await?;
    let explained = ask(&world, &format!("explain {}", world.nodes[0].name)).await?.out;
    assert!(explained.contains("Eviction by Karpenter (") && explained.contains(&stuck), "{explained}");

    let annotations = json!({"karpenter.sh/nodeclaim-termination-timestamp": "2099-01-01T00:00:00Z"});
    world.api.merge(&format!("{CLAIMS}/claim"), &json!({"metadata": {"annotations": annotations}})).await?;
    await_eviction(&world, &stuck).await?;
    await_restored(&world, "stuck").await
}
