//! Asks Prometheus for the history of the containers that have no checkpoint.

use std::{collections::BTreeMap, future::pending, time::Duration};

use davit_api::reply::one_line;
use davit_core::{
    jobs::{
        View,
        vpa::{HistoryRequest, PastOfWorkload, RecommendSettings},
    },
    kernel::Key,
};
use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};

use crate::Environment;

/// How many VPAs share one look-up of their namespace's pods. With more, the first would wait longer for the last.
const BATCH_MAX: usize = 50;
/// The first pause after a failure. It doubles, up to ten of the recommender's intervals for one workload, and up to
/// one for all of Prometheus.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const INTERVALS_MAX: u32 = 10;

/// Whatever has the containers' past use.
pub trait UsageHistory: Send + Sync {
    /// The past of each workload up to `now`, in the order of the requests, which are of one namespace. The error is
    /// for a failure that is no one workload's. It holds no secret.
    ///
    /// The future must end by itself, and must leave the caller's thread free.
    fn read(
        &self,
        requests: Vec<HistoryRequest>,
        now: Timestamp,
    ) -> BoxFuture<'_, Result<Vec<PastOfWorkload>, String>>;
}

/// Some requests, and what came of them.
pub(crate) struct Histories(Vec<HistoryRequest>, Result<Vec<PastOfWorkload>, String>);

/// When to try again, and the pause before that.
type Retry = (Instant, Duration);

pub struct HistoryPoll<'a> {
    env: &'a Environment,
    settings: Option<&'a RecommendSettings>,
    poll: Option<BoxFuture<'a, Histories>>,
    /// No poll starts before this. The pause is zero while Prometheus answers.
    next: Retry,
    /// The VPAs that have failed. They wait, so that they never keep the others from their turn.
    retries: BTreeMap<Key, Retry>,
}

fn later((_, pause): Retry, longest: Duration) -> Retry {
    let pause = (pause * 2).max(FIRST_PAUSE).min(longest);
    (Instant::now() + pause, pause)
}

impl<'a> HistoryPoll<'a> {
    pub fn start(env: &'a Environment, settings: Option<&'a RecommendSettings>) -> Self {
        Self { env, settings, poll: None, next: (Instant::now(), Duration::ZERO), retries: BTreeMap::new() }
    }

    /// Waits for the next answer, and is safe to cancel.
    pub async fn next(&mut self, view: &View) -> Histories {
        let (Some(settings), Some(source)) = (self.settings, &self.env.usage_history) else {
            return pending().await;
        };
        loop {
            if let Some(poll) = &mut self.poll {
                let histories = poll.await;
                self.poll = None;
                return histories;
            }
            if view.usage().unseeded().is_empty() {
                return pending().await;
            }
            sleep_until(self.next.0).await;
            let requests = view.history_requests(settings, &self.due(view));
            if requests.is_empty() {
                self.next.0 = Instant::now() + FIRST_PAUSE;
            } else {
                let answer = source.read(requests.clone(), self.env.clock.now());
                self.poll = Some(answer.map(|answer| Histories(requests, answer)).boxed());
            }
        }
    }

    /// Some VPAs of the namespace whose turn it is. One that has never failed goes first.
    fn due<'v>(&mut self, view: &'v View) -> Vec<&'v Key> {
        let (unseeded, now) = (view.usage().unseeded(), Instant::now());
        self.retries.retain(|key, _| unseeded.contains(key));
        let due_at = |key: &Key| self.retries.get(key).map(|(time, _)| *time);
        let due = || unseeded.iter().filter(|key| due_at(key) <= Some(now));
        let Some(first) = due().min_by_key(|key| due_at(key)) else { return Vec::new() };
        due().filter(|key| key.namespace == first.namespace).take(BATCH_MAX).collect()
    }

    /// Puts an answer into the view.
    pub fn receive(&mut self, Histories(requests, answer): Histories, view: &mut View) {
        let Some(settings) = self.settings else { return };
        let (interval, metrics) = (settings.interval.unsigned_abs(), &self.env.telemetry.metrics.recommend);
        let was_failing = !self.next.1.is_zero();
        view.note_history_failure(answer.as_ref().err().map(|why| one_line(why)));
        let answers = match answer {
            Ok(answers) => answers,
            Err(error) => {
                if !was_failing {
                    tracing::warn!(
                        error,
                        "Cannot read history from Prometheus; nothing that waits for it is lowered."
                    );
                }
                self.next = later(self.next, interval);
                // The cause may lie in this namespace, so another goes next.
                self.retries.extend(requests.iter().map(|it| (it.vpa.meta.key.clone(), self.next)));
                for request in &requests {
                    metrics.history_read(false);
                    view.take_history(settings, request, Err(one_line(&error)), self.env.clock.now());
                }
                return;
            }
        };
        if was_failing {
            tracing::info!("Prometheus answers again.");
        }
        self.next = (Instant::now(), Duration::ZERO);
        for (request, answer) in requests.iter().zip(answers) {
            let vpa = &request.vpa.meta.key;
            match &answer {
                Ok(past) => {
                    tracing::info!(%vpa, containers = past.len(), "Read the history from Prometheus.")
                }
                Err(error) => {
                    tracing::warn!(%vpa, error, "Cannot read a workload's history from Prometheus.");
                    let last = self.retries.get(vpa).copied().unwrap_or(self.next);
                    self.retries.insert(vpa.clone(), later(last, interval * INTERVALS_MAX));
                }
            }
            metrics.history_read(answer.is_ok());
            view.take_history(settings, request, answer.map_err(|why| one_line(&why)), self.env.clock.now());
        }
    }
}
