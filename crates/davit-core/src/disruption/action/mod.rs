//! What a plan asks for. An action carries its preconditions, and leaves the executor nothing to choose.

mod order;
mod wording;

use std::{collections::BTreeMap, fmt};

use jiff::{SignedDuration, Timestamp};

use super::{
    budget::{Losses, Placeholder, Slot},
    policy::{PolicyStatus, TemplateRef},
    record::{EvictionOrigin, Hook, RecordSpec, RecordStatus, WorkloadImpact},
};
use crate::{
    cluster::{ConditionType, FenceNote, LifecycleCondition, Maintenance, SurgeNote, Taint, Warning},
    kernel::{
        ActionKey, CallId, Cause, Event, FencePart, HookCall, InstanceId, Key, Meta, Name, NodeName,
        Reference, RemediationCall, Step, Uid,
    },
};

/// A call that a shared step asks for. A [`Meta`] in it names the object, and gives the call its precondition.
#[derive(Clone, Debug, PartialEq)]
pub enum DisruptionAction {
    /// Creates a NodeDisruption.
    CreateRecord {
        /// Tells this attempt from another subject's attempt at the same record.
        requester: CallId,
        /// The record's name, on which a second attempt conflicts.
        name: Name,
        /// What the record asks for.
        spec: Box<RecordSpec>,
    },
    /// Changes a NodeDisruption's spec.
    ReviseRecord {
        /// Tells this attempt from another subject's attempt at the same record.
        requester: CallId,
        /// The record to change.
        record: Meta,
        /// The change to its spec.
        revision: Revision,
    },
    /// Writes a NodeDisruption's status.
    SetStatus {
        /// The record to write to.
        record: Meta,
        /// The whole of the new status, but for what `SetImpact` writes.
        status: Box<RecordStatus>,
        /// The drain waits for the write.
        is_urgent: bool,
    },
    /// Writes what a NodeDisruption did to the apps, and leaves the rest of its status alone.
    SetImpact {
        /// The record to write to.
        record: Meta,
        /// The new `status.workloads`.
        workloads: Vec<WorkloadImpact>,
        /// How many more there are.
        omitted: Option<u32>,
        /// When they were so.
        observed_at: Timestamp,
    },
    /// Deletes a NodeDisruption that is no longer needed.
    DeleteRecord {
        /// The record to delete.
        record: Meta,
    },

    /// Closes a node to new pods, or sets one part of that fence.
    Fence {
        /// The node, at the version that the change was worked out from.
        node: Meta,
        /// The whole fence or, once admission has rejected that, one part of it.
        part: FencePart,
        /// What to write.
        change: NodeChange,
    },
    /// Takes off a node exactly what davit's fence put on it.
    Unfence {
        /// The node, at the version that the change was worked out from.
        node: Meta,
        /// What to write.
        change: NodeChange,
    },
    /// Sets or removes davit's conditions on a Node.
    SetConditions {
        /// The node whose status is written.
        node: Meta,
        /// The conditions to add or replace.
        set: Vec<LifecycleCondition>,
        /// The conditions to take off.
        remove: Vec<ConditionType>,
    },
    /// Writes a Node's annotations about maintenance in place.
    Maintain {
        /// The node, at the version that the change was worked out from.
        node: Meta,
        /// The annotations as they are to be.
        maintenance: Box<Maintenance>,
        /// Completes "davit would ...".
        what: String,
    },
    /// Tells a pod why and by when it is stopped, or takes that back.
    Annotate {
        /// The pod to annotate.
        pod: Meta,
        /// The annotations' values. An empty one removes them.
        warning: Warning,
        /// The drain's deadline, which orders this call among others.
        deadline: Option<Timestamp>,
        /// The pod's delete time has come, so the call cannot wait.
        is_delete_due: bool,
    },
    /// Evicts a pod through the eviction API, which heeds its PDBs.
    Evict {
        /// The pod, whose UID makes a late eviction miss a successor of the same name.
        pod: Meta,
        /// Only this very version of the pod may go.
        is_pinned: bool,
        /// How long the pod gets to stop.
        grace: Grace,
        /// The pod's PDB. Evictions under one PDB are sent one at a time.
        pdb: Option<Key>,
        /// How long the plan can wait for an answer, once the pod's delete time has come.
        patience: Option<SignedDuration>,
    },
    /// Gives a pod the DisruptionTarget condition, ahead of its deletion.
    MarkTarget {
        /// The pod that is about to be deleted.
        pod: Meta,
        /// Why its node is disrupted.
        cause: Cause,
        /// When its machine goes.
        deadline: Timestamp,
    },
    /// Deletes a pod, past its PDB.
    DeletePod {
        /// The pod, whose UID makes a late delete miss a successor of the same name.
        pod: Meta,
        /// How long the pod gets to stop.
        grace: Grace,
    },
    /// A live read, before a record is ended because the view lacks its node.
    ReadNode {
        /// The node that the view lacks.
        name: NodeName,
        /// The record that waits for the answer.
        record: Uid,
    },
    /// A live read of a record and its node, for a drain that cannot wait for their watches.
    ReadCause {
        /// The record that must still be live.
        record: Meta,
        /// The node that it drains.
        node: Meta,
    },
    /// A live read of a node's pods.
    ListPods {
        /// The node whose pods are listed.
        node: NodeName,
        /// Tells one drain of the node from the next.
        fence: CallId,
        /// The node's pods in the view. Any of them that the list lacks is gone.
        seen: Vec<Meta>,
        /// The drain cannot wait, so the call goes in the lane for deadlines.
        is_pressing: bool,
    },
    /// Creates a Kubernetes Event.
    Announce(Box<Event>),
    /// Deletes a NodeClaim, so that Karpenter ends its machine.
    DeleteNodeClaim {
        /// The NodeClaim to delete.
        claim: Meta,
    },
    /// Describes, extends or completes an Auto Scaling lifecycle hook.
    Hook {
        /// Tells this attempt from another record's attempt at the same hook.
        requester: CallId,
        /// Which of the three calls to make.
        call: HookCall,
        /// The machine that the hook holds.
        instance: InstanceId,
        /// The hook and its group.
        hook: Hook,
    },

