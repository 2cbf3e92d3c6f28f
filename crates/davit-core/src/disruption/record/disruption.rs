//! Several live records for one node make one drain, to the earliest deadline.

use jiff::{SignedDuration, Timestamp};

use super::{deadline, deadline::Deadline, model::Record, status::RecordStatus};
use crate::{
    cluster::{FenceNote, Node, Pod},
    disruption::Situation,
    kernel::{
        Cause, Timer,
        time::{before, seconds},
    },
};

/// Covers the calls between deciding to stop a pod and the kubelet learning of it. With less they would come out of
/// the pod's grace, and with more its PDB would give way sooner than it must.
const MARGIN: SignedDuration = seconds(5);

/// Several live records for one node make one drain, to the earliest deadline.
#[derive(Clone, Debug)]
pub struct Disruption<'a> {
    /// The record whose cause and deadline the node and its pods show.
    pub lead: &'a Record,
    pub(crate) records: Vec<&'a Record>,
    /// None of the records takes the machine away by itself, or not before a deadline.
    pub(crate) is_voluntary: bool,
    deadlines: Vec<Deadline>,
    pod_grace: Option<SignedDuration>,
}

impl<'a> Disruption<'a> {
    /// The drain that these records make, if there are any. A record that asks for the fence alone leads only if
    /// they all do.
    pub(crate) fn under(situation: Situation<'_>, records: &[&'a Record]) -> Option<Self> {
        let Situation { settings, now, .. } = situation;
        let all = records.iter().copied();
        let evicting = Self::of(all.clone().filter(|record| situation.evicts_for(record)), now);
        let disruption = evicting.or_else(|| Self::of(all, now))?;
        let is_voluntary = disruption.records.iter().all(|record| deadline::is_voluntary(situation, record));
        Some(Self { pod_grace: settings.drain.pod_grace, is_voluntary, ..disruption })
    }

    /// Joins the records, with the one whose enforced deadline is earliest as the lead.
    pub(crate) fn of(records: impl Iterator<Item = &'a Record>, now: Timestamp) -> Option<Self> {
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

    /// The lead record's cause, which the taint, the conditions and the Events name.
    pub fn cause(&self) -> Cause {
        self.lead.spec.cause
    }

    /// The earliest enforced deadline.
    pub fn deadline(&self) -> Option<Timestamp> {
        self.deadlines.iter().map(|deadline| deadline.at).min()
    }

    /// The earliest enforced deadline that is still to come.
    pub(crate) fn next_deadline(&self, timer: &mut Timer) -> Option<Timestamp> {
        self.deadlines.iter().map(|deadline| deadline.at).filter(|at| timer.set(*at).is_pending()).min()
    }

    /// The earliest middle of any record's notice. No PDB gives way before it.
    pub fn halfway(&self) -> Option<Timestamp> {
        self.deadlines.iter().map(|deadline| deadline.halfway).min()
    }

    /// Whether the drain is voluntary, and no deadline presses yet.
    pub(crate) fn can_wait(&self, situation: Situation<'_>, node: &Node, timer: &mut Timer) -> bool {
        self.records.iter().all(|record| deadline::can_wait(situation, record, node, timer))
    }

    /// The statuses that tell of this fence, and not of an earlier one.
    fn under_fence(&self, note: &FenceNote) -> impl Iterator<Item = &'a RecordStatus> {
        let since = Some(note.since);
        self.records.iter().map(|record| &record.status).filter(move |status| status.fenced_at == since)
    }

    pub(crate) fn was_drained(&self, note: &FenceNote) -> bool {
        self.under_fence(note).any(|status| status.drained_at.is_some())
    }

    pub(crate) fn emptied_at(&self, note: &FenceNote) -> Option<Timestamp> {
        self.under_fence(note).filter_map(|status| status.emptied_at).min()
    }

    pub(crate) fn grace(&self, pod: &Pod) -> SignedDuration {
        self.pod_grace.unwrap_or(pod.template.grace)
    }

    /// The pod's delete time: when it stops waiting for its PDB and for its turn, so that it gets its grace before
    /// the machine goes. It is never before the middle of the notice.
    pub fn delete_at(&self, pod: &Pod) -> Option<Timestamp> {
        self.delete_times_for(self.grace(pod)).min()
    }

    /// The delete time of a pod that can do without its grace. No pod's is later.
    pub(crate) fn latest_delete_at(&self) -> Option<Timestamp> {
        self.delete_times_for(SignedDuration::ZERO).min()
    }

    /// The pod's first delete time, with its grace or without and under any deadline, that is not before `time`.
    pub(crate) fn delete_at_from(&self, pod: &Pod, time: Timestamp) -> Option<Timestamp> {
        let times = self.delete_times_for(self.grace(pod)).chain(self.delete_times_for(SignedDuration::ZERO));
        times.filter(|at| *at >= time).min()
    }

    fn delete_times_for(&self, grace: SignedDuration) -> impl Iterator<Item = Timestamp> {
        let delete_at =
            move |deadline: &Deadline| before(before(deadline.at, grace), MARGIN).max(deadline.halfway);
        self.deadlines.iter().map(delete_at)
    }
}
