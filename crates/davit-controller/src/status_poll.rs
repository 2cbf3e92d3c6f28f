//! Asks EC2 for scheduled events, for accounts whose AWS Health events do not reach the queue.

use std::time::Duration;

use davit_cloud::CloudError;
use davit_core::{
    model::{Message, Notice, Reading},
    view::View,
};
use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use tokio::time::{sleep, timeout};

use crate::{Environment, intake::no_answer};

const INTERVAL: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_secs(10);
/// For every page together.
const TIMEOUT: Duration = Duration::from_secs(30);
const PROBLEM: &str = "instance status";

type Found = Result<Vec<Notice>, CloudError>;

pub struct StatusPoll<'a> {
    env: &'a Environment,
    poll: BoxFuture<'a, Found>,
}

impl<'a> StatusPoll<'a> {
    pub fn start(env: &'a Environment, is_on: bool) -> Self {
        Self {
            env,
            poll: if is_on { poll(env, Duration::ZERO).boxed() } else { std::future::pending().boxed() },
        }
    }

    /// The next poll's findings. Safe to cancel.
    pub async fn next(&mut self) -> Vec<Notice> {
        let found = (&mut self.poll).await;
        self.poll = poll(self.env, if found.is_ok() { INTERVAL } else { RETRY_PAUSE }).boxed();
        let telemetry = &self.env.telemetry;
        telemetry.metrics.status_polled(found.is_ok());
        match &found {
            Ok(_) => telemetry.health.resolve(PROBLEM),
            Err(error) if error.needs_fixing => telemetry.health.report(PROBLEM, error.message.clone()),
            Err(error) => tracing::warn!(error = error.message, "Could not poll for scheduled events."),
        }
        found.unwrap_or_default()
    }
}

impl Drop for StatusPoll<'_> {
    fn drop(&mut self) {
        self.env.telemetry.health.forget(PROBLEM);
    }
}

async fn poll(env: &Environment, pause: Duration) -> Found {
    let Some(fleet) = &env.fleet else { return std::future::pending().await };
    sleep(pause).await;
    timeout(TIMEOUT, fleet.scheduled_events(env.clock.now()))
        .await
        .unwrap_or_else(|_| Err(no_answer(TIMEOUT)))
}

/// Findings take the same path as the queue's messages, with nothing to delete at its end.
pub fn admit(notices: Vec<Notice>, view: &mut View, now: Timestamp) {
    for notice in notices {
        let id = notice.record_name();
        view.receive(Message {
            id,
            receipt: None,
            sent_at: now,
            received_at: now,
            reading: Reading::Notices(vec![notice]),
        });
    }
}
