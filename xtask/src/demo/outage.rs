//! `cargo xtask demo outage`: a machine stops with no notice, and its StatefulSet's pod moves.

use std::path::Path;

use anyhow::{Context, Result};
use davit_lab::{
    Cloud, Cluster, KubeletOptions, Kubelets, Launch, Machine, Workload, eventually, install_health_rbac,
    object::{is_ready, is_serving, taint},
    sqs::Quirks,
};

const POD: &str = "/api/v1/namespaces/default/pods/db-0";

pub async fn run(binary: &Path, cluster: &Cluster) -> Result<()> {
    println!("Starting 3 nodes and a StatefulSet");
    let (api, cloud, machines) =
        (cluster.api()?, Cloud::start(0, Quirks::default())?, Machine::pool("node", 3));
    let kubelets = Kubelets::spawn(&api, KubeletOptions::default());
    kubelets.boot(&machines).await?;
    cloud.launch(&machines);
    api.create(&Workload::new("default", "db").stateful_set(1)).await?;
    let first = eventually("db-0 to run", || async {
        Some(api.get(POD).await?).filter(is_serving).context("not yet")
    })
    .await?;
    let machine =
        machines.iter().find(|it| first["spec"]["nodeName"] == it.name).context("db-0 has no node")?;

    println!("Starting davit run --node-health=assist");
    let token = install_health_rbac(cluster, "davit", "assist").await?;
    let launch = Launch::new(binary, cluster.kubeconfig_text(&cluster.url(), &token, "davit"));
    let davit = launch.arg("--node-health=assist").cloud(&cloud).start().await?;

    println!("\n{} stops with no notice. Kubernetes takes 50 s to call it not Ready", machine.name);
    kubelets.power_off(&machine.name);
    cloud.fleet().states.insert(machine.instance_id.clone(), "stopped");
    super::narrate(&davit, async || {
        let node = api.get(&machine.node_path()).await?;
        let state = match taint(&node, "node.kubernetes.io/out-of-service") {
            Some(_) => "out of service",
            None if is_ready(&node) => "Ready",
            None => "not Ready",
        };
        let pod = api.get(POD).await.unwrap_or_default();
        let place = pod["spec"]["nodeName"].as_str().unwrap_or("no node");
        Ok((
            format!("{} is {state}; db-0 is on {place}", machine.name),
            is_serving(&pod) && place != machine.name,
        ))
    })
    .await?;

    println!("\n$ kubectl get events --field-selector reason=OutOfService");
    print!("{}", cluster.kubectl(&["get", "events", "--field-selector", "reason=OutOfService"]).await?);
    Ok(())
}
