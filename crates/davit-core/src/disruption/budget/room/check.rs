//! The queue's check for room, with a bound on the work of one plan.

use std::collections::BTreeSet;

use jiff::SignedDuration;

use super::{CONTINUE_AFTER, RECHECK, WORK_MAX, departure, holds, is_checked};
use crate::{
    cluster::{Departure, Move, Node, Placer},
    disruption::{
        Plan, Situation,
        action::DisruptionAction,
        record::{QueueReason, Record, Rules},
    },
    kernel::{
        Step, Uid, Unknown,
        time::{after, seconds},
    },
};

/// Of the records that wait for room, one plan judges again about as many as this divided by the count of nodes.
const RECHECKED_NODES_MAX: usize = 20_000;
/// The most pods of other drains that compete for the room. With fewer, a lack of room is still certain, and each
/// drain looks again before it evicts.
const OTHERS_MAX: usize = 500;
/// How old a read of an owner's template may be.
const TEMPLATE_AGE_MAX: SignedDuration = seconds(60);

/// What the check says of one record.
pub(in crate::disruption::budget) enum Answer {
    /// No pod that serves is known to lack room.
    Go,
    /// What the drain waits for, in words that follow "Waiting for".
    Lacks(String),
    /// A verdict needs a kind that is unknown.
    Unknown(Unknown),
    /// It lacked room when it was last judged, and it is not its turn to be judged again.
    Unchanged,
    /// The answer comes in a moment, so the record keeps its place.
    Soon,
}

/// The checks of one plan of the queue.
pub(in crate::disruption::budget) struct RoomCheck<'a> {
    situation: Situation<'a>,
    placer: Placer<'a>,
    /// By UID, the pods that a job's rule leaves on their nodes.
    skipped: &'a BTreeSet<Uid>,
    /// By UID, the records that wait for room and are not judged again in this plan.
    passed_over: BTreeSet<&'a Uid>,
}

impl<'a> RoomCheck<'a> {
    /// Chooses which of the records that wait for room are judged again. They take turns by the second.
    pub fn new(
        situation: Situation<'a>,
        queue: &[(&'a Record, &'a Node)],
        skipped: &'a BTreeSet<Uid>,
        plan: &mut Plan,
    ) -> Self {
        let Situation { view, now, .. } = situation;
        let waits = |record: &&Record| {
            record.status.queue.as_ref().is_some_and(|it| it.reason == QueueReason::NoRoom)
        };
        let mut waiting: Vec<_> = queue.iter().map(|(record, _)| *record).filter(waits).collect();
        let at_once = (RECHECKED_NODES_MAX / view.nodes().count().max(1)).max(1);
        let mut passed_over = BTreeSet::new();
        if waiting.len() > at_once {
            let turn = usize::try_from(now.as_second()).unwrap_or(0).wrapping_mul(at_once) % waiting.len();
            waiting.rotate_left(turn);
            passed_over.extend(waiting[at_once..].iter().map(|record| &record.meta.uid));
            plan.timer.set(after(now, seconds(1)));
        }
        Self { situation, placer: Placer::new(view), skipped, passed_over }
    }

    /// Whether the record's pods would have room, beside those that the drains of `under_way` have yet to move.
    pub fn ask(
        &mut self,
        record: &'a Record,
        node: &'a Node,
        under_way: impl Iterator<Item = &'a Node>,
        plan: &mut Plan,
    ) -> Answer {
        let Situation { now, .. } = self.situation;
        if !is_checked(&Rules::of(self.situation, Some(node)), node, &[record]) {
            return Answer::Go;
        }
        if self.passed_over.contains(&record.meta.uid) {
            return Answer::Unchanged;
        }
        let mut departure = self.departure(node);
        if !departure.moves.iter().any(|it| it.pod.is_serving()) {
            return Answer::Go;
        }
        let was_lacking = record.status.queue.as_ref().is_some_and(|it| it.reason == QueueReason::NoRoom);
        if !self.has_templates(&departure, plan) {
            return if was_lacking { Answer::Unchanged } else { Answer::Soon };
        }
        if self.placer.work() > WORK_MAX && !was_lacking {
            plan.timer.set(after(now, CONTINUE_AFTER));
            return Answer::Soon;
        }
        for other in under_way.filter(|other| other.name() != node.name()) {
            departure.closed.insert(other.name());
            if departure.others.len() < OTHERS_MAX {
                let Departure { moves, others, .. } = self.departure(other);
                // A surge that has begun has its extra pods already.
                let is_to_come = |it: &Move<'_>| !(it.is_surged && other.fence().is_some());
                departure.others.extend(moves.into_iter().filter(is_to_come).chain(others));
            }
        }
        let placements = self.placer.place(&departure);
        let lacking: Vec<_> = placements.iter().filter(|it| holds(it)).collect();
        if let [first, rest @ ..] = &lacking[..] {
            plan.timer.set(after(now, RECHECK));
            let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
            return Answer::Lacks(format!("room for pod {}{more}: {}", first.pod.meta.key, first.reason));
        }
        match placements.into_iter().filter(|it| it.pod.is_serving()).find_map(|it| it.missing) {
            Some(unknown) => {
                plan.timer.awaits_view = true;
                Answer::Unknown(unknown)
            }
            None => Answer::Go,
        }
    }

    fn departure(&self, node: &'a Node) -> Departure<'a> {
        departure(&Rules::of(self.situation, Some(node)), node, |pod| self.skipped.contains(&pod.meta.uid))
    }

    /// Asks for the templates that the verdicts should go by, and returns whether none is awaited. An owner that
    /// cannot be read is taken to make its pods as they are.
    fn has_templates(&self, departure: &Departure<'_>, plan: &mut Plan) -> bool {
        let Situation { view, history, now, .. } = self.situation;
        let owners: BTreeSet<_> =
            departure.moves.iter().filter_map(|it| Placer::template_owner(it.pod)).collect();
        let mut has_all = true;
        for owner in owners {
            let requester = format!("template of {owner}").into();
            let read_at = view.owner_snapshot(&owner, now).map(|(_, time)| time);
            let tried_at = history.last(Step::ReadOwner, &requester).map(|attempt| attempt.at);
            if read_at.max(tried_at).is_none_or(|time| after(time, TEMPLATE_AGE_MAX) <= now) {
                plan.actions.push(DisruptionAction::ReadOwner { requester, owner });
                has_all = false;
            }
        }
        has_all
    }
}
