//! `cargo xtask bench reboot`: the time and downtime of rebooting a fleet, with davit and with a loop around kubectl.

use std::{path::Path, process::Command, sync::Mutex, time::Duration};

use anyhow::{Result, ensure};
use davit_lab::{
    Availability, Chart, Cluster, ClusterOptions, KubeletOptions, Kubelets, Launch, Machine, install_account,
    install_crds,
    patching::{Machines, Patching},
    tools,
};
use futures::future::try_join_all;
use tokio::time::{Instant, sleep, timeout};

use super::{
    drain::{await_pods, deploy, succeed},
    field::CONTENDER,
};
use crate::cargo::DavitBinary;

const LIMIT: Duration = Duration::from_secs(3600);
const KUBELETS: KubeletOptions = KubeletOptions {
    start_time: Duration::from_secs(2),
    stop_time: Duration::from_secs(1),
    heartbeat: Some(Duration::from_secs(10)),
};

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long, value_name = "N", default_value_t = 30)]
    nodes: usize,
    /// How many nodes are down at once
    #[arg(long, value_name = "N", default_value_t = 3)]
    concurrency: usize,
    /// How long each machine is down
    #[arg(long, value_name = "N", default_value_t = 10)]
    boot_seconds: u64,
    #[command(flatten)]
    davit: DavitBinary,
}

#[derive(Clone, Copy)]
struct Fleet {
    nodes: usize,
    concurrency: usize,
    boot_time: Duration,
}

pub async fn run(Arguments { nodes, concurrency, boot_seconds, davit }: Arguments) -> Result<()> {
    let (davit, fleet) = (
        davit.or_build_in("release")?,
        Fleet { nodes, concurrency, boot_time: Duration::from_secs(boot_seconds) },
    );
    println!(
        "{nodes} nodes, {concurrency} at a time, each down for {boot_seconds} s, under the apps of bench drain\n"
    );
    println!("{:34}{:>12}{:>26}{:>12}", "", "Total time", "Some app had no Ready pod", "Such apps");
    let contenders: [(&str, Option<&[&str]>); 3] = [
        ("kubectl drain, reboot, uncordon", None),
        ("davit reboot", Some(&[])),
        ("davit reboot --canary=0", Some(&["--canary=0"])),
    ];
    for (name, flags) in contenders {
        let (total, downtime, apps_down) = measure(fleet, flags, &davit).await?;
        let [total, downtime] = [total, downtime].map(|time| format!("{:.1} s", time.as_secs_f64()));
        println!("{name:34}{total:>12}{downtime:>26}{apps_down:>12}");
    }
    Ok(())
}

/// With no flags for `davit reboot`, the loop does the work.
async fn measure(fleet: Fleet, flags: Option<&[&str]>, binary: &Path) -> Result<(Duration, Duration, usize)> {
    let cluster = Cluster::start(ClusterOptions { controllers: true, audit: false }).await?;
    let (api, nodes) = (cluster.api()?, Machine::pool("node", fleet.nodes));
    install_crds(&cluster, binary).await?;
    let kubelets = Kubelets::new(api.client.clone(), std::sync::Arc::new(jiff::Timestamp::now), KUBELETS);
    let work = async {
        kubelets.boot(&nodes).await?;
        deploy(&api).await?;
        let machines = Machines::new(&api, &kubelets, fleet.boot_time);
        let agents = Patching::start(&cluster, binary, machines.clone(), &nodes, CONTENDER).await?;
        let chart = Chart::new(CONTENDER).set("rollouts.enabled", true).set("surge", true);
        let launch = Launch::new(
            binary,
            cluster.kubeconfig_text(&cluster.url(), &install_account(&cluster, &chart).await?, CONTENDER),
        );
        let _controller = match flags {
            Some(_) => Some(launch.args(["--rollouts", "--surge"]).start().await?),
            None => None,
        };
        let availability = Availability::start(&api, "/api/v1/namespaces/default/pods").await;
        // This pause lets the set-up's load pass.
        sleep(Duration::from_secs(3)).await;
        let began = Instant::now();
        match flags {
            Some(flags) => timeout(LIMIT, with_davit(&cluster, binary, fleet, flags)).await??,
            None => timeout(LIMIT, with_kubectl(&cluster, &machines, &nodes, fleet)).await??,
        }
        let total = began.elapsed();
        await_pods(&api).await?;
        let reboots = agents.reboots();
        ensure!(
            reboots.len() == nodes.len() && reboots.values().all(|count| *count == 1),
            "reboots: {reboots:?}"
        );
        Ok((
            total,
            availability.downtime(),
            availability.fewest().values().filter(|fewest| **fewest == 0).count(),
        ))
    };
    tokio::select! {
        figures = work => figures,
        () = kubelets.clone().run() => unreachable!("kubelets run until they are dropped"),
    }
}

async fn with_davit(cluster: &Cluster, binary: &Path, fleet: Fleet, flags: &[&str]) -> Result<()> {
    let spec = serde_json::json!({"budgets": [{"nodes": fleet.concurrency}]});
    let policy = serde_json::json!({"apiVersion": "davit.dev/v1alpha1", "kind": "DisruptionPolicy", "metadata": {"name": "all"}, "spec": spec});
    cluster.api()?.create(&policy).await?;
    let mut command = Command::new(binary);
    command.env_clear().env("KUBECONFIG", cluster.kubeconfig());
    command.args(["reboot", "--selector=pool=node", "--yes", "--wait"]).args(flags);
    succeed(command).await
}

/// Each of the loop's workers takes the next node as soon as it is done with its last.
async fn with_kubectl(cluster: &Cluster, machines: &Machines, nodes: &[Machine], fleet: Fleet) -> Result<()> {
    let (left, home) = (Mutex::new(nodes.iter()), davit_lab::Scratch::new()?);
    let kubectl = async |arguments: &[&str]| {
        let mut command = tools::KUBECTL.command()?;
        command.env_clear().env("HOME", home.path()).env("KUBECONFIG", cluster.kubeconfig()).args(arguments);
        succeed(command).await
    };
    let next = || left.lock().ok()?.next();
    let worker = async |_| {
        while let Some(node) = next() {
            kubectl(&["drain", &node.name, "--ignore-daemonsets"]).await?;
            machines.reboot(node).await?;
            kubectl(&["uncordon", &node.name]).await?;
        }
        anyhow::Ok(())
    };
    try_join_all((0..fleet.concurrency).map(worker)).await.map(drop)
}
