//! Which apps are short at this moment, for the metrics and the notifications. Memory is ahead of the records.

use std::collections::BTreeMap;

use super::{
    blame::id_of,
    sizes::plan_read,
    totals::{Culprit, Shortage, worst_first},
    tracker::{Account, Followed},
};
use crate::{
    disruption::{Plan, Situation, record::QueueReason},
    kernel::{Cause, NodeName},
};

/// How many apps get a series of their own in the metrics. The totals count them all.
const NAMED_MAX: usize = 50;

/// What the gauges say of the apps, and of the room that they wait for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AppSummary {
    /// By the cause of its first disruption: how many apps are short, and how many of those have no Ready pod.
    pub counts: BTreeMap<Cause, (usize, usize)>,
    /// The worst of those apps.
    pub worst: Vec<Shortage>,
    /// How many records are Queued because a pod would fit nowhere.
    pub awaiting_room: usize,
    /// How many placeholder pods ask for room.
    pub placeholders: usize,
}

/// Counts the apps that are short, and asks whether those that start no pod still want one.
pub(crate) fn plan_shortages(situation: Situation<'_>, plan: &mut Plan) {
    let view = situation.view;
    if view.is_partial() {
        return;
    }
    let (mut summary, mut ranks) = (AppSummary::default(), Vec::new());
    for followed in view.impact.workloads.values() {
        let Some(shortage) = shortage(situation, followed) else { continue };
        let (short, down) = summary.counts.entry(shortage.cause()).or_default();
        *short += 1;
        *down += usize::from(shortage.down_since.is_some());
        // A storm leaves tens of thousands short, so only their ranks are held at once.
        ranks.push((shortage.rank(), followed));
    }
    plan_read(view, ranks.iter().map(|(_, followed)| *followed), situation.now, plan);
    ranks.sort_by_key(|(rank, _)| *rank);
    summary.worst = ranks.iter().take(NAMED_MAX).filter_map(|(_, it)| shortage(situation, it)).collect();
    let queued = view.records().iter().filter_map(|record| record.status.queue.as_deref());
    summary.awaiting_room = queued.filter(|queue| queue.reason == QueueReason::NoRoom).count();
    let own_pods = view.pods().last_seen().in_namespace(&situation.settings.ledger.namespace);
    summary.placeholders = own_pods.filter(|pod| pod.is_placeholder() && pod.is_active()).count();
    plan.summary.apps = (summary != AppSummary::default()).then(|| Box::new(summary));
}

/// The apps that have lost a pod with the node and are short, worst first, each with its count of Ready pods.
pub(crate) fn short_after(situation: Situation<'_>, node: &NodeName) -> Vec<(Shortage, u32)> {
    let view = situation.view;
    let followed = view.impact.by_node.get(node).filter_map(|id| view.impact.workloads.get(id));
    let counted = |shortage: Shortage| {
        let ready = view.serving_count(id_of(&shortage.workload));
        (shortage, ready)
    };
    worst_first(followed.filter_map(|it| shortage(situation, it))).into_iter().map(counted).collect()
}

fn shortage(situation: Situation<'_>, followed: &Followed) -> Option<Shortage> {
    let open = followed.accounts.iter().filter(|account| account.impact.is_short());
    Shortage::of(open.filter_map(|account| Some((culprit(situation, account)?, &account.impact))))
}

/// `None` for a node that is another installation's, and for an eviction that has no record.
fn culprit(situation: Situation<'_>, account: &Account) -> Option<Culprit> {
    let Situation { view, settings, .. } = situation;
    let is_own = match view.nodes().named(&account.node) {
        Some(node) => settings.selects(node),
        None => account.record.is_some() || settings.node_selector.0.is_empty(),
    };
    let mut records = view.records_on(&account.node);
    let record = records.find(|record| Some(&record.meta.uid) == account.record.as_ref());
    let dead = || Culprit {
        record: Default::default(),
        node: account.node.clone(),
        cause: Cause::Unhealthy,
        asked_by: None,
    };
    (is_own && (record.is_some() || !account.is_eviction)).then(|| record.map_or_else(dead, Culprit::of))
}
