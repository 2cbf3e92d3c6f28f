//! When an action that is still wanted is sent again, and with what deadline.

use std::time::Duration;

use davit_core::history::{Outcome, Refusal};
use tokio::time::Instant;

use super::perform::Reply;
use crate::{backoff::backoff, call::TIMEOUT};

/// A conflict comes with a fresh read, so the first few are retried at once.
const FREE_CONFLICTS: u32 = 3;

pub struct Retry {
    pub not_before: Instant,
    tries: u32,
    timeouts: u32,
}

impl Retry {
    pub fn first() -> Self {
        Self { not_before: Instant::now(), tries: 0, timeouts: 0 }
    }

    /// Short at first, so that a lost reply costs little; then longer, so that a slow webhook is outlasted.
    pub fn timeout(&self) -> Duration {
        TIMEOUT * (1 << self.timeouts.min(2))
    }

    /// Returns the number of tries so far.
    pub fn note(&mut self, reply: &Reply, rng: &mut fastrand::Rng) -> u32 {
        self.tries = self.tries.saturating_add(1);
        self.timeouts += u32::from(reply.took + Duration::from_millis(500) >= self.timeout());
        let mut pause = |tries, longest| backoff(tries, Duration::from_secs(longest), rng);
        let pause = match &reply.outcome {
            // A write that worked and is wanted again is being undone, perhaps by a mutating webhook.
            Outcome::Applied | Outcome::Refused(Refusal::Denied, _) => pause(self.tries, 30),
            Outcome::Refused(Refusal::Outdated, _) if self.tries <= FREE_CONFLICTS => Duration::ZERO,
            Outcome::Refused(Refusal::Outdated, _) => pause(self.tries - FREE_CONFLICTS, 1),
            Outcome::Refused(Refusal::Throttled, _) => pause(self.tries, 2).max(reply.retry_after),
            // A budget's Retry-After is 10 s whatever the cause, and the view knows better.
            Outcome::Refused(Refusal::Budget, _) | Outcome::Unknown(_) => pause(self.tries, 2),
            Outcome::Refused(Refusal::Forbidden, _) => pause(self.tries, 5),
        };
        self.not_before = Instant::now() + pause;
        self.tries
    }
}
