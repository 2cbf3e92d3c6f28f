//! A drain that cannot finish gives its node back when that lets another go, and is tried again later.
//!
//! davit never decides beforehand that a drain is hopeless, because some PDBs open only after the cordon. It tries,
//! and the queue takes the slot away by setting the record back to Queued. The node's plan then lifts the fence.

use jiff::{SignedDuration, Timestamp};

use super::{gate, ledger::Slot};
use crate::{
    cluster::{Node, Readiness},
    disruption::{
        Situation,
        record::{BlockerReason, Phase, Record, Retry, Rules},
    },
    kernel::{
        Cause, Timer,
        time::{after, is_future, seconds, whole_millis},
    },
};

/// The default of a policy's `drain.stuckTimeout`. It must outlast what an operator does on seeing a cordon, such as a
/// database's switchover.
const STUCK_TIMEOUT: SignedDuration = seconds(120);
/// The time-out doubles with each try, this many times, so that stuck drains do not keep trading places.
const DOUBLINGS_MAX: i32 = 5;
/// A node that is given back stays open for at least this long, so that pods which had nowhere else can come back.
const PAUSE: SignedDuration = seconds(60);

/// A drain that has been stuck for longer than its time-out.
pub(super) struct Stuck<'a> {
    pub node: &'a Node,
    pub records: Vec<&'a Record>,
}

/// The drains that would give way, the one with the oldest slot first.
pub(super) fn overdue<'a>(situation: Situation<'a>, slots: &[Slot], timer: &mut Timer) -> Vec<Stuck<'a>> {
    let mut found: Vec<Stuck<'_>> = Vec::new();
    for node in slots.iter().filter_map(|slot| situation.view.nodes().named(&slot.node)) {
        if found.iter().all(|it| it.node.name() != node.name()) {
            found.extend(overdue_on(situation, node, timer));
        }
    }
    found
}

/// Whether the node's drain has been stuck for longer than its time-out, and the node could be given back.
pub(crate) fn is_stuck<'a>(situation: Situation<'a>, node: &'a Node, timer: &mut Timer) -> bool {
    overdue_on(situation, node, timer).is_some()
}

fn overdue_on<'a>(situation: Situation<'a>, node: &'a Node, timer: &mut Timer) -> Option<Stuck<'a>> {
    let disruption = gate::disruption_of(situation, &node.name())?;
    // A node that is sick or going would be no better for being open, and a deadline ends the wait by itself.
    let may_reopen = disruption.is_voluntary
        && disruption.deadline().is_none()
        && node.readiness == Readiness::Ready
        && !situation.view.node_claim_of(node).is_some_and(|claim| claim.is_deleting)
        && disruption.records.iter().all(|record| record.spec.cause != Cause::Unhealthy);
    let is_overdue =
        |record: &&Record| gives_way_at(situation, record, node).is_some_and(|time| timer.set(time).is_due());
    (may_reopen && disruption.records.iter().all(is_overdue))
        .then_some(Stuck { node, records: disruption.records })
}

/// When the record's drain has been stuck for long enough, if it is stuck.
fn gives_way_at(situation: Situation<'_>, record: &Record, node: &Node) -> Option<Timestamp> {
    let (rules, status) = (Rules::of(situation, Some(node)), &record.status);
    if status.phase != Some(Phase::Draining) || status.emptied_at.is_some() {
        return None;
    }
    let stored = status.stuck_since?;
    let mut since = if is_future(stored, situation.now) { situation.history.began } else { stored };
    // The wait for Jobs counts from the fence, so it would never end if the node were given back during it.
    let runs_job =
        || situation.view.pods_on(&node.name()).any(|pod| pod.is_active() && pod.owned_by("Job").is_some());
    if let Some(patience) = rules.for_drain(|drain| drain.wait_for_jobs.as_ref()?.get())
        && runs_job()
    {
        since = since.max(after(node.fence()?.since, patience));
    }
    let timeout = rules.for_drain(|drain| drain.stuck_timeout.as_ref()?.get()).unwrap_or(STUCK_TIMEOUT);
    Some(after(since, timeout.saturating_mul(1 << tries(record).clamp(0, DOUBLINGS_MAX))))
}

/// How many tries of the record have ended with its node given back.
pub(super) fn tries(record: &Record) -> i32 {
    record.status.retry.as_ref().map_or(0, |retry| retry.tries)
}

/// Whether the slot was granted for a try that has been given up.
pub(super) fn is_void(slot: &Slot, record: &Record) -> bool {
    slot.tries < tries(record)
}

/// What the status of a record that gives way now is to remember.
pub(super) fn next_retry(record: &Record, now: Timestamp) -> Retry {
    let blocker = record.status.blockers.iter().flatten().next();
    Retry {
        tries: tries(record).saturating_add(1),
        given_back_at: whole_millis(now),
        blocker: blocker.cloned(),
    }
}

/// Until when the record's node stays open, if it was given back only just now. Overruling what held the last try up
/// ends the pause.
pub(super) fn paused_until(record: &Record, now: Timestamp, timer: &mut Timer) -> Option<Timestamp> {
    let retry = record.status.retry.as_ref()?;
    let is_overruled = match retry.blocker.as_ref().map(|blocker| blocker.reason) {
        Some(BlockerReason::DoNotDisrupt | BlockerReason::Deferred) => record.spec.ignore_do_not_disrupt,
        Some(BlockerReason::NoRoom) => record.spec.ignore_room,
        _ => false,
    };
    let until = next_try_at(retry);
    (!is_overruled && !is_future(retry.given_back_at, now) && timer.set(until).is_pending()).then_some(until)
}

/// The earliest time of the next try.
pub(super) fn next_try_at(retry: &Retry) -> Timestamp {
    after(retry.given_back_at, PAUSE)
}
