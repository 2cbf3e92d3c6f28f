//! The guard as the chart installs it, but on loopback, and the evictions that other tools would ask for.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::{
    Api, Chart, Cluster, Davit, Launch, Port, eventually, install_account, object::name, status_code,
};

/// One namespace's installation.
pub struct Guard {
    /// The token of the controller's service account.
    pub token: String,
    namespace: String,
    port: Port,
}

impl Guard {
    /// Creates the chart's account, roles, Secret and empty registration for a davit that also reads a queue.
    pub async fn install(cluster: &Cluster, namespace: &str) -> Result<Self> {
        let chart =
            Chart::new(namespace).set("queueURL", "https://lab.invalid/queue").set("guard.enabled", true);
        let (token, api) = (install_account(cluster, &chart).await?, cluster.api()?);
        for object in chart.objects().await?.iter().filter(|it| name(it).starts_with("davit-guard")) {
            api.ensure(object).await?;
        }
        Ok(Self { token, namespace: namespace.into(), port: Port::claim()? })
    }

    /// The flags of the replica that the API server calls.
    pub fn flags(&self) -> Vec<String> {
        self.flags_on(&self.port)
    }

    /// The flags of a replica that listens on this port, which only the API server's own is called on.
    pub fn flags_on(&self, port: &Port) -> Vec<String> {
        let url = format!("--admission-url=https://127.0.0.1:{}", self.port);
        vec![
            "--guard-evictions".into(),
            "--webhook-service=davit-guard".into(),
            url,
            format!("--admission-port={port}"),
        ]
    }

    /// Starts davit with the guard, and waits until the API server calls it.
    pub async fn start(&self, api: &Api, launch: Launch) -> Result<Davit> {
        let davit = launch.args(self.flags()).start().await?;
        eventually("the API server to call the guard", || async {
            evict(api, &self.namespace, "none", json!({})).await?;
            ensure!(davit.metric("davit_eviction_reviews_total", "Exempt").await? > 0.0, "it has not");
            Ok(())
        })
        .await?;
        Ok(davit)
    }

    /// The path of the ValidatingWebhookConfiguration that this installation's davit writes.
    pub fn registration(&self) -> String {
        format!(
            "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/davit-guard.{}",
            self.namespace
        )
    }

    /// A client of the webhook that trusts what the API server is told to.
    pub async fn client(&self, api: &Api) -> Result<Api> {
        super::webhook_client(&api.get(&self.registration()).await?, &self.port).await
    }
}

/// Asks once for the pod's eviction, with these `deleteOptions`. Returns the message of a 429, and nothing if the pod
/// has gone or is going.
pub async fn evict(api: &Api, namespace: &str, pod: &str, options: Value) -> Result<Option<String>> {
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}, "deleteOptions": options});
    match api.post(&format!("/api/v1/namespaces/{namespace}/pods/{pod}/eviction"), &eviction).await {
        Err(kube::Error::Api(status)) if status.code == 429 => Ok(Some(status.message)),
        Err(error) if status_code(&error) != Some(404) => Err(error.into()),
        _ => Ok(None),
    }
}

/// What the API server would send about a person's eviction of the pod.
pub fn review(namespace: &str, pod: &str) -> Value {
    let metadata = json!({"name": pod, "namespace": namespace});
    let request = json!({
        "uid": "1",
        "kind": {"group": "policy", "version": "v1", "kind": "Eviction"},
        "resource": {"group": "", "version": "v1", "resource": "pods"},
        "subResource": "eviction",
        "namespace": namespace,
        "name": pod,
        "operation": "CREATE",
        "userInfo": {"username": "person", "groups": ["system:authenticated"]},
        "object": {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata},
        "dryRun": false,
    });
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
}
