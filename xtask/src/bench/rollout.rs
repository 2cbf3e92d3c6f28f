//! `cargo xtask bench rollout`: the time from scaling a managed MachineDeployment until davit has scaled its set.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use davit_lab::{
    Change, Cluster, ClusterOptions, KubeletOptions, Kubelets, Launch, Machine, PATIENCE,
    cluster_api::ClusterApi, eventually, follow, install_crds, install_rollout_rbac, minimal_definition,
};
use futures::StreamExt;
use jiff::Timestamp;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::field::CONTENDER;
use crate::cargo::DavitBinary;

const MACHINES: usize = 20;
const ROUNDS: usize = 20;

pub async fn run(davit: DavitBinary) -> Result<()> {
    let binary = davit.or_build_in("release")?;
    let cluster = Cluster::start(ClusterOptions::default()).await?;
    let (api, machines) = (cluster.api()?, Machine::pool(CONTENDER, MACHINES));
    for kind in ["Cluster", "MachineDeployment", "MachineSet", "Machine"] {
        api.create(&minimal_definition("cluster.x-k8s.io", "v1beta2", kind, "Namespaced")).await?;
    }
    install_crds(&cluster, &binary).await?;
    let token = install_rollout_rbac(&cluster, CONTENDER).await?;
    let (kubelets, clock) = (Kubelets::spawn(&api, KubeletOptions::default()), Arc::new(Timestamp::now));
    kubelets.boot(&machines).await?;
    let capi = ClusterApi {
        management: api.clone(),
        workload: api.clone(),
        kubelets,
        clock,
        pool: CONTENDER.into(),
    };
    capi.install(&machines, json!({})).await?;
    tokio::spawn(capi.clone().run(Duration::from_millis(300)));
    let kubeconfig = cluster.kubeconfig_text(&cluster.url(), &token, CONTENDER);
    let _davit = Launch::new(&binary, kubeconfig).arg("--rollouts").start().await?;
    let path = capi.deployment_path();
    api.merge(&path, &json!({"metadata": {"annotations": {"davit.dev/rollout": "managed"}}})).await?;
    eventually("the take-over", || async {
        ensure!(api.get(&path).await?["metadata"].to_string().contains("UpToDate"), "it is not done");
        Ok(())
    })
    .await?;

    let (mut sets, mut times) = (follow(&api, &capi.path("machinesets")), Vec::new());
    sets.next().await;
    for replicas in MACHINES + 1..=MACHINES + ROUNDS {
        sleep(Duration::from_secs(2)).await;
        let began = Instant::now();
        api.merge(&path, &json!({"spec": {"replicas": replicas}})).await?;
        let is_scaled =
            |change| matches!(change, Some(Change::Applied(set)) if set["spec"]["replicas"] == replicas);
        while !is_scaled(timeout(PATIENCE, sets.next()).await?) {}
        times.push(began.elapsed());
    }
    times.sort();
    let (median, slowest) = (times[ROUNDS / 2], times[ROUNDS - 1]);
    println!(
        "From scaling a MachineDeployment to its set being scaled, in {ROUNDS} rounds: median {median:.0?}, slowest {slowest:.0?}"
    );
    Ok(())
}
