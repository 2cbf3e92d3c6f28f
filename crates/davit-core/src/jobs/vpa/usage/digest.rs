//! The recommender's pass: adds the latest samples and kills to each VPA's history.
//!
//! Upstream: <https://github.com/kubernetes/autoscaler/blob/master/vertical-pod-autoscaler/pkg/recommender/input/cluster_feeder.go>

use jiff::Timestamp;

use super::{KILL_LIFETIME, Kill, Usage, VpaUsage, matches};
use crate::{
    cluster::{Amounts, OwnerSnapshot, Pod, PodPhase, Role},
    jobs::{
        View,
        vpa::{
            checkpoint::{PodUsage, Snapshot},
            model::Vpa,
            recommend::{Aggregate, CLOCK_LEAD_MAX, RecommendSettings, Terms},
        },
    },
    kernel::{
        Name, Reference, Subject,
        time::{after, before, is_future, seconds, whole_seconds},
    },
};

impl View {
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
            self.vpa.usage.unseeded.remove(&key);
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
                if usage.needs_history(settings) {
                    self.vpa.usage.unseeded.insert(vpa.meta.key.clone());
                }
            }
        }
        self.vpa.usage.by_vpa.extend(taken.into_iter().map(|(vpa, usage)| (vpa.meta.key.clone(), usage)));
    }

    /// The VPA's usage with its target's selector, if that can be had, and any checkpoint that it has yet to load.
    fn refreshed(
        &self,
        settings: &RecommendSettings,
        vpa: &Vpa,
        mut usage: VpaUsage,
        now: Timestamp,
    ) -> VpaUsage {
        usage.selector.take_if(|(target, _)| *target != vpa.target);
        if let Some((look, _)) = self.owner_snapshot(&vpa.target, now)
            && let OwnerSnapshot::Found(found) = &*look
            && let Some(selector) =
                found.selector.as_ref().filter(|it| usage.selector.as_ref().is_none_or(|(_, old)| old != *it))
        {
            usage.selector = Some((vpa.target.clone(), selector.clone()));
        }
        if &*vpa.target.kind == "CronJob" {
            let is_its = |job: &Reference| {
                let look = self.owner_snapshot(job, now).map(|(look, _)| look);
                matches!(look.as_deref(), Some(OwnerSnapshot::Found(found)) if found.parent.as_ref() == Some(&vpa.target))
            };
            usage.jobs.retain(|job| self.vpa.usage.kills.iter().any(|kill| kill.job.as_ref() == Some(job)));
            let jobs = self.job_pods(&vpa.meta.key.namespace).filter_map(Pod::workload);
            usage.jobs.extend(jobs.filter(is_its).map(|job| job.name));
        }
        for checkpoint in self.checkpoints_of(&vpa.meta.key) {
            let (name, Ok(snapshot)) = (&checkpoint.container, &checkpoint.state) else { continue };
            // Another leader may have stored the history that this one was still waiting for.
            if usage.awaits_history(settings, name) || !usage.aggregates.contains_key(name) {
                let mut stored = Aggregate::load(settings, snapshot);
                if let Some(own) = usage.aggregates.get(name) {
                    let stamp = usage.next_stamp(now).max(after(stored.changed_at, seconds(1)));
                    stored.merge(own, Terms { settings, policy: vpa.policy(name), stamp });
                }
                usage.aggregates.insert(name.clone(), stored);
                usage.seeding.done.insert(name.clone());
            }
        }
        usage
    }
}

impl Usage {
    /// Adds the samples of `pods` and the VPA's kills to its histories, and drops the histories that have expired.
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
        let stamp = usage.next_stamp(now);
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
            // A sample from before the pod's creation is of an earlier pod with the same name.
            let is_sound = |it: &&PodUsage| {
                after(it.at, seconds(60)) >= pod.meta.created || is_future(pod.meta.created, now)
            };
            let Some(sample) = self.samples.as_ref().and_then(|all| all.get(&pod.meta.key)).filter(is_sound)
            else {
                continue;
            };
            // A sample from a clock that is far ahead would outweigh all history.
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
        if usage.has_pods {
            usage.running.clear();
        }
        for container in pods.iter().flat_map(|pod| &pod.sizing.containers).filter(|it| it.role != Role::Init)
        {
            let highest = usage.running.entry(container.name.clone()).or_default();
            let requests = container.before_boost().unwrap_or(container.spec).requests;
            *highest = Amounts::of(|it| highest[it].max(requests[it]));
        }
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
