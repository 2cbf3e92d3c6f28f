//! Remembers recent Events, so that each is written, logged and counted once, however many plans repeat it.

use std::collections::{BTreeSet, VecDeque};

use davit_core::kernel::{Event, Name};

/// This is enough for every node of the largest cluster at once. A repeat past this costs one refused call.
const REMEMBERED_MAX: usize = 20_000;

#[derive(Default)]
pub struct SeenEvents {
    names: BTreeSet<Name>,
    oldest_first: VecDeque<Name>,
}

impl SeenEvents {
    /// Returns whether the Event is new.
    pub fn insert(&mut self, event: &Event) -> bool {
        let name = event.name();
        if !self.names.insert(name.clone()) {
            return false;
        }
        self.oldest_first.push_back(name);
        if self.oldest_first.len() > REMEMBERED_MAX
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.names.remove(&oldest);
        }

        true
    }
}
