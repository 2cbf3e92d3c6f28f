//! The queue of voluntary work: who gets a slot in the ledger, and what each of the others waits for.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::{
    Plan, Situation, census::Census, limit::Limit, policy_status, repair, report, rules::Rules, settle, turn,
};
use crate::{
    action::{Action, Step},
    history::Attempt,
    model::{Holder, Meta, Node, Phase, QueueReason, Queueing, Record, Slot},
    time::{after, seconds, whole_millis, whole_seconds},
    view::Subject,
};

/// Keeps the ledger below the size that an object may have.
const SLOTS_MAX: usize = 600;
/// A slot that was never used is taken back once no fence that was sent on it can still land.
const UNUSED_SLOT_LIFETIME: SignedDuration = seconds(60);
/// Only these name the holders, or each admission would rewrite every record behind it.
const POSITIONS_MAX: i32 = 10;
/// How long the watches get to start before a record is told that it waits for them.
const START_UP: SignedDuration = seconds(5);

pub(super) struct Wait {
    queue: Queueing,
    /// Follows "Waiting for".
    what: String,
}

impl Wait {
    fn new(reason: QueueReason, what: String) -> Self {
        Self { queue: Queueing { reason, ..Queueing::default() }, what }
    }
}

struct Admission<'a> {
    situation: Situation<'a>,
    census: Census<'a>,
    slots: Vec<Slot>,
    /// Each slot whose pods are not running again, with the workload and the time that the wait counts from.
    unsettled: Vec<(Slot, u32, Timestamp)>,
    /// By the limit's name, how many records wait for it so far.
    lines: BTreeMap<String, i32>,
}

pub(super) fn plan_admission(situation: Situation<'_>, plan: &mut Plan) {
    let Situation { view, history, settings, now } = situation;
    let has_work = view.policies().last_seen().iter().next().is_some()
        || !view.slots().is_empty()
        || view.records().iter().any(|record| !record.has_ended() && record.spec.cause.can_wait());
    if !situation.heeds_policies() || !has_work {
        return;
    }
    let census = Census::take(situation, plan);
    let queue = census.queue.clone();
    plan.summary.queued_since = queue.first().map(|(record, node)| turn::due_at(situation, record, node));
    plan.summary.invalid_policies =
        view.policies().last_seen().iter().filter(|policy| policy.error.is_some()).count();
    if queue.is_empty() && view.slots().is_empty() && view.policies().last_seen().iter().next().is_none() {
        return;
    }
    let watches = [
        view.nodes().current_as_of(),
        view.records().current_as_of(),
        view.pods().current_as_of(),
        view.policies().current_as_of(),
        view.ledgers().current_as_of(),
    ];
    if !situation.trusts(&watches, plan) {
        return queue.into_iter().for_each(|(record, node)| wait_for_view(situation, record, node, plan));
    }

    repair::plan_repairs(situation, plan);
    let mut admission =
        Admission { situation, census, slots: Vec::new(), unsettled: Vec::new(), lines: BTreeMap::new() };
    view.slots().iter().for_each(|slot| admission.review(slot, plan));
    let failure = history.last(Step::WriteLedger, &settings.ledger.name).and_then(Attempt::lasting_error);
    for (record, node) in queue {
        let unwritten =
            |error| Wait::new(QueueReason::Ledger, format!("the ledger, which cannot be written: {error}"));
        match admission.consider(record, node, plan).or(failure.map(unwritten)) {
            Some(wait) => tell(situation, record, node, wait, plan),
            None => plan.summary.live_records.push((record.spec.cause, Phase::Queued)),
        }
    }
    plan.summary.slots_held = view.slots().iter().filter(|slot| slot.ended_at.is_none()).count();
    if admission.slots == view.slots() {
        return policy_status::report(situation, &admission.census, plan);
    }
    let new = || Meta { key: settings.ledger.clone(), created: now, ..Meta::default() };
    let ledger = view.ledger().map_or_else(new, |ledger| ledger.meta.clone());
    plan.actions.insert(0, Action::WriteLedger { ledger, slots: admission.slots });
    if failure.is_some() {
        policy_status::report(situation, &Census::take(situation, plan), plan);
    }
}

impl<'a> Admission<'a> {
    /// Keeps the slot while its record holds it, and after that while its pods are waited for.
    fn review(&mut self, slot: &Slot, plan: &mut Plan) {
        let Situation { view, now, .. } = self.situation;
        let record =
            view.records_of(&Subject::Node(slot.node.clone())).find(|record| record.meta.uid == slot.record);
        let mut slot = slot.clone();
        let drained_at = record.and_then(|record| record.status.emptied_at);
        if slot.ended_at.is_none() && self.is_held(&slot, record, plan) {
            view.nodes().named(&slot.node).into_iter().for_each(|node| self.census.hold(node, record));
        } else {
            slot.ended_at.get_or_insert(drained_at.unwrap_or(whole_millis(now)));
        }
        let over_at = slot.ended_at.or(drained_at);
        let since = over_at.unwrap_or(slot.since);
        let short = settle::short_workload(self.situation, &slot.workloads, since, plan);
        match short.filter(|_| !plan.has_reached(after(since, seconds(slot.settle_seconds)), now)) {
            Some(workload) => self.unsettled.push((slot.clone(), workload, since)),
            None if slot.ended_at.is_some() => return,
            None if over_at.is_some() => slot.workloads.clear(),
            None => {}
        }
        self.slots.push(slot);
    }

