//! A reference to an object that may own pods.

use std::fmt;

use super::ids::Name;

/// The kinds that are read whole, each with its API and plural. Any other is read through `/scale`.
pub const BUILT_IN_OWNERS: [(&str, &str, &str); 7] = [
    ("Deployment", "/apis/apps/v1", "deployments"),
    ("ReplicaSet", "/apis/apps/v1", "replicasets"),
    ("StatefulSet", "/apis/apps/v1", "statefulsets"),
    ("DaemonSet", "/apis/apps/v1", "daemonsets"),
    ("Job", "/apis/batch/v1", "jobs"),
    ("CronJob", "/apis/batch/v1", "cronjobs"),
    ("ReplicationController", "/api/v1", "replicationcontrollers"),
];

/// An object that may own pods.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reference {
    /// The namespace of the owner and of its pods.
    pub namespace: Name,
    /// The kind. A built-in one has its usual spelling.
    pub kind: Name,
    /// The owner's name.
    pub name: Name,
    /// `None` for a built-in owner.
    pub api_version: Option<Name>,
}

impl Reference {
    /// A reference as an `ownerReference` or a `targetRef` gives it. Old manifests name groups that the built-in kinds
    /// have left, so only a group with a dot is taken for another project's.
    pub fn new(namespace: &Name, api_version: &str, kind: &str, name: &str) -> Self {
        let is_custom = api_version.contains('.');
        let known = BUILT_IN_OWNERS.iter().find(|(known, ..)| !is_custom && known.eq_ignore_ascii_case(kind));
        Self {
            namespace: namespace.clone(),
            kind: known.map_or(kind, |(known, ..)| known).into(),
            name: name.into(),
            api_version: known.is_none().then(|| api_version.into()),
        }
    }

    /// Whether its pods may be those of any workload in its namespace.
    pub(crate) fn may_own_workloads(&self) -> bool {
        self.api_version.is_some() || &*self.kind == "CronJob"
    }

    /// Whether both name the same object, whatever API version each gives.
    pub fn names(&self, other: &Self) -> bool {
        (&self.name, &self.kind, &self.namespace) == (&other.name, &other.kind, &other.namespace)
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}
