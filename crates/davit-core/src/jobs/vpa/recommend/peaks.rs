//! The highest use of memory in the last days.
//!
//! The histogram halves a peak's weight each day, so after four days its target lies below a peak that comes once a
//! week. A container is killed for that, where it would only be slowed for CPU. Upstream has nothing like this.

use jiff::{SignedDuration, Timestamp};

use super::histogram::bucket;
use crate::{
    cluster::Resource,
    jobs::vpa::checkpoint::MemoryPeak,
    kernel::time::{after, before},
};

/// The peaks that are, or will become, the highest. Each is in a lower bucket than the one before it, and is later.
#[derive(Clone, Debug, Default)]
pub(super) struct Peaks(Vec<MemoryPeak>);

fn level(peak: &MemoryPeak) -> u8 {
    bucket(Resource::Memory, peak.bytes as f64)
}

impl Peaks {
    /// Stored peaks may have been edited, so they are put in order again.
    pub fn load(stored: &[MemoryPeak]) -> Self {
        let mut peaks = Self::default();
        stored.iter().for_each(|peak| peaks.insert(*peak));
        peaks
    }

    pub fn all(&self) -> &[MemoryPeak] {
        &self.0
    }

    /// The bucket of the highest peak.
    pub fn highest(&self) -> Option<u8> {
        self.0.first().map(level)
    }

    /// Adds a peak, and forgets those that are `lifetime` older. Nothing is forgotten while no sample comes.
    pub fn add(&mut self, peak: MemoryPeak, lifetime: SignedDuration) {
        self.insert(peak);
        let latest = self.0.last().map_or(peak.at, |last| last.at);
        self.0.retain(|it| it.at >= before(latest, lifetime));
    }

    fn insert(&mut self, peak: MemoryPeak) {
        let own = level(&peak);
        if self.0.iter().any(|it| it.at >= peak.at && level(it) >= own) {
            return;
        }
        self.0.retain(|it| it.at > peak.at || level(it) > own);
        self.0.insert(self.0.partition_point(|it| it.at < peak.at), peak);
    }

    /// Dates the peaks that are more than `lead` ahead back to `now`, or they would never be forgotten.
    pub fn bring_back(&mut self, now: Timestamp, lead: SignedDuration) {
        if self.0.last().is_some_and(|last| last.at > after(now, lead)) {
            let past: Vec<_> = self.0.iter().map(|it| MemoryPeak { at: it.at.min(now), ..*it }).collect();
            *self = Self::load(&past);
        }
    }
}
