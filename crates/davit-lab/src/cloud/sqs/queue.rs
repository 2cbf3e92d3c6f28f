//! A standard SQS queue that is told the time. One seed and one series of calls give one result.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

use jiff::Timestamp;

/// The most messages in a receive, and the most entries in a batch.
pub const BATCH_LIMIT: usize = 10;
const VISIBILITY_LIMIT: Duration = Duration::from_secs(12 * 3600);

/// The chance, from 0 to 1, of each thing that real SQS is allowed to do.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Quirks {
    /// A receive returns fewer messages than it could.
    pub short_batch: f64,
    /// A receive picks its messages at random.
    pub reordering: f64,
    /// A delivery leaves a copy behind, which outlives the delete.
    pub duplicate: f64,
    /// One entry of a batch fails inside a successful call.
    pub failed_entry: f64,
    /// A whole call is throttled.
    pub throttling: f64,
}

impl Quirks {
    /// Every quirk, often enough that a hundred messages meet them all.
    pub const AWKWARD: Self =
        Self { short_batch: 0.5, reordering: 0.5, duplicate: 0.1, failed_entry: 0.1, throttling: 0.05 };
}

/// A state in which every call fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outage {
    /// The queue is said not to exist.
    Missing,
    /// The caller is said to lack permission.
    Denied,
    /// The server closes the connection. A direct caller of the queue sees throttling.
    Unreachable,
}

/// One message, as one receive returned it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delivery {
    /// The message's ID, which is the same in every delivery and in a duplicate.
    pub id: String,
    /// The handle that deletes the message, until the message is delivered again.
    pub receipt: String,
    /// The text that was sent.
    pub body: String,
    /// When the message entered the queue.
    pub sent_at: Timestamp,
    /// How often the message has been delivered, this time included.
    pub receive_count: u32,
}

/// An entry of a batch's `Failed` list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// The entry's position in the request.
    pub index: usize,
    /// SQS's name for the error.
    pub code: &'static str,
    /// Whether the entry itself was wrong, so that sending it again cannot help.
    pub sender_fault: bool,
}

/// The failure of a whole call, under SQS's name for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// The queue is in [`Outage::Denied`].
    AccessDenied,
    /// Two entries of a batch have the same ID.
    BatchEntryIdsNotDistinct,
    /// A batch has no entries.
    EmptyBatchRequest,
    /// An entry's ID is empty, too long, or has a forbidden character.
    InvalidBatchEntryId,
    /// A parameter is missing, of the wrong type or out of range.
    InvalidParameterValue,
    /// The URL is another queue's, or the queue is in [`Outage::Missing`].
    QueueDoesNotExist,
    /// The receipt is not in the form that this queue issues.
    ReceiptHandleIsInvalid,
    /// [`Quirks::throttling`] struck, or the queue is in [`Outage::Unreachable`].
    RequestThrottled,
    /// A batch has more than [`BATCH_LIMIT`] entries.
    TooManyEntriesInBatchRequest,
    /// The stand-in does not have this operation.
    UnsupportedOperation,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl std::error::Error for Error {}

#[derive(Clone, Debug)]
struct Stored {
    id: String,
    body: String,
    sent_at: Timestamp,
    visible_at: Timestamp,
    receive_count: u32,
}

/// The messages that are not yet deleted, and the switches for the queue's faults.
#[derive(Debug)]
pub struct Queue {
    /// The chances of odd behaviour, which may be changed at any time.
    pub quirks: Quirks,
    /// While this is set every call but a send fails, and the messages are kept.
    pub outage: Option<Outage>,
    /// What `GetQueueAttributes` reports as the redrive policy. No message is ever moved.
    pub redrive_policy: Option<String>,
    rng: fastrand::Rng,
    /// Keyed by order of arrival. A duplicate has its own key and its original's id.
    stored: BTreeMap<u64, Stored>,
    next_key: u64,
}

impl Queue {
    /// An empty queue. `seed` decides when the quirks strike.
    pub fn new(seed: u64, quirks: Quirks) -> Self {
        Self {
            quirks,
            outage: None,
            redrive_policy: None,
            rng: fastrand::Rng::with_seed(seed),
            stored: BTreeMap::new(),
            next_key: 0,
        }
    }

    /// Stores a message and returns its id. The cloud is the sender, so no outage applies.
    pub fn send(&mut self, now: Timestamp, body: impl Into<String>) -> String {
        let id = format!("00000000-0000-4000-8000-{:012x}", self.next_key);
        self.store(Stored {
            id: id.clone(),
            body: body.into(),
            sent_at: now,
            visible_at: now,
            receive_count: 0,
        });
        id
    }

