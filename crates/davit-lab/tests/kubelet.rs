//! The kubelet stand-in against the real control plane.

use anyhow::{Result, ensure};
use davit_lab::{Cluster, ClusterOptions, KubeletOptions, Kubelets, Machine, Workload, eventually};

#[tokio::test]
async fn a_deployment_runs_and_replaces_a_deleted_pod() -> Result<()> {
    let cluster = Cluster::start(ClusterOptions { controllers: true, audit: false }).await?;
    let api = cluster.api()?;
    let kubelets = Kubelets::spawn(&api, KubeletOptions::default());
    kubelets.boot(&Machine::pool("web", 2)).await?;
    api.create(&Workload::new("default", "web").deployment(1)).await?;

    let running_pod_other_than = async |old: &str| {
        let pods = api.list("/api/v1/pods").await?;
        ensure!(pods.len() == 1 && pods[0]["status"]["phase"] == "Running", "{pods:?}");
        let name = pods[0]["metadata"]["name"].as_str().unwrap().to_owned();
        ensure!(name != old, "{name} is still there");
        Ok(name)
    };
    let first = eventually("a pod", || running_pod_other_than("")).await?;
    api.delete(&format!("/api/v1/namespaces/default/pods/{first}")).await?;
    eventually("its replacement", || running_pod_other_than(&first)).await?;
    assert_eq!(kubelets.terminations()[0].pod["metadata"]["name"], first);

    let leases = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
    assert_eq!(api.list(leases).await?.len(), 2);
    cluster.check_running()
}
