//! NodeRollouts in place. Every agent here has a stand-in for its reboot command.

use std::time::Duration;

use davit_lab::{
    Chart, ROLLOUTS, grant, install_account,
    object::{condition, name},
    patching::{Machines, Patching},
    rule, within,
};

use super::{
    group::{await_status, create},
    *,
};
use crate::{
    commands::ask,
    world::{binary, in_seconds},
};

pub async fn agents(world: &World) -> Result<Patching> {
    let machines = Machines::new(&world.api, &world.kubelets, Duration::from_secs(1));
    Patching::start(&world.cluster, binary(), machines, &world.nodes, world.name).await
}

async fn await_untouched(world: &World) -> Result<()> {
    eventually("the nodes to bear only their agents' reports", || async {
        for node in world.api.list("/api/v1/nodes").await? {
            let mut keys = node["metadata"]["annotations"].as_object().into_iter().flat_map(|it| it.keys());
            ensure!(
                keys.all(|key| key == "davit.dev/reboot-agent") && node["spec"]["taints"].is_null(),
                "{node}"
            );
            ensure!(condition(&node, "MaintenanceInProgress").is_none(), "{node}");
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn thirty_nodes_are_each_rebooted_once_within_their_pdbs_though_the_leader_is_killed() -> Result<()> {
    let world = World::rolling("fleet", 30).await?;
    let (fleet, pods) = (agents(&world).await?, "/api/v1/namespaces/default/pods");
    let apps = [("web", 20, 18), ("api", 9, 8), ("db", 3, 2)];
    for (name, replicas, least) in apps {
        let app = Workload::new("default", name);
        world
            .api
            .create(&if name == "db" { app.stateful_set(replicas) } else { app.deployment(replicas) })
            .await?;
        world.api.create(&app.budget(least)).await?;
    }
    eventually("the apps to run", || async {
        ensure!(world.api.list(pods).await?.iter().filter(|pod| is_serving(pod)).count() == 32);
        Ok(())
    })
    .await?;
    let availability = Availability::start(&world.api, pods).await;
    world.govern(json!({"budgets": [{"nodes": 5}]})).await?;
    let leader = world.start(&["--rollouts"]).await?;
    let _standby = world.start(&["--rollouts"]).await?;

    let unanswered = ask(&world, "reboot -l pool=fleet").await?;
    assert!(
        unanswered.out.contains("This reboots 30 nodes") && unanswered.out.contains("then up to 5"),
        "{unanswered:?}"
    );
    assert!(world.api.list(ROLLOUTS).await?.is_empty());
    await_answer(&world, "reboot -l pool=fleet --soak=2s --yes", 0, &["0 of 30"]).await?;
    eventually("a third of the nodes to be rebooted", || async {
        ensure!(fleet.reboots().len() >= 10, "{:?}", fleet.reboots());
        Ok(())
    })
    .await?;
    leader.process.signal("KILL")?;

    // The same command follows the rollout that is under way.
    let answer =
        within(Duration::from_secs(400), "the rollout", || ask(&world, "reboot -l pool=fleet --wait"))
            .await?;
    assert!(answer.out.contains("already") && answer.out.ends_with("Rebooted 30 nodes.\n"), "{answer:?}");
    assert!(answer.out.contains(" left. "), "{answer:?}");
    await_untouched(&world).await?;
    assert_eq!(fleet.reboots(), world.nodes.iter().map(|node| (node.name.clone(), 1)).collect());
    for (name, _, least) in apps {
        assert!(availability.fewest()[name] >= least, "{:?}", availability.fewest());
    }
    Ok(())
}

#[tokio::test]
async fn a_sentinel_that_stays_reboots_its_node_once_and_an_agent_can_touch_no_other_node() -> Result<()> {
    let world = World::rolling("sentinel", 2).await?;
    let fleet = agents(&world).await?;
    let _davit = world.start(&["--rollouts"]).await?;
    let path =
        create(&world, "kured", json!({"nodeSelector": {}, "inPlace": {"method": "Reboot"}, "soak": "1s"}))
            .await?;
    await_status(&world, &path, "UpToDate", "No node is due.").await?;
    std::fs::write(fleet.sentinel(&world.nodes[1]), "")?;
    await_status(&world, &path, "UpToDate", "The sentinel of node sentinel-1 has outlasted a reboot").await?;
    linger().await;
    assert_eq!(fleet.reboots(), [("sentinel-1".into(), 1)].into());
    await_answer(&world, "status", 0, &["The sentinel of node sentinel-1"]).await?;

    let agent = world.cluster.api_as(Some(fleet.token(&world.nodes[0])))?;
    let order = json!({"metadata": {"annotations": {"davit.dev/maintenance": "{}"}}});
    let refusal = agent.merge(&world.nodes[1].node_path(), &order).await.unwrap_err();
    assert!(refusal.to_string().contains("its own node"), "{refusal}");
    world.api.delete(&path).await?;
    await_untouched(&world).await
}

#[tokio::test]
async fn another_tool_gets_a_drained_node_and_one_that_never_returns_is_named_until_it_is_deleted()
-> Result<()> {
    let world = World::rolling("external", 3).await?;
    let _davit = world.start(&["--rollouts"]).await?;
    for (spec, words) in [
        (json!({"inPlace": {"method": "Reboot"}}), "nodeSelector"),
        (json!({"nodeSelector": {}}), "either groups"),
        (json!({"nodeSelector": {}, "inPlace": {"method": "Job"}}), "inPlace.job"),
        (json!({"nodeSelector": {}, "inPlace": {"method": "Reboot"}, "maxSurge": 1}), "maxSurge"),
    ] {
        let refusal = create(&world, "bad", spec).await.unwrap_err().to_string();
        assert!(refusal.contains(words), "{refusal}");
    }
    let spec =
        json!({"nodeSelector": {}, "inPlace": {"method": "External"}, "after": in_seconds(0), "soak": "1s"});
    let path = create(&world, "firmware", spec).await?;
    let is_handed_over = |node: &Value| {
        ["Drained", "MaintenanceInProgress"]
            .iter()
            .all(|it| condition(node, it).is_some_and(|it| it["status"] == "True"))
    };
    world.await_node(0, "to be handed over", is_handed_over).await?;
    world.kubelets.boot(&world.nodes[..1]).await?;
    world.await_node(1, "to be handed over", is_handed_over).await?;
    await_status(&world, &path, "Rolling", "Node external-1: Waiting for another tool").await?;
    linger().await;
    assert!(!is_fenced(&world.node(0).await?) && !is_fenced(&world.node(2).await?));
    world.kubelets.remove(&world.nodes[1]).await?;
    world.await_node(2, "to be handed over", is_handed_over).await?;
    world.kubelets.boot(&world.nodes[2..]).await?;
    await_status(&world, &path, "UpToDate", "").await?;
    await_untouched(&world).await
}

#[tokio::test]
async fn a_job_runs_only_from_a_template_and_for_one_who_could_run_it_and_its_failure_halts() -> Result<()> {
    let world = World::rolling("upgrade", 2).await?;
    world.api.create_namespace("patching").await?;
    let chart = Chart::new(world.name).set("rollouts.enabled", true).set("rollouts.jobNamespace", "patching");
    install_account(&world.cluster, &chart).await?;
    for object in
        chart.objects().await?.iter().filter(|it| it["kind"].to_string().contains("AdmissionPolicy"))
    {
        world.api.ensure(object).await?;
    }
    let in_place = json!({"method": "Job", "job": {"cronJob": "apt"}});
    let spec = json!({"nodeSelector": {}, "inPlace": in_place, "after": in_seconds(0), "soak": "1s"});
    let rules = json!([rule("davit.dev", "noderollouts", "*"), rule("", "nodes", "list")]);
    let author = world.cluster.api_as(Some(&grant(&world.cluster, world.name, "author", rules).await?))?;
    let manifest = json!({"apiVersion": "davit.dev/v1alpha1", "kind": "NodeRollout", "metadata": {"name": "apt"}, "spec": spec});
    eventually("an author who may not create Jobs to be refused", || async {
        let answer = format!("{:?}", author.post(&format!("{ROLLOUTS}?dryRun=All"), &manifest).await);
        ensure!(answer.contains("needs the right to create Jobs"), answer);
        Ok(())
    })
    .await?;

    let _davit = world.start(&["--rollouts", "--job-namespace=patching"]).await?;
    let path = create(&world, "apt", spec).await?;
    await_status(&world, &path, "Blocked", "no such CronJob").await?;
    assert!(rollout_records(&world).await?.is_empty());
    let pod = Workload::new("patching", "apt").with("restartPolicy", json!("Never")).pod();
    let job = json!({"backoffLimit": 0, "ttlSecondsAfterFinished": 0, "template": {"spec": pod["spec"]}});
    let spec = json!({"schedule": "@yearly", "suspend": true, "jobTemplate": {"spec": job}});
    let metadata = json!({"name": "apt", "namespace": "patching"});
    world
        .api
        .create(&json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": metadata, "spec": spec}))
        .await?;

    let pods = "/api/v1/namespaces/patching/pods";
    let end_pod_on = async |node: usize, phase: &str| {
        let running = || async {
            let all = world.api.list(pods).await?;
            all.into_iter()
                .find(|pod| pod["status"]["phase"] == "Running")
                .ok_or_else(|| anyhow::anyhow!("none"))
        };
        let pod = eventually("the Job's pod to run", running).await?;
        assert_eq!(pod["spec"]["nodeName"], world.nodes[node].name);
        assert_eq!(pod["spec"]["containers"][0]["env"][0]["value"], world.nodes[node].name);
        assert!(is_fenced(&world.node(node).await?));
        let status =
            json!({"status": {"phase": phase, "conditions": [{"type": "Ready", "status": "False"}]}});
        anyhow::Ok(world.api.merge(&format!("{pods}/{}/status", name(&pod)), &status).await.map(drop)?)
    };
    end_pod_on(0, "Failed").await?;
    await_status(&world, &path, "Halted", "Node upgrade-0 has a failed Job").await?;
    await_answer(&world, "resume", 0, &["NodeRollout apt has halted.", "Resumed"]).await?;
    end_pod_on(0, "Succeeded").await?;
    end_pod_on(1, "Succeeded").await?;
    await_status(&world, &path, "UpToDate", "").await?;
    assert_eq!(world.api.list("/apis/batch/v1/namespaces/patching/jobs").await?.len(), 3);
    await_untouched(&world).await
}
