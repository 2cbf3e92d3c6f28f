//! Small domain types, made once from API objects at the edge.

mod budget;
mod claim;
mod cluster_api;
mod deployment;
mod group;
mod health;
mod ledger;
mod loss;
mod message;
mod node;
mod notice_time;
mod ownership;
mod pod;
mod policy;
mod policy_spec;
mod quantity;
mod quota;
mod record;
mod rollout;
mod service;
mod share;
mod sighting;
mod size;
mod usage;
mod volume;
mod vpa;
mod window;

use std::{fmt, sync::Arc};

pub use budget::Pdb;
pub use claim::NodeClaim;
pub(crate) use cluster_api::{CLUSTER_ANNOTATION, PROGRESS_ANNOTATION, STATE_ANNOTATION};
pub use cluster_api::{
    Cluster, Document, DrainBehavior, DrainRule, HOOK_ANNOTATION, Machine, MachineDeployment, MachineSet,
    NAMED_ANNOTATION, Namespace, OWN_VALUE, PAUSED_ANNOTATION, SKIP_DRAIN_ANNOTATION,
};
pub use deployment::{Autoscaler, Deployment, Replaced, Scale, SurgeNote};
pub use group::{Group, HookLook, Instance, InstanceState, PoolLook};
pub use health::{
    BuiltInWrites, ConditionStatus, HealthNote, NODE_LEASE_NAMESPACE, NodeLease, Power, Report,
};
use jiff::Timestamp;
pub use ledger::{Ledger, Slot};
pub use loss::{Baseline, Losses, LostMachine, LostPods};
pub use message::{Intent, Message, Notice, Reading, digest};
pub(crate) use node::{CORDON_TAINT_KEY, OUT_OF_SERVICE_TAINT_KEY};
pub use node::{
    Condition, ConditionType, EXCLUSION_LABEL, EXCLUSION_VALUE, FenceNote, KARPENTER_MARKER, Node, Readiness,
    SCALE_DOWN_DISABLED, TAINT_KEY, Taint, instance_of,
};
pub use notice_time::{NOTICE_AGE_MAX, SPOT_NOTICE, credible_sent_at, is_credible_deadline};
pub use ownership::{OWNERS_ANNOTATION, Ownership};
pub use pod::{Marker, Owner, Pod, PodPhase, Template, Toleration, Warning};
pub use policy::{NodeBudget, Policy};
pub use policy_spec::{
    AfterDrain, Amount, BudgetCause, BudgetStatus, CauseRule, DaemonSetRule, DrainRules, Holder,
    HolderReason, PodRule, PolicyCondition, PolicySpec, PolicyStatus, Repair, RepairRule, Response, Span,
};
pub use quantity::Quantity;
pub use quota::{Bounds, Counted, LimitRange, QuotaEntry, ResourceQuota};
pub(crate) use record::named_variants;
pub use record::{
    Blocker, BlockerReason, Cause, Exemption, Hook, LatePods, NoticeOrigin, Phase, QueueReason, Queueing,
    Record, RecordSpec, RecordStatus, RepairOrigin,
};
pub use rollout::{
    GroupCallNote, GroupState, Leaver, NodeRollout, Progress, RolloutMark, RolloutOrigin, RolloutPhase,
    RolloutSpec, RolloutStatus, TakenBack,
};
pub use service::Service;
pub use share::Share;
pub use sighting::{Findings, Provider, Sighting, Topic};
pub use size::{
    Amounts, BOOST_ANNOTATION, Container, ContainerExtra, FailureReason, NodeTerm, OpenResize, PerResource,
    RESIZE_ANNOTATION, ResizeFailure, ResizeNote, Resource, Role, Size, Sizing, Stage,
};
pub use usage::{
    Checkpoint, KubeletEviction, MemoryWindow, PodUsage, Snapshot, StoredHistogram, WINDOWS_ANNOTATION,
};
pub use volume::{Attachment, VolumeClaim};
pub use vpa::{
    BUILT_IN_OWNERS, Boost, ContainerPolicy, EvictionRequirement, LastEviction, OwnerLook, Recommendation,
    Reference, Turn, TurnNote, UpdateMode, Vpa, Workload,
};
pub use vpa::{VpaCondition, VpaScope};
pub use window::Window;

/// A name or UID, cheap to clone.
pub type Name = Arc<str>;

/// Where an object lives. The namespace is empty for a cluster-scoped kind.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub namespace: Name,
    pub name: Name,
}

impl Key {
    pub fn new(namespace: impl Into<Name>, name: impl Into<Name>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// The reverse of its display.
    pub fn parse(text: &str) -> Self {
        text.split_once('/')
            .map_or_else(|| Self::cluster(text), |(namespace, name)| Self::new(namespace, name))
    }

    pub fn cluster(name: impl Into<Name>) -> Self {
        Self { namespace: Name::default(), name: name.into() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() {
            write!(out, "{}", self.name)
        } else {
            write!(out, "{}/{}", self.namespace, self.name)
        }
    }
}

/// One version of one object: all that a precondition needs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Meta {
    pub key: Key,
    pub uid: Name,
    /// The resourceVersion, which is ordered within one kind.
    pub version: u64,
    pub created: Timestamp,
}

impl Meta {
    /// Whether this is an earlier version of the same object. After a restore of etcd, what was held is a later one.
    pub(crate) fn precedes(&self, other: &Self) -> bool {
        self.uid == other.uid && self.version <= other.version
    }
}

pub trait Object: Clone {
    fn meta(&self) -> &Meta;
}

macro_rules! objects {
    ($($kind:ty),*) => {$(
        impl Object for $kind {
            fn meta(&self) -> &Meta {
                &self.meta
            }
        }
    )*};
}
objects!(
    Attachment,
    Autoscaler,
    NodeClaim,
    Cluster,
    DrainRule,
    Machine,
    MachineDeployment,
    MachineSet,
    Namespace,
    NodeRollout,
    Deployment,
    Ledger,
    Node,
    NodeLease,
    Pod,
    Pdb,
    Policy,
    Record,
    Service,
    VolumeClaim,
    LimitRange,
    ResourceQuota,
    Vpa,
    Checkpoint,
    KubeletEviction
);
