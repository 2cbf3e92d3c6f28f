//! Losses that nobody counted: a fence went up before the pods were listed, or it went before the ledger had it, or
//! another tool evicted as the leader changed.
//!
//! What those nodes held is no longer stored anywhere, so it is inferred from the pods that have been starting
//! since. A Node that went with no record while davit was down leaves nothing to go by. Under `--node-selector`,
//! neither does one that had no slot.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::{
    model::{Losses, LostMachine},
    workloads::CREATION_TIME,
};
use crate::{
    cluster::{Baseline, Pod},
    disruption::{
        Situation,
        record::{Phase, Record},
    },
    kernel::{
        Name, NodeName,
        time::{after, before, seconds, whole_seconds},
    },
};

/// How far back losses are inferred. After this long, a pod that is not Ready is more likely to have a trouble of
/// its own, and would hold voluntary work for nothing.
pub(super) const LOOK_BACK: SignedDuration = seconds(3600);
/// The pods of a Node that has gone are collected and replaced within this time.
const REPLACEMENT_TIME: SignedDuration = seconds(120);
/// A review that is this much later than a fence has seen it: a call takes at most 20 s, and a trusted view is at
/// most 25 s old.
const REVIEW_LAG: SignedDuration = seconds(45);
/// Another tool's last eviction may be this much later than its record says.
const ASK_LAG: SignedDuration = seconds(10);

/// A node whose pods were not counted before they began to leave.
pub(crate) struct Uncounted {
    pub node: NodeName,
    pub pools: Vec<Name>,
    pub since: Timestamp,
    /// No pod that was created later replaces one of its own.
    pub until: Timestamp,
}

impl Uncounted {
    pub fn gone(node: &NodeName, pools: Vec<Name>, since: Timestamp, at: Timestamp) -> Self {
        Self { node: node.clone(), pools, since, until: after(at, REPLACEMENT_TIME) }
    }

    pub fn given_back(node: &NodeName, pools: Vec<Name>, since: Timestamp, at: Timestamp) -> Self {
        Self { node: node.clone(), pools, since, until: after(at, CREATION_TIME) }
    }
}

/// The records of disruptions that an earlier leader may not have reviewed, and whose fence or whose Node has gone,
/// or that never had a fence.
pub(super) fn orphaned_records<'a>(situation: Situation<'a>, losses: &Losses) -> Vec<&'a Record> {
    let (view, settings, began) = (situation.view, situation.settings, situation.history.began);
    if losses.reviewed_at >= Some(began) {
        return Vec::new();
    }
    let earliest = losses.reviewed_at.max(Some(before(began, LOOK_BACK)));
    let is_orphaned = |record: &&Record| {
        let Some((name, uid)) = record.node_name().zip(record.node_uid()) else { return false };
        let has_slot = || view.slots().iter().any(|slot| slot.record == record.meta.uid);
        let asked_at = record.spec.eviction.as_ref().map(|origin| after(origin.asked_at, ASK_LAG));
        let was_reviewed = asked_at
            .or(record.status.fenced_at)
            .is_some_and(|time| losses.reviewed_at > Some(after(time, REVIEW_LAG)));
        let is_recent = !was_reviewed && record.status.ended_at.is_none_or(|time| Some(time) >= earliest);
        let was_fenced = record.status.fenced_at.is_some();
        is_recent
            && match view.nodes().named(name).filter(|node| node.meta.uid == *uid) {
                Some(node) if asked_at.is_some() => {
                    (has_slot() || may_have_evicted(record))
                        && record.meta.created < after(began, REVIEW_LAG)
                        && settings.selects(node)
                }
                Some(node) => {
                    was_fenced
                        && node.note.is_none()
                        && settings.selects(node)
                        && !was_fence_reviewed(situation, losses, record)
                }
                // With its labels gone, it may have been another installation's node.
                None if !settings.node_selector.0.is_empty() => has_slot(),
                None => {
                    was_fenced
                        || asked_at.is_some()
                        || has_slot()
                        || !(record.spec.cause.may_be_voluntary() || record.spec.cancelled)
                }
            }
    };
    view.records().iter().filter(is_orphaned).collect()
}

/// Whether the ledger shows that a review has seen the fence, and so has counted the node's pods. A fence can come and
/// go within [`REVIEW_LAG`], as for a reboot, and a guess would take an app that was never Ready for a loss.
fn was_fence_reviewed(situation: Situation<'_>, losses: &Losses, record: &Record) -> bool {
    let slot = situation.view.slots().iter().find(|slot| slot.record == record.meta.uid);
    let was_freed = record.status.ended_at.is_some_and(|time| losses.reviewed_at >= Some(time));
    let is_listed = |lost: &LostMachine| {
        record.node_uid() == Some(&lost.uid) && record.status.fenced_at == Some(lost.since)
    };
    record.status.emptied_at.is_some()
        && (slot.map_or(was_freed, |slot| slot.fenced) || losses.machines.iter().any(is_listed))
}

/// Whether another tool has closed the record's node, and has not merely waited for its turn since.
fn may_have_evicted(record: &Record) -> bool {
    let has_waited = matches!(record.status.phase, None | Some(Phase::Queued));
    let origin = record.spec.eviction.as_ref();
    origin.is_some_and(|it| it.has_closed_node() && (it.admitted_at.is_some() || !has_waited))
}

/// The signs that one workload lost pods.
struct Traces<'a> {
    pod: &'a Pod,
    node: &'a Uncounted,
    leaving: u32,
    starting: u32,
}

/// Each workload that may have lost a pod with one of the nodes, with the likeliest of them.
pub(super) fn infer_baselines<'a>(
    situation: Situation<'a>,
    nodes: &'a [Uncounted],
) -> Vec<(Baseline, &'a Uncounted)> {
    let Situation { view, settings, .. } = situation;
    let Some(first) = nodes.iter().min_by_key(|node| node.since) else { return Vec::new() };
    let creation_times =
        whole_seconds(first.since)..=nodes.iter().map(|node| node.until).fold(first.until, Timestamp::max);
    let mut all = BTreeMap::new();
    let mut note = |pod: &'a Pod, node: &'a Uncounted, leaving: bool, starting: bool| {
        if !pod.is_replaced_when_lost() {
            return;
        }
        let Some(id) = pod.workload_id() else { return };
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
    let is_starting = |pod: &&Pod| {
        let node = || view.nodes().named(pod.node.as_ref()?);
        pod.is_active()
            && !pod.ready
            && creation_times.contains(&pod.meta.created)
            && node().is_none_or(|it| settings.selects(it))
    };
    for pod in view.pods().last_seen().iter().filter(is_starting) {
        note(pod, first, false, true);
    }
    all.into_iter()
        .filter_map(|(id, Traces { pod, node, leaving, starting })| {
            // A pod that is starting may be the replacement of one that is leaving.
            Some((Baseline::of(pod, view.serving_count(id) + leaving.max(starting))?, node))
        })
        .collect()
}
