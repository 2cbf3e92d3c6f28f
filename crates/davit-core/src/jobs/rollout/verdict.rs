//! What a rollout is waiting for, in the words that both back ends use, and whether that needs a person.

use jiff::{SignedDuration, Timestamp};

use super::{Situation, check_release, model::RolloutPhase};
use crate::{
    disruption::{Hold, Phase, QueueReason, Record},
    jobs::Action,
    kernel::{
        Object, Refusal, Timer, Unknown, VIEW_AGE_MAX, Watched,
        time::{after, seconds},
    },
};

/// A new machine that is not available after this time is taken not to be coming, and the rollout is Blocked.
///
/// This changes only what is reported, since old machines stay either way. A lower value would raise an alert for a
/// slow boot, and a higher one would hide a broken image for longer.
pub(super) const BOOT_TIME: SignedDuration = seconds(900);

/// A phase, and the sentence that goes with it.
pub(super) type Verdict = (RolloutPhase, String);

/// A kind that a rollout cannot go on without.
pub(super) struct Missing {
    unknown: Unknown,
    /// The list has failed or is overdue, so this is more than a first list that is on its way.
    is_reportable: bool,
}

impl Missing {
    pub fn verdict(&self) -> Option<Verdict> {
        self.is_reportable.then(|| (RolloutPhase::Blocked, format!("Waiting for {}.", self.unknown)))
    }
}

/// Succeeds if the kind is listed and its watch is current.
pub(super) fn require<T: Object>(
    situation: Situation<'_>,
    kind: Watched<'_, T>,
    timer: &mut Timer,
) -> Result<(), Missing> {
    let Err(unknown) = timer.require_current(kind) else { return Ok(()) };
    let is_reportable = kind.last_seen().failure().is_some()
        || timer.set(after(situation.history.began, VIEW_AGE_MAX)).is_due();
    Err(Missing { unknown, is_reportable })
}

/// What keeps a drained machine or, if nothing does, what the drain that is furthest from its end is doing.
pub(super) fn drain_verdict<'a>(
    situation: Situation<'_>,
    records: impl Iterator<Item = &'a Record>,
    timer: &mut Timer,
) -> Option<Verdict> {
    let live = records.filter(|record| !record.has_ended());
    let verdicts = live.filter_map(|record| {
        let node = situation.view.nodes().named(record.node_name()?)?;
        let hold = check_release(situation, node, record, timer).err()?;
        // A policy that only records the cause leaves the record Noted for good.
        let is_left_alone =
            record.status.phase == Some(Phase::Noted) && !situation.shared().evicts_for(record);
        let is_halted = record.status.queue.as_ref().is_some_and(|it| it.reason == QueueReason::Halted);
        let needs_person = is_left_alone || is_halted || matches!(hold, Hold::Pod(_));
        let rank = (!needs_person, record.status.blockers.is_none(), record.has_started());
        let message = hold.sentence().or(record.status.message.clone());
        let message = message.as_deref().unwrap_or("Its drain is about to begin.");
        let phase = if needs_person { RolloutPhase::Blocked } else { RolloutPhase::Rolling };
        Some((rank, (phase, format!("Node {}: {message}", node.name()))))
    });
    verdicts.min_by_key(|(rank, _)| *rank).map(|(_, verdict)| verdict)
}

/// The wait for `count` new machines. `since` is when the one that has been coming the longest was ordered or made.
pub(super) fn boot_verdict(count: u32, since: Option<Timestamp>, timer: &mut Timer) -> Verdict {
    if since.is_some_and(|since| timer.set(after(since, BOOT_TIME)).is_due()) {
        (RolloutPhase::Blocked, format!("Halted: new machines are not coming up ({count} unavailable)."))
    } else {
        (RolloutPhase::Rolling, format!("Waiting for machines to be available: {count} more."))
    }
}

/// Reports the first of these actions that keeps failing.
pub(super) fn failure(situation: Situation<'_>, actions: &[Action]) -> Option<Verdict> {
    actions.iter().find_map(|action| {
        let key = action.key();
        let attempt = situation.history.last(key.step, &key.object)?;
        if attempt.was_refused(Refusal::Outdated) {
            return None;
        }
        let error = attempt.lasting_error()?;
        Some((RolloutPhase::Blocked, format!("Could not {action}: {error}")))
    })
}
