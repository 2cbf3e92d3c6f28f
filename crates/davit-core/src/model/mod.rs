//! Small domain types, made once from API objects at the edge.

mod budget;
mod claim;
mod message;
mod node;
mod pod;
mod record;
mod sighting;

use std::{fmt, sync::Arc};

pub use budget::PodBudget;
pub use claim::Claim;
use jiff::Timestamp;
pub use message::{Intent, Message, Notice, Reading, digest};
pub use node::{
    CORDON_TAINT_KEY, Condition, ConditionType, EXCLUSION_LABEL, EXCLUSION_VALUE, FenceNote, Node,
    OUT_OF_SERVICE_TAINT_KEY, Readiness, TAINT_KEY, Taint, instance_of,
};
pub use pod::{Pod, PodPhase, Toleration, Warning};
pub(crate) use record::named_variants;
pub use record::{
    Blocker, BlockerReason, Cause, Hook, NoticeOrigin, Phase, Record, RecordSpec, RecordStatus,
};
pub use sighting::{Findings, Provider, Sighting, Topic};

/// A name or UID, cheap to clone.
pub type Name = Arc<str>;

/// Where an object lives. The namespace is empty for a cluster-scoped kind.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub namespace: Name,
    pub name: Name,
}

impl Key {
    pub fn new(namespace: impl Into<Name>, name: impl Into<Name>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    pub fn cluster(name: impl Into<Name>) -> Self {
        Self { namespace: Name::default(), name: name.into() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() {
            write!(out, "{}", self.name)
        } else {
            write!(out, "{}/{}", self.namespace, self.name)
        }
    }
}

/// One version of one object: all that a precondition needs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Meta {
    pub key: Key,
    pub uid: Name,
    /// The resourceVersion, which is ordered within one kind.
    pub version: u64,
    pub created: Timestamp,
}

pub trait Object {
    fn meta(&self) -> &Meta;
}

macro_rules! objects {
    ($($kind:ty),*) => {$(
        impl Object for $kind {
            fn meta(&self) -> &Meta {
                &self.meta
            }
        }
    )*};
}
objects!(Claim, Node, Pod, PodBudget, Record);
