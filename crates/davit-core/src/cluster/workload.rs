//! What a read of the owner of some pods has found.

use crate::kernel::{Reference, Selector};

/// What a read of an owner found.
#[derive(Clone, Debug, PartialEq)]
pub enum OwnerLook {
    Found(Workload),
    Missing,
    /// Its kind is not served, or has no `/scale`.
    NotScalable,
    Unreadable(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Workload {
    pub selector: Option<Selector>,
    /// `None` where only the live pods tell.
    pub replicas: Option<u32>,
    /// How many of those it has yet to create.
    pub uncreated: u32,
    pub parent: Option<Reference>,
}
