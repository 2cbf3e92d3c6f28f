//! The closed list of the calls that davit makes, by name. History and metrics are kept under these.

use super::ids::CallId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    CreateRecord,
    ReviseRecord,
    SetStatus,
    DeleteRecord,
    DeleteMessage,
    Fence(FencePart),
    Unfence,
    SetConditions,
    Annotate,
    Evict,
    MarkTarget,
    DeletePod,
    ReadNode,
    ReadCause,
    ListPods,
    Announce,
    DeleteClaim,
    Hook(HookCall),
    ReadTags,
    ReadPool,
    WriteLedger,
    SetPolicyStatus,
    Scale,
    Disown,
    ReplaceMachine,
    Remediate,
    ReadOwner,
    Health(HealthStep),
    Rollout(RolloutStep),
    Resize(ResizeStep),
}

impl Step {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::CreateRecord => "create_record",
            Self::SetStatus => "set_status",
            Self::DeleteRecord => "delete_record",
            Self::DeleteMessage => "delete_message",
            Self::Fence(_) => "fence",
            Self::Unfence => "unfence",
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
            Self::DeleteClaim => "delete_node_claim",
            Self::Hook(HookCall::Describe) => "describe_hook",
            Self::Hook(HookCall::Heartbeat) => "heartbeat_hook",
            Self::Hook(HookCall::Complete) => "complete_hook",
            Self::ReadTags => "read_tags",
            Self::ReadPool => "read_pool",
            Self::WriteLedger => "write_ledger",
            Self::SetPolicyStatus => "set_policy_status",
            Self::Scale => "scale",
            Self::Disown => "give_back_fields",
            Self::ReplaceMachine => "replace_machine",
            Self::Remediate => "remediate_machine",
            Self::ReadOwner => "read_owner",
            Self::Health(step) => step.as_str(),
            Self::Rollout(step) => step.as_str(),
            Self::Resize(step) => step.as_str(),
        }
    }
}

/// The same for every attempt at one thing, whatever version it was planned from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ActionKey {
    pub step: Step,
    pub object: CallId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HookCall {
    Describe,
    Heartbeat,
    Complete,
}

/// A fence is written whole, unless admission has rejected the whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FencePart {
    Whole,
    Cordon,
    Taint,
    Exclusion,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HealthStep {
    ReadLease,
    MarkSilent,
    Update,
    Retaint,
    MarkUnready,
    MarkTarget,
    Delete,
    ReadPower,
}

impl HealthStep {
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RolloutStep {
    Patch(Patched),
    CreateSet,
    DeleteSet,
    LookAtGroup,
    ChangeGroup,
    SetRebalancing,
}

impl RolloutStep {
    /// Worth a line in the log.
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
            Self::LookAtGroup => "read_group",
            Self::ChangeGroup | Self::SetRebalancing => "change_group",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Patched {
    Node,
    RecordStatus,
    Rollout,
    RolloutStatus,
    Deployment,
    DeploymentStatus,
    Set,
    Machine,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ResizeStep {
    Resize,
    Withdraw,
    Annotate,
    NoteTurns,
    SetRecommendation,
    SaveCheckpoint,
    DeleteCheckpoint,
    ReadAdmission,
}

impl ResizeStep {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Resize => "resize_pod",
            Self::Withdraw => "withdraw_resize",
            Self::Annotate => "annotate_pod",
            Self::NoteTurns => "annotate_vpa",
            Self::SetRecommendation => "set_recommendation",
            Self::SaveCheckpoint => "save_checkpoint",
            Self::DeleteCheckpoint => "delete_checkpoint",
            Self::ReadAdmission => "read_admission_lease",
        }
    }
}
