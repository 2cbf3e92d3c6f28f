//! Things worth telling people, once: each becomes a log line, a Kubernetes Event and perhaps a metric.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{
    cause::Cause,
    ids::{Name, NodeName},
    key::{Key, Meta},
    variants::named_variants,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub reason: EventReason,
    /// The Node, the pod or the VPA.
    pub about: Meta,
    pub node: NodeName,
    pub cause: Option<Cause>,
    pub message: String,
    /// Tells one occurrence from the next, and is the same for any leader that sees it.
    pub dedup_key: String,
    pub at: Timestamp,
    pub options: EventOptions,
}

/// What the settings add to an event.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct EventOptions {
    /// No Kubernetes Event is made of it.
    pub is_withheld: bool,
    pub annotations: BTreeMap<String, String>,
    pub nth_event_id: String,
    pub vpa: Option<VpaLabels>,
}

/// What the Vertical Pod Autoscaler's metrics say of a VPA.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct VpaLabels {
    pub key: Key,
    pub mode: &'static str,
    /// Of the number of its pods.
    pub size_log2: u32,
}

// The first four are the Vertical Pod Autoscaler's own.
named_variants!(ResizeReason {
    #[default]
    InPlaceResizedByVPA,
    InPlaceResizeSkipped,
    EvictedByVPA,
    EvictedPod,
    EvictionsStopped,
    NoRoomForSize,
    InvalidVPA,
    UnusableTarget,
    UnreadableCheckpoint,
    ConflictingHPA
});

named_variants!(NthReason {
    #[default]
    UnknownInterruption,
    SpotInterruption,
    RebalanceRecommendation,
    ScheduledEvent,
    StateChange,
    ASGLifecycle,
    PreDrain,
    PreDrainError,
    Cordon,
    CordonError,
    PodEviction,
    CordonAndDrain,
    CordonAndDrainError,
    PostDrain,
    PostDrainError,
    Uncordon
});

impl NthReason {
    pub fn is_error(self) -> bool {
        matches!(
            self,
            Self::PreDrainError | Self::CordonError | Self::CordonAndDrainError | Self::PostDrainError
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventReason {
    Noted,
    Fenced {
        noticed_at: Timestamp,
    },
    FenceIncomplete,
    PodsTolerateFence,
    BudgetOverridden,
    Drained {
        fenced_at: Timestamp,
    },
    /// In place of `Drained`, where the settings ask for the fence alone.
    Cordoned,
    DrainOverdue,
    FenceLifted,
    /// A pod that should get a replacement first must not.
    NotSurged,
    Replacing,
    NodeNotReady,
    PodNotReady,
    TaintEviction,
    PodStuckUnready,
    OutOfService,
    BackInService,
    RepairHalted,
    BuiltInControllerWrites,
    /// A step as aws-node-termination-handler tells it.
    Nth(NthReason),
    Resize(ResizeReason),
}

impl Event {
    pub fn label(&self) -> &'static str {
        match self.reason {
            EventReason::Noted => "Noted",
            EventReason::Fenced { .. } => "Fenced",
            EventReason::FenceIncomplete => "FenceIncomplete",
            EventReason::PodsTolerateFence => "PodsTolerateFence",
            EventReason::BudgetOverridden => "DisruptionBudgetOverridden",
            EventReason::Drained { .. } => "Drained",
            EventReason::Cordoned => "Cordoned",
            EventReason::DrainOverdue => "DrainOverdue",
            EventReason::FenceLifted => "FenceLifted",
            EventReason::NotSurged => "NotSurged",
            EventReason::Replacing => "Replacing",
            EventReason::NodeNotReady | EventReason::PodNotReady => "NodeNotReady",
            EventReason::TaintEviction => "TaintManagerEviction",
            EventReason::PodStuckUnready => "PodStuckUnready",
            EventReason::OutOfService => "OutOfService",
            EventReason::BackInService => "BackInService",
            EventReason::RepairHalted => "RepairHalted",
            EventReason::BuiltInControllerWrites => "BuiltInControllerWrites",
            EventReason::Nth(reason) => reason.as_str(),
            EventReason::Resize(reason) => reason.as_str(),
        }
    }

    /// A disruption's first Event has its cause as the reason, which is what people filter on.
    pub fn reason(&self) -> &'static str {
        match (self.reason, self.cause) {
            (EventReason::Noted | EventReason::Fenced { .. }, Some(cause)) => cause.as_str(),
            _ => self.label(),
        }
    }

    pub fn is_warning(&self) -> bool {
        matches!(
            self.reason,
            EventReason::FenceIncomplete
                | EventReason::PodsTolerateFence
                | EventReason::BudgetOverridden
                | EventReason::DrainOverdue
                | EventReason::NotSurged
                | EventReason::PodNotReady
                | EventReason::PodStuckUnready
                | EventReason::OutOfService
                | EventReason::RepairHalted
                | EventReason::BuiltInControllerWrites
        ) || matches!(self.reason, EventReason::Nth(reason) if reason.is_error())
            || matches!(self.reason, EventReason::Resize(reason) if reason > ResizeReason::EvictedPod)
    }

    /// The API version and kind of the object that it is about.
    pub fn subject_kind(&self) -> (&'static str, &'static str) {
        match self.reason {
            EventReason::Resize(reason) if reason >= ResizeReason::EvictedPod => {
                ("autoscaling.k8s.io/v1", "VerticalPodAutoscaler")
            }
            _ => ("v1", if self.about.key.namespace.is_empty() { "Node" } else { "Pod" }),
        }
    }

    pub fn component(&self) -> &'static str {
        match self.reason {
            EventReason::Nth(_) => NTH,
            EventReason::Resize(reason) if reason <= ResizeReason::EvictedPod => "vpa-updater",
            _ => "davit",
        }
    }

    /// The Event's name, which makes a second creation harmless.
    pub fn name(&self) -> Name {
        format!("davit.{}.{}.{}", self.about.uid, self.label(), self.dedup_key).to_ascii_lowercase().into()
    }
}

/// What NTH signs its taints, labels and Events with.
pub const NTH: &str = "aws-node-termination-handler";
