//! Losses that nobody counted: a fence went up before the pods were listed, or a Node went before the ledger had it.
//!
//! What those nodes held is no longer stored anywhere, so it is inferred from the pods that have been starting since.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use crate::{
    model::{Baseline, Losses, Name, Phase, Pod, Record},
    plan::Situation,
    time::{after, before, seconds, whole_seconds},
    view::View,
};

/// After this long, a pod that is not Ready is more likely to have a trouble of its own.
pub(super) const LOOK_BACK: SignedDuration = seconds(3600);
/// The pods of a Node that has gone are collected and replaced within this time.
const REPLACEMENT_TIME: SignedDuration = seconds(120);
/// A review that is this much later than a fence has seen it.
const REVIEW_LAG: SignedDuration = seconds(45);

/// A node whose pods were not counted before they began to leave.
pub(super) struct Uncounted {
    pub node: Name,
    pub pools: Vec<Name>,
    pub since: Timestamp,
    pub gone_at: Option<Timestamp>,
}

/// The records of disrupted Nodes that went after an earlier leader's last review, which is all that is left of them.
pub(super) fn orphaned_records<'a>(situation: Situation<'a>, losses: &Losses) -> Vec<&'a Record> {
    let (view, began) = (situation.view, situation.history.began);
    if losses.reviewed_at >= Some(began) {
        return Vec::new();
    }
    let earliest = losses.reviewed_at.max(Some(before(began, LOOK_BACK)));
    let is_orphaned = |record: &&Record| {
        let Some((name, uid)) = record.node_name().zip(record.node_uid()) else { return false };
        let has_slot = || view.slots().iter().any(|slot| slot.record == record.meta.uid);
        let was_reviewed =
            record.status.fenced_at.is_some_and(|time| losses.reviewed_at > Some(after(time, REVIEW_LAG)));
        !was_reviewed
            && record.status.ended_at.is_none_or(|time| Some(time) >= earliest)
            && view.nodes().named(name).is_none_or(|node| node.meta.uid != *uid)
            && !(record.spec.cancelled || record.status.phase == Some(Phase::Cancelled))
            && (record.status.fenced_at.is_some() || !record.spec.cause.can_wait() || has_slot())
    };
    view.records().iter().filter(is_orphaned).collect()
}

struct Traces<'a> {
    pod: &'a Pod,
    node: &'a Uncounted,
    leaving: u32,
    starting: u32,
}

/// Each workload that may have lost a pod with one of the nodes, with the likeliest of them.
pub(super) fn infer_baselines<'a>(view: &'a View, nodes: &'a [Uncounted]) -> Vec<(Baseline, &'a Uncounted)> {
    let Some(first) = nodes.iter().min_by_key(|node| node.since) else { return Vec::new() };
    let ends = nodes.iter().map(|node| node.gone_at.map_or(Timestamp::MAX, |at| after(at, REPLACEMENT_TIME)));
    let births = whole_seconds(first.since)..=ends.max().unwrap_or(Timestamp::MAX);
    let mut all = BTreeMap::new();
    let mut note = |pod: &'a Pod, node: &'a Uncounted, leaving: bool, starting: bool| {
        let Some(id) = pod.workload_id().filter(|_| pod.is_replaced_when_lost()) else { return };
        let traces = all.entry(id).or_insert(Traces { pod, node, leaving: 0, starting: 0 });
        traces.leaving += u32::from(leaving);
        traces.starting += u32::from(starting);
    };
    let mut seen = BTreeSet::new();
    for node in nodes.iter().filter(|node| seen.insert(&node.node)) {
        for pod in view.pods_on(&node.node).filter(|pod| pod.ready || pod.grace_ends.is_some()) {
            note(pod, node, pod.grace_ends.is_some(), false);
        }
    }
    let is_starting = |pod: &&Pod| pod.is_active() && !pod.ready && births.contains(&pod.meta.created);
    view.pods().last_seen().iter().filter(is_starting).for_each(|pod| note(pod, first, false, true));
    all.into_iter()
        .filter_map(|(id, Traces { pod, node, leaving, starting })| {
            // A pod that is starting may be the replacement of one that is leaving.
            Some((Baseline::of(pod, view.serving_count(id) + leaving.max(starting))?, node))
        })
        .collect()
}
