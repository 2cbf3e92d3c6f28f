//! Readings of records and fences that several checks share.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use crate::{
    cluster::{
        facts::{created, skew, tolerates_fence},
        names::{FENCE_NOTE, NTH, TAINT},
    },
    engine::{check::WINDOW, state::State},
    jobs::guard::facts::is_eviction,
    scenario::settings::MAINTENANCE_LEAD_TIME,
    server::{Kind, Object, text, time},
};

/// Whether the Node has a fence's taint.
pub fn has_fence_taint(node: &Object) -> bool {
    node.taints().iter().any(|taint| is_fence_taint(text(&taint["key"])))
}

/// In the simulator, nobody but davit uses NTH's names.
pub fn is_fence_taint(key: &str) -> bool {
    key == TAINT || key.starts_with(NTH)
}

/// Whether the Node has the note that every fence leaves.
pub fn has_fence_note(node: &Object) -> bool {
    node.annotation(FENCE_NOTE).is_some()
}

/// The UID of the Node that a record is pinned to.
pub fn pin(record: &Object) -> Option<&str> {
    record.spec()["nodeUID"].as_str().or(record.status()["nodeUID"].as_str())
}

/// The Node that the record is pinned to, if it still exists.
pub fn pinned_node<'a>(state: &'a State, record: &Object) -> Option<&'a Arc<Object>> {
    state.store().all(Kind::Node).find(|node| Some(node.uid()) == pin(record))
}

/// Whether the record is Finished or Cancelled.
pub fn has_ended(record: &Object) -> bool {
    matches!(record.phase(), "Finished" | "Cancelled")
}

/// Whether the record is a reason for davit to take pods off the node.
pub fn drains(state: &State, record: &Object, node: &Object) -> bool {
    pin(record) == Some(node.uid())
        && !is_eviction(record)
        && !has_ended(record)
        && !is_before_lead_time(state, record)
        && record.spec()["cancelled"] != true
        && (record.spec()["cause"] != "Rebalance" || state.settings.drain_on_rebalance)
}

/// As `drains`, and it is not waiting for its turn.
pub fn is_under_way(state: &State, record: &Object, node: &Object) -> bool {
    drains(state, record, node) && record.phase() != "Queued"
}

/// Whether budgets and markers may hold the record up, its deadline aside.
pub fn is_voluntary(state: &State, record: &Object) -> bool {
    !state.settings.is_nth
        && !matches!(text(&record.spec()["cause"]), "SpotInterruption" | "ScaleIn" | "InstanceStopped")
}

/// Every version of a record that was a reason to drain the node at some moment from `since`.
pub fn causes_since<'a>(state: &'a State, node: &Object, since: Timestamp) -> Vec<&'a Arc<Object>> {
    state.store().held_since(Kind::Record, since).filter(|record| drains(state, record, node)).collect()
}

/// Whether only voluntary records with no deadline have drained the node from `since`.
pub fn could_wait(state: &State, node: &Object, since: Timestamp) -> bool {
    let is_patient =
        |record: &&Arc<Object>| is_voluntary(state, record) && record.spec()["deadline"].is_null();
    causes_since(state, node, since).iter().all(is_patient)
}

fn is_before_lead_time(state: &State, record: &Object) -> bool {
    let is_far = |deadline| state.now() + skew(state) + MAINTENANCE_LEAD_TIME < deadline;
    record.spec()["cause"] == "ScheduledMaintenance" && time(&record.spec()["deadline"]).is_some_and(is_far)
}

/// A deadline is hard if it was still to come when its record was stored.
pub fn hard_deadline(record: &Object) -> Option<Timestamp> {
    let deadline = time(&record.spec()["deadline"])?;
    let gave_notice = time(&record.spec()["notice"]["time"]).is_none_or(|issued| issued < deadline);
    if gave_notice && created(record) < deadline { Some(deadline) } else { None }
}

/// On an unreachable node, a pod that is a minute past its grace counts as gone.
pub fn is_written_off(state: &State, node: &Object, pod: &Object) -> bool {
    let mut versions = state.store().held_since(Kind::Node, state.now() - WINDOW);
    let is_overdue = |at| at + Duration::from_secs(60) <= state.now() + skew(state);
    time(&pod.metadata()["deletionTimestamp"]).is_some_and(is_overdue)
        && versions.any(|version| version.uid() == node.uid() && !version.is("Ready"))
}

/// Whether the record says that its machine is kept for a pod that no drain can keep off it.
pub fn awaits_tolerating_pod(state: &State, record: &Object) -> bool {
    let is_named = |pod: &Object| text(&record.status()["message"]).contains(&pod.key);
    record.phase() == "Drained"
        && pinned_node(state, record).is_some_and(|node| {
            state.store().pods_on(&node.key).any(|pod| tolerates_fence(pod) && is_named(pod))
        })
}
