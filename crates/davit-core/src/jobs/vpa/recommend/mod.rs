//! From a container's history to its recommendation, with the Vertical Pod Autoscaler's arithmetic.
//!
//! `histogram.rs` holds the samples of one resource, `peaks.rs` the recent peaks of memory, and `aggregate.rs` the
//! whole history of one container.
//!
//! Upstream:
//! <https://github.com/kubernetes/autoscaler/blob/master/vertical-pod-autoscaler/pkg/recommender/logic/recommender.go>
//! and
//! <https://github.com/kubernetes/autoscaler/blob/master/vertical-pod-autoscaler/pkg/recommender/logic/estimator.go>

mod aggregate;
mod histogram;
mod peaks;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use aggregate::{Aggregate, CLOCK_LEAD_MAX, Terms};
pub use histogram::LAST_BUCKET;
use jiff::SignedDuration;

use super::model::{Recommendation, Vpa};
use crate::{
    cluster::{Amounts, PerResource, Resource},
    kernel::{Name, Quantity, time::seconds},
};

/// The highest amount that is recommended, in millicores or bytes. It is upstream's `MaxResourceAmount`:
/// <https://github.com/kubernetes/autoscaler/blob/master/vertical-pod-autoscaler/pkg/recommender/model/types.go>
const AMOUNT_MAX: f64 = 1e14;
/// The recommender of a VPA that names none.
const DEFAULT_RECOMMENDER: &str = "default";

/// The settings of `--recommend`. The flags keep the names of upstream's recommender:
/// <https://github.com/kubernetes/autoscaler/blob/master/vertical-pod-autoscaler/pkg/recommender/config/config.go>
#[derive(Clone, Debug, PartialEq)]
pub struct RecommendSettings {
    /// The name by which a VPA asks for this recommender.
    pub name: Name,
    /// How often usage is read.
    pub interval: SignedDuration,
    /// The share that is added to each estimate, for safety.
    pub margin: f64,
    /// The percentiles of usage that give the lower bound, the target and the upper bound.
    pub percentiles: PerResource<[f64; 3]>,
    /// How much history makes one unit of confidence. The bounds narrow as confidence grows.
    pub confidence_interval: PerResource<SignedDuration>,
    /// The time in which a sample loses half of its weight.
    pub half_life: PerResource<SignedDuration>,
    /// The least that is recommended for a whole pod, in millicores and bytes. Its containers share it.
    pub pod_least: PerResource<f64>,
    /// Recommendations are rounded up to a multiple of this, in millicores and bytes.
    pub rounding: PerResource<u64>,
    /// The most that is recommended for a container whose policy has no maximum, or zero for no limit.
    pub max: Amounts,
    /// Whether CPU is rounded up to whole cores, for the containers whose VPA asks for that.
    pub rounds_to_cores: bool,
    /// The length of a memory window, to which each container adds one peak.
    pub memory_interval: SignedDuration,
    /// For how many memory windows a container that no pod has is remembered.
    pub memory_intervals: u32,
    /// What the memory of an OOM-killed container is multiplied by, to estimate what it needed.
    pub oom_ratio: f64,
    /// The least that such an estimate adds, in bytes.
    pub oom_least: u64,
    /// How much history is read from Prometheus, and for how long a peak of memory is covered.
    pub history_length: SignedDuration,
    /// Whether a memory target covers the highest peak of that time. If not, the arithmetic is upstream's alone.
    pub covers_peaks: bool,
    /// How much history a container needs before any request is lowered.
    pub min_history: SignedDuration,
    /// Whether a container that has no checkpoint gets its history from Prometheus.
    pub seeds: bool,
}

impl Default for RecommendSettings {
    fn default() -> Self {
        let day = seconds(24 * 3600);
        Self {
            name: DEFAULT_RECOMMENDER.into(),
            interval: seconds(60),
            margin: 0.15,
            percentiles: PerResource::of(|_| [0.5, 0.9, 0.95]),
            confidence_interval: PerResource::of(|_| day),
            half_life: PerResource::of(|_| day),
            pod_least: PerResource { cpu: 25.0, memory: 262_144_000.0 },
            rounding: PerResource::of(|_| 1),
            max: Amounts::default(),
            rounds_to_cores: false,
            memory_interval: day,
            memory_intervals: 8,
            oom_ratio: 1.2,
            oom_least: 100 << 20,
            history_length: day * 8,
            covers_peaks: true,
            min_history: day,
            seeds: false,
        }
    }
}

