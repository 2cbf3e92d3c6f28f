//! Reads the metrics API, for the recommender.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use davit_api::{request, wire::UsageReader};
use davit_core::{
    jobs::{
        View,
        vpa::{PodUsage, VpaSettings},
    },
    kernel::{Key, time::after},
};
use futures::{FutureExt, future::BoxFuture};
use jiff::{SignedDuration, Timestamp};
use tokio::time::{Instant, sleep_until, timeout};

use crate::{
    Environment,
    runtime::call::{self, Failure},
};

const RETRY_PAUSE: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(30);

/// The usage of each pod in one poll.
pub(crate) type Samples = BTreeMap<Key, PodUsage>;

pub struct UsagePoll<'a> {
    env: &'a Environment,
    settings: &'a VpaSettings,
    due_at: Instant,
    poll: Option<BoxFuture<'a, Result<Samples, Failure>>>,
    is_failing: bool,
    /// Samples wait until the checkpoints have been listed since this time, so that they add to the last leader's
    /// history.
    awaits_checkpoints_as_of: Option<Timestamp>,
}

impl<'a> UsagePoll<'a> {
    pub fn start(env: &'a Environment, settings: &'a VpaSettings, elected_at: Option<Timestamp>) -> Self {
        Self {
            env,
            settings,
            due_at: Instant::now(),
            poll: None,
            is_failing: false,
            awaits_checkpoints_as_of: elected_at,
        }
    }

    /// Adds the samples that the view holds to the containers' histories, once the checkpoints are current.
    pub fn digest(&self, view: &mut View, now: Timestamp) {
        let checkpoints = view.checkpoints().known();
        let has_checkpoints = checkpoints
            .is_ok_and(|all| all.has_seen(1) && all.current_as_of() >= self.awaits_checkpoints_as_of);
        if has_checkpoints && let Some(recommend) = &self.settings.recommend {
            view.digest_usage(recommend, now);
        }
    }

    pub fn shift_times(&mut self, step: SignedDuration) {
        self.awaits_checkpoints_as_of = self.awaits_checkpoints_as_of.map(|time| after(time, step));
    }

    /// Waits for the next poll, and is safe to cancel. Returns `None` if the poll failed, which leaves davit ready,
    /// since the admission webhook needs no metrics.
    pub async fn next(&mut self, view: &View) -> Option<Samples> {
        let is_listed = view.pods().current_as_of().min(view.vpas().current_as_of()).is_some();
        let recommend = match &self.settings.recommend {
            Some(recommend) if is_listed => recommend,
            _ => return std::future::pending().await,
        };
        if self.poll.is_none() {
            sleep_until(self.due_at).await;
        }
        let start = || poll(self.env, self.settings, view.sampled_pods()).boxed();
        let result = self.poll.get_or_insert_with(start).await;
        let interval = recommend.interval.unsigned_abs();
        let pause = if result.is_ok() { interval } else { interval.min(RETRY_PAUSE) };
        self.poll = None;
        self.due_at = Instant::now() + pause;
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

async fn poll(env: &Environment, settings: &VpaSettings, pods: BTreeSet<Key>) -> Result<Samples, Failure> {
    let namespace = settings.scope.only.as_deref().unwrap_or_default();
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
    for _ in 0..skipped {
        env.telemetry.metrics.view.object_skipped("podmetrics");
    }
    Ok(samples)
}
