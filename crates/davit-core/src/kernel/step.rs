//! The closed list of the calls that davit makes, by name. History and metrics are kept under these.

use super::ids::CallId;

/// A kind of call, without its object or its content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    /// Creates a NodeDisruption.
    CreateRecord,
    /// Cancels a NodeDisruption, or changes its times.
    ReviseRecord,
    /// Writes a NodeDisruption's status.
    SetStatus,
    /// Writes what a NodeDisruption did to the apps.
    SetImpact,
    /// Deletes a NodeDisruption.
    DeleteRecord,
    /// Takes a message off the cloud's queue.
    DeleteMessage,
    /// Closes a node to new pods.
    Fence(FencePart),
    /// Lifts davit's marks from a node.
    Unfence,
    /// Writes davit's lifecycle conditions on a Node.
    SetConditions,
    /// Orders work on a drained node, or answers such an order.
    Maintain,
    /// Tells a pod, in annotations, why and when it will be stopped.
    Annotate,
    /// Asks the eviction API to remove a pod.
    Evict,
    /// Gives a pod the DisruptionTarget condition before it is deleted.
    MarkTarget,
    /// Deletes a pod without asking its PDBs.
    DeletePod,
    /// Reads a Node live, and not from the watch.
    ReadNode,
    /// Reads a NodeDisruption live, to be sure that it still stands.
    ReadCause,
    /// Lists a node's pods live.
    ListPods,
    /// Creates a Kubernetes Event.
    Announce,
    /// Deletes a NodeClaim, so that Karpenter replaces its machine.
    DeleteNodeClaim,
    /// Calls Auto Scaling about a lifecycle hook.
    Hook(HookCall),
    /// Asks EC2 whether instances have the tag that makes them davit's to manage.
    ReadTags,
    /// Reads the size and the instances of a machine's Auto Scaling group.
    ReadPool,
    /// Asks Prometheus a gate's query.
    QueryGate,
    /// Writes the slots and the losses.
    WriteLedger,
    /// Creates a pod that asks an autoscaler for room.
    CreatePlaceholder,
    /// Deletes such a pod.
    DeletePlaceholder,
    /// Writes a DisruptionPolicy's status.
    SetPolicyStatus,
    /// Surges or restores a Deployment or its HorizontalPodAutoscaler.
    Scale,
    /// Gives a borrowed field back to its former managers.
    Disown,
    /// Has an Auto Scaling group terminate an instance and launch another.
    ReplaceMachine,
    /// Asks Cluster API to remediate a Machine.
    Remediate,
    /// A call about a medik8s remediation.
    Remediation(RemediationCall),
    /// Reads the owner of some pods.
    ReadOwner,
    /// A call of `--node-health`.
    Health(HealthStep),
    /// A call of `--rollouts`.
    Rollout(RolloutStep),
    /// A call of `--resize` or `--recommend`.
    Resize(ResizeStep),
}

impl Step {
    /// The call's name in metrics and logs. These names are released, and never change.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::CreateRecord => "create_record",
            Self::SetStatus => "set_status",
            Self::SetImpact => "set_impact",
            Self::DeleteRecord => "delete_record",
            Self::DeleteMessage => "delete_message",
            Self::Fence(_) => "fence",
            Self::Unfence => "unfence",
            Self::Maintain => "note_maintenance",
            Self::SetConditions => "set_conditions",
            Self::Annotate => "annotate_pod",
            Self::Evict => "evict",
            Self::MarkTarget => "mark_pod",
            Self::DeletePod => "delete_pod",
            Self::ReadNode => "read_node",
            Self::ReadCause => "read_cause",
            Self::ListPods => "list_pods",
            Self::Announce => "create_event",
            Self::ReviseRecord => "revise_record",
            Self::DeleteNodeClaim => "delete_node_claim",
            Self::Hook(HookCall::Describe) => "describe_hook",
            Self::Hook(HookCall::Heartbeat) => "heartbeat_hook",
            Self::Hook(HookCall::Complete) => "complete_hook",
            Self::ReadTags => "read_tags",
            Self::ReadPool => "read_pool",
            Self::QueryGate => "query_gate",
            Self::WriteLedger => "write_ledger",
            Self::CreatePlaceholder => "create_placeholder",
            Self::DeletePlaceholder => "delete_placeholder",
            Self::SetPolicyStatus => "set_policy_status",
            Self::Scale => "scale",
            Self::Disown => "give_back_fields",
            Self::ReplaceMachine => "replace_machine",
            Self::Remediate => "remediate_machine",
            Self::Remediation(RemediationCall::Create) => "create_remediation",
            Self::Remediation(RemediationCall::Read) => "read_remediation",
            Self::Remediation(RemediationCall::TimeOut) => "time_out_remediation",
            Self::Remediation(RemediationCall::Delete) => "delete_remediation",
            Self::ReadOwner => "read_owner",
            Self::Health(step) => step.as_str(),
            Self::Rollout(step) => step.as_str(),
            Self::Resize(step) => step.as_str(),
        }
    }
}

/// What an action is known by. It is the same for every attempt at one thing, whatever version it was planned from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ActionKey {
    /// The kind of call.
    pub step: Step,
    /// What the call is about.
    pub object: CallId,
}

/// A call about an Auto Scaling lifecycle hook.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HookCall {
    /// Reads the hook's time-out.
    Describe,
    /// Starts the time-out again.
    Heartbeat,
    /// Lets the machine go on its way.
    Complete,
}