impl RecommendSettings {
    /// Whether the VPA is valid, and asks for this recommender.
    pub fn serves(&self, vpa: &Vpa) -> bool {
        let is_default = vpa.recommenders.is_empty() && &*self.name == DEFAULT_RECOMMENDER;
        vpa.error.is_none() && (is_default || vpa.recommenders.contains(&self.name))
    }

    /// The time that one counted sample stands for. Upstream's checkpoints count one a minute.
    pub(crate) fn sample_length(&self) -> SignedDuration {
        self.interval.max(seconds(60))
    }
}

/// The recommendation for each container that has a history, in the order of their names.
pub fn recommend(
    settings: &RecommendSettings,
    vpa: &Vpa,
    aggregates: &BTreeMap<Name, Aggregate>,
) -> Vec<Recommendation> {
    let counted = || aggregates.iter().filter(|(name, it)| !it.is_empty() && !vpa.policy(name).is_off);
    let share = 1.0 / counted().count() as f64;
    let one = |(name, aggregate): (&Name, &Aggregate)| {
        let policy = vpa.policy(name);
        let mut it = Recommendation { container_name: name.to_string(), ..Recommendation::default() };
        let shown = vpa.recommendations.iter().find(|it| *it.container_name == **name);
        for resource in Resource::ALL.into_iter().filter(|it| policy.controls[*it]) {
            let is_whole =
                resource == Resource::Cpu && settings.rounds_to_cores && vpa.whole_cores.contains(name);
            let rounded = |units: u64| {
                let units = units
                    .max(amount(settings.pod_least[resource] * share))
                    .next_multiple_of(settings.rounding[resource].max(1));
                Quantity::from_millis(
                    i128::from(units.next_multiple_of(if is_whole { 1000 } else { 1 })) * resource.unit(),
                )
            };
            // With no samples, the floor would be all that is left, and that is far too little for most containers.
            let computed = Some(aggregate).filter(|it| !it.histogram(resource).is_empty());
            let computed = computed.map(|it| estimate(settings, it, resource).map(rounded));
            let shown = shown.filter(|it| it.target[resource].if_set().is_some()).map(|it| {
                let uncapped = it.uncapped_target[resource].if_set().unwrap_or(it.target[resource]);
                [it.lower_bound[resource], uncapped, it.upper_bound[resource]]
            });
            // Upstream's checkpoints leave out the last day's peaks, so only a pod's own sample may lower its target.
            let is_blind = resource == Resource::Memory && !aggregate.has_open_windows();
            let shown = shown.filter(|shown| computed.is_none_or(|it| is_blind && it[1] < shown[1]));
            let Some([lower, target, upper]) = shown.or(computed) else { continue };
            let max = policy.max[resource].if_set().or(settings.max[resource].if_set());
            let cap = |value: Quantity| max.into_iter().fold(value.max(policy.min[resource]), Quantity::min);
            (it.lower_bound[resource], it.target[resource], it.upper_bound[resource]) =
                (cap(lower), cap(target), cap(upper));
            it.uncapped_target[resource] = target;
        }
        it
    };
    counted().map(one).collect()
}

/// The value as a whole amount. NaN, which is no usage times no confidence, comes to 0.
fn amount(value: f64) -> u64 {
    value.clamp(0.0, AMOUNT_MAX) as u64
}

/// The lower bound, the target and the upper bound, before any floor.
fn estimate(settings: &RecommendSettings, aggregate: &Aggregate, resource: Resource) -> [u64; 3] {
    let histogram = aggregate.histogram(resource);
    let scale = if resource == Resource::Cpu { 1000.0 } else { 1.0 };
    let peak = aggregate.memory_peak().filter(|_| resource == Resource::Memory && settings.covers_peaks);
    let [reached, peak] = peak.unwrap_or_default();
    let [lower, target, upper] = settings.percentiles[resource].map(|share| histogram.percentile(share));
    let [lower, target, upper] = [lower, target.max(peak), upper.max(peak)].map(|used| {
        let bare = amount(used * scale);
        (bare + amount(bare as f64 * settings.margin)) as f64
    });
    let (interval, span) =
        (settings.confidence_interval[resource].as_secs_f64(), aggregate.length().as_secs_f64());
    // A request below what the container has needed makes its pod due, without the 12 hours' wait.
    let lower = lower.max(reached);
    let confidence = (span / interval).min(aggregate.samples as f64 / (interval / 60.0));
    let doubt = 1.0 + 0.001 / confidence;
    [lower * (1.0 / (doubt * doubt)), target, upper * (1.0 + 1.0 / confidence)].map(amount)
}
