//! Whether the pods that a disruption took are running again, or no longer wanted.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::{Review, is_being_emptied, model::LostPods, unseen, unseen::Uncounted};
use crate::{
    cluster::{Baseline, Node, OwnerSnapshot, Pod, PodPhase, Workload},
    disruption::{Plan, Situation, action::DisruptionAction},
    kernel::{
        Name, NodeName, Reference, WorkloadId,
        time::{after, seconds, whole_millis},
    },
};

/// An owner that states no size, such as a workflow's, wants no new pod if it has made none by then.
pub(crate) const CREATION_TIME: SignedDuration = seconds(10);
/// How long an answer about a ReplicaSet's size is used before it is read again.
const SET_FRESH: SignedDuration = seconds(30);
/// The longest that a call may take. With less, a workload could be forgotten while an eviction of its pod is still
/// on the way.
const EVICTION_FLIGHT: SignedDuration = seconds(20);

impl Review<'_> {
    /// Adds the workloads that have lost pods, or are about to. Returns the ids of those that the view is waiting
    /// to see in the ledger.
    pub(super) fn add_workloads(
        &self,
        all: &mut Vec<LostPods>,
        newly_fenced: &[&Node],
        mut uncounted: Vec<Uncounted>,
    ) -> BTreeSet<WorkloadId> {
        let view = self.situation.view;
        let mut places: BTreeMap<_, _> = all.iter().map(|lost| lost.baseline.owner()).zip(0..).collect();
        let mut add = |baseline: &Baseline, node: &NodeName, pools: &[Name], at: Timestamp| {
            let place = *places.entry(baseline.owner()).or_insert(all.len());
            if place == all.len() {
                all.push(LostPods { baseline: baseline.clone(), ..LostPods::default() });
            }
            let lost = &mut all[place];
            lost.baseline.ready = lost.baseline.ready.max(baseline.ready);
            lost.pools.extend_from_slice(pools);
            lost.pools.sort();
            lost.pools.dedup();
            if lost.taken_at <= at {
                lost.node = node.clone();
                lost.taken_at = at;
            }
        };
        // The fence's note holds the baselines too, so that they survive a crash between an eviction and the
        // ledger's next write.
        for (node, note) in newly_fenced.iter().filter_map(|node| Some((node, node.note.as_ref()?))) {
            let pools = self.pools_of(&node.labels);
            for baseline in &note.workloads {
                add(baseline, &node.name(), &pools, note.since);
            }
            if note.workloads_unknown && self.situation.now < after(note.since, unseen::LOOK_BACK) {
                uncounted.push(Uncounted {
                    node: node.name(),
                    pools,
                    since: note.since,
                    until: Timestamp::MAX,
                });
            }
        }
        let pools: BTreeSet<_> = uncounted.iter().flat_map(|it| it.pools.iter().cloned()).collect();
        let pools = Vec::from_iter(pools);
        for (baseline, taker) in unseen::infer_baselines(self.situation, &uncounted) {
            add(&baseline, &taker.node, &pools, taker.since);
        }
        for slot in view.slots() {
            let named = slot
                .workloads
                .iter()
                .filter_map(|&(id, ready)| Baseline::of(view.pods_of(id).next()?, ready));
            for baseline in named {
                add(&baseline, &slot.node, &slot.pools, slot.ended_at.unwrap_or(slot.since));
            }
        }
        let mut added = BTreeSet::new();
        for displaced in view.unrecorded_displacements().filter(|it| self.is_recent(it.at)) {
            let selected =
                displaced.labels.values().filter(|it| self.situation.settings.node_selector.matches(it));
            for labels in selected {
                add(&displaced.baseline, &displaced.node, &self.pools_of(labels), displaced.at);
                added.insert(displaced.baseline.id());
            }
        }
        added
    }

    /// Drops each workload that is back, and has no more pods to lose.
    pub(super) fn settle_workloads(
        &mut self,
        all: &mut Vec<LostPods>,
        added: &BTreeSet<WorkloadId>,
        plan: &mut Plan,
    ) {
        let situation = self.situation;
        let emptying: BTreeSet<_> = situation
            .view
            .nodes()
            .iter()
            .filter(|node| is_being_emptied(situation, node))
            .map(Node::name)
            .collect();
        all.retain_mut(|lost| {
            let pods = situation.view.pods_of(lost.baseline.id());
            let pods: Vec<_> =
                pods.filter(|pod| lost.baseline.owns(pod) && pod.phase != PodPhase::Finished).collect();
            self.judge(lost, &pods, plan);
            let is_exposed = |pod: &&Pod| {
                pod.is_serving() && pod.node.as_ref().is_some_and(|node| emptying.contains(node))
            };
            // An eviction from a drain that was undone may be on its way, or have yet to show in this view.
            let is_undone = situation.view.nodes().named(&lost.node).is_some_and(|node| node.note.is_none());
            let may_be_unseen = is_undone
                && situation.view.pods().current_as_of() < Some(after(lost.taken_at, EVICTION_FLIGHT));
            plan.timer.awaits_view |= may_be_unseen;
            lost.short_since.is_some()
                || may_be_unseen
                || added.contains(&lost.baseline.id())
                || pods.iter().any(is_exposed)
        });
    }

    /// Decides whether the workload is short of pods, and whether that has lasted long enough to halt work.
    fn judge(&mut self, lost: &mut LostPods, pods: &[&Pod], plan: &mut Plan) {
        let Situation { view, now, .. } = self.situation;
        self.clamp_to_now(&mut lost.taken_at);
        let runs = |pod: &Pod| {
            pod.is_serving() && pod.node.as_ref().is_some_and(|node| view.nodes().named(node).is_some())
        };
        let ready = u32::try_from(pods.iter().filter(|pod| runs(pod)).count()).unwrap_or(u32::MAX);
        let owner = lost.baseline.owner();
        let answer = view.owner_snapshot(&owner, now).filter(|(_, asked_at)| *asked_at >= lost.taken_at);
        let is_starting = pods.iter().any(|pod| pod.is_active() && !runs(pod));
        let wanted = match answer.as_ref().map(|(found, _)| &**found) {
            None | Some(OwnerSnapshot::Unreadable(_)) => None,
            Some(OwnerSnapshot::Found(Workload { replicas: Some(replicas), .. })) => Some(*replicas),
            Some(OwnerSnapshot::Missing) if &*owner.kind == "Deployment" => {
                wanted_by_replica_sets(self.situation, lost, pods, plan)
            }
            Some(OwnerSnapshot::Missing) => (!is_starting).then_some(0),
            Some(OwnerSnapshot::Found(_) | OwnerSnapshot::NotScalable) => {
                let is_still = pods.iter().all(|pod| runs(pod));
                (is_still && plan.timer.set(after(lost.taken_at, CREATION_TIME)).is_due()).then_some(ready)
            }
        };
        lost.baseline.ready = lost.baseline.ready.min(wanted.unwrap_or(u32::MAX));
        if ready >= lost.baseline.ready {
            lost.short_since = None;
            lost.halted = false;
            return;
        }
        let short_since = lost.short_since.get_or_insert(whole_millis(now));
        self.clamp_to_now(short_since);
        // A pod may take all of its grace to stop, and a StatefulSet's next one waits for that.
        let stopping = if is_starting { None } else { pods.iter().filter_map(|pod| pod.grace_ends).max() };
        let since = lost.taken_at.max(*short_since).max(stopping.unwrap_or_default());
        let next = self.follow_up(&lost.pools, since, answer.map(|(_, asked_at)| asked_at), &mut plan.timer);
        lost.halted |= next.halts;
        if next.asks {
            let requester = format!("losses: {owner}").into();
            plan.actions.push(DisruptionAction::ReadOwner { requester, owner });
        }
    }
}

