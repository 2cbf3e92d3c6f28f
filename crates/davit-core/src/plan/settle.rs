//! Whether the pods that a drain displaced are running again.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use super::{Plan, Situation};
use crate::{
    model::{Node, Pod, PodPhase},
    time::{after, seconds},
    view::View,
};

/// Keeps the ledger below the size that an object may have.
const WORKLOADS_MAX: usize = 48;
/// A workload that has no pod starting or stopping by then was scaled down, and is not short.
const CREATION_TIME: SignedDuration = seconds(10);

/// Each workload that the node's drain will displace, with its Ready pods. A Job may simply finish.
pub(super) fn workloads_on(view: &View, node: &Node) -> Vec<(u32, u32)> {
    let moves = |pod: &&Pod| pod.is_drainable() && pod.is_serving() && pod.owned_by("Job").is_none();
    let ids: BTreeSet<_> = view.pods_on(node.name()).filter(moves).filter_map(Pod::workload_id).collect();
    ids.into_iter().take(WORKLOADS_MAX).map(|id| (id, ready(view, id))).collect()
}

fn ready(view: &View, workload: u32) -> u32 {
    u32::try_from(view.pods_of(workload).filter(|pod| pod.is_serving()).count()).unwrap_or(u32::MAX)
}

/// The first workload that has fewer Ready pods than it had.
pub(super) fn short_workload(
    situation: Situation<'_>,
    workloads: &[(u32, u32)],
    since: Timestamp,
    plan: &mut Plan,
) -> Option<u32> {
    let Situation { view, now, .. } = situation;
    let is_short = |&&(id, had): &&(u32, u32)| {
        let has = ready(view, id);
        let is_moving = || view.pods_of(id).any(|pod| !pod.is_serving() && pod.phase != PodPhase::Finished);
        has < had && (has == 0 || is_moving() || !plan.has_reached(after(since, CREATION_TIME), now))
    };
    workloads.iter().find(is_short).map(|(id, _)| *id)
}

pub(super) fn describe(view: &View, workload: u32) -> String {
    let named = view.pods_of(workload).find_map(|pod| Some((&pod.meta.key.namespace, pod.owner.as_ref()?)));
    named.map_or("the pods".into(), |(namespace, owner)| {
        format!("the pods of {} {namespace}/{}", owner.kind, owner.name)
    })
}
