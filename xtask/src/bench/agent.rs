//! `cargo xtask bench agent`: the time from the poll that sees a notice to the fence, and the agent's peak memory.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use davit_lab::{
    Api, Change, Chart, Cluster, ClusterOptions, KubeletOptions, Kubelets, Launch, Machine, PATIENCE,
    RECORDS, Workload, eventually, follow, install_agent, install_crds, install_rbac,
    metadata::{self, Flavor, Metadata},
    object::{is_fenced, is_serving, name, phase},
};
use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use tokio::time::timeout;

use crate::cargo::DavitBinary;

const NOTICES: usize = 20;
/// With the agent's own pod, this makes the 110 that a kubelet takes by default.
const PODS: usize = 109;

pub async fn run(davit: DavitBinary) -> Result<()> {
    let davit = davit.or_build_in("release")?;
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    println!("{NOTICES} spot notices in turn, the first for a node of {PODS} pods, on {cores} cores\n");
    println!("{:20}{:>24}{:>10}{:>22}", "", "Poll to fence: median", "slowest", "Agent's peak memory");
    for (title, drains) in [("With a controller", false), ("With --drain", true)] {
        let (mut times, peak_kib) = measure(&davit, drains).await?;
        times.sort();
        let [median, slowest] =
            [NOTICES / 2, NOTICES - 1].map(|index| format!("{} ms", times[index].as_millis()));
        println!("{title:20}{median:>24}{slowest:>10}{:>18.1} MiB", peak_kib as f64 / 1024.0);
    }
    Ok(())
}

async fn measure(binary: &Path, drains: bool) -> Result<(Vec<SignedDuration>, u64)> {
    let cluster = Cluster::start(ClusterOptions::default()).await?;
    install_crds(&cluster, binary).await?;
    let (api, machine) = (cluster.api()?, Machine::new("spot", 0));
    let kubelets = Kubelets::spawn(&api, KubeletOptions::default());
    kubelets.boot(std::slice::from_ref(&machine)).await?;
    for number in 0..PODS {
        api.create(&Workload::new("default", &format!("pod-{number}")).on(&machine.name).pod()).await?;
    }
    eventually("the pods to run", || async {
        ensure!(api.list("/api/v1/pods").await?.iter().all(is_serving), "some are Pending");
        Ok(())
    })
    .await?;

    let kubeconfig = |token: &str| cluster.kubeconfig_text(&cluster.url(), token, "davit");
    let _controller = if drains {
        None
    } else {
        Some(Launch::new(binary, kubeconfig(&install_rbac(&cluster, "davit").await?)).start().await?)
    };
    let token =
        install_agent(&cluster, &Chart::new("davit").set("agent.drain", drains), &machine.name).await?;
    let service = Metadata::start(Flavor::Aws, &machine)?;
    let launch = Launch::agent(binary, kubeconfig(&token), &machine.name, &service);
    let agent = launch.arg(format!("--drain={drains}")).start().await?;
    let mut times = Vec::new();
    for _ in 0..NOTICES {
        times.push(timeout(PATIENCE, time_fence(&api, &service)).await.context("the node was not fenced")??);
        undo(&api, &service, &machine).await?;
    }
    Ok((times, agent.process.peak_memory_kib()?))
}

/// From the stand-in's first answer that holds the notice, until a watch shows the fence.
async fn time_fence(api: &Api, service: &Metadata) -> Result<SignedDuration> {
    let mut nodes = follow(api, "/api/v1/nodes");
    nodes.next().await;
    // This pause lets the watch open, and the last round's load pass.
    let _ = timeout(Duration::from_secs(1), async { while nodes.next().await.is_some() {} }).await;
    service.service().visits.clear();
    service
        .show(metadata::SPOT, metadata::spot("terminate", Timestamp::now() + SignedDuration::from_secs(120)));
    while !matches!(nodes.next().await, Some(Change::Applied(node)) if is_fenced(&node)) {}
    let polls = service.visits(|visit| visit.path == metadata::SPOT && visit.status == Some(200));
    Ok(Timestamp::now().duration_since(polls.first().context("no poll saw the notice")?.at))
}

/// Lets the drain finish, and then opens the node again.
async fn undo(api: &Api, service: &Metadata, machine: &Machine) -> Result<()> {
    let drained = eventually("the drain to finish", || async {
        api.list(RECORDS).await?.into_iter().find(|record| phase(record) == "Drained").context("it has not")
    })
    .await?;
    service.service().pages.remove(metadata::SPOT);
    api.merge(&format!("{RECORDS}/{}", name(&drained)), &json!({"spec": {"cancelled": true}})).await?;
    eventually("the fence to be lifted", || async {
        ensure!(!is_fenced(&api.get(&machine.node_path()).await?), "it stands");
        Ok(())
    })
    .await
}
