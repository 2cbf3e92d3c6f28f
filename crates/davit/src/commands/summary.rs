//! One record as `-o json` shows it. These fields are public, and never change.

use davit_core::{
    disruption::{Phase, QueueReason, Record},
    kernel::{Cause, Unknown, time::seconds},
};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

/// A controller that means to handle a record has written its status within this time.
const PICK_UP_TIME: SignedDuration = seconds(10);

/// The fields of one entry in `disruptions`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    name: String,
    node: Option<String>,
    cause: Cause,
    phase: Option<Phase>,
    deadline: Option<Timestamp>,
    pods_left: Option<u32>,
    pods_blocked: usize,
    message: Option<String>,
}

impl Summary {
    /// Summarises a record.
    pub fn of(record: &Record) -> Self {
        Self {
            name: record.meta.key.to_string(),
            node: record.node_name().map(ToString::to_string),
            cause: record.spec.cause,
            phase: record.status.phase,
            deadline: record.spec.deadline,
            pods_left: record.status.pods_left,
            pods_blocked: record.status.blockers.as_ref().map_or(0, Vec::len),
            message: record.status.message.clone(),
        }
    }
}

/// The node's name or, until there is one, the machine's.
pub fn target(record: &Record) -> String {
    record.node_name().map_or_else(|| record.instance().unwrap_or_default().to_string(), ToString::to_string)
}

/// Whether no controller has picked the record up in the time that one should.
pub fn is_neglected(record: &Record, now: Timestamp) -> bool {
    record.status.phase.is_none() && now.duration_since(record.meta.created) >= PICK_UP_TIME
}

/// Whether the record waits for a halt to be lifted.
pub fn is_halted(record: &Record) -> bool {
    waits_for(record, QueueReason::Halted)
}

/// Whether the record is Queued for this reason.
pub fn waits_for(record: &Record, reason: QueueReason) -> bool {
    record.status.queue.as_ref().is_some_and(|queue| queue.reason == reason)
}

/// The kind that the drain waits for davit to be able to list.
pub fn unknown_kind(record: &Record) -> Option<&str> {
    Unknown::kind_in(record.status.message.as_deref()?)
}

/// Whether the drain will not end by itself, or not in time.
pub fn is_stuck(record: &Record, now: Timestamp) -> bool {
    let status = &record.status;
    let is_held = status.fenced_at.is_none() || status.blockers.as_ref().is_some_and(|all| !all.is_empty());
    let is_overdue = record.spec.deadline.is_some_and(|deadline| deadline < now);
    is_neglected(record, now)
        || is_halted(record)
        || waits_for(record, QueueReason::NoRoom)
        || waits_for(record, QueueReason::Retrying)
        || unknown_kind(record).is_some()
        || (status.phase == Some(Phase::Draining) && (is_held || is_overdue))
}
