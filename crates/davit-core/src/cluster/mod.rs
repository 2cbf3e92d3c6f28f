//! The cluster's own kinds, such as nodes, pods, PDBs and volumes, and their indexes. It imports only the kernel.

mod changes;
mod constraints;
mod demand;
mod deployment;
mod heartbeats;
mod machine;
mod maintenance;
mod namespace;
mod node;
mod node_claim;
mod node_notes;
mod ownership;
mod pdb;
mod placement;
mod pod;
mod qos;
mod quota;
mod service;
mod size;
mod view;
mod volume;
mod workload;

pub use constraints::{Constraints, HostPort, PodTerm, Spread};
pub(crate) use demand::{Demand, asked, highest};
pub use deployment::{Autoscaler, Deployment, Replaced, Scale, SurgeNote};
pub use heartbeats::{NODE_LEASE_NAMESPACE, NodeLease};
pub use machine::Machine;
pub use maintenance::{AgentReport, Maintenance, Receipt, Work, WorkOrder};
pub use namespace::Namespace;
pub(crate) use node::{
    AUTOSCALER_TAINT_KEY, CORDON_TAINT_KEY, KARPENTER_TAINT_KEY, OUT_OF_SERVICE_TAINT_KEY,
};
pub use node::{
    BuiltInWrites, ConditionStatus, EXCLUSION_LABEL, EXCLUSION_VALUE, KARPENTER_MARKER, Node, NodeCondition,
    OWN_MARKER, Readiness, SCALE_DOWN_DISABLED, TAINT_KEY, Taint, UNGUARDED_ANNOTATION, instance_of,
};
pub use node_claim::NodeClaim;
pub use node_notes::{Baseline, ConditionType, FenceNote, HealthNote, LifecycleCondition, RolloutMark};
pub use ownership::{OWNERS_ANNOTATION, Ownership};
pub use pdb::Pdb;
pub use placement::{Departure, Fit, Move, Placement, Placer, StandIn};
pub use pod::{
    Deferral, Marker, NOT_NOW_KEY, NotNow, Owner, PLACEHOLDER_LABEL, Pod, PodPhase, Template, Toleration,
    WINDOW_ANNOTATION, Warning,
};
pub(crate) use qos::Qos;
pub use quota::{Bounds, Counted, LimitRange, QuotaEntry, ResourceQuota};
pub use service::Service;
pub use size::{
    Amounts, BOOST_ANNOTATION, Container, ContainerExtra, FailureReason, NodeTerm, OpenResize, PerResource,
    RESIZE_ANNOTATION, ResizeFailure, ResizeNote, ResizeStage, Resource, Role, Size, Sizing,
};
pub use view::ClusterView;
pub use volume::{Attachment, CsiNode, Volume, VolumeClaim, VolumeTopology};
pub use workload::{OwnerSnapshot, PodTemplate, REVISION_LABEL, Workload};
