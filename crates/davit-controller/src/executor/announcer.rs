//! Tells each event once, however many plans repeat it.

use std::collections::{BTreeSet, VecDeque};

use davit_core::kernel::{Event, Name};

use crate::Telemetry;

/// Enough for every node of the largest cluster at once. A repeat past this costs one refused call.
const REMEMBERED_MAX: usize = 20_000;

#[derive(Default)]
pub struct Announcer {
    told: BTreeSet<Name>,
    oldest_first: VecDeque<Name>,
}

impl Announcer {
    /// Logs and counts the event if it is news, and returns whether it was.
    pub fn tell(&mut self, event: &Event, telemetry: &Telemetry) -> bool {
        let name = event.name();
        if !self.told.insert(name.clone()) {
            return false;
        }
        self.oldest_first.push_back(name);
        if self.oldest_first.len() > REMEMBERED_MAX
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.told.remove(&oldest);
        }
        telemetry.event_happened(event);
        true
    }
}
