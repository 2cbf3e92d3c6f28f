//! Feeds one workload's series to the recommender's histories, as if it had sampled them itself.

use std::{collections::BTreeMap, ops::Range};

use super::{
    HistoryRequest, MEMORY_STEP, Past, PastKill, Steps, at_second, kills::reconciled, summary::Tally,
};
use crate::{
    cluster::{PerResource, Size},
    jobs::vpa::{
        checkpoint::{MemoryPeak, Snapshot},
        recommend::{Aggregate, RecommendSettings, Terms},
    },
    kernel::{Name, Uid},
};

/// For how long a query goes on returning the last rate of a series that has ended, with a scrape a minute.
const ECHO_SECONDS: i64 = 4 * 60;
/// No container uses this many cores. Such a rate comes from a counter that jumped.
const CORES_MAX: f64 = 10_000.0;

/// One series of one container of one pod.
#[derive(Clone, Debug, Default)]
pub struct Series {
    /// The pod's name.
    pub pod: Name,
    /// The container's name.
    pub container: Name,
    /// The second and the value of each point, in order.
    pub points: Vec<(i64, f64)>,
}

/// One container's history so far.
struct Progress {
    aggregate: Aggregate,
    tally: Tally,
    /// The container's size now.
    size: Size,
    /// How many seconds the samples stand for, over all pods.
    covered: PerResource<i64>,
    memory_span: Option<(i64, i64)>,
}

/// One workload's history while it is being read. Each pod's memory must come in the order of time.
pub struct Replay<'a> {
    settings: &'a RecommendSettings,
    request: &'a HistoryRequest,
    /// From the start of the history until now.
    range: Range<i64>,
    containers: BTreeMap<Name, Progress>,
    /// The kills that wait for the memory of their hour, by pod and container, with the latest first.
    kills: BTreeMap<(Name, Name), Vec<PastKill>>,
}

impl<'a> Replay<'a> {
    /// `recorded` are the kills that kube-state-metrics saw. Those of the request are added to them.
    pub fn new(
        settings: &'a RecommendSettings,
        request: &'a HistoryRequest,
        recorded: Vec<PastKill>,
        range: Range<i64>,
    ) -> Self {
        let mut kills = BTreeMap::<_, Vec<_>>::new();
        for kill in reconciled(&request.kills, recorded, &range) {
            kills.entry((kill.pod.clone(), kill.container.clone())).or_default().push(kill);
        }
        Self { settings, request, range, containers: BTreeMap::new(), kills }
    }

