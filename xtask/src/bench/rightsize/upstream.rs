//! The advice that the Vertical Pod Autoscaler's method gives from Prometheus, with its default flags.
//!
//! The queries are those of its history provider, and the arithmetic is davit-core's with nothing added:
//! <https://github.com/kubernetes/autoscaler/blob/master/vertical-pod-autoscaler/pkg/recommender/input/history/history_provider.go>

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use davit_core::{
    cluster::Amounts,
    jobs::vpa::{Aggregate, RecommendSettings, Snapshot, Terms, Vpa, recommend},
    kernel::Quantity,
};
use davit_lab::{
    Prometheus,
    history::{DAY, Seconds, Usage},
    object::items,
};
use jiff::Timestamp;
use serde_json::Value;

const HISTORY_LENGTH: Seconds = 8 * DAY;
const RESOLUTION: &str = "1h";
/// Upstream's selector, once its flags name the job and the labels that kube-prometheus-stack has.
const SELECTOR: &str = r#"job="kubelet", pod=~".+", container!="POD", container!="""#;

type Readings = BTreeMap<Seconds, f64>;

/// The target of each pod, by its name. Every pod must have one container, and be its workload's only one.
pub async fn advise(prometheus: &Prometheus, end: Seconds) -> Result<BTreeMap<String, Usage>> {
    let cpu = format!("rate(container_cpu_usage_seconds_total{{{SELECTOR}}}[{RESOLUTION}])");
    let cpu = read(prometheus, &cpu, end).await?;
    let memory = read(prometheus, &format!("container_memory_working_set_bytes{{{SELECTOR}}}"), end).await?;
    let advise = |(pod, cores): (String, Readings)| {
        let bytes = memory.get(&pod).with_context(|| format!("{pod} has no memory readings"))?;
        Ok((pod, target(&cores, bytes, Timestamp::from_second(end)?)?))
    };
    cpu.into_iter().map(advise).collect()
}

async fn read(prometheus: &Prometheus, query: &str, end: Seconds) -> Result<BTreeMap<String, Readings>> {
    let (start, end) = ((end - HISTORY_LENGTH).to_string(), end.to_string());
    let parameters = [("query", query), ("start", &start), ("end", &end), ("step", RESOLUTION)];
    let reading = |pair: &Value| Some((pair[0].as_i64()?, pair[1].as_str()?.parse().ok()?));
    let series = |series: &Value| {
        let readings = items(&series["values"]).iter().map(reading).collect::<Option<_>>()?;
        Some((series["metric"]["pod"].as_str()?.to_owned(), readings))
    };
    let all = prometheus.ask("query_range", &parameters).await?;
    all.iter().map(series).collect::<Option<_>>().context("Prometheus gave a series of an unknown form")
}

fn target(cores: &Readings, bytes: &Readings, stamp: Timestamp) -> Result<Usage> {
    let (settings, vpa) = (RecommendSettings { covers_peaks: false, ..Default::default() }, Vpa::default());
    let terms = Terms { settings: &settings, policy: vpa.policy("main"), stamp };
    let mut aggregate = Aggregate::load(&settings, &Snapshot::default());
    let quantity = |amount: f64| Quantity::from_millis((amount * 1000.0) as i128);
    // A sample has both resources, which leaves out the one memory reading that precedes the first rate.
    for (at, cores) in cores {
        let bytes = bytes.get(at).context("an hour has no memory reading")?;
        let usage = Amounts { cpu: quantity(*cores), memory: quantity(*bytes) };
        aggregate.sample(&"pod".into(), Timestamp::from_second(*at)?, usage, terms);
    }
    let all = recommend(&settings, &vpa, &[("main".into(), aggregate)].into());
    let target = all.first().context("there is no recommendation")?.target;
    Ok(Usage::new(target.cpu.millis() as f64 / 1000.0, target.memory.millis() as f64 / 1000.0))
}
