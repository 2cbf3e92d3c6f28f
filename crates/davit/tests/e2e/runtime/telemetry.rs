//! Metrics, probes and logs.

use anyhow::{Result, ensure};
use davit_lab::{Fault, eventually};
use serde_json::Value;

use crate::world::{Running, World, linger};

#[tokio::test]
async fn metrics_count_the_work_and_name_no_node_pod_or_instance() -> Result<()> {
    let world = World::new("measured", 3).await?;
    for node in 0..3 {
        world.run(world.app(&format!("measured-web-{node}"), node)).await?;
    }
    let davit = world.start(&[]).await?;
    for node in 0..3 {
        world.reclaim(node);
    }
    for node in 0..3 {
        world.await_event(node, "Drained").await?;
    }

    assert_eq!(davit.metric("davit_queue_messages_total", "").await?, 3.0);
    assert_eq!(davit.metric("davit_leader", "").await?, 1.0);
    for series in davit.metrics().await?.keys() {
        assert!(!series.contains("measured") && !series.contains("i-0"), "{series}");
    }
    Ok(())
}

#[tokio::test]
async fn with_the_api_server_out_of_reach_davit_is_alive_and_says_why_it_is_not_ready() -> Result<()> {
    let world = World::new("probes", 0).await?;
    world.proxy.inject(|_| Some(Fault::Refuse(503)));
    let davit = Running::spawn(&world.launch())?;
    davit.await_unready("refused by the fault proxy").await?;
    assert_eq!(davit.probe("/healthz").await?.status(), 200);

    world.proxy.heal();
    davit.await_ready().await
}

#[tokio::test]
async fn json_logs_give_each_line_its_level_and_hold_no_secret() -> Result<()> {
    let world = World::new("json-logs", 1).await?;
    let launch = world.launch().arg("--json-logging").arg("--log-level=debug");
    let davit = Running::start(&launch).await?;
    let garbage = world.cloud.queue().send(jiff::Timestamp::now(), "not\nJSON");
    world.reclaim(0);
    world.await_event(0, "Drained").await?;
    world.await_empty_queue().await?;
    davit.process.signal("TERM")?;
    davit.await_exit().await?;

    let log = davit.process.log();
    let lines: Vec<Value> = log.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    let has = |level: &str, word: &str| {
        lines.iter().any(|line| line["level"] == level && line.to_string().contains(word))
    };
    assert!(has("INFO", "json-logs-0") && has("WARN", &garbage));
    assert!(!has("ERROR", ""));
    let kubeconfig: Value = launch.kubeconfig.parse()?;
    assert!(!log.contains(kubeconfig["users"][0]["user"]["token"].as_str().unwrap()));
    assert!(!log.contains(&launch.environment["AWS_SECRET_ACCESS_KEY"]));
    Ok(())
}

#[tokio::test]
async fn the_log_level_hides_what_is_below_it() -> Result<()> {
    let world = World::new("text-logs", 1).await?;
    let davit = world.start(&["--log-level=WARN"]).await?;
    let garbage = world.cloud.queue().send(jiff::Timestamp::now(), "not JSON");
    world.reclaim(0);
    world.await_phase(0, "Drained").await?;
    world.await_empty_queue().await?;

    let log = davit.process.log();
    assert!(log.contains(&garbage) && !log.contains(" INFO "), "{log}");
    Ok(())
}

/// A run sees only one of the two answers. To test the other, run this on a Kubernetes from before 1.33.
#[tokio::test]
async fn resizing_is_reported_missing_only_where_the_cluster_lacks_it() -> Result<()> {
    let world = World::resizing("lacking", 1).await?;
    let version = world.api.get("/version").await?;
    let minor: u32 = version["minor"].as_str().unwrap_or_default().trim_end_matches('+').parse()?;
    let davit = world.start(&["--resize", "--vpa-object-namespace=lacking"]).await?;
    let sentence = "This cluster has no pods/resize";
    if minor < 33 {
        return davit.await_log(sentence).await;
    }
    eventually("discovery", || async {
        ensure!(!world.proxy.calls(|call| call.path == "/api/v1" && call.succeeded()).is_empty(), "not yet");
        Ok(())
    })
    .await?;
    linger().await;
    assert!(!davit.process.log().contains(sentence));
    Ok(())
}
