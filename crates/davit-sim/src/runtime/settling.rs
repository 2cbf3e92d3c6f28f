//! Promise 9: once the work is done or blocked, davit writes only its Lease.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    engine::{
        check::{Check, CheckResult, Observation, require},
        state::{Actor, State},
    },
    server::Kind,
};

/// A write that keeps being refused changes nothing, and may be tried again this often.
const RETRY_INTERVAL_MIN: Duration = Duration::from_secs(4);

/// In the end, davit changes nothing but its Lease, and is slow to retry what is refused.
pub struct ItSettles {
    quiet: Duration,
    last_change: Option<(Timestamp, String)>,
    attempts: Vec<(Timestamp, String)>,
}

impl ItSettles {
    /// A check that has seen nothing of the run yet.
    pub fn new(quiet: Duration) -> Self {
        Self { quiet, last_change: None, attempts: Vec::new() }
    }
}

impl Check for ItSettles {
    fn name(&self) -> &'static str {
        "it-settles"
    }

    fn observe(&mut self, state: &State, observation: &Observation) -> CheckResult {
        match observation {
            Observation::Changed { actor: Actor::Davit(_), change } if change.object.kind != Kind::Lease => {
                self.last_change = Some((change.at, change.object.key.clone()));
            }
            Observation::Sent { call, .. } if call.is_write() && call.kind != Kind::Lease => {
                self.attempts.push((state.now(), call.key.clone()));
            }
            _ => {}
        }
        Ok(())
    }

    fn at_rest(&self, state: &State) -> CheckResult {
        let since = state.now() - self.quiet;
        require!(state.faults_end_at <= since, "a fault has only just ended");
        if let Some((at, key)) = &self.last_change {
            require!(*at <= since, "davit keeps writing to {key}");
        }
        let recent = &self.attempts[self.attempts.partition_point(|(at, _)| *at <= since)..];
        let allowed = 1 + self.quiet.as_secs() / RETRY_INTERVAL_MIN.as_secs();
        for (_, key) in recent {
            let attempts = recent.iter().filter(|(_, other)| other == key).count();
            require!(attempts as u64 <= allowed, "davit keeps trying to write to {key}");
        }
        Ok(())
    }
}
