//! What davit stores on a Node, in annotations and conditions.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{node::Taint, pod::Pod};
use crate::kernel::{Cause, Name, Reference, Uid, WorkloadId};

/// What davit notes on a Node in the write that fences it. This is a stored format: only add to it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FenceNote {
    /// When the fence went up, which tells one drain of the node from the next.
    pub since: Timestamp,
    /// davit set the cordon, and so may lift it.
    pub cordoned: bool,
    /// UIDs of the pods that tolerate the fence but were there before it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub residents: Vec<Uid>,
    /// The taints that davit set, other than the one whose key names davit.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<Taint>,
    /// The labels that davit set, other than the one whose value names davit.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// The annotations that davit set to `true`, so that no autoscaler removes the empty node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub annotations: Vec<String>,
    /// When the node left its load balancers, if that was after the fence.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub excluded_at: Option<Timestamp>,
    /// Each workload that had a Ready pod on the node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub workloads: Vec<Baseline>,
    /// The pods were not known when the fence went up, so `workloads` lacks some.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub workloads_unknown: bool,
}

/// The lifecycle conditions that davit writes on a Node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConditionType {
    /// A disruption of the node is expected.
    MaintenancePlanned,
    /// Pods are being taken off the node.
    DrainInProgress,
    /// The pods that had to leave have left.
    Drained,
    /// The drained node is being rebooted, or otherwise worked on.
    MaintenanceInProgress,
}

impl ConditionType {
    /// Every type, in the order in which a drain reaches them.
    pub const ALL: [Self; 4] =
        [Self::MaintenancePlanned, Self::DrainInProgress, Self::Drained, Self::MaintenanceInProgress];

    /// The condition's `type`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::MaintenancePlanned => "MaintenancePlanned",
            Self::DrainInProgress => "DrainInProgress",
            Self::Drained => "Drained",
            Self::MaintenanceInProgress => "MaintenanceInProgress",
        }
    }
}

/// One of the conditions that davit writes on a Node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LifecycleCondition {
    /// The condition's `type`.
    pub kind: ConditionType,
    /// The condition's status is True.
    pub holds: bool,
    /// The cause of the disruption, which is written as the reason.
    pub cause: Cause,
    /// The message, without the prefix that marks it as davit's.
    pub message: String,
    /// The `lastTransitionTime`.
    pub since: Timestamp,
}

/// A workload, and how many Ready pods it had in all before a disruption.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Baseline {
    /// The workload's namespace.
    pub namespace: Name,
    /// The workload's kind, such as Deployment.
    pub kind: Name,
    /// The workload's name.
    pub name: Name,
    /// `None` for a built-in kind.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_version: Option<Name>,
    /// How many Ready pods the workload had, on any node.
    pub ready: u32,
}

impl Baseline {
    /// Stands in `ready` when a pod left before the others were listed. The owner's size then takes its place.
    pub(crate) const ALL: u32 = u32::MAX;

    pub(crate) fn of(pod: &Pod, ready: u32) -> Option<Self> {
        let Reference { namespace, kind, name, api_version } = pod.workload()?;
        Some(Self { namespace, kind, name, api_version, ready })
    }

    pub(crate) fn id(&self) -> WorkloadId {
        WorkloadId::of(&self.namespace, &self.kind, &self.name)
    }

    pub(crate) fn owner(&self) -> Reference {
        let Self { namespace, kind, name, api_version, .. } = self.clone();
        Reference { namespace, kind, name, api_version }
    }

    /// Whether the pod is this workload's. The names are compared, since two workloads may share an id.
    pub(crate) fn owns(&self, pod: &Pod) -> bool {
        pod.meta.key.namespace == self.namespace && pod.owned_by(&self.kind) == Some(&self.name)
    }
}

impl std::fmt::Display for Baseline {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}

/// What davit notes on a Node about its health. This is a stored format: only add to it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HealthNote {
    /// The proof on which davit set `out-of-service`, and so may lift it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub out_of_service: Option<String>,
    /// When each NoExecute taint that has no `timeAdded` was first seen, by `key=value`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub taints_seen: BTreeMap<String, Timestamp>,
}

/// What a rollout notes on a Node that it has marked. This is a stored format: only add to it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RolloutMark {
    /// The rollout that marked the node.
    pub rollout: String,
    /// davit has kept cluster-autoscaler off the node.
    pub shielded: bool,
    /// The rollout has halted, and the node repels new pods.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub suspect: bool,
}
