//! An image whose nodes come up and whose pods crash, under each kind of rollout.

use std::collections::BTreeSet;

use davit_lab::{Receiver, fleet::GROUP, object::name};

use super::{
    cluster_api::Machines,
    group::{await_status, create, edit},
    *,
};
use crate::{
    commands::ask,
    world::{Running, in_seconds},
};

const SUSPECT: &str = "davit.dev/suspect";
const PODS: &str = "/api/v1/namespaces/default/pods";
const REPLICAS: usize = 8;

/// Runs two pods on each of the four nodes. With no PDB, only the brake keeps the app up.
async fn spread_app(world: &World) -> Result<Availability> {
    let spread = json!([{"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": {"matchLabels": {"app": "web"}}}]);
    let app = Workload::new("default", "web").with("topologySpreadConstraints", spread);
    world.api.create(&app.deployment(REPLICAS)).await?;
    eventually("the app to run", || async {
        ensure!(world.api.list(PODS).await?.iter().filter(|pod| is_serving(pod)).count() == REPLICAS);
        Ok(())
    })
    .await?;
    world.govern(json!({"budgets": [{"nodes": "100%"}], "settleTimeout": "8s"})).await?;
    Ok(Availability::start(&world.api, PODS).await)
}

/// Has pods crash on every machine that the world did not begin with.
fn spoil_new_machines(world: &World) {
    let old: BTreeSet<_> = world.nodes.iter().map(|node| node.name.clone()).collect();
    world.kubelets.crash_pods_where(move |node, _| !old.contains(node));
}

/// The nodes that pods have been stopped on.
fn drained(world: &World) -> BTreeSet<String> {
    world.kubelets.terminations().iter().map(|it| it.pod["spec"]["nodeName"].to_string()).collect()
}

