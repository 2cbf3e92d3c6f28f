//! Cluster API's Machine, which owns the machine under a node.

use jiff::{SignedDuration, Timestamp};

use crate::kernel::{Key, Labels, Meta, Name, NodeName, objects};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Machine {
    pub meta: Meta,
    pub labels: Labels,
    pub cluster: Name,
    pub set: Option<Name>,
    pub node: Option<NodeName>,
    pub provider_id: Option<String>,
    pub drain_timeout: Option<SignedDuration>,
    pub is_deleting: bool,
    pub deleted_at: Option<Timestamp>,
    /// `None` while that is unknown, here and below.
    pub is_ready: Option<bool>,
    pub is_available: bool,
    pub is_up_to_date: Option<bool>,
    /// What its conditions say, if it is not ready or not up to date.
    pub why_unready: Name,
    pub why_outdated: Name,
    /// A MachineHealthCheck has failed it.
    pub is_unhealthy: bool,
    pub awaits_remediation: bool,
    /// It says how long to wait for volumes to detach, or not to.
    pub limits_volume_wait: bool,
    pub is_hooked: bool,
    /// Another pre-drain hook, whose owner must get its turn before any pod goes.
    pub has_other_hook: bool,
    /// Whether it is marked to go first and, if so, whether by davit.
    pub named: Option<bool>,
    pub skips_drain: bool,
    /// `clusterctl move` is deleting the object, and leaves the machine running.
    pub is_moving: bool,
    pub updates_in_place: bool,
}

impl Machine {
    pub fn deployment(&self) -> Option<Key> {
        let is_worker = self.labels.get("cluster.x-k8s.io/control-plane").is_none();
        let name = self.labels.get("cluster.x-k8s.io/deployment-name").filter(|_| is_worker)?;
        Some(Key::new(self.meta.key.namespace.clone(), name))
    }

    pub(crate) fn cluster_key(&self) -> Key {
        Key::new(self.meta.key.namespace.clone(), self.cluster.clone())
    }
}

objects!(Machine);
