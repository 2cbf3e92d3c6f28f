//! What happened to a pod and its containers, whoever was watching.

use std::{ops::Range, sync::Arc};

use anyhow::{Context, Result};
use serde_json::Value;

use super::Seconds;

/// What a container uses, or requests.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    /// CPU seconds for each second.
    pub cores: f64,
    /// The working set.
    pub bytes: f64,
}

impl Usage {
    /// The usage of this many cores and bytes.
    pub const fn new(cores: f64, bytes: f64) -> Self {
        Self { cores, bytes }
    }
}

/// A pod's controller, and the controller's own if it has one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner {
    pub(super) kind: String,
    pub(super) name: String,
    pub(super) parent: Option<Box<Owner>>,
}

impl Owner {
    /// A controller that nothing owns, such as a `StatefulSet`, a `DaemonSet` or a `Job`.
    pub fn new(kind: &str, name: &str) -> Self {
        Self { kind: kind.to_owned(), name: name.to_owned(), parent: None }
    }

    /// A ReplicaSet of a Deployment.
    pub fn deployment(name: &str, replica_set: &str) -> Self {
        Self::new("ReplicaSet", replica_set).under("Deployment", name)
    }

    /// A Job of a CronJob.
    pub fn cron_job(name: &str, job: &str) -> Self {
        Self::new("Job", job).under("CronJob", name)
    }

    /// Gives a ReplicaSet or a Job an owner of any kind.
    pub fn under(self, kind: &str, name: &str) -> Self {
        Self { parent: Some(Box::new(Self::new(kind, name))), ..self }
    }
}

/// One container, through all its restarts.
#[derive(Clone)]
pub struct ContainerLife {
    pub(super) name: String,
    pub(super) usage: Arc<dyn Fn(Seconds) -> Usage + Send + Sync>,
    pub(super) requests: Option<Usage>,
    /// When each run ended and why, oldest first.
    pub(super) restarts: Vec<(Seconds, &'static str)>,
    pub(super) counter_resets: Vec<Seconds>,
}

impl ContainerLife {
    /// A container whose `usage` is asked at each scrape's Unix time. Its cores hold until the next scrape.
    pub fn new(name: &str, usage: impl Fn(Seconds) -> Usage + Send + Sync + 'static) -> Self {
        Self {
            name: name.to_owned(),
            usage: Arc::new(usage),
            requests: None,
            restarts: Vec::new(),
            counter_resets: Vec::new(),
        }
    }

    /// Has kube-state-metrics report these as `kube_pod_container_resource_requests`.
    pub fn requesting(self, requests: Usage) -> Self {
        Self { requests: Some(requests), ..self }
    }

    /// The container fails and starts again. The new run has a new `id` and `name`, and so new series.
    pub fn restarted_at(self, at: Seconds) -> Self {
        self.terminated(at, "Error")
    }

    /// As [`Self::restarted_at`], but `kube_pod_container_status_last_terminated_reason` then says `OOMKilled`.
    pub fn killed_at(self, at: Seconds) -> Self {
        self.terminated(at, "OOMKilled")
    }

    /// The CPU counter starts again within one series, as at a restart where `id` and `name` are dropped.
    pub fn counter_reset_at(mut self, at: Seconds) -> Self {
        self.counter_resets.push(at);
        self
    }

    fn terminated(mut self, at: Seconds, reason: &'static str) -> Self {
        self.restarts.push((at, reason));
        self.restarts.sort_unstable();
        self
    }

    /// How often the container had restarted by then.
    pub(super) fn restarts_by(&self, at: Seconds) -> usize {
        self.restarts.partition_point(|(restart, _)| *restart <= at)
    }
}

/// One pod, from its start to its end. It need not exist in any cluster.
#[derive(Clone)]
pub struct PodLife {
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) span: Range<Seconds>,
    pub(super) node: String,
    pub(super) owner: Option<Owner>,
    pub(super) containers: Vec<ContainerLife>,
}

impl PodLife {
    /// A pod with no owner and no container yet. Two lives of one name are two pods, as in a StatefulSet.
    pub fn new(namespace: &str, name: &str, span: Range<Seconds>) -> Self {
        Self {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            span,
            node: "node-0".to_owned(),
            owner: None,
            containers: Vec::new(),
        }
    }

    /// A past for a pod that the API server gave, under its name, node and owner. It has no container yet.
    pub fn of(pod: &Value, span: Range<Seconds>) -> Result<Self> {
        let text = |pointer: &str| pod.pointer(pointer).and_then(Value::as_str);
        let (namespace, name) =
            text("/metadata/namespace").zip(text("/metadata/name")).context("the object is not a pod")?;
        let mut life = Self::new(namespace, name, span);
        if let Some(node) = text("/spec/nodeName") {
            life = life.on(node);
        }
        let owner = text("/metadata/ownerReferences/0/kind").zip(text("/metadata/ownerReferences/0/name"));
        life.owner = owner.map(|(kind, name)| {
            // A Deployment names its ReplicaSets after itself and the hash of the template.
            let hash = text("/metadata/labels/pod-template-hash");
            match hash.and_then(|hash| name.strip_suffix(hash)?.strip_suffix('-')) {
                Some(deployment) => Owner::deployment(deployment, name),
                None => Owner::new(kind, name),
            }
        });
        Ok(life)
    }

    /// Gives the pod a controller.
    pub fn owned_by(self, owner: Owner) -> Self {
        Self { owner: Some(owner), ..self }
    }

    /// Names the node that the pod ran on.
    pub fn on(self, node: &str) -> Self {
        Self { node: node.to_owned(), ..self }
    }

    /// Adds a container, which runs for as long as the pod does.
    pub fn with(mut self, container: ContainerLife) -> Self {
        self.containers.push(container);
        self
    }

    pub(super) fn uid(&self) -> String {
        let hex =
            format!("{:x}", md5::compute(format!("{}/{}/{}", self.namespace, self.name, self.span.start)));
        [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
    }
}
