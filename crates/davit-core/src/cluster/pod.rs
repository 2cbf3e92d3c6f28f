//! A pod, and what it has from its workload.

use std::{cmp::Ordering, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::{node::Taint, size::Sizing};
use crate::kernel::{Labels, Meta, Name, NodeName, Reference, WeeklyWindow, WorkloadId, objects, pools};

/// On a pod that only asks an autoscaler for room: the UID of the NodeDisruption that wants the room.
pub const PLACEHOLDER_LABEL: &str = "davit.dev/placeholder";
/// On a pod: the times of the week at which it may be disrupted.
pub const WINDOW_ANNOTATION: &str = "davit.dev/window";
/// The annotation, or the condition, by which a pod says that it is Ready and must not be disrupted just now.
pub const NOT_NOW_KEY: &str = "davit.dev/not-now";

/// A pod. There may be 150,000, so what a workload's pods have in common is [shared](crate::kernel::Share).
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    /// Which object this is, and which version of it.
    pub meta: Meta,
    /// The node that the pod is bound to.
    pub node: Option<NodeName>,
    /// The pod's labels, which PDBs and Services select by.
    pub labels: Labels,
    /// How far the pod has come in its life.
    pub phase: PodPhase,
    /// The Ready condition is True.
    pub ready: bool,
    /// When the pod became Ready or, if it is not, when it ceased to be.
    pub ready_since: Timestamp,
    /// A container keeps crashing, or cannot be started.
    pub is_crashing: bool,
    /// The workload that would replace the pod.
    pub owner: Option<Arc<Owner>>,
    /// The pod is a DaemonSet's or a mirror pod, and has nowhere else to go.
    pub belongs_to_node: bool,
    /// A DaemonSet controls the pod.
    pub is_daemon: bool,
    /// The pod has an emptyDir volume.
    pub has_local_data: bool,
    /// cluster-autoscaler's annotation says that the pod may go, even if it has no owner.
    pub is_safe_to_evict: bool,
    /// The pod has no emptyDir volume that cluster-autoscaler's annotations do not give up.
    pub may_lose_local_data: bool,
    /// cluster-autoscaler's annotation, which overrides the policy on stopping a DaemonSet's pod.
    pub stops_with_node: Option<bool>,
    /// Why the scheduler cannot place it.
    pub unschedulable: Option<Box<str>>,
    /// The pod's priority is that of `system-cluster-critical`, or higher.
    pub critical: bool,
    /// `status.startTime`.
    pub started: Option<Timestamp>,
    /// When the pod was scheduled or, if it does not say, created.
    pub bound_at: Timestamp,
    /// The `deletionTimestamp`: when the grace of a terminating pod runs out.
    pub grace_ends: Option<Timestamp>,
    /// How many seconds of grace a terminating pod was given.
    pub grace_given: u32,
    /// The pod was deleted with no grace, and only a finalizer keeps it.
    pub is_force_deleted: bool,
    /// Its containers are ready, and only a controller's mark says that it is not.
    pub is_marked_unready: bool,
    /// The pod mounts davit's annotations through the downward API.
    pub reads_annotations: bool,
    /// What davit has told the pod in those annotations.
    pub warning: Option<Box<Warning>>,
    /// The DisruptionTarget condition is True.
    pub is_disruption_target: bool,
    /// The eviction API set that condition.
    pub is_evicted: bool,
    /// davit set that condition, to delete the pod without the eviction API.
    pub is_deleted_by_davit: bool,
    /// The containers' resources, and the state of any resize.
    pub sizing: Arc<Sizing>,
    /// The pod's grace, volumes and tolerations.
    pub template: Arc<Template>,
}

/// The larger of the fields that a pod has from its workload.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Template {
    /// `terminationGracePeriodSeconds`.
    pub grace: SignedDuration,
    /// What the pod asks of a voluntary drain.
    pub marker: Option<Marker>,
    /// When the pod would rather not go.
    pub deferral: Option<Box<Deferral>>,
    /// The findings of `davit check` that `davit.dev/accept` accepts.
    pub accepts: Option<Name>,
    /// The names of its PersistentVolumeClaims, less those that are made for this pod alone.
    pub claims: Vec<Name>,
    /// The names of the PersistentVolumeClaims of its ephemeral volumes.
    pub own_claims: Vec<Name>,
    /// The tolerations that can match a NoSchedule taint.
    pub tolerations: Vec<Toleration>,
    /// The tolerations that can match a NoExecute taint, in order.
    pub no_execute_tolerations: Vec<Toleration>,
}

