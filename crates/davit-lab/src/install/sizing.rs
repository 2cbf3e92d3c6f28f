//! The recommender and the webhook, as the chart installs them, and a stand-in for the metrics API.

use std::path::Path;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    Api, Chart, Cluster, Launch, Port, eventually, minimal_definition,
    object::{items, name},
};

/// The metrics API is a CRD here, so that the API server itself serves what [`report`] stores.
pub fn metrics_definition() -> Value {
    let mut definition = minimal_definition("metrics.k8s.io", "v1beta1", "PodMetrics", "Namespaced");
    definition["metadata"] = json!({"name": "pods.metrics.k8s.io", "annotations": {"api-approved.kubernetes.io": "unapproved, for tests"}});
    definition["spec"]["names"]["plural"] = "pods".into();
    let beta = definition["spec"]["versions"][0].take();
    let mut stable = beta.clone();
    stable["name"] = "v1".into();
    stable["storage"] = false.into();
    definition["spec"]["versions"] = json!([beta, stable]);
    definition
}

/// Enough of a CRD to store VerticalPodAutoscalerCheckpoints.
pub fn checkpoint_definition() -> Value {
    let mut definition =
        minimal_definition("autoscaling.k8s.io", "v1", "VerticalPodAutoscalerCheckpoint", "Namespaced");
    definition["metadata"]["annotations"] = json!({"api-approved.kubernetes.io": "unapproved, for tests"});
    definition["spec"]["versions"][0]["subresources"] = json!({});
    definition
}

/// A PodMetrics object which says that every container of the pod uses this much.
pub fn usage(pod: &Value, at: Timestamp, millicores: u64, bytes: u64) -> Value {
    let used = json!({"cpu": format!("{}n", millicores * 1_000_000), "memory": bytes.to_string()});
    let all = items(&pod["spec"]["initContainers"]).iter().chain(items(&pod["spec"]["containers"]));
    json!({
        "apiVersion": "metrics.k8s.io/v1beta1",
        "kind": "PodMetrics",
        "metadata": {"name": name(pod), "namespace": pod["metadata"]["namespace"]},
        "timestamp": format!("{at:.0}"),
        "containers": all.map(|container| json!({"name": container["name"], "usage": used})).collect::<Value>(),
    })
}

/// Stores the pod's [`usage`] as of now, in place of any earlier sample.
pub async fn report(api: &Api, pod: &Value, millicores: u64, bytes: u64) -> Result<()> {
    let (sample, namespace) =
        (usage(pod, Timestamp::now(), millicores, bytes), &pod["metadata"]["namespace"]);
    let collection =
        format!("/apis/metrics.k8s.io/v1beta1/namespaces/{}/pods", namespace.as_str().unwrap_or_default());
    if api.merge(&format!("{collection}/{}", name(pod)), &sample).await.is_err() {
        api.post(&collection, &sample).await?;
    }
    Ok(())
}

/// One namespace's installation. Its webhook is on loopback, and is asked only about that namespace.
pub struct Sizing {
    namespace: String,
    token: String,
    port: Port,
}

impl Sizing {
    /// Creates all of the chart's sizing objects but the Deployment, and waits until their roles are in force.
    pub async fn install(cluster: &Cluster, namespace: &str) -> Result<Self> {
        let chart = Chart::new(namespace).set("sizing.recommend", true).set("sizing.admission", true);
        let (api, objects) =
            (cluster.api()?, chart.set("resize.admissionLeaseNamespace", namespace).objects().await?);
        let token = cluster.service_account(namespace, "davit-sizing").await?;
        for object in
            objects.iter().filter(|it| name(it).starts_with("davit-sizing") && it["kind"] != "Deployment")
        {
            api.ensure(object).await?;
        }
        let (own, secret) =
            (cluster.api_as(Some(&token))?, format!("/api/v1/namespaces/{namespace}/secrets/davit-sizing"));
        eventually("the roles to be in force", || async { Ok(own.get(&secret).await.map(drop)?) }).await?;
        Ok(Self { namespace: namespace.into(), token, port: Port::claim()? })
    }

    /// A `davit run --sizing-only` that reaches the API server at `server`. The caller adds `--recommend` or
    /// `--admission`.
    pub fn launch(&self, binary: &Path, cluster: &Cluster, server: &str) -> Launch {
        let (namespace, port) = (&self.namespace, &self.port);
        let flags = format!(
            "--sizing-only --recommender-interval=1s --vpa-object-namespace={namespace} --status-lease-namespace={namespace} \
             --admission-port={port} --admission-url=https://127.0.0.1:{port}/"
        );
        Launch::new(binary, cluster.kubeconfig_text(server, &self.token, namespace))
            .args(flags.split_whitespace())
    }

    /// The path of the MutatingWebhookConfiguration that this installation's davit writes.
    pub fn registration(&self) -> String {
        format!(
            "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/davit-sizing.{}",
            self.namespace
        )
    }

    /// A client of the webhook that trusts what the API server is told to.
    pub async fn client(&self, api: &Api) -> Result<Api> {
        super::webhook_client(&api.get(&self.registration()).await?, &self.port).await
    }
}

/// What the API server would send about the owner's next pod.
pub fn review(pod: &Value, owner: &Value) -> Value {
    let mut object = pod.clone();
    object["metadata"]["ownerReferences"] = json!([{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name(owner), "uid": owner["metadata"]["uid"], "controller": true}]);
    let request = json!({"uid": "1", "kind": {"kind": "Pod"}, "operation": "CREATE", "namespace": pod["metadata"]["namespace"], "object": object});
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
}

/// The first container's target, in millicores and bytes.
pub fn target(vpa: &Value) -> Result<(u64, u64)> {
    let target = &vpa["status"]["recommendation"]["containerRecommendations"][0]["target"];
    ensure!(target.is_object(), "there is no recommendation: {}", vpa["status"]);
    let memory = target["memory"].as_str().and_then(|text| text.parse::<davit_core::kernel::Quantity>().ok());
    Ok((crate::resize::millicores(target), memory.map_or(0, |it| it.in_units_of(1000))))
}
