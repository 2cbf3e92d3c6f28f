//! Karpenter's NodeClaim, which owns the machine under a node.

use crate::kernel::{Meta, Name, objects};

/// Karpenter's NodeClaim. Deleting it makes Karpenter launch a replacement, drain the node and terminate the machine.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeClaim {
    pub meta: Meta,
    pub instance: Option<Name>,
    pub node_name: Option<Name>,
    pub is_deleting: bool,
}

impl NodeClaim {
    /// What the claim is looked up by: its machine or, until that is known, its node's name.
    pub fn owns(&self) -> Option<&Name> {
        self.instance.as_ref().or(self.node_name.as_ref())
    }
}

objects!(NodeClaim);
