//! `--dry-run`: logs what the executor would be asked to do, and asks it nothing.

use davit_core::{
    disruption::DisruptionAction,
    jobs::{Settings, View},
    kernel::{History, NodeName, Outcome, Subject},
    whatif::forecast,
};
use jiff::Timestamp;

use crate::Telemetry;

/// Logs each step that is forecast for the subject. `logged` keeps a step from being logged again with the next plan.
pub fn log_forecast(
    view: &View,
    settings: &Settings,
    subject: &Subject,
    mut node: Option<NodeName>,
    now: Timestamp,
    logged: &mut History,
    telemetry: &Telemetry,
) {
    let mut cause = match subject {
        Subject::Node(_) => {
            view.records_of(subject).find(|record| !record.has_ended()).map(|record| record.spec.cause)
        }
        _ => None,
    };
    for (time, action) in forecast(view, settings, subject, now) {
        let shared = action.as_shared();
        if let Some(DisruptionAction::CreateRecord { spec, .. }) = shared {
            node = spec.node_name.clone();
            cause = Some(spec.cause);
        }
        let key = action.key();
        let is_read = action.is_look_up()
            || matches!(shared, Some(DisruptionAction::ReadNode { .. } | DisruptionAction::ListPods { .. }));
        if is_read || logged.last(key.step, &key.object).is_some() {
            continue;
        }
        telemetry.metrics.calls.action_ended(key.step, "dry_run");
        logged.note(key, Outcome::Applied, now);
        let node = node.as_deref();
        let cause = cause.map(|cause| cause.as_str());
        let is_status = matches!(
            shared,
            Some(
                DisruptionAction::SetStatus { .. }
                    | DisruptionAction::SetImpact { .. }
                    | DisruptionAction::SetConditions { .. }
                    | DisruptionAction::SetPolicyStatus { .. }
            )
        );
        let wait = time.duration_since(now).as_secs();
        if is_status {
            tracing::debug!(node, cause, "Dry run: would {action}.");
        } else if wait == 0 {
            tracing::info!(node, cause, "Dry run: would {action}.");
        } else {
            tracing::info!(node, cause, "Dry run: in {wait} s, would {action}.");
        }
    }
}
