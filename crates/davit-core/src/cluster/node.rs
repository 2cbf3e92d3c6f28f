//! A Node, and its taints.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    maintenance::Maintenance,
    node_notes::{ConditionType, FenceNote, HealthNote, LifecycleCondition, RolloutMark},
    ownership::Ownership,
    size::{Amounts, NodeTerm},
};
use crate::kernel::{
    InstanceId, Key, Labels, Meta, Name, NodeName, Quantity, digest, named_variants, objects, pools,
};

/// The key of the taint that davit fences a node with.
pub const TAINT_KEY: &str = "davit.dev/disruption";
/// The taint that the scheduler takes a cordon for.
pub(crate) const CORDON_TAINT_KEY: &str = "node.kubernetes.io/unschedulable";
/// The taint that has Kubernetes delete a node's pods and detach its volumes by force.
pub(crate) const OUT_OF_SERVICE_TAINT_KEY: &str = "node.kubernetes.io/out-of-service";
/// The annotation that keeps cluster-autoscaler from removing a node.
pub const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
/// The annotation that keeps Karpenter from disrupting a node or a pod.
pub const KARPENTER_MARKER: &str = "karpenter.sh/do-not-disrupt";
/// davit's own annotation of that kind.
pub const OWN_MARKER: &str = "davit.dev/do-not-disrupt";
/// The annotation by which a person has the guard let every eviction from a node through.
pub const UNGUARDED_ANNOTATION: &str = "davit.dev/unguarded";
/// The taint with which Karpenter closes a node that it is removing.
pub(crate) const KARPENTER_TAINT_KEY: &str = "karpenter.sh/disrupted";
/// The taint with which cluster-autoscaler does.
pub(crate) const AUTOSCALER_TAINT_KEY: &str = "ToBeDeletedByClusterAutoscaler";
/// The label that takes a node out of the cloud's load balancers.
pub const EXCLUSION_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// The value that davit gives that label, which tells its exclusion from anyone else's.
pub const EXCLUSION_VALUE: &str = "davit";

/// A Node, with what davit and other tools have noted on it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    /// Which object this is, and which version of it.
    pub meta: Meta,
    /// The Node's labels, which policies and pods select by.
    pub labels: Labels,
    /// `spec.providerID`, which names the machine in its cloud.
    pub provider_id: Option<String>,
    /// The id that the kubelet reports for this boot. A new one shows a reboot.
    pub boot_id: Option<String>,
    /// The first address of each type.
    pub addresses: Labels,
    /// Every taint, whoever set it, in the Node's own order.
    pub taints: Vec<Taint>,
    /// `spec.unschedulable`, whoever set it.
    pub cordoned: bool,
    /// The CPU and memory that the node offers to pods.
    pub allocatable: Amounts,
    /// All else that it offers, such as `pods` and extended resources.
    pub other_allocatable: Arc<[(Name, Quantity)]>,
    /// What davit noted when it fenced the node. [`Self::fence`] says whether the fence still stands.
    pub note: Option<FenceNote>,
    /// The note that another writer removed while leaving davit's taint, kept so that it can be put back.
    pub lost_note: Option<FenceNote>,
    /// What the Ready condition says.
    pub readiness: Readiness,
    /// The Ready condition's `lastTransitionTime`, on its writer's clock.
    pub readiness_since: Option<Timestamp>,
    /// Every condition, whoever wrote it.
    pub conditions: Vec<NodeCondition>,
    /// When the kubelet last posted its status, on its own clock.
    pub reported_at: Option<Timestamp>,
    /// What `--node-health` has noted on the Node.
    pub health_note: HealthNote,
    /// An administrator's or a fencing tool's word that the machine is off, as `UID/bootID`.
    pub powered_off: Option<String>,
    /// Its Cluster API Machine.
    pub machine: Option<Key>,
    /// What a rollout has noted on the Node.
    pub rollout_mark: Option<RolloutMark>,
    /// The order for work on the drained node, the work that is done, and its agent's report.
    pub maintenance: Maintenance,
    /// Someone has told cluster-autoscaler whether it may remove the node.
    pub has_scale_down_setting: bool,
    /// Someone has told Karpenter whether it may disrupt the node.
    pub has_karpenter_setting: bool,
    /// Who manages the list of taints, which is one field.
    pub taint_ownership: Ownership,
    /// What kube-controller-manager was the last to write.
    pub built_in_writes: BuiltInWrites,
    /// The node has been Ready, as far as the object shows or this process has seen.
    pub was_ever_ready: bool,
    /// The Node has a `deletionTimestamp`.
    pub is_deleting: bool,
    /// kured says that it is rebooting the machine.
    pub is_rebooting: bool,
    /// The key of the annotation that forbids voluntary disruption.
    pub do_not_disrupt: Option<&'static str>,
    /// A person has told the guard to let every eviction from the node through.
    pub is_unguarded: bool,
    /// The lifecycle conditions that davit wrote.
    pub lifecycle_conditions: Vec<LifecycleCondition>,
    /// The lifecycle conditions that someone else wrote, which davit leaves alone.
    pub foreign_conditions: Vec<ConditionType>,
}

