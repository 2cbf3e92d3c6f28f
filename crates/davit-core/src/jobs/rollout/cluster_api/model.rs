//! Cluster API's kinds, at v1beta2.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    disruption::DrainBehavior,
    jobs::rollout::model::Progress,
    kernel::{Key, Labels, Meta, Selector, objects},
};

pub const HOOK_ANNOTATION: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io/davit";
pub const NAMED_ANNOTATION: &str = "cluster.x-k8s.io/delete-machine";
pub const PAUSED_ANNOTATION: &str = "cluster.x-k8s.io/paused";
pub const SKIP_DRAIN_ANNOTATION: &str = "machine.cluster.x-k8s.io/exclude-node-draining";
/// Cluster API reads no value of those, so this one tells davit's from anyone else's.
pub const OWN_VALUE: &str = "davit";
/// On a MachineDeployment or a Node: what a successor must know, as JSON.
pub(crate) const STATE_ANNOTATION: &str = "davit.dev/rollout-state";
/// On a MachineDeployment: its progress, as JSON.
pub(crate) const PROGRESS_ANNOTATION: &str = "davit.dev/rollout-status";
/// On a MachineDeployment: the UID of its cluster's `kube-system`, by which davit knows it once it has lost every node.
pub(crate) const CLUSTER_ANNOTATION: &str = "davit.dev/rollout-cluster";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cluster {
    pub meta: Meta,
    pub labels: Labels,
    pub is_paused: bool,
    pub is_deleting: bool,
}

/// An object that is kept whole, since much of it is copied without being understood. There are few.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Document(pub Arc<Value>);

impl Document {
    pub fn metadata(&self) -> &Value {
        &self.0["metadata"]
    }

    pub fn spec(&self) -> &Value {
        &self.0["spec"]
    }

    pub fn status(&self) -> &Value {
        &self.0["status"]
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata()["annotations"][key].as_str()
    }

    pub fn generation(&self) -> i64 {
        self.metadata()["generation"].as_i64().unwrap_or_default()
    }

    pub fn is_deleting(&self) -> bool {
        !self.metadata()["deletionTimestamp"].is_null()
    }

    pub fn owners(&self) -> &[Value] {
        self.metadata()["ownerReferences"].as_array().map_or(&[], Vec::as_slice)
    }

    pub fn conditions(&self) -> &[Value] {
        self.status()["conditions"].as_array().map_or(&[], Vec::as_slice)
    }

    /// A counter that is absent or negative reads as 0.
    pub fn count(&self, field: &str) -> u32 {
        self.status()[field].as_u64().map_or(0, |count| count.try_into().unwrap_or(u32::MAX))
    }

    pub fn replicas(&self) -> Option<u32> {
        self.spec()["replicas"].as_u64()?.try_into().ok()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct MachineDeployment {
    pub meta: Meta,
    pub body: Document,
    /// davit is among its field managers.
    pub has_davits_fields: bool,
}

impl MachineDeployment {
    pub(crate) fn cluster_key(&self) -> Key {
        Key::new(
            self.meta.key.namespace.clone(),
            self.body.spec()["clusterName"].as_str().unwrap_or_default(),
        )
    }

    pub fn progress(&self) -> Option<Progress> {
        serde_json::from_str(self.body.annotation(PROGRESS_ANNOTATION)?).ok()
    }

    pub(crate) fn is_taken_over(&self) -> bool {
        self.body.annotation(PAUSED_ANNOTATION) == Some(OWN_VALUE)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct MachineSet {
    pub meta: Meta,
    pub body: Document,
    /// davit is among its field managers.
    pub has_davits_fields: bool,
}

impl MachineSet {
    pub fn controller(&self) -> Option<&Value> {
        self.body.owners().iter().find(|owner| owner["controller"] == true)
    }

    pub fn size(&self) -> u32 {
        self.body.replicas().unwrap_or(0)
    }

    pub fn is_observed(&self) -> bool {
        self.body.status()["observedGeneration"].as_i64() >= Some(self.body.generation())
    }
}

/// A `MachineDrainRule`. An empty list of selectors matches everything.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DrainRule {
    pub meta: Meta,
    /// Of the Machine, and of its Cluster.
    pub machines: Vec<(Selector, Selector)>,
    /// Of the pod, and of its namespace.
    pub pods: Vec<(Selector, Selector)>,
    pub behavior: DrainBehavior,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Namespace {
    pub meta: Meta,
    pub labels: Labels,
}

objects!(Cluster, DrainRule, MachineDeployment, MachineSet, Namespace);
