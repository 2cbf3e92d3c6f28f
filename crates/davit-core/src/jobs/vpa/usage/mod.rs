//! Each VPA's history: its checkpoints, and the samples and kills that have come since.
//!
//! This file keeps what has come in. `kills.rs` notices OOM kills, and `digest.rs` adds both to the histories.
//! `seed.rs` begins a history with what Prometheus has.

mod digest;
mod kills;
mod seed;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use jiff::{SignedDuration, Timestamp};

use self::seed::Seeding;
use super::{
    checkpoint::{Checkpoint, PodUsage},
    model::Vpa,
    recommend::Aggregate,
};
use crate::{
    cluster::{Amounts, Container, Pod},
    jobs::View,
    kernel::{
        Change, Index, Key, Labels, Name, Reference, Requirement, Selector, Subject, Uid, Unknown,
        time::{after, seconds, whole_seconds},
    },
};

/// How long an OOM kill is kept. It is long enough for a failover, and for a VPA's target to be read.
const KILL_LIFETIME: SignedDuration = seconds(900);
/// After this many failed polls in a row, recommendations are marked stale. With 1, each failed poll would cost two
/// writes to every VPA.
const FAILURES_TO_STALE: u32 = 2;

/// An OOM kill, or an eviction for memory. It is kept apart from its pod, which may be gone by the next pass.
#[derive(Clone, Debug)]
struct Kill {
    namespace: Name,
    pod: Uid,
    job: Option<Name>,
    labels: Labels,
    container: Name,
    at: Timestamp,
    bytes: u64,
}

/// What one VPA's pods have used.
#[derive(Clone, Debug, Default)]
pub struct VpaUsage {
    /// The VPA's target, with the last selector that it was seen to have.
    selector: Option<(Reference, Selector)>,
    /// The Jobs that name its target as their controller.
    jobs: BTreeSet<Name>,
    /// Whether any running pod matched at the last pass.
    pub has_pods: bool,
    /// The history of each container, by name.
    pub aggregates: BTreeMap<Name, Aggregate>,
    /// The containers that no pod has had for so long that their history can go.
    pub expired: BTreeSet<Name>,
    /// The containers that its pods ran, at the last pass that found any, with the highest requests of each.
    pub running: BTreeMap<Name, Amounts>,
    seeding: Seeding,
}

/// The recommender's memory: the latest samples and kills, and each VPA's history.
#[derive(Clone, Debug, Default)]
pub struct Usage {
    is_followed: bool,
    /// The latest sample of each pod. It is `None` until this leader's first poll has ended.
    samples: Option<BTreeMap<Key, PodUsage>>,
    failures: u32,
    /// A kind that keeps the polls from being taken in, and at how many in a row it has.
    unknown: Option<(Unknown, u32)>,
    /// When each VPA that has left checkpoints behind was deleted.
    deleted_at: BTreeMap<Key, Timestamp>,
    kills: VecDeque<Kill>,
    by_vpa: BTreeMap<Key, VpaUsage>,
    checkpoints_by_vpa: Index<Key, Key>,
    /// The VPAs that have something to take in.
    due: BTreeSet<Key>,
    /// The VPAs that need a history from Prometheus.
    unseeded: BTreeSet<Key>,
    /// Why Prometheus gave no answer at all, the last time that it was asked.
    history_failure: Option<String>,
}

impl Usage {
    /// The VPA's history, once a pass has been made for it.
    pub fn of(&self, vpa: &Key) -> Option<&VpaUsage> {
        self.by_vpa.get(vpa)
    }

    pub(crate) fn deleted_at(&self, vpa: &Key) -> Timestamp {
        self.deleted_at.get(vpa).copied().unwrap_or_default()
    }

    pub(super) fn lasting_unknown(&self) -> Option<&Unknown> {
        self.unknown.as_ref().filter(|(_, polls)| *polls >= FAILURES_TO_STALE).map(|(unknown, _)| unknown)
    }

    pub(crate) fn is_stale(&self) -> bool {
        self.failures >= FAILURES_TO_STALE
    }
}

