//! The same failures in two clusters: one under kube-controller-manager and one under davit.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use davit_lab::{
    eventually,
    object::{condition, is_terminating, items, name},
};
use serde_json::json;

use super::*;

/// All that either controller may change, a line for each fact.
async fn facts(world: &World) -> Result<BTreeSet<String>> {
    let mut facts = BTreeSet::new();
    for node in world.api.list("/api/v1/nodes").await? {
        let conditions = items(&node["status"]["conditions"])
            .iter()
            .map(|it| format!("{}={} {}", text(&it["type"]), text(&it["status"]), text(&it["reason"])));
        let labels = node["metadata"]["labels"].as_object().unwrap().keys().cloned();
        let own = conditions.chain(taints(&node)).chain(labels);
        facts.extend(own.map(|fact| format!("{} {}", name(&node), fact.trim())));
    }
    for pod in world.api.list("/api/v1/pods").await? {
        let state = if is_terminating(&pod) { "terminating" } else { "present" };
        facts.insert(format!("{} {state}", name(&pod)));
        facts.insert(format!("{} Ready={}", name(&pod), readiness(&pod)));
    }
    let stopped = world.kubelets.terminations().into_iter().map(|stop| stop.pod);
    for pod in world.api.list("/api/v1/pods").await?.into_iter().chain(stopped) {
        let target = condition(&pod, "DisruptionTarget");
        facts.extend(target.map(|target| format!("{} {}", name(&pod), text(&target["reason"]))));
    }
    Ok(facts)
}

struct Twins {
    built_in: World,
    davit: World,
    /// The facts that only one of them has, by design.
    differences: Vec<&'static str>,
    is_braking: bool,
}

impl Twins {
    /// Waits until the two agree, and have each fact in `expected` or, after a `!`, lack it.
    async fn step(&self, act: impl AsyncFn(&World) -> Result<()>, expected: &[&str]) -> Result<()> {
        tokio::try_join!(act(&self.built_in), act(&self.davit))?;
        eventually(&format!("both clusters to agree on {expected:?}"), || async {
            let (mut theirs, ours) = (facts(&self.built_in).await?, facts(&self.davit).await?);
            // A node can slip past Kubernetes' brake, and must not slip past davit's.
            theirs.retain(|fact| !(self.is_braking && fact.ends_with("unreachable:NoExecute")));
            for fact in expected {
                let holds = fact.strip_prefix('!').map_or(theirs.contains(*fact), |it| !theirs.contains(it));
                ensure!(holds, "the built-in controllers have yet to get to {fact}: {theirs:?}");
            }
            let differences: Vec<_> = theirs.symmetric_difference(&ours).collect();
            ensure!(differences == self.differences, "they differ in {differences:?}; davit has {ours:?}");
            Ok(())
        })
        .await
    }
}

fn power_off(world: &World, nodes: std::ops::Range<usize>) -> Result<()> {
    for node in &world.nodes[nodes] {
        world.kubelets.power_off(&node.name);
    }
    Ok(())
}

#[tokio::test]
async fn davit_and_the_built_in_controllers_leave_the_same_conditions_taints_and_pods() -> Result<()> {
    // The worlds start together, since each holds a share of the machine that a waiting storm would keep from the
    // other.
    let (built_in, davit) = tokio::try_join!(World::unwatched("n", 6), World::unwatched("n", 6))?;
    let _controllers = (start_built_in(&built_in).await?, start_replacing(&davit).await?);
    let mut twins = Twins { built_in, davit, differences: Vec::new(), is_braking: false };

    let deploy = async |world: &World| {
        for node in 0..6 {
            world.run(world.app(&format!("stays-{node}"), node).bearing_taints(None)).await?;
            world.run(world.app(&format!("usual-{node}"), node)).await?;
        }
        for node in [1, 2, 3] {
            world.run(world.app(&format!("brief-{node}"), node).bearing_taints(Some(2))).await?;
        }
        Ok(())
    };
    twins.step(deploy, &["n-0 beta.kubernetes.io/os"]).await?;

    let strain = async |world: &World| {
        world.api.merge(&world.nodes[0].node_path(), &json!({"spec": {"unschedulable": true}})).await?;
        for kind in ["MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable"] {
            report(world, 0, kind, "True").await?;
        }
        Ok(())
    };
    let strained =
        ["unschedulable", "memory-pressure", "disk-pressure", "pid-pressure", "network-unavailable"];
    let strained = strained.map(|key| format!("n-0 {key}:NoSchedule"));
    twins.step(strain, &strained.each_ref().map(String::as_str)).await?;

    let expected = [
        "n-1 not-ready:NoExecute",
        "brief-1 DeletionByTaintManager",
        "!brief-1 present",
        "usual-1 Ready=True",
    ];
    twins.step(async |world| report(world, 1, "Ready", "False").await, &expected).await?;

    let expected =
        ["!usual-3 present", "!brief-3 present", "brief-3 DeletionByTaintManager", "stays-3 present"];
    twins.step(async |world| turn_pods_out(world, 3).await, &expected).await?;

    // Kubernetes leaves pods Ready on a node that goes from not Ready to silent (kubernetes/kubernetes#112733).
    twins.differences =
        vec!["stays-1 Ready=False", "stays-1 Ready=True", "usual-1 Ready=False", "usual-1 Ready=True"];
    let expected = [
        "n-0 MemoryPressure=Unknown NodeStatusUnknown",
        "n-0 NetworkUnavailable=True",
        "!n-0 memory-pressure:NoSchedule",
        "n-1 unreachable:NoExecute",
        "!n-1 not-ready:NoExecute",
        "n-2 DiskPressure=Unknown NodeStatusNeverUpdated",
        "brief-2 terminating",
        "stays-2 Ready=False",
        "usual-2 present",
    ];
    twins.step(async |world| power_off(world, 0..3), &expected).await?;

    let boot = async |world: &World| world.kubelets.boot(&world.nodes).await;
    let recovered = ["!n-0 unreachable:NoSchedule", "!n-2 unreachable:NoExecute", "!brief-2 terminating"];
    twins.step(boot, &recovered).await?;

    twins.differences.clear();
    twins.is_braking = true;
    let expected = ["n-5 unreachable:NoSchedule", "usual-5 Ready=False"];
    twins.step(async |world| power_off(world, 0..6), &expected).await?;
    let slipped = twins.davit.proxy.calls(|call| {
        call.path == twins.davit.nodes[5].node_path() && call.body.to_string().contains("NoExecute")
    });
    assert!(slipped.is_empty(), "{slipped:?}");
    twins.step(boot, &["!n-5 unreachable:NoSchedule", "usual-5 present"]).await
}
