//! A ladder in words, for its record's message and its node's Events.

use super::Ladder;
use crate::{
    disruption::{
        Plan,
        events::node_event,
        record::{RepairStatus, StepStatus, recovery},
    },
    kernel::{Cause, EventReason, StepOutcome, time::whole_seconds},
};

impl Ladder<'_> {
    /// Sentences that say where the repair stands, and why each earlier step has ended.
    pub(super) fn describe(&self, status: &RepairStatus) -> String {
        let total = self.steps.len().max(status.steps.len());
        let mut text = String::new();
        if let Some((index, step)) = status.current() {
            text += &format!(" Repair is at step {} of {total}, {}", index + 1, step.action);
            // What keeps a machine from being ended is told as it is for a rule's `then`.
            text += &match (step.timeout_at, &self.hold) {
                _ if step.action.as_then().is_some() => ".".into(),
                (Some(time), _) => format!(", until {}.", whole_seconds(time)),
                (None, Some(hold)) => format!(", which waits for {hold}."),
                (None, None) => ".".into(),
            };
        } else if !self.steps.is_empty() && status.steps.len() == total {
            text += " No step of its repair is left.";
        } else if let Some(hold) = &self.hold {
            text += &format!(" Step {} of its repair waits for {hold}.", status.steps.len() + 1);
        }
        if let Some(time) = recovery::proved_well_at(&self.rules, self.record, self.node, status) {
            text += &format!(
                " The node looks well, and is given back at {} if it stays so.",
                whole_seconds(time)
            );
        }
        for (index, step) in status.steps.iter().enumerate().filter(|(_, step)| step.ended_at.is_some()) {
            text += &format!(" {}", sentence(index, step));
        }
        text
    }

    /// Tells of a step that has just begun, failed or been skipped.
    pub(super) fn announce(&self, index: usize, step: &StepStatus, plan: &mut Plan) {
        let reason = EventReason::RepairStep { action: step.action.as_str(), outcome: outcome(step) };
        let message = format!("Repairing node {}. {}", self.node.name(), sentence(index, step));
        let dedup_key = format!("{}.{index}", self.record.meta.uid);
        plan.events.push(node_event(
            self.situation,
            self.node,
            reason,
            Some(Cause::Unhealthy),
            message,
            dedup_key,
        ));
    }
}

fn outcome(step: &StepStatus) -> StepOutcome {
    match step.ended_at {
        None => StepOutcome::Started,
        Some(_) if step.was_skipped() => StepOutcome::Skipped,
        Some(_) => StepOutcome::Failed,
    }
}

fn sentence(index: usize, step: &StepStatus) -> String {
    let why = step.failure.as_deref().unwrap_or_default().trim_end_matches('.');
    let rest = match outcome(step) {
        StepOutcome::Started => "has started".into(),
        StepOutcome::Skipped => format!("was skipped: {why}"),
        StepOutcome::Failed => format!("failed: {why}"),
    };
    format!("Step {}, {}, {rest}.", index + 1, step.action)
}
