//! Works out, when a process starts, what happened to the apps since a record was last written.
//!
//! A pod says when it became Ready, and one that is still there says when it stopped. One that has gone is missed
//! only against a count that was stored, and is taken to have gone when its replacement was created.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::blame::{Loss, Step, deleted_at, id_of, is_about, is_app, middle, stopped_at};
use crate::{
    cluster::{Baseline, Pod, Readiness},
    disruption::{DisruptionView, record::Record},
    kernel::{
        Key, NodeName, Reference, WorkloadId,
        time::{after, seconds},
    },
};

/// A pod that is created this long after a node was empty replaces none of its pods.
const REPLACEMENT_TIME: SignedDuration = seconds(10);

/// A stored count of a workload's Ready pods, from when a disruption could still take one.
struct Count<'a> {
    record: &'a Record,
    node: &'a NodeName,
    workload: Reference,
    ready: u32,
    at: Timestamp,
}

impl DisruptionView {
    /// Begins to follow the apps, if the first lists have just come in. An agent sees too few of their pods.
    pub(crate) fn catch_up_once_listed(&mut self) {
        if self.impact.is_following
            || self.is_partial
            || !self.has_listed_pods()
            || self.trusted_until().is_none()
        {
            return;
        }
        self.impact.is_following = true;
        let short = self.records.iter().filter(|it| it.status.workloads.iter().any(|it| it.is_short()));
        for key in short.map(|record| record.meta.key.clone()).collect::<Vec<_>>() {
            if let Some(record) = self.records.held(&key).cloned()
                && let Some(node) = record.get().node_name()
            {
                self.follow_stored(record.get(), node);
            }
        }
        for (id, mut steps) in self.unseen_losses() {
            let first = steps.iter().filter_map(|step| step.at).min();
            let risen =
                self.pods_of(id).filter(|pod| pod.is_serving()).map(|pod| Some(middle(pod.ready_since)));
            steps.extend(risen.filter(|at| *at >= first).map(|at| Step {
                workload: id,
                at,
                by: 1,
                loss: None,
            }));
            self.replay(id, &mut steps);
        }
    }

    fn unseen_losses(&self) -> BTreeMap<WorkloadId, Vec<Step>> {
        let dead =
            self.nodes.iter().filter(|node| node.readiness != Readiness::Ready).map(|node| node.name());
        let disrupted = self.records.iter().filter_map(|record| record.node_name().cloned());
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for node in dead.chain(disrupted).collect::<BTreeSet<_>>() {
            for step in self.pods_on(&node).filter_map(|pod| self.unstored_loss(pod, &node)) {
                all.entry(step.workload).or_default().push(step);
            }
        }
        let mut counts = BTreeMap::<_, Vec<_>>::new();
        for count in self.stored_counts() {
            counts.entry(id_of(&count.workload)).or_default().push(count);
        }
        for (id, counts) in counts {
            let guessed = self.vanished(id, &counts, all.get(&id).map_or(&[], Vec::as_slice));
            if !guessed.is_empty() {
                all.entry(id).or_default().extend(guessed);
            }
        }
        all
    }

    /// The loss of a pod that is still on its node, unless a record has it.
    fn unstored_loss(&self, pod: &Pod, node: &NodeName) -> Option<Step> {
        let is_deleted = pod.grace_ends.is_some();
        let had_served = pod.is_marked_unready || (is_deleted && stopped_at(pod) >= deleted_at(pod));
        let is_lost = if pod.owner.is_some() { had_served } else { is_deleted };
        if !is_lost || !is_app(pod) {
            return None;
        }
        let at = middle(stopped_at(pod)).min(self.now());
        let record = self.culprit_for(pod, node, at);
        let mut loss = Loss::of(pod, node, record);
        let stored = record.iter().flat_map(|record| &record.status.workloads);
        let is_stored =
            stored.filter(|it| it.workload() == loss.workload).any(|it| at <= after(it.taken_at, seconds(1)));
        if is_stored || (record.is_none() && !pod.is_marked_unready) {
            return None;
        }
        loss.grace_cut = pod.is_grace_cut();
        loss.pdb_overridden = is_deleted && self.was_deleted_past_pdb(pod, pod, node);
        let by = -i32::from(pod.owner.is_some());
        Some(Step { workload: id_of(&loss.workload), at: Some(at), by, loss: Some(loss) })
    }