impl Pod {
    /// Whether the pod runs or is going to, and is not terminating.
    pub fn is_active(&self) -> bool {
        self.phase != PodPhase::Finished && self.grace_ends.is_none()
    }

    /// Whether the pod is Ready and not terminating.
    pub fn is_serving(&self) -> bool {
        self.ready && self.is_active()
    }

    /// Whether the pod is terminating with less grace than it asks for. A kubelet ends every deletion with none.
    pub(crate) fn is_grace_cut(&self) -> bool {
        self.grace_given > 0 && i64::from(self.grace_given) < self.template.grace.as_secs()
    }

    /// Whether davit made the pod to ask for room. It is no app's, and gives way to every pod that davit moves.
    pub fn is_placeholder(&self) -> bool {
        self.labels.get(PLACEHOLDER_LABEL).is_some()
    }

    /// The name of the pod's workload, if that is of this kind.
    pub fn owned_by(&self, kind: &str) -> Option<&Name> {
        self.owner.as_ref().filter(|owner| &*owner.kind == kind).map(|owner| &owner.name)
    }

    pub(crate) fn workload_id(&self) -> Option<WorkloadId> {
        self.owner.as_ref().map(|owner| owner.id)
    }

    /// The workload that would replace the pod.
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

/// A pod's `status.phase`, as far as a drain tells the phases apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PodPhase {
    /// The pod has yet to start all of its containers.
    Pending,
    /// The pod runs, or has a phase that davit does not know.
    #[default]
    Running,
    /// The pod has succeeded or failed.
    Finished,
}

/// A pod's controller or, for a ReplicaSet's pod, the Deployment above that.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Owner {
    /// The owner's kind, such as Deployment.
    pub kind: Name,
    /// The owner's name, in the pod's namespace.
    pub name: Name,
    /// `None` for a built-in owner.
    pub api_version: Option<Name>,
    /// The hash by which the owner's pods are indexed.
    pub id: WorkloadId,
}

impl Owner {
    /// An owner of a built-in kind.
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
    /// Do not evict the pod, and wait for it.
    DoNotDisrupt {
        /// The annotation or label that says so, for messages.
        key: &'static str,
        /// When the protection ends, if it does.
        until: Option<Timestamp>,
    },
    /// Leave the pod running, and do not wait for it.
    Skip,
}

/// A pod's own say in when it goes. Unlike a marker, it holds a node only for as long as a policy allows.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Deferral {
    /// Its windows, of which there may be none, or why they cannot be read.
    pub windows: Result<Vec<WeeklyWindow>, String>,
    /// It says "Ready, but not now".
    pub not_now: Option<NotNow>,
}

/// What a pod has said with [`NOT_NOW_KEY`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NotNow {
    /// Its reason or its time, as a clause, or nothing.
    pub detail: String,
    /// When it ends by itself, if it does.
    pub until: Option<Timestamp>,
}

/// The annotations that tell a pod why it is being stopped.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Warning {
    /// The value of `davit.dev/cause`.
    pub cause: Option<String>,
    /// The value of `davit.dev/deadline`.
    pub deadline: Option<String>,
}

/// One of a pod's tolerations.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Toleration {
    /// The key of the taints that it is for. An empty key is for all.
    pub key: String,
    /// Exists, Equal, Gt or Lt. An empty operator means Equal.
    pub operator: String,
    /// What the taint's value is compared with.
    pub value: String,
    /// The effect of the taints that it is for. An empty effect is for all.
    pub effect: String,
    /// How long the pod may stay under a NoExecute taint. `None` is for ever.
    pub toleration_seconds: Option<i64>,
}

impl Toleration {
    /// Whether it tolerates the taint, or `None` if that rests on an operator that davit does not know.
    ///
    /// <https://github.com/kubernetes/kubernetes/blob/master/staging/src/k8s.io/api/core/v1/toleration.go>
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
