//! The chart, installed by Helm. Its pods are scheduled for real, but run nothing.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use davit_lab::{
    Api, Chart, Cluster, ClusterOptions, KubeletOptions, Kubelets, Machine, RECORDS, Workload, eventually,
    object::{is_serving, items},
};
use serde_json::{Value, json};

use crate::world::MACHINE;

const CRD: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/nodedisruptions.davit.dev";

/// Waits until there are two pods, both serving and both made from a template with this log level. Returns their nodes.
async fn await_replicas(api: &Api, level: &str) -> Result<BTreeSet<String>> {
    let flag = json!(format!("--log-level={level}"));
    let is_current =
        |pod: &Value| is_serving(pod) && items(&pod["spec"]["containers"][0]["args"]).contains(&flag);
    eventually("two replicas", || async {
        let pods = api.list("/api/v1/namespaces/davit/pods").await?;
        ensure!(pods.len() == 2 && pods.iter().all(is_current), "{}", json!(pods));
        Ok(pods.iter().filter_map(|pod| Some(pod["spec"]["nodeName"].as_str()?.to_owned())).collect())
    })
    .await
}

#[tokio::test]
async fn helm_installs_on_one_node_spreads_on_upgrade_and_leaves_the_records_on_removal() -> Result<()> {
    let _share = MACHINE.read().await;
    let cluster = Cluster::start(ClusterOptions { controllers: true, audit: false }).await?;
    let (api, kubeconfig, chart) = (cluster.api()?, cluster.kubeconfig(), Chart::new("davit"));
    let kubelets = Kubelets::spawn(&api, KubeletOptions::default());
    kubelets.boot(&[Machine::new("steady", 0)]).await?;
    api.create_namespace("davit").await?;
    let restricted = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    api.merge("/api/v1/namespaces/davit", &restricted).await?;

    chart.helm(&["install", "davit"], Some(&kubeconfig)).await?;
    assert_eq!(await_replicas(&api, "info").await?, ["steady-0".to_owned()].into());
    assert_lease_is_protected(&cluster).await?;

    let mut machines = Machine::pool("spot", 4);
    for machine in &mut machines {
        machine.labels.insert("karpenter.sh/capacity-type".into(), "spot".into());
    }
    machines.push(Machine::new("steady", 1));
    kubelets.boot(&machines).await?;
    // This edit stands for the CRD of an earlier version.
    let short_names = |names: Value| json!({"spec": {"names": {"shortNames": names}}});
    api.merge(&format!("{CRD}?fieldManager=earlier"), &short_names(json!(["old"]))).await?;
    let upgrade = chart.set("logLevel", "debug");
    upgrade.helm(&["upgrade", "--force-conflicts", "davit"], Some(&kubeconfig)).await?;
    assert_eq!(await_replicas(&api, "debug").await?, ["steady-0", "steady-1"].map(str::to_owned).into());
    assert_eq!(api.get(CRD).await?["spec"]["names"]["shortNames"], json!(["nd"]));

    let trial = Chart::new("trial").set("dryRun", true).set("crds.create", false);
    trial.helm(&["install", "--create-namespace", "davit"], Some(&kubeconfig)).await?;

    let spec = json!({"nodeName": "spot-0", "cause": "Manual"});
    api.create(&json!({"apiVersion": "davit.dev/v1alpha1", "kind": "NodeDisruption", "metadata": {"name": "kept"}, "spec": spec})).await?;
    let mut uninstall = tokio::process::Command::from(davit_lab::tools::HELM.command()?);
    uninstall.env_clear().env("HOME", cluster.directory()).env("KUBECONFIG", &kubeconfig);
    assert!(uninstall.args(["uninstall", "davit", "--namespace=davit"]).output().await?.status.success());
    assert!(api.list("/apis/apps/v1/namespaces/davit/deployments").await?.is_empty());
    assert!(api.get(CRD).await?["metadata"]["deletionTimestamp"].is_null());
    assert_eq!(api.list(RECORDS).await?.len(), 1);
    upgrade.helm(&["install", "davit"], Some(&kubeconfig)).await.map(drop)
}

/// The API server names the priority level that served each call.
async fn assert_lease_is_protected(cluster: &Cluster) -> Result<()> {
    let davit = cluster.api_as(Some(&cluster.service_account("davit", "davit").await?))?;
    let level = "/apis/flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations/leader-election";
    let protected = cluster.api()?.get(level).await?["metadata"]["uid"].take();
    let is_protected = async |path: &str| {
        let response = davit.client.send(http::Request::get(path).body(Vec::new().into())?).await?;
        anyhow::Ok(protected == response.headers()["x-kubernetes-pf-prioritylevel-uid"].to_str()?)
    };
    eventually("the FlowSchema to take effect", || async {
        ensure!(
            is_protected("/apis/coordination.k8s.io/v1/namespaces/davit/leases/davit").await?,
            "it has not"
        );
        Ok(())
    })
    .await?;
    assert!(!is_protected("/api/v1/nodes").await?);
    Ok(())
}

#[tokio::test]
async fn an_upgrade_that_turns_surge_off_keeps_the_right_to_restore_until_no_count_is_raised() -> Result<()> {
    let _share = MACHINE.read().await;
    let cluster = Cluster::start(ClusterOptions { controllers: false, audit: false }).await?;
    let (api, kubeconfig, chart) = (cluster.api()?, cluster.kubeconfig(), Chart::new("davit"));
    let may_restore_after_upgrade = async || -> Result<bool> {
        chart.helm(&["upgrade", "davit"], Some(&kubeconfig)).await?;
        let role = api.get("/apis/rbac.authorization.k8s.io/v1/clusterroles/davit.davit").await?;
        Ok(role["rules"].to_string().contains("horizontalpodautoscalers"))
    };
    chart
        .clone()
        .set("surge", true)
        .helm(&["install", "--create-namespace", "davit"], Some(&kubeconfig))
        .await?;
    assert!(may_restore_after_upgrade().await?, "the old replicas may still raise one");
    let mut raised = Workload::new("davit", "web").deployment(2);
    raised["metadata"]["labels"] = json!({"davit.dev/surged": "true"});
    api.create(&raised).await?;
    assert!(may_restore_after_upgrade().await?);
    api.delete("/apis/apps/v1/namespaces/davit/deployments/web").await?;
    assert!(!may_restore_after_upgrade().await?);
    Ok(())
}
