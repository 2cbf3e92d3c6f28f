//! What the chart and Kubernetes give a node's agent: its permissions, its pod and that pod's token.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::{
    Api, Chart, Cluster, RECORDS, eventually,
    object::{is_serving, name},
};

/// Installs the chart's agent for one node, and returns its pod's token once its permissions are in force.
pub async fn install_agent(cluster: &Cluster, chart: &Chart, node: &str) -> Result<String> {
    let (api, namespace) = (cluster.api()?, chart.namespace());
    let mut daemon_set = install_permissions(&api, chart).await?;
    let pod = api.create(&confine(&mut daemon_set, node)).await?;
    // The pod is made here, as there may be no controller manager. If there is one, it keeps a pod that it finds.
    let owner = api.create(&daemon_set).await?;
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": name(&owner), "uid": owner["metadata"]["uid"], "controller": true});
    let pod_path = format!("/api/v1/namespaces/{namespace}/pods/{}", name(&pod));
    api.merge(&pod_path, &json!({"metadata": {"ownerReferences": [owner]}})).await?;
    token_of(cluster, namespace, &pod).await
}

/// Installs the chart's agent on a cluster with a controller manager and this many nodes. Returns each node's token.
pub(crate) async fn install_agents(
    cluster: &Cluster,
    chart: &Chart,
    nodes: usize,
) -> Result<BTreeMap<String, String>> {
    let (api, namespace) = (cluster.api()?, chart.namespace());
    api.create(&install_permissions(&api, chart).await?).await?;
    let path =
        format!("/api/v1/namespaces/{namespace}/pods?labelSelector=app.kubernetes.io%2Fcomponent%3Dagent");
    let pods = eventually("each node to have its agent's pod", || async {
        let pods = api.list(&path).await?;
        ensure!(pods.len() == nodes && pods.iter().all(is_serving), "there are {}", pods.len());
        Ok(pods)
    });
    let mut tokens = BTreeMap::new();
    for pod in pods.await? {
        let node = pod["spec"]["nodeName"].as_str().unwrap_or_default();
        tokens.insert(node.to_owned(), token_of(cluster, namespace, &pod).await?);
    }
    Ok(tokens)
}

/// Creates all of the agent's objects but its DaemonSet, which it returns.
async fn install_permissions(api: &Api, chart: &Chart) -> Result<Value> {
    api.create_namespace(chart.namespace()).await?;
    let mut objects = chart.clone().set("agent.enabled", true).objects().await?;
    objects.retain(|object| name(object).contains("davit-agent"));
    let (mut workloads, others): (Vec<_>, Vec<_>) =
        objects.into_iter().partition(|object| object["kind"] == "DaemonSet");
    // The objects are created in reverse, so that the binding that is awaited comes after the Lease's.
    for object in others.iter().rev() {
        api.ensure(object).await?;
    }
    workloads.pop().context("the chart has no DaemonSet")
}

/// A token that is bound to the pod, once its permissions are in force.
async fn token_of(cluster: &Cluster, namespace: &str, pod: &Value) -> Result<String> {
    let account = pod["spec"]["serviceAccountName"].as_str().unwrap_or_default();
    let bound = json!({"apiVersion": "v1", "kind": "Pod", "name": name(pod), "uid": pod["metadata"]["uid"]});
    let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
    let issued = cluster.api()?.post(&path, &json!({"spec": {"boundObjectRef": bound}})).await?;
    let token = issued["status"]["token"].as_str().context("no token was issued")?;
    let agent = cluster.api_as(Some(token))?;
    eventually("the agent's permissions", || async { Ok(agent.list(RECORDS).await.map(drop)?) }).await?;
    Ok(token.to_owned())
}

/// Keeps the DaemonSet to one node, and returns its pod there.
fn confine(daemon_set: &mut Value, node: &str) -> Value {
    let terms = json!([{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]);
    daemon_set["spec"]["updateStrategy"] = json!({"type": "OnDelete"});
    daemon_set["spec"]["template"]["spec"]["affinity"] = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}});
    let mut pod = daemon_set["spec"]["template"].clone();
    pod["apiVersion"] = "v1".into();
    pod["kind"] = "Pod".into();
    pod["spec"]["nodeName"] = node.into();
    for field in ["name", "namespace"] {
        pod["metadata"][field] = daemon_set["metadata"][field].clone();
    }
    pod
}
