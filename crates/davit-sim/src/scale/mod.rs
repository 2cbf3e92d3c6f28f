//! `cargo xtask bench scale`: the real binary, with all jobs on, against clusters too large for a real server.

mod host;
mod reviews;

use std::{path::Path, time::Duration};

use anyhow::{Context, Result};
use davit_lab::{Cloud, Launch, Machine, eventually, large, notice, sqs::Quirks};
use host::Host;
use jiff::Timestamp;
use reviews::Webhook;
use serde_json::json;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};

const JOBS: [&str; 5] = ["--node-health=replace", "--surge", "--rollouts", "--resize", "--recommend"];
const POD_CHANGES_PER_SECOND: u32 = 100;
/// It takes in one pass of the recommender.
const REST: Duration = Duration::from_secs(60);
const NOTICES: usize = 20;
const REVIEWED_NODES: usize = 20;

/// Measures this davit binary on a cluster of each size: its guard's answers, or else everything else.
pub fn run(davit: &Path, sizes: &[usize], times_reviews: bool) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    sizes.iter().try_for_each(|nodes| runtime.block_on(measure(davit, *nodes, times_reviews)))
}

async fn measure(binary: &Path, nodes: usize, times_reviews: bool) -> Result<()> {
    let (machines, pods) = (large::machines(nodes), nodes * large::PODS_PER_NODE);
    println!("\n{nodes} nodes and {pods} pods");
    let (host, cloud, mut life) = (Host::of(&machines), Cloud::start(0, Quirks::default())?, JoinSet::new());
    let server = host.serve()?;
    life.spawn(host.clone().keep_heartbeats(machines.clone()));
    life.spawn(host.clone().keep_pods_changing(POD_CHANGES_PER_SECOND));
    let context = json!({"name": "c", "context": {"cluster": "c", "namespace": "davit"}});
    let kubeconfig = json!({"current-context": "c", "clusters": [{"name": "c", "cluster": {"server": server.url()}}], "contexts": [context]});
    let webhook = Webhook::new()?;
    let launch = Launch::new(binary, kubeconfig.to_string()).cloud(&cloud).args(JOBS).args(&webhook.flags);
    if times_reviews {
        let _davit = launch.start().await?;
        // This pause lets the work of starting pass.
        sleep(Duration::from_secs(10)).await;
        return webhook.measure(&host, &machines[..REVIEWED_NODES]).await;
    }
    let time_fence = async |machine: &Machine| {
        let sent = Instant::now();
        cloud.send([notice::spot(&machine.instance_id, Timestamp::now())]);
        let fenced = || async { host.lock().fenced_at.get(&machine.name).copied().context("there is none") };
        anyhow::Ok(eventually("a fence", fenced).await? - sent)
    };
    let await_lists = async |wanted: (usize, usize)| {
        eventually("a list of pods", || async {
            (host.lock().pod_lists >= wanted).then_some(()).context("not yet")
        })
        .await
    };

    let (began, davit) = (Instant::now(), launch.spawn()?);
    let mib = |kib: u64| kib as f64 / 1024.0;
    let has_begun = || async { (host.lock().pod_bytes > pods * 2000).then_some(()).context("not yet") };
    eventually("a quarter of the pods to be listed", has_begun).await?;
    let (early, share) = (time_fence(&machines[0]).await?, host.lock().pod_bytes);
    davit.await_ready().await?;
    let (ready, bytes) = (began.elapsed(), host.lock().pod_bytes);
    println!("  Ready in {ready:.1?}, after {} MB of pods at {} bytes each", bytes / 1_000_000, bytes / pods);
    println!(
        "  A notice during that list: fenced in {early:.0?}, with {}% of the pods listed",
        share * 100 / bytes
    );
    host.remove(&machines[0]);

    sleep(Duration::from_secs(10)).await;
    host.lock().writes.clear();
    let before = davit.process.cpu_time()?;
    sleep(REST).await;
    let share = (davit.process.cpu_time()? - before).div_duration_f64(REST) * 100.0;
    println!(
        "  At rest: {share:.1}% of a core and {:.0} MiB; writes in {REST:?}: {:?}",
        mib(davit.process.memory_kib()?),
        host.lock().writes
    );

    let mut times = Vec::new();
    for machine in &machines[1..=NOTICES] {
        times.push(time_fence(machine).await?);
        sleep(Duration::from_millis(300)).await;
        host.remove(machine);
        sleep(Duration::from_millis(300)).await;
    }
    times.sort();
    println!(
        "  One notice, {NOTICES} times: median {:.1?}, slowest {:.1?}",
        times[NOTICES / 2],
        times[NOTICES - 1]
    );

    host.expire_watches();
    await_lists((2, 1)).await?;
    let during = time_fence(&machines[NOTICES + 1]).await?;
    await_lists((2, 2)).await?;
    sleep(Duration::from_secs(3)).await;
    println!("  A notice while every kind is listed again: fenced in {during:.0?}");
    println!("  Peak memory, with that relist: {:.0} MiB", mib(davit.process.peak_memory_kib()?));
    for line in
        davit.process.log().lines().filter(|line| line.contains("WARN") || line.contains("ERROR")).take(5)
    {
        println!("  davit said: {line}");
    }
    Ok(())
}
