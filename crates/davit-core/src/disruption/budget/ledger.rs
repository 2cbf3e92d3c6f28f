//! The ledger: the ConfigMap that holds every slot, and what disruptions have taken.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{losses::Losses, resize_turns::TurnNote};
use crate::kernel::{Meta, Name, NodeName, Uid, WorkloadId, objects};

/// The one object that every slot is written to, conditionally, so that no two leaders spend one slot.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ledger {
    /// The ConfigMap's metadata, whose resourceVersion is the condition of each write.
    pub meta: Meta,
    /// The slots that are held.
    pub slots: Vec<Slot>,
    /// What disruptions took, and has yet to come back.
    pub losses: Losses,
    /// By UID, the notes of the VerticalPodAutoscalers that davit may not annotate.
    pub turns: BTreeMap<Uid, TurnNote>,
}

/// Permission for one record to take its node out. This is a stored format: only add to it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Slot {
    /// The node that may be drained.
    pub node: NodeName,
    /// The record's UID.
    pub record: Uid,
    /// The record's resourceVersion. A watch that has not reached it cannot tell that the record is gone.
    pub version: u64,
    /// When the slot was granted.
    pub since: Timestamp,
    /// Its fence has been seen. Until then one may still be on its way.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub fenced: bool,
    /// How many of the record's tries had been given up by then. The slot is void once another is.
    #[serde(skip_serializing_if = "is_zero")]
    pub tries: i32,
    /// The policies whose budgets it was granted under, or the names of built-in limits.
    pub pools: Vec<Name>,
    /// When the slot was freed. It is only read, from a ledger of the format that had no `losses`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<Timestamp>,
    /// The id and the Ready pods of each workload that its drain displaced. They are only read from that format
    /// too, and are moved to `losses`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub workloads: Vec<(WorkloadId, u32)>,
}

fn is_zero(count: &i32) -> bool {
    *count == 0
}

objects!(Ledger);
