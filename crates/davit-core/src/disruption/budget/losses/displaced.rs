//! Pods and Nodes that a disruption has just taken. They are kept here, as they leave the tables, until the ledger has them.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use crate::{
    cluster::{Baseline, Node, Pod, Readiness},
    disruption::DisruptionView,
    kernel::{
        Labels, NodeName, Subject, Uid, WorkloadId,
        time::{after, seconds, whole_millis},
    },
};

/// A ledger that was written this long after a loss comes from a leader that saw the loss too.
const LEDGER_LAG: SignedDuration = seconds(30);
/// Bounds the memory of a process that never writes a ledger.
const UNRECORDED_LIFETIME: SignedDuration = seconds(3600);
/// Old entries are swept out each time that a map has grown by this many.
const SWEEP_EVERY: usize = 256;

/// What the view keeps about losses, between one write of the ledger and the next.
#[derive(Clone, Debug, Default)]
pub(crate) struct Displaced {
    /// By workload, how many of its pods serve.
    serving: BTreeMap<WorkloadId, u32>,
    /// By workload, the losses that the ledger does not have yet.
    unrecorded: BTreeMap<WorkloadId, Displacement>,
    /// The place of each workload among the ledger's.
    recorded: BTreeMap<WorkloadId, usize>,
    /// By UID, the disrupted Nodes that have been deleted, with the time of the deletion.
    vanished: BTreeMap<Uid, (Node, Timestamp)>,
}

/// A workload's loss of pods that the ledger does not have yet.
#[derive(Clone, Debug)]
pub(super) struct Displacement {
    pub baseline: Baseline,
    pub node: NodeName,
    /// By the node's name, the labels of each node that took one of the workload's pods.
    pub labels: BTreeMap<NodeName, Labels>,
    pub at: Timestamp,
}

impl DisruptionView {
    pub(crate) fn serving_count(&self, workload: WorkloadId) -> u32 {
        self.displaced.serving.get(&workload).copied().unwrap_or(0)
    }

    /// Each workload that would lose a Ready pod with the node.
    pub(crate) fn baselines_on(&self, node: &NodeName) -> Vec<Baseline> {
        let pods = self.pods_on(node).filter(|pod| pod.is_serving() && pod.is_replaced_when_lost());
        let by_workload: BTreeMap<_, _> = pods.filter_map(|pod| Some((pod.workload_id()?, pod))).collect();
        by_workload.into_iter().filter_map(|(id, pod)| Baseline::of(pod, self.serving_count(id))).collect()
    }

    pub(super) fn unrecorded_displacements(&self) -> impl Iterator<Item = &Displacement> {
        self.displaced.unrecorded.values()
    }

    pub(super) fn vanished_nodes(&self) -> impl Iterator<Item = (&Node, Timestamp)> {
        self.displaced.vanished.values().map(|(node, time)| (node, *time))
    }

    /// If the pod's workload has fewer Ready pods than before a disruption, the node that last took one.
    pub(crate) fn short_because_of(&self, pod: &Pod) -> Option<&NodeName> {
        let (had, node) = self.ready_before_loss(pod)?;
        (self.serving_count(pod.workload_id()?) < had).then_some(node)
    }

    /// If a disruption has taken a pod of the same workload: how many were Ready before, and what took it.
    pub(crate) fn ready_before_loss(&self, pod: &Pod) -> Option<(u32, &NodeName)> {
        let id = pod.workload_id()?;
        let unrecorded = self.displaced.unrecorded.get(&id).map(|it| (&it.baseline, &it.node));
        let recorded =
            self.displaced.recorded.get(&id).and_then(|place| self.ledger()?.losses.workloads.get(*place));
        let losses = recorded.map(|it| (&it.baseline, &it.node)).into_iter().chain(unrecorded);
        losses
            .filter(|(had, _)| had.owns(pod))
            .map(|(had, node)| (had.ready, node))
            .max_by_key(|(had, _)| *had)
    }

    pub(crate) fn is_followed(&self, workload: WorkloadId) -> bool {
        self.displaced.recorded.contains_key(&workload) || self.displaced.unrecorded.contains_key(&workload)
    }

    /// Takes in a change to a pod: the loss that it shows, if any, and its workload's count of serving pods.
    pub(crate) fn follow_pod(&mut self, old: Option<&Pod>, new: Option<&Pod>, is_taken_by_job: bool) {
        let (was, is) = (served(old), served(new));
        if let Some(old) = old {
            self.follow_departure(old, new, is_taken_by_job);
        }
        if was == is {
            return;
        }
        let serving = &mut self.displaced.serving;
        if let Some(id) = is {
            *serving.entry(id).or_default() += 1;
        }
        if let Some(id) = was
            && let Some(count) = serving.get_mut(&id)
        {
            if *count >= 2 {
                *count -= 1;
            } else {
                serving.remove(&id);
            }
        }
    }

