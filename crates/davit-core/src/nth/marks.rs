//! The taints and labels that aws-node-termination-handler would put on a node.
//!
//! Upstream: <https://github.com/aws/aws-node-termination-handler/blob/main/pkg/node/node.go>

use super::event::NthEvent;
use crate::{
    disruption::{FenceMarks, Record, RecordLabels, RecordMarks},
    kernel::{Cause, NTH},
};

/// The most that a taint's or a label's value may hold.
const VALUE_LENGTH_MAX: usize = 63;

/// NTH's names for the fence of a node that has these records. A hand-written record keeps davit's own taint.
pub(crate) fn fence_marks<'a>(records: impl Iterator<Item = &'a Record>) -> FenceMarks {
    let noticed = records.filter(|record| record.spec.notice.is_some());
    let by_record = noticed.map(|record| (record.meta.uid.clone(), record_marks(record))).collect();
    FenceMarks { exclusion_value: Some(NTH), by_record }
}

fn record_marks(record: &Record) -> RecordMarks {
    let key = |name: &str| format!("{NTH}/{name}");
    let is_own_maintenance = record.spec.cause == Cause::ScheduledMaintenance
        && record.spec.notice.as_ref().is_some_and(|notice| notice.channel.as_deref() == Some("imds"));
    let labels = is_own_maintenance.then(|| RecordLabels {
        always: (key("event-id"), mark_value(record)),
        // These two ask NTH to uncordon the node, should it be put back before the reboot.
        with_cordon: (key("action"), "UncordonAfterReboot".into()),
        cordon_time_key: key("action-time"),
    });
    RecordMarks { taint: nth_taint(record).map(|name| (key(name), mark_value(record))), labels }
}

fn nth_taint(record: &Record) -> Option<&'static str> {
    match record.spec.cause {
        Cause::SpotInterruption => Some("spot-itn"),
        Cause::Rebalance => Some("rebalance-recommendation"),
        Cause::ScheduledMaintenance => Some("scheduled-maintenance"),
        Cause::ScaleIn => Some("asg-lifecycle-termination"),
        _ => None,
    }
}

/// NTH's id for the event, made fit for a taint or a label whatever the cloud put in it.
fn mark_value(record: &Record) -> String {
    let id = NthEvent::of(record).id;
    let is_allowed = |it: &char| it.is_ascii_alphanumeric() || "-_.".contains(*it);
    let value: String = id.chars().filter(is_allowed).take(VALUE_LENGTH_MAX).collect();
    value.trim_matches(['-', '_', '.']).to_owned()
}
