//! How the controller shows what it is doing: logs, metrics and the probes' answers.

mod health;
mod metrics;
mod node_health;
mod nth;
mod recommend;
mod resize;

use davit_core::{
    disruption::DisruptionAction,
    jobs::{Action, health::HealthAction, notices::NoticeAction},
    kernel::{Event, EventReason, Outcome, Refusal, ResizeReason, ResizeStep, Step, Subject},
};
use health::Health;
use metrics::Metrics;

#[derive(Default)]
pub struct Telemetry {
    pub(crate) health: Health,
    pub(crate) metrics: Metrics,
}

impl Telemetry {
    /// With aws-node-termination-handler's metrics beside davit's own.
    pub fn with_nth_metrics() -> Self {
        let mut telemetry = Self::default();
        telemetry.metrics.nth = Some(nth::NthMetrics::default());
        telemetry
    }

    /// The metrics, in the OpenMetrics text format.
    pub fn render_metrics(&self) -> String {
        self.metrics.render(self.problems().is_empty())
    }

    /// Why davit is not ready, a sentence for each cause. Empty when it is.
    pub fn problems(&self) -> Vec<String> {
        self.health.problems()
    }

    /// Whether the control loop is still turning. No outside failure stops it.
    pub fn is_alive(&self) -> bool {
        self.health.is_alive()
    }

    /// For a part of davit that runs beside the controller. `None` says that it works.
    pub fn set_problem(&self, topic: &'static str, problem: Option<String>) {
        match problem {
            Some(sentence) => self.health.report(topic, sentence),
            None => self.health.resolve(topic),
        }
    }

    /// Not ready yet, though nothing is wrong.
    pub fn set_waiting(&self, topic: &'static str, sentence: &str) {
        self.health.waiting(topic, sentence.into());
    }

    pub(crate) fn event_happened(&self, event: &Event) {
        self.metrics.event_happened(event);
        // The log has davit's own line for the same thing.
        if matches!(event.reason, EventReason::Nth(_) | EventReason::Resize(ResizeReason::EvictedPod)) {
            return;
        }
        let (node, cause) =
            (Some(&*event.node).filter(|node| !node.is_empty()), event.cause.map(|cause| cause.as_str()));
        if event.reason == EventReason::BuiltInControllerWrites {
            tracing::error!(node, "{}", event.message);
        } else if event.reason == EventReason::PodNotReady {
            tracing::debug!(node, pod = %event.about.key, "Marked the pod not Ready.");
        } else if event.is_warning() {
            tracing::warn!(node, cause, "{}", event.message);
        } else {
            tracing::info!(node, cause, "{}", event.message);
        }
    }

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
        self.metrics.action_ended(step, label);
        let node = match (subject, action) {
            (Some(Subject::Node(name) | Subject::Health(name)), _) => Some(&**name),
            (_, Action::Disruption(DisruptionAction::CreateRecord { spec, .. })) => spec.node_name.as_deref(),
            _ => None,
        };
        let Some(error) = outcome.error() else {
            self.health.resolve(step.as_str());
            if let Action::Notice(NoticeAction::DeleteMessage { is_unmatched: true, .. }) = action {
                self.metrics.notice_unmatched();
            }
            if matches!(step, Step::Rollout(step) if step.is_news())
                || step == Step::Resize(ResizeStep::Withdraw)
            {
                return tracing::info!("Done: {action}.");
            }
            return tracing::debug!(node, "Done: {action}.");
        };
        if let Action::Health(HealthAction::Delete { pod, .. }) = action
            && outcome.refusal() != Some(Refusal::Outdated)
            && (tries == 1 || tries.is_multiple_of(20))
        {
            tracing::warn!(node, pod = %pod.key, tries, error, "Could not {action}; trying again.");
        }
        if let Some(remedy) = remedy {
            return self.health.report_briefly(step.as_str(), remedy);
        }
        // Conflicts and full budgets are routine, and so is any error that a retry or two gets past.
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
