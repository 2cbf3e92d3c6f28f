//! Auto Scaling's lifecycle hooks, and the managed tag.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use davit_lab::{
    Machine, eventually,
    fleet::HOOK,
    notice::{self, Transition},
    object::{is_cordoned, is_fenced},
};
use jiff::{SignedDuration, Timestamp};

use crate::world::{World, linger, time};

fn hold(world: &World, machine: &Machine, transition: Transition) -> String {
    let (id, now) = (&machine.instance_id, Timestamp::now());
    let token = world.cloud.fleet().hold(id, now);
    world.cloud.send([notice::lifecycle_hook(id, now, transition, &token)]);
    token
}

fn completion(world: &World, token: &str) -> Option<Timestamp> {
    world.cloud.fleet().actions[token].completed_at
}

async fn await_completion(world: &World, token: &str) -> Result<Timestamp> {
    eventually("the hook to be completed", || async { completion(world, token).context("it is not") }).await
}

async fn await_heartbeats(world: &World, token: &str, more: usize) -> Result<()> {
    let beats = || world.cloud.fleet().actions[token].heartbeats;
    let wanted = beats() + more;
    eventually("heartbeats", || async {
        ensure!(beats() >= wanted, "{} of {wanted}", beats());
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_hook_is_kept_alive_and_completed_after_its_delay_across_a_restart_with_an_empty_queue()
-> Result<()> {
    let world = World::new("hook", 1).await?;
    world.run_guarded(world.app("db", 0)).await?;
    let flags =
        ["--heartbeat-interval=1s", "--complete-lifecycle-action-delay-seconds=2", "--leader-elect=false"];
    let first = world.start(&flags).await?;
    let token = hold(&world, &world.nodes[0], Transition::Terminate);
    assert_eq!(world.await_blocked(0, 1).await?["spec"]["cause"], "ScaleIn");
    world.await_empty_queue().await?;
    await_heartbeats(&world, &token, 1).await?;
    drop(first);

    let _second = world.start(&flags).await?;
    await_heartbeats(&world, &token, 2).await?;
    assert!(completion(&world, &token).is_none() && world.is_spared("db").await);
    world.relax_pdb("db").await?;
    let completed_at = await_completion(&world, &token).await?;
    let record =
        world.await_record(0, "to be released", |record| record["status"]["releasedAt"].is_string()).await?;
    assert!(completed_at >= time(&record["status"]["drainedAt"]) + SignedDuration::from_secs(2));
    assert!(is_fenced(&world.node(0).await?));
    Ok(())
}

#[tokio::test]
async fn hooks_work_under_the_small_iam_policy_and_davit_says_what_it_lacks() -> Result<()> {
    let world = World::new("small-iam", 1).await?;
    let denied = ["RecordLifecycleActionHeartbeat", "DescribeLifecycleHooks"];
    world.cloud.fleet().errors.extend(denied.map(|action| (action, "AccessDenied")));
    world.run_guarded(world.app("db", 0)).await?;
    let davit = world.start(&["--heartbeat-interval=1s", "--hook-timeout-overrides-pdbs"]).await?;
    let token = hold(&world, &world.nodes[0], Transition::Terminate);
    eventually("both permissions to be named", || async {
        let log = davit.process.log_tail(100);
        ensure!(
            denied.iter().all(|action| log.contains(&format!("AWS denies autoscaling:{action}"))),
            "{log}"
        );
        Ok(())
    })
    .await?;
    linger().await;
    davit.await_ready().await?;
    assert_eq!(davit.process.log_tail(100).matches("Until then").count(), 2, "each is said once");
    world.relax_pdb("db").await?;
    await_completion(&world, &token).await.map(drop)
}

#[tokio::test]
async fn a_hooks_time_out_overrides_a_pdb_when_asked_to() -> Result<()> {
    let world = World::new("hook-deadline", 1).await?;
    world.cloud.fleet().hook_timeout = Duration::from_secs(30);
    world.run_guarded(world.app("db", 0)).await?;
    let _davit = world.start(&["--hook-timeout-overrides-pdbs"]).await?;
    let token = hold(&world, &world.nodes[0], Transition::Terminate);
    await_completion(&world, &token).await?;
    let spec = &world.await_phase(0, "Drained").await?["spec"];
    assert_eq!(time(&spec["deadline"]).duration_since(time(&spec["notice"]["time"])).as_secs(), 30);
    assert!(!world.is_spared("db").await);
    Ok(())
}

#[tokio::test]
async fn a_launch_waits_for_its_node_and_reopens_one_that_returns_from_a_warm_pool() -> Result<()> {
    let world = World::new("launch", 1).await?;
    let _davit = world.start(&[]).await?;
    let joining = Machine::new(world.name, 1);
    let launch = hold(&world, &joining, Transition::Launch);
    await_completion(&world, &hold(&world, &world.nodes[0], Transition::TerminateToWarmPool)).await?;
    linger().await;
    assert_eq!(completion(&world, &launch), None);
    world.kubelets.boot(&[joining]).await?;
    await_completion(&world, &launch).await?;

    assert!(is_fenced(&world.node(0).await?));
    await_completion(&world, &hold(&world, &world.nodes[0], Transition::Launch)).await?;
    world.await_node(0, "to be open", |node| !is_cordoned(node)).await?;
    world.await_empty_queue().await
}

#[tokio::test]
async fn a_hook_with_no_node_is_completed_only_if_it_is_ours_and_that_is_allowed() -> Result<()> {
    let world = World::new("no-node", 0).await?;
    let [ours, theirs] = [0, 1].map(|number| Machine::new(world.name, number));
    world.cloud.launch(&[ours.clone(), theirs.clone()]);
    world.cloud.fleet().untagged.insert(theirs.instance_id.clone());
    let unasked = world.start(&["--leader-elect=false"]).await?;
    let [ours, theirs] = [ours, theirs].map(|machine| hold(&world, &machine, Transition::LaunchToWarmPool));
    linger().await;
    assert_eq!(completion(&world, &ours), None);
    drop(unasked);

    let _davit = world.start(&["--leader-elect=false", "--delete-sqs-msg-if-node-not-found"]).await?;
    await_completion(&world, &ours).await?;
    linger().await;
    assert_eq!(completion(&world, &theirs), None);
    Ok(())
}

#[tokio::test]
async fn the_tag_check_spares_untagged_instances_and_an_ec2_outage_stops_no_spot_drain() -> Result<()> {
    let world = World::new("tags", 5).await?;
    world.cloud.launch(&world.nodes);
    world.cloud.fleet().untagged.insert(world.nodes[3].instance_id.clone());
    let _davit = world.start(&["--check-tag-before-draining"]).await?;
    world.cloud.send(world.nodes[..4].iter().map(|node| notice::spot(&node.instance_id, Timestamp::now())));
    for node in 0..3 {
        world.await_phase(node, "Drained").await?;
    }
    world.await_empty_queue().await?;
    assert!(world.records(3).await?.is_empty());
    let calls = world.cloud.calls()["DescribeInstances"];
    assert!(calls < 4, "{calls} calls for four instances, at two to a page");

    world.cloud.send([notice::rebalance(&world.nodes[0].instance_id, Timestamp::now())]);
    world.await_empty_queue().await?;
    assert_eq!((world.records(0).await?.len(), world.cloud.calls()["DescribeInstances"]), (2, calls));

    world.cloud.fleet().errors.insert("DescribeInstances", "Unavailable");
    world.reclaim(4);
    world.await_phase(4, "Drained").await.map(drop)
}

#[tokio::test]
async fn another_tools_hook_is_left_to_it_and_a_throttled_account_is_called_slowly() -> Result<()> {
    let world = World::new("throttled", 12).await?;
    world.cloud.fleet().other_hooks.push("backup");
    let _davit = world.start(&[]).await?;
    let (id, now) = (&world.nodes[0].instance_id, Timestamp::now());
    let theirs = world.cloud.fleet().hold(id, now);
    world
        .cloud
        .send([notice::lifecycle_hook(id, now, Transition::Terminate, &theirs).replace(HOOK, "backup")]);
    world.await_message(0, "The hook backup is left to its own tool").await?;
    assert!(!world.cloud.calls().contains_key("CompleteLifecycleAction"));

    let calls = || {
        world
            .cloud
            .calls()
            .into_iter()
            .filter(|(name, _)| name.contains("Lifecycle"))
            .map(|(_, count)| count)
            .sum::<usize>()
    };
    world.cloud.fleet().is_throttled = true;
    let tokens: Vec<_> =
        world.nodes[1..].iter().map(|machine| hold(&world, machine, Transition::Terminate)).collect();
    world.await_phase(11, "Drained").await?;
    linger().await;
    let (before, began) = (calls(), std::time::Instant::now());
    linger().await;
    assert!(calls() - before <= 2 * began.elapsed().as_secs() as usize, "{} calls", calls() - before);
    world.cloud.fleet().is_throttled = false;
    for token in &tokens {
        await_completion(&world, token).await?;
    }
    Ok(())
}
