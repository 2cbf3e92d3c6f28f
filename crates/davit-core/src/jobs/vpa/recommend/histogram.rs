//! A histogram whose buckets grow by 5%, and whose samples lose half their weight in each half-life.
//!
//! The order of each operation is the Vertical Pod Autoscaler's, since that decides the last byte.
//!
//! Upstream:
//! <https://github.com/kubernetes/autoscaler/blob/master/vertical-pod-autoscaler/pkg/recommender/util/histogram.go>
//! and
//! <https://github.com/kubernetes/autoscaler/blob/master/vertical-pod-autoscaler/pkg/recommender/util/decaying_histogram.go>.
//! The buckets are set in
//! <https://github.com/kubernetes/autoscaler/blob/master/vertical-pod-autoscaler/pkg/recommender/model/aggregations_config.go>.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use crate::{cluster::Resource, jobs::vpa::checkpoint::StoredHistogram};

/// The number of the highest bucket. Checkpoints are stored by bucket, so it must stay as upstream has it.
pub const LAST_BUCKET: u8 = 175;
/// How much larger each bucket is than the one before.
const RATIO: f64 = 1.05;
/// A bucket that weighs less than this is empty.
const EPSILON: f64 = 1e-4;
/// Weights are kept relative to a reference time, which moves before they could overflow.
const HALF_LIVES_MAX: i64 = 100;
/// The year 1, from which Go rounds times.
const ORIGIN: i64 = -62_135_596_800;
/// The weight that a checkpoint gives its heaviest bucket.
const HEAVIEST: f64 = 10_000.0;

/// The size of the first bucket, in cores or bytes.
fn first_size(resource: Resource) -> f64 {
    if resource == Resource::Cpu { 0.01 } else { 1e7 }
}

pub(super) fn bucket(resource: Resource, value: f64) -> u8 {
    let first = first_size(resource);
    if value < first {
        0
    } else {
        (((value * (RATIO - 1.0) / first + 1.0).ln() / RATIO.ln()) as u8).min(LAST_BUCKET)
    }
}

/// Where the bucket ends.
pub(super) fn end(resource: Resource, bucket: u8) -> f64 {
    start(resource, (bucket + 1).min(LAST_BUCKET))
}

/// Where the bucket starts. The power is taken by squaring, as Go's is, since a C library's differs by a byte.
pub(super) fn start(resource: Resource, bucket: u8) -> f64 {
    let (mut power, mut square) = (1.0, RATIO);
    for bit in 0..8 {
        power *= if bucket >> bit & 1 == 1 { square } else { 1.0 };
        square *= square;
    }
    first_size(resource) * (power - 1.0) / (RATIO - 1.0)
}

#[derive(Clone, Debug)]
pub struct Histogram {
    resource: Resource,
    /// The half-life in seconds. The reference time is in seconds too.
    half_life: i64,
    reference: i64,
    /// The bucket of the first weight. Only those from the lowest to the highest that were ever used are kept, since
    /// most never are.
    first: u8,
    weights: Vec<f64>,
    total: f64,
}

impl Histogram {
    pub fn load(resource: Resource, half_life: SignedDuration, stored: &StoredHistogram) -> Self {
        let reference = stored.reference.map_or(ORIGIN, Timestamp::as_second);
        let mut loaded = Self {
            resource,
            half_life: half_life.as_secs().max(1),
            reference,
            first: 0,
            weights: Vec::new(),
            total: 0.0,
        };
        let sum: f64 = stored.weights.iter().map(|(_, weight)| f64::from(*weight)).sum();
        if sum > 0.0 {
            for (bucket, weight) in &stored.weights {
                *loaded.weight(*bucket) += f64::from(*weight) * (stored.total / sum);
            }
            loaded.total = stored.total;
        }
        loaded
    }

    pub(crate) fn save(&self) -> StoredHistogram {
        let scale = HEAVIEST / self.weights.iter().copied().fold(EPSILON, f64::max);
        let weights = self
            .live()
            .map(|(bucket, weight)| (bucket, (weight * scale + 0.5) as u32))
            .filter(|(_, it)| *it > 0);
        let reference =
            if self.reference == ORIGIN { None } else { Timestamp::from_second(self.reference).ok() };
        StoredHistogram { reference, total: self.total, weights: weights.collect() }
    }

