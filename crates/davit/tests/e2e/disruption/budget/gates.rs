//! Gates, against a real Prometheus.

use anyhow::Result;
use davit_lab::{Prometheus, object::is_fenced};
use serde_json::{Value, json};

use crate::{
    commands::await_answer,
    world::{Running, World, in_seconds, linger, policy},
};

fn errors(count: u32) -> Value {
    json!([{"record": "errors", "expr": format!("vector({count})"), "labels": {"app": "shop"}}])
}

fn gate(query: &str) -> Value {
    json!({"budgets": [{"nodes": "100%"}], "gates": [{"name": "errors", "query": query}]})
}

fn url_flag(prometheus: &Prometheus) -> String {
    format!("--prometheus-url={}", prometheus.url())
}

#[tokio::test]
async fn a_query_holds_a_drain_while_it_returns_a_series_and_never_a_deadline() -> Result<()> {
    let (world, prometheus) = (World::new("gate-query", 3).await?, Prometheus::start(errors(3)).await?);
    prometheus.await_series("errors", 1).await?;
    world.govern(gate("errors{app=~\"s.+\"}\n  > 0 # & more")).await?;
    let davit = world.start(&[&url_flag(&prometheus)]).await?;
    assert_eq!(davit.metric("davit_actions_total", "query_gate").await?, 0.0);
    world.drain_by_hand(0).await?;
    let words = r#"gate "errors" of DisruptionPolicy gate-query, whose query returns errors{app="shop"}"#;
    assert_eq!(world.await_message(0, words).await?["status"]["queue"]["reason"], "Gate");
    assert_eq!(davit.metric("davit_closed_gates", "").await?, 1.0);
    await_answer(&world, "explain gate-query-0", 0, &["starts when the gate opens"]).await?;

    world.reclaim(1);
    let mut forced = world.manual_record(2);
    forced["spec"]["force"] = json!(true);
    forced["spec"]["deadline"] = json!(in_seconds(16));
    world.api.create(&forced).await?;
    world.await_phase(1, "Drained").await?;
    world.await_phase(2, "Drained").await?;
    assert!(!is_fenced(&world.node(0).await?));
    assert!(davit.metric("davit_actions_total", "query_gate").await? > 0.0);

    prometheus.set_rules(errors(0)).await?;
    world.await_phase(0, "Drained").await?;
    assert_eq!(davit.metric("davit_closed_gates", "").await?, 0.0);
    Ok(())
}

