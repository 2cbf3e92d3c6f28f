//! The steps of a repair rule, with stand-ins for the reboot command and for a remediator's CRDs.

use std::time::Duration;

use anyhow::{Result, ensure};
use davit_lab::{
    Chart, Launch, POLICIES, RECORDS, Scratch, eventually, grant, install_account,
    metadata::{Flavor, Metadata},
    minimal_definition,
    object::{is_fenced, name, phase},
    rule,
};
use http::Method;

use super::*;
use crate::{
    commands::await_answer,
    world::{binary, linger, policy},
};

const GROUP: &str = "remediator.example";
const NAMESPACE: &str = "remediators";

fn repair(steps: Value) -> Value {
    let rule = json!({"condition": "KernelDeadlock", "status": "True", "after": "1s", "steps": steps});
    let repair = json!({"rules": [rule], "maxUnhealthy": "100%", "maxReboots": 1, "healthyDelay": "5s"});
    json!({"budgets": [{"nodes": "100%"}], "repair": repair})
}

async fn kill(davit: Running) -> Result<()> {
    davit.process.signal("KILL")?;
    davit.await_exit().await.map(drop)
}

#[tokio::test]
async fn a_node_is_rebooted_once_through_restarts_and_is_replaced_when_it_fails_again() -> Result<()> {
    let world = World::assisted("ladder-reboot", 2).await?;
    world.cloud.launch(&world.nodes);
    world.govern(repair(json!([{"action": "Reboot"}, {"action": "Replace"}]))).await?;

    let scratch = Scratch::new()?;
    let log = scratch.write("reboots", "")?;
    let reboots = || std::fs::read_to_string(&log).unwrap().lines().count();
    let rights = json!([
        rule("", "nodes", "get list watch patch"),
        rule("", "pods", "list"),
        rule("davit.dev", "nodedisruptions", "get list")
    ]);
    let token = grant(&world.cluster, world.name, "rebooter", rights).await?;
    let kubeconfig = world.cluster.kubeconfig_text(&world.proxy.url(), &token, world.name);
    let metadata = Metadata::start(Flavor::Aws, &world.nodes[0])?;
    let agent_launch = Launch::agent(binary(), kubeconfig, &world.nodes[0].name, &metadata)
        .arg("--cloud-provider=none")
        .arg(format!("--reboot-command=/bin/sh -c 'echo reboot >> {}'", log.display()));
    let agent = Running::spawn(&agent_launch)?;
    let has_agent = |node: &Value| node["metadata"]["annotations"]["davit.dev/reboot-agent"].is_string();
    world.await_node(0, "to have an agent", has_agent).await?;
    let davit = world.start(&["--node-health=assist"]).await?;

    report(&world, 0, "KernelDeadlock", "True").await?;
    eventually("the reboot", || async {
        ensure!(reboots() == 1);
        Ok(())
    })
    .await?;
    world.await_message(0, "step 1 of 2, Reboot").await?;
    kill(davit).await?;
    kill(agent).await?;
    let _agent = Running::spawn(&agent_launch)?;
    let davit = world.start(&["--node-health=assist"]).await?;
    eventually("a new leader", || async {
        ensure!(davit.metric("davit_leader", "").await? == 1.0);
        Ok(())
    })
    .await?;

    report(&world, 0, "KernelDeadlock", "False").await?;
    tokio::time::sleep(Duration::from_secs(8)).await;
    assert!(is_fenced(&world.node(0).await?), "the reboot may still come");
    world.kubelets.boot(&world.nodes[..1]).await?;
    world.await_phase(0, "Finished").await?;
    let node = world.node(0).await?;
    assert!(
        !is_fenced(&node) && node["metadata"]["annotations"]["davit.dev/maintenance"].is_null(),
        "{node}"
    );
    assert!(world.cloud.fleet().replaced.is_empty());

    report(&world, 0, "KernelDeadlock", "True").await?;
    eventually("the machine to be replaced", || async {
        let records = json!(world.records(0).await?).to_string();
        ensure!(records.contains("its reboots are used up") && records.contains("replacedAt"), records);
        Ok(())
    })
    .await?;
    assert_eq!((reboots(), &world.cloud.fleet().replaced[0]), (1, &world.nodes[0].instance_id));
    assert_eq!(davit.metric("davit_repair_steps_total", "Skipped").await?, 1.0);
    Ok(())
}

