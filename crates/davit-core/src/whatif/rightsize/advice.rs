//! The advice for each container of one workload.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::apps::{App, lasting_size};
use crate::{
    cluster::{Amounts, Container, PerResource, Pod, Resource, Role, Size},
    jobs::vpa::{Aggregate, Past, PastOfWorkload, RecommendSettings, UsageSummary, Vpa, advise, recommend},
    kernel::{Name, Quantity, time::before},
};

/// Why a container is at risk, the worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Risk {
    /// It was killed for memory within the history.
    #[serde(rename = "OOMKilled")]
    OomKilled,
    /// Its peak of memory is above its request, so its node may evict it.
    MemoryOverRequest,
    /// It uses more CPU than it requests for over a tenth of the time.
    CpuOverRequest,
    /// It lacks a request for CPU or for memory.
    NoRequest,
}

/// What else a person should know of the advice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Note {
    /// The workload's history could not be read.
    Unreadable,
    /// Nothing is known of the container's use.
    NoHistory,
    /// Its history is shorter than `--min-history`.
    TooLittleHistory,
    /// Its pod has resources of its own, and davit sizes no such pod.
    PodLevelResources,
    /// Its VPA's policy or a LimitRange leaves a resource as it is.
    LeftAlone,
    /// An HPA scales the workload by CPU, and would take a new request for a change of load.
    HpaOnCpu,
    /// The same, for memory.
    HpaOnMemory,
    /// Its CPU limit would fall with the request, to below what it has used.
    CpuLimitBelowPeak,
}

/// What the advice rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Source {
    /// History from Prometheus.
    Prometheus,
    /// The checkpoint of the workload's VPA.
    Checkpoint,
    /// Only the status of that VPA.
    #[serde(rename = "VPA")]
    Vpa,
}

/// One container of one workload.
#[derive(Clone, Debug)]
pub struct ContainerAdvice {
    /// The container's name.
    pub name: Name,
    /// What it has in the newest pod.
    pub size: Size,
    /// What it should request. Zero where there is no advice.
    pub target: Amounts,
    /// What it used.
    pub used: UsageSummary,
    /// The time from the first sample to the last.
    pub history: SignedDuration,
    /// Where that came from, if there is any.
    pub source: Option<Source>,
    /// Its risks, the worst first.
    pub risks: Vec<Risk>,
    /// What else to know.
    pub notes: Vec<Note>,
    /// The millicores and bytes that the advice would free over all pods. It is negative where more is needed.
    pub freed: PerResource<i64>,
}

/// One workload, with its advice.
#[derive(Clone, Debug)]
pub struct Advised<'a> {
    /// The workload.
    pub app: App<'a>,
    /// How many pods it has or, if it has none yet, wants.
    pub pods: usize,
    /// Each container that a VPA would size.
    pub containers: Vec<ContainerAdvice>,
    /// The containers of its template that would change, each with its new size.
    pub patch: Vec<(&'a Container, Size)>,
    /// Why its history could not be read.
    pub failure: Option<String>,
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
            Some(past) => {
                Evidence { source: Source::Prometheus, pasts: past.unwrap_or_default(), vpa: self.rules() }
            }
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
        for (container, size, target) in
            self.model().into_iter().flat_map(|pod| self.resized(&evidence.vpa, pod))
        {
            let mut advice = self.judge(container, target, &evidence, since);
            advice.notes = self.notes(&advice, size, &evidence, failure.is_some());
            advice.freed = PerResource::of(|resource| self.freed(&advice, resource, pods));
            containers.push(advice);
        }
        let resized = self.template().into_iter().flat_map(|pod| self.resized(&evidence.vpa, pod));
        let patch = resized
            .map(|(container, size, _)| (container, size))
            .filter(|(it, size)| *size != it.spec)
            .collect();
        Advised { app: self, pods, containers, patch, failure }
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

    /// Each container with the size that it would get, and its target. A resource that an HPA scales by keeps its size.
    fn resized(&self, vpa: &Vpa, pod: &'a Pod) -> Vec<(&'a Container, Size, Amounts)> {
        let sizes: Vec<_> = pod.sizing.containers.iter().map(lasting_size).collect();
        let advice = advise(vpa, &self.ranges, &pod.sizing.containers, &sizes);
        let mut resized = Vec::new();
        for ((container, old), advice) in pod.sizing.containers.iter().zip(sizes).zip(advice) {
            let (mut size, mut target) = (old, Amounts::default());
            for it in Resource::ALL.into_iter().filter(|_| !pod.sizing.has_pod_resources) {
                target[it] = advice.target[it];
                if self.autoscalers[it].is_none() {
                    (size.requests[it], size.limits[it]) = (advice.size.requests[it], advice.size.limits[it]);
                }
            }
            resized.extend((container.role != Role::Init).then_some((container, size, target)));
        }
        resized
    }

    /// The container's figures and risks. Only a kill after `since` counts.
    fn judge(
        &self,
        container: &Container,
        target: Amounts,
        evidence: &Evidence,
        since: Timestamp,
    ) -> ContainerAdvice {
        let (name, size, past) =
            (container.name.clone(), lasting_size(container), evidence.pasts.get(&container.name));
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

    fn notes(&self, advice: &ContainerAdvice, new: Size, evidence: &Evidence, has_failed: bool) -> Vec<Note> {
        let has_pod_resources = self.model().is_some_and(|pod| pod.sizing.has_pod_resources);
        let is_off = evidence.vpa.policy(&advice.name).is_off;
        let has_row =
            is_off || evidence.vpa.recommendations.iter().any(|row| *row.container_name == *advice.name);
        let lacks_target = Resource::ALL.iter().any(|it| advice.target[*it] == Quantity::ZERO);
        let limit = new.limits.cpu.if_set().filter(|limit| *limit < advice.size.limits.cpu);
        holding([
            (Note::Unreadable, has_failed),
            (Note::NoHistory, !has_failed && !has_row && advice.source.is_none()),
            (Note::TooLittleHistory, !has_row && advice.source.is_some()),
            (Note::PodLevelResources, has_pod_resources),
            (Note::LeftAlone, has_row && lacks_target && !has_pod_resources),
            (Note::HpaOnCpu, self.autoscalers.cpu.is_some()),
            (Note::HpaOnMemory, self.autoscalers.memory.is_some()),
            (
                Note::CpuLimitBelowPeak,
                limit.is_some_and(|it| Some(it.in_units_of(1)) < advice.used.peak_millicores),
            ),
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
