//! Pods, and the objects that own or guard them.

use serde_json::{Value, json};

use crate::nodes::kubelet::STOP_SECONDS;

/// A pod template labelled `app=<name>`.
#[derive(Clone, Debug)]
pub struct Workload {
    namespace: String,
    name: String,
    template: Value,
}

impl Workload {
    /// A template with one container, named `main`, that asks for no resources.
    pub fn new(namespace: &str, name: &str) -> Self {
        let template = json!({
            "metadata": {"labels": {"app": name}},
            "spec": {"containers": [{"name": "main", "image": "lab.invalid/app"}]},
        });
        Self { namespace: namespace.to_owned(), name: name.to_owned(), template }
    }

    /// Binds the pods to a node, past the scheduler.
    pub fn on(self, node: &str) -> Self {
        self.with("nodeName", json!(node))
    }

    /// Keeps the pods to the machines that [`Machine::pool`](crate::Machine::pool) made under this name.
    pub fn in_pool(self, pool: &str) -> Self {
        self.with("nodeSelector", json!({"pool": pool}))
    }

    /// Sets the pods' termination grace period.
    pub fn grace(self, seconds: u64) -> Self {
        self.with("terminationGracePeriodSeconds", json!(seconds))
    }

    /// Gives the pods the priority class `system-cluster-critical`.
    pub fn critical(self) -> Self {
        self.with("priorityClassName", json!("system-cluster-critical"))
    }

    /// Has the pods tolerate every taint, the fence's included.
    pub fn tolerating_everything(self) -> Self {
        self.with("tolerations", json!([{"operator": "Exists"}]))
    }

    /// Has the pods tolerate any NoExecute taint for this long, or with `None` for ever.
    pub fn bearing_taints(self, seconds: Option<u64>) -> Self {
        self.with(
            "tolerations",
            json!([{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds}]),
        )
    }

    /// Mounts the pod's annotations through the downward API.
    pub fn reading_annotations(mut self) -> Self {
        let mount = json!({"name": "pod", "mountPath": "/etc/pod"});
        self.template["spec"]["containers"][0]["volumeMounts"] = json!([mount]);
        let item = json!({"path": "annotations", "fieldRef": {"fieldPath": "metadata.annotations"}});
        self.with("volumes", json!([{"name": "pod", "downwardAPI": {"items": [item]}}]))
    }

    /// How long the pods take to exit after SIGTERM.
    pub fn stopping_in(self, seconds: u64) -> Self {
        self.annotated(STOP_SECONDS, &seconds.to_string())
    }

    /// Adds an annotation to the pods.
    pub fn annotated(mut self, key: &str, value: &str) -> Self {
        self.template["metadata"]["annotations"][key] = json!(value);
        self
    }

    /// Gives the container this CPU request, and twice that as its limit.
    pub fn sized(self, millicores: u64) -> Self {
        self.with_container("resources", crate::resize::resources(millicores))
    }

    /// Gives the container this memory request, and twice that as its limit.
    pub fn with_memory(mut self, mebibytes: u64) -> Self {
        let resources = &mut self.template["spec"]["containers"][0]["resources"];
        resources["requests"]["memory"] = format!("{mebibytes}Mi").into();
        resources["limits"]["memory"] = format!("{}Mi", 2 * mebibytes).into();
        self
    }

    /// Has the container restart whenever its CPU is resized.
    pub fn restarting_to_resize(self) -> Self {
        self.with_container(
            "resizePolicy",
            json!([{"resourceName": "cpu", "restartPolicy": "RestartContainer"}]),
        )
    }

    /// Sets any field of the container.
    pub fn with_container(mut self, field: &str, value: Value) -> Self {
        self.template["spec"]["containers"][0][field] = value;
        self
    }

    /// Sets any field of the pod's spec.
    pub fn with(mut self, field: &str, value: Value) -> Self {
        self.template["spec"][field] = value;
        self
    }

    /// One pod with no owner, named as the workload is.
    pub fn pod(&self) -> Value {
        let mut pod = self.object("v1", "Pod", self.template["spec"].clone());
        for field in ["labels", "annotations"] {
            if let Some(value) = self.template["metadata"].get(field) {
                pod["metadata"][field] = value.clone();
            }
        }
        pod
    }

    /// A Deployment of the template, named as the workload is.
    pub fn deployment(&self, replicas: usize) -> Value {
        let spec = json!({"replicas": replicas, "selector": self.selector(), "template": self.template});
        self.object("apps/v1", "Deployment", spec)
    }

    /// A StatefulSet of the template, with no volumes.
    pub fn stateful_set(&self, replicas: usize) -> Value {
        self.object("apps/v1", "StatefulSet", self.deployment(replicas)["spec"].take())
    }

    /// A DaemonSet of the template, named as the workload is.
    pub fn daemon_set(&self) -> Value {
        let spec = json!({"selector": self.selector(), "template": self.template});
        self.object("apps/v1", "DaemonSet", spec)
    }

    /// A PodDisruptionBudget over the workload's pods, named as the workload is.
    pub fn budget(&self, min_available: usize) -> Value {
        let spec = json!({"selector": self.selector(), "minAvailable": min_available});
        self.object("policy/v1", "PodDisruptionBudget", spec)
    }

    fn selector(&self) -> Value {
        json!({"matchLabels": {"app": self.name}})
    }

    fn object(&self, version: &str, kind: &str, spec: Value) -> Value {
        let metadata = json!({"name": self.name, "namespace": self.namespace});
        json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec})
    }
}