    /// Reads the Auto Scaling group that an instance is or was in.
    ReadPool {
        /// Tells this attempt from another's attempt at the same group.
        requester: CallId,
        /// The machine that has gone.
        instance: InstanceId,
        /// Its group, if that is known. EC2 is then not asked which it is.
        group: Option<Name>,
    },
    /// Asks Prometheus whether a gate's query returns any series.
    QueryGate {
        /// Tells this attempt from another subject's, and from an attempt at another query.
        requester: CallId,
        /// The PromQL.
        query: Name,
    },
    /// Writes the slots and the losses in one conditional call.
    WriteLedger {
        /// The ledger at the version that was counted on. With no UID, it is created.
        ledger: Meta,
        /// Every slot that is held after the write.
        slots: Vec<Slot>,
        /// Every loss that is followed after the write.
        losses: Losses,
    },
    /// Creates a pod that asks an autoscaler for room.
    CreatePlaceholder(Box<Placeholder>),
    /// Deletes such a pod.
    DeletePlaceholder {
        /// Tells a request that has run out from one that is no longer needed.
        requester: CallId,
        /// The placeholder.
        pod: Meta,
    },
    /// Writes a DisruptionPolicy's status.
    SetPolicyStatus {
        /// The policy to write to.
        policy: Meta,
        /// The whole of the new status.
        status: Box<PolicyStatus>,
    },
    /// Sets the count, or leaves it alone, and in the same write sets or removes the note.
    Scale {
        /// Tells this attempt from another subject's attempt at the same count.
        requester: CallId,
        /// Which kind of object holds the count.
        kind: Scaled,
        /// That object, at the version that the count was worked out from.
        object: Meta,
        /// The new count. `None` leaves alone one that someone else has changed.
        value: Option<u32>,
        /// The pods that the count is raised for. `None` removes the note.
        note: Option<SurgeNote>,
        /// Who had the field before davit, if that is to be noted.
        owners: Option<Name>,
        /// The value of `davit.dev/surged`, which says which installation may give the field back.
        label: Name,
        /// The drain's deadline, which orders this call among others.
        deadline: Option<Timestamp>,
    },
    /// Gives the ownership of what davit has written back to those who had it. It changes no value of theirs.
    Disown {
        /// Which fields are given back.
        kind: Borrowed,
        /// The object that has them.
        object: Meta,
    },
    /// Has the machine's Auto Scaling group terminate it and launch another.
    ReplaceMachine {
        /// The node that has been drained.
        node: Meta,
        /// Its machine.
        instance: InstanceId,
    },
    /// Asks Cluster API to replace the Machine, if that is this node's.
    Remediate {
        /// The node that has been drained.
        node: Meta,
        /// The Machine that the Node names.
        machine: Key,
    },
    /// Creates, reads, times out or deletes the medik8s remediation of a node.
    Remediation {
        /// Tells this step of a repair from every other.
        requester: CallId,
        /// Which of the four calls to make.
        call: RemediationCall,
        /// The record that owns the remediation. No other's is touched.
        record: Meta,
        /// The node, after which the remediation is named.
        node: NodeName,
        /// The template that gives its kind, its namespace and its spec.
        template: Box<TemplateRef>,
    },
    /// Reads the size and the selector of something that owns pods.
    ReadOwner {
        /// Tells this attempt from another's attempt at the same owner.
        requester: CallId,
        /// The object to read.
        owner: Reference,
    },
}

/// The count that a surge raises.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scaled {
    /// A Deployment's `spec.replicas`.
    Deployment,
    /// A HorizontalPodAutoscaler's `spec.minReplicas`.
    Autoscaler,
}

