//! The actions of `--rollouts`.

use std::fmt;

use serde_json::Value;

use crate::model::{Key, Meta, Name};

#[derive(Clone, Debug, PartialEq)]
pub enum RolloutAction {
    /// A merge patch, conditional on the object's version. `what` completes "davit would ...".
    Patch {
        kind: Patched,
        requester: Name,
        object: Meta,
        patch: Value,
        what: String,
    },
    /// The set is made only once its templates are found, and have `cluster` among their owners.
    CreateSet {
        key: Key,
        body: Value,
        templates: Vec<TemplateRef>,
        cluster: Value,
    },
    DeleteSet {
        set: Meta,
    },
    Group {
        requester: Name,
        group: String,
        call: GroupCall,
    },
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

#[derive(Clone, Debug, PartialEq)]
pub struct TemplateRef {
    pub group: String,
    pub kind: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum GroupCall {
    Look { dedup_key: String, is_thorough: bool },
    Resize(u32),
    Terminate { instance: Name, decrements: bool },
    SetRebalancing { is_suspended: bool },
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

impl RolloutAction {
    pub fn target(&self) -> (RolloutStep, &Name) {
        match self {
            Self::Patch { kind, requester, .. } => (RolloutStep::Patch(*kind), requester),
            Self::CreateSet { key, .. } => (RolloutStep::CreateSet, &key.name),
            Self::DeleteSet { set } => (RolloutStep::DeleteSet, &set.uid),
            Self::Group { requester, call: GroupCall::Look { .. }, .. } => {
                (RolloutStep::LookAtGroup, requester)
            }
            Self::Group { requester, call: GroupCall::SetRebalancing { .. }, .. } => {
                (RolloutStep::SetRebalancing, requester)
            }
            Self::Group { requester, .. } => (RolloutStep::ChangeGroup, requester),
        }
    }
}

impl fmt::Display for RolloutAction {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Patch { what, .. } => out.write_str(what),
            Self::CreateSet { key, .. } => write!(out, "create MachineSet {key}"),
            Self::DeleteSet { set } => write!(out, "delete the empty MachineSet {}", set.key),
            Self::Group { group, call, .. } => match call {
                GroupCall::Look { .. } => write!(out, "read group {group:?}"),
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