/// A call about a medik8s remediation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RemediationCall {
    /// Makes it from its template, unless the record has made it already.
    Create,
    /// Reads what its remediator says.
    Read,
    /// Tells its remediator that the time is up.
    TimeOut,
    /// Deletes it, if it exists.
    Delete,
}

/// What one write of a fence carries. A fence is written whole, unless admission has rejected the whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FencePart {
    /// Every mark at once.
    Whole,
    /// Only `spec.unschedulable`.
    Cordon,
    /// Only the taints.
    Taint,
    /// Only the label that takes the node out of its load balancers.
    Exclusion,
}

/// The calls of `--node-health`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HealthStep {
    /// Reads a node's Lease live, before the node is called silent.
    ReadLease,
    /// Sets a silent node's conditions to Unknown.
    MarkSilent,
    /// Writes a Node's taints, labels or health note.
    Update,
    /// Gives a node its first NoExecute taint, or takes such taints off.
    Retaint,
    /// Sets a pod's Ready condition to False.
    MarkUnready,
    /// Gives a pod the DisruptionTarget condition before a taint removes it.
    MarkTarget,
    /// Deletes a pod for a NoExecute taint.
    Delete,
    /// Asks the cloud whether a machine is off.
    ReadPower,
}

impl HealthStep {
    /// The call's name in metrics and logs.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::ReadLease => "read_node_lease",
            Self::MarkSilent => "mark_node_silent",
            Self::Update => "update_node_health",
            Self::Retaint => "taint_node",
            Self::MarkUnready => "mark_pod_unready",
            Self::MarkTarget => "mark_tainted_pod",
            Self::Delete => "delete_tainted_pod",
            Self::ReadPower => "read_instance_state",
        }
    }
}

/// The calls of `--rollouts`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RolloutStep {
    /// Changes one object.
    Patch(Patched),
    /// Creates a MachineSet.
    CreateSet,
    /// Deletes a MachineSet.
    DeleteSet,
    /// Reads an Auto Scaling group.
    DescribeGroup,
    /// Resizes a group, or terminates one of its instances.
    ChangeGroup,
    /// Suspends or resumes a group's AZRebalance process.
    SetRebalancing,
    /// Reads a maintenance Job, and creates it if it is missing.
    RunJob,
}

impl RolloutStep {
    /// Whether the call is worth a line in the log.
    pub fn is_news(self) -> bool {
        matches!(
            self,
            Self::Patch(Patched::Set)
                | Self::CreateSet
                | Self::DeleteSet
                | Self::ChangeGroup
                | Self::SetRebalancing
        )
    }

    /// The call's name in metrics and logs.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Patch(Patched::Node) => "mark_outdated_node",
            Self::Patch(Patched::RecordStatus) => "set_status",
            Self::Patch(Patched::Rollout | Patched::RolloutStatus) => "update_node_rollout",
            Self::Patch(Patched::Deployment | Patched::DeploymentStatus) => "update_machine_deployment",
            Self::Patch(Patched::Set) => "update_machine_set",
            Self::Patch(Patched::Machine) => "update_machine",
            Self::CreateSet => "create_machine_set",
            Self::DeleteSet => "delete_machine_set",
            Self::RunJob => "run_job",
            Self::DescribeGroup => "read_group",
            Self::ChangeGroup | Self::SetRebalancing => "change_group",
        }
    }
}

/// The object that a rollout's patch goes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Patched {
    /// A Node that the rollout marks.
    Node,
    /// A NodeDisruption's status.
    RecordStatus,
    /// A NodeRollout, less its status.
    Rollout,
    /// A NodeRollout's status.
    RolloutStatus,
    /// A MachineDeployment, less its status.
    Deployment,
    /// A MachineDeployment's status.
    DeploymentStatus,
    /// One of Cluster API's MachineSets.
    Set,
    /// One of Cluster API's Machines.
    Machine,
}

/// The calls of `--resize` and `--recommend`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ResizeStep {
    /// Resizes a pod in place.
    Resize,
    /// Takes back a resize that has failed.
    Withdraw,
    /// Writes a pod's annotations about its resize.
    Annotate,
    /// Notes which of a VPA's pods may be disrupted next.
    NoteTurns,
    /// Notes which of a VPA's pods tries less memory first, and how that has gone.
    NoteShrink,
    /// Creates a VPA for a workload of a labelled namespace, or changes its spec.
    WriteVpa,
    /// Deletes such a VPA.
    DeleteVpa,
    /// Writes a VPA's status.
    SetRecommendation,
    /// Creates or updates a VerticalPodAutoscalerCheckpoint.
    SaveCheckpoint,
    /// Deletes a VerticalPodAutoscalerCheckpoint.
    DeleteCheckpoint,
    /// Reads the Lease which shows that the sizing webhook is up.
    ReadAdmission,
}

impl ResizeStep {
    /// The call's name in metrics and logs.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Resize => "resize_pod",
            Self::Withdraw => "withdraw_resize",
            Self::Annotate => "annotate_pod",
            Self::NoteTurns => "annotate_vpa",
            Self::NoteShrink => "note_shrink",
            Self::WriteVpa => "write_vpa",
            Self::DeleteVpa => "delete_vpa",
            Self::SetRecommendation => "set_recommendation",
            Self::SaveCheckpoint => "save_checkpoint",
            Self::DeleteCheckpoint => "delete_checkpoint",
            Self::ReadAdmission => "read_admission_lease",
        }
    }
}