    /// Answers at once. To long-poll, call again after a send or at [`Self::next_visible_at`].
    pub fn receive(
        &mut self,
        now: Timestamp,
        max: usize,
        visibility: Duration,
    ) -> Result<Vec<Delivery>, Error> {
        self.begin_call()?;
        if !(1..=BATCH_LIMIT).contains(&max) || visibility > VISIBILITY_LIMIT {
            return Err(Error::InvalidParameterValue);
        }
        let hidden_until = now.checked_add(visibility).unwrap_or(Timestamp::MAX);
        let mut deliveries = Vec::new();
        for key in self.pick(now, max) {
            let duplicate = self.happens(self.quirks.duplicate);
            let Some(message) = self.stored.get_mut(&key) else {
                continue;
            };
            let copy = duplicate.then(|| message.clone());
            message.visible_at = hidden_until;
            message.receive_count += 1;
            deliveries.push(Delivery {
                id: message.id.clone(),
                receipt: format!("receipt-{key}-{}", message.receive_count),
                body: message.body.clone(),
                sent_at: message.sent_at,
                receive_count: message.receive_count,
            });
            if let Some(copy) = copy {
                self.store(copy);
            }
        }
        Ok(deliveries)
    }

    /// What `GetQueueAttributes` says of a dead-letter queue.
    pub fn read_redrive_policy(&mut self) -> Result<Option<String>, Error> {
        self.begin_call().map(|()| self.redrive_policy.clone())
    }

    /// Deletes a message by its newest receipt. Any older receipt succeeds and deletes nothing.
    pub fn delete(&mut self, receipt: &str) -> Result<(), Error> {
        self.begin_call()?;
        self.remove(receipt)
    }

    /// Deletes as [`Self::delete`] does, and returns the entries that failed.
    pub fn delete_batch(&mut self, receipts: &[impl AsRef<str>]) -> Result<Vec<Failure>, Error> {
        self.begin_call()?;
        if receipts.is_empty() {
            return Err(Error::EmptyBatchRequest);
        }
        if receipts.len() > BATCH_LIMIT {
            return Err(Error::TooManyEntriesInBatchRequest);
        }
        let mut failures = Vec::new();
        for (index, receipt) in receipts.iter().enumerate() {
            if self.happens(self.quirks.failed_entry) {
                failures.push(Failure { index, code: "InternalError", sender_fault: false });
            } else if self.remove(receipt.as_ref()).is_err() {
                failures.push(Failure { index, code: "ReceiptHandleIsInvalid", sender_fault: true });
            }
        }
        Ok(failures)
    }

    /// The earliest time at which a receive finds something. It may be in the past.
    pub fn next_visible_at(&self) -> Option<Timestamp> {
        self.stored.values().map(|message| message.visible_at).min()
    }

    /// The ids of the messages that are not yet deleted, hidden ones included.
    pub fn ids(&self) -> BTreeSet<&str> {
        self.stored.values().map(|message| message.id.as_str()).collect()
    }

    /// Whether every message has been deleted, hidden ones included.
    pub fn is_empty(&self) -> bool {
        self.stored.is_empty()
    }

    fn begin_call(&mut self) -> Result<(), Error> {
        let throttled = self.happens(self.quirks.throttling);
        match self.outage {
            Some(Outage::Missing) => Err(Error::QueueDoesNotExist),
            Some(Outage::Denied) => Err(Error::AccessDenied),
            Some(Outage::Unreachable) => Err(Error::RequestThrottled),
            None if throttled => Err(Error::RequestThrottled),
            None => Ok(()),
        }
    }

    fn pick(&mut self, now: Timestamp, max: usize) -> Vec<u64> {
        let visible = self.stored.iter().filter(|(_, message)| message.visible_at <= now);
        let mut keys: Vec<u64> = visible.map(|(key, _)| *key).collect();
        if self.happens(self.quirks.reordering) {
            self.rng.shuffle(&mut keys);
        }
        keys.truncate(max);
        if keys.len() > 1 && self.happens(self.quirks.short_batch) {
            keys.truncate(self.rng.usize(1..keys.len()));
        }
        keys
    }

    fn remove(&mut self, receipt: &str) -> Result<(), Error> {
        let (key, count) = parse_receipt(receipt).ok_or(Error::ReceiptHandleIsInvalid)?;
        if self.stored.get(&key).is_some_and(|message| message.receive_count == count) {
            self.stored.remove(&key);
        }
        Ok(())
    }

