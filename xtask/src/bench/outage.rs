//! `cargo xtask bench outage`: how soon the pods of a silent zone are marked unready, and how soon a StatefulSet fails
//! over.

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use davit_lab::{
    Api, Cloud, Cluster, ClusterOptions, KubeletOptions, Kubelets, Launch, Machine, Workload, eventually,
    install_crds, install_health_rbac,
    object::{is_ready, is_serving, name},
    sqs::Quirks,
    tools, within,
};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::field::CONTENDER;
use crate::cargo::DavitBinary;

const NODES: usize = 90;
const PODS: usize = NODES / 3 * 30;
const GRACE: Duration = Duration::from_secs(50);
const LIMIT: Duration = Duration::from_secs(600);
const FAST_CLIENT: &str = "--kube-api-qps=1000 --kube-api-burst=1000";
const FAILOVERS: u64 = 5;

pub async fn run(davit: DavitBinary) -> Result<()> {
    let davit = davit.or_build_in("release")?;
    let contenders = [
        ("kube-controller-manager", Some(String::new())),
        ("  at 1,000 QPS", Some(FAST_CLIENT.into())),
        ("  and a 1 s period", Some(format!("{FAST_CLIENT} --node-monitor-period=1s"))),
        ("davit", None),
    ];
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    println!("{} of {NODES} nodes fall silent, with {PODS} pods, on {cores} cores\n", NODES / 3);
    println!("{:25}{:>34}{:>24}", "", "End of grace to last pod unready", "Healthy nodes marked");
    for (name, flags) in contenders {
        let (time, wronged) = outage(flags, &davit).await?;
        println!("{name:25}{:>34}{wronged:>24}", format!("{time:.2} s"));
    }
    let times = failovers(&davit).await?;
    println!("\nFrom an instance stopping to its StatefulSet's new pod, with no notice: {times:.2?}");
    Ok(())
}

async fn launch(cluster: &Cluster, binary: &Path, mode: &str) -> Result<Launch> {
    install_crds(cluster, binary).await?;
    let token = install_health_rbac(cluster, CONTENDER, mode).await?;
    let kubeconfig = cluster.kubeconfig_text(&cluster.url(), &token, CONTENDER);
    Ok(Launch::new(binary, kubeconfig).arg(format!("--node-health={mode}")))
}

/// Returns the seconds from the end of the grace to the last unready pod, and how many writes marked a healthy node.
/// With `flags` the contender is kube-controller-manager, and without them davit.
async fn outage(flags: Option<String>, binary: &Path) -> Result<(f64, usize)> {
    let cluster = Cluster::start(ClusterOptions { controllers: false, audit: true }).await?;
    let (api, machines) = (cluster.api()?, Machine::pool("node", NODES));
    let doomed: Vec<_> = machines.iter().filter(|machine| machine.zone == machines[0].zone).collect();
    let kubelets = Kubelets::new(api.client.clone(), Arc::new(Timestamp::now), KubeletOptions::default());
    kubelets.boot(&machines).await?;
    tokio::select! {
        deployed = deploy(&api, &doomed) => deployed?,
        () = kubelets.clone().run() => unreachable!("kubelets run until they are dropped"),
    }
    let cloud = Cloud::start(0, Quirks::default())?;
    cloud.launch(&machines);
    let measure = async {
        let _contender = match flags {
            Some(flags) => {
                let flags = format!("--controllers=nodelifecycle,taint-eviction-controller {flags}");
                (Some(cluster.run_component(tools::CONTROLLER_MANAGER, &flags).await?), None)
            }
            None => (None, Some(launch(&cluster, binary, "replace").await?.cloud(&cloud).start().await?)),
        };
        // The delay is random because both contenders count from the last renewal that they saw, and a real outage has
        // no set place in a sweep.
        sleep(Duration::from_millis(fastrand::u64(22_000..27_000))).await;
        for machine in &doomed {
            kubelets.power_off(&machine.name);
        }
        time_outage(&cluster, &doomed).await
    };
    tokio::select! {
        figures = measure => figures,
        () = kubelets.heartbeats() => unreachable!("kubelets run until they are dropped"),
    }
}

