//! When a plan must be made again.

use jiff::{SignedDuration, Timestamp};

use super::{
    key::Object,
    table::{Table, Unknown, Watched},
    time::{after, seconds},
};

/// No pod is removed on a view that is older than this.
///
/// The API server ends each watch after 10 s, which proves that it was alive, and davit gives up on one after 13 s. So
/// this allows for one stalled watch and the one that replaces it. With 20 s for the longest call, it makes the 45 s
/// that every promise is judged against: a higher value weakens them all, and a lower one stops work on one slow watch.
pub(crate) const VIEW_AGE_MAX: SignedDuration = seconds(25);

/// The wake-up of one plan. A planner has no clock of its own, so whatever it waits for must be set here.
///
/// A function that takes a `&mut Timer` may wait for something, and makes no write.
#[derive(Clone, Debug)]
pub struct Timer {
    now: Timestamp,
    /// The earliest time that was set and has yet to come.
    pub wake_at: Option<Timestamp>,
    /// The plan is made again when a watch next reports that it is current.
    pub awaits_view: bool,
}

/// A time that a [`Timer`] was set for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Alarm {
    is_due: bool,
}

impl Alarm {
    /// Whether the time has come.
    pub fn is_due(self) -> bool {
        self.is_due
    }

    /// Whether the time is still to come.
    pub fn is_pending(self) -> bool {
        !self.is_due
    }
}

impl Timer {
    /// A timer with nothing set. A caller that only wants an answer, and no wake-up, passes one and drops it.
    pub fn new(now: Timestamp) -> Self {
        Self { now, wake_at: None, awaits_view: false }
    }

    /// Has the plan made again at `time`, unless that has come already.
    pub(crate) fn set(&mut self, time: Timestamp) -> Alarm {
        let is_due = self.now >= time;
        if !is_due {
            self.wake_at = Some(self.wake_at.map_or(time, |earlier| earlier.min(time)));
        }
        Alarm { is_due }
    }

    /// Whether watches that were last current at these times can still be acted on. It wakes when that changes.
    pub(crate) fn require_recent(&mut self, watches: &[Option<Timestamp>]) -> bool {
        let oldest = watches.iter().copied().min().flatten();
        let is_recent = oldest.is_some_and(|time| self.set(after(time, VIEW_AGE_MAX)).is_pending());
        self.awaits_view |= !is_recent;
        is_recent
    }

    /// The kind's objects, if none can be missing. If some can, it wakes when a watch is next current.
    pub(crate) fn require_known<'a, T: Object>(
        &mut self,
        kind: Watched<'a, T>,
    ) -> Result<&'a Table<T>, Unknown> {
        kind.known().inspect_err(|_| self.awaits_view = true)
    }

    /// As [`Self::require_known`], for a kind whose watch must also have proved lately that it is alive.
    pub(crate) fn require_current<'a, T: Object>(
        &mut self,
        kind: Watched<'a, T>,
    ) -> Result<&'a Table<T>, Unknown> {
        let table = self.require_known(kind)?;
        if self.require_recent(&[table.current_as_of()]) {
            Ok(table)
        } else {
            Err(kind.unknown("the watch has stalled".into()))
        }
    }
}
