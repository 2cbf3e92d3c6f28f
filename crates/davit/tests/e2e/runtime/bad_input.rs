//! Bad messages, and an installation with a piece missing.

use anyhow::{Result, ensure};
use davit_lab::{Scratch, eventually, install_crds, notice, sqs::Outage};
use serde_json::{Value, json};

use crate::world::{Running, World, binary, in_seconds, linger};

/// The advice must be in the readiness probe and in the log.
async fn await_report(davit: &Running, advice: &str) -> Result<()> {
    davit.await_unready(advice).await?;
    assert_eq!(davit.probe("/healthz").await?.status(), 200, "a restart would cure nothing");
    eventually("the log to say it too", || async {
        ensure!(davit.process.log().contains(advice), "it does not");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn malformed_and_foreign_messages_are_counted_logged_and_deleted() -> Result<()> {
    let world = World::new("garbage", 1).await?;
    let davit = world.start(&[]).await?;
    let spot = notice::spot(&world.nodes[0].instance_id, in_seconds(0));
    let bodies = [
        "not JSON \u{1b}[2J".to_owned(),
        spot[..spot.len() / 2].to_owned(),
        spot.replace(&world.nodes[0].instance_id, "nobody"),
        "[".repeat(100_000),
        json!({"source": "aws.s3", "detail-type": "Object Created", "detail": {}}).to_string(),
    ];
    let ids = bodies.map(|body| world.cloud.queue().send(in_seconds(0), body));
    world.await_empty_queue().await?;

    let count = |reading| davit.metric("davit_queue_messages_total", reading);
    assert!(count("malformed").await? >= 3.0 && count("foreign").await? >= 1.0);
    assert_eq!(count("malformed").await? + count("foreign").await?, 5.0);
    let log = davit.process.log();
    assert!(ids.iter().all(|id| log.contains(id)) && !log.contains("\u{1b}[2J"));
    assert!(world.records(0).await?.is_empty());
    world.reclaim(0);
    world.await_phase(0, "Drained").await.map(drop)
}

#[tokio::test]
async fn a_missing_crd_is_reported_with_the_command_that_installs_it() -> Result<()> {
    let world = World::alone("no-crd", 0).await?;
    let davit = Running::spawn(&world.launch())?;
    await_report(&davit, "davit crds | kubectl apply").await?;
    install_crds(&world.cluster, binary()).await?;
    davit.await_ready().await
}

#[tokio::test]
async fn a_missing_permission_is_reported_and_heals_without_a_restart() -> Result<()> {
    let world = World::new("no-permission", 1).await?;
    world.run(world.app("web", 0)).await?;
    for (resource, work) in [("poddisruptionbudgets", false), ("pods/eviction", true)] {
        let (role, rules) = withdraw(&world, resource).await?;
        let davit = Running::spawn(&world.launch().arg("--leader-elect=false"))?;
        if work {
            world.drain_by_hand(0).await?;
        }
        await_report(&davit, "grant it in davit's RBAC role").await?;
        await_report(&davit, resource).await?;
        world.api.merge(&role, &json!({"rules": rules})).await?;
        if work {
            world.await_phase(0, "Drained").await?;
        }
        davit.await_ready().await?;
    }
    Ok(())
}

/// Takes one resource out of davit's ClusterRole. Returns the role's path and its former rules.
async fn withdraw(world: &World, resource: &str) -> Result<(String, Value)> {
    let rbac = "/apis/rbac.authorization.k8s.io/v1";
    let bindings = world.api.list(&format!("{rbac}/clusterrolebindings")).await?;
    let binding = bindings.iter().find(|binding| binding["subjects"][0]["namespace"] == world.name).unwrap();
    let role = format!("{rbac}/clusterroles/{}", binding["roleRef"]["name"].as_str().unwrap());
    let rules = world.api.get(&role).await?["rules"].take();
    let fewer = rules.to_string().replace(&format!("\"{resource}\""), "\"nothing\"");
    world.api.merge(&role, &json!({"rules": fewer.parse::<Value>()?})).await?;
    // The authorizer learns of the change through a watch.
    linger().await;
    Ok((role, rules))
}

#[tokio::test]
async fn a_missing_or_forbidden_queue_is_reported_and_heals_without_a_restart() -> Result<()> {
    let world = World::new("no-queue", 1).await?;
    world.cloud.queue().outage = Some(Outage::Missing);
    let davit = Running::spawn(&world.launch())?;
    await_report(&davit, "--queue-url").await?;
    world.cloud.queue().outage = Some(Outage::Denied);
    await_report(&davit, "sqs:ReceiveMessage").await?;

    world.cloud.queue().outage = None;
    world.reclaim(0);
    world.await_phase(0, "Drained").await?;
    davit.await_ready().await
}

#[tokio::test]
async fn missing_credentials_are_reported_and_heal_without_a_restart() -> Result<()> {
    let world = World::new("no-credentials", 1).await?;
    let scratch = Scratch::new()?;
    let mut launch = world.launch();
    launch.environment.retain(|key, _| !key.contains("ACCESS_KEY"));
    let file = scratch.path().join("credentials").display().to_string();
    launch.environment.insert("AWS_SHARED_CREDENTIALS_FILE".into(), file);
    let davit = Running::spawn(&launch)?;
    await_report(&davit, "credentials").await?;

    scratch.write("credentials", "[default]\naws_access_key_id = lab\naws_secret_access_key = lab\n")?;
    world.reclaim(0);
    world.await_phase(0, "Drained").await?;
    davit.await_ready().await
}
