//! What a plan asks for. An action carries its preconditions, and leaves the executor nothing to choose.

mod order;
mod wording;

use std::{collections::BTreeMap, fmt};

use jiff::{SignedDuration, Timestamp};

use super::{
    budget::{Losses, Slot},
    policy::PolicyStatus,
    record::{Hook, RecordSpec, RecordStatus},
};
use crate::{
    cluster::{ConditionType, FenceNote, LifecycleCondition, SurgeNote, Taint, Warning},
    kernel::{
        ActionKey, CallId, Cause, Event, FencePart, HookCall, InstanceId, Key, Meta, Name, NodeName,
        Reference, Step, Uid,
    },
};

#[derive(Clone, Debug, PartialEq)]
pub enum DisruptionAction {
    /// `requester` tells this attempt from another subject's at the same thing, here and below.
    CreateRecord {
        requester: CallId,
        name: Name,
        spec: Box<RecordSpec>,
    },
    ReviseRecord {
        requester: CallId,
        record: Meta,
        revision: Revision,
    },
    /// `is_urgent` when the drain waits for the write.
    SetStatus {
        record: Meta,
        status: Box<RecordStatus>,
        is_urgent: bool,
    },
    DeleteRecord {
        record: Meta,
    },

    Fence {
        node: Meta,
        part: FencePart,
        change: NodeChange,
    },
    Unfence {
        node: Meta,
        change: NodeChange,
    },
    SetConditions {
        node: Meta,
        set: Vec<LifecycleCondition>,
        remove: Vec<ConditionType>,
    },
    Annotate {
        pod: Meta,
        warning: Warning,
        deadline: Option<Timestamp>,
        is_delete_due: bool,
    },
    /// With `is_pinned`, only this very version of the pod goes. It has a `patience` at the pod's last call.
    Evict {
        pod: Meta,
        is_pinned: bool,
        grace: Grace,
        budget: Option<Key>,
        patience: Option<SignedDuration>,
    },
    MarkTarget {
        pod: Meta,
        cause: Cause,
        deadline: Timestamp,
    },
    DeletePod {
        pod: Meta,
        grace: Grace,
    },
    /// A live read, before a record is ended because the view lacks its node.
    ReadNode {
        name: NodeName,
        record: Uid,
    },
    /// A live read of both, for a drain that cannot wait for their watches.
    ReadCause {
        record: Meta,
        node: Meta,
    },
    /// A live read of a node's pods. `fence` tells one drain of the node from the next. Any of `seen` that it lacks is gone.
    ListPods {
        node: NodeName,
        fence: CallId,
        seen: Vec<Meta>,
        is_pressing: bool,
    },
    Announce(Box<Event>),
    DeleteClaim {
        claim: Meta,
    },
    Hook {
        requester: CallId,
        call: HookCall,
        instance: InstanceId,
        hook: Hook,
    },

    /// Looks at the Auto Scaling group that the instance is or was in. With `group`, EC2 is not asked which that is.
    ReadPool {
        requester: CallId,
        instance: InstanceId,
        group: Option<Name>,
    },
    /// With no UID, it creates the ledger.
    WriteLedger {
        ledger: Meta,
        slots: Vec<Slot>,
        losses: Losses,
    },
    SetPolicyStatus {
        policy: Meta,
        status: Box<PolicyStatus>,
    },
    /// Sets the count, or leaves it alone, and in the same write sets or removes the note.
    Scale {
        requester: CallId,
        kind: Scaled,
        object: Meta,
        value: Option<u32>,
        note: Option<SurgeNote>,
        /// Who had the field before davit, if that is to be noted.
        owners: Option<Name>,
        label: Name,
        deadline: Option<Timestamp>,
    },
    /// Gives the ownership of what davit has written back to those who had it. It changes no value of theirs.
    Disown {
        kind: Borrowed,
        object: Meta,
    },
    /// Has the machine's Auto Scaling group terminate it and launch another.
    ReplaceMachine {
        node: Meta,
        instance: InstanceId,
    },
    /// Asks Cluster API to replace the Machine, if that is this node's.
    Remediate {
        node: Meta,
        machine: Key,
    },
    /// Reads the size and the selector of something that owns pods.
    ReadOwner {
        requester: CallId,
        owner: Reference,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scaled {
    Deployment,
    Autoscaler,
}

/// What davit writes to for a while, though it is another's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Borrowed {
    Taints,
    Replicas,
    MinReplicas,
    MachineSet,
    MachineDeployment,
}

impl fmt::Display for Borrowed {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Taints => out.write_str("the taints of node"),
            Self::Replicas => Scaled::Deployment.fmt(out),
            Self::MinReplicas => Scaled::Autoscaler.fmt(out),
            Self::MachineSet => out.write_str("the fields of MachineSet"),
            Self::MachineDeployment => out.write_str("the fields of MachineDeployment"),
        }
    }
}