    /// Notes a loss if this change shows that a disruption has taken the pod.
    fn follow_departure(&mut self, old: &Pod, new: Option<&Pod>, is_taken_by_job: bool) {
        let was = served(Some(old));
        let same = new.filter(|new| new.meta.uid == old.meta.uid);
        // The end of a slow stop counts too, as a StatefulSet makes the next pod only then.
        let has_left =
            if was.is_some() { served(same).is_none() } else { old.grace_ends.is_some() && same.is_none() };
        if !has_left {
            return;
        }
        let Some(node) = old.node.as_ref().and_then(|name| self.nodes.named(name)) else { return };
        // A tool that evicts from an open node answers for it only where a budget has made it take a slot.
        let is_on_slot =
            || same.unwrap_or(old).is_evicted && self.slots().iter().any(|it| it.node == node.name());
        if self.is_taken_with(node, same) || (!is_taken_by_job && is_on_slot()) {
            let matters = was.is_some() || old.workload_id().is_some_and(|id| self.is_followed(id));
            let ready = if self.has_listed_pods() {
                old.workload_id().map_or(0, |id| self.serving_count(id))
            } else {
                Baseline::ALL
            };
            if matters
                && old.is_replaced_when_lost()
                && let Some(baseline) = Baseline::of(old, ready)
            {
                self.displace(baseline, node.name(), node.labels.clone());
            }
        } else if is_taken_by_job
            && let Some(id) = was
            && let Some(baseline) = Baseline::of(old, self.serving_count(id))
        {
            // The loss is not put down to the node, or a drain of that node would not wait for it.
            self.displace(baseline, format!("pod/{}", old.meta.key.name).into(), node.labels.clone());
        }
    }

    /// Whether the node is why one of its pods has stopped serving. `pod` is what is left of that pod.
    pub(crate) fn is_taken_with(&self, node: &Node, pod: Option<&Pod>) -> bool {
        // A controller marks the pods of a silent node, and that may be seen before the Node's own change.
        let is_marked = pod.is_some_and(|pod| pod.is_marked_unready);
        // A pod that fails its probe on a node that is merely closed has a trouble of its own, so it must be removed.
        let is_removed = pod.is_none_or(|pod| !pod.is_active());
        is_marked || self.is_failing(node) || (is_removed && is_closed(node))
    }

    /// Takes in the deletion of a Node. Its pods stay Ready until they are collected, but they run nowhere.
    pub(crate) fn follow_deleted(&mut self, node: &Node) {
        for baseline in self.baselines_on(&node.name()) {
            self.displace(baseline, node.name(), node.labels.clone());
        }
        let has_record = self.records_of(&Subject::Node(node.name())).any(|record| !record.has_ended());
        if !self.is_partial && (node.note.is_some() || has_record) {
            let (vanished, now) = (&mut self.displaced.vanished, whole_millis(self.cluster.heartbeats.now));
            if vanished.len().is_multiple_of(SWEEP_EVERY) {
                vanished.retain(|_, (_, time)| now < after(*time, UNRECORDED_LIFETIME));
            }
            vanished.insert(node.meta.uid.clone(), (node.clone(), now));
        }
    }

    /// Forgets what the ledger has taken over.
    pub(crate) fn follow_ledger(&mut self) {
        let (displaced, now) = (&mut self.displaced, self.cluster.heartbeats.now);
        let Some(losses) = self.ledgers.iter().next().map(|ledger| &ledger.losses) else {
            displaced.recorded.clear();
            return;
        };
        displaced.recorded = losses.workloads.iter().map(|lost| lost.baseline.id()).zip(0..).collect();
        displaced.unrecorded.retain(|id, it| {
            let is_recorded =
                displaced.recorded.get(id).is_some_and(|place| losses.workloads[*place].taken_at >= it.at);
            !is_recorded && now < after(it.at, LEDGER_LAG)
        });
        for lost in losses.machines.iter().filter(|lost| lost.gone_at.is_some()) {
            displaced.vanished.remove(&lost.uid);
        }
        displaced.vanished.retain(|_, (_, time)| now < after(*time, LEDGER_LAG));
    }

    /// Whether the machine is down or about to go, so that it may be why any of its pods stops serving.
    fn is_failing(&self, node: &Node) -> bool {
        let subject = || Subject::Node(node.name());
        node.readiness != Readiness::Ready
            || node.is_deleting
            || self
                .records_of(&subject())
                .any(|record| !record.has_ended() && !record.spec.cause.may_be_voluntary())
    }

    fn displace(&mut self, baseline: Baseline, node: NodeName, labels: Labels) {
        if self.is_partial {
            return;
        }
        let (unrecorded, at) = (&mut self.displaced.unrecorded, whole_millis(self.cluster.heartbeats.now));
        if unrecorded.len().is_multiple_of(SWEEP_EVERY) {
            unrecorded.retain(|_, it| at < after(it.at, UNRECORDED_LIFETIME));
        }
        let mut latest = Displacement { baseline, node: node.clone(), labels: BTreeMap::new(), at };
        let earlier =
            unrecorded.remove(&latest.baseline.id()).filter(|it| at < after(it.at, UNRECORDED_LIFETIME));
        if let Some(earlier) = earlier {
            latest.baseline.ready = latest.baseline.ready.max(earlier.baseline.ready);
            latest.labels = earlier.labels;
        }
        latest.labels.insert(node, labels);
        unrecorded.insert(latest.baseline.id(), latest);
        self.outdated.insert(Subject::Queue);
    }
}

/// The pod's workload, if the pod serves.
fn served(pod: Option<&Pod>) -> Option<WorkloadId> {
    pod.filter(|pod| pod.is_serving()).and_then(Pod::workload_id)
}

/// Whether someone is taking the node's pods, so that a pod that is removed from it is no mere scale-down.
fn is_closed(node: &Node) -> bool {
    node.note.is_some() || node.is_closed_by_others()
}