impl Node {
    pub(crate) const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
    pub(crate) const CONTROL_PLANE_LABELS: [&str; 2] =
        ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];

    /// The name by which pods and NodeDisruptions refer to the node.
    pub fn name(&self) -> NodeName {
        self.meta.key.node_name()
    }

    /// The node's machine, if it has a providerID.
    pub fn instance(&self) -> Option<InstanceId> {
        self.provider_id.as_deref().map(instance_of)
    }

    /// The node's zone, by today's label or else by the one before it.
    pub(crate) fn zone(&self) -> Option<&str> {
        let zone = self.labels.get(Self::ZONE_LABEL);
        zone.or_else(|| self.labels.get("failure-domain.beta.kubernetes.io/zone"))
            .filter(|zone| !zone.is_empty())
    }

    /// Whether a pod with this node selector and affinity may run here.
    pub(crate) fn matches_any(&self, terms: &[NodeTerm]) -> bool {
        let fields = || [("metadata.name", &*self.meta.key.name)].into_iter().collect();
        let matches = |term: &NodeTerm| {
            term.labels.matches(&self.labels) && (term.fields.0.is_empty() || term.fields.matches(&fields()))
        };
        terms.is_empty() || terms.iter().any(matches)
    }

    pub(crate) fn is_control_plane(&self) -> bool {
        Self::CONTROL_PLANE_LABELS.iter().any(|role| self.labels.get(role).is_some())
    }

    /// Whether cluster-autoscaler or Karpenter has chosen to remove the node.
    pub(crate) fn is_scaled_down(&self) -> bool {
        self.has_taint(AUTOSCALER_TAINT_KEY) || self.has_taint(KARPENTER_TAINT_KEY)
    }

    /// Whether a person or another tool is taking the node's pods off, or shows the signs of being about to.
    pub(crate) fn is_closed_by_others(&self) -> bool {
        let is_cordoned = self.cordoned && self.note.as_ref().is_none_or(|note| !note.cordoned);
        is_cordoned || self.is_scaled_down() || self.is_drained_by_others() || self.is_deleting
    }

    /// Another tool says, with one of Kubernetes' lifecycle conditions, that it is taking the node out or has done so.
    pub(crate) fn is_drained_by_others(&self) -> bool {
        let is_own = |kind: &str| self.lifecycle_conditions.iter().any(|own| own.kind.as_str() == kind);
        ["DrainInProgress", "Drained", "MaintenanceInProgress", "GracefulNodeShutdownInProgress"]
            .into_iter()
            .any(|kind| self.has_condition(kind, ConditionStatus::True) && !is_own(kind))
    }

    /// The condition of this type.
    pub fn condition(&self, kind: &str) -> Option<&NodeCondition> {
        self.conditions.iter().find(|condition| &*condition.kind == kind)
    }

    /// Whether the condition of this type is there, with this status.
    pub fn has_condition(&self, kind: &str, status: ConditionStatus) -> bool {
        self.condition(kind).is_some_and(|condition| condition.status == status)
    }

    /// A name for one of its records, which is the same for the same `dedup_key`.
    pub fn record_name(&self, prefix: &str, dedup_key: &str) -> Name {
        const HOST_MAX: usize = 200;
        let host: String = self.name().chars().take(HOST_MAX).collect();
        format!("{prefix}-{}-{}", host.trim_end_matches(['.', '-']), &digest(dedup_key)[8..]).into()
    }

    /// Whether a rollout has halted, and blames this node's image.
    pub fn is_suspect(&self) -> bool {
        self.rollout_mark.as_ref().is_some_and(|mark| mark.suspect)
    }

    pub(crate) fn is_on_aws(&self) -> bool {
        self.provider_id.as_deref().is_some_and(|id| id.starts_with("aws://"))
    }

    /// Whether any taint has this key, whatever its effect.
    pub fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| taint.key == key)
    }

    /// The first taint that davit set.
    pub fn own_taint(&self) -> Option<&Taint> {
        self.taints.iter().find(|taint| self.owns(taint))
    }

    pub(crate) fn last_note(&self) -> Option<&FenceNote> {
        self.note.as_ref().or(self.lost_note.as_ref())
    }

    /// Whether davit set this taint.
    pub fn owns(&self, taint: &Taint) -> bool {
        taint.is_own() || self.last_note().is_some_and(|note| note.taints.iter().any(|noted| noted.is(taint)))
    }

    /// The note, if the node is in fact closed to new pods.
    pub fn fence(&self) -> Option<&FenceNote> {
        let is_barrier = |taint: &Taint| self.owns(taint) && taint.effect != "PreferNoSchedule";
        if self.cordoned || self.taints.iter().any(is_barrier) { self.note.as_ref() } else { None }
    }
}