    fn terms(&self, container: &str) -> Terms<'a> {
        let (settings, policy) = (self.settings, self.request.vpa.policy(container));
        Terms { settings, policy, stamp: at_second(self.range.end) }
    }

    fn uid(&self, pod: &Name) -> Uid {
        self.request.pods.get(pod).cloned().unwrap_or_else(|| pod.clone().into())
    }

    fn progress(&mut self, container: &Name) -> Option<&mut Progress> {
        let wanted = &self.request.containers;
        let new = || Progress {
            aggregate: Aggregate::load(self.settings, &Snapshot::default()),
            tally: Tally::new(self.range.clone()),
            size: self.request.sizes.get(container).copied().unwrap_or_default(),
            covered: PerResource::default(),
            memory_span: None,
        };
        (wanted.is_empty() || wanted.contains(container))
            .then(|| self.containers.entry(container.clone()).or_insert_with(new))
    }

    /// Adds one query's rates of CPU, in cores. It must hold every series that its pods have at these steps.
    ///
    /// A container has several series if two scrapers read it, or it was restarted. At each step only the first
    /// counts, since a sum would double the use, and a mean or a maximum would change its bursts.
    pub fn add_cpu(&mut self, steps: Steps, all: &[Series]) {
        let count = steps.step as f64 / self.settings.interval.as_secs_f64();
        let mut taken = BTreeMap::new();
        for series in all {
            let Some(progress) = self.progress(&series.container) else { continue };
            let taken =
                taken.entry((&series.pod, &series.container)).or_insert_with(|| vec![false; steps.count()]);
            for (second, cores) in without_echoes(&series.points, steps) {
                let place = usize::try_from(second.saturating_sub(steps.start).div_euclid(steps.step))
                    .unwrap_or(usize::MAX);
                let Some(is_taken) = taken.get_mut(place).filter(|it| !**it) else { continue };
                if (0.0..CORES_MAX).contains(cores) {
                    *is_taken = true;
                    progress.aggregate.add_cpu(at_second(*second), *cores, count);
                    progress.tally.add_cpu(*second, *cores, steps.step);
                    progress.covered.cpu += steps.step;
                }
            }
        }
    }

    /// Adds the peak of each hour, in bytes, for one container of one pod.
    pub fn add_memory(&mut self, series: &Series) {
        let (terms, uid, range) = (self.terms(&series.container), self.uid(&series.pod), self.range.clone());
        let key = (series.pod.clone(), series.container.clone());
        let mut kills = self.kills.remove(&key).unwrap_or_default();
        let Some(progress) = self.progress(&series.container) else { return };
        for (second, bytes) in series.points.iter().filter(|(_, bytes)| bytes.is_finite() && *bytes > 0.0) {
            let (second, bytes) = ((*second).clamp(range.start, range.end), *bytes as u64);
            progress.aggregate.add_memory(&uid, at_second(second), bytes, terms);
            progress.tally.add_memory(second, bytes);
            progress.covered.memory += MEMORY_STEP;
            let (first, last) = progress.memory_span.unwrap_or((second, second));
            progress.memory_span = Some((first.min(second - MEMORY_STEP), last.max(second)));
            while let Some(kill) = kills.pop_if(|kill| kill.at.as_second() <= second) {
                progress.add_kill(&uid, &kill, terms);
            }
        }
        if !kills.is_empty() {
            self.kills.insert(key, kills);
        }
    }

    /// Ends a period: adds its kills that no sample followed, and forgets the pods that had gone by then.
    pub fn close(&mut self, second: i64) {
        let due: Vec<_> = self
            .kills
            .values_mut()
            .flat_map(|kills| kills.extract_if(.., |kill| kill.at.as_second() <= second).collect::<Vec<_>>())
            .collect();
        for kill in due.iter().rev() {
            let (terms, uid) = (self.terms(&kill.container), self.uid(&kill.pod));
            if let Some(progress) = self.progress(&kill.container) {
                progress.add_kill(&uid, kill, terms);
            }
        }
        let gone_by = at_second(second.min(self.range.end) - MEMORY_STEP);
        for progress in self.containers.values_mut() {
            progress.aggregate.forget_windows(gone_by, |uid| self.request.pods.values().any(|it| it == uid));
        }
    }

    /// The past of each container that has any.
    pub fn finish(mut self) -> BTreeMap<Name, Past> {
        self.close(self.range.end);
        self.containers.into_iter().map(|(name, progress)| (name, progress.finish(self.settings))).collect()
    }
}

impl Progress {
    fn add_kill(&mut self, pod: &Uid, kill: &PastKill, terms: Terms<'_>) {
        self.aggregate.kill(pod, kill.at, kill.had(self.size), terms);
        // With no record of the size that failed, no smaller one than today's is safe. This peak gives that size as
        // the target, from just inside its bucket, so that it does not creep up with each reading.
        if kill.request == 0 {
            let bytes =
                self.size.requests.memory.in_units_of(1000) as f64 * 0.99 / (1.0 + terms.settings.margin);
            self.aggregate.add_peak(MemoryPeak { at: kill.at, bytes: bytes as u64 }, terms);
        }
        self.tally.add_kill(kill.at);
    }

    /// A history is as long as the shorter of its two halves. Otherwise a week of CPU would vouch for an hour of memory.
    fn finish(mut self, settings: &RecommendSettings) -> Past {
        let spans = self.aggregate.span.zip(self.memory_span);
        let shared =
            spans.map(|((first, last), (from, to))| (first.max(at_second(from)), last.min(at_second(to))));
        self.aggregate.span = shared.filter(|(first, last)| first <= last);
        let covered = self.covered.cpu.min(self.covered.memory);
        self.aggregate.samples = (covered / settings.sample_length().as_secs()).unsigned_abs();
        if self.aggregate.span.is_none() {
            self.aggregate = Aggregate::load(settings, &Snapshot::default());
        }
        Past { aggregate: self.aggregate, summary: self.tally.finish() }
    }
}

/// The points, less those that only repeat the last rate before a gap or the end of the series. They would give the
/// last moments of a short Job most of its weight.
fn without_echoes(points: &[(i64, f64)], steps: Steps) -> impl Iterator<Item = &(i64, f64)> {
    points.chunk_by(move |one, next| next.0.saturating_sub(one.0) <= steps.step).flat_map(move |run| {
        let (end, last) = run[run.len() - 1];
        let is_echo = |pair: &&[(i64, f64)]| {
            end < steps.end && pair[0].1 == last && end.saturating_sub(pair[0].0) <= ECHO_SECONDS
        };
        &run[..run.len() - run.windows(2).rev().take_while(is_echo).count()]
    })
}
