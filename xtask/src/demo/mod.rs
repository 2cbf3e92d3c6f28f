//! `cargo xtask demo`: shows one of davit's jobs at work on a real control plane.

mod guard;
mod outage;
mod reboot;
mod resize;
mod rightsize;
mod rollout;
mod storm;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use davit_lab::{Cluster, ClusterOptions, Davit, install_crds};

use crate::cargo::DavitBinary;

const LIMIT: Duration = Duration::from_secs(180);

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(value_enum, default_value = "storm")]
    scenario: Scenario,
    #[command(flatten)]
    davit: DavitBinary,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Scenario {
    /// Reclaim 100 spot nodes at once
    Storm,
    /// Stop the machine under a StatefulSet's pod
    Outage,
    /// Give an Auto Scaling group a new launch template
    Rollout,
    /// Reboot a pool into a good image, and then into a bad one
    Reboot,
    /// Raise an app's usage, and see its pods grow in place
    Resize,
    /// Report on a week of history in Prometheus, and resize the pods to fit it
    Rightsize,
    /// Move a one-replica app with plain kubectl drain, and keep it up
    Guard,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let binary = arguments.davit.or_build()?;
    println!("Starting etcd, kube-apiserver, kube-controller-manager and kube-scheduler");
    let cluster = Cluster::start(ClusterOptions { controllers: true, audit: false }).await?;
    install_crds(&cluster, &binary).await?;
    match arguments.scenario {
        Scenario::Storm => storm::run(&binary, &cluster).await,
        Scenario::Outage => outage::run(&binary, &cluster).await,
        Scenario::Reboot => reboot::run(&binary, &cluster).await,
        Scenario::Resize => resize::run(&binary, &cluster).await,
        Scenario::Rightsize => rightsize::run(&binary, &cluster).await,
        Scenario::Guard => guard::run(&binary, &cluster).await,
        Scenario::Rollout => rollout::run(&binary, &cluster).await,
    }
}

/// Prints each new line that `poll` gives, until `poll` says that the demo is over.
async fn narrate(davit: &Davit, poll: impl AsyncFn() -> Result<(String, bool)>) -> Result<()> {
    let (start, mut shown) = (Instant::now(), String::new());
    loop {
        davit.process.check_running()?;
        let (line, is_over) = poll().await?;
        if line != shown {
            println!("{:6.1} s  {line}", start.elapsed().as_secs_f64());
        }
        if is_over {
            return Ok(());
        }
        ensure!(start.elapsed() < LIMIT, "time ran out; davit's log ends:\n{}", davit.process.log_tail(20));
        shown = line;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
