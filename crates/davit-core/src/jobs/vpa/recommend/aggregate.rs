//! The history of one container name under one VPA.
//!
//! Upstream:
//! <https://github.com/kubernetes/autoscaler/blob/master/vertical-pod-autoscaler/pkg/recommender/model/aggregate_container_state.go>,
//! with memory windows and OOM kills in
//! <https://github.com/kubernetes/autoscaler/blob/master/vertical-pod-autoscaler/pkg/recommender/model/container.go>

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::{
    RecommendSettings,
    histogram::{Histogram, bucket, end, start},
    peaks::Peaks,
};
use crate::{
    cluster::{Amounts, PerResource, Resource},
    jobs::vpa::{
        checkpoint::{MemoryPeak, MemoryWindow, Snapshot},
        model::ContainerPolicy,
    },
    kernel::{
        Uid,
        time::{after, before, seconds, whole_seconds},
    },
};

/// How far ahead of the API server's clock a node's may be, and still date its samples. A sample that is further
/// ahead is dated now, or it would outweigh all history.
pub const CLOCK_LEAD_MAX: SignedDuration = seconds(3600);
/// The weight of every CPU sample, as upstream has it.
const CPU_WEIGHT: f64 = 0.1;
/// Bounds the size of the checkpoint's annotation. The windows with the highest peaks are kept.
const STORED_WINDOWS_MAX: usize = 500;

/// A container's histograms, and the memory windows that are still open.
#[derive(Clone, Debug)]
pub struct Aggregate {
    pub(crate) cpu: Histogram,
    pub(crate) memory: Histogram,
    /// The times of the first and the last CPU sample.
    pub span: Option<(Timestamp, Timestamp)>,
    pub(crate) samples: u64,
    /// The open window of each pod, by its UID.
    windows: BTreeMap<Uid, MemoryWindow>,
    peaks: Peaks,
    /// When anything last changed. It rises with each change.
    pub changed_at: Timestamp,
    /// When the memory histogram or the highest peak last changed.
    pub memory_changed_at: Timestamp,
}

/// What a sample or a kill is recorded under.
#[derive(Clone, Copy)]
pub struct Terms<'a> {
    /// The recommender's flags.
    pub settings: &'a RecommendSettings,
    /// The container's policy, which wins over the flags.
    pub policy: &'a ContainerPolicy,
    /// What `changed_at` becomes.
    pub stamp: Timestamp,
}

impl Terms<'_> {
    fn interval(self) -> SignedDuration {
        self.policy.memory_interval.unwrap_or(self.settings.memory_interval).max(seconds(1))
    }

    /// For how long a peak of memory is covered.
    fn peak_lifetime(self) -> SignedDuration {
        let count = self.policy.memory_intervals.map(|count| count.try_into().unwrap_or(i32::MAX));
        count.map_or(self.settings.history_length, |count| self.interval().saturating_mul(count))
    }
}

fn peak(window: &MemoryWindow) -> f64 {
    window.used.max(window.bumped) as f64
}

impl Aggregate {
    /// The history that a checkpoint holds.
    pub fn load(settings: &RecommendSettings, stored: &Snapshot) -> Self {
        let memory = Histogram::load(Resource::Memory, settings.half_life.memory, &stored.memory);
        // Upstream keeps the annotation when it rewrites the histogram. A window whose peak has gone from that would
        // keep the pod's next samples from counting.
        let peaks = stored.windows.iter().map(|(_, it)| (peak(it), it.end)).filter(|(peak, _)| *peak > 0.0);
        let lacking = memory.buckets_lacking(peaks);
        let is_counted = |(_, it): &&(Uid, MemoryWindow)| {
            peak(it) == 0.0 || !lacking.contains(&bucket(Resource::Memory, peak(it)))
        };
        Self {
            cpu: Histogram::load(Resource::Cpu, settings.half_life.cpu, &stored.cpu),
            memory,
            span: stored.span,
            samples: stored.samples,
            windows: stored.windows.iter().filter(is_counted).cloned().collect(),
            peaks: Peaks::load(&stored.peaks),
            changed_at: stored.updated_at,
            memory_changed_at: stored.updated_at,
        }
    }

