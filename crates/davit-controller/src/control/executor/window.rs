//! How many calls may be in flight. There is no fixed rate: the window shrinks when the server pushes back.

use std::time::Duration;

use davit_core::kernel::Lane;
use tokio::time::Instant;

/// Each call in flight is a TLS connection, of about 50 KiB.
const SIZE_MAX: f64 = 64.0;
/// An agent has one node to drain, and is on every node, so memory counts for more than speed.
const AGENT_SIZE_MAX: f64 = 8.0;
const SIZE_MIN: f64 = 2.0;
/// The window does not grow this soon after a refusal, since the server answers frequent ones with ever longer waits.
const CAUTION: Duration = Duration::from_secs(3);
/// While fences are going up, evictions trickle: they would slow the fences, and send pods to nodes about to get one.
const FENCING_QUIET: Duration = Duration::from_millis(100);
/// The evictions that may be in flight however full the window is, so that drains never stop.
const TRICKLE: usize = 2;
/// The room for evictions at a pod's delete time, however far the window has shrunk. With less, one slow call would
/// keep other pods from their eviction, and they would be deleted instead.
const AT_DEADLINE_MIN: usize = 8;
/// While a fence waits out a refusal, the lower lanes start a call only this often, or they would take its seat.
const DRIP: Duration = Duration::from_millis(200);
/// What a throttled call may wait beyond the time that it is told.
const RETRY_SLACK: Duration = Duration::from_millis(500);

/// The calls to the API server that are in flight in each lane, and the limit on them.
pub struct Window {
    size: f64,
    size_max: f64,
    urgent: usize,
    deleting: usize,
    at_deadline: usize,
    draining: usize,
    reporting: usize,
    refused_at: Option<Instant>,
    quiet_until: Option<Instant>,
    throttled_until: Option<Instant>,
    dripped_at: Option<Instant>,
}

impl Window {
    pub fn new(is_agent: bool) -> Self {
        let size = if is_agent { AGENT_SIZE_MAX } else { SIZE_MAX };
        Self {
            size,
            size_max: size,
            urgent: 0,
            deleting: 0,
            at_deadline: 0,
            draining: 0,
            reporting: 0,
            refused_at: None,
            quiet_until: None,
            throttled_until: None,
            dripped_at: None,
        }
    }

    pub fn size(&self) -> usize {
        self.size as usize
    }

    /// Calls that hang in one lane never take a higher lane's room, and a busy lane never quite shuts out a lower one.
    pub fn has_room(&self, lane: Lane, now: Instant) -> bool {
        let size = if self.quiet_until(now).is_some() { 0 } else { self.size() };
        match lane {
            Lane::Urgent => self.urgent < self.size(),
            Lane::Delete => self.deleting < self.size(),
            // A pod is deleted if its eviction waits too long, so one slow call must not keep the others from theirs.
            Lane::Deadline => self.at_deadline < self.size().max(AT_DEADLINE_MIN),
            _ if self.next_drip(now).is_some() => false,
            Lane::Drain(_) => self.draining < TRICKLE || self.urgent + self.draining < size,
            Lane::Report => self.reporting == 0 || self.urgent + self.draining + self.reporting < size,
        }
    }

    /// When the lower lanes get more room, if they are giving way now.
    pub fn eases_at(&self, now: Instant) -> Option<Instant> {
        self.next_drip(now).or(self.quiet_until(now))
    }

    fn quiet_until(&self, now: Instant) -> Option<Instant> {
        self.quiet_until.filter(|until| self.urgent > 0 && *until > now)
    }

    fn next_drip(&self, now: Instant) -> Option<Instant> {
        self.throttled_until.min(self.dripped_at.map(|time| time + DRIP)).filter(|time| *time > now)
    }

    pub fn started(&mut self, lane: Lane, now: Instant) {
        *self.in_flight(lane) += 1;
        if lane == Lane::Urgent {
            self.quiet_until = Some(now + FENCING_QUIET);
        } else {
            self.dripped_at = Some(now);
        }
    }

    /// Notes the end of a call. `retry_after` is `Some` only if the server throttled it.
    pub fn ended(&mut self, lane: Lane, retry_after: Option<Duration>, now: Instant) {
        *self.in_flight(lane) -= 1;
        if lane == Lane::Urgent {
            self.throttled_until =
                self.throttled_until.max(retry_after.map(|pause| now + pause + RETRY_SLACK));
        }
        let was_just_refused = self.refused_at.is_some_and(|time| now < time + CAUTION);
        // One refusal may be chance. After more, what the server has not refused is what it has room for.
        let size = match (retry_after, was_just_refused) {
            (None, true) => self.size,
            (None, false) => self.size + 1.0 / self.size,
            (Some(_), false) => self.size / 2.0,
            (Some(_), true) => self.size.min(
                (self.urgent + self.deleting + self.at_deadline + self.draining + self.reporting) as f64,
            ),
        };
        self.size = size.clamp(SIZE_MIN, self.size_max);
        if retry_after.is_some() {
            self.refused_at = Some(now);
        }
    }

    fn in_flight(&mut self, lane: Lane) -> &mut usize {
        match lane {
            Lane::Urgent => &mut self.urgent,
            Lane::Delete => &mut self.deleting,
            Lane::Deadline => &mut self.at_deadline,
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
    fn hung_evictions_leave_room_for_those_at_delete_time_and_those_for_deletes() {
        let (mut window, now) = (Window::new(true), Instant::now());
        assert_eq!([DRAIN, Lane::Deadline, Lane::Delete].map(|lane| fill(&mut window, lane, now)), [8, 8, 8]);
    }

    #[test]
    fn evictions_trickle_behind_a_fence_but_not_behind_one_that_hangs() {
        let (mut window, now) = (Window::new(false), Instant::now());
        window.started(Lane::Urgent, now);
        assert_eq!(fill(&mut window, DRAIN, now), 2);
        assert_eq!(fill(&mut window, DRAIN, now + FENCING_QUIET), 61);
    }

    #[test]
    fn evictions_do_not_take_the_seats_that_a_throttled_fence_waits_for() {
        let (mut window, now) = (Window::new(false), Instant::now());
        window.started(Lane::Urgent, now);
        window.ended(Lane::Urgent, Some(Duration::from_secs(1)), now);
        let mut started_at = |millis| fill(&mut window, DRAIN, now + Duration::from_millis(millis));
        assert_eq!([0, 100, 200, 1400, 1500].map(&mut started_at), [1, 0, 1, 1, 29]);
    }

    #[test]
    fn one_refusal_halves_the_window_a_burst_shrinks_it_to_what_got_in_and_success_restores_it() {
        let (mut window, now) = (Window::new(false), Instant::now());
        fill(&mut window, DRAIN, now);
        let mut refuse = |count| {
            for _ in 0..count {
                window.ended(DRAIN, Some(Duration::ZERO), now);
            }
            window.size()
        };
        assert_eq!([refuse(1), refuse(58)], [32, 5]);
        let mut succeed = |time| {
            for _ in 0..2500 {
                window.started(DRAIN, time);
                window.ended(DRAIN, None, time);
            }
            window.size()
        };
        assert_eq!([succeed(now), succeed(now + CAUTION)], [5, 64]);
    }
}
