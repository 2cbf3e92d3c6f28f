//! `NodeDisruption`. Spec and status are stored formats, and their comments are the CRD's descriptions.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AfterDrain, ConditionStatus, Holder, Meta, Name, RolloutOrigin, instance_of};
use crate::notification::DrainAccount;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub meta: Meta,
    pub generation: i64,
    pub spec: RecordSpec,
    pub status: RecordStatus,
}

impl Record {
    pub fn node_name(&self) -> Option<&Name> {
        self.spec.node_name.as_ref().or(self.status.node_name.as_ref())
    }

    pub fn node_uid(&self) -> Option<&Name> {
        self.spec.node_uid.as_ref().or(self.status.node_uid.as_ref())
    }

    pub fn instance(&self) -> Option<Name> {
        self.spec.provider_id.as_deref().map(instance_of)
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.status.phase, Some(Phase::Finished | Phase::Cancelled))
    }

    /// Its drain has begun.
    pub fn has_started(&self) -> bool {
        matches!(self.status.phase, Some(Phase::Draining | Phase::Drained))
    }

    /// davit has asked for another machine in place of its node's, or is about to.
    pub(crate) fn is_replaced_by_davit(&self) -> bool {
        self.status.replaced_at.is_some()
            || matches!(self.status.then, Some(AfterDrain::Replace | AfterDrain::Remediate))
    }

    /// When the cloud gave notice or, for a hand-written record, when it was created.
    pub fn noticed_at(&self) -> Timestamp {
        self.spec.notice.as_ref().map_or(self.meta.created, |notice| notice.time)
    }

    /// The cloud said that the machine will never run again.
    pub fn is_terminal(&self) -> bool {
        let action = self.spec.notice.as_ref().and_then(|notice| notice.action.as_deref());
        matches!(action, Some("terminate" | "shutting-down" | "terminated"))
    }
}

/// Which node is disrupted, why, and by when.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RecordSpec {
    /// The Node to drain. Cannot change.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub node_name: Option<Name>,
    /// The machine, as in a Node's spec.providerID. Enough by itself for an instance that has no Node yet. Cannot change.
    #[serde(rename = "providerID", skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub provider_id: Option<String>,
    /// Pins the record to one Node, so that a later node of the same name is spared. Sources set it. Cannot change.
    #[serde(rename = "nodeUID", skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64))]
    pub node_uid: Option<Name>,
    /// Why the node is disrupted. Cannot change.
    pub cause: Cause,
    /// When the machine goes, such as 2027-01-01T12:00:00Z. It is hard: grace is cut to fit, and PodDisruptionBudgets give way in time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Timestamp>,
    /// When a maintenance window closes. A node that is Ready after that returns to service, even with no reboot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window_end: Option<Timestamp>,
    /// The time of the newest notice that has moved the deadline, so that an older one cannot move it back. Sources set it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revised_at: Option<Timestamp>,
    /// The Auto Scaling lifecycle action that holds the machine until it is drained. Cannot change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hook: Option<Hook>,
    /// A Manual record may have a deadline only when this is true.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub force: bool,
    /// Set to true to undo the disruption. A cancelled record stays cancelled.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cancelled: bool,
    /// When the drain is undone, if pods are still left by then. Only for a Manual record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub give_up_at: Option<Timestamp>,
    /// The program that made the record, such as davit drain. The record is then collected a day after it ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64))]
    pub source: Option<String>,
    /// The repair rule that the node matched. The record ends when the node recovers, or no policy has that rule. Cannot change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repair: Option<RepairOrigin>,
    /// The rollout that is removing the node. Cannot change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<RolloutOrigin>,
    /// The cloud notice that the record was made from. Leave it out of a hand-written record, which is then never collected.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notice: Option<NoticeOrigin>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RepairOrigin {
    /// The type of the Node's condition.
    #[schemars(length(min = 1, max = 316))]
    pub condition: String,
    /// Its status.
    pub status: ConditionStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NoticeOrigin {
    /// The kind of notice, such as spot, capacity-reservation, rebalance or stopping.
    #[schemars(length(max = 64))]
    pub kind: String,
    /// When the cloud issued it.
    pub time: Timestamp,
    /// What the cloud does to the machine, in the cloud's word, such as terminate, stop or hibernate.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub action: Option<String>,
    /// Where it was seen: queue, ec2-status, imds, gce or azure.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub channel: Option<String>,
    /// The cloud's id for the event.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256))]
    pub id: Option<String>,
    /// The cloud's own description or code for the event, if it gave one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256))]
    pub description: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Hook {
    /// The Auto Scaling group.
    #[schemars(length(min = 1, max = 255))]
    pub group: String,
    /// The lifecycle hook.
    #[schemars(length(min = 1, max = 255))]
    pub name: String,
    /// The lifecycle action's token. Without it, the action is named by its instance.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub token: Option<String>,
}

/// What davit has done about the disruption.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RecordStatus {
    /// How far the disruption has come. A record is live until Finished or Cancelled.
    pub phase: Option<Phase>,
    /// What is happening, in a sentence.
    pub message: Option<String>,
    /// The Node that the record was pinned to when first seen.
    pub node_name: Option<Name>,
    /// That Node's UID.
    #[serde(rename = "nodeUID")]
    pub node_uid: Option<Name>,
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
    /// When that deadline became known. PodDisruptionBudgets keep the first half of the time from here to the deadline.
    pub deadline_since: Option<Timestamp>,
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
}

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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LatePods {
    /// How many times such pods have come, each time after an earlier one had gone.
    pub rounds: i32,
    /// The UIDs of those of the latest round.
    pub uids: Vec<Name>,
    /// The workloads that have had a round, as kind and namespace/name.
    pub workloads: Vec<String>,
}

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

macro_rules! named_variants {
    ($kind:ident { $($(#[$mark:meta])* $variant:ident),* }) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        pub enum $kind { $($(#[$mark])* $variant),* }

        impl $kind {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn named(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|variant| variant.as_str() == name)
            }

            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => stringify!($variant)),* }
            }
        }

        impl std::fmt::Display for $kind {
            fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                out.pad(self.as_str())
            }
        }
    };
}

pub(crate) use named_variants;

named_variants!(Cause {
    #[default]
    Manual,
    SpotInterruption,
    Rebalance,
    ScheduledMaintenance,
    ScaleIn,
    InstanceStopped,
    Unhealthy,
    Rollout
});
impl Cause {
    /// Work that davit may put off, as nothing takes the machine away meanwhile.
    pub fn can_wait(self) -> bool {
        !matches!(self, Self::SpotInterruption | Self::ScaleIn | Self::InstanceStopped)
    }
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
    WorkloadShort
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
    Pace
});
named_variants!(Exemption {
    #[default]
    NotReady,
    Deadline,
    Karpenter,
    OtherDrain
});
