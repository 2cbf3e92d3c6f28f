//! Repair rules.

use anyhow::{Result, ensure};
use davit_lab::{
    eventually, minimal_definition,
    object::{is_fenced, is_terminating},
};

use super::*;
use crate::world::time;

fn rule(condition: &str, status: &str, then: &str) -> Value {
    json!({"condition": condition, "status": status, "after": "2s", "then": then})
}

#[tokio::test]
async fn a_hung_machine_that_reads_running_is_drained_terminated_and_proved_off() -> Result<()> {
    let world = World::assisted("hung-machine", 3).await?;
    world.cloud.launch(&world.nodes);
    world.govern(json!({"repair": {"rules": [rule("Ready", "Unknown", "Replace")]}})).await?;
    let _davit = world.start(&["--node-health=assist"]).await?;
    world.api.create(&world.app("db", 0).grace(1).stateful_set(1)).await?;
    let path = world.pod_path("db-0");
    let pod = world.await_object(&path, "to run", davit_lab::object::is_serving).await?;

    lose(&world, 0).await?;
    // The pod counts as gone a minute after its grace.
    world.await_object(&path, "to be evicted", is_terminating).await?;
    tokio::time::sleep(std::time::Duration::from_secs(45)).await;
    assert!(world.cloud.fleet().replaced.is_empty());
    let record = world.await_record(0, "to be replaced", |it| it["status"]["replacedAt"].is_string()).await?;
    let id = &world.nodes[0].instance_id;
    assert_eq!((text(&record["spec"]["cause"]), &world.cloud.fleet().replaced[0]), ("Unhealthy", id));
    assert!(is_terminating(&world.api.get(&path).await?));
    assert!(!has_taint(&world.node(0).await?, OUT_OF_SERVICE));

    world.cloud.fleet().states.insert(id.clone(), "terminated");
    world.await_node(0, "to be out of service", |node| has_taint(node, OUT_OF_SERVICE)).await?;
    eventually("the pod's name to be free", || async {
        let holder = world.api.list(&world.pod_path("")).await?;
        ensure!(holder.iter().all(|it| it["metadata"]["uid"] != pod["metadata"]["uid"]));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn cluster_api_remediates_one_node_another_recovers_and_a_third_halts_repair() -> Result<()> {
    let world = World::assisted("repairs", 4).await?;
    world.api.ensure(&minimal_definition("cluster.x-k8s.io", "v1beta2", "Machine", "Namespaced")).await?;
    let machines = "/apis/cluster.x-k8s.io/v1beta2/namespaces/repairs/machines";
    let machine =
        json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Machine", "metadata": {"name": "m"}});
    eventually("Machines to be served", || async { Ok(world.api.post(machines, &machine).await?) }).await?;
    world
        .api
        .merge(&format!("{machines}/m/status"), &json!({"status": {"nodeRef": {"name": "repairs-0"}}}))
        .await?;
    let link = json!({"cluster.x-k8s.io/machine": "m", "cluster.x-k8s.io/cluster-namespace": "repairs"});
    world.api.merge(&world.nodes[0].node_path(), &json!({"metadata": {"annotations": link}})).await?;
    let rules =
        [rule("KernelDeadlock", "True", "Remediate"), rule("readonlyfilesystem", "True", "KeepFenced")];
    let policy = json!({"budgets": [{"nodes": 3}], "repair": {"rules": rules, "maxUnhealthy": 2, "stormCooldown": "10s"}});
    let policy = world.govern(policy).await?;
    let _davit = world.start(&["--node-health=assist"]).await?;

    report(&world, 0, "KernelDeadlock", "True").await?;
    let is_marked =
        |it: &Value| it["metadata"]["annotations"]["cluster.x-k8s.io/remediate-machine"].is_string();
    world.await_object(&format!("{machines}/m"), "to be marked", is_marked).await?;
    report(&world, 1, "ReadonlyFilesystem", "True").await?;
    world.await_phase(1, "Drained").await?;

    report(&world, 2, "ReadonlyFilesystem", "True").await?;
    world.await_event(2, "RepairHalted").await?;
    let is_halted =
        |policy: &Value| condition(policy, "RepairHalted").is_some_and(|it| it["status"] == "True");
    world.await_object(&policy, "to say that repair has halted", is_halted).await?;
    assert!(world.records(2).await?.is_empty());

    report(&world, 1, "ReadonlyFilesystem", "False").await?;
    world.await_phase(1, "Finished").await?;
    assert!(!is_fenced(&world.node(1).await?));
    let cooling = world.await_object(&policy, "to cool down", |it| it["status"]["storm"].is_object()).await?;
    let record = world.await_phase(2, "Drained").await?;
    let ended_at = time(&cooling["status"]["storm"]["endedAt"]);
    assert!(time(&record["metadata"]["creationTimestamp"]).duration_since(ended_at).as_secs() >= 9);
    Ok(())
}
