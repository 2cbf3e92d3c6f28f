//! Deployments and their HorizontalPodAutoscalers, as far as starting a replacement first needs them.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{ownership::Ownership, size::PerResource};
use crate::kernel::{Key, Meta, Name, NodeName, Uid, objects};

/// A Deployment, as far as a surge needs it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Deployment {
    /// Which object this is, and which version of it.
    pub meta: Meta,
    /// The state of `spec.replicas`.
    pub scale: Scale,
    /// What `davit.dev/surge` says, if it is there.
    pub opts_in: Option<bool>,
    /// Why it must not have an extra pod, as the end of a sentence.
    pub objection: Option<&'static str>,
    /// Its controller has seen the present spec.
    pub is_observed: bool,
    /// Why its pods cannot be created, such as a quota.
    pub failure: Option<String>,
}

/// A HorizontalPodAutoscaler (HPA).
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Autoscaler {
    /// Which object this is, and which version of it.
    pub meta: Meta,
    /// The Deployment, if it scales one.
    pub target: Option<Name>,
    /// The kind and the name of whatever it scales.
    pub scales: (Name, Name),
    /// The resources whose use it goes by.
    pub measures: PerResource<bool>,
    /// The state of `spec.minReplicas`.
    pub scale: Scale,
    /// `spec.maxReplicas`, past which a surge never raises the minimum.
    pub max: u32,
    /// Another controller, such as KEDA, would undo any change to it.
    pub is_generated: bool,
}

/// The field that a surge raises.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scale {
    /// The field's present value.
    pub value: u32,
    /// What davit noted when it raised the field, if that is there and can be read.
    pub note: Option<SurgeNote>,
    /// The last note that the object had, which tells a reset that removed it from a fresh start.
    pub lost_note: Option<SurgeNote>,
    /// The object has a note, whether or not that can be read.
    pub is_raised: bool,
    /// The value of `davit.dev/surged`. That label is the last mark to go, and says by then which installation is to
    /// remove it.
    pub label: Option<Name>,
    /// Who manages the field.
    pub ownership: Ownership,
}

impl Scale {
    /// Whether davit has raised the field, or has yet to give its ownership back.
    pub(crate) fn is_surged(&self) -> bool {
        self.note.is_some() || self.is_owed_back()
    }

    /// Whether the field's value is restored, and its ownership is not.
    pub(crate) fn is_owed_back(&self) -> bool {
        self.note.is_none() && !self.is_raised && (self.label.is_some() || self.ownership.is_borrowed())
    }
}

/// What davit notes on an object in the write that surges it. This is a stored format: only add to it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SurgeNote {
    /// The field's value before the surge.
    pub original: u32,
    /// The value that davit gave it.
    pub surged: u32,
    /// How many pods must stay Ready. Under an autoscaler it can be above the original minimum.
    pub ready: u32,
    /// The pods that each have one extra pod. They may leave in this order, one for each extra pod that is Ready.
    pub pods: Vec<Replaced>,
    /// How far its writers had followed the pods. An older view may count pods that have gone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pods_version: Option<u64>,
}

/// A pod for which a surge has added a replacement. This is a stored format: only add to it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Replaced {
    /// The pod that is to leave.
    pub uid: Uid,
    /// The node that the pod is on.
    pub node: NodeName,
    /// When that node was fenced, which tells one drain of it from the next.
    pub fence: Timestamp,
    /// The Node's resourceVersion then. A leader that has not seen it cannot tell that the fence is gone.
    pub version: u64,
    /// The VPA, for a pod that is to be evicted for its size. `fence` is then when the pod got its turn, and `version`
    /// is the VPA's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vpa: Option<Name>,
    /// The NodeDisruption, for a pod that another tool evicts. `fence` is then when the pod was first held, and
    /// `version` is that record's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eviction: Option<Name>,
}

impl Autoscaler {
    /// The Deployment, if it scales one.
    pub(crate) fn deployment(&self) -> Option<Key> {
        Some(Key::new(self.meta.key.namespace.clone(), self.target.clone()?))
    }
}

objects!(Autoscaler, Deployment);