    fn weight(&mut self, bucket: u8) -> &mut f64 {
        if self.weights.is_empty() {
            self.first = bucket;
        }
        if bucket < self.first {
            self.weights.splice(..0, (bucket..self.first).map(|_| 0.0));
            self.first = bucket;
        }
        let index = usize::from(bucket - self.first);
        self.weights.resize(self.weights.len().max(index + 1), 0.0);
        &mut self.weights[index]
    }

    /// The buckets from the lowest to the highest that weighs anything, with their weights.
    fn live(&self) -> impl Iterator<Item = (u8, f64)> {
        let end = self.weights.iter().rposition(|weight| *weight >= EPSILON).map_or(0, |last| last + 1);
        (self.first..=LAST_BUCKET)
            .zip(self.weights[..end].iter().copied())
            .skip_while(|(_, weight)| *weight < EPSILON)
    }

    pub fn is_empty(&self) -> bool {
        self.live().next().is_none()
    }

    /// Makes every sample older by `lead`, or as old as `now` if no sample up to `latest` could have set the
    /// reference time. Returns whether anything changed.
    pub fn bring_back(&mut self, lead: SignedDuration, latest: Timestamp, now: Timestamp) -> bool {
        let old = self.reference;
        self.reference = (old - lead.as_secs()).max(ORIGIN);
        if self.reference > latest.as_second() + self.half_life {
            self.reference = now.as_second();
        }
        self.reference != old
    }

    /// Adds a sample. A negative weight takes one out again.
    pub fn add(&mut self, value: f64, weight: f64, time: Timestamp) {
        self.add_to(bucket(self.resource, value), weight, time.as_second());
    }

    /// Adds all of another histogram's samples.
    pub fn merge(&mut self, other: &Self) {
        for (bucket, weight) in other.live() {
            self.add_to(bucket, weight, other.reference);
        }
    }

    fn add_to(&mut self, bucket: u8, weight: f64, second: i64) {
        let half_life = self.half_life;
        if second > self.reference + HALF_LIVES_MAX * half_life {
            let moved = ORIGIN + (second - ORIGIN + half_life / 2) / half_life * half_life;
            let factor = ((self.reference - moved) as f64 / half_life as f64).round().exp2();
            for weight in &mut self.weights {
                *weight *= factor;
            }
            self.total *= factor;
            self.reference = moved;
        }
        let weight = weight * ((second - self.reference) as f64 / half_life as f64).exp2();
        let add =
            |sum: &mut f64| *sum = if weight < 0.0 && *sum + weight < EPSILON { 0.0 } else { *sum + weight };
        add(self.weight(bucket));
        add(&mut self.total);
    }

    /// The buckets that weigh less than these samples alone would make them, each with a weight of 1.
    pub(super) fn buckets_lacking(&self, samples: impl Iterator<Item = (f64, Timestamp)>) -> Vec<u8> {
        let mut needed = BTreeMap::<u8, f64>::new();
        for (value, time) in samples {
            *needed.entry(bucket(self.resource, value)).or_default() +=
                ((time.as_second() - self.reference) as f64 / self.half_life as f64).exp2();
        }
        let held: BTreeMap<_, _> = self.live().collect();
        // Each save rounds the weights to a 10,000th of the heaviest.
        let rounding = self.total / HEAVIEST;
        let lacks = |(bucket, needed): &(u8, f64)| {
            held.get(bucket).is_none_or(|held| held + rounding < needed * 0.99)
        };
        needed.into_iter().filter(lacks).map(|(bucket, _)| bucket).collect()
    }

    /// The end of the bucket in which this share of the weight is reached.
    pub fn percentile(&self, share: f64) -> f64 {
        self.bucket_reaching(share).map_or(0.0, |bucket| end(self.resource, bucket))
    }

    /// The start of the same bucket.
    pub fn percentile_start(&self, share: f64) -> f64 {
        self.bucket_reaching(share).map_or(0.0, |bucket| start(self.resource, bucket))
    }

    fn bucket_reaching(&self, share: f64) -> Option<u8> {
        let (mut sum, mut found) = (0.0, None);
        for (bucket, weight) in self.live() {
            sum += weight;
            found = Some(bucket);
            if sum >= share * self.total {
                break;
            }
        }
        found
    }
}
