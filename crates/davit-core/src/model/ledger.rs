use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Meta, Name};

/// The one object that every admission is written to, conditionally, so that no two leaders spend one slot.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ledger {
    pub meta: Meta,
    pub slots: Vec<Slot>,
}

/// Leave for one record to take its node out. This is a stored format: only add to it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Slot {
    pub node: Name,
    /// The record's UID.
    pub record: Name,
    /// The record's resourceVersion. A watch that has not reached it cannot tell that the record is gone.
    pub version: u64,
    /// The Node's. Until that moves on, a fence that was sent on this slot can still land.
    pub node_version: u64,
    pub since: Timestamp,
    /// Once the slot is free, and kept only until its workloads have settled: when its drain was over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<Timestamp>,
    /// Whose budgets admitted it, kept because the node and its labels may go.
    pub pools: Vec<Name>,
    /// The longest that its workloads are waited for.
    pub settle_seconds: i64,
    /// The id of each workload that had a pod on the node, and how many Ready pods it had in all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub workloads: Vec<(u32, u32)>,
}
