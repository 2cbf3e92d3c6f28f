//! A NodeDisruption's status. It is a stored format, and its comments are the CRD's descriptions.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{drain_account::DrainAccount, repair_status::RepairStatus, workloads::WorkloadImpact};
use crate::{
    disruption::policy::{AfterDrain, Holder},
    kernel::{NodeName, Uid, named_variants},
};

/// What davit has done about the disruption.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RecordStatus {
    /// How far the disruption has come. A record is live until Finished or Cancelled.
    pub phase: Option<Phase>,
    /// What is happening, in a sentence.
    pub message: Option<String>,
    /// The Node that the record was pinned to when first seen.
    pub node_name: Option<NodeName>,
    /// That Node's UID.
    #[serde(rename = "nodeUID")]
    pub node_uid: Option<Uid>,
    /// That Node's boot ID. Another one shows that the machine has come back.
    #[serde(rename = "bootID")]
    pub boot_id: Option<String>,
    /// Pods that must still leave, terminating ones included.
    #[schemars(with = "Option<i32>")]
    pub pods_left: Option<u32>,
    /// The most pods that the drain has had left.
    #[schemars(with = "Option<i32>")]
    pub pods_total: Option<u32>,
    /// The pods that hold the drain up: the first 250.
    pub blockers: Option<Vec<Blocker>>,
    /// Pods, as namespace/name, that tolerate the fence and were bound after it. They are not waited for, and only a deadline evicts them. The first 250.
    pub tolerating_pods: Option<Vec<String>>,
    /// The pods that were created on the node after the fence. They are evicted for only a few rounds.
    pub late_pods: Option<Box<LatePods>>,
    /// The deadline that deadlineSince refers to.
    pub observed_deadline: Option<Timestamp>,
    /// When that deadline became known or, for a scheduled drain, when it became due. PodDisruptionBudgets keep the first half of the time from here to the deadline.
    pub deadline_since: Option<Timestamp>,
    /// Since when pods have held a voluntary drain up, with none leaving.
    pub stuck_since: Option<Timestamp>,
    /// When a pod first put the drain off, with davit.dev/window or davit.dev/not-now. drain.maxDeferral counts from then.
    pub deferred_since: Option<Timestamp>,
    /// When the guard stops holding another tool's evictions: for the node's turn while Queued, and otherwise for good.
    pub hold_ends_at: Option<Timestamp>,
    /// The tries that could not finish, after each of which the node was given back so that another could go.
    pub retry: Option<Box<Retry>>,
    /// When the node was fenced.
    pub fenced_at: Option<Timestamp>,
    /// What the record waits for, while it is Queued.
    pub queue: Option<Box<Queueing>>,
    /// Why a voluntary drain is under way with no slot. If that ends while pods are left, the record is Queued again.
    pub exemption: Option<Exemption>,
    /// When the last pod first was gone. Volumes, load balancers and DaemonSets may still keep the node from being Drained.
    pub emptied_at: Option<Timestamp>,
    /// What follows, once the node is Drained.
    pub then: Option<AfterDrain>,
    /// How far the steps of the record's repair rule have come.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repair: Option<Box<RepairStatus>>,
    /// When the machine's Auto Scaling group agreed to replace it, or Cluster API was asked to.
    pub replaced_at: Option<Timestamp>,
    /// When the node was Drained.
    pub drained_at: Option<Timestamp>,
    /// When the lifecycle hook was completed, or found to be over.
    pub released_at: Option<Timestamp>,
    /// When the record became Finished or Cancelled.
    pub ended_at: Option<Timestamp>,
    /// What the webhook is told of this drain, kept so that a new leader can tell it. Only while a webhook is set.
    pub notification: Option<Box<DrainAccount>>,
    /// What the disruption did to each workload that lost a pod: the 250 worst. It is kept up after the record has ended, until each is back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workloads: Vec<WorkloadImpact>,
    /// How many more workloads lost a pod, at least.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>")]
    pub workloads_omitted: Option<u32>,
    /// When workloads was last written. A new leader works out from the pods what has happened since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workloads_observed_at: Option<Timestamp>,
}

/// What a Queued record waits for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Queueing {
    /// The kind of obstacle.
    pub reason: QueueReason,
    /// When the record joined the queue.
    pub since: Timestamp,
    /// The budget that is full.
    pub budget: Option<String>,
    /// How many nodes it allows to be down.
    pub allowed: Option<i32>,
    /// The record's place in that budget's line, from 1. Only the first 10 have one.
    pub position: Option<i32>,
    /// The nodes that fill the budget: the first 250, and only on a record that has a position.
    pub holders: Option<Vec<Holder>>,
}

/// The tries of a drain that could not finish.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Retry {
    /// How many there have been.
    pub tries: i32,
    /// When the node was last given back. The record's place in the queue counts from then.
    pub given_back_at: Timestamp,
    /// The first pod that held the last try up.
    pub blocker: Option<Blocker>,
}

/// The pods that were created on a node after its fence.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LatePods {
    /// How many times such pods have come, each time after an earlier one had gone.
    pub rounds: i32,
    /// The UIDs of those of the latest round.
    pub uids: Vec<Uid>,
    /// The workloads that have had a round, as kind and namespace/name.
    pub workloads: Vec<String>,
}

/// A pod that holds a drain up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Blocker {
    /// The pod, as namespace/name.
    pub pod: String,
    /// What holds it.
    pub reason: BlockerReason,
    /// The PodDisruptionBudgets that hold it, as namespace/name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub budgets: Vec<String>,
    /// The reason, in a sentence.
    pub message: String,
}

named_variants!(Phase {
    #[default]
    Noted,
    Scheduled,
    Queued,
    Draining,
    Drained,
    Finished,
    Cancelled
});

named_variants!(BlockerReason {
    #[default]
    DisruptionBudget,
    SeveralBudgets,
    EvictionRefused,
    EvictionFailing,
    StuckTerminating,
    Protected,
    DoNotDisrupt,
    AwaitingReplacement,
    Recreated,
    WorkloadShort,
    NoRoom,
    Deferred
});

named_variants!(QueueReason {
    #[default]
    Budget,
    Settling,
    Paused,
    InvalidPolicy,
    DoNotDisrupt,
    Ledger,
    RepairHalted,
    Halted,
    Pace,
    NoRoom,
    Retrying,
    Window,
    Gate,
    Deferred
});

impl QueueReason {
    /// Whether the wait comes from the node or its pods, so that another node might go at once.
    pub(crate) fn is_about_the_node(self) -> bool {
        matches!(self, Self::NoRoom | Self::Retrying | Self::Deferred | Self::DoNotDisrupt)
    }
}

named_variants!(Exemption {
    #[default]
    NotReady,
    Deadline,
    Karpenter,
    OtherDrain,
    Admitted,
    HoldRanOut
});
