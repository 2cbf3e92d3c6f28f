//! One record as `-o json` shows it. These fields are public, and never change.

use davit_core::{
    disruption::{EvictionReason, Phase, QueueReason, Record, Tool},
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
    #[serde(skip_serializing_if = "Option::is_none")]
    eviction: Option<Asker>,
}

/// Who asked for an Eviction, and why.
#[derive(Serialize)]
struct Asker {
    users: Vec<String>,
    tool: Tool,
    reason: EvictionReason,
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
            eviction: record.spec.eviction.as_deref().map(|origin| Asker {
                users: origin.users.clone(),
                tool: origin.tool,
                reason: origin.reason,
            }),
        }
    }
}

/// The node's name or, until there is one, the machine's.
pub fn target(record: &Record) -> String {
    record.node_name().map_or_else(|| record.instance().unwrap_or_default().to_string(), ToString::to_string)
}

/// The cause and, for another tool's evictions, who asked.
pub fn cause(record: &Record) -> String {
    match &record.spec.eviction {
        Some(origin) => format!("{} by {}", record.spec.cause, origin.asker()),
        None => record.spec.cause.to_string(),
    }
}

/// Whether the drain has begun, and its node is not closed. davit raises no fence for another tool's evictions.
pub fn lacks_fence(record: &Record) -> bool {
    record.status.phase == Some(Phase::Draining)
        && record.status.fenced_at.is_none()
        && record.spec.eviction.is_none()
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

/// Whether the record's repair has failed so far, and no further step is under way.
pub fn has_stalled_repair(record: &Record) -> bool {
    !record.has_ended() && record.status.repair.as_ref().is_some_and(|repair| repair.has_stalled())
}

/// Whether the drain will not end by itself, or not in time.
pub fn is_stuck(record: &Record, now: Timestamp) -> bool {
    let status = &record.status;
    let is_held = lacks_fence(record) || status.blockers.as_ref().is_some_and(|all| !all.is_empty());
    let is_overdue = record.spec.deadline.is_some_and(|deadline| deadline < now);
    is_neglected(record, now)
        || is_halted(record)
        || waits_for(record, QueueReason::NoRoom)
        || waits_for(record, QueueReason::Retrying)
        || unknown_kind(record).is_some()
        || has_stalled_repair(record)
        || (status.phase == Some(Phase::Draining) && (is_held || is_overdue))
}
