//! Deployments and their HorizontalPodAutoscalers, as far as starting a replacement first needs them.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{ownership::Ownership, size::PerResource};
use crate::kernel::{Key, Meta, Name, NodeName, Uid, objects};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Deployment {
    pub meta: Meta,
    /// Of `spec.replicas`.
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

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Autoscaler {
    pub meta: Meta,
    /// The Deployment, if it scales one.
    pub target: Option<Name>,
    /// The kind and name of whatever it scales, and the resources that it goes by.
    pub scales: (Name, Name),
    pub measures: PerResource<bool>,
    /// Of `spec.minReplicas`.
    pub scale: Scale,
    pub max: u32,
    /// Another controller, such as KEDA, would undo any change to it.
    pub is_generated: bool,
}

/// The field that a surge raises.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scale {
    pub value: u32,
    pub note: Option<SurgeNote>,
    /// The last note that the object had, which tells a reset that removed it from a fresh start.
    pub lost_note: Option<SurgeNote>,
    /// It has a note, whether or not that can be read.
    pub is_raised: bool,
    /// The label's value. It is the last mark to go, and says by then which installation is to remove it.
    pub label: Option<Name>,
    pub ownership: Ownership,
}

impl Scale {
    /// davit has raised it, or has yet to give its ownership back.
    pub(crate) fn is_surged(&self) -> bool {
        self.note.is_some() || self.is_owed_back()
    }
    /// Its value is restored, and its ownership is not.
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
    /// Each has one extra pod. They may leave in this order, one for each that is Ready.
    pub pods: Vec<Replaced>,
    /// How far its writers had followed the pods. An older view may count pods that have gone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pods_version: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Replaced {
    pub uid: Uid,
    pub node: NodeName,
    /// When that node was fenced, which tells one drain of it from the next.
    pub fence: Timestamp,
    /// The Node's resourceVersion then. A leader that has not seen it cannot tell that the fence is gone.
    pub version: u64,
    /// For a pod that is to be evicted for its size. `fence` is then when it got its turn, and `version` is this VPA's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vpa: Option<Name>,
}

impl Autoscaler {
    /// The Deployment, if it scales one.
    pub(crate) fn deployment(&self) -> Option<Key> {
        Some(Key::new(self.meta.key.namespace.clone(), self.target.clone()?))
    }
}

objects!(Autoscaler, Deployment);
