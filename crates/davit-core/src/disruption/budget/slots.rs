//! How long a slot in the ledger is held.

use jiff::SignedDuration;

use super::{census::Census, ledger::Slot, limit::Limit, stuck};
use crate::{
    disruption::{Situation, record::Record},
    kernel::{
        Timer,
        time::{after, is_future, seconds, whole_millis},
    },
};

/// No fence that was sent on a slot can land later than this: 15 s to send it, 20 s of flight, and a margin. With a
/// lower value a slot could be given to another node while its fence is on the way, which would exceed the budget.
/// A higher one only keeps an unused slot for longer.
const FENCE_FLIGHT: SignedDuration = seconds(60);

/// The slots that are still held, whose nodes then count as down.
pub(crate) fn review<'a>(situation: Situation<'a>, census: &mut Census<'a>, timer: &mut Timer) -> Vec<Slot> {
    let Situation { view, now, .. } = situation;
    let mut held = Vec::new();
    for slot in view.slots().iter().filter(|slot| slot.ended_at.is_none()) {
        let node = view.nodes().named(&slot.node);
        let record = view.records_on(&slot.node).find(|record| record.meta.uid == slot.record);
        let mut slot = Slot { workloads: Vec::new(), ..slot.clone() };
        // A time from a backup or a wrong clock must not hold the slot for ever.
        if is_future(slot.since, now) {
            slot.since = whole_millis(now);
        }
        slot.fenced |= node.is_some_and(|node| node.note.is_some())
            || record.is_some_and(|record| {
                // Another tool's evictions get no fence, and begin with their record's phase.
                let has_begun =
                    record.spec.eviction.is_some() && (record.has_started() || record.has_ended());
                has_begun || record.status.fenced_at.is_some()
            });
        let may_land =
            node.is_some() && !slot.fenced && timer.set(after(slot.since, FENCE_FLIGHT)).is_pending();
        if may_land || is_held(situation, census, &slot, record, timer) {
            if let Some(node) = node {
                census.hold(node, record);
            }
            held.push(slot);
        }
    }
    held
}

/// Whether the slot's record still needs it.
fn is_held(
    situation: Situation<'_>,
    census: &Census<'_>,
    slot: &Slot,
    record: Option<&Record>,
    timer: &mut Timer,
) -> bool {
    let (records, lapses_at) = (situation.view.records(), after(slot.since, FENCE_FLIGHT));
    let Some(record) = record else {
        // If the slot's record is missing, the slot is kept until the watch has caught up, as the record may simply
        // not have arrived yet. A version from a backup may never be reached, so the watch's time counts too.
        let may_be_unseen = !records.has_seen(slot.version) && records.current_as_of() < Some(lapses_at);
        timer.awaits_view |= may_be_unseen;
        return may_be_unseen;
    };
    // Another leader has begun a turn on this slot, which this view of the record does not show yet.
    let is_behind = slot.fenced && record.spec.eviction.is_some() && record.meta.version <= slot.version;
    if is_behind && timer.set(lapses_at).is_pending() {
        return true;
    }
    if stuck::is_void(slot, record) {
        // Pods may be evicted for as long as the fence is up.
        return situation.view.nodes().named(&slot.node).is_some_and(|node| node.note.is_some())
            && !record.has_started();
    }
    let is_unused = census.queue.iter().any(|(queued, _)| queued.meta.uid == slot.record);
    let has_lapsed = is_unused && timer.set(lapses_at).is_due();
    // The pace of manual drains counts no Drained node, so any number of them may be kept.
    let is_done = record.status.drained_at.is_some() && slot.pools == [Limit::ManualPace.pool()];
    !(record.has_ended() || census.withdrawn.contains(&slot.record) || has_lapsed || is_done)
}
