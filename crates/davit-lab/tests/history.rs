//! Backfilled history, read back from the real Prometheus.

use anyhow::{Context, Result};
use davit_lab::{
    Prometheus, fetch,
    history::{ContainerLife, DAY, HOUR, MIB, Monitoring, Owner, PodLife, Usage, WEEK, now},
};

#[tokio::test]
async fn a_backfilled_week_is_read_back_after_restarts() -> Result<()> {
    let now = now();
    let main = ContainerLife::new("main", |_| Usage::new(0.25, 300.0 * MIB));
    let main = main.counter_reset_at(now - 2 * DAY).killed_at(now - DAY);
    let pods = ["web-1-a", "web-1-b"].map(|name| {
        PodLife::new("shop", name, now - WEEK..now)
            .owned_by(Owner::deployment("web", "web-1"))
            .with(main.clone())
    });
    let monitoring = Monitoring::prometheus_stack().with_gap(now - 4 * DAY..now - 4 * DAY + HOUR);
    let mut prometheus = Prometheus::with_history(&["--web.route-prefix=/metrics/"]).await?;
    prometheus.backfill(monitoring.series(&pods)).await?;

    prometheus.stop().await?;
    assert!(fetch(http::Request::get(prometheus.url()).body(String::new())?).await.is_err());
    prometheus.restart(&[]).await?;
    prometheus.compact().await?;

    let value = async |query: &str, at: i64| -> Result<f64> {
        let found = prometheus.ask("query", &[("query", query), ("time", &at.to_string())]).await?;
        let sample = found.first().and_then(|one| one["value"][1].as_str());
        Ok(sample.with_context(|| format!("{query} found nothing"))?.parse()?)
    };
    let cpu = r#"container_cpu_usage_seconds_total{pod="web-1-a",container="main"}"#;
    assert_eq!(value(&format!("rate({cpu}[1h])"), now - 6 * DAY).await?, 0.25);
    assert_eq!(value(&format!("sum(resets({cpu}[8d]))"), now).await?, 1.0);
    assert_eq!(value(&format!("count(count_over_time({cpu}[8d]))"), now).await?, 2.0);
    assert_eq!(value(&format!("sum(count_over_time({cpu}[8d]))"), now).await?, (7.0 * 24.0 - 1.0) * 60.0);
    // The pod's cgroup and the pause container make a careless sum count everything twice.
    assert_eq!(value(r#"sum(container_memory_working_set_bytes{pod="web-1-a"})"#, now).await?, 601.0 * MIB);
    let owned =
        r#"count(kube_pod_owner{owner_name="web-1"}) * count(kube_replicaset_owner{owner_name="web"})"#;
    assert_eq!(value(owned, now).await?, 2.0);
    let killed = r#"count(kube_pod_container_status_last_terminated_reason{reason="OOMKilled"})"#;
    assert_eq!(value(killed, now).await?, 2.0);
    assert!(value(killed, now - DAY - HOUR).await.is_err());
    Ok(())
}

#[tokio::test]
async fn a_second_scraper_stores_every_series_again() -> Result<()> {
    let now = now();
    let pods = [PodLife::new("shop", "report-1-a", now - HOUR..now)
        .owned_by(Owner::cron_job("report", "report-1"))
        .with(ContainerLife::new("main", |_| Usage::new(0.5, MIB)))];
    let first = Monitoring::community_chart().on_docker().with_label("cluster", "east");
    let second = first.second_scraper().without_state_metrics();
    let prometheus = Prometheus::with_history(&[]).await?;
    prometheus.backfill(first.series(&pods).chain(second.series(&pods))).await?;

    let cpu = r#"container_cpu_usage_seconds_total{job="kubernetes-nodes-cadvisor",cluster="east"}"#;
    for (query, count) in [
        (cpu.to_owned(), 6),
        (format!("rate({cpu}[10m]) > 0.49 < 0.51"), 4),
        (r#"container_memory_working_set_bytes{container="POD"}"#.to_owned(), 2),
        (r#"kube_job_owner{job_name="report-1",owner_kind="CronJob",owner_name="report"}"#.to_owned(), 1),
    ] {
        let found = prometheus.ask("query", &[("query", &query), ("time", &now.to_string())]).await?;
        assert_eq!(found.len(), count, "{query}");
    }
    Ok(())
}
