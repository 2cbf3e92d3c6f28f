//! A MachineSet, and the parts that it shares with its deployment.

use super::{Opaque, OwnerReference, SetStatus, TextMap};
use crate::kernel::{Meta, Name};

/// Cluster API's `MachineSet`: a number of machines of one template.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MachineSet {
    /// Its identity and version.
    pub meta: Meta,
    /// `metadata.generation`, which rises with each change to the spec.
    pub generation: i64,
    /// It has a deletion timestamp, so its machines are going whatever its size.
    pub is_deleting: bool,
    /// Cluster API is moving machines to or from it, for an in-place update.
    pub updates_in_place: bool,
    /// Its own labels, by which a deployment may adopt it.
    pub labels: TextMap,
    /// Its own annotations, with its revision and those that it inherits.
    pub annotations: TextMap,
    /// Its owners. The controller among them is its deployment.
    pub owners: Vec<OwnerReference>,
    /// The name of its Cluster, in the same namespace.
    pub cluster: Name,
    /// `spec.replicas`. `None` if that is missing or negative.
    pub replicas: Option<u32>,
    /// Which Machines are its own.
    pub selector: SetSelector,
    /// The template of its machines.
    pub template: MachineTemplate,
    /// The fields of its spec that it inherits: `deletion` and `machineNaming`.
    pub options: Opaque,
    /// What Cluster API reports about its machines.
    pub status: SetStatus,
    /// davit is among its field managers.
    pub has_davits_fields: bool,
}

impl MachineSet {
    pub(crate) fn controller(&self) -> Option<&OwnerReference> {
        self.owners.iter().find(|owner| owner.controller == Some(true))
    }

    pub(crate) fn size(&self) -> u32 {
        self.replicas.unwrap_or(0)
    }

    /// How many Machines it reports, with those that are being deleted.
    pub(crate) fn reported_machines(&self) -> u32 {
        self.status.counts.replicas.unwrap_or(0)
    }

    /// Whether its status describes its current spec.
    pub(crate) fn is_observed(&self) -> bool {
        self.status.observed_generation >= Some(self.generation)
    }
}

/// A label selector in the form in which it is written to a set.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SetSelector {
    /// `matchLabels`, which the set's template must have too.
    pub labels: TextMap,
    /// `matchExpressions`, which davit only copies.
    pub expressions: Opaque,
}

/// `spec.template` of a deployment or a set, divided by what a change to each part does.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MachineTemplate {
    /// The labels of its Machines. A change is copied to every set.
    pub labels: TextMap,
    /// The annotations of its Machines. A change is copied to every set.
    pub annotations: Opaque,
    /// The fields of the Machines' spec for which a change is copied to every set, such as `minReadySeconds`.
    pub in_place_spec: Opaque,
    /// The rest of the Machines' spec, which is copied once, into a new set.
    pub fixed_spec: Opaque,
    /// The values in `fixed_spec` for which a change needs new machines, such as `version`.
    pub identity: Opaque,
}
