//! What tells whether a machine is alive, and what davit notes about that.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Meta, Name, named_variants};

pub const NODE_LEASE_NAMESPACE: &str = "kube-node-lease";

/// The Lease that a kubelet renews, named as its node is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeLease {
    pub meta: Meta,
    /// On the kubelet's clock, so only a change in it means anything.
    pub renewed_at: Option<Timestamp>,
}

/// One of a Node's conditions, whoever wrote it.
#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub kind: Name,
    pub status: ConditionStatus,
    pub since: Option<Timestamp>,
}

named_variants!(ConditionStatus {
    True,
    False,
    #[default]
    Unknown
});

/// What the cloud says of a machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Power {
    /// Stopped or terminated.
    Off,
    /// Running, on its way up or down, or not known.
    MaybeOn,
}

/// What davit notes on a Node about its health. This is a stored format: only add to it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HealthNote {
    /// The proof on which davit set `out-of-service`, and so may lift it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub out_of_service: Option<String>,
    /// When each NoExecute taint that has no `timeAdded` was first seen, by `key=value`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub taints_seen: BTreeMap<String, Timestamp>,
}

/// The fields that kube-controller-manager was the last to write.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct BuiltInWrites {
    pub taints: bool,
    pub readiness: bool,
}
