//! Spaces the calls to Auto Scaling and EC2 while AWS throttles them. The limit is the whole account's, so davit's
//! retries would also hold up the cluster's autoscaler and its storage driver.

use std::time::Duration;

use tokio::time::Instant;

const SPACING_MIN: Duration = Duration::from_millis(20);
const SPACING_FIRST: Duration = Duration::from_millis(125);
const SPACING_MAX: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Throttle {
    spacing: Duration,
    last_started_at: Option<Instant>,
    /// The calls that were in flight together are refused together, and count as one.
    has_widened: bool,
}

impl Throttle {
    /// Takes the turn for a call. The error is the time at which the next call may go.
    pub fn take(&mut self, now: Instant) -> Result<(), Instant> {
        if let Some(next) = self.last_started_at.map(|last| last + self.spacing).filter(|next| *next > now) {
            return Err(next);
        }
        self.last_started_at = Some(now);
        self.has_widened = false;
        Ok(())
    }

    pub fn ended(&mut self, is_throttled: bool) {
        if !is_throttled {
            let narrower = self.spacing * 4 / 5;
            self.spacing = if narrower >= SPACING_MIN { narrower } else { Duration::ZERO };
        } else if !std::mem::replace(&mut self.has_widened, true) {
            self.spacing = (self.spacing * 2).clamp(SPACING_FIRST, SPACING_MAX);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_slow_down_while_they_are_throttled_and_are_free_again_soon_after() {
        let (mut throttle, mut now) = (Throttle::default(), Instant::now());
        let mut time_for = |calls: usize, is_throttled: bool| {
            let began = now;
            for _ in 0..calls {
                while let Err(next) = throttle.take(now) {
                    now = next;
                }
                throttle.ended(is_throttled);
            }
            (now - began).as_secs()
        };
        assert_eq!([time_for(1000, false), time_for(5, true), time_for(10, true)], [0, 1, 20]);
        assert_eq!([time_for(30, false), time_for(1000, false)], [9, 0]);
    }
}
