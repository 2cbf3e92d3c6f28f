//! A pod, and what it has from its workload.

use std::{cmp::Ordering, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::{node::Taint, size::Sizing};
use crate::kernel::{Labels, Meta, Name, NodeName, Reference, WorkloadId, objects, pools};

/// There may be 150,000, so what a workload's pods have in common is [shared](super::Share).
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub meta: Meta,
    pub node: Option<NodeName>,
    pub labels: Labels,
    pub phase: PodPhase,
    pub ready: bool,
    pub ready_since: Timestamp,
    /// What would replace it.
    pub owner: Option<Arc<Owner>>,
    /// A DaemonSet's or a mirror pod: it belongs to the node, and has nowhere else to go.
    pub belongs_to_node: bool,
    pub is_daemon: bool,
    /// It has an emptyDir volume.
    pub has_local_data: bool,
    /// cluster-autoscaler's annotations say that it may go though it has no owner, and that its local data may.
    pub is_safe_to_evict: bool,
    pub may_lose_local_data: bool,
    /// cluster-autoscaler's annotation, which overrides the policy on stopping a DaemonSet's pod.
    pub stops_with_node: Option<bool>,
    /// Why the scheduler cannot place it.
    pub unschedulable: Option<Box<str>>,
    pub critical: bool,
    pub started: Option<Timestamp>,
    pub bound_at: Timestamp,
    /// The `deletionTimestamp`: when the grace of a terminating pod runs out.
    pub grace_ends: Option<Timestamp>,
    /// It was deleted with no grace, and only a finalizer keeps it.
    pub is_force_deleted: bool,
    /// Its containers are ready, and only a controller's mark says that it is not.
    pub is_marked_unready: bool,
    /// It mounts davit's annotations through the downward API.
    pub reads_annotations: bool,
    pub warning: Option<Box<Warning>>,
    pub is_disruption_target: bool,
    pub sizing: Arc<Sizing>,
    pub template: Arc<Template>,
}

/// The larger of the fields that a pod has from its workload.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Template {
    pub grace: SignedDuration,
    pub marker: Option<Marker>,
    /// The names of its PersistentVolumeClaims, less those that are made for this pod alone.
    pub claims: Vec<Name>,
    pub own_claims: Vec<Name>,
    /// Only those that can match a NoSchedule taint.
    pub tolerations: Vec<Toleration>,
    /// Those that can match a NoExecute taint, in order.
    pub no_execute_tolerations: Vec<Toleration>,
}

impl Pod {
    /// It runs, or is to.
    pub fn is_active(&self) -> bool {
        self.phase != PodPhase::Finished && self.grace_ends.is_none()
    }

    pub fn is_serving(&self) -> bool {
        self.ready && self.is_active()
    }

    pub fn owned_by(&self, kind: &str) -> Option<&Name> {
        self.owner.as_ref().filter(|owner| &*owner.kind == kind).map(|owner| &owner.name)
    }

    pub(crate) fn workload_id(&self) -> Option<WorkloadId> {
        self.owner.as_ref().map(|owner| owner.id)
    }

    pub fn workload(&self) -> Option<Reference> {
        let Owner { kind, name, api_version, .. } = self.owner.as_deref()?.clone();
        Some(Reference { namespace: self.meta.key.namespace.clone(), kind, name, api_version })
    }

    pub(crate) fn tolerates(&self, taint: &Taint) -> bool {
        self.template.tolerations.iter().any(|toleration| toleration.matches(taint) == Some(true))
    }

    /// The owner that its `ownerReferences` name. Its workload may be a Deployment that is only guessed from that name.
    pub(crate) fn controller(&self) -> Option<Reference> {
        let workload = self.workload()?;
        Some(match self.revision() {
            Some(hash) => {
                Reference::new(&workload.namespace, "", "ReplicaSet", &format!("{}-{hash}", workload.name))
            }
            None => workload,
        })
    }

    /// Tells one ReplicaSet of a Deployment from the next.
    pub(crate) fn revision(&self) -> Option<&str> {
        self.owned_by("Deployment").and(self.labels.get("pod-template-hash"))
    }

    /// Whether another pod is expected in its place. A Job's may simply finish.
    pub(crate) fn is_replaced_when_lost(&self) -> bool {
        !self.belongs_to_node && self.owner.as_ref().is_some_and(|owner| &*owner.kind != "Job")
    }

    /// Whether a drain has anything to do with it. A finished pod runs nothing, and its logs may still be wanted.
    pub fn is_drainable(&self) -> bool {
        !self.belongs_to_node && self.phase != PodPhase::Finished
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PodPhase {
    Pending,
    #[default]
    Running,
    Finished,
}

/// A pod's controller or, for a ReplicaSet's pod, the Deployment above that.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Owner {
    pub kind: Name,
    pub name: Name,
    /// `None` for a built-in owner.
    pub api_version: Option<Name>,
    pub id: WorkloadId,
}

impl Owner {
    pub fn new(namespace: &str, kind: &str, name: &str) -> Self {
        Self {
            kind: kind.into(),
            name: name.into(),
            api_version: None,
            id: WorkloadId::of(namespace, kind, name),
        }
    }
}

/// What a pod asks of a voluntary drain, under davit's key or another tool's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Marker {
    DoNotDisrupt {
        key: &'static str,
        until: Option<Timestamp>,
    },
    /// Leave it running, and do not wait for it.
    Skip,
}

/// The annotations that tell a pod why it is being stopped.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Warning {
    pub cause: Option<String>,
    pub deadline: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Toleration {
    pub key: String,
    pub operator: String,
    pub value: String,
    pub effect: String,
    pub toleration_seconds: Option<i64>,
}

impl Toleration {
    /// `None` if that rests on an operator that davit does not know.
    pub fn matches(&self, taint: &Taint) -> Option<bool> {
        let is_addressed = (self.key.is_empty() || self.key == taint.key)
            && (self.effect.is_empty() || self.effect == taint.effect);
        let order = || Some(taint.value.parse::<i64>().ok()?.cmp(&self.value.parse().ok()?));
        match self.operator.as_str() {
            _ if !is_addressed => Some(false),
            "Exists" => Some(true),
            "Equal" | "" => Some(self.value == taint.value),
            "Gt" => Some(order() == Some(Ordering::Greater)),
            "Lt" => Some(order() == Some(Ordering::Less)),
            _ => None,
        }
    }
}

pools!(Owner, Sizing, Template);

objects!(Pod);
