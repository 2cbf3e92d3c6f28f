//! A MachineDeployment, and what davit stores on one.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{DeploymentStatus, MachineTemplate, Opaque, OwnerReference, SetSelector, TextMap};
use crate::{
    jobs::rollout::{
        action::TemplateRef,
        brake::{Brake, Halt},
        model::Progress,
    },
    kernel::{Amount, Key, Meta, Name, Selector},
};

/// Cluster API's `MachineDeployment`: a number of machines, their template, and how a new template replaces them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MachineDeployment {
    /// Its identity and version.
    pub meta: Meta,
    /// `metadata.generation`, which rises with each change to the spec.
    pub generation: i64,
    /// It has a deletion timestamp. Cluster API can finish that only once davit has lifted its pause.
    pub is_deleting: bool,
    /// What its owner asks davit to do. `None` if davit is to leave it alone.
    pub mode: Option<RolloutMode>,
    /// A ClusterClass owns it, so davit may not take it over.
    pub is_owned_by_class: bool,
    /// The part of its metadata that davit writes.
    pub metadata: DeploymentMetadata,
    /// All of its annotations. Its sets inherit most of them.
    pub annotations: TextMap,
    /// The name of its Cluster, in the same namespace.
    pub cluster: Name,
    /// `spec.replicas`. `None` if that is missing or negative.
    pub replicas: Option<u32>,
    /// `spec.paused`, which stops a rollout and still lets the deployment be scaled.
    pub is_paused: bool,
    /// `spec.rollout.after`: from this time on, a set that was created before it is outdated.
    pub rollout_after: Option<Timestamp>,
    /// How old machines give way to new ones.
    pub strategy: Strategy,
    /// What `spec.selector` requires. It is empty if that cannot be read, and then adopts no set.
    pub selector: Selector,
    /// `spec.selector` as it is written, for a new set.
    pub set_selector: SetSelector,
    /// The template of its machines.
    pub template: MachineTemplate,
    /// The infrastructure and bootstrap templates that `template` refers to.
    pub template_refs: Vec<TemplateRef>,
    /// The fields of its spec that every set inherits: `deletion` and `machineNaming`.
    pub set_options: Opaque,
    /// `None` if it has no status at all, as after a restore.
    pub status: Option<DeploymentStatus>,
    /// davit is among its field managers.
    pub has_davits_fields: bool,
}

impl MachineDeployment {
    /// The progress that davit last noted on it, if that can be read.
    pub fn progress(&self) -> Option<Progress> {
        self.metadata.progress.value.clone()
    }

    /// Why its rollout has halted, if it has.
    pub fn halt(&self) -> Option<&Halt> {
        self.metadata.brake.value.as_ref()?.halt.as_ref()
    }

    pub(crate) fn cluster_key(&self) -> Key {
        Key::new(self.meta.key.namespace.clone(), self.cluster.clone())
    }

    /// Whether davit has paused Cluster API's controller, to do that controller's work itself.
    pub(crate) fn is_taken_over(&self) -> bool {
        self.metadata.paused_by == Some(PausedBy::Davit)
    }
}

/// The value of the annotation `davit.dev/rollout`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RolloutMode {
    /// Cluster API plans the rollout, and davit drains each Machine that is deleted.
    Drain,
    /// davit also plans the rollout, and sizes the sets.
    Managed,
    /// Any other word. davit refuses the deployment, and says so.
    Unknown,
}

/// `spec.rollout.strategy`.
#[derive(Clone, Debug, PartialEq)]
pub enum Strategy {
    /// Old machines are replaced within two limits. A limit that is `None` has its default.
    RollingUpdate {
        /// How many machines there may be above `spec.replicas`.
        max_surge: Option<Amount>,
        /// How many of `spec.replicas` may be unavailable.
        max_unavailable: Option<Amount>,
    },
    /// An old machine is replaced only when someone else deletes it.
    OnDelete,
    /// A type that davit does not know, and so cannot take over.
    Unknown,
}

impl Default for Strategy {
    fn default() -> Self {
        Self::RollingUpdate { max_surge: None, max_unavailable: None }
    }
}

/// The annotations and owners that davit writes on a MachineDeployment. A plan edits a copy of them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeploymentMetadata {
    /// Who set `cluster.x-k8s.io/paused`, if anyone has.
    pub paused_by: Option<PausedBy>,
    /// What the next leader must know about a managed rollout.
    pub state: Stored<ManagedState>,
    /// The canary, and any halt.
    pub brake: Stored<Box<Brake>>,
    /// The progress that `davit status` shows.
    pub progress: Stored<Progress>,
    /// The UID of its cluster's `kube-system`, by which davit still knows the deployment once it has lost every node.
    pub cluster_id: Option<String>,
    /// The revision of its new set, as it is written.
    pub revision: Option<String>,
    /// Its owners, among which its Cluster must be.
    pub owners: Vec<OwnerReference>,
}

/// Who has paused Cluster API's controller for a deployment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PausedBy {
    /// davit has taken the deployment over.
    Davit,
    /// Someone else has paused it, and davit never lifts that pause.
    Other,
}

/// A value that davit keeps in an annotation.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stored<T> {
    /// `None` if the annotation is absent or cannot be read.
    pub value: Option<T>,
    /// The annotation's text is not what davit would write for `value`, so storing any value replaces it.
    pub is_irregular: bool,
}

impl<T> From<Option<T>> for Stored<T> {
    fn from(value: Option<T>) -> Self {
        Self { value, is_irregular: false }
    }
}

/// The take-over of a deployment, and the last order for its sets. This is a stored format: only add to it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ManagedState {
    /// When Cluster API's controller was seen to have stopped.
    pub since: Timestamp,
    /// When the last order was made.
    pub at: Timestamp,
    /// How far the watch of Machines had come, for the leader that made the order.
    pub seen: u64,
    /// The order, by the name of each set.
    pub sets: BTreeMap<Name, SetOrder>,
    /// The size that the deployment is kept at.
    pub size: KeptSize,
}

/// One set's part of an order. This is a stored format: only add to it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SetOrder {
    /// The generation of the set that the order was made from.
    pub generation: i64,
    /// The size that the set is to have.
    pub replicas: u32,
    /// How many machines the set may have made before it saw the order.
    pub most: u32,
}

/// A fall in `spec.replicas` that davit has yet to obey. This is a stored format: only add to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct KeptSize {
    /// `spec.replicas`, as last seen.
    pub replicas: u32,
    /// How much of the fall is put off until a new machine comes up.
    pub deferred: u32,
    /// How many new machines were available when the fall was put off.
    pub updated: u32,
}