/// How many pods the ReplicaSets want, where their Deployment does not exist. It was only guessed from their names,
/// and they may be another owner's, or nobody's. A set that still names it is about to be deleted with it.
fn wanted_by_replica_sets(
    situation: Situation<'_>,
    lost: &LostPods,
    pods: &[&Pod],
    plan: &mut Plan,
) -> Option<u32> {
    let sets: BTreeSet<_> = pods.iter().filter_map(|pod| pod.controller()).collect();
    let wanted = |owner: Reference| {
        let answer = situation
            .view
            .owner_snapshot(&owner, situation.now)
            .filter(|(_, asked_at)| *asked_at >= lost.taken_at);
        if answer.as_ref().is_none_or(|(_, asked_at)| plan.timer.set(after(*asked_at, SET_FRESH)).is_due()) {
            let requester = format!("losses: {owner}").into();
            plan.actions.push(DisruptionAction::ReadOwner { requester, owner });
        }
        match &*answer?.0 {
            OwnerSnapshot::Found(set) if set.parent != Some(lost.baseline.owner()) => set.replicas,
            OwnerSnapshot::Unreadable(_) => None,
            _ => Some(0),
        }
    };
    // Every set is asked about before the sum, which would stop at the first that has no answer.
    let sizes: Vec<_> = sets.into_iter().map(wanted).collect();
    sizes.into_iter().sum()
}

/// Why davit cannot tell whether the pods are still wanted, as a clause, or nothing.
pub(crate) fn doubt(situation: Situation<'_>, lost: &LostPods) -> String {
    match situation
        .view
        .owner_snapshot(&lost.baseline.owner(), situation.now)
        .as_ref()
        .map(|(found, _)| &**found)
    {
        Some(OwnerSnapshot::Unreadable(error)) => format!(" (davit cannot read how many it wants: {error})"),
        _ => String::new(),
    }
}
