//! The actions of `--rollouts`.

use std::fmt;

use serde_json::Value;

use crate::kernel::{CallId, InstanceId, Key, Meta, Patched, RolloutStep};

#[derive(Clone, Debug, PartialEq)]
pub enum RolloutAction {
    /// A merge patch, conditional on the object's version. `what` completes "davit would ...".
    Patch {
        kind: Patched,
        requester: CallId,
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
        requester: CallId,
        group: String,
        call: GroupCall,
    },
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
    Terminate { instance: InstanceId, decrements: bool },
    SetRebalancing { is_suspended: bool },
}

impl RolloutAction {
    pub fn target(&self) -> (RolloutStep, CallId) {
        match self {
            Self::Patch { kind, requester, .. } => (RolloutStep::Patch(*kind), requester.clone()),
            Self::CreateSet { key, .. } => (RolloutStep::CreateSet, key.name.clone().into()),
            Self::DeleteSet { set } => (RolloutStep::DeleteSet, set.uid.clone().into()),
            Self::Group { requester, call: GroupCall::Look { .. }, .. } => {
                (RolloutStep::LookAtGroup, requester.clone())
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