impl fmt::Display for Scaled {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Deployment => "the replicas of Deployment",
            Self::Autoscaler => "the minimum of HorizontalPodAutoscaler",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Revision {
    Cancel,
    Move {
        deadline: Option<Timestamp>,
        window_end: Option<Timestamp>,
        as_of: Timestamp,
    },
    /// What `davit drain` sets when it is run again.
    Limit {
        deadline: Option<Timestamp>,
        give_up_at: Option<Timestamp>,
    },
}

/// One write to a Node. `None` leaves a field alone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeChange {
    /// The full list, since the API replaces it whole.
    pub taints: Option<Vec<Taint>>,
    pub cordoned: Option<bool>,
    /// `None` removes the label, or the annotation.
    pub labels: BTreeMap<String, Option<String>>,
    pub annotations: BTreeMap<String, Option<String>>,
    /// Always written; `None` removes the note.
    pub note: Option<FenceNote>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Grace {
    pub wanted: SignedDuration,
    pub deadline: Option<Timestamp>,
    /// The first that is still to come, since a machine may outlive one deadline and go at another.
    pub next_deadline: Option<Timestamp>,
}

impl Grace {
    /// Worked out when the request is sent, as it may have queued. Never 0, which would not wait for the kubelet.
    pub fn seconds_at(self, now: Timestamp) -> i64 {
        let left = self.deadline.map_or(self.wanted, |deadline| deadline.duration_since(now));
        self.wanted.min(left).as_secs().max(1)
    }
}

impl DisruptionAction {
    pub fn key(&self) -> ActionKey {
        let (step, object) = match self {
            Self::CreateRecord { requester, .. } => (Step::CreateRecord, requester.clone()),
            Self::ReviseRecord { requester, .. } => (Step::ReviseRecord, requester.clone()),
            Self::DeleteClaim { claim } => (Step::DeleteClaim, claim.uid.clone().into()),
            Self::Hook { requester, call, .. } => (Step::Hook(*call), requester.clone()),

            Self::ReadPool { requester, .. } => (Step::ReadPool, requester.clone()),
            Self::WriteLedger { ledger, .. } => (Step::WriteLedger, ledger.key.name.clone().into()),
            Self::SetPolicyStatus { policy, .. } => (Step::SetPolicyStatus, policy.uid.clone().into()),
            Self::Scale { requester, .. } => (Step::Scale, requester.clone()),
            Self::Disown { object, .. } => (Step::Disown, object.uid.clone().into()),
            Self::ReplaceMachine { node, .. } => (Step::ReplaceMachine, node.uid.clone().into()),
            Self::Remediate { node, .. } => (Step::Remediate, node.uid.clone().into()),
            Self::ReadOwner { requester, .. } => (Step::ReadOwner, requester.clone()),
            Self::SetStatus { record, .. } => (Step::SetStatus, record.uid.clone().into()),
            Self::DeleteRecord { record } => (Step::DeleteRecord, record.uid.clone().into()),

            Self::Fence { node, part, .. } => (Step::Fence(*part), node.uid.clone().into()),
            Self::Unfence { node, .. } => (Step::Unfence, node.uid.clone().into()),
            Self::SetConditions { node, .. } => (Step::SetConditions, node.uid.clone().into()),
            Self::Annotate { pod, .. } => (Step::Annotate, pod.uid.clone().into()),
            Self::Evict { pod, .. } => (Step::Evict, pod.uid.clone().into()),
            Self::MarkTarget { pod, .. } => (Step::MarkTarget, pod.uid.clone().into()),
            Self::DeletePod { pod, .. } => (Step::DeletePod, pod.uid.clone().into()),
            Self::ReadNode { record, .. } => (Step::ReadNode, record.clone().into()),
            Self::ReadCause { record, .. } => (Step::ReadCause, record.uid.clone().into()),
            Self::ListPods { fence, .. } => (Step::ListPods, fence.clone()),
            Self::Announce(event) => (Step::Announce, event.name().into()),
        };
        ActionKey { step, object }
    }
}
