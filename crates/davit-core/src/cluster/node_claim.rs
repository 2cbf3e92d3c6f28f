//! Karpenter's NodeClaim, which owns the machine under a node.

use crate::kernel::{InstanceId, Meta, Name, NodeName, objects};

/// Karpenter's NodeClaim. Deleting it makes Karpenter launch a replacement, drain the node and terminate the machine.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeClaim {
    /// Which object this is, and which version of it.
    pub meta: Meta,
    /// The machine, once Karpenter has launched one.
    pub instance: Option<InstanceId>,
    /// The Node, once that has registered.
    pub node_name: Option<NodeName>,
    /// The NodeClaim has a `deletionTimestamp`, so Karpenter is already removing the machine.
    pub is_deleting: bool,
    /// Why Karpenter has chosen to remove it: Underutilized, Empty or Drifted.
    pub disruption_reason: Option<Name>,
    /// Karpenter has set a time at which it deletes the pods that are left.
    pub has_deadline: bool,
}

impl NodeClaim {
    /// What the NodeClaim is looked up by: its machine or, until that is known, its node's name.
    pub fn owns(&self) -> Option<Name> {
        self.instance.clone().map(Name::from).or(self.node_name.clone().map(Name::from))
    }
}

objects!(NodeClaim);