#[tokio::test]
async fn alerts_hold_a_drain_as_kureds_flags_say() -> Result<()> {
    let alert = |name: &str, wait: &str| json!({"alert": name, "expr": "vector(1)", "for": wait});
    let rules =
        [("Watchdog", "0s"), ("Disk2Full", "0s"), ("DiskFilling", "1h"), ("DavitQueuedTooLong", "0s")];
    let prometheus = Prometheus::start(json!(rules.map(|(name, wait)| alert(name, wait)))).await?;
    prometheus.await_series("ALERTS", 4).await?;
    let world = World::new("gate-alerts", 2).await?;
    world.govern(json!({"budgets": [{"nodes": 2}]})).await?;
    let start = async |flags: &[&str]| {
        world.start(&[&[url_flag(&prometheus).as_str(), "--leader-elect=false"], flags].concat()).await
    };
    world.drain_by_hand(0).await?;
    for (flags, words) in [
        (&[][..], "closed by Disk2Full, DiskFilling, Watchdog."),
        (&["--alert-firing-only"], "closed by Disk2Full, Watchdog."),
        (&["--alert-filter-regexp=tchdo"], "closed by Disk2Full, DiskFilling."),
        (&[r#"--alert-filter-regexp=^Disk$|^Watchdog$|k\d|"}"#], "closed by DiskFilling."),
        (&["--alert-filter-regexp=(?i)^watch", "--alert-filter-match-only"], "closed by Watchdog."),
        (&["--alert-filter-regexp=[a"], "the alerts gate, whose query fails: Prometheus answered 400"),
    ] {
        let _davit = start(flags).await?;
        world.await_message(0, words).await?;
    }
    assert!(!is_fenced(&world.node(0).await?));

    let davit = start(&["--alert-filter-regexp=Watchdog|Full", "--alert-firing-only"]).await?;
    world.await_phase(0, "Drained").await?;
    drop(davit);
    let _davit = start(&["--alert-gate=false"]).await?;
    world.drain_by_hand(1).await?;
    world.await_phase(1, "Drained").await.map(drop)
}

#[tokio::test]
async fn a_gate_that_cannot_be_answered_holds_by_name_and_tells_no_secret() -> Result<()> {
    let (world, prometheus) = (World::new("gate-errors", 2).await?, Prometheus::start(errors(0)).await?);
    let path = world.govern(gate("errors >")).await?;
    world.drain_by_hand(0).await?;
    let without = world.start(&["--leader-elect=false"]).await?;
    world
        .await_message(0, r#""errors" of DisruptionPolicy gate-errors, which needs davit to run with"#)
        .await?;
    drop(without);

    let flag = url_flag(&prometheus).replace("://", "://me:hunter2@");
    let davit = world.start(&[&flag, "--alert-gate=false", "--log-level=debug"]).await?;
    world.await_message(0, "whose query fails: Prometheus answered 400 Bad Request: ").await?;
    assert_eq!(davit.metric("davit_failing_gates", "").await?, 1.0);
    world.api.merge(&path, &json!({"spec": gate("1 + 1")})).await?;
    world.await_message(0, "the result is a scalar").await?;
    prometheus.process.signal("STOP")?;
    world.api.merge(&path, &json!({"spec": gate("errors > 0")})).await?;
    world.await_message(0, "did not answer within 4 s").await?;
    prometheus.process.signal("KILL")?;
    let record = world.await_message(0, "Prometheus cannot be reached: Connection refused").await?;

    world.reclaim(1);
    world.await_phase(1, "Drained").await?;
    davit.await_ready().await?;
    assert!(!is_fenced(&world.node(0).await?));
    let leases = world.api.list("/apis/coordination.k8s.io/v1/namespaces/gate-errors/leases").await?;
    let told = format!("{record} {} {}", json!(leases), davit.process.log());
    assert!(told.contains("davit.dev/settings") && !told.contains("hunter2"));
    Ok(())
}

#[tokio::test]
async fn a_dry_run_asks_prometheus_and_forecasts_a_drain_only_once_the_gate_opens() -> Result<()> {
    let (world, prometheus) = (World::new("gate-dry", 1).await?, Prometheus::start(errors(1)).await?);
    prometheus.await_series("errors", 1).await?;
    world.govern(gate("errors > 0")).await?;
    world.drain_by_hand(0).await?;
    let launch = world.launch_through(&world.proxy).arg("--dry-run").arg(url_flag(&prometheus));
    let davit = Running::start(&launch).await?;
    linger().await;
    assert!(!davit.process.log().contains("would fence"));
    prometheus.set_rules(errors(0)).await?;
    davit.await_log("would fence node gate-dry-0").await
}

#[tokio::test]
async fn a_mistaken_gate_or_flag_is_refused_by_name() -> Result<()> {
    let world = World::new("gate-input", 1).await?;
    let one = |name: &str, query: &str| json!({"name": name, "query": query});
    for (gates, words) in [
        (json!([one("a", "up"), one("a", "down")]), "a name of its own"),
        (json!([{"name": "a"}]), "query"),
        (json!([one("a", &"x".repeat(2049))]), "2048"),
        ((0..9).map(|number| one(&number.to_string(), "up")).collect(), "at most 8"),
    ] {
        let spec = json!({"nodeSelector": {"matchLabels": {"pool": world.name}}, "gates": gates});
        let error = format!("{:?}", world.api.create(&policy(world.name, spec)).await.unwrap_err());
        assert!(error.contains(words), "{error}");
    }
    for (flags, words) in [
        (&["--prometheus-url=ftp://me:hunter2@127.0.0.1"][..], "Check --prometheus-url"),
        (&["--alert-firing-only"], "--alert-firing-only needs --prometheus-url"),
        (&["--prometheus-url=http://127.0.0.1", "--prometheus-token-file=none"], "--prometheus-token-file"),
        (&["--prometheus-url=http://127.0.0.1", "--policies=false"], "no work is voluntary"),
    ] {
        let davit = Running::spawn(&world.launch().args(flags.iter().copied()))?;
        assert!(!davit.await_exit().await?.success());
        let log = davit.process.log();
        assert!(log.contains(words) && !log.contains("hunter2"), "{log}");
    }
    Ok(())
}
