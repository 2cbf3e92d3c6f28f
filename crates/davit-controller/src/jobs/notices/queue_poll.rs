//! Long-polls the queue, with as many receivers as its backlog needs.

use std::time::Duration;

use davit_cloud::{CloudError, Delivery, WAIT_SECONDS, read_message};
use davit_core::jobs::{
    View,
    notices::{Message, Notice, Reading, credible_sent_at},
};
use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::time::{sleep, timeout};

use crate::{
    Environment,
    runtime::{backoff::backoff, cloud::no_answer},
};

/// With two receivers, a connection that has silently died delays no notice.
const RECEIVERS_MIN: usize = 2;
const RECEIVERS_MAX: usize = 16;
/// This must outlast a long poll, or every receive from an empty queue would count as a failure.
const RECEIVE_TIMEOUT: Duration = Duration::from_secs(WAIT_SECONDS as u64 + 5);
const RETRY_PAUSE_MAX: Duration = Duration::from_secs(3);
/// This pause spares a queue that ignores long polling from a tight loop.
const EMPTY_PAUSE: Duration = Duration::from_millis(50);
/// A peek hides nothing, so without a pause it would spin on the same messages.
const PEEK_PAUSE: Duration = Duration::from_secs(1);
/// Past this many held messages, one that matches no node is looked at only when it comes round again.
const HELD_MAX: usize = 10_000;
/// Of a message that names more instances than this, davit holds only those that it has a node for.
const HELD_NOTICES_MAX: usize = 100;
/// Bodies are read on the loop's thread, so a batch that is larger than this brings no more receivers.
const HEAVY_BATCH_BYTES: usize = 256 << 10;
const PROBLEM: &str = "queue";

type Received = Result<Vec<Delivery>, CloudError>;

pub struct QueuePoll<'a> {
    env: &'a Environment,
    receivers: FuturesUnordered<BoxFuture<'a, Received>>,
    failures: u32,
    rng: fastrand::Rng,
}

impl<'a> QueuePoll<'a> {
    pub fn start(env: &'a Environment) -> Self {
        let mut poll = Self {
            env,
            receivers: FuturesUnordered::new(),
            failures: 0,
            rng: fastrand::Rng::with_seed(env.seed),
        };
        for _ in 0..RECEIVERS_MIN {
            poll.add_receiver(Duration::ZERO);
        }
        poll
    }

    fn add_receiver(&mut self, pause: Duration) {
        let Some(queue) = self.env.queue.as_deref() else { return };
        let receive = async move {
            if !pause.is_zero() {
                sleep(pause).await;
            }
            timeout(RECEIVE_TIMEOUT, queue.receive())
                .await
                .unwrap_or_else(|_| Err(no_answer(RECEIVE_TIMEOUT)))
        };
        self.receivers.push(receive.boxed());
    }

    /// Waits for the next batch, and for ever if there is no queue. It is safe to cancel.
    pub async fn next(&mut self) -> Vec<Delivery> {
        let telemetry = &self.env.telemetry;
        while let Some(received) = self.receivers.next().await {
            let (wanted, pause) = match &received {
                Ok(batch) => {
                    self.failures = 0;
                    telemetry.probes.resolve(PROBLEM);
                    let is_heavy = batch.iter().map(|it| it.body.len()).sum::<usize>() > HEAVY_BATCH_BYTES;
                    if self.env.queue.as_ref().is_some_and(|queue| queue.only_peeks()) {
                        (1, PEEK_PAUSE)
                    } else if batch.is_empty() || is_heavy {
                        (RECEIVERS_MIN, EMPTY_PAUSE)
                    } else {
                        // A short batch does not mean an empty queue, so any message at all adds a receiver.
                        ((self.receivers.len() + 2).min(RECEIVERS_MAX), Duration::ZERO)
                    }
                }
                Err(error) => {
                    self.failures += 1;
                    telemetry.metrics.notices.queue_failed("receive");
                    if error.needs_fixing || self.failures as usize > RECEIVERS_MAX / 2 {
                        telemetry.probes.report(PROBLEM, error.message.clone());
                    } else {
                        tracing::debug!(error = error.message, "Could not receive from the queue.");
                    }
                    (RECEIVERS_MIN, backoff(self.failures, RETRY_PAUSE_MAX, &mut self.rng))
                }
            };
            for _ in self.receivers.len()..wanted {
                self.add_receiver(pause);
            }
            if let Ok(batch) = received {
                return batch;
            }
        }
        std::future::pending().await
    }

    /// Puts a delivery in the view, and logs and counts it the first time that it comes.
    pub fn receive(&self, delivery: Delivery, view: &mut View) {
        let id = delivery.id.into();
        let received_at = self.env.clock.now();
        let held = view.message(&id).map(|held| held.sent_at);
        let sent_at = held.unwrap_or(credible_sent_at(delivery.sent_at, received_at));
        let mut reading = read_message(&delivery.body, sent_at);
        let mut was_misdated = false;
        if let Reading::Notices(notices) = &mut reading {
            for notice in notices.iter_mut() {
                was_misdated |= notice.correct_times(sent_at);
            }
            if notices.len() > HELD_NOTICES_MAX {
                // The message comes round again, and can be thinned once the nodes are listed.
                if view.nodes().current_as_of().is_none() {
                    return;
                }
                thin(notices, view);
            }
        }
        if held.is_some() {
            view.receive(Message { id, receipt: Some(delivery.receipt), sent_at, received_at, reading });
            return;
        }
        if was_misdated {
            tracing::warn!(
                message_id = &*id,
                "A notice has a time that cannot be right; it counts from when it was sent."
            );
        }
        let kind = match &reading {
            Reading::Notices(notices) => {
                if view.message_count() >= HELD_MAX
                    && notices.iter().all(|notice| view.node_of(&notice.instance).is_none())
                {
                    return;
                }
                for notice in notices {
                    tracing::debug!(
                        message_id = &*id,
                        instance = &*notice.instance,
                        kind = notice.origin.kind,
                        "Received a notice."
                    );
                }
                notices.first().map_or("ignored", |notice| &notice.origin.kind)
            }
            Reading::Ignored(reason) => {
                tracing::debug!(message_id = &*id, "Ignoring a message: {reason}.");
                "ignored"
            }
            Reading::Foreign(reason) => {
                tracing::warn!(message_id = &*id, "Discarding a foreign message: {reason}.");
                "foreign"
            }
            Reading::Malformed(reason) => {
                tracing::warn!(message_id = &*id, "Discarding a malformed message: {reason}.");
                "malformed"
            }
        };
        self.env.telemetry.metrics.notices.message_received(kind);
        view.receive(Message { id, receipt: Some(delivery.receipt), sent_at, received_at, reading });
    }
}

/// Drops the notices that match no node. One of them is kept, so that the message stays on the queue while the others'
/// nodes may be joining.
fn thin(notices: &mut Vec<Notice>, view: &View) {
    let mut has_unmatched = false;
    notices.retain(|notice| {
        view.node_of(&notice.instance).is_some() || !std::mem::replace(&mut has_unmatched, true)
    });
    notices.shrink_to_fit();
}

impl Drop for QueuePoll<'_> {
    /// A standby does not read the queue, so nothing would ever resolve the problem.
    fn drop(&mut self) {
        self.env.telemetry.probes.forget(PROBLEM);
    }
}
