//! Each VPA's history: its checkpoints, and the samples and kills that have come since.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use jiff::{SignedDuration, Timestamp};

use super::{
    checkpoint::{Checkpoint, KubeletEviction, PodUsage, Snapshot},
    model::Vpa,
    recommend::{Aggregate, CLOCK_LEAD_MAX, RecommendSettings, Terms},
};
use crate::{
    cluster::{Container, OwnerLook, Pod, PodPhase, Role},
    jobs::View,
    kernel::{
        Change, Index, Key, Labels, Name, Reference, Requirement, Selector, Subject, Uid, Unknown,
        time::{after, before, is_future, seconds, whole_seconds},
    },
};

/// Long enough for a failover, and for a target to be read.
const KILL_LIFETIME: SignedDuration = seconds(900);
const KILLS_MAX: usize = 10_000;
/// One failed poll would otherwise cost two writes to every VPA.
const FAILURES_TO_STALE: u32 = 2;

/// Kept apart from its pod, which may be gone by the next pass.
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

#[derive(Clone, Debug, Default)]
pub struct VpaUsage {
    /// The last that its target was seen to have.
    selector: Option<(Reference, Selector)>,
    /// The Jobs that name its target as their controller.
    jobs: BTreeSet<Name>,
    pub has_pods: bool,
    pub aggregates: BTreeMap<Name, Aggregate>,
    /// The containers that no pod has had for so long that their history can go.
    pub expired: BTreeSet<Name>,
}

#[derive(Clone, Debug, Default)]
pub struct Usage {
    is_followed: bool,
    /// `None` until this leader's first poll has ended.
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
}

impl Usage {
    pub fn of(&self, vpa: &Key) -> Option<&VpaUsage> {
        self.by_vpa.get(vpa)
    }

    pub(crate) fn deleted_at(&self, vpa: &Key) -> Timestamp {
        self.deleted_at.get(vpa).copied().unwrap_or_default()
    }

    pub(crate) fn lasting_unknown(&self) -> Option<&Unknown> {
        self.unknown.as_ref().filter(|(_, polls)| *polls >= FAILURES_TO_STALE).map(|(unknown, _)| unknown)
    }

    pub(crate) fn is_stale(&self) -> bool {
        self.failures >= FAILURES_TO_STALE
    }
}

impl VpaUsage {
    /// A CronJob's template need have no label, so its pods are known by their Job too.
    fn selects(&self, labels: &Labels, job: Option<&Name>) -> bool {
        self.selector.as_ref().is_some_and(|(target, selector)| {
            selector.matches(labels)
                && (&*target.kind != "CronJob" || job.is_some_and(|job| self.jobs.contains(job)))
        })
    }
}

impl View {
    pub fn follow_usage(&mut self) {
        self.vpa.usage.is_followed = true;
    }

    pub fn usage(&self) -> &Usage {
        &self.vpa.usage
    }

