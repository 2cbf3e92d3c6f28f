//! Calls to Prometheus that are tried again, and that keep to its limits on load.

use std::{
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use serde::de::DeserializeOwned;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, sleep_until, timeout},
};

use crate::prometheus::{
    Client,
    failure::{Failure, Remedy},
    reply,
};

/// A fifth of Prometheus' default `--query.max-concurrency`, which leaves room for its rules and dashboards.
pub const CALLS_IN_FLIGHT: usize = 4;
/// With [`CALLS_IN_FLIGHT`], this bounds the memory that replies take. A query with a longer one is split.
const REPLY_MIB_MAX: usize = 8;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const PAUSE_MAX: Duration = Duration::from_secs(60);
/// How often a call is repeated after an error, and after a 429.
const RETRIES_MAX: u32 = 2;
const WAITS_MAX: u32 = 7;
/// After this many calls in a row have used up their attempts, each gets only one, so that a run against a server
/// that has gone ends soon.
const FAILURES_TO_HURRY: u32 = 8;

pub struct Caller {
    client: Client,
    /// How long one call may take.
    pub limit: Duration,
    slots: Semaphore,
    /// A 429 pauses every call, and not only the one that got it.
    paused_until: Mutex<Instant>,
    failures_in_a_row: AtomicU32,
}

impl Caller {
    pub fn new(client: Client, limit: Duration) -> Self {
        let (slots, paused_until) = (Semaphore::new(CALLS_IN_FLIGHT), Mutex::new(Instant::now()));
        Self { client, limit, slots, paused_until, failures_in_a_row: AtomicU32::new(0) }
    }

    /// The data of a whole answer. One that may be incomplete is a failure, since what is missing may be the peak.
    pub async fn get<T: DeserializeOwned>(
        &self,
        endpoint: &str,
        parameters: &[(&str, &str)],
    ) -> Result<T, Failure> {
        let _slot = self.slots.acquire().await;
        let paused_until = || self.paused_until.lock().unwrap_or_else(PoisonError::into_inner);
        let mut attempts = 0;
        loop {
            let resumes_at = *paused_until();
            if resumes_at > Instant::now() {
                sleep_until(resumes_at).await;
            }
            let failure = match self.get_once(endpoint, parameters).await {
                Ok(data) => {
                    self.failures_in_a_row.store(0, Relaxed);
                    return Ok(data);
                }
                Err(failure) => failure,
            };
            let (pause, is_patient) =
                (FIRST_PAUSE * (1 << attempts), self.failures_in_a_row.load(Relaxed) < FAILURES_TO_HURRY);
            match failure.remedy {
                Remedy::Wait(asked) if is_patient && attempts < WAITS_MAX => {
                    let until = Instant::now() + asked.unwrap_or_default().max(pause).min(PAUSE_MAX);
                    let mut paused_until = paused_until();
                    *paused_until = until.max(*paused_until);
                }
                Remedy::Retry if is_patient && attempts < RETRIES_MAX => sleep(pause).await,
                Remedy::Wait(_) | Remedy::Retry => {
                    self.failures_in_a_row.fetch_add(1, Relaxed);
                    return Err(failure);
                }
                Remedy::AskLess | Remedy::AskLessSlowly | Remedy::None => return Err(failure),
            }
            attempts += 1;
        }
    }

    async fn get_once<T: DeserializeOwned>(
        &self,
        endpoint: &str,
        parameters: &[(&str, &str)],
    ) -> Result<T, Failure> {
        let late = |_| {
            let seconds = self.limit.as_secs();
            Failure::new(
                Remedy::AskLessSlowly,
                format!("Prometheus did not answer within {seconds} s (--prometheus-query-timeout)"),
            )
        };
        let response = timeout(self.limit, self.client.get(endpoint, parameters, REPLY_MIB_MAX))
            .await
            .map_err(late)??;
        let whole = reply::open(&response).and_then(|(data, doubt)| doubt.map_or(Ok(data), Err));
        whole.map_err(|failure| Failure::new(failure.remedy, self.client.redacted(&failure.message)))
    }
}
