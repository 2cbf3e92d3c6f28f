//! `cargo xtask bench guard`: what the guard costs a drain of 1,000 pods that need no protection, and how soon it
//! answers among 150,000 pods.
//!
//! Each node has a kubectl of its own, as one alone would be held to five calls a second and hide any cost.

use std::{path::Path, time::Duration};

use anyhow::{Result, ensure};
use davit_lab::{Launch, guard::Guard, install_crds};
use futures::future::try_join_all;
use tokio::time::{Instant, sleep};

use super::field::{CONTENDER, Field, Size};
use crate::cargo::DavitBinary;

const SIZE: Size = Size { nodes: 20, pods_per_node: 50 };

pub async fn run(davit: DavitBinary) -> Result<()> {
    let binary = davit.or_build_in("release")?;
    println!(
        "kubectl drain of {} nodes at once, with {} pods, which have no owner and no PDB",
        SIZE.nodes,
        SIZE.pods()
    );
    let plain = measure(&binary, false).await?;
    println!("  Without the guard: {plain:.1?}");
    let guarded = measure(&binary, true).await?;
    println!("  With it: {guarded:.1?}, or {:+.1}%", (guarded.div_duration_f64(plain) - 1.0) * 100.0);
    let davit = format!("--scale={}", binary.display());
    crate::sim::hand_over(vec![davit, "--nodes=5000".into(), "--reviews".into()])
}

async fn measure(binary: &Path, is_guarded: bool) -> Result<Duration> {
    let Field { cluster, api, machines, .. } = &Field::prepare(SIZE).await?;
    install_crds(cluster, binary).await?;
    let guard = Guard::install(cluster, CONTENDER).await?;
    let launch = Launch::new(binary, cluster.kubeconfig_text(&cluster.url(), &guard.token, CONTENDER));
    let davit = if is_guarded { guard.start(api, launch).await? } else { launch.start().await? };
    // This pause lets the set-up's load pass.
    sleep(Duration::from_secs(3)).await;

    let began = Instant::now();
    try_join_all(
        machines.iter().map(async |machine| cluster.kubectl(&["drain", &machine.name, "--force"]).await),
    )
    .await?;
    let total = began.elapsed();
    ensure!(api.list("/api/v1/pods").await?.is_empty(), "pods are left");
    let passed = davit.metric("davit_eviction_reviews_total", "Clear").await?;
    ensure!(!is_guarded || passed as usize == SIZE.pods(), "the guard has cleared {passed} evictions");
    Ok(total)
}
