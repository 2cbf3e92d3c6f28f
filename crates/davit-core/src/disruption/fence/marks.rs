//! The taints and labels that a disrupted node should have, under davit's names or those that it is handed.

use std::collections::BTreeMap;

use crate::{
    cluster::{
        EXCLUSION_LABEL, EXCLUSION_VALUE, FenceNote, Node, OUT_OF_SERVICE_TAINT_KEY, Readiness, TAINT_KEY,
        Taint,
    },
    disruption::{FenceMarks, FenceSettings, record::Record},
};

/// The taints that the records want on their node, one for each key.
pub(crate) fn taints(
    settings: &FenceSettings,
    marks: &FenceMarks,
    node: &Node,
    lead: &Record,
    records: &[&Record],
) -> Vec<Taint> {
    let mut taints: Vec<Taint> = Vec::new();
    if settings.taint_node {
        let own = || (TAINT_KEY.to_owned(), lead.spec.cause.to_string());
        let named = |record: &&Record| match marks.by_record.get(&record.meta.uid) {
            Some(marks) => marks.taint.clone(),
            None => Some(own()),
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

/// Whether the record proves that the node's machine is off for good, which the `out-of-service` taint needs.
///
/// That taint detaches volumes by force, which would corrupt them under a machine that still writes. A machine that
/// is stopping still does, and one that had stopped may have been started since. Only `terminated` is for good.
pub(crate) fn proves_off(record: &Record, node: &Node) -> bool {
    let is_terminated = record
        .spec
        .notice
        .as_ref()
        .is_some_and(|notice| notice.kind == "terminated" && notice.channel.as_deref() == Some("queue"));
    is_terminated
        && record.instance().is_some_and(|instance| node.instance() == Some(instance))
        && node.readiness != Readiness::Ready
}

/// The labels that the records want on their node. With `excludes`, they take it out of its load balancers.
pub(crate) fn labels(
    marks: &FenceMarks,
    excludes: bool,
    records: &[&Record],
    note: &FenceNote,
) -> BTreeMap<String, String> {
    let mut labels = BTreeMap::new();
    if excludes {
        labels
            .insert(EXCLUSION_LABEL.to_owned(), marks.exclusion_value.unwrap_or(EXCLUSION_VALUE).to_owned());
    }
    if let Some(extra) =
        records.iter().find_map(|record| marks.by_record.get(&record.meta.uid)?.labels.as_ref())
    {
        let (key, value) = extra.always.clone();
        labels.insert(key, value);
        if note.cordoned {
            labels.extend([
                extra.with_cordon.clone(),
                (extra.cordon_time_key.clone(), note.since.as_second().to_string()),
            ]);
        }
    }
    labels
}