fn collection(kind: &str) -> String {
    format!("/apis/{GROUP}/v1/namespaces/{NAMESPACE}/{}s", kind.to_lowercase())
}

fn step(kind: &str, namespace: &str, timeout: &str) -> Value {
    let template = json!({"apiVersion": format!("{GROUP}/v1"), "kind": format!("{kind}Template"), "namespace": namespace, "name": "usual"});
    json!({"action": "Template", "timeout": timeout, "template": template})
}

/// Installs what a remediator would: its kinds, its templates but for `Spare`'s, and the role that it grants.
async fn install_remediator(world: &World) -> Result<()> {
    world.api.create_namespace(NAMESPACE).await?;
    for kind in ["Fence", "FenceTemplate", "Kick", "KickTemplate", "Spare", "SpareTemplate"] {
        world.api.ensure(&minimal_definition(GROUP, "v1", kind, "Namespaced")).await?;
    }
    for kind in ["FenceTemplate", "KickTemplate"] {
        let spec = json!({"template": {"spec": {"agent": "ipmi"}}});
        let template = json!({"apiVersion": format!("{GROUP}/v1"), "kind": kind, "metadata": {"name": "usual"}, "spec": spec});
        eventually("templates to be served", || async {
            Ok(world.api.post(&collection(kind), &template).await?)
        })
        .await?;
    }
    let labels = json!({"rbac.ext-remediation/aggregate-to-ext-remediation": "true"});
    let role = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRole",
        "metadata": {"name": "remediator", "labels": labels},
        "rules": [rule(GROUP, "*", "get create patch delete")],
    });
    Ok(world.api.ensure(&role).await?)
}

