//! Pods that are created on a node after its fence. Whatever puts them there may do so for ever, so their evictions
//! are counted in rounds, on the record, where neither time nor a new leader resets the count.

use crate::{
    cluster::{Node, Pod},
    disruption::{
        Situation,
        record::{Disruption, LatePods},
    },
    kernel::Step,
};

/// The most rounds of evictions, which is enough for a controller that needs a moment to notice the fence.
const ROUNDS_MAX: i32 = 4;
/// The most rounds for a workload that has had none yet. It has a limit too, since each pod may come under a new
/// name.
const NEWCOMER_ROUNDS_MAX: i32 = 8;

/// Whether a pod's arrival stands in the way of its eviction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Arrival {
    /// It was there before the fence, or its round is stored.
    Counted,
    /// Its round must be stored first, or a fast loop would outrun the count.
    Uncounted,
    /// The rounds are used up.
    Recreated,
    /// The scheduler bound it after the fence, which it tolerates.
    Tolerated,
}

/// The count of late pods under one fence.
pub(super) struct Rounds {
    stored: LatePods,
    /// What the records' status is to say.
    pub next: LatePods,
    fence_second: i64,
    has_evicted: bool,
}

impl Rounds {
    /// Adds any newcomers to the stored count. `pods` are those that must leave and have not been told to.
    pub fn count(situation: Situation<'_>, node: &Node, disruption: &Disruption<'_>, pods: &[&Pod]) -> Self {
        let fenced_at = node.note.as_ref().map(|note| note.since);
        let statuses = disruption.records.iter().map(|record| &record.status);
        let stored = statuses
            .filter(|status| status.fenced_at == fenced_at)
            .filter_map(|status| status.late_pods.as_deref())
            .max_by_key(|late| (late.rounds, late.uids.len()))
            .cloned()
            .unwrap_or_default();
        let mut rounds = Self {
            next: stored.clone(),
            stored,
            fence_second: fenced_at.unwrap_or(disruption.lead.meta.created).as_second(),
            has_evicted: situation
                .history
                .iter()
                .any(|(key, last)| key.step == Step::Evict && last.was_applied()),
        };
        let newcomers: Vec<_> = pods.iter().filter(|pod| rounds.arrival(pod) == Arrival::Uncounted).collect();
        if !newcomers.is_empty() {
            let next = &mut rounds.next;
            next.uids.retain(|uid| pods.iter().any(|pod| pod.meta.uid == *uid));
            // Pods that arrive before any of the last round has gone replace nothing, and join that round.
            if next.uids.is_empty() || next.uids.len() < rounds.stored.uids.len() {
                next.rounds = next.rounds.saturating_add(1);
            }
            next.uids.extend(newcomers.iter().map(|pod| pod.meta.uid.clone()));
            next.workloads.extend(newcomers.iter().map(|pod| workload(pod)));
            next.workloads.sort();
            next.workloads.dedup();
        }
        rounds
    }

    pub fn arrival(&self, pod: &Pod) -> Arrival {
        // Creation times are in whole seconds. A pod from the fence's own second is no replacement until one has gone.
        let created = pod.meta.created.as_second();
        let is_late = created > self.fence_second || (created == self.fence_second && self.has_evicted);
        if !is_late || self.stored.uids.contains(&pod.meta.uid) {
            return Arrival::Counted;
        }
        let is_known = self.stored.workloads.contains(&workload(pod));
        let limit = if is_known { ROUNDS_MAX } else { NEWCOMER_ROUNDS_MAX };
        if self.stored.rounds < limit { Arrival::Uncounted } else { Arrival::Recreated }
    }
}

/// The pod's controller, or else the pod itself.
pub(crate) fn workload(pod: &Pod) -> String {
    match &pod.owner {
        Some(owner) => format!("{} {}/{}", owner.kind, pod.meta.key.namespace, owner.name),
        None => format!("Pod {}", pod.meta.key),
    }
}
