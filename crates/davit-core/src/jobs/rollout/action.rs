//! The actions of `--rollouts`.

use std::fmt;

use serde_json::Value;

use super::{
    cluster_api::model::{DeploymentMetadata, DeploymentStatus, MachineSet, OwnerReference},
    in_place::JobCall,
};
use crate::{
    jobs::Action,
    kernel::{CallId, InstanceId, Key, Meta, Patched, RolloutStep},
};

/// A write to Kubernetes, or a call to an Auto Scaling group, that a rollout asks for.
#[derive(Clone, Debug, PartialEq)]
pub enum RolloutAction {
    /// A merge patch, conditional on the object's version.
    Patch {
        /// The kind of the object, and whether the patch is for its status.
        kind: Patched,
        /// What the attempts are kept under in the history. It is the object's UID, or begins with that.
        requester: CallId,
        /// The object, at the version that the plan saw.
        object: Meta,
        /// What is to change.
        patch: RolloutPatch,
        /// Completes "davit would ...".
        what: String,
    },
    /// Creates a MachineSet, once its templates are found and have the Cluster among their owners.
    CreateSet {
        /// The set's namespace and name.
        key: Key,
        /// The set's labels, annotations, owners and spec.
        set: Box<MachineSet>,
        /// The templates that the set refers to, in its namespace.
        templates: Vec<TemplateRef>,
        /// The owner that each of those templates must have.
        cluster: OwnerReference,
    },
    /// Deletes an old MachineSet that is empty.
    DeleteSet {
        /// The set, at the version that was seen to be empty.
        set: Meta,
    },
    /// Reads a maintenance Job and creates it if it is missing, or only checks its template.
    Job(Box<JobCall>),
    /// A call to AWS about one Auto Scaling group.
    Group {
        /// Names the rollout and the group. The attempts and the answer are kept under it.
        requester: CallId,
        /// The group's name in AWS.
        group: String,
        /// What is asked of the group.
        call: GroupCall,
    },
}

/// What a [`RolloutAction::Patch`] changes. `davit-api` makes the merge patch from it.
#[derive(Clone, Debug, PartialEq)]
pub enum RolloutPatch {
    /// A finished merge patch, for a Node, a NodeDisruption or a NodeRollout.
    Merge(Value),
    /// Changes the annotations and owners of a MachineDeployment.
    DeploymentMetadata(Box<Edit<DeploymentMetadata>>),
    /// Changes the status of a MachineDeployment, which may have had none.
    DeploymentStatus(Box<Edit<Option<DeploymentStatus>>>),
    /// Changes the size of a MachineSet, or what it inherits from its deployment.
    Set(Box<Edit<MachineSet>>),
    /// Changes the annotations of a Machine.
    Machine(MachineChange),
}

impl From<Value> for RolloutPatch {
    fn from(patch: Value) -> Self {
        Self::Merge(patch)
    }
}

/// Two versions of a value. Only what differs is sent, so that davit comes to own no other field.
#[derive(Clone, Debug, PartialEq)]
pub struct Edit<T> {
    /// The value as the plan saw it.
    pub from: T,
    /// The value as it is to be.
    pub to: T,
}

impl<T: Clone + PartialEq> Edit<T> {
    /// `None` if there is nothing to change.
    pub(super) fn between(from: &T, to: T) -> Option<Box<Self>> {
        (*from != to).then(|| Box::new(Self { from: from.clone(), to }))
    }
}

/// What davit asks of Cluster API through a Machine's annotations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MachineChange {
    /// Sets davit's pre-drain hook, at which a deletion of the Machine then waits.
    Hook,
    /// Takes the hook off.
    Release {
        /// Whether davit's `delete-machine` annotation comes off too.
        spares: bool,
    },
    /// Takes the hook off a Machine whose `nodeDrainTimeoutSeconds` has passed.
    EndOverdueDrain {
        /// Whether Cluster API is told to skip its own drain.
        skips_drain: bool,
    },
    /// Sets `delete-machine`, so that this Machine goes when its set next shrinks.
    NameFirstToGo,
    /// Takes `delete-machine` off again.
    Spare,
}

