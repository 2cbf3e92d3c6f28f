//! The taints and labels that a disrupted node should have, under davit's names or NTH's.

use std::collections::BTreeMap;

use super::Settings;
use crate::{
    model::{
        Cause, EXCLUSION_LABEL, EXCLUSION_VALUE, FenceNote, Node, OUT_OF_SERVICE_TAINT_KEY, Readiness,
        Record, TAINT_KEY, Taint,
    },
    nth_event::{NTH, NthEvent},
};

/// The most that a taint's or a label's value may hold.
const VALUE_LENGTH_MAX: usize = 63;

/// One for each key.
pub(super) fn taints(settings: &Settings, node: &Node, lead: &Record, records: &[&Record]) -> Vec<Taint> {
    let mut taints: Vec<Taint> = Vec::new();
    if settings.taint_node {
        let own = || (TAINT_KEY.to_owned(), lead.spec.cause.to_string());
        let named = |record: &&Record| match &record.spec.notice {
            Some(_) if settings.nth_names => {
                Some((format!("{NTH}/{}", nth_taint(record)?), mark_value(record)))
            }
            _ => Some(own()),
        };
        for (key, value) in records.iter().filter_map(named) {
            if taints.iter().all(|taint| taint.key != key) {
                taints.push(Taint {
                    key,
                    value,
                    effect: settings.taint_effect.to_string(),
                    time_added: None,
                });
            }
        }
    }
    if settings.out_of_service_taint && records.iter().any(|record| proves_off(record, node)) {
        let taint = Taint::no_schedule(OUT_OF_SERVICE_TAINT_KEY, "nodeshutdown");
        taints.push(Taint { effect: "NoExecute".into(), ..taint });
    }
    taints
}

/// The taint detaches volumes by force, which would corrupt them under a machine that still writes. A machine that
/// is stopping still does, and one that had stopped may have been started since. Only `terminated` is for good.
pub(super) fn proves_off(record: &Record, node: &Node) -> bool {
    let is_terminated = record
        .spec
        .notice
        .as_ref()
        .is_some_and(|notice| notice.kind == "terminated" && notice.channel.as_deref() == Some("queue"));
    is_terminated
        && record.instance().is_some_and(|instance| node.instance() == Some(instance))
        && node.readiness != Readiness::Ready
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
    let is_allowed = |letter: &char| letter.is_ascii_alphanumeric() || "-_.".contains(*letter);
    let value: String = id.chars().filter(is_allowed).take(VALUE_LENGTH_MAX).collect();
    value.trim_matches(['-', '_', '.']).to_owned()
}

pub(super) fn labels(
    settings: &Settings,
    excludes: bool,
    records: &[&Record],
    note: &FenceNote,
) -> BTreeMap<String, String> {
    let mut labels = BTreeMap::new();
    if excludes {
        let owner = if settings.nth_names { NTH } else { EXCLUSION_VALUE };
        labels.insert(EXCLUSION_LABEL.to_owned(), owner.to_owned());
    }
    let is_own_maintenance = |record: &&&Record| {
        record.spec.cause == Cause::ScheduledMaintenance
            && record.spec.notice.as_ref().is_some_and(|notice| notice.channel.as_deref() == Some("imds"))
    };
    if let Some(record) = records.iter().find(is_own_maintenance).filter(|_| settings.nth_names) {
        let mut add = |name, value| labels.insert(format!("{NTH}/{name}"), value);
        add("event-id", mark_value(record));
        // These two ask NTH to uncordon, should it be put back before the reboot.
        if note.cordoned {
            add("action", "UncordonAfterReboot".into());
            add("action-time", note.since.as_second().to_string());
        }
    }
    labels
}