/// What identifies a machine: an EC2 instance id, which notices give without the zone, or else the whole providerID.
pub fn instance_of(provider_id: &str) -> InstanceId {
    let id = provider_id.trim().to_ascii_lowercase();
    match id.strip_prefix("aws://").and_then(|path| path.trim_end_matches('/').rsplit('/').next()) {
        Some(instance) => instance.into(),
        None => id.into(),
    }
}

/// What a Node's Ready condition says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Readiness {
    /// The kubelet says that it can run pods.
    Ready,
    /// The kubelet says that it cannot run pods, or has never reported.
    #[default]
    NotReady,
    /// The kubelet has fallen silent.
    Unreachable,
}

/// A taint on a Node. Other writers' taints are sent back exactly as they were read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Taint {
    /// What a toleration must name.
    pub key: String,
    /// The value, which may be empty.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub value: String,
    /// NoSchedule, PreferNoSchedule or NoExecute.
    pub effect: String,
    /// When the taint was added, kept as text so that it is written back unchanged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_added: Option<String>,
}

impl Taint {
    /// An undated taint that keeps new pods off.
    pub fn no_schedule(key: &str, value: &str) -> Self {
        Self { key: key.into(), value: value.into(), effect: "NoSchedule".into(), time_added: None }
    }

    pub(crate) fn is_no_execute(&self) -> bool {
        self.effect == "NoExecute"
    }

    pub(crate) fn added_at(&self) -> Option<Timestamp> {
        self.time_added.as_ref()?.parse().ok()
    }

    /// Whether both are the same taint, whatever time each was added at.
    pub fn is(&self, other: &Self) -> bool {
        (&self.key, &self.value, &self.effect) == (&other.key, &other.value, &other.effect)
    }

    /// Whether it is davit's by its name alone. Any other is davit's only if the note says so.
    pub fn is_own(&self) -> bool {
        self.key == TAINT_KEY && self.effect == "NoSchedule"
    }
}

/// One of a Node's conditions, whoever wrote it.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeCondition {
    /// The condition's `type`.
    pub kind: Name,
    /// Whether the condition holds.
    pub status: ConditionStatus,
    /// The `lastTransitionTime`, on its writer's clock.
    pub since: Option<Timestamp>,
}

named_variants!(
    /// The `status` of a condition. Any word that davit does not know reads as Unknown.
    ConditionStatus {
        True,
        False,
        #[default]
        Unknown
    }
);

/// The fields that kube-controller-manager was the last to write.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct BuiltInWrites {
    /// It manages the list of taints.
    pub taints: bool,
    /// It manages a part of the Ready condition.
    pub readiness: bool,
}

pools!([(Name, Quantity)]);

objects!(Node => NodeName);