/// What davit writes to for a while, though it is another's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Borrowed {
    /// A Node's `spec.taints`.
    Taints,
    /// A Deployment's `spec.replicas`.
    Replicas,
    /// A HorizontalPodAutoscaler's `spec.minReplicas`.
    MinReplicas,
    /// The fields of a MachineSet that a rollout wrote.
    MachineSet,
    /// The fields of a MachineDeployment that a rollout wrote.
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

/// A change to a record's spec.
#[derive(Clone, Debug, PartialEq)]
pub enum Revision {
    /// Notes what another tool has asked for since.
    Asked(Box<EvictionOrigin>),
    /// Sets `spec.cancelled`, which undoes the disruption.
    Cancel,
    /// Moves the record's times, as a later notice or the end of its hook says.
    Move {
        /// When the machine now goes.
        deadline: Option<Timestamp>,
        /// When its maintenance window now closes.
        window_end: Option<Timestamp>,
        /// The time of the notice, so that an older one cannot move the times back.
        as_of: Timestamp,
    },
    /// What `davit drain` sets when it is run again.
    Limit {
        /// When PDBs must have given way.
        deadline: Option<Timestamp>,
        /// When the drain is undone, if pods are still left.
        give_up_at: Option<Timestamp>,
        /// The drain goes ahead with no room for its pods.
        ignores_room: bool,
        /// The drain goes past do-not-disrupt markers.
        ignores_do_not_disrupt: bool,
    },
}

/// One write to a Node. `None` leaves a field alone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeChange {
    /// The full list of taints, since the API replaces it whole.
    pub taints: Option<Vec<Taint>>,
    /// The new `spec.unschedulable`.
    pub cordoned: Option<bool>,
    /// The labels to change. A value of `None` removes the label.
    pub labels: BTreeMap<String, Option<String>>,
    /// The annotations to change. A value of `None` removes the annotation.
    pub annotations: BTreeMap<String, Option<String>>,
    /// The new annotations about maintenance.
    pub maintenance: Option<Box<Maintenance>>,
    /// davit's note of what it has set. It is always written, and `None` removes it.
    pub note: Option<FenceNote>,
}

/// How long a pod gets to stop.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Grace {
    /// The grace that it gets if there is time.
    pub wanted: SignedDuration,
    /// The earliest enforced deadline, which the grace is cut to fit.
    pub deadline: Option<Timestamp>,
    /// The first deadline that is still to come, since a machine may outlive one deadline and go at another.
    pub next_deadline: Option<Timestamp>,
}

impl Grace {
    /// The grace for a request that is sent at `now`, as it may have queued. It is never 0, which would not wait
    /// for the kubelet.
    pub fn seconds_at(self, now: Timestamp) -> i64 {
        let left = self.deadline.map_or(self.wanted, |deadline| deadline.duration_since(now));
        self.wanted.min(left).as_secs().max(1)
    }
}

impl DisruptionAction {
    /// What the action's attempts are filed under in the history.
    pub fn key(&self) -> ActionKey {
        let (step, object) = match self {
            Self::CreateRecord { requester, .. } => (Step::CreateRecord, requester.clone()),
            Self::ReviseRecord { requester, .. } => (Step::ReviseRecord, requester.clone()),
            Self::DeleteNodeClaim { claim } => (Step::DeleteNodeClaim, claim.uid.clone().into()),
            Self::Hook { requester, call, .. } => (Step::Hook(*call), requester.clone()),

            Self::ReadPool { requester, .. } => (Step::ReadPool, requester.clone()),
            Self::QueryGate { requester, .. } => (Step::QueryGate, requester.clone()),
            Self::WriteLedger { ledger, .. } => (Step::WriteLedger, ledger.key.name.clone().into()),
            Self::CreatePlaceholder(pod) => (Step::CreatePlaceholder, pod.key.name.clone().into()),
            Self::DeletePlaceholder { requester, .. } => (Step::DeletePlaceholder, requester.clone()),
            Self::SetPolicyStatus { policy, .. } => (Step::SetPolicyStatus, policy.uid.clone().into()),
            Self::Scale { requester, .. } => (Step::Scale, requester.clone()),
            Self::Disown { object, .. } => (Step::Disown, object.uid.clone().into()),
            Self::ReplaceMachine { node, .. } => (Step::ReplaceMachine, node.uid.clone().into()),
            Self::Remediate { node, .. } => (Step::Remediate, node.uid.clone().into()),
            Self::Remediation { requester, call, .. } => (Step::Remediation(*call), requester.clone()),
            Self::ReadOwner { requester, .. } => (Step::ReadOwner, requester.clone()),
            Self::SetStatus { record, .. } => (Step::SetStatus, record.uid.clone().into()),
            Self::SetImpact { record, .. } => (Step::SetImpact, record.uid.clone().into()),
            Self::DeleteRecord { record } => (Step::DeleteRecord, record.uid.clone().into()),

            Self::Fence { node, part, .. } => (Step::Fence(*part), node.uid.clone().into()),
            Self::Unfence { node, .. } => (Step::Unfence, node.uid.clone().into()),
            Self::Maintain { node, .. } => (Step::Maintain, node.uid.clone().into()),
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
