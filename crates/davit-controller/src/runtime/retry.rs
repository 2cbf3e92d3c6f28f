//! When an action that is still wanted is sent again, and with what deadline.

use std::time::Duration;

use davit_core::{
    jobs::Action,
    kernel::{Outcome, Refusal},
};
use jiff::Timestamp;
use tokio::time::Instant;

use crate::runtime::{backoff::backoff, call::TIMEOUT, reply::Reply};

/// A conflict comes with a fresh read, so the first few are retried at once.
const FREE_CONFLICTS: u32 = 3;
/// The least time between two removals of one pod, which lets the watch show the first.
const REMOVAL_PAUSE: Duration = Duration::from_secs(1);

/// The ways in which an action's pauses differ from the usual ones.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RetryRule {
    Usual,
    /// The action removes a pod, so the watch gets time to show that it worked.
    Removal,
    /// The action may fail for days, for each machine of a storm, and no deadline waits for it.
    Unhurried,
    /// The action creates an object, and no fresh read frees a name that is taken.
    Creation,
}

/// The attempts so far at one action.
pub struct Retry {
    pub not_before: Instant,
    /// When the action's plan is told that there is no answer, unless one has come.
    pub answer_by: Option<Instant>,
    tries: u32,
    timeouts: u32,
}

impl Retry {
    pub fn first(action: &Action) -> Self {
        let now = Instant::now();
        let answer_by = action.patience().map(|patience| now + patience.unsigned_abs());
        Self { not_before: now, answer_by, tries: 0, timeouts: 0 }
    }

    /// The time-out is short at first, so that a lost reply costs little. It then grows to outlast a slow webhook.
    fn full_timeout(&self) -> Duration {
        TIMEOUT * (1 << self.timeouts.min(2))
    }

    /// The time-out of the next attempt. Before a deadline, it leaves time for another one.
    pub fn timeout(&self, action: &Action, now: Timestamp) -> Duration {
        let limit = time_left(action, now).map(|left| (left / 2).max(2 * REMOVAL_PAUSE));
        self.full_timeout().min(limit.unwrap_or(Duration::MAX))
    }

    /// Notes how an attempt ended, and sets the pause before the next. Returns the number of tries so far.
    pub fn note(
        &mut self,
        action: &Action,
        rule: RetryRule,
        reply: &Reply,
        now: Timestamp,
        rng: &mut fastrand::Rng,
    ) -> u32 {
        self.tries = self.tries.saturating_add(1);
        self.answer_by = None;
        self.timeouts += u32::from(reply.took + Duration::from_millis(500) >= self.full_timeout());
        let mut pause = |tries, longest| backoff(tries, Duration::from_secs(longest), rng);
        let pause = match &reply.outcome {
            Outcome::Applied if rule == RetryRule::Removal => pause(self.tries, 30).max(REMOVAL_PAUSE),
            Outcome::Unknown(_) | Outcome::Refused(..) if rule == RetryRule::Unhurried => {
                pause(self.tries, 10)
            }
            // A write that worked and is wanted again is being undone, perhaps by a mutating webhook.
            Outcome::Applied | Outcome::Refused(Refusal::Denied, _) => pause(self.tries, 30),
            Outcome::Refused(Refusal::Outdated, _) if self.tries <= FREE_CONFLICTS => Duration::ZERO,

            Outcome::Refused(Refusal::Outdated, _) if rule == RetryRule::Creation => pause(self.tries, 30),
            Outcome::Refused(Refusal::Outdated, _) => pause(self.tries - FREE_CONFLICTS, 1),
            Outcome::Refused(Refusal::Throttled, _) => pause(self.tries, 2).max(reply.retry_after),
            // A PDB's Retry-After is 10 s whatever the cause, and the view knows better.
            Outcome::Refused(Refusal::Pdb, _) | Outcome::Unknown(_) => pause(self.tries, 2),
            Outcome::Refused(Refusal::Forbidden, _) => pause(self.tries, 5),
        };
        // Not even a Retry-After may sleep through a pod's last moments.
        let limit = time_left(action, now).map(|left| (left / 8).max(REMOVAL_PAUSE));
        self.not_before = Instant::now() + pause.min(limit.unwrap_or(Duration::MAX));
        self.tries
    }
}

fn time_left(action: &Action, now: Timestamp) -> Option<Duration> {
    action.pressing_deadline()?.duration_since(now).try_into().ok()
}

#[cfg(test)]
mod tests {
    use davit_core::{
        disruption::{DisruptionAction, Grace},
        kernel::{Meta, time::seconds},
    };

    use super::*;

    #[test]
    fn no_pause_or_time_out_outlasts_a_deadline_that_presses() {
        let (now, mut rng) = (Timestamp::UNIX_EPOCH, fastrand::Rng::with_seed(0));
        let throttled = Reply {
            retry_after: Duration::from_secs(32),
            took: Duration::from_secs(20),
            ..Outcome::Refused(Refusal::Throttled, String::new()).into()
        };
        let waits = [8, -8].map(|left| {
            let grace = Grace {
                wanted: seconds(3),
                deadline: Some(now - seconds(60)),
                next_deadline: Some(now + seconds(left)),
            };
            let action = Action::Disruption(DisruptionAction::DeletePod { pod: Meta::default(), grace });
            let mut retry = Retry::first(&action);
            retry.note(&action, RetryRule::Removal, &throttled, now, &mut rng);
            let pause = retry.not_before.saturating_duration_since(Instant::now());
            (pause <= Duration::from_secs(1), retry.timeout(&action, now).as_secs())
        });
        assert_eq!(waits, [(true, 4), (false, 10)]);
    }
}
