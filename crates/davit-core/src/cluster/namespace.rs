//! A Namespace.

use crate::kernel::{Labels, Meta, objects};

/// A namespace of the workload cluster.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Namespace {
    /// Its identity and version. The UID of `kube-system` identifies the cluster.
    pub meta: Meta,
    /// What the `namespaceSelector` of a pod's affinity, or of a MachineDrainRule, selects by.
    pub labels: Labels,
}

objects!(Namespace);
