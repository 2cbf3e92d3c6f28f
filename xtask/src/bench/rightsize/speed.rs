//! Times a report on a whole cluster, beside the same queries sent with no davit.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use davit_lab::{
    Recorder, Rightsize, Workload,
    history::{DAY, MIB, Monitoring, Owner, PodLife, Seconds, Shape, Trace, Usage, now},
    object::name,
};
use serde_json::{Value, json};

use super::stage::{Stage, workload_of};

const WORKLOADS_PER_NAMESPACE: usize = 25;
const SIDECAR: Usage = Usage::new(0.05, 60.0 * MIB);
/// The characters of the names that Kubernetes generates.
const NAME_CHARACTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";

#[derive(clap::Args)]
pub struct Size {
    /// How many workloads to time the report on. Each runs one pod of two containers
    #[arg(long, value_name = "N", default_value_t = 500, value_parser = clap::value_parser!(u16).range(1..))]
    workloads: u16,
    /// How many days of history they have
    #[arg(long, value_name = "N", default_value_t = 14, value_parser = clap::value_parser!(u16).range(2..=360))]
    days: u16,
    /// How often to time davit and the bare queries, in turn
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
}

pub async fn run(binary: &Path, stage: &mut Stage, size: &Size) -> Result<()> {
    let containers = 2 * usize::from(size.workloads);
    let samples = fill(stage, size).await?;
    let (url, length) = (stage.prometheus.url(), format!("--history-length={}d", size.days));
    let report = async |url: &str| {
        let run = Rightsize::run(binary, &stage.cluster, url, &["-A", &length, "-o", "json"]).await?;
        let has_advice = |row: &&Value| row["targetMillicores"].is_number() && row["targetBytes"].is_number();
        let advised = run.containers()?.iter().filter(has_advice).count();
        ensure!(advised == containers, "davit advised on {advised} of {containers} containers");
        Ok(run)
    };

    // This run is not timed. It also brings the block into the page cache, for both sides alike.
    eprintln!("Recording davit's queries");
    let recorder = Recorder::start(&url)?;
    report(&recorder.url()).await?;
    println!(
        "{containers} containers with {} days of history: {:.1} million samples, in one block on disk",
        size.days,
        samples as f64 / 1e6
    );
    println!("davit sends {} requests, up to {} at a time", recorder.requests(), recorder.concurrency());

    let (mut times, mut floors, mut peak_kib) = (Vec::new(), Vec::new(), 0);
    for round in 1..=size.rounds {
        let (davit, bare) = (report(&url).await?, recorder.replay().await?);
        println!(
            "  Round {round}: davit {:.2} s, bare queries {:.2} s for {:.0} MiB of replies",
            davit.time.as_secs_f64(),
            bare.time.as_secs_f64(),
            bare.bytes as f64 / MIB
        );
        times.push(davit.time);
        floors.push(bare.time);
        peak_kib = peak_kib.max(davit.peak_memory_kib);
    }
    let (time, floor) = (median(times), median(floors));
    judge("Median time, in seconds", time, 60.0);
    judge("Times the bare queries", time / floor, 1.5);
    judge("Peak memory, in MiB", peak_kib as f64 / 1024.0, 100.0);
    Ok(())
}

fn median(mut times: Vec<Duration>) -> f64 {
    times.sort();
    times[times.len() / 2].as_secs_f64()
}

fn judge(what: &str, figure: f64, aim: f64) {
    let verdict = if figure <= aim { "within" } else { "MISSES" };
    println!("{what:24}{figure:7.2}, {verdict} the aim of {aim}");
}

/// Creates the workloads and their history, and returns how many samples that has.
async fn fill(stage: &mut Stage, size: &Size) -> Result<usize> {
    eprintln!("Creating {} workloads", size.workloads);
    let pods = stage.deploy((0..size.workloads.into()).map(workload).collect()).await?;
    eprintln!("Backfilling {} days of scrapes, one a minute", size.days);
    let (end, mut lives, mut samples) = (now(), Vec::new(), 0);
    for (seed, pod) in pods.iter().enumerate() {
        lives.extend(generations(pod, seed, end - Seconds::from(size.days) * DAY, end)?);
    }
    let monitoring = Monitoring::prometheus_stack();
    stage.prometheus.backfill(monitoring.series(&lives).inspect(|one| samples += one.samples.len())).await?;
    stage.prometheus.compact().await?;
    Ok(samples)
}

/// Every tenth workload is a StatefulSet, and the rest are Deployments.
fn workload(number: usize) -> Value {
    let container = |name: &str, cpu: &str, memory: &str| {
        let resources = json!({"requests": {"cpu": cpu, "memory": memory}});
        json!({"name": name, "image": "lab.invalid/app", "resources": resources})
    };
    let namespace = format!("team-{}", number / WORKLOADS_PER_NAMESPACE);
    let workload = Workload::new(&namespace, &format!("app-{number}"))
        .with("containers", json!([container("main", "2", "2Gi"), container("proxy", "100m", "128Mi")]));
    if number % 10 == 9 { workload.stateful_set(1) } else { workload.deployment(1) }
}

/// The running pod, and the two that rollouts have replaced. One rollout falls in each half of the history.
fn generations(pod: &Value, seed: usize, start: Seconds, end: Seconds) -> Result<[PodLife; 3]> {
    let (mut random, middle) = (fastrand::Rng::with_seed(seed as u64), start.midpoint(end));
    let (first, second) = (random.i64(start..middle), random.i64(middle..end));
    let namespace = pod["metadata"]["namespace"].as_str().context("a pod has no namespace")?;
    let mut gone = |span| {
        let app = workload_of(pod);
        if pod["metadata"]["ownerReferences"][0]["kind"] == "StatefulSet" {
            return PodLife::new(namespace, name(pod), span).owned_by(Owner::new("StatefulSet", app));
        }
        let replica_set = format!("{app}-{}", generated_name(&mut random, 10));
        let name = format!("{replica_set}-{}", generated_name(&mut random, 5));
        PodLife::new(namespace, &name, span).owned_by(Owner::deployment(app, &replica_set))
    };
    let main = Trace::new(Shape::ALL[seed % Shape::ALL.len()], seed as u64, start);
    let proxy = Trace::new(Shape::Steady, !seed as u64, start).sized(SIDECAR);
    let lives = [gone(start..first), gone(first..second), PodLife::of(pod, second..end)?];
    Ok(lives.map(|life| life.with(main.container("main")).with(proxy.container("proxy"))))
}

fn generated_name(random: &mut fastrand::Rng, length: usize) -> String {
    (0..length).map(|_| char::from(NAME_CHARACTERS[random.usize(..NAME_CHARACTERS.len())])).collect()
}