/// An infrastructure or bootstrap template that a machine template refers to.
#[derive(Clone, Debug, PartialEq)]
pub struct TemplateRef {
    /// Its API group. A reference has no version, so the executor asks which one is preferred.
    pub group: String,
    /// Its kind, such as `AWSMachineTemplate`.
    pub kind: String,
    /// Its name, in the deployment's namespace.
    pub name: String,
}

/// A call about an Auto Scaling group.
#[derive(Clone, Debug, PartialEq)]
pub enum GroupCall {
    /// Describes the group. The answer comes back as a [`GroupSnapshot`](super::GroupSnapshot).
    Describe {
        /// The state of the rollout that asks, which the answer repeats.
        dedup_key: String,
        /// Whether to read instance refreshes and failed launches too.
        is_thorough: bool,
    },
    /// Raises the desired capacity to this number.
    Resize(u32),
    /// Terminates a drained instance.
    Terminate {
        /// The instance's id.
        instance: InstanceId,
        /// Whether the desired capacity falls by one. If it does not, the group launches a replacement.
        decrements: bool,
    },
    /// Suspends or resumes the group's AZRebalance process.
    SetRebalancing {
        /// Whether the process is to be suspended.
        is_suspended: bool,
    },
}

/// A patch whose attempts are kept under the object's UID.
pub(super) fn patch(kind: Patched, object: &Meta, patch: impl Into<RolloutPatch>, what: String) -> Action {
    let (requester, object) = (object.uid.clone().into(), object.clone());
    Action::Rollout(RolloutAction::Patch { kind, requester, object, patch: patch.into(), what })
}

impl RolloutAction {
    /// The step and the name that its attempts are kept under in the history.
    pub fn target(&self) -> (RolloutStep, CallId) {
        match self {
            Self::Patch { kind, requester, .. } => (RolloutStep::Patch(*kind), requester.clone()),
            Self::CreateSet { key, .. } => (RolloutStep::CreateSet, key.name.clone().into()),
            Self::Job(call) => (
                RolloutStep::RunJob,
                call.job.as_ref().map_or(&call.template.name, |job| &job.name).clone().into(),
            ),
            Self::DeleteSet { set } => (RolloutStep::DeleteSet, set.uid.clone().into()),
            Self::Group { requester, call: GroupCall::Describe { .. }, .. } => {
                (RolloutStep::DescribeGroup, requester.clone())
            }
            Self::Group { requester, call: GroupCall::SetRebalancing { .. }, .. } => {
                (RolloutStep::SetRebalancing, requester.clone())
            }
            Self::Group { requester, .. } => (RolloutStep::ChangeGroup, requester.clone()),
        }
    }
}

impl fmt::Display for RolloutAction {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Patch { what, .. } => out.write_str(what),
            Self::CreateSet { key, .. } => write!(out, "create MachineSet {key}"),
            Self::Job(call) => match &call.job {
                Some(job) => write!(out, "run CronJob {} on node {}", call.template, job.node),
                None => write!(out, "use CronJob {}", call.template),
            },
            Self::DeleteSet { set } => write!(out, "delete the empty MachineSet {}", set.key),
            Self::Group { group, call, .. } => match call {
                GroupCall::Describe { .. } => write!(out, "read group {group:?}"),
                GroupCall::Resize(size) => write!(out, "raise group {group:?} to {size}"),
                GroupCall::Terminate { instance, .. } => {
                    write!(out, "terminate {instance} of group {group:?}")
                }
                GroupCall::SetRebalancing { is_suspended } => {
                    write!(
                        out,
                        "{} AZRebalance for group {group:?}",
                        if *is_suspended { "suspend" } else { "resume" }
                    )
                }
            },
        }
    }
}