    /// The counts in the records, in the fences' notes and in the ledger.
    fn stored_counts(&self) -> Vec<Count<'_>> {
        let mut in_ledger = BTreeMap::<_, Vec<&Baseline>>::new();
        for lost in self.ledger().iter().flat_map(|ledger| &ledger.losses.workloads) {
            in_ledger.entry(&lost.node).or_default().push(&lost.baseline);
        }
        let mut all = Vec::new();
        for (record, name) in self.records.iter().filter_map(|record| Some((record, record.node_name()?))) {
            let node = self.nodes.named(name).filter(|node| is_about(record, Some(node)));
            let note = if record.has_ended() { None } else { node.and_then(|node| node.note.as_ref()) };
            let Some(fenced_at) = note.map(|note| note.since).or(record.status.fenced_at) else { continue };
            let written_at = record.status.workloads_observed_at.filter(|at| *at >= fenced_at);
            let at = written_at.unwrap_or(fenced_at);
            let stored = if written_at.is_some() { &record.status.workloads[..] } else { &[] };
            if over_at(record).is_some_and(|over| over <= at) {
                continue;
            }
            let mut counts = BTreeMap::new();
            let noted = note.iter().flat_map(|note| &note.workloads);
            let baselines = in_ledger.get(name).into_iter().flatten().copied().chain(noted);
            counts.extend(baselines.map(|baseline| (baseline.owner(), (baseline.ready, fenced_at))));
            for impact in stored {
                if impact.ready_on_node > 0 {
                    counts.insert(impact.workload(), (impact.ready, at));
                } else {
                    counts.remove(&impact.workload());
                }
            }
            // The ledger may not know how many there were.
            counts.retain(|_, (ready, _)| *ready != Baseline::ALL);
            let count = |(workload, (ready, at))| Count { record, node: name, workload, ready, at };
            all.extend(counts.into_iter().map(count));
        }
        all
    }

    /// The losses of the workload's pods that have gone without a trace.
    fn vanished(&self, id: WorkloadId, counts: &[Count<'_>], known: &[Step]) -> Vec<Step> {
        let Some(latest) = counts.iter().max_by_key(|count| count.at) else { return Vec::new() };
        // A surge makes the replacement first, so its creation marks no loss.
        let key = Key::new(latest.workload.namespace.clone(), latest.workload.name.clone());
        let may_surge =
            self.deployments.get(&key).is_some_and(|it| it.opts_in == Some(true) || it.scale.is_surged());
        let is_whole = self.serving_count(id) >= latest.ready;
        if may_surge && is_whole {
            return Vec::new();
        }
        let survivors =
            self.pods_of(id).filter(|pod| pod.is_serving() && pod.ready_since <= latest.at).count();
        let leaving = known.iter().filter(|step| step.at >= Some(latest.at)).count();
        let missing = (latest.ready as usize).saturating_sub(survivors + leaving);
        // A workload that is whole, and still on the node, has more likely been rolled by its owner.
        let is_spared = |count: &Count<'_>| {
            is_whole && self.pods_on(count.node).any(|pod| pod.is_serving() && pod.workload_id() == Some(id))
        };
        let blame = |at: Timestamp| {
            let could = |count: &&Count<'_>| {
                over_at(count.record).is_none_or(|over| at <= after(over, REPLACEMENT_TIME))
                    && !is_spared(count)
            };
            let node = counts.iter().filter(could).max_by_key(|count| count.at)?.node;
            let record = self.culprit(node, at)?;
            let loss = Loss {
                workload: latest.workload.clone(),
                node: node.clone(),
                record: Some(record.meta.uid.clone()),
                is_eviction: false,
                pdb_overridden: false,
                grace_cut: false,
            };
            Some(Step { workload: id, at: Some(at), by: -1, loss: Some(loss) })
        };
        self.creations(id, latest.at).into_iter().take(missing).filter_map(blame).collect()
    }
}

/// When the record's node had no more pods to lose to it.
fn over_at(record: &Record) -> Option<Timestamp> {
    record.status.emptied_at.or(record.status.ended_at)
}
