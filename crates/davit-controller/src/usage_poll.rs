//! Reads the metrics API, for the recommender.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use davit_api::{request, wire::UsageReader};
use davit_core::{
    jobs::{Settings, View, vpa::PodUsage},
    kernel::Key,
};
use futures::{FutureExt, future::BoxFuture};
use tokio::time::{Instant, sleep_until, timeout};

use crate::{
    Environment,
    call::{self, Failure},
};

const RETRY_PAUSE: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(30);

type Samples = BTreeMap<Key, PodUsage>;

pub struct UsagePoll<'a> {
    env: &'a Environment,
    settings: &'a Settings,
    due_at: Instant,
    poll: Option<BoxFuture<'a, Result<Samples, Failure>>>,
    is_failing: bool,
}

impl<'a> UsagePoll<'a> {
    pub fn start(env: &'a Environment, settings: &'a Settings) -> Self {
        Self { env, settings, due_at: Instant::now(), poll: None, is_failing: false }
    }

    /// `None` if the poll failed, which leaves davit ready, since the webhook needs no metrics. Safe to cancel.
    pub async fn next(&mut self, view: &View) -> Option<Samples> {
        let is_listed = view.pods().current_as_of().min(view.vpas().current_as_of()).is_some();
        let Some(recommend) = self.settings.vpa.recommend.as_ref().filter(|_| is_listed) else {
            return std::future::pending().await;
        };
        if self.poll.is_none() {
            sleep_until(self.due_at).await;
        }
        let start = || poll(self.env, self.settings, view.sampled_pods()).boxed();
        let result = self.poll.get_or_insert_with(start).await;
        let interval = recommend.interval.unsigned_abs();
        let pause = if result.is_ok() { interval } else { interval.min(RETRY_PAUSE) };
        (self.poll, self.due_at) = (None, Instant::now() + pause);
        self.env.telemetry.metrics.recommend.polled(result.is_ok());
        match (&result, std::mem::replace(&mut self.is_failing, result.is_err())) {
            (Err(failure), false) => tracing::warn!(
                error = failure.message(),
                "Cannot read metrics.k8s.io; the last recommendations stand."
            ),
            (Ok(_), true) => tracing::info!("The metrics API answers again."),
            _ => {}
        }
        result.ok()
    }
}

async fn poll(env: &Environment, settings: &Settings, pods: BTreeSet<Key>) -> Result<Samples, Failure> {
    let namespace = settings.vpa.scope.only.as_deref().unwrap_or_default();
    let [old, new] = request::METRICS_VERSIONS
        .map(|version| call::open(&env.client, request::pod_metrics(version, namespace).within(TIMEOUT)));
    let read = async {
        let mut body = match old.await {
            Err(failure) if failure.code == Some(404) => new.await?,
            opened => opened?,
        };
        let mut reader = UsageReader::of(pods);
        while let Some(chunk) = call::next_chunk(&mut body).await? {
            reader.read(&chunk).map_err(call::unreadable)?;
        }
        reader.finish().map_err(call::unreadable)
    };
    let (samples, skipped) = timeout(TIMEOUT, read).await.map_err(|_| Failure::timed_out(TIMEOUT))??;
    (0..skipped).for_each(|_| env.telemetry.metrics.object_skipped("podmetrics"));
    Ok(samples)
}
