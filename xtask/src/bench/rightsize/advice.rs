//! Takes advice from one week of each trace, and scores it on the next.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Context, Result};
use davit_lab::{
    Rightsize, Workload,
    history::{MINUTE, Monitoring, PodLife, Seconds, Shape, Trace, Usage, WEEK, now},
    object::{items, name},
};
use serde_json::Value;

use super::{
    stage::{Stage, workload_of},
    upstream,
};

const NAMESPACE: &str = "traces";

/// The targets, by the name of the workload.
type Advice = BTreeMap<String, Usage>;

pub async fn run(binary: &Path, stage: &Stage, seeds: u16, peer_advice: Option<&Path>) -> Result<()> {
    let cases = || Shape::ALL.into_iter().flat_map(|shape| (0..seeds).map(move |seed| (shape, seed)));
    let workload = |(shape, seed)| Workload::new(NAMESPACE, &workload_name(shape, seed));
    let deployments = cases().map(|case| workload(case).sized(1000).with_memory(1024).deployment(1));
    let pods = stage.deploy(deployments.collect()).await?;

    let end = now();
    let trace = |(shape, seed): (Shape, u16)| Trace::new(shape, seed.into(), end - WEEK);
    let traces: BTreeMap<_, _> = cases().map(|case| (workload_name(case.0, case.1), trace(case))).collect();
    let life = |pod| Ok(PodLife::of(pod, end - WEEK..end)?.with(traces[workload_of(pod)].container("main")));
    let lives = pods.iter().map(life).collect::<Result<Vec<_>>>()?;
    stage.prometheus.backfill(Monitoring::prometheus_stack().series(&lives)).await?;

    let arguments = ["-n", NAMESPACE, "-o", "json"];
    let davit = Rightsize::run(binary, &stage.cluster, &stage.prometheus.url(), &arguments).await?;
    let by_pod = upstream::advise(&stage.prometheus, end).await?;
    let hourly = pods.iter().filter_map(|pod| Some((workload_of(pod).to_owned(), *by_pod.get(name(pod))?)));
    let mut advisers = vec![("davit", read_advice(&davit.containers()?)), ("upstream", hourly.collect())];
    if let Some(path) = peer_advice {
        let report: Value = fs::read_to_string(path)?.parse().context("the peer's advice is not JSON")?;
        advisers.push(("peer", read_advice(items(&report["containers"]))));
    }

    println!(
        "Advice from one week, scored on each minute of the next. Figures are means over {seeds} traces."
    );
    println!("\n{:19}{:<26}Memory", "", "CPU");
    println!(
        "{:19}{:>6}  {:>12}      {:>6}  {:>12}  Traces ever above",
        "", "Waste", "Time above", "Waste", "Time above"
    );
    for shape in Shape::ALL {
        for (adviser, advice) in &advisers {
            let mut scores = [Score::default(); 2];
            for workload in (0..seeds).map(|seed| workload_name(shape, seed)) {
                let target = advice
                    .get(&workload)
                    .with_context(|| format!("{adviser} has no advice for {workload}"))?;
                let next_week = week_of(&traces[&workload], end);
                scores[0].add(target.cores, next_week.iter().map(|used| used.cores));
                scores[1].add(target.bytes, next_week.iter().map(|used| used.bytes));
            }
            let [cpu, memory] = scores;
            println!("{:9}{adviser:10}{cpu}      {memory}  {} of {seeds}", shape.name(), memory.traces_above);
        }
    }
    println!("\nWaste is the share of the target that goes unused.");
    println!(
        "\"upstream\" is the VPA's method and not its binary: its hourly queries, and its arithmetic in davit-core.\n"
    );
    Ok(())
}

fn workload_name(shape: Shape, seed: u16) -> String {
    format!("{}-{seed}", shape.name())
}

fn read_advice(containers: &[Value]) -> Advice {
    let row = |row: &Value| {
        let target = Usage::new(row["targetMillicores"].as_f64()? / 1000.0, row["targetBytes"].as_f64()?);
        Some((row["workload"].as_str()?.to_owned(), target))
    };
    containers.iter().filter_map(row).collect()
}

fn week_of(trace: &Trace, start: Seconds) -> Vec<Usage> {
    (0..WEEK / MINUTE).map(|minute| trace.at(start + minute * MINUTE)).collect()
}

/// How the targets for one resource fared. Every trace has as many minutes, so each counts alike.
#[derive(Clone, Copy, Default)]
struct Score {
    minutes: u32,
    minutes_above: u32,
    /// The sum over all minutes of the share of the target that was unused.
    unused: f64,
    traces_above: u32,
}

impl Score {
    fn add(&mut self, target: f64, usage: impl Iterator<Item = f64>) {
        let before = self.minutes_above;
        for used in usage {
            self.minutes += 1;
            self.minutes_above += u32::from(used > target);
            self.unused += (1.0 - used / target).max(0.0);
        }
        self.traces_above += u32::from(self.minutes_above > before);
    }
}

impl std::fmt::Display for Score {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let percent = |sum: f64| 100.0 * sum / f64::from(self.minutes);
        write!(f, "{:5.1}%  {:11.3}%", percent(self.unused), percent(self.minutes_above.into()))
    }
}
