//! What an administrator does before davit can run, and how the lab then starts it.

pub mod agent;
pub mod chart;
pub mod guard;
pub mod launch;
pub mod rightsize;
pub mod sizing;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};

use crate::{Api, Chart, Cluster, Port, eventually, object::name};

/// The collection of NodeDisruptions.
pub const RECORDS: &str = "/apis/davit.dev/v1alpha1/nodedisruptions";

/// The collection of DisruptionPolicies.
pub const POLICIES: &str = "/apis/davit.dev/v1alpha1/disruptionpolicies";

/// The collection of NodeRollouts.
pub const ROLLOUTS: &str = "/apis/davit.dev/v1alpha1/noderollouts";

/// The collection of Karpenter's NodeClaims.
pub const CLAIMS: &str = "/apis/karpenter.sh/v1/nodeclaims";

/// Enough of a CRD to store NodeClaims, with none of Karpenter's validation.
pub fn minimal_claim_definition() -> Value {
    minimal_definition("karpenter.sh", "v1", "NodeClaim", "Cluster")
}

/// Enough of a CRD to store any object of the kind.
pub fn minimal_definition(group: &str, version: &str, kind: &str, scope: &str) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = json!({"name": version, "served": true, "storage": true, "subresources": {"status": {}}, "schema": schema});
    let plural = kind.to_lowercase() + "s";
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": [version]},
    })
}

/// Applies what `davit crds` prints, and waits until it is served.
pub async fn install_crds(cluster: &Cluster, davit: &Path) -> Result<()> {
    let output = tokio::process::Command::new(davit).arg("crds").env_clear().output().await;
    let output = output.with_context(|| format!("starting {}", davit.display()))?;
    ensure!(output.status.success(), "davit crds: {}", String::from_utf8_lossy(&output.stderr));
    cluster.apply(&String::from_utf8(output.stdout)?).await?;
    let api = cluster.api()?;
    eventually("the CRDs to be served", || async {
        Ok(api.list(RECORDS).await.and(api.list(POLICIES).await).and(api.list(ROLLOUTS).await).map(drop)?)
    })
    .await
}

/// [`install_account`] for a davit in `namespace` that reads a queue and may surge.
pub async fn install_rbac(cluster: &Cluster, namespace: &str) -> Result<String> {
    install_account(
        cluster,
        &Chart::new(namespace).set("queueURL", "https://lab.invalid/queue").set("surge", true),
    )
    .await
}

/// [`install_account`] for a davit that reads a queue and runs in this mode of `--node-health`.
pub async fn install_health_rbac(cluster: &Cluster, namespace: &str, mode: &str) -> Result<String> {
    let chart = Chart::new(namespace).set("queueURL", "https://lab.invalid/queue").set("overridePDBs", false);
    install_account(cluster, &chart.set("nodeHealth.mode", mode).set("nodeHealth.clusterAPI", true)).await
}

/// [`install_account`] for a davit that reads a queue and runs both kinds of rollout.
pub async fn install_rollout_rbac(cluster: &Cluster, namespace: &str) -> Result<String> {
    let chart = Chart::new(namespace).set("queueURL", "https://lab.invalid/queue");
    install_account(cluster, &chart.set("rollouts.enabled", true).set("rollouts.clusterAPI", true)).await
}

/// [`install_account`] for a davit that reads a queue, resizes pods and may surge.
pub async fn install_resize_rbac(cluster: &Cluster, namespace: &str) -> Result<String> {
    let chart = Chart::new(namespace).set("queueURL", "https://lab.invalid/queue");
    install_account(cluster, &chart.set("resize.enabled", true).set("surge", true)).await
}

/// Creates the chart's service account and RBAC, and returns the account's token once they are in force.
///
/// Every davit that the lab starts gets its permissions here, so one that the chart lacks fails a test.
pub async fn install_account(cluster: &Cluster, chart: &Chart) -> Result<String> {
    let (api, objects) = (cluster.api()?, chart.objects().await?);
    let account = objects.iter().find(|object| object["kind"] == "ServiceAccount");
    let token = cluster
        .service_account(chart.namespace(), name(account.context("the chart has no account")?))
        .await?;
    // The objects are created in reverse, so that the binding that is awaited comes after the Lease's.
    for object in objects.iter().rev().filter(|object| object["apiVersion"] == "rbac.authorization.k8s.io/v1")
    {
        api.ensure(object).await?;
    }
    await_access(&cluster.api_as(Some(&token))?).await?;
    Ok(token)
}

/// An RBAC rule. `resources` and `verbs` are lists of words.
pub fn rule(group: &str, resources: &str, verbs: &str) -> Value {
    let words = |text: &str| text.split_whitespace().collect::<Value>();
    json!({"apiGroups": [group], "resources": words(resources), "verbs": words(verbs)})
}

/// Gives a service account cluster-wide `rules`, and returns its token once they are in force.
pub async fn grant(cluster: &Cluster, namespace: &str, account: &str, rules: Value) -> Result<String> {
    let token = cluster.service_account(namespace, account).await?;
    let (api, name) = (cluster.api()?, format!("{namespace}-{account}"));
    let version = "rbac.authorization.k8s.io/v1";
    api.ensure(
        &json!({"apiVersion": version, "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules}),
    )
    .await?;
    api.ensure(&json!({
        "apiVersion": version,
        "kind": "ClusterRoleBinding",
        "metadata": {"name": name},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name},
        "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": account}],
    }))
    .await?;
    await_access(&cluster.api_as(Some(&token))?).await?;
    Ok(token)
}

/// Waits until the client may list nodes. That is not at once, since the authorizer learns of a new binding through a
/// watch.
async fn await_access(api: &Api) -> Result<()> {
    let list = || async { Ok(api.get("/api/v1/nodes?limit=1").await.map(drop)?) };
    eventually("permission to list nodes", list).await
}

/// A client of the webhook on this port, which trusts what `registration` tells the API server to.
async fn webhook_client(registration: &Value, port: &Port) -> Result<Api> {
    let bundle = registration["webhooks"][0]["clientConfig"]["caBundle"].as_str();
    client_trusting(bundle.context("it is not registered")?, port).await
}

/// A client of a server on this port, which trusts only this bundle of certificates, in base64.
pub async fn client_trusting(bundle: &str, port: &Port) -> Result<Api> {
    let cluster =
        json!({"server": format!("https://127.0.0.1:{}", port), "certificate-authority-data": bundle});
    let text = json!({"current-context": "c", "clusters": [{"name": "c", "cluster": cluster}], "contexts": [{"name": "c", "context": {"cluster": "c"}}]});
    let mut config = kube::Config::from_custom_kubeconfig(
        Kubeconfig::from_yaml(&text.to_string())?,
        &KubeConfigOptions::default(),
    )
    .await?;
    config.default_retry = false;
    config.proxy_url = None;
    Ok(Api::new(config.try_into()?))
}
