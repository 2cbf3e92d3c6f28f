//! Why a record gets no slot, and the Queued status that says so.

use jiff::Timestamp;

use super::stuck;
use crate::{
    cluster::Node,
    disruption::{
        Plan, Situation,
        record::{Phase, QueueReason, Queueing, Record, RecordStatus, Retry, deadline, progress},
    },
    kernel::time::{whole_millis, whole_seconds},
};

/// Why a record gets no slot.
pub(super) struct Wait {
    pub queue: Queueing,
    /// What the record waits for, in words that follow "Waiting for".
    pub what: String,
}

impl Wait {
    /// The wait of a record whose node has just been given back.
    pub fn retrying(time: Timestamp) -> Self {
        Self::new(QueueReason::Retrying, format!("its next try, from {}", whole_seconds(time)))
    }

    pub fn new(reason: QueueReason, what: String) -> Self {
        Self { queue: Queueing { reason, ..Queueing::default() }, what }
    }
}

/// Writes the Queued status.
pub(super) fn report_wait(
    situation: Situation<'_>,
    record: &Record,
    node: &Node,
    wait: Wait,
    plan: &mut Plan,
) {
    set_queued(situation, record, node, wait, record.status.retry.clone(), plan);
}

/// Sets a record whose drain is stuck back to Queued, which voids its slot.
pub(super) fn give_way(situation: Situation<'_>, record: &Record, node: &Node, plan: &mut Plan) {
    let retry = stuck::next_retry(record, situation.now);
    let wait = Wait::retrying(stuck::next_try_at(&retry));
    set_queued(situation, record, node, wait, Some(Box::new(retry)), plan);
}

fn set_queued(
    situation: Situation<'_>,
    record: &Record,
    node: &Node,
    wait: Wait,
    retry: Option<Box<Retry>>,
    plan: &mut Plan,
) {
    let mut message = format!("Waiting for {}.", wait.what.trim_end_matches('.'));
    if let Some(time) = deadline::latest_start(situation, record, node) {
        message += &format!(" For its deadline, it starts by {} in any case.", whole_seconds(time));
    }
    if let Some(blocker) = retry.as_ref().and_then(|retry| retry.blocker.as_ref()) {
        message += &format!(
            " The node was given back, as pod {} held the last try up: {}",
            blocker.pod, blocker.message
        );
    }
    let since = record.status.queue.as_ref().map_or(whole_millis(situation.now), |queue| queue.since);
    let deferred_since = (wait.queue.reason == QueueReason::Deferred).then_some(whole_seconds(situation.now));
    // A drain that has lost its exemption or its slot starts afresh.
    let status = RecordStatus {
        queue: Some(Box::new(Queueing { since, ..wait.queue })),
        fenced_at: None,
        pods_left: None,
        pods_total: None,
        late_pods: None,
        retry,
        deferred_since: record.status.deferred_since.or(deferred_since),
        ..progress::status(situation, record, Some(node), Phase::Queued, message)
    };
    progress::set_status(situation, record, status, plan);
}
