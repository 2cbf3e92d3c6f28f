//! The exponential backoff, with jitter, that every retry uses.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(50);

/// The pause after `failures` in a row: it doubles up to `longest`, less up to a quarter so that retries spread out.
pub fn backoff(failures: u32, longest: Duration, rng: &mut fastrand::Rng) -> Duration {
    let full = FIRST.saturating_mul(1 << failures.saturating_sub(1).min(16)).min(longest);
    full.mul_f64(1.0 - rng.f64() / 4.0)
}
