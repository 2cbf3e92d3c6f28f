//! What the recommender learns from, and what it stores.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    cluster::Amounts,
    kernel::{Key, Meta, Name, Quantity, Uid, objects},
};

/// On a checkpoint: the memory windows that are still open, as JSON.
pub const WINDOWS_ANNOTATION: &str = "davit.dev/memory-windows";

/// One pod's entry in the metrics API.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodUsage {
    pub at: Timestamp,
    pub containers: Box<[(Name, Amounts)]>,
}

/// An Event that says that the kubelet evicted a pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct KubeletEviction {
    pub meta: Meta,
    pub pod: Key,
    /// Those that were short of memory, with what they used.
    pub containers: Vec<(Name, Quantity)>,
}

/// A `VerticalPodAutoscalerCheckpoint`.
#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    pub meta: Meta,
    pub vpa: Name,
    pub container: Name,
    /// Or why it cannot be read.
    pub state: Result<Snapshot, String>,
}

/// The whole of one container's history.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Snapshot {
    pub updated_at: Timestamp,
    /// The first and the last CPU sample.
    pub span: Option<(Timestamp, Timestamp)>,
    pub samples: u64,
    pub cpu: StoredHistogram,
    pub memory: StoredHistogram,
    pub windows: Vec<(Uid, MemoryWindow)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct StoredHistogram {
    pub reference: Option<Timestamp>,
    pub total: f64,
    /// By bucket, with the heaviest at 10,000.
    pub weights: Vec<(u8, u32)>,
}

/// One container of one pod, which adds one peak to each window. This is a stored format: only add to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MemoryWindow {
    pub end: Timestamp,
    /// In bytes: the most that it used, and the most that a kill stands for.
    pub used: u64,
    pub bumped: u64,
    pub sampled: Timestamp,
    pub killed: Timestamp,
}

objects!(Checkpoint, KubeletEviction);