/// Waits for the halt, checks all that shows it, and checks that a new leader keeps it though the evidence has gone.
/// Returns that leader, and the suspect node's name.
async fn await_lasting_halt(world: &World, drains: usize) -> Result<(Running, String)> {
    let receiver = Receiver::start()?;
    let flags = ["--rollouts", "--webhook-format=json", &format!("--webhook-url={}", receiver.url())];
    let first = world.start(&flags).await?;
    let status = await_answer(world, "status -o json", 3, &["\"Halted\""]).await?.json();
    let evidence = &status["rollouts"][0]["halt"]["pods"][0];
    assert!(evidence["workload"] == "Deployment default/web" && evidence["since"].is_string(), "{status}");
    let suspect = evidence["node"].as_str().unwrap().to_owned();
    let repels = |node: &Value| taint(node, SUSPECT).is_some_and(|it| it["effect"] == "NoSchedule");
    world.await_object(&format!("/api/v1/nodes/{suspect}"), "to repel pods", repels).await?;
    assert_eq!(first.metric("davit_rollouts", "Halted").await?, 1.0);
    let halts = || receiver.posts().iter().filter(|post| post.body.contains(r#""stage":"halt""#)).count();
    await_answer(world, "status -o json", 3, &["\"notified\": true"]).await?;
    assert_eq!((halts(), drained(world).len()), (1, drains));

    first.process.signal("KILL")?;
    for pod in world.api.list(PODS).await?.iter().filter(|pod| pod["spec"]["nodeName"] == suspect) {
        world.api.delete_with(&format!("{PODS}/{}", name(pod)), &json!({"gracePeriodSeconds": 0})).await?;
    }
    let stopped = world.kubelets.terminations().len();
    let second = world.start(&flags).await?;
    eventually("the new leader to report the halt", || async {
        ensure!(second.metric("davit_rollouts", "Halted").await? == 1.0);
        ensure!(world.api.list(PODS).await?.iter().filter(|pod| is_serving(pod)).count() == REPLICAS);
        Ok(())
    })
    .await?;
    linger().await;
    await_answer(world, "status", 3, &["Halted", &format!("on {suspect} keeps crashing")]).await?;
    let since_restart = world.kubelets.terminations().split_off(stopped);
    assert!(
        halts() == 1 && since_restart.iter().all(|it| it.pod["spec"]["nodeName"] == suspect),
        "{since_restart:?}"
    );
    Ok((second, suspect))
}

#[tokio::test]
async fn a_group_halts_after_one_machine_and_one_drain_and_a_new_template_takes_the_suspect_away()
-> Result<()> {
    let world = World::rolling("badgroup", 4).await?;
    let machines: Vec<_> = world.nodes.iter().map(|it| it.clone().in_zone(&world.nodes[0].zone)).collect();
    world.cloud.start_group(&machines, &world.api, &world.kubelets);
    spread_app(&world).await?;
    spoil_new_machines(&world);
    edit(&world, |group| group.version = 2);
    let path = create(&world, "workers", json!({"groups": [GROUP], "maxSurge": 4})).await?;
    let (_davit, suspect) = await_lasting_halt(&world, 1).await?;
    assert_eq!(edit(&world, |group| group.peak), 5);
    for node in 0..4 {
        assert!(!is_fenced(&world.node(node).await?));
    }

    edit(&world, |group| group.version = 1);
    await_status(&world, &path, "UpToDate", "").await?;
    let group = edit(&world, |group| group.clone());
    assert!(
        group.desired == 4
            && group.instances.iter().all(|it| it.machine.name != suspect || it.state == "Terminating")
    );
    Ok(())
}

#[tokio::test]
async fn a_managed_deployment_halts_after_one_machine_and_one_drain() -> Result<()> {
    let world = World::rolling("badmanaged", 4).await?;
    let machines = Machines::install(&world, &world.cluster).await?;
    machines.add_template().await?;
    spread_app(&world).await?;
    spoil_new_machines(&world);
    let strategy =
        json!({"rollout": {"strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 4}}}});
    machines.edit("machinedeployments", "workers", json!({"spec": strategy})).await?;
    machines.annotate(json!({"davit.dev/rollout": "managed"})).await?;
    machines.set_version("v1.34.0").await?;
    let (_davit, suspect) = await_lasting_halt(&world, 1).await?;
    assert_eq!(world.api.list("/api/v1/nodes").await?.len(), 5);

    world.kubelets.crash_pods_where(|_, _| false);
    machines.annotate(json!({"davit.dev/soak": " 1S "})).await?;
    await_answer(&world, "resume", 0, &["MachineDeployment badmanaged/workers has halted.", "Resumed"])
        .await?;
    machines.await_rolled("v1.34.0").await?;
    assert!(taint(&world.api.get(&format!("/api/v1/nodes/{suspect}")).await?, SUSPECT).is_none());
    Ok(())
}

#[tokio::test]
async fn a_deployment_that_cluster_api_rolls_halts_after_one_drain_though_every_machine_is_deleted()
-> Result<()> {
    let world = World::rolling("baddrain", 4).await?;
    let machines = Machines::install(&world, &world.cluster).await?;
    spread_app(&world).await?;
    spoil_new_machines(&world);
    machines.annotate(json!({"davit.dev/rollout": "drain"})).await?;
    let hooking = world.start(&["--rollouts"]).await?;
    machines.await_hooked(4).await?;
    hooking.process.signal("TERM")?;
    hooking.await_exit().await?;
    machines.roll_by_hand("v1.34.0").await?;
    await_lasting_halt(&world, 1).await?;
    for node in 0..4 {
        world.node(node).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_rollout_in_place_halts_after_the_canary_and_the_drain_that_exposed_it() -> Result<()> {
    let world = World::rolling("badkernel", 4).await?;
    let fleet = in_place::agents(&world).await?;
    let availability = spread_app(&world).await?;
    world.kubelets.crash_pods_where(|_, boots| boots > 1);
    let spec = json!({"nodeSelector": {}, "inPlace": {"method": "Reboot"}, "after": in_seconds(0), "maxUnavailable": 3});
    create(&world, "kernel", spec).await?;
    let (_davit, suspect) = await_lasting_halt(&world, 2).await?;
    assert_eq!(fleet.reboots(), [(suspect, 1)].into());
    assert!(availability.fewest()["web"] >= REPLICAS / 2, "{:?}", availability.fewest());
    Ok(())
}

#[tokio::test]
async fn davit_reboot_ends_at_a_halt_and_starts_over_only_when_it_is_told_to() -> Result<()> {
    let world = World::rolling("again", 4).await?;
    let fleet = in_place::agents(&world).await?;
    spread_app(&world).await?;
    world.kubelets.crash_pods_where(|_, boots| boots > 1);
    let _davit = world.start(&["--rollouts"]).await?;
    let command = "reboot -l pool=again --soak=1s --yes --wait";
    for words in ["keeps crashing", "pass --again"] {
        await_answer(&world, command, 3, &[words]).await?;
        assert_eq!(fleet.reboots().into_values().collect::<Vec<_>>(), [1]);
    }

    let suspect = fleet.reboots().into_keys().next().unwrap();
    world.kubelets.crash_pods_where(|_, _| false);
    let answer = ask(&world, &format!("{command} --again")).await?;
    assert!(answer.out.ends_with("Rebooted 4 nodes.\n"), "{answer:?}");
    let expected =
        world.nodes.iter().map(|node| (node.name.clone(), if node.name == suspect { 2 } else { 1 }));
    assert_eq!(fleet.reboots(), expected.collect());
    Ok(())
}
