//! The queue's check for room, with a bound on the work of one plan.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;

use super::{CONTINUE_AFTER, Placeholders, RECHECK, WORK_MAX, departure, holds, is_checked};
use crate::{
    cluster::{Departure, Node, Placement, Placer, Pod, StandIn},
    disruption::{
        Plan, Situation,
        action::DisruptionAction,
        record::{BlockerReason, Phase, QueueReason, Record, Rules},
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
    pub placeholders: Placeholders<'a>,
}

impl<'a> RoomCheck<'a> {
    /// Chooses which of the records that wait for room are judged again. They take turns by the second.
    pub fn new(
        situation: Situation<'a>,
        queue: &[(&'a Record, &'a Node)],
        skipped: &'a BTreeSet<Uid>,
        placeholders: Placeholders<'a>,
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
        Self { situation, placer: Placer::new(view), skipped, passed_over, placeholders }
    }

    /// Whether the record's pods would have room, beside those that the drains of `under_way` have yet to move.
    /// With `may_ask`, room that is lacking is asked for.
    pub fn ask(
        &mut self,
        record: &'a Record,
        node: &'a Node,
        under_way: impl Iterator<Item = &'a Node>,
        may_ask: bool,
        plan: &mut Plan,
    ) -> Answer {
        let answer = self.judge(record, node, under_way, may_ask, plan);
        if matches!(answer, Answer::Unchanged | Answer::Soon) {
            self.placeholders.keep(record);
        }
        answer
    }

    /// Asks for the room that drains under way have come to lack.
    pub fn ask_for_drains(&mut self, plan: &mut Plan) {
        let Situation { view, settings, .. } = self.situation;
        let lacks = |record: &&Record| {
            record.status.phase == Some(Phase::Draining)
                && !record.spec.cancelled
                && record.status.blockers.iter().flatten().any(|it| it.reason == BlockerReason::NoRoom)
        };
        let by_node: BTreeMap<_, _> =
            view.records().iter().filter(lacks).filter_map(|it| Some((it.node_name()?, it))).collect();
        for (name, record) in by_node {
            if let Some(node) = view.nodes().named(name).filter(|node| settings.selects(node)) {
                // It has its slot, so it waits for no turn to ask.
                self.ask(record, node, std::iter::empty(), true, plan);
            }
        }
    }

    fn judge(
        &mut self,
        record: &'a Record,
        node: &'a Node,
        under_way: impl Iterator<Item = &'a Node>,
        may_ask: bool,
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
                departure.others.extend(moves.into_iter().chain(others));
            }
        }
        let placements = self.placer.place(&departure);
        let lacking: Vec<_> = placements.iter().filter(|it| holds(it)).collect();
        if let [first, rest @ ..] = &lacking[..] {
            plan.timer.set(after(now, RECHECK));
            let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
            let stand_ins = || stand_ins(&mut self.placer, &departure, &placements);
            let asked = self.placeholders.ask(record, node, may_ask, stand_ins, plan).unwrap_or_default();
            let what = format!("room for pod {}{more}: {} {asked}", first.pod.meta.key, first.reason);
            return Answer::Lacks(what.trim_end().into());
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

/// A stand-in for each leaving pod of every workload that lacks room. Those that fit need one too, or the rest would
/// take their places and be Pending no longer.
fn stand_ins<'a>(
    placer: &mut Placer<'a>,
    departure: &Departure<'a>,
    placements: &[Placement<'a>],
) -> Vec<(&'a Pod, StandIn)> {
    let lacking: BTreeSet<_> =
        placements.iter().filter(|it| it.lacks_room()).map(|it| it.pod.workload_id()).collect();
    let moves = departure.moves.iter().filter(|it| lacking.contains(&it.pod.workload_id()));
    moves.filter_map(|it| Some((it.pod, placer.stand_in(departure, it)?))).collect()
}