    /// The history as a checkpoint. Unlike upstream's, it holds the peaks of the open windows, so that a successor's
    /// target is no lower.
    pub(crate) fn save(&self) -> Snapshot {
        let mut windows: Vec<_> = self.windows.iter().map(|(pod, window)| (pod.clone(), *window)).collect();
        windows.sort_by(|(_, one), (_, other)| peak(other).total_cmp(&peak(one)));
        windows.truncate(STORED_WINDOWS_MAX);
        let (cpu, memory, peaks) = (self.cpu.save(), self.memory.save(), self.peaks.all().to_vec());
        let Self { changed_at: updated_at, span, samples, .. } = *self;
        Snapshot { updated_at, span, samples, cpu, memory, windows, peaks }
    }

    pub(super) fn histogram(&self, resource: Resource) -> &Histogram {
        if resource == Resource::Cpu { &self.cpu } else { &self.memory }
    }

    pub(super) fn has_open_windows(&self) -> bool {
        !self.windows.is_empty()
    }

    /// The millicores that were enough for 90% of the time, and the most bytes, as far as the buckets tell.
    pub(crate) fn use_at_least(&self) -> PerResource<Option<u64>> {
        let start = |resource, share, scale: f64| {
            let histogram = self.histogram(resource);
            (!histogram.is_empty()).then(|| (histogram.percentile_start(share) * scale) as u64)
        };
        PerResource { cpu: start(Resource::Cpu, 0.9, 1000.0), memory: start(Resource::Memory, 1.0, 1.0) }
    }

    /// The start and the end of the bucket that holds the highest recent peak of memory.
    pub(super) fn memory_peak(&self) -> Option<[f64; 2]> {
        self.peaks.highest().map(|bucket| [start, end].map(|edge| edge(Resource::Memory, bucket)))
    }

    /// The time from the first sample to the last.
    pub fn length(&self) -> SignedDuration {
        self.span.map_or(SignedDuration::ZERO, |(first, last)| last.duration_since(first))
    }

    /// Whether the history is long enough to lower a request by. A few samples that lie far apart are not.
    pub fn is_enough(&self, settings: &RecommendSettings) -> bool {
        let covered = settings.sample_length().as_secs_f64() * self.samples as f64;
        self.length() >= settings.min_history && covered * 2.0 >= settings.min_history.as_secs_f64()
    }

    /// Whether there is no sample of either resource.
    pub fn is_empty(&self) -> bool {
        self.cpu.is_empty() && self.memory.is_empty()
    }

    /// Dates what lies in the future of `terms.stamp` back to it. Such a history came from a wrong clock, and would
    /// outweigh every new sample, or take it for a repeat.
    pub(crate) fn bring_back(&mut self, terms: Terms<'_>) {
        let (now, limit) = (terms.stamp, after(terms.stamp, CLOCK_LEAD_MAX));
        let lead = self.span.filter(|(_, last)| *last > limit).map(|(_, last)| last.duration_since(now));
        let lead = lead.unwrap_or_default();
        self.span = self.span.map(|(first, last)| (before(first, lead), before(last, lead)));
        // A peak is dated at the end of its window.
        let end_max = after(limit, terms.interval());
        let moved = [self.cpu.bring_back(lead, limit, now), self.memory.bring_back(lead, end_max, now)];
        self.peaks.bring_back(now, CLOCK_LEAD_MAX);
        self.windows.retain(|_, window| window.sampled.max(window.killed) <= limit);
        for window in self.windows.values_mut().filter(|window| window.end > end_max) {
            window.end = now;
        }
        if moved.contains(&true) || self.changed_at > limit {
            (self.changed_at, self.memory_changed_at) = (now, now);
        }
    }

    /// Adds one sample of a pod's container. A repeat changes nothing.
    pub fn sample(&mut self, pod: &Uid, at: Timestamp, usage: Amounts, terms: Terms<'_>) {
        let (at, window) = (whole_seconds(at), self.windows.get(pod).copied().unwrap_or_default());
        if at <= window.sampled {
            return;
        }
        self.add_cpu(at, usage.cpu.millis() as f64 / 1000.0, 1.0);
        self.samples = self.samples.saturating_add(1);
        self.add_memory(pod, at, usage.memory.in_units_of(1000), terms);
    }

    /// Adds a use of CPU that weighs as much as `count` samples.
    pub(crate) fn add_cpu(&mut self, at: Timestamp, cores: f64, count: f64) {
        self.cpu.add(cores, CPU_WEIGHT * count, at);
        self.widen(at);
    }

    fn widen(&mut self, at: Timestamp) {
        self.span = Some(self.span.map_or((at, at), |(first, last)| (first.min(at), last.max(at))));
    }

