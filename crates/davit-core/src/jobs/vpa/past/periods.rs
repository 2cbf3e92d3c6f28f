//! How a history is cut into range queries. All times here are seconds since 1970.

use jiff::{SignedDuration, Timestamp};

use crate::jobs::vpa::RecommendSettings;

/// Memory is read as the peak of each hour, so no step can miss a peak.
pub const MEMORY_STEP: i64 = 3600;
/// Prometheus refuses a range of more than 11,000 points.
const POINTS_MAX: i64 = 10_000;
/// Thanos and Mimir limit the length of a query, and a longer one would name more pods that have gone.
const LENGTH_MAX: i64 = 7 * 24 * 3600;
/// CPU that is older than this many half-lives has an eighth of the weight, and is read at [`OLD_STEP`].
const RECENT_HALF_LIVES: i64 = 3;
const OLD_STEP: i64 = 7 * 60;

/// The time after `from`, up to and with `to`. Both are whole hours.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Period {
    /// When it begins.
    pub from: i64,
    /// When it ends. The last one ends within the next hour.
    pub to: i64,
    /// The time between two samples of CPU.
    pub cpu_step: i64,
}

/// The times at which one range query is evaluated.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Steps {
    /// The first time.
    pub start: i64,
    /// The last time.
    pub end: i64,
    /// The time between two.
    pub step: i64,
}

impl Period {
    /// The whole history up to `now`, oldest first. Samples of recent CPU are at most `resolution` apart.
    pub fn all(settings: &RecommendSettings, resolution: SignedDuration, now: Timestamp) -> Vec<Self> {
        let hour_of = |second: i64| second.div_euclid(MEMORY_STEP) * MEMORY_STEP;
        let (now, step) = (now.as_second(), out_of_step(resolution.as_secs().max(1)));
        let (mut from, end) = (hour_of(now - settings.history_length.as_secs()), hour_of(now) + MEMORY_STEP);
        let recent = hour_of(now - settings.half_life.cpu.as_secs() * RECENT_HALF_LIVES);
        let mut periods = Vec::new();
        while from < end {
            let (cpu_step, limit) = if from < recent { (step.max(OLD_STEP), recent) } else { (step, end) };
            let to = limit.min(from + hour_of(LENGTH_MAX.min(cpu_step * POINTS_MAX)));
            periods.push(Self { from, to, cpu_step });
            from = to;
        }
        periods
    }

    /// The multiples of `step` in the period, up to `latest`. A query frontend would move any other times.
    pub fn steps(self, step: i64, latest: i64) -> Option<Steps> {
        let (start, end) =
            ((self.from.div_euclid(step) + 1) * step, self.to.min(latest).div_euclid(step) * step);
        (start <= end).then_some(Steps { start, end, step })
    }
}

/// The longest step within `most` that does not keep meeting a job which runs every few minutes, or on the hour.
fn out_of_step(most: i64) -> i64 {
    let is_fit = |minutes: &i64| [2, 3, 5].iter().all(|factor| minutes % factor != 0);
    (1..=most / 60).rev().find(is_fit).map_or(most, |minutes| minutes * 60)
}

impl Steps {
    /// How many times there are.
    pub fn count(self) -> usize {
        ((self.end - self.start) / self.step + 1).try_into().unwrap_or(0)
    }

    /// The earlier and the later half, unless this is an hour or less.
    pub fn halves(self) -> Option<[Self; 2]> {
        let middle = self.start + (self.end - self.start) / self.step / 2 * self.step;
        let halves = [Self { end: middle, ..self }, Self { start: middle + self.step, ..self }];
        (self.end - self.start >= MEMORY_STEP).then_some(halves)
    }
}
