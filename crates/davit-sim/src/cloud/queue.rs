//! The lab's SQS queue behind davit's `Queue`, with what each message truly means.

use std::time::Duration;

use davit_cloud::{BATCH_MAX, CloudError, Delivery, Queue};
use davit_lab::sqs;
use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use tokio::time::{sleep, timeout};

use crate::{
    cloud::{Connection, transient_error},
    engine::{
        check::Observation,
        faults::Fault,
        processes::Signal,
        state::{Actor, World},
    },
};

const LONG_POLL: Duration = Duration::from_secs(davit_cloud::WAIT_SECONDS as u64);
const VISIBILITY: Duration = Duration::from_secs(davit_cloud::VISIBILITY_SECONDS as u64);

/// What the simulator knows about a message, whatever davit makes of its body.
#[derive(Clone)]
pub struct Message {
    pub sent_at: Timestamp,
    pub notice: Option<Notice>,
}

/// The record that a message calls for.
#[derive(Clone, Debug)]
pub struct Notice {
    pub provider_id: String,
    pub cause: &'static str,
    pub issued: Timestamp,
}

/// Puts a message on the queue: perhaps late, perhaps more than once.
pub async fn send_message(world: &World, body: String, notice: Option<Notice>) {
    let cloud = Actor::Other("cloud");
    let about = notice.as_ref().map_or("no notice", |notice| notice.cause);
    let mut is_late = world.lock().strikes(Fault::NoticeLate, cloud, about);
    for _ in 0..3 {
        if is_late {
            let delay = world.lock().millis(0..=60_000);
            world.lock().extend_faults_by(delay);
            sleep(delay).await;
        }
        let mut state = world.lock();
        let sent_at = state.now();
        let id = state.cloud.queue.send(sent_at, &body);
        state.trace.say(cloud, format_args!("message {id}: {notice:?}"));
        state.cloud.messages.insert(id, Message { sent_at, notice: notice.clone() });
        state.cloud.sent.notify_waiters();
        if !state.strikes(Fault::NoticeDuplicated, cloud, about) {
            return;
        }
        is_late = state.rng.bool();
    }
}

impl Queue for Connection {
    fn receive(&self) -> BoxFuture<'_, Result<Vec<Delivery>, CloudError>> {
        self.long_poll().boxed()
    }

    fn delete(
        &self,
        receipts: Vec<String>,
    ) -> BoxFuture<'_, Result<Vec<Result<(), CloudError>>, CloudError>> {
        self.delete_batch(receipts).boxed()
    }
}

impl Connection {
    async fn long_poll(&self) -> Result<Vec<Delivery>, CloudError> {
        let give_up = self.world.now() + LONG_POLL;
        self.cross(Fault::QueueError, "receive").await?;
        let deliveries = loop {
            let (sent, wait) = {
                let state = &mut *self.world.lock();
                let now = state.now();
                let next = state.cloud.queue.next_visible_at().map_or(give_up, |at| at.min(give_up));
                if next <= now {
                    let deliveries = state.cloud.queue.receive(now, BATCH_MAX, VISIBILITY);
                    let deliveries = deliveries.map_err(transient_error)?;
                    for sqs::Delivery { id, receipt, .. } in &deliveries {
                        state.trace.mix_in((self.process, receipt));
                        state.trace.say(self.actor(), format_args!("receive message {id}"));
                        state.cloud.receipts.insert(receipt.clone(), id.clone());
                    }
                    break deliveries;
                }
                (state.cloud.sent.clone().notified_owned(), now.duration_until(next).unsigned_abs())
            };
            drop(timeout(wait, sent).await);
        };
        self.cross(Fault::QueueReplyLost, "receive").await?;
        let convert = |sqs::Delivery { id, receipt, body, sent_at, .. }| Delivery {
            id,
            receipt,
            body,
            sent_at: Some(sent_at),
        };
        Ok(deliveries.into_iter().map(convert).collect())
    }

    async fn delete_batch(&self, receipts: Vec<String>) -> Result<Vec<Result<(), CloudError>>, CloudError> {
        let crash = self.world.lock().count_write(self.actor(), "delete messages");
        if crash == Some(Fault::CrashBeforeWrite) {
            return self.crash().await;
        }
        self.cross(Fault::QueueError, "delete").await?;
        let failures = {
            let state = &mut *self.world.lock();
            let failures = state.cloud.queue.delete_batch(&receipts).map_err(transient_error)?;
            for id in receipts
                .iter()
                .filter_map(|receipt| state.cloud.receipts.get(receipt).cloned())
                .collect::<Vec<_>>()
            {
                state.trace.mix_in((self.process, &id));
                state.trace.say(self.actor(), format_args!("delete message {id}"));
                state.observe(&Observation::MessageDeleted { message: &state.cloud.messages[&id].clone() });
            }
            failures
        };
        if crash.is_some()
            || self.world.lock().strikes(Fault::CrashAfterWrite, self.actor(), "delete messages")
        {
            return self.crash().await;
        }
        self.cross(Fault::QueueReplyLost, "delete").await?;
        let mut results = vec![Ok(()); receipts.len()];
        for failure in failures {
            results[failure.index] = Err(transient_error(failure.code));
        }
        Ok(results)
    }

    async fn crash<T>(&self) -> T {
        self.world.lock().signal(self.process, Signal::Crash);
        std::future::pending().await
    }
}
