//! The step Template: the node is handed to a medik8s remediator, by an object that is made from a template.
//!
//! Any kind may be named, so the object is polled and not watched. It is named after the node and owned by the record.
//! The remediator alone knows whether it has fenced the machine, so nothing here is proof for `out-of-service`.

use jiff::SignedDuration;

use super::{Clock, Ladder};
use crate::{
    disruption::{
        Plan, Situation,
        action::DisruptionAction,
        policy::TemplateRef,
        record::{Record, StepStatus},
    },
    kernel::{
        Attempt, CallId, RemediationCall, Step,
        time::{after, seconds},
    },
};

/// How often a remediation is read, for the remediator's word that it has failed.
const POLL_INTERVAL: SignedDuration = seconds(5);

/// What a live read found of a remediation.
#[derive(Clone, Debug, PartialEq)]
pub enum RemediationState {
    /// It exists, and its remediator has not given up.
    Open,
    /// It has the condition `Succeeded=False`, with these words.
    Failed(String),
    /// It is gone, or another's object has its name.
    Gone,
}

/// The calls about the remediation of one step.
pub(super) struct Remediation<'a> {
    pub record: &'a Record,
    pub index: usize,
    pub template: &'a TemplateRef,
}

impl Remediation<'_> {
    fn requester(&self) -> CallId {
        format!("{}/{}", self.record.meta.uid, self.index).into()
    }

    pub fn last<'a>(&self, situation: Situation<'a>, call: RemediationCall) -> Option<&'a Attempt> {
        situation.history.last(Step::Remediation(call), &self.requester())
    }

    pub fn action(&self, call: RemediationCall) -> DisruptionAction {
        DisruptionAction::Remediation {
            requester: self.requester(),
            call,
            record: self.record.meta.clone(),
            node: self.record.node_name().cloned().unwrap_or_default(),
            template: Box::new(self.template.clone()),
        }
    }
}

impl Ladder<'_> {
    pub(super) fn follow_template(
        &self,
        index: usize,
        step: &mut StepStatus,
        clock: Clock,
        plan: &mut Plan,
    ) -> Result<(), String> {
        let situation = self.situation;
        let template = step.template.as_ref().ok_or("it names no template")?;
        let (remediation, kind) =
            (Remediation { record: self.record, index, template }, template.made_kind());
        let creation = remediation.last(situation, RemediationCall::Create);
        if creation.is_some_and(Attempt::was_applied) {
            step.acted_at.get_or_insert(self.now());
        }
        let state = situation.view.remediations.get(&remediation.requester(), situation.now);
        if step.removed_at.is_some() || state == Some(RemediationState::Gone) {
            return Err(format!("its {kind} was deleted"));
        }
        if let Some(RemediationState::Failed(words)) = state {
            return Err(format!(
                "its {kind} says Succeeded=False{}{words}",
                if words.is_empty() { "" } else { ": " }
            ));
        }
        let error = creation.filter(|_| step.acted_at.is_none()).and_then(|it| it.outcome.error());
        if let Some(error) = error.filter(|_| creation.is_some_and(Attempt::was_rejected)) {
            return Err(error.into());
        }
        match clock {
            Clock::Overdue => {
                // The remediator is told to stop before another step works on the machine.
                let told = remediation.last(situation, RemediationCall::TimeOut);
                if told.is_some_and(|it| it.was_applied() || it.lasting_error().is_some()) {
                    return Err(match error {
                        Some(error) => format!("its {kind} could not be created by the time-out: {error}"),
                        None => "the node had not recovered by the time-out".into(),
                    });
                }
                plan.actions.push(remediation.action(RemediationCall::TimeOut));
            }
            _ if step.acted_at.is_some() => {
                let read_at = remediation.last(situation, RemediationCall::Read).or(creation).map(|it| it.at);
                if read_at.is_none_or(|time| plan.timer.set(after(time, POLL_INTERVAL)).is_due()) {
                    plan.actions.push(remediation.action(RemediationCall::Read));
                }
            }
            Clock::RunsUntil(_) => plan.actions.push(remediation.action(RemediationCall::Create)),
            Clock::Stopped => {}
        }
        Ok(())
    }
}
