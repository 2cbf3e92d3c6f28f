//! `cargo xtask demo guard`: plain `kubectl drain` moves a one-replica app, without the guard and then with it.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use davit_lab::{
    Api, Availability, Cluster, KubeletOptions, Kubelets, Launch, Machine, Workload, eventually,
    guard::Guard,
    object::{is_serving, name},
    tools,
};
use serde_json::json;

const PODS: &str = "/api/v1/namespaces/default/pods";
const START_TIME: Duration = Duration::from_secs(3);

pub async fn run(binary: &Path, cluster: &Cluster) -> Result<()> {
    println!("Starting 3 nodes, and a Deployment of one replica with davit.dev/surge: \"true\"");
    let api = cluster.api()?;
    let kubelets = Kubelets::spawn(&api, KubeletOptions { start_time: START_TIME, ..Default::default() });
    kubelets.boot(&Machine::pool("node", 3)).await?;
    let mut deployment = Workload::new("default", "web").deployment(1);
    deployment["metadata"]["annotations"] = json!({"davit.dev/surge": "true"});
    api.create(&deployment).await?;

    drain(cluster, &api).await?;
    println!("\nStarting davit run --guard-evictions");
    let guard = Guard::install(cluster, "davit").await?;
    let launch = Launch::new(binary, cluster.kubeconfig_text(&cluster.url(), &guard.token, "davit"));
    let _davit = guard.start(&api, launch).await?;
    ensure!(!drain(cluster, &api).await?, "the guard has let web go down");

    println!("\n$ kubectl get nodedisruptions");
    print!("{}", cluster.kubectl(&["get", "nodedisruptions"]).await?);
    Ok(())
}

/// Drains the app's node. Returns whether the app was ever without a Ready pod.
async fn drain(cluster: &Cluster, api: &Api) -> Result<bool> {
    let node = await_one_pod(api).await?;
    let availability = Availability::start(api, PODS).await;
    println!("\n$ kubectl drain {node}");
    let mut kubectl = tools::KUBECTL.command()?;
    kubectl.env_clear().arg("--kubeconfig").arg(cluster.kubeconfig()).args(["drain", &node, "--timeout=60s"]);
    ensure!(tokio::process::Command::from(kubectl).kill_on_drop(true).status().await?.success(), "it failed");
    await_one_pod(api).await?;
    let downtime = availability.downtime();
    println!("web had no Ready pod for {:.1} s", downtime.as_secs_f64());
    Ok(!downtime.is_zero())
}

/// The node of the app's pod, once it has only one and that is Ready.
async fn await_one_pod(api: &Api) -> Result<String> {
    eventually("web to have one pod, which is Ready", || async {
        let pods = api.list(PODS).await?;
        ensure!(
            pods.len() == 1 && is_serving(&pods[0]),
            "it has {:?}",
            pods.iter().map(name).collect::<Vec<_>>()
        );
        Ok(pods[0]["spec"]["nodeName"].as_str().context("it has no node")?.to_owned())
    })
    .await
}
