//! `cargo xtask bench reaction`: the time to fence one node, behind other clusters' notices and across a change of
//! leader.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use davit_lab::{
    Api, Change, Cloud, Cluster, ClusterOptions, KubeletOptions, Kubelets, Launch, Machine, PATIENCE,
    eventually, follow, install_crds, install_rbac, notice,
    object::{is_fenced, name},
    sqs::Quirks,
};
use futures::StreamExt;
use jiff::Timestamp;
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::cargo::DavitBinary;

const ROUNDS: usize = 5;
const FOREIGN_NOTICES: usize = 1000;

pub async fn run(davit: DavitBinary) -> Result<()> {
    let binary = davit.or_build_in("release")?;
    let cluster = Cluster::start(ClusterOptions::default()).await?;
    install_crds(&cluster, &binary).await?;
    let (api, cloud) = (cluster.api()?, Cloud::start(0, Quirks::default())?);
    let machines = Machine::pool("spot", 4 * ROUNDS);
    let kubelets = Kubelets::spawn(&api, KubeletOptions::default());
    kubelets.boot(&machines).await?;
    let token = install_rbac(&cluster, "davit").await?;
    let launch = Launch::new(&binary, cluster.kubeconfig_text(&cluster.url(), &token, "davit")).cloud(&cloud);
    let mut leader = launch.start().await?;
    eventually("a leader", || async {
        ensure!(leader.metric("davit_leader", "").await? == 1.0, "it stands by");
        Ok(())
    })
    .await?;

    println!(
        "{:52}{:>10}{:>10}",
        format!("Until a node is fenced, in {ROUNDS} rounds, from"),
        "median",
        "slowest"
    );
    let mut rounds = machines.chunks(ROUNDS);
    for (title, foreign) in [("A notice", 0), ("A notice behind 1,000 for other clusters", FOREIGN_NOTICES)] {
        let mut times = Vec::new();
        for machine in rounds.next().unwrap_or_default() {
            let others = Machine::pool(&format!("not-{}", machine.name), foreign);
            let notices = others
                .iter()
                .chain([machine])
                .map(|machine| notice::spot(&machine.instance_id, Timestamp::now()));
            let notices: Vec<_> = notices.collect();
            let send = async {
                cloud.send(notices);
                Ok(())
            };
            times.push(time_fence(&api, machine, send).await?);
        }
        print_row(title, times);
    }
    for (title, signal) in [
        ("SIGTERM to the leader, and a new record", "TERM"),
        ("SIGKILL to the leader, and a new record", "KILL"),
    ] {
        let mut times = Vec::new();
        for machine in rounds.next().unwrap_or_default() {
            let standby = launch.start().await?;
            let stop = async {
                leader.process.signal(signal)?;
                // The record is written only once the leader has gone, or the leader might do the fencing itself.
                while leader.process.exit_status().is_none() {
                    sleep(Duration::from_millis(2)).await;
                }
                let spec = json!({"nodeName": machine.name, "cause": "Manual"});
                api.create(&json!({"apiVersion": "davit.dev/v1alpha1", "kind": "NodeDisruption", "metadata": {"name": machine.name}, "spec": spec})).await?;
                Ok(())
            };
            times.push(time_fence(&api, machine, stop).await?);
            leader = standby;
        }
        print_row(title, times);
    }
    Ok(())
}

/// From the start of `cause` until a watch shows the fence.
async fn time_fence(
    api: &Api,
    machine: &Machine,
    cause: impl Future<Output = Result<()>>,
) -> Result<Duration> {
    let mut nodes = follow(api, "/api/v1/nodes");
    // This pause lets the watch open, and the last round's load pass.
    let _ = timeout(Duration::from_secs(1), async { while nodes.next().await.is_some() {} }).await;
    let began = Instant::now();
    let fenced = async {
        cause.await?;
        while !matches!(nodes.next().await, Some(Change::Applied(node)) if name(&node) == machine.name && is_fenced(&node))
        {
        }
        Ok(began.elapsed())
    };
    timeout(PATIENCE, fenced).await.context("the node was not fenced")?
}

fn print_row(title: &str, mut times: Vec<Duration>) {
    times.sort();
    let [median, slowest] = [ROUNDS / 2, ROUNDS - 1].map(|index| format!("{} ms", times[index].as_millis()));
    println!("{title:52}{median:>10}{slowest:>10}");
}
