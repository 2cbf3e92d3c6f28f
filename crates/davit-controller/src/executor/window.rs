//! How many calls may be in flight. There is no fixed rate: the window shrinks when the server pushes back.

use std::time::Duration;

use davit_core::action::Lane;
use tokio::time::Instant;

/// Each call in flight is a TLS connection, of about 50 KiB.
const SIZE_MAX: f64 = 64.0;
/// An agent has one node to drain, and is on every node, so memory counts for more than speed.
const AGENT_SIZE_MAX: f64 = 8.0;
const SIZE_MIN: f64 = 2.0;
/// The refusals of one burst count as one.
const SHRINK_INTERVAL: Duration = Duration::from_secs(1);
/// While fences are going up, evictions trickle: they would slow the fences, and send pods to nodes about to get one.
const FENCING_QUIET: Duration = Duration::from_millis(100);
const TRICKLE: usize = 2;

pub struct Window {
    size: f64,
    size_max: f64,
    urgent: usize,
    draining: usize,
    reporting: usize,
    shrunk_at: Option<Instant>,
    quiet_until: Option<Instant>,
}

impl Window {
    pub fn new(is_agent: bool) -> Self {
        let size = if is_agent { AGENT_SIZE_MAX } else { SIZE_MAX };
        Self {
            size,
            size_max: size,
            urgent: 0,
            draining: 0,
            reporting: 0,
            shrunk_at: None,
            quiet_until: None,
        }
    }

    pub fn size(&self) -> usize {
        self.size as usize
    }

    /// Calls that hang in one lane never take a higher lane's room, and a busy lane never quite starves a lower one.
    pub fn has_room(&self, lane: Lane, now: Instant) -> bool {
        let size = if self.eases_at(now).is_some() { 0 } else { self.size() };
        match lane {
            Lane::Urgent => self.urgent < self.size(),
            Lane::Drain(_) => self.draining < TRICKLE || self.urgent + self.draining < size,
            Lane::Report => self.reporting == 0 || self.urgent + self.draining + self.reporting < size,
        }
    }

    /// When the lower lanes get their room back, if they are giving way now.
    pub fn eases_at(&self, now: Instant) -> Option<Instant> {
        self.quiet_until.filter(|until| self.urgent > 0 && *until > now)
    }

    pub fn started(&mut self, lane: Lane, now: Instant) {
        *self.in_flight(lane) += 1;
        if lane == Lane::Urgent {
            self.quiet_until = Some(now + FENCING_QUIET);
        }
    }

    pub fn ended(&mut self, lane: Lane, was_throttled: bool, now: Instant) {
        *self.in_flight(lane) -= 1;
        if !was_throttled {
            self.size = (self.size + 1.0 / self.size).min(self.size_max);
        } else if self.shrunk_at.is_none_or(|time| now >= time + SHRINK_INTERVAL) {
            (self.size, self.shrunk_at) = ((self.size / 2.0).max(SIZE_MIN), Some(now));
        }
    }

    fn in_flight(&mut self, lane: Lane) -> &mut usize {
        match lane {
            Lane::Urgent => &mut self.urgent,
            Lane::Drain(_) => &mut self.draining,
            Lane::Report => &mut self.reporting,
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    const DRAIN: Lane = Lane::Drain(Timestamp::MAX);

    fn fill(window: &mut Window, lane: Lane, now: Instant) -> usize {
        let mut count = 0;
        while window.has_room(lane, now) {
            window.started(lane, now);
            count += 1;
        }
        count
    }

    #[test]
    fn hung_evictions_leave_fences_their_whole_window_and_status_a_slot() {
        let (mut window, now) = (Window::new(false), Instant::now());
        assert_eq!([DRAIN, Lane::Urgent, Lane::Report].map(|lane| fill(&mut window, lane, now)), [64, 64, 1]);
    }

    #[test]
    fn evictions_trickle_behind_a_fence_but_not_behind_one_that_hangs() {
        let (mut window, now) = (Window::new(false), Instant::now());
        window.started(Lane::Urgent, now);
        assert_eq!(fill(&mut window, DRAIN, now), 2);
        assert_eq!(fill(&mut window, DRAIN, now + FENCING_QUIET), 61);
    }

    #[test]
    fn a_burst_of_throttling_halves_the_window_once_and_success_restores_it() {
        let (mut window, now) = (Window::new(false), Instant::now());
        let mut calls = |count, was_throttled| {
            for _ in 0..count {
                window.started(DRAIN, now);
                window.ended(DRAIN, was_throttled, now);
            }
            window.size()
        };
        assert_eq!([calls(10, true), calls(2000, false)], [32, 64]);
    }
}
