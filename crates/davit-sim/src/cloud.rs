//! The lab's SQS queue behind davit's `Queue`, with what each message truly means.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use davit_cloud::{BATCH_MAX, CloudError, Delivery, Queue};
use davit_lab::{
    Machine,
    fleet::Fleet,
    sqs::{self, Quirks},
};
use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use crate::{
    checks::Happening,
    faults::Fault,
    replicas::Signal,
    state::{Actor, World},
};

const LONG_POLL: Duration = Duration::from_secs(davit_cloud::WAIT_SECONDS as u64);
const VISIBILITY: Duration = Duration::from_secs(davit_cloud::VISIBILITY_SECONDS as u64);

pub struct Cloud {
    pub queue: sqs::Queue,
    pub fleet: Fleet,
    /// When each machine that was stopped came back, by providerID.
    pub restarts: BTreeMap<String, Timestamp>,
    /// The providerIDs of the machines that are known to be off for good.
    pub terminated: BTreeSet<String>,
    /// By providerID, until when each machine that was stopped stayed so.
    pub off_until: BTreeMap<String, Timestamp>,
    /// The names of the machines that need no replacement, or have been given one.
    pub written_off: BTreeSet<String>,
    /// The group of every machine that no rollout is about.
    pub pool: Pool,
    /// By how many machines an autoscaler has made the group smaller.
    pub shrunk_by: usize,
    /// The group has launched a machine for an autoscaler or a frozen replica, whatever was still shutting down.
    pub has_unplanned_launch: bool,
    /// The instances that a replica was about to terminate when it froze.
    pub frozen_terminates: Vec<String>,
    /// How often one of those has lowered the group's size a second time.
    pub second_decrements: usize,
    pub throttled_until: Timestamp,
    /// When cluster-autoscaler last read the group, and its desired capacity then.
    pub cached_size: (Timestamp, usize),
    /// By message id.
    messages: BTreeMap<String, Message>,
    /// The message id of each receipt.
    receipts: BTreeMap<String, String>,
    sent: Arc<Notify>,
}

#[derive(Default)]
pub struct Pool {
    pub desired: usize,
    /// Every instance that it has ever had.
    pub instances: BTreeSet<String>,
}

impl Pool {
    pub fn note_successor(&mut self, old: &Machine, new: &Machine) {
        if self.instances.contains(&old.instance_id) {
            self.instances.insert(new.instance_id.clone());
        }
    }
}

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

impl Cloud {
    pub fn new(seed: u64, quirks: Quirks) -> Self {
        Self {
            queue: sqs::Queue::new(seed, quirks),
            fleet: Fleet { hook_timeout: Duration::from_secs(40), ..Fleet::default() },
            restarts: BTreeMap::new(),
            terminated: BTreeSet::new(),
            off_until: BTreeMap::new(),
            written_off: BTreeSet::new(),
            pool: Pool::default(),
            shrunk_by: 0,
            has_unplanned_launch: false,
            frozen_terminates: Vec::new(),
            second_decrements: 0,
            throttled_until: Timestamp::MIN,
            cached_size: (Timestamp::MIN, 0),
            messages: BTreeMap::new(),
            receipts: BTreeMap::new(),
            sent: Arc::default(),
        }
    }
}

/// Puts a message on the queue: perhaps late, perhaps more than once.
pub async fn send(world: &World, body: String, notice: Option<Notice>) {
    let cloud = Actor::Other("cloud");
    let about = notice.as_ref().map_or("no notice", |notice| notice.cause);
    let mut is_late = world.lock().strikes(Fault::NoticeLate, cloud, about);
    for _ in 0..3 {
        if is_late {
            let delay = world.lock().millis(0..=60_000);
            world.lock().troubled_for(delay);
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

/// The queue as one davit process reaches it.
pub struct Connection {
    pub world: World,
    pub process: usize,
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

fn passing(error: impl ToString) -> CloudError {
    CloudError { message: error.to_string(), needs_fixing: false, is_throttled: false }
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
                    let deliveries = deliveries.map_err(passing)?;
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
            let failures = state.cloud.queue.delete_batch(&receipts).map_err(passing)?;
            for id in receipts
                .iter()
                .filter_map(|receipt| state.cloud.receipts.get(receipt).cloned())
                .collect::<Vec<_>>()
            {
                state.trace.mix_in((self.process, &id));
                state.trace.say(self.actor(), format_args!("delete message {id}"));
                state.observe(&Happening::MessageDeleted { message: &state.cloud.messages[&id].clone() });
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
            results[failure.index] = Err(passing(failure.code));
        }
        Ok(results)
    }

    pub async fn cross(&self, fault: Fault, what: &str) -> Result<(), CloudError> {
        let delay = self.world.lock().millis(1..=20);
        sleep(delay).await;
        match self.world.lock().strikes(fault, self.actor(), what) {
            true => Err(passing("the connection was reset")),
            false => Ok(()),
        }
    }

    async fn crash<T>(&self) -> T {
        self.world.lock().signal(self.process, Signal::Crash);
        std::future::pending().await
    }

    pub fn actor(&self) -> Actor {
        Actor::Davit(self.process)
    }
}