async fn deploy(api: &Api, machines: &[&Machine]) -> Result<()> {
    let pod = |n: usize| Workload::new("default", &format!("pod-{n}")).on(&machines[n % machines.len()].name);
    let pods: Vec<Value> = (0..PODS).map(|n| pod(n).pod()).collect();
    stream::iter(&pods).map(|pod| api.create(pod)).buffered(16).try_collect::<Vec<_>>().await?;
    await_pods(api, true).await
}

async fn await_pods(api: &Api, are_ready: bool) -> Result<()> {
    within(LIMIT, "the pods' readiness", || async {
        sleep(Duration::from_secs(5)).await;
        ensure!(api.list("/api/v1/pods").await?.iter().all(|pod| is_ready(pod) == are_ready), "some lag");
        Ok(())
    })
    .await
}

async fn time_outage(cluster: &Cluster, doomed: &[&Machine]) -> Result<(f64, usize)> {
    let api = cluster.api()?;
    // Looking sooner would take the cores from the contender.
    sleep(GRACE).await;
    await_pods(&api, false).await?;
    let is_doomed = |node: &str| doomed.iter().any(|machine| machine.name == node);
    let leases = api.list("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases").await?;
    let renewals = leases.iter().filter(|lease| is_doomed(name(lease)));
    let renewals =
        renewals.filter_map(|lease| lease["spec"]["renewTime"].as_str()?.parse::<Timestamp>().ok());
    let grace_ends = renewals.min().context("no Lease was renewed")? + GRACE;

    let mut writes = cluster.audit()?;
    writes.retain(|call| call.code == 200 && ["patch", "update"].contains(&call.verb.as_str()));
    let marks = writes.iter().filter(|call| call.resource == "pods/status").map(|call| call.answered_at);
    let wronged = writes.iter().filter(|call| call.resource == "nodes/status" && !is_doomed(&call.name));
    Ok((marks.max().context("no pod was marked")?.duration_since(grace_ends).as_secs_f64(), wronged.count()))
}

/// Times a StatefulSet's failovers in assist mode, each on a node that is Unknown already.
async fn failovers(binary: &Path) -> Result<Vec<Duration>> {
    let cluster = Cluster::start(ClusterOptions { controllers: true, audit: false }).await?;
    let (api, cloud) = (cluster.api()?, Cloud::start(0, Quirks::default())?);
    let machines = Machine::pool("node", FAILOVERS as usize + 1);
    let kubelets = Kubelets::spawn(&api, KubeletOptions::default());
    kubelets.boot(&machines).await?;
    cloud.launch(&machines);
    let _davit = launch(&cluster, binary, "assist").await?.cloud(&cloud).start().await?;
    api.create(&Workload::new("default", "db").stateful_set(1)).await?;
    let await_pod = async |test: &dyn Fn(&Value) -> bool| {
        eventually("the StatefulSet's pod", || async {
            Some(api.get("/api/v1/namespaces/default/pods/db-0").await?)
                .filter(|pod| test(pod))
                .context("not yet")
        })
        .await
    };
    let mut times = Vec::new();
    for _ in 0..FAILOVERS {
        let pod = await_pod(&is_serving).await?;
        let machine =
            machines.iter().find(|it| pod["spec"]["nodeName"] == it.name).context("it has no node")?;
        kubelets.power_off(&machine.name);
        let unknown = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
        api.merge_by_key(&format!("{}/status", machine.node_path()), &unknown).await?;
        sleep(Duration::from_millis(fastrand::u64(3000..5000))).await;
        cloud.fleet().states.insert(machine.instance_id.clone(), "stopped");
        let began = Instant::now();
        await_pod(&|new| new["metadata"]["uid"] != pod["metadata"]["uid"]).await?;
        times.push(began.elapsed());
    }
    Ok(times)
}