    /// Adds a use of memory. Each pod's must come in the order of their times.
    pub(crate) fn add_memory(&mut self, pod: &Uid, at: Timestamp, bytes: u64, terms: Terms<'_>) {
        self.update(pod, at, terms, |window| {
            window.sampled = window.sampled.max(at);
            window.used = window.used.max(bytes);
        });
        self.add_peak(MemoryPeak { at, bytes }, terms);
    }

    /// Has the target cover a peak that the histogram does not hold.
    pub(crate) fn add_peak(&mut self, peak: MemoryPeak, terms: Terms<'_>) {
        let old = self.peaks.highest();
        self.peaks.add(peak, terms.peak_lifetime());
        if self.peaks.highest() != old {
            self.memory_changed_at = terms.stamp;
        }
    }

    /// Adds what was sampled while this history was being fetched. A pod still has only one peak in a window.
    pub(crate) fn merge(&mut self, later: &Self, terms: Terms<'_>) {
        self.cpu.merge(&later.cpu);
        self.memory.merge(&later.memory);
        for (pod, open) in later.windows.iter().filter(|(_, open)| peak(open) > 0.0) {
            self.memory.add(peak(open), -1.0, open.end);
            self.update(pod, open.sampled.max(open.killed), terms, |own| {
                (own.used, own.bumped) = (own.used.max(open.used), own.bumped.max(open.bumped));
                (own.sampled, own.killed) = (own.sampled.max(open.sampled), own.killed.max(open.killed));
            });
        }
        later.peaks.all().iter().for_each(|peak| self.add_peak(*peak, terms));
        later.span.into_iter().flat_map(<[_; 2]>::from).for_each(|at| self.widen(at));
        self.samples = self.samples.saturating_add(later.samples);
        (self.changed_at, self.memory_changed_at) = (terms.stamp, terms.stamp);
    }

    /// Adds an OOM kill, as a peak above `had`, the bytes that were not enough. A repeat changes nothing.
    pub fn kill(&mut self, pod: &Uid, at: Timestamp, had: u64, terms: Terms<'_>) {
        let window = self.windows.get(pod).copied().unwrap_or_default();
        if at <= window.killed || after(at, terms.interval()) < window.sampled {
            return;
        }
        let ratio =
            terms.policy.oom_ratio.map_or(terms.settings.oom_ratio, |ratio| ratio.millis() as f64 / 1000.0);
        let least = terms.policy.oom_least.map_or(terms.settings.oom_least, |least| least.in_units_of(1000));
        let mut needed = 0;
        // An earlier bump is never the base of the next, or kills under `maxAllowed` would raise the target for ever.
        self.update(pod, at, terms, |window| {
            let used = had.max(window.used);
            needed = used.saturating_add(least).max((used as f64 * ratio) as u64);
            window.killed = at;
            window.bumped = window.bumped.max(needed);
        });
        self.add_peak(MemoryPeak { at, bytes: needed }, terms);
    }

    /// Moves the pod's window on to `at`, and its one sample to the peak that `raise` leaves.
    fn update(&mut self, pod: &Uid, at: Timestamp, terms: Terms<'_>, raise: impl FnOnce(&mut MemoryWindow)) {
        let window =
            self.windows.entry(pod.clone()).or_insert(MemoryWindow { end: at, ..MemoryWindow::default() });
        if at >= window.end {
            let (interval, behind) = (terms.interval().as_secs(), at.duration_since(window.end).as_secs());
            window.end = after(window.end, seconds((behind / interval + 1) * interval));
            (window.used, window.bumped) = (0, 0);
        }
        let old = peak(window);
        raise(window);
        let new = peak(window);
        self.changed_at = terms.stamp;
        if new > old && (old == 0.0 || bucket(Resource::Memory, new) != bucket(Resource::Memory, old)) {
            if old > 0.0 {
                self.memory.add(old, -1.0, window.end);
            }
            self.memory.add(new, 1.0, window.end);
            self.memory_changed_at = terms.stamp;
        }
    }

    /// Forgets the windows of pods that have gone. Their peaks stay in the histogram.
    pub(crate) fn forget_windows(&mut self, before: Timestamp, is_alive: impl Fn(&Uid) -> bool) {
        self.windows.retain(|pod, window| window.sampled.max(window.killed) >= before || is_alive(pod));
    }
}
