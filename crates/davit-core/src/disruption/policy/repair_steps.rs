//! A repair rule's steps as they are stored, and their checks. The comments on fields are the CRD's descriptions.

use std::fmt;

use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::spec::{AfterDrain, RepairRule};
use crate::kernel::{Span, named_variants, time::seconds};

/// The default of a step's `timeout`. A server's firmware alone can take minutes to boot, and with much less a
/// machine that was coming back would be replaced.
const TIMEOUT: SignedDuration = seconds(600);
const TEMPLATE_SUFFIX: &str = "Template";

/// One thing to try on a drained node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RepairStep {
    /// Reboot has the node's agent reboot it. Template hands it to a medik8s remediator. Replace and Remediate end its machine, and no step follows one that was accepted.
    pub action: RepairAction,
    /// How long the node gets to recover before the next step. By default 10m.
    pub timeout: Option<Span>,
    /// The remediation template, for the action Template.
    pub template: Option<TemplateRef>,
}

named_variants!(
    /// What a step of a repair does.
    RepairAction {
        #[default]
        Reboot,
        Template,
        Replace,
        Remediate
    }
);

/// A medik8s remediation template.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TemplateRef {
    /// Its group and version, such as self-node-remediation.medik8s.io/v1alpha1.
    #[schemars(length(min = 1, max = 317))]
    pub api_version: String,
    /// Its kind, which ends in Template.
    #[schemars(length(min = 1, max = 63))]
    pub kind: String,
    /// Its namespace, in which the remediation is created too.
    #[schemars(length(min = 1, max = 63))]
    pub namespace: String,
    /// Its name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}

impl RepairAction {
    /// The same thing as a rule's `then`, if the step ends the machine.
    pub(crate) fn as_then(self) -> Option<AfterDrain> {
        match self {
            Self::Replace => Some(AfterDrain::Replace),
            Self::Remediate => Some(AfterDrain::Remediate),
            Self::Reboot | Self::Template => None,
        }
    }
}

/// The length of a step's time-out.
pub(crate) fn step_timeout(timeout: Option<&Span>) -> SignedDuration {
    timeout.and_then(Span::get).unwrap_or(TIMEOUT)
}

impl TemplateRef {
    /// The kind of the objects that are made from it.
    pub fn made_kind(&self) -> &str {
        self.kind.strip_suffix(TEMPLATE_SUFFIX).unwrap_or(&self.kind)
    }

    /// Why it can name no template. Its parts go into the paths of requests, so none may hold more than a name.
    pub fn flaw(&self) -> Option<String> {
        let is_name = |text: &str| {
            text.starts_with(|first: char| first.is_ascii_alphanumeric())
                && text
                    .bytes()
                    .all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || b"-.".contains(&it))
        };
        let (group, version) = self.api_version.split_once('/').unwrap_or_default();
        if !(group.contains('.') && is_name(group) && is_name(version)) {
            Some(format!("apiVersion is {:?}; write the remediator's group and version", self.api_version))
        } else if self.made_kind().is_empty() || self.made_kind() == self.kind {
            Some(format!("kind is {:?}; write a kind that ends in {TEMPLATE_SUFFIX}", self.kind))
        } else {
            let fields = [("namespace", &self.namespace), ("name", &self.name)];
            let (field, text) = fields.into_iter().find(|(_, text)| !is_name(text))?;
            Some(format!("{field} is {text:?}, which no object can have"))
        }
    }

    fn makes_same_object_as(&self, other: &Self) -> bool {
        self.api_version.split('/').next() == other.api_version.split('/').next()
            && (&self.kind, &self.namespace) == (&other.kind, &other.namespace)
    }
}

impl fmt::Display for TemplateRef {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}

/// Checks a rule's steps. The error begins with the field, below the rule, that is wrong.
pub(super) fn check_steps(rule: &RepairRule) -> Result<(), String> {
    let Some(steps) = &rule.steps else { return Ok(()) };
    if rule.then.is_some() {
        return Err("then and steps exclude each other; make it the last step".into());
    }
    for (index, step) in steps.iter().enumerate() {
        check_step(step, &steps[..index]).map_err(|error| format!("steps[{index}].{error}"))?;
    }
    Ok(())
}

fn check_step(step: &RepairStep, earlier: &[RepairStep]) -> Result<(), String> {
    if let Some(span) = &step.timeout {
        let length = span.parse().map_err(|advice| format!("timeout is {:?}; {advice}", span.0))?;
        if length.is_zero() {
            return Err("timeout is 0, which would leave the step no time".into());
        }
    }
    let template = match (step.action, &step.template) {
        (RepairAction::Template, Some(template)) => template,
        (RepairAction::Template, None) => return Err("template is missing".into()),
        (_, Some(_)) => return Err("template needs the action Template".into()),
        (_, None) => return Ok(()),
    };
    if let Some(flaw) = template.flaw() {
        return Err(format!("template.{flaw}"));
    }
    if earlier.iter().flat_map(|it| &it.template).any(|other| template.makes_same_object_as(other)) {
        return Err(format!(
            "template has the kind and namespace of an earlier step's, and a node has only one {} there",
            template.made_kind()
        ));
    }
    Ok(())
}