impl VpaUsage {
    /// The time under which the next change to a history is noted. It is later than every change before it.
    fn next_stamp(&self, now: Timestamp) -> Timestamp {
        let latest = self.aggregates.values().map(|it| after(it.changed_at, seconds(1))).max();
        latest.unwrap_or_default().max(whole_seconds(now))
    }

    /// A CronJob's template need have no label, so its pods are known by their Job too.
    fn selects(&self, labels: &Labels, job: Option<&Name>) -> bool {
        self.selector.as_ref().is_some_and(|(target, selector)| {
            selector.matches(labels)
                && (&*target.kind != "CronJob" || job.is_some_and(|job| self.jobs.contains(job)))
        })
    }
}

impl View {
    /// Has the view keep OOM kills and histories from now on.
    pub fn follow_usage(&mut self) {
        self.vpa.usage.is_followed = true;
    }

    /// What the recommender has learned so far.
    pub fn usage(&self) -> &Usage {
        &self.vpa.usage
    }

    pub(super) fn checkpoints_of<'a>(&'a self, vpa: &Key) -> impl Iterator<Item = &'a Checkpoint> + use<'a> {
        self.vpa.usage.checkpoints_by_vpa.get(vpa).filter_map(|key| self.vpa.checkpoints.get(key))
    }

    /// Forgets every history. Another leader may have learned more since, and its checkpoints then hold that.
    pub fn forget_usage(&mut self) {
        self.vpa.usage.samples = None;
        self.vpa.usage.failures = 0;
        self.vpa.usage.by_vpa.clear();
        self.vpa.usage.unseeded.clear();
        self.vpa.usage.history_failure = None;
    }

    /// The pods whose samples are worth keeping: a target's own, even before its selector is known, and any that match.
    pub fn sampled_pods(&self) -> BTreeSet<Key> {
        let mut pods: Vec<_> =
            self.vpa.vpas.iter().flat_map(|vpa| self.pods_of_workload(&vpa.target)).collect();
        // A new Job's first sample is kept while its owner is being read.
        let scheduled = self.vpa.vpas.iter().filter(|vpa| &*vpa.target.kind == "CronJob");
        let namespaces: BTreeSet<_> = scheduled.map(|vpa| &vpa.meta.key.namespace).collect();
        pods.extend(namespaces.into_iter().flat_map(|namespace| self.job_pods(namespace)));
        let known: Vec<_> = self.vpa.usage.by_vpa.iter().collect();
        for group in known.chunk_by(|(one, _), (other, _)| one.namespace == other.namespace) {
            let usages: Vec<_> = group.iter().map(|(_, usage)| *usage).collect();
            pods.extend(
                matches(&usages, self.shared.pods.in_namespace(&group[0].0.namespace)).into_iter().flatten(),
            );
        }
        pods.into_iter().map(|pod| pod.meta.key.clone()).collect()
    }

    /// The namespace's pods of Jobs that run, or were lately killed.
    pub(super) fn job_pods<'a>(&'a self, namespace: &'a Name) -> impl Iterator<Item = &'a Pod> {
        let was_killed = |pod: &Pod| {
            let mut kills = pod.sizing.containers.iter().filter_map(Container::killed);
            kills.any(|(_, at)| after(at, KILL_LIFETIME) > self.shared.heartbeats.now)
        };
        let pods = self.shared.pods.in_namespace(namespace).filter(|pod| pod.owned_by("Job").is_some());
        pods.filter(move |pod| pod.is_active() || was_killed(pod))
    }

    /// Takes in one poll of the metrics API, or `None` for a poll that failed.
    pub fn take_samples(&mut self, samples: Option<BTreeMap<Key, PodUsage>>) {
        let usage = &mut self.vpa.usage;
        if samples.is_some() {
            usage.failures = 0;
            usage.samples = samples;
        } else {
            usage.failures = usage.failures.saturating_add(1);
            // Even if no poll has worked yet, passes must go on, so that each status can say that it is stale.
            if usage.is_stale() {
                usage.samples.get_or_insert_default();
            }
        }
        self.vpa.usage.due.extend(self.vpa.vpas.iter().map(|vpa| vpa.meta.key.clone()));
        let unknown = self.checkpoints().known().and(self.pods().known()).err();
        // The first reason is kept, as each new one would cost a write to every VPA.
        self.vpa.usage.unknown = unknown.map(|unknown| match self.vpa.usage.unknown.take() {
            Some((first, polls)) if first.kind == unknown.kind => (first, polls.saturating_add(1)),
            _ => (unknown, 1),
        });
        if self.vpa.usage.lasting_unknown().is_some() {
            self.outdated.extend(self.vpa.usage.due.iter().cloned().map(Subject::Vpa));
        }
    }

    /// Has the next pass take in these VPAs of the namespace.
    pub(crate) fn usage_is_due(&mut self, namespace: &Name, is_meant: impl Fn(&Vpa) -> bool) {
        if !self.vpa.usage.is_followed {
            return;
        }
        let vpas = self.vpa.vpas.in_namespace(namespace).filter(|vpa| is_meant(vpa));
        self.vpa.usage.due.extend(vpas.map(|vpa| vpa.meta.key.clone()));
    }

    pub(super) fn vpa_usage_changed(&mut self, key: &Key, old: Option<&Vpa>) {
        if self.vpa.vpas.get(key).is_none() && self.checkpoints_of(key).next().is_some() {
            self.vpa.usage.deleted_at.insert(key.clone(), self.shared.heartbeats.now);
        }
        let spec = |vpa: &Vpa| vpa.spec_digest.clone();
        if self.vpa.usage.is_followed && old.map(spec) != self.vpa.vpas.get(key).map(spec) {
            self.vpa.usage.due.insert(key.clone());
        }
    }

    pub(crate) fn checkpoint_changed(&mut self, Change { key, old }: Change<Checkpoint>) {
        let vpa = |it: &Checkpoint| Key::new(key.namespace.clone(), it.vpa.clone());
        let (old, new) = (old.as_ref().map(vpa), self.vpa.checkpoints.get(&key).map(vpa));
        self.outdated.extend(old.iter().chain(&new).cloned().map(Subject::Vpa));
        self.vpa.usage.checkpoints_by_vpa.shift(&key, old.as_ref(), new);
        if let Some(vpa) = old.filter(|vpa| self.checkpoints_of(vpa).next().is_none()) {
            self.vpa.usage.deleted_at.remove(&vpa);
        }
    }

    pub(crate) fn outdate_checkpoints(&mut self) {
        self.outdated.extend(self.vpa.usage.checkpoints_by_vpa.keys().cloned().map(Subject::Vpa));
    }
}

/// The pods of each VPA. A selector is tried only on the pods that have one of its labels, so the work is not their product.
fn matches<'a>(group: &[&VpaUsage], pods: impl Iterator<Item = &'a Pod>) -> Vec<Vec<&'a Pod>> {
    let mut by_label = BTreeMap::<(&str, &str), Vec<usize>>::new();
    let (mut others, mut found) = (Vec::new(), vec![Vec::new(); group.len()]);
    for (index, (_, selector)) in
        group.iter().enumerate().filter_map(|(index, it)| Some((index, it.selector.as_ref()?)))
    {
        let labels = selector.0.iter().filter_map(|requirement| match requirement {
            Requirement::In(key, values) if values.len() == 1 => Some((key.as_str(), values[0].as_str())),
            _ => None,
        });
        match labels.min_by_key(|label| by_label.get(label).map_or(0, Vec::len)) {
            Some(label) => by_label.entry(label).or_default().push(index),
            None => others.push(index),
        }
    }
    for pod in pods {
        let candidates = pod.labels.iter().filter_map(|label| by_label.get(&label)).flatten().chain(&others);
        for index in candidates {
            if group[*index].selects(&pod.labels, pod.owned_by("Job")) {
                found[*index].push(pod);
            }
        }
    }
    found
}
