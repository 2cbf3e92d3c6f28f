//! The cluster-wide rate limit on disruptions for a resize: a token bucket, kept as the time at which it is full.

use std::time::Duration;

use davit_core::{
    jobs::vpa::ResizeSettings,
    kernel::{ResizeStep, Step},
};
use tokio::time::Instant;

const INTERVAL_MAX: Duration = Duration::from_secs(24 * 3600);

pub struct RateLimit {
    interval: Duration,
    /// What the burst allows beyond one.
    credit: Duration,
    full_at: Instant,
}

impl RateLimit {
    /// The step that is limited. It is the write that grants pods their turns to be disrupted.
    pub const STEP: Step = Step::Resize(ResizeStep::NoteTurns);

    pub fn new(settings: Option<&ResizeSettings>, now: Instant) -> Self {
        let (rate, burst) = settings.map_or((0.0, 1), |it| (it.rate, it.burst));
        let interval = if rate > 0.0 {
            Duration::try_from_secs_f64(rate.recip()).unwrap_or(INTERVAL_MAX)
        } else {
            Duration::ZERO
        };
        let interval = interval.min(INTERVAL_MAX);
        Self { interval, credit: interval.saturating_mul(burst.saturating_sub(1)), full_at: now }
    }

    /// Takes a token, or says when there will be one.
    pub fn take(&mut self, now: Instant) -> Result<(), Instant> {
        let owed = self.full_at.saturating_duration_since(now);
        if owed > self.credit {
            return Err(now + (owed - self.credit));
        }
        self.full_at = now + owed + self.interval;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_goes_at_once_and_the_rest_at_the_rate() {
        let now = Instant::now();
        let limit = |rate, burst| {
            RateLimit::new(Some(&ResizeSettings { rate, burst, ..ResizeSettings::default() }), now)
        };
        let (mut slow, mut free, later) = (limit(0.5, 2), limit(0.0, 1), now + Duration::from_secs(2));
        assert_eq!([now, now, now, later].map(|time| slow.take(time)), [Ok(()), Ok(()), Err(later), Ok(())]);
        assert!(slow.take(later).is_err() && (0..100).all(|_| free.take(now).is_ok()));
    }
}
