//! Logs and counts each Event and the end of each action, with the closed list of what jobs log differently.

use davit_core::{
    disruption::DisruptionAction,
    jobs::Action,
    kernel::{Event, EventReason, Outcome, Refusal, ResizeReason, ResizeStep, Step, Subject},
};

use super::{health, node_of};
use crate::Telemetry;

impl Telemetry {
    pub(crate) fn event_happened(&self, event: &Event) {
        self.metrics.event_happened(event);
        let node = if event.node.is_empty() { None } else { Some(&*event.node) };
        let cause = event.cause.map(|cause| cause.as_str());
        match event.reason {
            // These Events copy another tool's, and the log has davit's own line for the same thing.
            EventReason::Nth(_) | EventReason::Resize(ResizeReason::EvictedPod) => {}
            EventReason::BuiltInControllerWrites => tracing::error!(node, "{}", event.message),
            EventReason::PodNotReady => {
                tracing::debug!(node, pod = %event.about.key, "Marked the pod not Ready.")
            }
            _ if event.is_warning() => tracing::warn!(node, cause, "{}", event.message),
            _ => tracing::info!(node, cause, "{}", event.message),
        }
    }

    /// A `remedy` fails the readiness probe for a while, or until the same step next works.
    pub(crate) fn action_ended(
        &self,
        action: &Action,
        subject: Option<&Subject>,
        outcome: &Outcome,
        remedy: Option<String>,
        tries: u32,
    ) {
        let step = action.key().step;
        let label = match outcome {
            Outcome::Applied => "applied",
            Outcome::Refused(..) => "refused",
            Outcome::Unknown(_) => "unknown",
        };
        self.metrics.calls.action_ended(step, label);
        let node = match (subject.and_then(node_of), action.as_shared()) {
            (Some(name), _) => Some(&**name),
            (None, Some(DisruptionAction::CreateRecord { spec, .. })) => spec.node_name.as_deref(),
            (None, _) => None,
        };
        let Some(error) = outcome.error() else {
            self.probes.resolve(step.as_str());
            if let Action::Notice(action) = action {
                self.metrics.notices.applied(action);
            }
            if is_logged_when_done(step) {
                tracing::info!("Done: {action}.");
            } else {
                tracing::debug!(node, "Done: {action}.");
            }
            return;
        };
        if let Action::Health(action) = action {
            health::log_failure(action, node, outcome, tries);
        }
        if let Some(remedy) = remedy {
            self.probes.report_briefly(step.as_str(), remedy);
            return;
        }
        // Conflicts and refusals by a PDB are routine, and so is any error that a retry or two gets past.
        let is_worrying = match outcome.refusal() {
            Some(Refusal::Pdb) => false,
            Some(Refusal::Denied) => tries == 2 || tries.is_multiple_of(20),
            _ => tries == 5 || tries.is_multiple_of(50),
        };
        if is_worrying {
            tracing::warn!(node, tries, error, "Could not {action}; still trying.");
        } else {
            tracing::debug!(node, tries, error, "Could not {action}.");
        }
    }
}

/// Whether the step's success is logged at the info level, and not only for debugging.
fn is_logged_when_done(step: Step) -> bool {
    match step {
        Step::Rollout(step) => step.is_news(),
        Step::Resize(step) => matches!(
            step,
            ResizeStep::Withdraw | ResizeStep::NoteShrink | ResizeStep::WriteVpa | ResizeStep::DeleteVpa
        ),
        _ => false,
    }
}