/// Waits until the remediation of this UID is gone.
async fn await_removal(world: &World, kind: &str, made: &Value) -> Result<()> {
    eventually(&format!("the {kind} to be deleted"), || async {
        let left = world.api.list(&collection(kind)).await?;
        ensure!(left.iter().all(|it| it["metadata"]["uid"] != made["metadata"]["uid"]));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn templates_are_tried_in_turn_and_what_they_make_goes_with_the_repair() -> Result<()> {
    let world = World::apart("ladder-templates", 4).await?;
    let _aggregator = world
        .cluster
        .run_component(tools::CONTROLLER_MANAGER, "--controllers=clusterrole-aggregation")
        .await?;
    install_remediator(&world).await?;
    let chart = Chart::new("ladder")
        .set("nodeHealth.mode", "assist")
        .set("nodeHealth.remediationNamespaces", json!([NAMESPACE]));
    let token = install_account(&world.cluster, &chart).await?;
    let as_davit = world.cluster.api_as(Some(&token))?;
    let template = format!("{}/usual", collection("FenceTemplate"));
    eventually("the remediator's rights", || async { Ok(as_davit.get(&template).await?) }).await?;
    let steps = [
        step("Fence", "default", "10m"),
        step("Spare", NAMESPACE, "10m"),
        step("Fence", NAMESPACE, "10m"),
        step("Kick", NAMESPACE, "8s"),
    ];
    world.govern(repair(json!(steps))).await?;
    let kubeconfig = world.cluster.kubeconfig_text(&world.proxy.url(), &token, "ladder");
    let davit = Running::start(&Launch::new(binary(), kubeconfig).arg("--node-health=assist")).await?;
    let path = |kind: &str, node: usize| format!("{}/{}", collection(kind), world.nodes[node].name);

    let theirs = json!({"apiVersion": format!("{GROUP}/v1"), "kind": "Fence", "metadata": {"name": world.nodes[3].name}});
    world.api.post(&collection("Fence"), &theirs).await?;
    let mut fences = Vec::new();
    for node in 0..4 {
        report(&world, node, "KernelDeadlock", "True").await?;
    }
    for node in 0..3 {
        fences.push(world.await_object(&path("Fence", node), "to be made", |_| true).await?);
    }
    assert_eq!(fences[0]["spec"], json!({"agent": "ipmi"}));
    let record = world.await_message(0, "step 3 of 4, Template").await?;
    let message = text(&record["status"]["message"]);
    assert!(
        message.contains("is forbidden") && message.contains("remediators/usual does not exist"),
        "{message}"
    );
    world.await_message(3, "exists, and is not this NodeDisruption's").await?;

    let failed = json!({"type": "Succeeded", "status": "False", "message": "the BMC does not answer"});
    world
        .api
        .merge(&format!("{}/status", path("Fence", 0)), &json!({"status": {"conditions": [failed]}}))
        .await?;
    world.await_message(0, "Succeeded=False: the BMC does not answer").await?;
    let is_timed_out =
        |it: &Value| it["metadata"]["annotations"]["remediation.medik8s.io/nhc-timed-out"].is_string();
    let kick = world.await_object(&path("Kick", 0), "to be timed out", is_timed_out).await?;
    world.await_message(0, "No step of its repair is left").await?;
    world.await_event(0, "RepairStepFailed").await?;
    crate::commands::await_answer(&world, "status", 3, &["no step of its repair has worked"]).await?;
    assert!(!has_taint(&world.node(0).await?, OUT_OF_SERVICE));
    let creates = world.proxy.calls(|call| call.method == Method::POST && call.path == collection("Fence"));
    assert_eq!((creates.len(), davit.probe("/readyz").await?.status().as_u16()), (3, 200));

    for node in [0, 3] {
        report(&world, node, "KernelDeadlock", "False").await?;
        world.await_phase(node, "Finished").await?;
    }
    await_removal(&world, "Fence", &fences[0]).await?;
    await_removal(&world, "Kick", &kick).await?;
    linger().await;

    // With davit stopped, only the owner reference can take the remediation away.
    kill(davit).await?;
    world.api.delete(&format!("{RECORDS}/{}", name(&world.records(1).await?[0]))).await?;
    await_removal(&world, "Fence", &fences[1]).await?;
    await_answer(&world, "release", 0, &["Done: delete Fence remediators/ladder-templates-2."]).await?;
    let left = world.api.list(&collection("Fence")).await?;
    assert_eq!(left.iter().map(name).collect::<Vec<_>>(), [&world.nodes[3].name]);
    assert_eq!(phase(&world.records(2).await?[0]), "Cancelled");
    Ok(())
}

#[tokio::test]
async fn the_api_server_refuses_a_mistaken_step() -> Result<()> {
    let world = World::new("ladder-rules", 0).await?;
    let (mut with_then, mut wrong_kind) =
        (repair(json!([{"action": "Reboot"}])), step("Fence", NAMESPACE, "1m"));
    with_then["repair"]["rules"][0]["then"] = json!("Replace");
    wrong_kind["template"]["kind"] = json!("Fence");
    for (spec, words) in [
        (with_then, "then and steps exclude each other"),
        (repair(json!([{"action": "Template"}])), "needs a template"),
        (repair(json!([wrong_kind])), "ends in Template"),
        (repair(json!([{"action": "Reboot", "timeout": "soon"}])), "a length of time"),
    ] {
        let answer = world.api.post(&format!("{POLICIES}?dryRun=All"), &policy(world.name, spec)).await;
        assert!(format!("{answer:?}").contains(words), "{answer:?}");
    }
    Ok(())
}
