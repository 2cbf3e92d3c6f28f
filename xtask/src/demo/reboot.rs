//! `cargo xtask demo reboot`: a pool is rebooted into a good image, and then into one on which pods crash.

use std::{path::Path, time::Duration};

use anyhow::{Result, ensure};
use davit_lab::{
    Availability, Cluster, KubeletOptions, Kubelets, Launch, Machine, Workload, eventually,
    install_rollout_rbac,
    object::is_serving,
    patching::{Machines, Patching},
};

const NODES: usize = 6;
const REPLICAS: usize = 12;
const PODS: &str = "/api/v1/namespaces/default/pods";
const HALTED: i32 = 3;

pub async fn run(binary: &Path, cluster: &Cluster) -> Result<()> {
    println!("Starting {NODES} nodes with agents, and {REPLICAS} pods with a PDB that lets two go at a time");
    let api = cluster.api()?;
    let (kubelets, nodes) =
        (Kubelets::spawn(&api, KubeletOptions::default()), Machine::pool("workers", NODES));
    kubelets.boot(&nodes).await?;
    let machines = Machines::new(&api, &kubelets, Duration::from_secs(3));
    let fleet = Patching::start(cluster, binary, machines, &nodes, "davit").await?;
    let web = Workload::new("default", "web");
    api.create(&web.deployment(REPLICAS)).await?;
    api.create(&web.budget(REPLICAS - 2)).await?;
    eventually("the pods to run", || async {
        ensure!(api.list(PODS).await?.iter().filter(|pod| is_serving(pod)).count() == REPLICAS, "not yet");
        Ok(())
    })
    .await?;
    println!("Starting davit run --rollouts");
    let token = install_rollout_rbac(cluster, "davit").await?;
    let launch = Launch::new(binary, cluster.kubeconfig_text(&cluster.url(), &token, "davit"));
    let _davit = launch.arg("--rollouts").start().await?;

    for (story, wanted) in [("A good image", 0), ("A bad image, on which every new pod crashes", HALTED)] {
        let (availability, before) = (Availability::start(&api, PODS).await, fleet.reboots());
        let words = ["reboot", "-l", "pool=workers", "--soak=5s", "--pod-timeout=15s", "--wait", "--yes"];
        println!("\n{story}:\n$ davit {}", words.join(" "));
        let mut command = tokio::process::Command::new(binary);
        let status = command
            .env_clear()
            .env("KUBECONFIG", cluster.kubeconfig())
            .args(words)
            .kill_on_drop(true)
            .status();
        ensure!(status.await?.code() == Some(wanted), "davit reboot did not exit with {wanted}");
        let rebooted =
            fleet.reboots().into_iter().filter(|(node, count)| before.get(node) != Some(count)).count();
        println!("\n  Nodes rebooted      {rebooted} of {NODES}");
        println!("  Fewest Ready pods   {} of {REPLICAS}", availability.fewest()["web"]);
        // Each machine has booted twice by now, so its third boot has the bad image.
        kubelets.crash_pods_where(|_, boots| boots > 2);
    }
    Ok(())
}