    fn is_held(&self, slot: &Slot, record: Option<&Record>, plan: &mut Plan) -> bool {
        let Situation { view, now, .. } = self.situation;
        let is_unchanged =
            view.nodes().named(&slot.node).is_some_and(|node| node.meta.version == slot.node_version);
        if is_unchanged && !plan.has_reached(after(slot.since, UNUSED_SLOT_LIFETIME), now) {
            return true;
        }
        let Some(record) = record else {
            // Another leader's watch may be ahead of this one.
            let is_news = !view.records().has_seen(slot.version);
            plan.awaits_view |= is_news;
            return is_news;
        };
        let is_unused = self.census.queue.iter().any(|(queued, _)| queued.meta.uid == slot.record);
        let has_lapsed = is_unused && plan.has_reached(after(slot.since, UNUSED_SLOT_LIFETIME), now);
        !(record.has_ended() || self.census.withdrawn.contains(&slot.record) || has_lapsed)
    }

    /// Gives the record a slot, or says what it waits for.
    fn consider(&mut self, record: &'a Record, node: &'a Node, plan: &mut Plan) -> Option<Wait> {
        let situation = self.situation;
        let (rules, limits) = (Rules::of(situation, Some(node)), turn::limits(situation, record, node, plan));
        if !turn::joins_drain(situation, node) {
            let halt = rules.halt_for(record, plan).map(|(reason, what)| Wait::new(reason, what));
            let wait = halt.or_else(|| self.full_budget(&limits, node));
            if let Some(wait) = wait.or_else(|| self.unsettled_drain(&limits, node, &rules, plan)) {
                return Some(wait);
            }
        }
        self.slots.retain(|slot| slot.record != record.meta.uid);
        if self.slots.len() >= SLOTS_MAX {
            return Some(Wait::new(
                QueueReason::Ledger,
                format!("room in the ledger, which takes {SLOTS_MAX} slots"),
            ));
        }
        let mut pools: Vec<_> = limits.iter().map(|limit| limit.pool()).collect();
        pools.dedup();
        self.slots.push(Slot {
            node: node.name().clone(),
            record: record.meta.uid.clone(),
            version: record.meta.version,
            node_version: node.meta.version,
            since: whole_millis(situation.now),
            ended_at: None,
            pools,
            settle_seconds: rules.settle_timeout().as_secs(),
            workloads: settle::workloads_on(situation.view, node),
        });
        self.census.hold(node, Some(record));
        None
    }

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
            let holders: Option<Vec<_>> =
                position.map(|_| holders.into_iter().take(report::LISTED_PODS_MAX).cloned().collect());
            let what = match (allowed, &holders) {
                (0, _) => format!("{name}, which allows no node to be down now"),
                (_, Some(holders)) => {
                    format!("a slot: {name} allows {allowed} down, and has {}", named(holders))
                }
                (_, None) => format!("a slot in {name}, behind at least {POSITIONS_MAX} others"),
            };
            let allowed = i32::try_from(allowed).ok();
            Some(Wait {
                queue: Queueing { budget: Some(name), allowed, position, holders, ..Queueing::default() },
                what,
            })
        })
    }

    fn unsettled_drain(
        &self,
        limits: &[Limit<'_>],
        node: &Node,
        rules: &Rules<'_>,
        plan: &mut Plan,
    ) -> Option<Wait> {
        let Situation { view, now, .. } = self.situation;
        self.unsettled.iter().find_map(|(slot, workload, since)| {
            let until = after(*since, rules.settle_timeout().min(seconds(slot.settle_seconds)));
            let is_near =
                slot.node != *node.name() && limits.iter().any(|limit| slot.pools.contains(&limit.pool()));
            (is_near && !plan.has_reached(until, now)).then(|| {
                let (pods, until) = (settle::describe(view, *workload), whole_seconds(until));
                Wait::new(
                    QueueReason::Settling,
                    format!("{pods} from {} to run again, until {until}", slot.node),
                )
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

/// What a record was told last is likely still true, so it stands.
fn wait_for_view(situation: Situation<'_>, record: &Record, node: &Node, plan: &mut Plan) {
    let Situation { view, history, now, .. } = situation;
    if record.status.phase == Some(Phase::Queued) || !plan.has_reached(after(history.began, START_UP), now) {
        return plan.summary.live_records.push((record.spec.cause, Phase::Queued));
    }
    let what = match view.is_partial() {
        true => "a controller, as an agent cannot count budgets",
        false => "a current view of policies, pods and the ledger; davit's log says what is missing",
    };
    tell(situation, record, node, Wait::new(QueueReason::Ledger, what.into()), plan);
}

fn tell(situation: Situation<'_>, record: &Record, node: &Node, wait: Wait, plan: &mut Plan) {
    let mut message = format!("Waiting for {}.", wait.what.trim_end_matches('.'));
    if let Some(time) = turn::last_safe_moment(situation, record, node) {
        message += &format!(" For its deadline, it starts by {} in any case.", whole_seconds(time));
    }
    let since = record.status.queue.as_ref().map_or(whole_millis(situation.now), |queue| queue.since);
    let mut status = report::status(situation, record, Some(node), Phase::Queued, message);
    status.queue = Some(Box::new(Queueing { since, ..wait.queue }));
    report::set_status(situation, record, status, plan);
}
