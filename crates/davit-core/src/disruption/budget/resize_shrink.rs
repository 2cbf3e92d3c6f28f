//! A lower memory size that one pod tries first. It is stored beside the turns of its VerticalPodAutoscaler.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::kernel::{Name, Quantity, Uid};

/// The trial of a lower memory size, and how it has ended. This is a stored format: only add to it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Shrink {
    /// The pod that goes first, in the VPA's namespace.
    pub pod: Name,
    /// That pod's UID. If it is evicted, the pods that are created after `since` stand for it.
    pub uid: Uid,
    /// The pod's controller and revision. The trial says nothing about another template.
    pub template: String,
    /// When the pod was chosen.
    pub since: Timestamp,
    /// The memory of each container.
    pub containers: BTreeMap<Name, MemoryChange>,
    /// When a pod was first seen to run with less memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub running_since: Option<Timestamp>,
    /// A pod has run well for the whole soak time, so the others may follow.
    pub passed: bool,
    /// The kill that has halted the shrink.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub killed: Option<ShrinkKill>,
}

/// One container's memory, before and in a trial.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MemoryChange {
    /// The request that it had.
    pub from: Quantity,
    /// The limit that it had, or zero for none.
    pub from_limit: Quantity,
    /// The request that is tried.
    pub to: Quantity,
}

/// The evidence that a size is too small.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ShrinkKill {
    /// The pod that was killed for memory.
    pub pod: Name,
    /// Its container that was killed.
    pub container: Name,
    /// When davit saw the kill.
    pub at: Timestamp,
}
