//! A drain as its webhook is told of it. It is stored in a record's status, for the next leader.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One drain, from its start to its end. This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DrainAccount {
    /// Names the drain, which several records may share.
    pub id: String,
    /// When the drain began.
    pub started_at: Timestamp,
    /// The Node's spec.providerID.
    #[serde(rename = "providerID")]
    pub provider_id: String,
    /// The Node's labels then, as key=value.
    pub node_labels: Vec<String>,
    /// How many pods had to leave.
    #[schemars(with = "i32")]
    pub pod_count: u32,
    /// Those pods, as namespace/name: the first 250.
    pub pods: Vec<String>,
    /// The node's other pods, such as those of DaemonSets: the first 250.
    pub other_pods: Vec<String>,
    /// How the drain ended.
    pub end: Option<DrainEnd>,
    /// The last stage that needs no more sending.
    pub settled: Option<Stage>,
}

impl DrainAccount {
    /// The stored labels, as keys and values.
    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.node_labels.iter().filter_map(|label| label.split_once('='))
    }
}

/// A point in a drain at which the webhook is told of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs, reason = "a comment on a variant would change the CRD's schema")]
pub enum Stage {
    Start,
    End,
}

impl Stage {
    /// The stage as a notification names it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Start => "start",
            Self::End => "end",
        }
    }
}

/// How and when a drain ended, and what it left.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DrainEnd {
    /// What ended it.
    pub outcome: DrainOutcome,
    /// When.
    pub at: Timestamp,
    /// How many pods had yet to leave.
    #[schemars(with = "i32")]
    pub pods_left_count: u32,
    /// Those pods, as namespace/name: the first 250.
    pub pods_left: Vec<String>,
    /// How many of the workloads that lost a pod with the node were short of Ready pods.
    #[serde(default)]
    #[schemars(with = "i32")]
    pub short_workload_count: u32,
    /// Those workloads: the worst 50.
    #[serde(default)]
    pub short_workloads: Vec<ShortWorkload>,
}

/// A workload that was short of Ready pods when a drain ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ShortWorkload {
    /// Its kind, such as Deployment.
    pub kind: String,
    /// Its name, as namespace/name.
    pub name: String,
    /// How many Ready pods it had.
    #[schemars(with = "i32")]
    pub ready: u32,
    /// How many it needed to be back.
    #[schemars(with = "i32")]
    pub wanted: u32,
    /// The disruptions that it had yet to recover from, as in "SpotInterruption of NODE": the first 5.
    pub because: Vec<String>,
}

impl std::fmt::Display for ShortWorkload {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { kind, name, ready, wanted, because } = self;
        write!(out, "{kind} {name} has {ready} of {wanted} pods Ready, because of {}", because.join(", "))
    }
}

/// What ended a drain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs, reason = "a comment on a variant would change the CRD's schema")]
pub enum DrainOutcome {
    Drained,
    Cancelled,
    NodeGone,
    DeadlinePassed,
    Cordoned,
}

impl DrainOutcome {
    /// The outcome as it is stored.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Drained => "Drained",
            Self::Cancelled => "Cancelled",
            Self::NodeGone => "NodeGone",
            Self::DeadlinePassed => "DeadlinePassed",
            Self::Cordoned => "Cordoned",
        }
    }
}