    pub(crate) fn checkpoints_of<'a>(&'a self, vpa: &Key) -> impl Iterator<Item = &'a Checkpoint> + use<'a> {
        self.vpa.usage.checkpoints_by_vpa.get(vpa).filter_map(|key| self.vpa.checkpoints.get(key))
    }

    /// Another leader may have learned more since, and its checkpoints then hold that.
    pub fn forget_usage(&mut self) {
        (self.vpa.usage.samples, self.vpa.usage.failures) = (None, 0);
        self.vpa.usage.by_vpa.clear();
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

    /// Those that run, or were lately killed.
    pub(crate) fn job_pods<'a>(&'a self, namespace: &'a Name) -> impl Iterator<Item = &'a Pod> {
        let was_killed = |pod: &Pod| {
            let mut kills = pod.sizing.containers.iter().filter_map(Container::killed);
            kills.any(|(_, at)| after(at, KILL_LIFETIME) > self.shared.heartbeats.now)
        };
        let pods = self.shared.pods.in_namespace(namespace).filter(|pod| pod.owned_by("Job").is_some());
        pods.filter(move |pod| pod.is_active() || was_killed(pod))
    }

    /// `None` for a poll that failed.
    pub fn take_samples(&mut self, samples: Option<BTreeMap<Key, PodUsage>>) {
        self.vpa.usage.failures =
            if samples.is_some() { 0 } else { self.vpa.usage.failures.saturating_add(1) };
        self.vpa.usage.samples =
            samples.or(self.vpa.usage.samples.take()).or(self.vpa.usage.is_stale().then(BTreeMap::new));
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

    pub(crate) fn usage_is_due(&mut self, namespace: &Name, is_meant: impl Fn(&Vpa) -> bool) {
        let vpas = self
            .vpa
            .vpas
            .in_namespace(namespace)
            .take_while(|_| self.vpa.usage.is_followed)
            .filter(|vpa| is_meant(vpa));
        self.vpa.usage.due.extend(vpas.map(|vpa| vpa.meta.key.clone()));
    }

    pub(crate) fn vpa_usage_changed(&mut self, key: &Key, old: Option<&Vpa>) {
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

    pub(crate) fn notice_kills(&mut self, key: &Key, old: Option<&Pod>) {
        let Some(pod) = self.shared.pods.get(key).filter(|_| self.vpa.usage.is_followed) else { return };
        let ended =
            |pod: &Pod, index: usize| Some(pod.sizing.containers.get(index)?.extra.as_ref()?.killed?.1);
        let kills = pod.sizing.containers.iter().enumerate().filter_map(|(index, container)| {
            let at = ended(pod, index).filter(|at| old.and_then(|old| ended(old, index)) != Some(*at))?;
            Some((container.name.clone(), at, container.allocated().memory.in_units_of(1000)))
        });
        self.add_kills(key, kills.collect());
    }

    pub(crate) fn kubelet_eviction_changed(&mut self, Change { key, .. }: Change<KubeletEviction>) {
        let Some(event) = self.vpa.kubelet_evictions.get(&key) else { return };
        let kills = event
            .containers
            .iter()
            .map(|(name, used)| (name.clone(), event.meta.created, used.in_units_of(1000)));
        self.add_kills(&event.pod.clone(), kills.collect());
    }

    fn add_kills(&mut self, pod: &Key, kills: Vec<(Name, Timestamp, u64)>) {
        let (Some(pod), now) = (self.shared.pods.get(pod), self.shared.heartbeats.now) else { return };
        for (container, at, bytes) in kills.into_iter().filter(|(_, at, _)| after(*at, KILL_LIFETIME) > now) {
            let (namespace, labels, job) =
                (pod.meta.key.namespace.clone(), pod.labels.clone(), pod.owned_by("Job").cloned());
            let usage = &mut self.vpa.usage;
            let its = self.vpa.vpas.in_namespace(&namespace).map(|vpa| &vpa.meta.key);
            usage.due.extend(
                its.filter(|key| usage.by_vpa.get(key).is_some_and(|it| it.selects(&labels, job.as_ref())))
                    .cloned(),
            );
            usage.kills.truncate(KILLS_MAX - 1);
            usage.kills.push_front(Kill {
                namespace,
                pod: pod.meta.uid.clone(),
                job,
                labels,
                container,
                // A kill in the future would outweigh all history, and hide the later ones.
                at: if is_future(at, now) { whole_seconds(now) } else { at },
                bytes,
            });
        }
    }

    /// Takes the latest samples and kills into each history that is due. Only a leader does, once it has every checkpoint.
    pub fn digest_usage(&mut self, settings: &RecommendSettings, now: Timestamp) {
        if self.vpa.usage.samples.is_none()
            || self.vpa.usage.due.is_empty()
            || self.shared.pods.current_as_of().is_none()
        {
            return;
        }
        self.vpa.usage.kills.retain(|kill| after(kill.at, KILL_LIFETIME) > now);
        let mut taken = Vec::new();
        for key in std::mem::take(&mut self.vpa.usage.due) {
            let known = self.vpa.usage.by_vpa.remove(&key);
            if let Some(vpa) = self.vpa.vpas.get(&key).filter(|vpa| settings.serves(vpa)) {
                taken.push((vpa, self.refreshed(settings, vpa, known.unwrap_or_default(), now)));
            }
            self.outdated.insert(Subject::Vpa(key));
        }
        for group in
            taken.chunk_by_mut(|(one, _), (other, _)| one.meta.key.namespace == other.meta.key.namespace)
        {
            let pods = self
                .shared
                .pods
                .in_namespace(&group[0].0.meta.key.namespace)
                .filter(|pod| pod.phase == PodPhase::Running);
            let matches = matches(&group.iter().map(|(_, usage)| usage).collect::<Vec<_>>(), pods);
            for ((vpa, usage), pods) in group.iter_mut().zip(matches) {
                self.vpa.usage.take_in(settings, vpa, usage, &pods, now);
            }
        }
        self.vpa.usage.by_vpa.extend(taken.into_iter().map(|(vpa, usage)| (vpa.meta.key.clone(), usage)));
    }

    /// With its target's selector, if that can be had, and any checkpoint that it has yet to load.
    fn refreshed(
        &self,
        settings: &RecommendSettings,
        vpa: &Vpa,
        mut usage: VpaUsage,
        now: Timestamp,
    ) -> VpaUsage {
        usage.selector.take_if(|(target, _)| *target != vpa.target);
        if let Some((look, _)) = self.owner_look(&vpa.target, now)
            && let OwnerLook::Found(found) = &*look
            && let Some(selector) =
                found.selector.as_ref().filter(|it| usage.selector.as_ref().is_none_or(|(_, old)| old != *it))
        {
            usage.selector = Some((vpa.target.clone(), selector.clone()));
        }
        if &*vpa.target.kind == "CronJob" {
            let is_its = |job: &Reference| {
                let look = self.owner_look(job, now).map(|(look, _)| look);
                matches!(look.as_deref(), Some(OwnerLook::Found(found)) if found.parent.as_ref() == Some(&vpa.target))
            };
            usage.jobs.retain(|job| self.vpa.usage.kills.iter().any(|kill| kill.job.as_ref() == Some(job)));
            let jobs = self.job_pods(&vpa.meta.key.namespace).filter_map(Pod::workload);
            usage.jobs.extend(jobs.filter(is_its).map(|job| job.name));
        }
        for checkpoint in self.checkpoints_of(&vpa.meta.key) {
            if let Ok(snapshot) = &checkpoint.state {
                usage
                    .aggregates
                    .entry(checkpoint.container.clone())
                    .or_insert_with(|| Aggregate::load(settings, snapshot));
            }
        }
        usage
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
        candidates
            .filter(|index| group[**index].selects(&pod.labels, pod.owned_by("Job")))
            .for_each(|index| found[*index].push(pod));
    }
    found
}

impl Usage {
    fn take_in(
        &self,
        settings: &RecommendSettings,
        vpa: &Vpa,
        usage: &mut VpaUsage,
        pods: &[&Pod],
        now: Timestamp,
    ) {
        for (name, aggregate) in &mut usage.aggregates {
            aggregate.bring_back(Terms { settings, policy: vpa.policy(name), stamp: whole_seconds(now) });
        }
        let latest = usage.aggregates.values().map(|it| after(it.changed_at, seconds(1))).max();
        let stamp = latest.unwrap_or_default().max(whole_seconds(now));
        let is_its = |kill: &&Kill| {
            kill.namespace == vpa.meta.key.namespace && usage.selects(&kill.labels, kill.job.as_ref())
        };
        let kills: Vec<_> = self.kills.iter().rev().filter(is_its).collect();
        let mut record = |name: &Name, note: &dyn Fn(&mut Aggregate, Terms<'_>)| {
            let aggregate = usage
                .aggregates
                .entry(name.clone())
                .or_insert_with(|| Aggregate::load(settings, &Snapshot::default()));
            note(aggregate, Terms { settings, policy: vpa.policy(name), stamp });
        };
        let runs = |pod: &Pod, name: &Name| {
            pod.sizing.containers.iter().any(|it| it.name == *name && it.role != Role::Init)
        };
        for pod in pods {
            // A sample from before its birth is of a predecessor.
            let is_sound = |it: &&PodUsage| {
                after(it.at, seconds(60)) >= pod.meta.created || is_future(pod.meta.created, now)
            };
            let Some(sample) = self.samples.as_ref().and_then(|all| all.get(&pod.meta.key)).filter(is_sound)
            else {
                continue;
            };
            // One from a clock that is far ahead would outweigh all history.
            let at = if sample.at < after(now, CLOCK_LEAD_MAX) { sample.at } else { now };
            for (name, used) in sample.containers.iter().filter(|(name, _)| runs(pod, name)) {
                record(name, &|aggregate, terms| aggregate.sample(&pod.meta.uid, at, *used, terms));
            }
        }
        for kill in kills {
            record(&kill.container, &|aggregate, terms| {
                aggregate.kill(&kill.pod, kill.at, kill.bytes, terms)
            });
        }
        usage.has_pods = !pods.is_empty();
        let is_gone = |name: &Name, it: &mut Aggregate| {
            let policy = vpa.policy(name);
            let count =
                policy.memory_intervals.unwrap_or(settings.memory_intervals).try_into().unwrap_or(i32::MAX);
            let memory = policy.memory_interval.unwrap_or(settings.memory_interval).saturating_mul(count);
            let last = it.span.map_or(it.changed_at, |(_, last)| last);
            usage.has_pods && after(last, memory) < now && !pods.iter().any(|pod| runs(pod, name))
        };
        usage.expired = usage.aggregates.extract_if(.., is_gone).map(|(name, _)| name).collect();
        for aggregate in usage.aggregates.values_mut() {
            aggregate.forget_windows(before(now, KILL_LIFETIME), |uid| {
                pods.iter().any(|pod| pod.meta.uid == *uid)
            });
        }
    }
}
