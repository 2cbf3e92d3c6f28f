//! When an action that is still wanted is sent again, and with what deadline.

use std::time::Duration;

use davit_core::{
    disruption::DisruptionAction,
    jobs::Action,
    kernel::{Outcome, Refusal, RolloutStep, Step},
};
use jiff::Timestamp;
use tokio::time::Instant;

use super::perform::Reply;
use crate::{backoff::backoff, call::TIMEOUT};

/// A conflict comes with a fresh read, so the first few are retried at once.
const FREE_CONFLICTS: u32 = 3;
/// The least time between two removals of one pod, which lets the watch show the first.
const REMOVAL_PAUSE: Duration = Duration::from_secs(1);

pub struct Retry {
    pub not_before: Instant,
    /// When its plan is told that there is no answer, unless one has come.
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

    /// Short at first, so that a lost reply costs little; then longer, so that a slow webhook is outlasted.
    fn full_timeout(&self) -> Duration {
        TIMEOUT * (1 << self.timeouts.min(2))
    }

    /// Before a deadline, it leaves time for another try.
    pub fn timeout(&self, action: &Action, now: Timestamp) -> Duration {
        let limit = time_left(action, now).map(|left| (left / 2).max(2 * REMOVAL_PAUSE));
        self.full_timeout().min(limit.unwrap_or(Duration::MAX))
    }

    /// Returns the number of tries so far.
    pub fn note(&mut self, action: &Action, reply: &Reply, now: Timestamp, rng: &mut fastrand::Rng) -> u32 {
        (self.tries, self.answer_by) = (self.tries.saturating_add(1), None);
        self.timeouts += u32::from(reply.took + Duration::from_millis(500) >= self.full_timeout());
        let mut pause = |tries, longest| backoff(tries, Duration::from_secs(longest), rng);
        let pause = match &reply.outcome {
            Outcome::Applied
                if matches!(
                    action,
                    Action::Disruption(DisruptionAction::Evict { .. })
                        | Action::Disruption(DisruptionAction::DeletePod { .. })
                ) =>
            {
                pause(self.tries, 30).max(REMOVAL_PAUSE)
            }
            // It may fail for days, for each machine of a storm, and no deadline waits for it.
            Outcome::Unknown(_) | Outcome::Refused(..)
                if matches!(action, Action::Disruption(DisruptionAction::ReadPool { .. })) =>
            {
                pause(self.tries, 10)
            }
            // A write that worked and is wanted again is being undone, perhaps by a mutating webhook.
            Outcome::Applied | Outcome::Refused(Refusal::Denied, _) => pause(self.tries, 30),
            Outcome::Refused(Refusal::Outdated, _) if self.tries <= FREE_CONFLICTS => Duration::ZERO,
            // No fresh read frees a name that is taken.
            Outcome::Refused(Refusal::Outdated, _)
                if action.key().step == Step::Rollout(RolloutStep::CreateSet) =>
            {
                pause(self.tries, 30)
            }
            Outcome::Refused(Refusal::Outdated, _) => pause(self.tries - FREE_CONFLICTS, 1),
            Outcome::Refused(Refusal::Throttled, _) => pause(self.tries, 2).max(reply.retry_after),
            // A budget's Retry-After is 10 s whatever the cause, and the view knows better.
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
        disruption::Grace,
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
            retry.note(&action, &throttled, now, &mut rng);
            let pause = retry.not_before.saturating_duration_since(Instant::now());
            (pause <= Duration::from_secs(1), retry.timeout(&action, now).as_secs())
        });
        assert_eq!(waits, [(true, 4), (false, 10)]);
    }
}
