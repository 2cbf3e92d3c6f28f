//! The advice for each container of one workload.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::{
    Advised, ContainerAdvice, Note, Risk, Source,
    apps::{App, lasting_size},
};
use crate::{
    cluster::{Amounts, Container, PerResource, Pod, Resource, Role, Size},
    jobs::vpa::{
        Aggregate, Past, PastOfWorkload, RecommendSettings, Terms, UsageSummary, Vpa, advise, recommend,
    },
    kernel::{Name, Quantity, time::before},
};

/// What one container has, and would get.
struct Change<'a> {
    container: &'a Container,
    old: Size,
    /// The container's spec, with the advice applied.
    new: Size,
    target: Amounts,
    keeps_cpu_limit: bool,
}

/// What is known of each container's use, and the VPA's status as far as it is to be believed.
struct Evidence {
    source: Source,
    pasts: BTreeMap<Name, Past>,
    vpa: Vpa,
}

impl<'a> App<'a> {
    /// The advice from what Prometheus had or, with `None`, from the workload's VPA and its checkpoints.
    pub fn advised(
        self,
        settings: &RecommendSettings,
        past: Option<PastOfWorkload>,
        now: Timestamp,
    ) -> Advised<'a> {
        let failure = past.as_ref().and_then(|past| past.as_ref().err().cloned());
        let mut evidence = match past {
            Some(past) => self.read_evidence(settings, past.unwrap_or_default(), now),
            None => self.stored_evidence(settings, now),
        };
        let aggregates =
            evidence.pasts.iter().map(|(name, past)| (name.clone(), past.aggregate.clone())).collect();
        let mut rows = recommend(settings, &evidence.vpa, &aggregates);
        rows.retain(|row| aggregates.get(&*row.container_name).is_some_and(|it| it.is_enough(settings)));
        evidence.vpa.recommendations.retain(|row| !aggregates.contains_key(&*row.container_name));
        evidence.vpa.recommendations.extend(rows);

