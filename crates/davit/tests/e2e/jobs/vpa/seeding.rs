//! The recommender's first history, from a real Prometheus.

use davit_core::{
    cluster::{Amounts, Resource},
    jobs::vpa::{Aggregate, RecommendSettings, Snapshot, Terms, Vpa, recommend},
    kernel::Quantity,
};
use davit_lab::{
    Prometheus,
    history::{MIB, Monitoring, PodLife, Seconds, Shape, Trace, Usage, WEEK, now},
};
use jiff::Timestamp;

use super::{
    recommender::{checkpoints, holds},
    *,
};
use crate::commands::ask;

/// The target, in millicores and bytes, of a recommender that has sampled the trace each minute for a week.
fn target_when_live(trace: Trace, now: Seconds) -> Result<[f64; 2]> {
    let (settings, vpa) = (RecommendSettings::default(), Vpa::default());
    let mut aggregate = Aggregate::load(&settings, &Snapshot::default());
    for second in (now - WEEK..now).step_by(60) {
        let (Usage { cores, bytes }, at) = (trace.at(second), Timestamp::from_second(second)?);
        let [cpu, memory] = [cores, bytes].map(|it| Quantity::from_millis((it * 1000.0) as i128));
        aggregate.sample(
            &"pod".into(),
            at,
            Amounts { cpu, memory },
            Terms { settings: &settings, policy: vpa.policy(""), stamp: at },
        );
    }
    let target = recommend(&settings, &vpa, &[("main".into(), aggregate)].into())[0].target;
    Ok(Resource::ALL.map(|it| target[it].in_units_of(it.unit()) as f64))
}

#[tokio::test]
async fn nothing_shrinks_until_prometheus_is_back_and_then_the_targets_are_those_of_a_live_week() -> Result<()>
{
    let (world, mut prometheus) = tokio::try_join!(world("seeded", 1), Prometheus::with_history(&[]))?;
    let deploy = async |name| App::deploy(&world, world.app(name, 0).sized(4000), 1, "InPlace").await;
    let apps = futures::future::try_join_all(Shape::ALL.map(|shape| deploy(shape.name()))).await?;
    let (fresh, now) = (deploy("fresh").await?, now());
    let traces = Shape::ALL.map(|shape| Trace::new(shape, 1, now).sized(Usage::new(0.8, 600.0 * MIB)));
    let mut lives = Vec::new();
    for (app, trace) in apps.iter().zip(traces) {
        let pod = app.await_pods("to run", |_| true).await?.remove(0);
        lives.push(PodLife::of(&pod, now - WEEK..now)?.with(trace.container("main")));
        sizing::report(&world.api, &pod, 10, 1 << 20).await?;
    }
    prometheus.backfill(Monitoring::prometheus_stack().series(&lives)).await?;
    prometheus.stop().await?;

    let sizing = Sizing::install(&world.cluster, world.name).await?;
    let flags = format!("--recommend --storage=prometheus --prometheus-address={}", prometheus.url());
    let recommender = start_sizing(&world, &sizing, &flags).await?;
    // Every pod is old enough to be due, so only its VPA's history can hold it.
    let _resizer = start(&world, &["--in-recommendation-bounds-eviction-lifetime-threshold=0"]).await?;
    apps[0].await_vpa("to wait for its history", |vpa| holds(vpa, "FetchingHistory")).await?;
    linger().await;
    assert!(world.api.list(&checkpoints(&world)).await?.is_empty());
    assert_eq!(recommender.metric("davit_vpas_awaiting_history", "").await?, 5.0);
    for app in &apps {
        app.await_size(4000).await?;
    }

    prometheus.restart(&[]).await?;
    let advice =
        ask(&world, &format!("rightsize -n seeded -o json --prometheus-address {}", prometheus.url()))
            .await?
            .json();
    let stored = async || anyhow::Ok(ask(&world, "rightsize -n seeded -o json").await?.json());
    let target_in = |report: &Value, name: &str| {
        let row = report["containers"].as_array()?.iter().find(|row| row["workload"] == name)?;
        row["targetMillicores"].as_u64().zip(row["targetBytes"].as_u64())
    };
    for (app, trace) in apps.iter().zip(traces) {
        let is_seeded = |vpa: &Value| holds(vpa, "RecommendationProvided") && !holds(vpa, "FetchingHistory");
        let (millicores, bytes) = sizing::target(&app.await_vpa("to have its history", is_seeded).await?)?;
        for (seeded, live) in [millicores, bytes].into_iter().zip(target_when_live(trace, now)?) {
            assert!((seeded as f64 / live - 1.0).abs() <= 0.05, "{}: {seeded} and {live}", app.name);
        }
        assert_eq!(target_in(&advice, &app.name), Some((millicores, bytes)));
        app.await_size(millicores).await?;
    }
    assert_eq!(target_in(&stored().await?, "daily"), target_in(&advice, "daily"));

    // Prometheus has nothing for this one, so it starts from the metrics API.
    let vpa = fresh.use_until((500, 5e8 as u64), (587, 587_804_717)).await?;
    linger().await;
    assert!(holds(&vpa, "LowConfidence") && target_in(&stored().await?, "fresh").is_none());
    fresh.await_size(4000).await.map(drop)
}
