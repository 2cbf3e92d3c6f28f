//! Cluster API's kinds at v1beta2, as far as a rollout reads or writes them. `davit-api` converts them both ways.

mod deployment;
mod set;
mod status;

use std::{collections::BTreeMap, sync::Arc};

pub use deployment::{
    DeploymentMetadata, KeptSize, MachineDeployment, ManagedState, PausedBy, RolloutMode, SetOrder, Stored,
    Strategy,
};
use serde::Serialize;
use serde_json::Value;
pub use set::{MachineSet, MachineTemplate, SetSelector};
pub use status::{DeploymentStatus, ReplicaCounts, SetStatus, StatusCondition, V1Beta1Status, VersionCount};

use crate::{
    disruption::DrainBehavior,
    kernel::{Labels, Meta, Selector, objects},
};

/// The version of Cluster API that davit reads and writes.
pub const CLUSTER_API_VERSION: &str = "cluster.x-k8s.io/v1beta2";
/// On a Machine: davit's pre-drain hook, at which Cluster API holds a deletion for as long as it is there.
pub const HOOK_ANNOTATION: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io/davit";
/// On a Machine: it is the first to go when its set shrinks. A Machine that has this is called named.
pub const NAMED_ANNOTATION: &str = "cluster.x-k8s.io/delete-machine";
/// On a Machine: Cluster API skips its own drain.
pub const SKIP_DRAIN_ANNOTATION: &str = "machine.cluster.x-k8s.io/exclude-node-draining";
/// What davit sets Cluster API's annotations to. Cluster API reads no value, so this tells davit's from anyone else's.
pub const OWN_VALUE: &str = "davit";
/// On any of Cluster API's objects: its controller leaves the object alone, whatever the value.
pub const PAUSED_ANNOTATION: &str = "cluster.x-k8s.io/paused";
/// On a MachineSet: its place among the deployment's templates. On a MachineDeployment: that of its new set.
pub const REVISION_ANNOTATION: &str = "machinedeployment.clusters.x-k8s.io/revision";
/// On a MachineSet whose template has come back: the revisions that it had before, with commas between them.
pub const REVISION_HISTORY_ANNOTATION: &str = "machinedeployment.clusters.x-k8s.io/revision-history";
/// On a MachineDeployment or a Node: what the next leader must know, as JSON.
pub const ROLLOUT_STATE_ANNOTATION: &str = "davit.dev/rollout-state";
/// On a MachineDeployment: the [`RolloutMode`] that its owner asks for.
pub const ROLLOUT_MODE_ANNOTATION: &str = "davit.dev/rollout";
/// On a MachineDeployment: its canary and any halt, as JSON.
pub const BRAKE_ANNOTATION: &str = "davit.dev/rollout-brake";
/// On a MachineDeployment: its progress, as JSON.
pub const ROLLOUT_PROGRESS_ANNOTATION: &str = "davit.dev/rollout-status";
/// On a MachineDeployment: see [`DeploymentMetadata::cluster_id`].
pub const ROLLOUT_CLUSTER_ANNOTATION: &str = "davit.dev/rollout-cluster";

/// Labels or annotations that a plan may edit.
pub type TextMap = BTreeMap<String, String>;

/// A part of an object that davit copies without understanding it, so that fields which are new to davit survive.
///
/// It can be compared and serialized, and nothing can be read out of it. The default stands for an absent field.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Opaque(Arc<Value>);

impl From<Value> for Opaque {
    fn from(value: Value) -> Self {
        Self(value.into())
    }
}

/// An entry of `metadata.ownerReferences`. It is kept whole, because a patch replaces the whole list.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct OwnerReference {
    /// The owner's group and version.
    pub api_version: String,
    /// The owner's kind, such as `Cluster`.
    pub kind: String,
    /// The owner's name, in the namespace of the object that it owns.
    pub name: String,
    /// Tells the owner from a later object of the same name.
    pub uid: String,
    /// Whether this is the one owner that manages the object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controller: Option<bool>,
    /// Whether a foreground deletion of the owner waits for the object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block_owner_deletion: Option<bool>,
}

impl OwnerReference {
    /// A reference to one of Cluster API's objects, as an owner that is not the controller.
    pub(super) fn to(kind: &str, owner: &Meta) -> Self {
        Self {
            api_version: CLUSTER_API_VERSION.into(),
            kind: kind.into(),
            name: owner.key.name.to_string(),
            uid: owner.uid.to_string(),
            ..Self::default()
        }
    }
}

/// Cluster API's `Cluster`, which can pause or end the work on all of its deployments.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cluster {
    /// Its identity and version.
    pub meta: Meta,
    /// What a MachineDrainRule's `clusterSelector` selects by.
    pub labels: Labels,
    /// It has `spec.paused` or the annotation, as during `clusterctl move`. davit then writes nothing.
    pub is_paused: bool,
    /// It has a deletion timestamp, so davit hands back all that it holds.
    pub is_deleting: bool,
}

/// A `MachineDrainRule`. An empty list of selectors matches everything.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DrainRule {
    /// Its identity and version. Of several rules that cover a pod, the first by name applies.
    pub meta: Meta,
    /// Each pair selects a Machine, and that Machine's Cluster.
    pub machines: Vec<(Selector, Selector)>,
    /// Each pair selects a pod, and that pod's namespace.
    pub pods: Vec<(Selector, Selector)>,
    /// What a drain does with the pods that the rule covers.
    pub behavior: DrainBehavior,
}

objects!(Cluster, DrainRule, MachineDeployment, MachineSet);
