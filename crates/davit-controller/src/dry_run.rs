//! `--dry-run`: tells what the executor would be asked to do, and asks it nothing.

use davit_core::{
    disruption::DisruptionAction,
    jobs::{Action, Settings, View},
    kernel::{History, Outcome, Subject},
    whatif::forecast,
};
use jiff::Timestamp;

use crate::Telemetry;

/// `told` keeps each step from being told again when the subject is next planned.
pub fn tell(
    view: &View,
    settings: &Settings,
    subject: &Subject,
    now: Timestamp,
    told: &mut History,
    telemetry: &Telemetry,
) {
    let (mut node, mut cause) = match subject {
        Subject::Node(name) => (
            Some(name.clone()),
            view.records_of(subject).find(|record| !record.has_ended()).map(|record| record.spec.cause),
        ),
        Subject::Health(name) => (Some(name.clone()), None),
        _ => (None, None),
    };
    for (time, action) in forecast(view, settings, subject, now) {
        if let Action::Disruption(DisruptionAction::CreateRecord { spec, .. }) = &action {
            (node, cause) = (spec.node_name.clone(), Some(spec.cause));
        }
        let key = action.key();
        if matches!(
            action,
            Action::Disruption(DisruptionAction::ReadNode { .. })
                | Action::Disruption(DisruptionAction::ListPods { .. })
        ) || action.is_look_up()
            || told.last(key.step, &key.object).is_some()
        {
            continue;
        }
        telemetry.metrics.action_ended(key.step, "dry_run");
        told.note(key, Outcome::Applied, now);
        let (node, cause) = (node.as_deref(), cause.map(|cause| cause.as_str()));
        match (time.duration_since(now).as_secs(), &action) {
            (
                _,
                Action::Disruption(DisruptionAction::SetStatus { .. })
                | Action::Disruption(DisruptionAction::SetConditions { .. })
                | Action::Disruption(DisruptionAction::SetPolicyStatus { .. }),
            ) => {
                tracing::debug!(node, cause, "Dry run: would {action}.")
            }
            (0, _) => tracing::info!(node, cause, "Dry run: would {action}."),
            (wait, _) => tracing::info!(node, cause, "Dry run: in {wait} s, would {action}."),
        }
    }
}
