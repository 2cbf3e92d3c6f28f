//! Made-up usage that depends only on a seed and the time.

use std::f64::consts::TAU;

use super::{ContainerLife, DAY, HOUR, MIB, MINUTE, Seconds, Usage};

/// A way of using CPU and memory. Every shape also has noise from minute to minute, and a drift over hours.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// It stays near its size.
    Steady,
    /// It follows the day. At night CPU falls to a quarter and memory to 70%, and no two days are equally busy.
    Daily,
    /// CPU idles, and reaches its size for a few minutes twice an hour. About twice a day, memory rises by 60% to
    /// 100% for a minute or two.
    Bursty,
    /// Memory grows by 10% to 20% of its size a day, and is freed every three to ten days.
    Leaking,
}

impl Shape {
    /// Every shape.
    pub const ALL: [Self; 4] = [Self::Steady, Self::Daily, Self::Bursty, Self::Leaking];

    /// The name in lower case, which is fit for a workload's.
    pub fn name(self) -> &'static str {
        match self {
            Self::Steady => "steady",
            Self::Daily => "daily",
            Self::Bursty => "bursty",
            Self::Leaking => "leaking",
        }
    }
}

/// Each use of chance has a stream of its own, so that none follows another.
#[derive(Clone, Copy)]
enum Stream {
    Cores,
    Bytes,
    CpuNoise,
    CpuDrift,
    MemoryNoise,
    MemoryDrift,
    Phase,
    Traffic,
    Bursts,
    Spikes,
    LeakRate,
    LeakLength,
}

/// The usage of one container at any time.
#[derive(Clone, Copy, Debug)]
pub struct Trace {
    shape: Shape,
    seed: u64,
    origin: Seconds,
    size: Usage,
}

impl Trace {
    /// A trace whose minutes and days count from `origin`, so that a seed gives the same usage on any date.
    /// The seed also picks its size: 0.2 to 2 cores, and 300 to 2,000 MiB.
    pub fn new(shape: Shape, seed: u64, origin: Seconds) -> Self {
        let trace = Self { shape, seed: mix(mix(seed) ^ shape as u64), origin, size: Usage::default() };
        let cores = trace.between(Stream::Cores, 0, 0.2, 2.0);
        trace.sized(Usage::new(cores, trace.between(Stream::Bytes, 0, 300.0, 2000.0) * MIB))
    }

    /// Sets the size that the [`Shape`] is relative to.
    pub fn sized(self, size: Usage) -> Self {
        Self { size, ..self }
    }

    /// A container that follows the trace.
    pub fn container(self, name: &str) -> ContainerLife {
        ContainerLife::new(name, move |at| self.at(at))
    }

    /// The usage at a Unix time. It changes once a minute.
    pub fn at(&self, at: Seconds) -> Usage {
        let minute = (at - self.origin).div_euclid(MINUTE);
        let age = minute * MINUTE;
        let (cpu, memory) = match self.shape {
            Shape::Steady => (1.0, 1.0),
            Shape::Daily => {
                let load = self.daylight(age);
                (0.25 + 0.75 * load, 0.7 + 0.3 * load)
            }
            Shape::Bursty => {
                let burst = self.pulse(Stream::Bursts, minute, 30, 8);
                let spike = self.pulse(Stream::Spikes, minute, 12 * 60, 2);
                (
                    burst.map_or(0.15, |height| 0.7 + 0.6 * height),
                    spike.map_or(1.0, |height| 1.6 + 0.4 * height),
                )
            }
            Shape::Leaking => (1.0, 1.0 + self.leaked(age)),
        };
        let cpu_noise =
            0.2 * self.noise(Stream::CpuNoise, minute) + 0.08 * self.drift(Stream::CpuDrift, age, 3 * HOUR);
        let memory_noise = 0.03 * self.noise(Stream::MemoryNoise, minute)
            + 0.03 * self.drift(Stream::MemoryDrift, age, 8 * HOUR);
        Usage::new(self.size.cores * cpu * (1.0 + cpu_noise), self.size.bytes * memory * (1.0 + memory_noise))
    }

    /// About 1 at the day's peak, and 0 at night.
    fn daylight(&self, age: Seconds) -> f64 {
        let turn = age as f64 / DAY as f64 + self.chance(Stream::Phase, 0);
        (0.5 - 0.5 * (TAU * turn).cos()) * (1.0 + 0.15 * self.drift(Stream::Traffic, age, DAY))
    }

    fn leaked(&self, age: Seconds) -> f64 {
        let length = (self.between(Stream::LeakLength, 0, 3.0, 10.0) * DAY as f64) as Seconds;
        self.between(Stream::LeakRate, 0, 0.1, 0.2) * age.rem_euclid(length) as f64 / DAY as f64
    }

    /// Each period of minutes has one pulse, of at most `longest` minutes. During it, this is its height, up to 1.
    fn pulse(&self, stream: Stream, minute: i64, period: i64, longest: i64) -> Option<f64> {
        let draw = 3 * minute.div_euclid(period);
        let length = 1 + (self.chance(stream, draw) * longest as f64) as i64;
        let start = (self.chance(stream, draw + 1) * (period - length) as f64) as i64;
        (start..start + length).contains(&minute.rem_euclid(period)).then(|| self.chance(stream, draw + 2))
    }

    /// Wanders between -1 and 1, and turns once in each period.
    fn drift(&self, stream: Stream, age: Seconds, period: Seconds) -> f64 {
        let (index, along) = (age.div_euclid(period), age.rem_euclid(period) as f64 / period as f64);
        2.0 * (self.chance(stream, index) * (1.0 - along) + self.chance(stream, index + 1) * along) - 1.0
    }

    /// Lies between -1 and 1, and most often near 0.
    fn noise(&self, stream: Stream, index: i64) -> f64 {
        self.chance(stream, 2 * index) - self.chance(stream, 2 * index + 1)
    }

    fn between(&self, stream: Stream, index: i64, low: f64, high: f64) -> f64 {
        low + (high - low) * self.chance(stream, index)
    }

    /// Is spread evenly from 0 up to 1.
    fn chance(&self, stream: Stream, index: i64) -> f64 {
        (mix(self.seed ^ (index << 8) as u64 ^ stream as u64) >> 11) as f64 / (1u64 << 53) as f64
    }
}

/// One step of the generator SplitMix64, which makes unrelated numbers of neighbouring ones.
fn mix(number: u64) -> u64 {
    let mut bits = number.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}
