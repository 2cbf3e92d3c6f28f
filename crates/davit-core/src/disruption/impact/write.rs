//! Writes the accounts to their records, a few changes at a time.

use std::{cmp::Reverse, collections::BTreeMap};

use jiff::SignedDuration;

use super::blame::id_of;
use crate::{
    cluster::Pod,
    disruption::{
        DisruptionView, Plan, Situation,
        action::DisruptionAction,
        record::{LISTED_PODS_MAX, Record, WorkloadImpact},
    },
    kernel::{
        NodeName,
        time::{after, seconds, whole_millis},
    },
};

/// No node has more workloads than pods, so this is rarely reached.
pub(super) const WORKLOADS_MAX: usize = LISTED_PODS_MAX;
/// The least time between two writes to one record. A reader may see a span as open for this long after its end.
const INTERVAL: SignedDuration = seconds(2);
/// Changes gather for this long for each record that lacks some. All records together therefore get about ten writes
/// a second, however many pods move.
const GATHER_EACH: SignedDuration = SignedDuration::from_millis(100);
/// The limits on that. The first covers one wave of evictions. The second is what a crash in a storm can lose, and
/// then has to be worked out from the pods.
const GATHER: (SignedDuration, SignedDuration) = (SignedDuration::from_millis(500), seconds(60));

/// Plans the write of what each of the node's records lacks. It is a plan of its own, so no drain waits for it.
pub(crate) fn plan_impact(situation: Situation<'_>, name: &NodeName, plan: &mut Plan) {
    let Situation { view, now, settings, .. } = situation;
    if view.nodes().named(name).is_some_and(|node| !settings.selects(node)) {
        return;
    }
    let unsaved = &view.impact.unsaved;
    let gather = (GATHER_EACH * i32::try_from(unsaved.len()).unwrap_or(i32::MAX)).clamp(GATHER.0, GATHER.1);
    for record in view.records_on(name) {
        let Some(since) = unsaved.get(&record.meta.uid) else { continue };
        // A time from the future, as after a step of the clock, is not waited for.
        let waits = [(Some(*since), gather), (record.status.workloads_observed_at, INTERVAL)];
        let ends = waits
            .map(|(from, wait)| from.filter(|from| *from <= after(now, INTERVAL)).map(|it| after(it, wait)));
        if ends.into_iter().flatten().max().is_some_and(|end| plan.timer.set(end).is_pending()) {
            continue;
        }
        let (workloads, omitted) = merged(view, record, name);
        let stored = &record.status.workloads;
        let is_same = workloads.len() == stored.len()
            && workloads.iter().zip(stored).all(|(new, old)| new.agrees_with(old));
        if !is_same || omitted != record.status.workloads_omitted {
            let (record, observed_at) = (record.meta.clone(), whole_millis(now));
            plan.actions.push(DisruptionAction::SetImpact { record, workloads, omitted, observed_at });
        }
    }
}

/// The stored accounts with the newer ones from memory, by name, and how many did not fit.
fn merged(view: &DisruptionView, record: &Record, node: &NodeName) -> (Vec<WorkloadImpact>, Option<u32>) {
    let own = view.accounts_on(node).filter(|account| account.record.as_ref() == Some(&record.meta.uid));
    let mut by_name = BTreeMap::new();
    by_name.extend(record.status.workloads.iter().chain(own.map(|it| &it.impact)).map(|it| (it.key(), it)));
    let mut all: Vec<_> = by_name.into_values().collect();
    let excess = all.len().saturating_sub(WORKLOADS_MAX);
    if excess > 0 {
        all.sort_by_key(|impact| Reverse(impact.severity()));
        all.truncate(WORKLOADS_MAX);
        all.sort_by_key(|impact| impact.key());
    }
    let serving: Vec<_> = view.pods_on(node).filter(|pod| pod.is_serving()).map(Pod::workload_id).collect();
    let counted = |impact: &WorkloadImpact| {
        let id = id_of(&impact.workload());
        let on_node = serving.iter().filter(|it| **it == Some(id)).count().try_into().unwrap_or(u32::MAX);
        WorkloadImpact { ready: view.serving_count(id), ready_on_node: on_node, ..impact.clone() }
    };
    let omitted = u32::try_from(excess).ok().filter(|count| *count > 0);
    (all.into_iter().map(counted).collect(), omitted.max(record.status.workloads_omitted))
}
