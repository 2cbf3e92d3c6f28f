//! What replace mode does where the built-in controllers fail, and going back to them.

use anyhow::{Result, ensure};
use davit_lab::{
    Chart, Fault, eventually,
    object::{is_serving, is_terminating},
};
use http::Method;

use super::*;
use crate::world::time;

#[tokio::test]
async fn a_stalled_watch_condemns_nobody_and_a_wait_outlives_a_restart_and_a_refusal() -> Result<()> {
    let world = World::unwatched("patient", 2).await?;
    let first = start_replacing(&world).await?;
    world
        .await_node(0, "to be looked after", |node| node.to_string().contains("beta.kubernetes.io/os"))
        .await?;
    world.proxy.stall_open_watches();
    world
        .await_calls(1, "a live read", |call| call.path.ends_with("kube-node-lease/leases/patient-0"))
        .await?;

    world.run(world.app("guest", 0).bearing_taints(Some(8))).await?;
    world.proxy.inject(|call| (call.method == Method::DELETE).then_some(Fault::Refuse(403)));
    turn_pods_out(&world, 0).await?;
    let note = |node: &Value| node["metadata"]["annotations"]["davit.dev/health"].clone();
    let stored = note(&world.await_node(0, "to have its taint dated", |node| note(node).is_string()).await?);
    first.process.signal("TERM")?;
    first.await_exit().await?;

    let second = start_replacing(&world).await?;
    let deletes = world.await_calls(2, "a second try", |call| call.method == Method::DELETE).await?;
    let seen_at = time(&text(&stored).parse::<Value>()?["taintsSeen"]["example.com/out="]);
    assert!(deletes[0].at.duration_since(seen_at).as_secs() >= 8);
    assert_eq!(note(&world.node(0).await?), stored);
    let names_all =
        |line: &str| ["patient/guest", "patient-0", "trying again"].iter().all(|it| line.contains(it));
    assert!(second.process.log().lines().any(names_all));
    world.proxy.heal();
    eventually("the pod to be deleted", || async {
        ensure!(second.metric("taint_eviction_controller_pod_deletions_total", "").await? == 1.0);
        Ok(())
    })
    .await?;
    assert!(world.proxy.calls(|call| call.body.to_string().contains("NodeStatusUnknown")).is_empty());
    Ok(())
}

/// The chart's pods are scheduled for real but run nothing, so a process stands for each.
#[tokio::test]
async fn the_leaders_node_is_lost_and_then_the_built_in_controllers_take_over_again() -> Result<()> {
    let world = World::unwatched("switch", 4).await?;
    for node in &world.nodes[..3] {
        let keys = ["node-role.kubernetes.io/control-plane", "node.kubernetes.io/not-ready"];
        let taints = keys.map(|key| json!({"key": key, "effect": "NoSchedule"}));
        let patch = json!({"metadata": {"labels": {keys[0]: ""}}, "spec": {"taints": taints}});
        world.api.merge(&node.node_path(), &patch).await?;
    }
    let _others = (
        world.cluster.run_component(tools::CONTROLLER_MANAGER, "--controllers=daemonset").await?,
        world.cluster.run_component(tools::SCHEDULER, "").await?,
    );
    let chart = Chart::new("davit").set("nodeHealth.mode", "replace").set("crds.create", false);
    chart.helm(&["install", "--create-namespace", "davit"], Some(&world.cluster.kubeconfig())).await?;
    let await_replicas = || {
        eventually("davit on each control-plane node", || async {
            let pods = world.api.list("/api/v1/namespaces/davit/pods").await?;
            let mut nodes: Vec<_> =
                pods.iter().filter(|pod| is_serving(pod)).map(|pod| text(&pod["spec"]["nodeName"])).collect();
            nodes.sort();
            ensure!(nodes == ["switch-0", "switch-1", "switch-2"], "{nodes:?}");
            Ok(())
        })
    };
    await_replicas().await?;

    let leader = start_replacing(&world).await?;
    world.await_node(0, "to take pods", |node| !has_taint(node, "not-ready:NoSchedule")).await?;
    let standby = start_replacing(&world).await?;
    world.run(world.app("guest", 0).bearing_taints(Some(1))).await?;
    world.kubelets.power_off("switch-0");
    leader.process.signal("KILL")?;
    world.await_object(&world.pod_path("guest"), "to be deleted", is_terminating).await?;
    world.await_event(0, "NodeNotReady").await?;
    assert_eq!(standby.metric("node_collector_evictions_total", "eu-west-1a").await?, 1.0);
    assert_eq!(standby.metric("node_collector_zone_health", "eu-west-1a").await?, 50.0);
    await_replicas().await?;

    let _built_in = start_built_in(&world).await?;
    world.await_event(0, "BuiltInControllerWrites").await?;
    standby.process.signal("TERM")?;
    standby.await_exit().await?;
    world.kubelets.boot(&world.nodes[..1]).await?;
    world.await_node(0, "to keep only its own taint", |node| taints(node).count() == 1).await.map(drop)
}
