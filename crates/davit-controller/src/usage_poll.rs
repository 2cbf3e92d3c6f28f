//! Reads the metrics API, for the recommender.

use std::{collections::BTreeMap, time::Duration};

use davit_api::{request, wire};
use davit_core::{
    model::{Key, PodUsage},
    plan::Settings,
};
use futures::{FutureExt, future::BoxFuture};
use tokio::time::sleep;

use crate::{Environment, call};

const RETRY_PAUSE: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(30);

/// `None` if the poll failed.
pub type Samples = Option<BTreeMap<Key, PodUsage>>;

pub struct UsagePoll<'a> {
    env: &'a Environment,
    settings: &'a Settings,
    poll: BoxFuture<'a, Result<BTreeMap<Key, PodUsage>, call::Failure>>,
    is_failing: bool,
}

impl<'a> UsagePoll<'a> {
    pub fn start(env: &'a Environment, settings: &'a Settings) -> Self {
        Self { env, settings, poll: poll(env, settings, Duration::ZERO).boxed(), is_failing: false }
    }

    /// Safe to cancel. A failure leaves davit ready, since the webhook needs no metrics.
    pub async fn next(&mut self) -> Samples {
        let result = (&mut self.poll).await;
        let interval = self.settings.recommend.as_ref().map_or(RETRY_PAUSE, |it| it.interval.unsigned_abs());
        let pause = if result.is_ok() { interval } else { interval.min(RETRY_PAUSE) };
        self.poll = poll(self.env, self.settings, pause).boxed();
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

async fn poll(
    env: &Environment,
    settings: &Settings,
    pause: Duration,
) -> Result<BTreeMap<Key, PodUsage>, call::Failure> {
    if settings.recommend.is_none() {
        return std::future::pending().await;
    }
    sleep(pause).await;
    let body = call::send(
        &env.client,
        request::pod_metrics(settings.vpa_scope.only.as_deref().unwrap_or_default()),
        TIMEOUT,
    )
    .await?;
    let (samples, skipped) = wire::decode_usage(&body).map_err(call::unreadable)?;
    (0..skipped).for_each(|_| env.telemetry.metrics.object_skipped("podmetrics"));
    Ok(samples)
}