    fn store(&mut self, message: Stored) {
        self.stored.insert(self.next_key, message);
        self.next_key += 1;
    }

    fn happens(&mut self, chance: f64) -> bool {
        self.rng.f64() < chance
    }
}

fn parse_receipt(receipt: &str) -> Option<(u64, u32)> {
    let (key, count) = receipt.strip_prefix("receipt-")?.split_once('-')?;
    Some((key.parse().ok()?, count.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Timestamp = Timestamp::UNIX_EPOCH;
    const HIDE: Duration = Duration::from_secs(10);

    #[test]
    fn a_stale_receipt_succeeds_and_deletes_nothing() {
        let mut queue = Queue::new(0, Quirks::default());
        queue.send(START, "a");
        let first = queue.receive(START, 1, HIDE).unwrap().remove(0);
        assert_eq!(queue.receive(START + HIDE / 2, 1, HIDE), Ok(vec![]));
        assert_eq!(queue.next_visible_at(), Some(START + HIDE));
        let second = queue.receive(START + HIDE, 1, HIDE).unwrap().remove(0);
        assert_eq!(queue.delete_batch(&[first.receipt]), Ok(vec![]));
        assert!(!queue.is_empty());
        assert_eq!(queue.delete(&second.receipt), Ok(()));
        assert!(queue.is_empty());
    }

    #[test]
    fn batches_hold_one_to_ten_entries() {
        let mut queue = Queue::new(0, Quirks::default());
        assert_eq!(queue.receive(START, 11, HIDE), Err(Error::InvalidParameterValue));
        assert_eq!(queue.delete_batch(&[""; 0]), Err(Error::EmptyBatchRequest));
        assert_eq!(queue.delete_batch(&[""; 11]), Err(Error::TooManyEntriesInBatchRequest));
        assert_eq!(queue.delete_batch(&["forged"; 10]).unwrap().len(), 10);
    }

    #[test]
    fn an_outage_fails_calls_and_keeps_messages() {
        let mut queue = Queue::new(0, Quirks::default());
        queue.send(START, "a");
        queue.outage = Some(Outage::Missing);
        assert_eq!(queue.receive(START, 1, HIDE), Err(Error::QueueDoesNotExist));
        queue.outage = Some(Outage::Denied);
        assert_eq!(queue.delete("receipt-0-0"), Err(Error::AccessDenied));
        queue.outage = None;
        assert_eq!(queue.receive(START, 1, HIDE).unwrap().len(), 1);
    }

    #[derive(Debug, Default, PartialEq)]
    struct Trace {
        bodies: Vec<u32>,
        short: u32,
        failed: usize,
        throttled: u32,
    }

    fn empty_an_awkward_queue(seed: u64) -> Trace {
        let mut queue = Queue::new(seed, Quirks::AWKWARD);
        for n in 0..500 {
            queue.send(START, n.to_string());
        }
        let (mut now, mut trace) = (START, Trace::default());
        while !queue.is_empty() {
            now += HIDE;
            let backlog = queue.ids().len();
            let Ok(batch) = queue.receive(now, 10, HIDE) else {
                trace.throttled += 1;
                continue;
            };
            trace.short += u32::from(batch.len() < backlog.min(10));
            trace.bodies.extend(batch.iter().map(|d| d.body.parse::<u32>().unwrap()));
            let receipts: Vec<_> = batch.iter().map(|d| &d.receipt).collect();
            trace.failed += queue.delete_batch(&receipts).map_or(0, |failed| failed.len());
        }
        trace
    }

    #[test]
    fn an_awkward_queue_shows_its_quirks_and_loses_nothing() {
        let trace = empty_an_awkward_queue(1);
        assert!(trace.short > 0 && trace.failed > 0 && trace.throttled > 0);
        assert_eq!(trace.bodies.iter().collect::<BTreeSet<_>>().len(), 500);
    }

    #[test]
    fn a_duplicate_outlives_the_delete() {
        let mut queue = Queue::new(0, Quirks { duplicate: 1.0, ..Quirks::default() });
        let id = queue.send(START, "a");
        let first = queue.receive(START, 10, HIDE).unwrap().remove(0);
        queue.delete(&first.receipt).unwrap();
        assert_eq!(queue.receive(START, 10, HIDE).unwrap()[0].id, id);
    }

    #[test]
    fn the_seed_fixes_the_run() {
        assert_eq!(empty_an_awkward_queue(1), empty_an_awkward_queue(1));
        assert_ne!(empty_an_awkward_queue(1), empty_an_awkward_queue(2));
    }
}
