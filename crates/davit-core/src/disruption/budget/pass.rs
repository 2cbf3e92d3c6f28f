//! One pass over the queue, which gives each record a slot or finds what it waits for.

use std::collections::BTreeMap;

use super::{
    census::Census,
    ledger::Slot,
    limit::Limit,
    losses,
    losses::Losses,
    overlap::Overlap,
    query_gates::{self, GateCheck},
    room::{Answer, RoomCheck},
    stuck::{self, Stuck},
    wait::Wait,
    windows,
};
use crate::{
    cluster::Node,
    disruption::{
        Plan, Situation,
        policy::Holder,
        record::{QueueReason, Queueing, Record, Rules, progress},
    },
    kernel::{Subject, Timer, time::whole_millis},
};

/// The most slots that are held at once. With the losses, this keeps the ledger below the 1 MiB that a ConfigMap
/// may hold.
const SLOTS_MAX: usize = 600;
/// Only this many records in a budget's line have a position and name the holders. If all did, each slot that is
/// granted would rewrite every record behind it.
const POSITIONS_MAX: i32 = 10;

/// What a pass decides for one record.
pub(super) enum Decision {
    /// It has a slot.
    Granted,
    /// It waits.
    Waits(Wait),
    /// It lacks room or an open gate as far as is known, and this pass has nothing new to tell it.
    Unchanged,
    /// It keeps its place, and is decided in a moment.
    Soon,
}

/// One pass over the queue. Each slot that it grants counts against the records behind.
#[derive(Clone)]
pub(super) struct Pass<'a, 'p> {
    situation: Situation<'a>,
    pub census: Census<'a>,
    pub slots: Vec<Slot>,
    pub gates: GateCheck,
    losses: &'p Losses,
    stuck: &'p [Stuck<'a>],
    overlap: Overlap,
    /// By the limit's name, how many records wait for it so far.
    lines: BTreeMap<String, i32>,
}

