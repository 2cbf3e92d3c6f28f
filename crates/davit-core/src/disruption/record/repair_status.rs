//! How far a repair's steps have come. It is a stored format, and the comments on fields are the CRD's descriptions.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    disruption::policy::{RepairAction, TemplateRef},
    kernel::Span,
};

/// How far the steps of a repair rule have come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RepairStatus {
    /// The steps so far, in the rule's order. The last is the current one, unless it has ended.
    pub steps: Vec<StepStatus>,
    /// Since when the node has looked well, with no reboot still to come. repair.healthyDelay counts from then.
    pub healthy_since: Option<Timestamp>,
}

/// One step of a repair. It is stored before it is carried out, so a later change to the rule does not alter it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StepStatus {
    /// What the step does.
    pub action: RepairAction,
    /// Its remediation template.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template: Option<TemplateRef>,
    /// Its timeout, as the rule had it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Span>,
    /// When its turn came.
    pub started_at: Timestamp,
    /// When it times out. A step that is held before it has taken effect has no such time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_at: Option<Timestamp>,
    /// The boot that a Reboot is for. No other boot is rebooted for it.
    #[serde(rename = "bootID", skip_serializing_if = "Option::is_none")]
    pub boot_id: Option<String>,
    /// When davit saw that the agent had taken the order, the remediation was created, or the replacement was accepted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub acted_at: Option<Timestamp>,
    /// When it failed or was skipped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<Timestamp>,
    /// Why it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// When its remediation was deleted, or was found not to exist.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub removed_at: Option<Timestamp>,
}

impl RepairStatus {
    /// The step that is under way, with its place in the rule.
    pub fn current(&self) -> Option<(usize, &StepStatus)> {
        self.steps.iter().enumerate().next_back().filter(|(_, step)| step.ended_at.is_none())
    }

    /// Whether every step so far has failed or been skipped, and the node is still unwell.
    pub fn has_stalled(&self) -> bool {
        !self.steps.is_empty() && self.current().is_none() && self.healthy_since.is_none()
    }
}

impl StepStatus {
    /// Whether it has ended with nothing done to the machine, as far as davit has seen.
    pub(crate) fn was_skipped(&self) -> bool {
        self.ended_at.is_some() && self.acted_at.is_none()
    }
}
