//! Polling for a condition.

use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::{Instant, sleep, timeout_at};

/// Long enough for anything that should happen at once, on a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// [`within`] the usual [`PATIENCE`].
pub async fn eventually<T, F>(what: &str, check: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    within(PATIENCE, what, check).await
}

/// Repeats `check` until it succeeds. Past the limit, the error holds its last complaint.
pub async fn within<T, F>(limit: Duration, what: &str, mut check: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let deadline = Instant::now() + limit;
    let mut pause = Duration::from_millis(20);
    let mut last = anyhow!("the first check did not return");
    while Instant::now() < deadline {
        match timeout_at(deadline, check()).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => last = error,
            Err(_) => break,
        }
        sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(250));
    }
    Err(last.context(format!("waited {} s for {what}", limit.as_secs())))
}
