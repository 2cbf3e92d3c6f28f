//! What a read of the owner of some pods has found.

use super::pod::Pod;
use crate::kernel::{Reference, Selector};

/// On a StatefulSet's pod: the revision of the template that it was made from.
pub const REVISION_LABEL: &str = "controller-revision-hash";

/// What a read of an owner found.
#[derive(Clone, Debug, PartialEq)]
pub enum OwnerSnapshot {
    /// The owner exists, and this is its size.
    Found(Workload),
    /// The owner does not exist.
    Missing,
    /// The owner's kind is not served, or has no `/scale`.
    NotScalable,
    /// The read failed, for this reason.
    Unreadable(String),
}

/// The owner of some pods, whatever its kind.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Workload {
    /// The selector of its pods, if it has one that can be read.
    pub selector: Option<Selector>,
    /// How many pods it wants. `None` where only the live pods tell.
    pub replicas: Option<u32>,
    /// How many of those it has yet to create.
    pub uncreated: u32,
    /// The controller of this owner, such as a Job's CronJob.
    pub parent: Option<Reference>,
    /// What it makes its pods from, if it is of a kind that replaces them.
    pub template: Option<Box<PodTemplate>>,
}

/// An owner's `spec.template`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodTemplate {
    /// The pod that the owner would ask for, before admission. A StatefulSet's has [`REVISION_LABEL`].
    pub pod: Pod,
    /// A StatefulSet's pods below this ordinal are made from its earlier template.
    pub partition: u32,
}