        let wanted = self.manifest.map_or(0, |it| it.replicas as usize);
        let pods = Some(self.active_pods().count()).filter(|count| *count > 0).unwrap_or(wanted);
        let since = before(now, settings.history_length);
        let mut containers = Vec::new();
        let changes = |pod: Option<&'a Pod>| pod.map(|pod| self.changes(&evidence, pod)).unwrap_or_default();
        for change in changes(self.model()).iter().filter(|it| it.container.role != Role::Init) {
            let mut advice = self.judge(change, &evidence, since);
            advice.notes = self.notes(&advice, change.keeps_cpu_limit, &evidence, failure.is_some());
            advice.freed = PerResource::of(|resource| self.freed(&advice, resource, pods));
            containers.push(advice);
        }
        let patch = changes(self.template()).iter().map(|it| (it.container, it.new)).collect();
        Advised { app: self, pods, containers, patch, failure }
    }

    /// A recommender may have seen a kill that Prometheus has no record of, so its peaks count too.
    fn read_evidence(
        &self,
        settings: &RecommendSettings,
        mut pasts: BTreeMap<Name, Past>,
        now: Timestamp,
    ) -> Evidence {
        let vpa = self.rules();
        for checkpoint in &self.checkpoints {
            let Some((past, stored)) =
                pasts.get_mut(&checkpoint.container).zip(checkpoint.state.as_ref().ok())
            else {
                continue;
            };
            let terms = Terms { settings, policy: vpa.policy(&checkpoint.container), stamp: now };
            stored
                .peaks
                .iter()
                .filter(|peak| peak.at <= now)
                .for_each(|peak| past.aggregate.add_peak(*peak, terms));
        }
        Evidence { source: Source::Prometheus, pasts, vpa }
    }

    fn stored_evidence(&self, settings: &RecommendSettings, now: Timestamp) -> Evidence {
        let mut pasts = BTreeMap::new();
        for checkpoint in &self.checkpoints {
            let Ok(snapshot) = &checkpoint.state else { continue };
            let aggregate = Aggregate::load(settings, snapshot);
            let PerResource { cpu: usual_millicores, memory: peak_bytes } = aggregate.use_at_least();
            let summary = UsageSummary { usual_millicores, peak_bytes, ..UsageSummary::default() };
            pasts.insert(checkpoint.container.clone(), Past { aggregate, summary });
        }
        // A recommender shows a target from its first minute on.
        let is_ripe = |vpa: &&Vpa| {
            vpa.lack_of_history().is_none() && vpa.meta.created <= before(now, settings.min_history)
        };
        let recommendations =
            self.vpa.filter(is_ripe).map(|vpa| vpa.recommendations.clone()).unwrap_or_default();
        Evidence { source: Source::Checkpoint, pasts, vpa: Vpa { recommendations, ..self.rules() } }
    }

    /// The change to each of the pod's containers. A resource that an HPA scales by keeps its size.
    fn changes(&self, evidence: &Evidence, pod: &'a Pod) -> Vec<Change<'a>> {
        let sizes = self.sizes(pod);
        let advice = advise(&evidence.vpa, &self.ranges, &pod.sizing.containers, &sizes);
        let mut changes = Vec::new();
        for ((container, old), advice) in pod.sizing.containers.iter().zip(sizes).zip(advice) {
            let target = if pod.sizing.has_pod_resources { Amounts::default() } else { advice.target };
            let mut new = lasting_size(container);
            for it in Resource::ALL
                .into_iter()
                .filter(|it| target[*it].if_set().is_some() && self.autoscalers[*it].is_none())
            {
                (new.requests[it], new.limits[it]) = (advice.size.requests[it], advice.size.limits[it]);
            }
            let peak = evidence.pasts.get(&container.name).and_then(|past| past.summary.peak_millicores);
            let keeps_cpu_limit = new
                .limits
                .cpu
                .if_set()
                .is_some_and(|it| it < old.limits.cpu && Some(it.in_units_of(1)) < peak);
            if keeps_cpu_limit {
                new.limits.cpu = lasting_size(container).limits.cpu;
            }
            changes.push(Change { container, old, new, target, keeps_cpu_limit });
        }
        changes
    }

    /// The container's figures and risks. Only a kill after `since` counts.
    fn judge(&self, change: &Change<'_>, evidence: &Evidence, since: Timestamp) -> ContainerAdvice {
        let Change { container, old: size, target, .. } = *change;
        let (name, past) = (container.name.clone(), evidence.pasts.get(&container.name));
        let mut used = past.map(|past| past.summary.clone()).unwrap_or_default();
        let kills = self.containers_named(&name).filter_map(|(_, it)| Some(it.killed()?.1));
        used.killed_at = kills.chain(used.killed_at).filter(|at| *at > since).max();
        let request = |it: Resource| size.requests[it].if_set().map(|request| request.in_units_of(it.unit()));
        let is_over =
            |it, used: Option<u64>| request(it).zip(used).is_some_and(|(request, used)| used > request);
        let has_pod_resources = self.model().is_some_and(|pod| pod.sizing.has_pod_resources);
        let risks = [
            (Risk::OomKilled, used.killed_at.is_some()),
            (Risk::MemoryOverRequest, is_over(Resource::Memory, used.peak_bytes)),
            (Risk::CpuOverRequest, is_over(Resource::Cpu, used.usual_millicores)),
            (Risk::NoRequest, !has_pod_resources && Resource::ALL.map(request).contains(&None)),
        ];
        ContainerAdvice {
            name,
            size,
            target,
            used,
            history: past.map_or(SignedDuration::ZERO, |past| past.aggregate.length()),
            source: past.map(|_| evidence.source).or((target != Amounts::default()).then_some(Source::Vpa)),
            risks: holding(risks),
            notes: Vec::new(),
            freed: PerResource::default(),
        }
    }

    fn notes(
        &self,
        advice: &ContainerAdvice,
        keeps_cpu_limit: bool,
        evidence: &Evidence,
        has_failed: bool,
    ) -> Vec<Note> {
        let has_pod_resources = self.model().is_some_and(|pod| pod.sizing.has_pod_resources);
        let row = evidence.vpa.recommendations.iter().find(|row| *row.container_name == *advice.name);
        let has_row = row.is_some() || evidence.vpa.policy(&advice.name).is_off;
        let lacks_target = Resource::ALL
            .into_iter()
            .any(|it| advice.target[it] == Quantity::ZERO && self.autoscalers[it].is_none());
        // A request that stops a step short of its limit, to keep the pod's QoS class, is not worth a note.
        let is_capped = |it: Resource| {
            advice.target[it]
                .if_set()
                .zip(row)
                .is_some_and(|(target, row)| target.millis() * 20 < row.uncapped_target[it].millis() * 19)
        };
        holding([
            (Note::Unreadable, has_failed),
            (Note::NoHistory, !has_failed && !has_row && advice.source.is_none()),
            (Note::TooLittleHistory, !has_row && advice.source.is_some()),
            (Note::PodLevelResources, has_pod_resources),
            (Note::LeftAlone, has_row && lacks_target && !has_pod_resources),
            (Note::Capped, Resource::ALL.into_iter().any(is_capped)),
            (Note::HpaOnCpu, self.autoscalers.cpu.is_some()),
            (Note::HpaOnMemory, self.autoscalers.memory.is_some()),
            (Note::CpuLimitKept, keeps_cpu_limit),
        ])
    }

    fn containers_named(&self, name: &Name) -> impl Iterator<Item = (&'a Pod, &'a Container)> {
        let all = self.pods.iter().flat_map(|pod| pod.sizing.containers.iter().map(|it| (*pod, it)));
        all.filter(move |(_, it)| it.name == *name)
    }

    /// Each pod counts with its own request, since a rollout or a resize may be under way.
    fn freed(&self, advice: &ContainerAdvice, resource: Resource, pods: usize) -> i64 {
        let Some(target) = advice.target[resource].if_set().filter(|_| self.autoscalers[resource].is_none())
        else {
            return 0;
        };
        let excess = |size: Size| (size.requests[resource].millis() - target.millis()) / resource.unit();
        let active = self.containers_named(&advice.name).filter(|(pod, _)| pod.is_active());
        let sum = active.map(|(_, it)| excess(lasting_size(it))).reduce(|sum, more| sum + more);
        sum.unwrap_or(excess(advice.size) * pods as i128).clamp(-i128::from(i64::MAX), i64::MAX.into()) as i64
    }
}

fn holding<T>(all: impl IntoIterator<Item = (T, bool)>) -> Vec<T> {
    all.into_iter().filter_map(|(item, holds)| holds.then_some(item)).collect()
}
