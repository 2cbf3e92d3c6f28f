//! Cluster API's Machine, which owns the machine under a node.

use jiff::{SignedDuration, Timestamp};

use crate::kernel::{Key, Labels, Meta, Name, NodeName, objects};

/// One of Cluster API's Machines.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Machine {
    /// Which object this is, and which version of it.
    pub meta: Meta,
    /// The Machine's labels, which name its MachineDeployment and which MachineDrainRules select by.
    pub labels: Labels,
    /// The name of its Cluster.
    pub cluster: Name,
    /// The name of the MachineSet that owns it.
    pub set: Option<Name>,
    /// The Node that `status.nodeRef` names, which may be in another cluster.
    pub node: Option<NodeName>,
    /// `spec.providerID`, which a Node must share to be this Machine's.
    pub provider_id: Option<String>,
    /// `nodeDrainTimeoutSeconds`, if that sets a limit.
    pub drain_timeout: Option<SignedDuration>,
    /// The Machine has a `deletionTimestamp`.
    pub is_deleting: bool,
    /// When the Machine's deletion was asked for.
    pub deleted_at: Option<Timestamp>,
    /// The Ready condition, or `None` while that is unknown.
    pub is_ready: Option<bool>,
    /// The Available condition is True.
    pub is_available: bool,
    /// The UpToDate condition, or `None` while that is unknown.
    pub is_up_to_date: Option<bool>,
    /// The message of the Ready condition, unless that is True.
    pub why_unready: Name,
    /// The message of the UpToDate condition, unless that is True.
    pub why_outdated: Name,
    /// A MachineHealthCheck has failed the Machine.
    pub is_unhealthy: bool,
    /// The Machine is unhealthy, and its owner has yet to replace it.
    pub awaits_remediation: bool,
    /// The Machine says how long to wait for volumes to detach, or not to wait at all.
    pub limits_volume_wait: bool,
    /// The Machine has davit's pre-drain hook.
    pub is_hooked: bool,
    /// The Machine has another pre-drain hook, whose owner must get its turn before any pod goes.
    pub has_other_hook: bool,
    /// Whether it is marked to go first and, if so, whether by davit.
    pub named: Option<bool>,
    /// An annotation tells Cluster API not to drain the node.
    pub skips_drain: bool,
    /// `clusterctl move` is deleting the object, and leaves the machine running.
    pub is_moving: bool,
    /// Cluster API is updating the Machine without replacing it.
    pub updates_in_place: bool,
}

impl Machine {
    /// The MachineDeployment that the Machine belongs to. A control plane's Machine has none.
    pub fn deployment(&self) -> Option<Key> {
        if self.labels.get("cluster.x-k8s.io/control-plane").is_some() {
            return None;
        }
        let name = self.labels.get("cluster.x-k8s.io/deployment-name")?;
        Some(Key::new(self.meta.key.namespace.clone(), name))
    }

    pub(crate) fn cluster_key(&self) -> Key {
        Key::new(self.meta.key.namespace.clone(), self.cluster.clone())
    }
}

objects!(Machine);
