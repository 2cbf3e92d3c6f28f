//! Folds a node's live records into one disruption, and says when its deadline bites.

use crate::timer::Timer;
use jiff::{SignedDuration, Timestamp};

use super::{Plan, Situation, rules::Rules, turn};
use crate::{
    model::{Cause, FenceNote, Node, Pod, Record, RecordStatus},
    time::{after, before, seconds, whole_millis},
};

/// Covers the calls between deciding to stop a pod and the kubelet hearing of it.
const MARGIN: SignedDuration = seconds(5);

/// A drain that begins this long after its deadline has missed it, and is an ordinary drain.
const OUTLIVED: SignedDuration = seconds(300);

/// A deadline that davit learned of in time, and so enforces.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Deadline {
    pub at: Timestamp,
    /// Until here nothing gives way, however long a pod's grace is.
    pub halfway: Timestamp,
}

impl Deadline {
    /// `None` too for a deadline that had passed on arrival: that machine is either gone or was never taken, and
    /// overriding a budget or cutting grace would help in neither case.
    pub fn of(record: &Record, now: Timestamp) -> Option<Self> {
        let at = record.spec.deadline.filter(|_| record.spec.cause != Cause::Manual || record.spec.force)?;
        let since = known_since(record, now)?;
        let gave_notice = record.spec.notice.as_ref().is_none_or(|notice| notice.time < at);
        // davit was away, and finds the machine still there.
        let was_outlived = record.status.fenced_at.unwrap_or(now) > after(at, OUTLIVED);
        (gave_notice && since < at && !was_outlived)
            .then(|| Self { at, halfway: after(since, at.duration_since(since) / 2) })
    }
}

/// When the record's present deadline became known.
pub(super) fn known_since(record: &Record, now: Timestamp) -> Option<Timestamp> {
    let deadline = record.spec.deadline?;
    let stored = record.status.deadline_since.filter(|_| record.status.observed_deadline == Some(deadline));
    // `creationTimestamp` is rounded down, and the benefit of that doubt goes to the budget.
    let created = after(record.meta.created, seconds(1));
    let unedited = (record.generation <= 1).then_some(created);
    // A slow clock must not make an edit look older than its record.
    Some(stored.or(unedited).unwrap_or(whole_millis(now).max(created)))
}

/// Several live records for one node make one drain, to the earliest deadline.
#[derive(Clone, Debug)]
pub struct Disruption<'a> {
    /// The record whose cause and deadline the node and its pods show.
    pub lead: &'a Record,
    pub(super) records: Vec<&'a Record>,
    /// None of them takes the machine away by itself, or not before a deadline.
    pub(super) is_voluntary: bool,
    deadlines: Vec<Deadline>,
    pod_grace: Option<SignedDuration>,
}

impl<'a> Disruption<'a> {
    /// A record that asks for the fence alone leads only if they all do.
    pub(super) fn under(situation: Situation<'_>, records: &[&'a Record]) -> Option<Self> {
        let (Situation { settings, now, .. }, all) = (situation, records.iter().copied());
        let evicting = Self::of(all.clone().filter(|record| situation.evicts_for(record)), now);
        let disruption = evicting.or_else(|| Self::of(all, now))?;
        let is_voluntary = disruption.records.iter().all(|record| turn::is_voluntary(situation, record));
        Some(Self { pod_grace: settings.pod_grace, is_voluntary, ..disruption })
    }

    pub(super) fn of(records: impl Iterator<Item = &'a Record>, now: Timestamp) -> Option<Self> {
        let records: Vec<_> = records.map(|record| (record, Deadline::of(record, now))).collect();
        let rank = |&&(record, deadline): &&(&'a Record, Option<Deadline>)| {
            (
                deadline.is_none(),
                record.spec.deadline.unwrap_or(Timestamp::MAX),
                record.noticed_at(),
                &record.meta.key,
            )
        };
        let lead = records.iter().min_by_key(rank)?.0;
        Some(Self {
            lead,
            records: records.iter().map(|(record, _)| *record).collect(),
            is_voluntary: false,
            deadlines: records.iter().filter_map(|(_, deadline)| *deadline).collect(),
            pod_grace: None,
        })
    }

    pub fn cause(&self) -> Cause {
        self.lead.spec.cause
    }

    /// The earliest enforced deadline.
    pub fn deadline(&self) -> Option<Timestamp> {
        self.deadlines.iter().map(|deadline| deadline.at).min()
    }

    pub(super) fn next_deadline(&self, now: Timestamp, timer: &mut Timer) -> Option<Timestamp> {
        self.deadlines.iter().map(|deadline| deadline.at).filter(|at| timer.set(*at).is_pending()).min()
    }

    pub fn halfway(&self) -> Option<Timestamp> {
        self.deadlines.iter().map(|deadline| deadline.halfway).min()
    }

    /// It is voluntary, and no deadline presses yet.
    pub(super) fn can_wait(&self, situation: Situation<'_>, node: &Node, timer: &mut Timer) -> bool {
        self.records.iter().all(|record| turn::can_wait(situation, record, node, timer))
    }

    /// Why a voluntary drain must do no more for now, in words that follow "Waiting for".
    pub(super) fn halt(&self, situation: Situation<'_>, node: &Node, timer: &mut Timer) -> Option<String> {
        if !self.can_wait(situation, node, timer) {
            None
        } else if situation.view.is_partial() {
            Some("a controller, as an agent reads no policy".into())
        } else if let Err(unknown) = timer.require_current(situation.view.policies()) {
            Some(unknown.to_string())
        } else {
            let rules = Rules::of(situation, Some(node));
            let halts: Option<Vec<_>> =
                self.records.iter().map(|record| rules.halt_for(record, timer)).collect();
            halts?.pop().map(|(_, what)| what)
        }
    }

    /// The statuses that tell of this fence, and not of an earlier one.
    pub(super) fn under_fence(&self, note: &FenceNote) -> impl Iterator<Item = &'a RecordStatus> {
        let since = Some(note.since);
        self.records.iter().map(|record| &record.status).filter(move |status| status.fenced_at == since)
    }

    pub(super) fn was_drained(&self, note: &FenceNote) -> bool {
        self.under_fence(note).any(|status| status.drained_at.is_some())
    }

    pub(super) fn emptied_at(&self, note: &FenceNote) -> Option<Timestamp> {
        self.under_fence(note).filter_map(|status| status.emptied_at).min()
    }

    pub(super) fn grace(&self, pod: &Pod) -> SignedDuration {
        self.pod_grace.unwrap_or(pod.template.grace)
    }

    /// When the pod stops waiting for its budget and for its turn.
    pub fn delete_at(&self, pod: &Pod) -> Option<Timestamp> {
        self.delete_times_for(self.grace(pod)).min()
    }

    /// The last call of a pod that can do without its grace. No pod's is later.
    pub(super) fn latest_delete_at(&self) -> Option<Timestamp> {
        self.delete_times_for(SignedDuration::ZERO).min()
    }

    /// The first call of any deadline that is not before this time.
    pub(super) fn delete_at_from(&self, pod: &Pod, time: Timestamp) -> Option<Timestamp> {
        let calls = self.delete_times_for(self.grace(pod)).chain(self.delete_times_for(SignedDuration::ZERO));
        calls.filter(|call| *call >= time).min()
    }

    fn delete_times_for(&self, grace: SignedDuration) -> impl Iterator<Item = Timestamp> {
        let call =
            move |deadline: &Deadline| before(before(deadline.at, grace), MARGIN).max(deadline.halfway);
        self.deadlines.iter().map(call)
    }
}
