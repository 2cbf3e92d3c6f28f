//! The ledger: the ConfigMap that holds every slot, and what disruptions have taken.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{losses::Losses, resize_turns::TurnNote};
use crate::kernel::{Meta, Name, NodeName, Uid, WorkloadId, objects};

/// The one object that every admission is written to, conditionally, so that no two leaders spend one slot.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ledger {
    pub meta: Meta,
    pub slots: Vec<Slot>,
    pub losses: Losses,
    /// By UID, the notes of the VerticalPodAutoscalers that davit may not annotate.
    pub turns: BTreeMap<Uid, TurnNote>,
}

/// Leave for one record to take its node out. This is a stored format: only add to it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Slot {
    pub node: NodeName,
    /// The record's UID.
    pub record: Uid,
    /// The record's resourceVersion. A watch that has not reached it cannot tell that the record is gone.
    pub version: u64,
    pub since: Timestamp,
    /// Its fence has been seen. Until then one may still be on its way.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub fenced: bool,
    /// Whose budgets admitted it.
    pub pools: Vec<Name>,
    /// Read from a ledger that has no `losses`, and moved there: when the slot was freed, and the id and
    /// Ready pods of each workload that its drain displaced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub workloads: Vec<(WorkloadId, u32)>,
}

objects!(Ledger);