impl<'a, 'p> Pass<'a, 'p> {
    pub fn new(
        situation: Situation<'a>,
        census: Census<'a>,
        slots: Vec<Slot>,
        losses: &'p Losses,
        stuck: &'p [Stuck<'a>],
    ) -> Self {
        let mut overlap = Overlap::default();
        if !census.queue.is_empty() {
            for node in census.under_way() {
                overlap.add(situation.view, node);
            }
        }
        Self {
            situation,
            census,
            slots,
            gates: GateCheck::default(),
            losses,
            stuck,
            overlap,
            lines: BTreeMap::new(),
        }
    }

    /// Gives the record a slot, or says what it waits for.
    pub fn consider(
        &mut self,
        record: &'a Record,
        node: &'a Node,
        room: &mut RoomCheck<'a>,
        plan: &mut Plan,
    ) -> Decision {
        let situation = self.situation;
        if query_gates::is_reported_held(situation, record) {
            return Decision::Unchanged;
        }
        let limits = Limit::binding(situation, node, record, &mut plan.timer);
        if let Some(wait) = self.obstacle(record, node, &limits, &mut plan.timer) {
            return Decision::Waits(wait);
        }
        self.slots.retain(|slot| slot.record != record.meta.uid);
        if self.slots.len() >= SLOTS_MAX {
            let what = format!("room in the ledger, which takes {SLOTS_MAX} slots");
            return Decision::Waits(Wait::new(QueueReason::Ledger, what));
        }
        // The pods of a drain that is stuck may never move, so no room is kept for them.
        let is_moving = |other: &&Node| self.stuck.iter().all(|it| it.node.name() != other.name());
        let may_ask = limits.iter().all(|&limit| {
            let asking =
                room.placeholders.fresh.iter().filter(|it| limit.covers(situation.settings, it)).count();
            asking + self.census.holders(limit, node).len() < self.census.allowed(limit)
        });
        // Another tool answers for the room itself, and may count on the Pending pods to get it.
        let answer = match record.spec.eviction {
            Some(_) => Answer::Go,
            None => room.ask(record, node, self.census.under_way().filter(is_moving), may_ask, plan),
        };
        let is_granted = match answer {
            Answer::Lacks(what) => return Decision::Waits(Wait::new(QueueReason::NoRoom, what)),
            Answer::Unknown(unknown) => {
                return Decision::Waits(Wait::new(QueueReason::Ledger, unknown.to_string()));
            }
            Answer::Unchanged => return Decision::Unchanged,
            Answer::Soon => false,
            Answer::Go => true,
        };
        self.census.hold(node, Some(record));
        if record.empties(node) {
            self.overlap.add(situation.view, node);
        }
        if !is_granted {
            return Decision::Soon;
        }
        let mut pools: Vec<_> = limits.iter().map(|limit| limit.pool()).collect();
        pools.dedup();
        self.slots.push(Slot {
            node: node.name(),
            record: record.meta.uid.clone(),
            version: record.meta.version,
            since: whole_millis(situation.now),
            tries: stuck::tries(record),
            pools,
            ..Slot::default()
        });
        Decision::Granted
    }

    /// The stuck drain that is to give way, if one of these records could go but for the drains that are stuck.
    pub fn in_the_way(
        &self,
        waiting: &[(&'a Record, &'a Node)],
        room: &mut RoomCheck<'a>,
        plan: &mut Plan,
    ) -> Option<&'p Stuck<'a>> {
        let Situation { view, settings, .. } = self.situation;
        let is_giving_way = |slot: &Slot| {
            view.records_of(&Subject::Node(slot.node.clone()))
                .any(|it| it.meta.uid == slot.record && stuck::is_void(slot, it))
        };
        // One node is given back at a time, since that may be enough.
        if self.stuck.is_empty() || waiting.is_empty() || self.slots.iter().any(is_giving_way) {
            return None;
        }
        let mut without = self.clone();
        for Stuck { node, .. } in self.stuck {
            without.census.give_back(node);
            without.overlap.remove(node);
        }
        let (record, node) = waiting
            .iter()
            .find(|(record, node)| matches!(without.consider(record, node, room, plan), Decision::Granted))?;
        let limits = Limit::binding(self.situation, node, record, &mut plan.timer);
        let mut census = self.census.clone();
        let is_full = |limit: &&Limit<'_>| census.allowed(**limit) <= census.holders(**limit, node).len();
        let full: Vec<_> = limits.iter().filter(is_full).collect();
        self.stuck.iter().find(|it| {
            full.iter().any(|limit| limit.covers(settings, it.node))
                || (full.is_empty() && self.overlap.is_shared(view, node, it.node))
        })
    }

    /// What the record waits for, short of room for its pods.
    fn obstacle(
        &mut self,
        record: &Record,
        node: &Node,
        limits: &[Limit<'_>],
        timer: &mut Timer,
    ) -> Option<Wait> {
        let situation = self.situation;
        let rules = Rules::of(situation, Some(node));
        if let Some((reason, what)) = rules.hold_for(record, timer) {
            return Some(Wait::new(reason, what));
        }
        if let Some(wait) = windows::obstacle(&rules, record, node, timer) {
            return Some(wait);
        }
        if let Some(wait) = self.gates.obstacle(&rules, record, timer) {
            return Some(wait);
        }
        if let Some(time) = stuck::paused_until(record, situation.now, timer) {
            return Some(Wait::retrying(time));
        }
        let loss = losses::obstacle(situation, self.losses, limits, node)
            .map(|(reason, what)| Wait::new(reason, what));
        // A halt needs a person, so it is reported before a full budget, and that before a wait that will pass.
        if loss.as_ref().is_some_and(|wait| wait.queue.reason == QueueReason::Halted) {
            return loss;
        }
        let may_overlap = !record.empties(node) || matches!(limits, [Limit::Unlimited]);
        self.full_budget(limits, node).or(loss).or_else(|| {
            let what = if may_overlap { None } else { self.overlap.obstacle(situation, limits, node) };
            Some(Wait::new(QueueReason::Settling, what?))
        })
    }

    /// The first of the limits that has no room for the node. The record joins that limit's line.
    fn full_budget(&mut self, limits: &[Limit<'_>], node: &Node) -> Option<Wait> {
        limits.iter().find_map(|&limit| {
            let allowed = self.census.allowed(limit);
            let holders = self.census.holders(limit, node);
            if holders.len() < allowed {
                return None;
            }
            let name = limit.to_string();
            let line = self.lines.entry(name.clone()).or_default();
            *line += 1;
            let position = Some(*line).filter(|position| *position <= POSITIONS_MAX);
            let holders: Option<Vec<_>> = position
                .is_some()
                .then(|| holders.into_iter().take(progress::LISTED_PODS_MAX).cloned().collect());
            let what = match (allowed, &holders) {
                (0, _) => format!("{name}, which allows no node to be down now"),
                (_, Some(holders)) => {
                    format!("a slot: {name} allows {allowed} down, and has {}", named(holders))
                }
                (_, None) => format!("a slot in {name}, behind at least {POSITIONS_MAX} others"),
            };
            let allowed = i32::try_from(allowed).ok();
            let reason =
                if matches!(limit, Limit::ManualPace) { QueueReason::Pace } else { QueueReason::Budget };
            Some(Wait {
                queue: Queueing {
                    reason,
                    budget: Some(name),
                    allowed,
                    position,
                    holders,
                    ..Queueing::default()
                },
                what,
            })
        })
    }
}

fn named(holders: &[Holder]) -> String {
    const NAMED_MAX: usize = 5;
    let names = holders.iter().take(NAMED_MAX).map(|holder| format!("{} ({})", holder.node, holder.reason));
    let more = if holders.len() > NAMED_MAX { " and more" } else { "" };
    names.collect::<Vec<_>>().join(", ") + more
}
