//! `cargo xtask demo rollout`: an Auto Scaling group gets a new launch template, and its nodes are replaced.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use davit_lab::{
    Availability, Cloud, Cluster, KubeletOptions, Kubelets, Launch, Machine, ROLLOUTS, Workload, eventually,
    fleet::GROUP, install_rollout_rbac, object::is_serving, sqs::Quirks,
};
use serde_json::json;

const NODES: usize = 4;
const REPLICAS: usize = 8;
const PODS: &str = "/api/v1/namespaces/default/pods";

pub async fn run(binary: &Path, cluster: &Cluster) -> Result<()> {
    println!("Starting a group of {NODES} nodes, and {REPLICAS} pods with a PDB that lets one go at a time");
    let (api, cloud) = (cluster.api()?, Cloud::start(0, Quirks::default())?);
    let (kubelets, machines) =
        (Kubelets::spawn(&api, KubeletOptions::default()), Machine::pool("node", NODES));
    kubelets.boot(&machines).await?;
    cloud.start_group(&machines, &api, &kubelets);
    let web = Workload::new("default", "web");
    api.create(&web.deployment(REPLICAS)).await?;
    api.create(&web.budget(REPLICAS - 1)).await?;
    eventually("the pods to run", || async {
        ensure!(api.list(PODS).await?.iter().filter(|pod| is_serving(pod)).count() == REPLICAS, "not yet");
        Ok(())
    })
    .await?;
    let availability = Availability::start(&api, PODS).await;

    println!("Starting davit run --rollouts");
    let token = install_rollout_rbac(cluster, "davit").await?;
    let launch = Launch::new(binary, cluster.kubeconfig_text(&cluster.url(), &token, "davit"));
    let davit = launch.arg("--rollouts").cloud(&cloud).start().await?;

    println!("\nThe launch template changes, under a NodeRollout with maxSurge 1");
    cloud.fleet().group.as_mut().context("no group")?.version += 1;
    let (metadata, spec) = (json!({"name": "workers"}), json!({"groups": [GROUP], "maxSurge": 1}));
    api.create(&json!({"apiVersion": "davit.dev/v1alpha1", "kind": "NodeRollout", "metadata": metadata, "spec": spec}))
        .await?;
    super::narrate(&davit, async || {
        let status = api.get(&format!("{ROLLOUTS}/workers")).await?["status"].take();
        let (updated, message) = (status["updated"].as_u64().unwrap_or(0), status["message"].as_str());
        let line = format!("{updated} of {NODES} updated. {}", message.unwrap_or_default());
        Ok((line, status["phase"] == "UpToDate" && status["updated"] == NODES))
    })
    .await?;

    println!("\n$ kubectl get noderollouts");
    print!("{}", cluster.kubectl(&["get", "noderollouts"]).await?);
    println!("\n  Most machines at once    {}", cloud.fleet().group.as_ref().context("no group")?.peak);
    println!("  Fewest Ready pods        {} of {REPLICAS}", availability.fewest()["web"]);
    println!("  Pods moved               {}", kubelets.terminations().len());
    Ok(())
}
