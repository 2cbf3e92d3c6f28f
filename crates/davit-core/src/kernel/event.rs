//! Things worth telling people, once: each becomes a log line, a Kubernetes Event and perhaps a metric.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{
    cause::Cause,
    ids::{Name, NodeName},
    key::{Key, Meta},
    variants::named_variants,
};

/// Something that has happened, as a plan reports it. The executor tells each one once.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// What kind of thing happened.
    pub reason: EventReason,
    /// The object that the Event is attached to.
    pub about: Meta,
    /// The node on which it happened, for the log.
    pub node: NodeName,
    /// The cause of the disruption, if it is part of one.
    pub cause: Option<Cause>,
    /// The sentence that people read.
    pub message: String,
    /// Tells one occurrence from the next, and is the same for any leader that sees it.
    pub dedup_key: String,
    /// When it happened.
    pub at: Timestamp,
    /// What the settings add to it.
    pub options: EventOptions,
}

/// What the settings add to an event.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct EventOptions {
    /// It is logged and counted, but no Kubernetes Event is made of it.
    pub is_withheld: bool,
    /// The annotations to put on the Kubernetes Event.
    pub annotations: BTreeMap<String, String>,
    /// The id that aws-node-termination-handler would give the notice.
    pub nth_event_id: String,
    /// The labels for the metrics of a resize.
    pub vpa: Option<VpaLabels>,
}

/// What the Vertical Pod Autoscaler's metrics say of a VPA.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct VpaLabels {
    /// The VPA's namespace and name.
    pub key: Key,
    /// The VPA's `updateMode`.
    pub mode: &'static str,
    /// The base-2 logarithm of the number of the VPA's pods.
    pub size_log2: u32,
}

named_variants!(
    /// The reason of an Event about a resize. The first four are the Vertical Pod Autoscaler's own.
    ///
    /// The order matters: an Event's type, object and component follow from its place relative to `EvictedPod`.
    ResizeReason {
        #[default]
        InPlaceResizedByVPA,
        InPlaceResizeSkipped,
        EvictedByVPA,
        EvictedPod,
        EvictionsStopped,
        NoRoomForSize,
        ShrinkHalted,
        InvalidVPA,
        UnusableTarget,
        UnreadableCheckpoint,
        ConflictingHPA
    }
);

named_variants!(
    /// The reasons that aws-node-termination-handler gives its Events.
    NthReason {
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
    }
);

impl NthReason {
    /// Whether the reason tells of a step that failed, which makes its Event a warning.
    pub fn is_error(self) -> bool {
        matches!(
            self,
            Self::PreDrainError | Self::CordonError | Self::CordonAndDrainError | Self::PostDrainError
        )
    }
}

named_variants!(
    /// What has become of a step of a repair.
    StepOutcome {
        #[default]
        Started,
        Skipped,
        Failed
    }
);

/// The closed list of the things that davit tells people.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventReason {
    /// A NodeDisruption has come in for the node.
    Noted,
    /// The node has been closed to new pods.
    Fenced {
        /// When the disruption was first known of.
        noticed_at: Timestamp,
    },
    /// The fence could not be written whole.
    FenceIncomplete,
    /// Pods that tolerate the fence were bound after it, and are not evicted.
    PodsTolerateFence,
    /// A pod was deleted for a deadline, though a PDB would have kept it.
    BudgetOverridden,
    /// Every pod that had to leave the node has left.
    Drained {
        /// When the drain began.
        fenced_at: Timestamp,
    },
    /// The node is fenced, and the settings ask for no drain. This takes the place of `Drained`.
    Cordoned,
    /// The drain has outlasted `--node-termination-grace-period`.
    DrainOverdue,
    /// The node has been given back.
    FenceLifted,
    /// A pod that should get a replacement first must not.
    NotSurged,
    /// davit has asked for the machine to be replaced.
    Replacing,
    /// The node's kubelet has fallen silent.
    NodeNotReady,
    /// A pod has been marked unready because its node is.
    PodNotReady,
    /// A pod is being deleted for a NoExecute taint.
    TaintEviction,
    /// A pod is still marked unready, though its node is back.
    PodStuckUnready,
    /// The machine is proved off, and its node has the `out-of-service` taint.
    OutOfService,
    /// davit has lifted its `out-of-service` taint.
    BackInService,
    /// Too many nodes are unhealthy for repair to go on.
    RepairHalted,
    /// A rollout has halted, and blames this node.
    RolloutHalted,
    /// A step of a repair has begun or ended.
    RepairStep {
        /// What the step does.
        action: &'static str,
        /// What has become of it.
        outcome: StepOutcome,
    },
    /// kube-controller-manager is doing the work that `--node-health=replace` has taken over.
    BuiltInControllerWrites,
    /// A label or an annotation that asks for VPAs makes no sense. It is on an object of this API version and kind.
    InvalidVpaLabel((&'static str, &'static str)),
    /// The VPA that an object of this API version and kind asks for cannot be written.
    VpaNotWritten((&'static str, &'static str)),
    /// A step as aws-node-termination-handler tells it.
    Nth(NthReason),
    /// Something has happened to a resize or to a VPA.
    Resize(ResizeReason),
}

impl Event {
    /// The name of what happened, whatever its cause.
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
            EventReason::RolloutHalted => "RolloutHalted",
            EventReason::RepairStep { outcome: StepOutcome::Started, .. } => "RepairStepStarted",
            EventReason::RepairStep { outcome: StepOutcome::Skipped, .. } => "RepairStepSkipped",
            EventReason::RepairStep { outcome: StepOutcome::Failed, .. } => "RepairStepFailed",
            EventReason::BuiltInControllerWrites => "BuiltInControllerWrites",
            EventReason::InvalidVpaLabel(_) => "InvalidVPALabel",
            EventReason::VpaNotWritten(_) => "VPANotWritten",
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

    /// Whether the Kubernetes Event has the type Warning.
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
                | EventReason::RolloutHalted
                | EventReason::RepairStep { outcome: StepOutcome::Skipped | StepOutcome::Failed, .. }
                | EventReason::BuiltInControllerWrites
                | EventReason::InvalidVpaLabel(_)
                | EventReason::VpaNotWritten(_)
        ) || matches!(self.reason, EventReason::Nth(reason) if reason.is_error())
            || matches!(self.reason, EventReason::Resize(reason) if reason > ResizeReason::EvictedPod)
    }

    /// The API version and kind of the object that it is about.
    pub fn subject_kind(&self) -> (&'static str, &'static str) {
        match self.reason {
            EventReason::Resize(reason) if reason >= ResizeReason::EvictedPod => {
                ("autoscaling.k8s.io/v1", "VerticalPodAutoscaler")
            }
            EventReason::InvalidVpaLabel(kind) | EventReason::VpaNotWritten(kind) => kind,
            _ => ("v1", if self.about.key.namespace.is_empty() { "Node" } else { "Pod" }),
        }
    }

    /// The Event's source. An Event that another tool used to write keeps that tool's name, so that filters still
    /// match.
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
