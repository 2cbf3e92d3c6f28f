//! What the recommender learns from, and what it stores.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    cluster::Amounts,
    kernel::{Key, Meta, Name, Quantity, Uid, objects},
};

/// The annotation of a checkpoint that holds its open memory windows, as JSON.
pub const WINDOWS_ANNOTATION: &str = "davit.dev/memory-windows";
/// The annotation of a checkpoint that holds its recent peaks of memory, as JSON.
pub const PEAKS_ANNOTATION: &str = "davit.dev/memory-peaks";

/// One pod's entry in the metrics API.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodUsage {
    /// When the sample was taken, on the node's clock.
    pub at: Timestamp,
    /// What each container was using, by name.
    pub containers: Box<[(Name, Amounts)]>,
}

/// An Event that says that the kubelet evicted a pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct KubeletEviction {
    /// The Event's own identity. Its creation time dates the eviction.
    pub meta: Meta,
    /// The pod that was evicted.
    pub pod: Key,
    /// The containers that were short of memory, with what they used.
    pub containers: Vec<(Name, Quantity)>,
}

/// A `VerticalPodAutoscalerCheckpoint`.
#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    /// The checkpoint's identity and version.
    pub meta: Meta,
    /// The name of the VPA that it belongs to, in the same namespace.
    pub vpa: Name,
    /// The name of the container whose history it holds.
    pub container: Name,
    /// The history, or why it cannot be read.
    pub state: Result<Snapshot, String>,
}

/// The whole of one container's history.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Snapshot {
    /// When the history last changed.
    pub updated_at: Timestamp,
    /// The times of the first and the last CPU sample.
    pub span: Option<(Timestamp, Timestamp)>,
    /// How many CPU samples there have been.
    pub samples: u64,
    /// The CPU samples, in cores.
    pub cpu: StoredHistogram,
    /// The peak of each memory window, in bytes.
    pub memory: StoredHistogram,
    /// The memory windows that are still open, by the pod's UID.
    pub windows: Vec<(Uid, MemoryWindow)>,
    /// The highest use of memory in the last days, and the lower peaks that will follow it.
    pub peaks: Vec<MemoryPeak>,
}

/// A histogram in the form that upstream's checkpoints hold.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StoredHistogram {
    /// The time at which a sample's weight is neither raised nor lowered by decay.
    pub reference: Option<Timestamp>,
    /// The sum of the weights, before they were scaled for storage.
    pub total: f64,
    /// Each bucket's weight, scaled so that the heaviest is 10,000.
    pub weights: Vec<(u8, u32)>,
}

/// One container of one pod, which adds one peak to each window. This is a stored format: only add to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MemoryWindow {
    /// When the window closes. Its peak is dated then.
    pub end: Timestamp,
    /// The most bytes that the container has used in the window.
    pub used: u64,
    /// The most bytes that an OOM kill in the window stands for.
    pub bumped: u64,
    /// When the latest sample was taken, so that a repeat can be told.
    pub sampled: Timestamp,
    /// When the latest kill was, for the same reason.
    pub killed: Timestamp,
}

/// The most memory that a container needed at some time. This is a stored format: only add to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MemoryPeak {
    /// When it last needed about that much.
    pub at: Timestamp,
    /// What it used, or what an OOM kill stands for.
    pub bytes: u64,
}

objects!(Checkpoint, KubeletEviction);
