//! The queue of voluntary work: who gets a slot in the ledger, and what each of the others waits for.
//!
//! The queue's plan is [`count_queue`] and then [`grant_slots`]. `jobs::plan` calls them, and between the two lets
//! repair make its records, which needs the same proof that the view is current.

use std::{borrow::Cow, collections::BTreeMap};

use jiff::SignedDuration;

use super::{
    census::Census,
    ledger::{Ledger, Slot},
    limit::Limit,
    losses,
    losses::Losses,
    overlap::Overlap,
    policy_status, slots,
};
use crate::{
    cluster::Node,
    disruption::{
        Plan, Situation,
        action::DisruptionAction,
        policy::Holder,
        record::{Phase, QueueReason, Queueing, Record, RecordStatus, Rules, deadline, progress},
    },
    kernel::{
        Attempt, Meta, Step, Timer, Unknown,
        time::{after, seconds, whole_millis, whole_seconds},
    },
};

/// The most slots that are held at once. With the losses, this keeps the ledger below the 1 MiB that a ConfigMap
/// may hold.
const SLOTS_MAX: usize = 600;
/// Only this many records in a budget's line have a position and name the holders. If all did, each slot that is
/// granted would rewrite every record behind it.
const POSITIONS_MAX: i32 = 10;
/// How long the watches get to start before a record is told that it waits for them.
const START_UP: SignedDuration = seconds(5);
/// Losses alone are written once a second, and a second less often for each this many, so that a storm is not slowed.
const LOSSES_PER_SECOND: usize = 200;

/// The queue as it has been counted, on a view that is current.
pub(crate) struct Count<'a> {
    census: Census<'a>,
    /// A slot is held, or a voluntary record is live.
    has_work: bool,
}

/// Counts what is down and what waits. `None` if there is nothing to decide, or too little is known to decide it.
pub(crate) fn count_queue<'a>(situation: Situation<'a>, plan: &mut Plan) -> Option<Count<'a>> {
    let view = situation.view;
    if !situation.heeds_policies() {
        return None;
    }
    let stored = &*stored_ledger(situation);
    summarise(stored, plan);
    let policies = view.policies().last_seen();
    let has_work = !stored.slots.is_empty()
        || view.records().iter().any(|record| !record.has_ended() && record.spec.cause.may_be_voluntary());
    let is_watching_only = !has_work && policies.count() == 0;
    if is_watching_only
        && (view.is_partial() || !losses::may_exist(situation) || !may_write_losses(situation, stored, plan))
    {
        return None;
    }
    let census = Census::take(situation, &mut plan.timer);
    let queue = census.queue.clone();
    plan.summary.queued_since = queue.first().map(|(record, node)| deadline::due_at(situation, record, node));
    plan.summary.invalid_policies = policies.iter().filter(|policy| policy.error.is_some()).count();
    if let Err(unknown) = require_view(situation, &mut plan.timer) {
        for (record, node) in queue {
            wait_for_view(situation, record, node, &unknown, plan);
        }
        return None;
    }
    Some(Count { census, has_work })
}

/// Grants slots in the order of the queue, reports on each other record what it waits for, and writes the ledger.
pub(crate) fn grant_slots<'a>(
    situation: Situation<'a>,
    Count { mut census, has_work }: Count<'a>,
    plan: &mut Plan,
) {
    let Situation { view, history, settings, .. } = situation;
    let (stored, queue) = (&*stored_ledger(situation), census.queue.clone());
    let slots = slots::review(situation, &mut census, &mut plan.timer);
    let is_awaited = !queue.is_empty() || (has_work && census.under_way().next().is_some());
    let losses = losses::review(situation, is_awaited, plan);
    census.count_owed(&losses);
    let mut overlap = Overlap::default();
    if !queue.is_empty() {
        for node in census.under_way() {
            overlap.add(view, node);
        }
    }
    let mut queue_state = Queue { situation, census, slots, losses, overlap, lines: BTreeMap::new() };
    let failure = history.last(Step::WriteLedger, &settings.ledger.name).and_then(Attempt::lasting_error);
    for (record, node) in queue {
        let unwritten =
            |error| Wait::new(QueueReason::Ledger, format!("the ledger, which cannot be written: {error}"));
        match queue_state.consider(record, node, &mut plan.timer).or(failure.map(unwritten)) {
            Some(wait) => report_wait(situation, record, node, wait, plan),
            None => plan.summary.live_records.push((record.spec.cause, Phase::Queued)),
        }
    }
    let Queue { census, slots, losses, .. } = queue_state;
    // Policies show only slots that are stored, so their status waits for the write unless that keeps failing.
    if slots == stored.slots {
        policy_status::report(situation, &census, plan);
    } else if failure.is_some() {
        let mut as_stored = Census::take(situation, &mut plan.timer);
        as_stored.count_owed(&losses);
        policy_status::report(situation, &as_stored, plan);
    }
    if slots != stored.slots || (losses != stored.losses && may_write_losses(situation, stored, plan)) {
        let losses = Losses { reviewed_at: Some(situation.now), ..losses };
        plan.actions.insert(0, DisruptionAction::WriteLedger { ledger: stored.meta.clone(), slots, losses });
    }
}

/// One pass over the queue. Each slot that it grants counts against the records behind.
struct Queue<'a> {
    situation: Situation<'a>,
    census: Census<'a>,
    slots: Vec<Slot>,
    losses: Losses,
    overlap: Overlap,
    /// By the limit's name, how many records wait for it so far.
    lines: BTreeMap<String, i32>,
}

impl<'a> Queue<'a> {
    /// Gives the record a slot, or says what it waits for.
    fn consider(&mut self, record: &'a Record, node: &'a Node, timer: &mut Timer) -> Option<Wait> {
        let situation = self.situation;
        if let Some((reason, what)) = Rules::of(situation, Some(node)).hold_for(record, timer) {
            return Some(Wait::new(reason, what));
        }
        let limits = Limit::binding(situation, node, record, timer);
        let loss = losses::obstacle(situation, &self.losses, &limits, node)
            .map(|(reason, what)| Wait::new(reason, what));
        // A halt needs a person, so it is reported before a full budget, and that before a wait that will pass.
        if loss.as_ref().is_some_and(|wait| wait.queue.reason == QueueReason::Halted) {
            return loss;
        }
        if let Some(wait) = self.full_budget(&limits, node) {
            return Some(wait);
        }
        if loss.is_some() {
            return loss;
        }
        if let Some(what) = self.overlap.obstacle(situation, &limits, node) {
            return Some(Wait::new(QueueReason::Settling, what));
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
            node: node.name(),
            record: record.meta.uid.clone(),
            version: record.meta.version,
            since: whole_millis(situation.now),
            pools,
            ..Slot::default()
        });
        self.census.hold(node, Some(record));
        self.overlap.add(situation.view, node);
        None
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

/// Why a record gets no slot.
struct Wait {
    queue: Queueing,
    /// What the record waits for, in words that follow "Waiting for".
    what: String,
}

impl Wait {
    fn new(reason: QueueReason, what: String) -> Self {
        Self { queue: Queueing { reason, ..Queueing::default() }, what }
    }
}

fn named(holders: &[Holder]) -> String {
    const NAMED_MAX: usize = 5;
    let names = holders.iter().take(NAMED_MAX).map(|holder| format!("{} ({})", holder.node, holder.reason));
    let more = if holders.len() > NAMED_MAX { " and more" } else { "" };
    names.collect::<Vec<_>>().join(", ") + more
}

/// Writes the Queued status.
fn report_wait(situation: Situation<'_>, record: &Record, node: &Node, wait: Wait, plan: &mut Plan) {
    let mut message = format!("Waiting for {}.", wait.what.trim_end_matches('.'));
    if let Some(time) = deadline::latest_start(situation, record, node) {
        message += &format!(" For its deadline, it starts by {} in any case.", whole_seconds(time));
    }
    let since = record.status.queue.as_ref().map_or(whole_millis(situation.now), |queue| queue.since);
    // A drain that has lost its exemption starts afresh.
    let status = RecordStatus {
        queue: Some(Box::new(Queueing { since, ..wait.queue })),
        fenced_at: None,
        pods_left: None,
        pods_total: None,
        ..progress::status(situation, record, Some(node), Phase::Queued, message)
    };
    progress::set_status(situation, record, status, plan);
}

/// Requires every kind that could fill a budget or forbid a drain.
fn require_view(situation: Situation<'_>, timer: &mut Timer) -> Result<(), Unknown> {
    let view = situation.view;
    timer.require_current(view.policies())?;
    timer.require_current(view.ledgers())?;
    timer.require_current(view.pods())?;
    situation.current_nodes_and_records(timer)?;
    if situation.jobs.watches_node_claims {
        timer.require_known(view.node_claims())?;
    }
    if situation.jobs.watches_machines && view.nodes().iter().any(|node| node.machine.is_some()) {
        timer.require_known(view.machines())?;
    }
    Ok(())
}

/// Reports that the record waits for the view. A drain that has begun is not set back to Queued, which would lift a
/// fence that it may well have a right to.
fn wait_for_view(situation: Situation<'_>, record: &Record, node: &Node, unknown: &Unknown, plan: &mut Plan) {
    let Situation { view, history, .. } = situation;
    let keeps_status = record.has_started()
        || plan.timer.set(after(history.began, START_UP)).is_pending()
        || (view.is_partial() && record.status.phase == Some(Phase::Queued));
    if keeps_status {
        plan.summary.live_records.push((record.spec.cause, Phase::Queued));
        return;
    }
    let what = if view.is_partial() {
        "a controller, as an agent cannot count budgets".into()
    } else {
        unknown.to_string()
    };
    report_wait(situation, record, node, Wait::new(QueueReason::Ledger, what), plan);
}

/// The ledger, or an empty one if none has been written yet.
fn stored_ledger(situation: Situation<'_>) -> Cow<'_, Ledger> {
    let meta = || Meta { key: situation.settings.ledger.clone(), created: situation.now, ..Meta::default() };
    situation
        .view
        .ledger()
        .map_or_else(|| Cow::Owned(Ledger { meta: meta(), ..Ledger::default() }), Cow::Borrowed)
}

fn summarise(Ledger { slots, losses, .. }: &Ledger, plan: &mut Plan) {
    let short = losses.workloads.iter().filter(|lost| lost.short_since.is_some());
    plan.summary.missing = short.count() + losses.machines.iter().filter(|lost| lost.is_missing()).count();
    plan.summary.halts = losses.halts().count();
    plan.summary.slots_held = slots.iter().filter(|slot| slot.ended_at.is_none()).count();
}

/// Whether enough time has passed for a write that changes only the losses.
fn may_write_losses(situation: Situation<'_>, stored: &Ledger, plan: &mut Plan) -> bool {
    let pause = 1 + (stored.losses.workloads.len() + stored.losses.machines.len()) / LOSSES_PER_SECOND;
    let last = situation.history.last(Step::WriteLedger, &stored.meta.key.name).filter(|it| it.was_applied());
    let pause = seconds(pause.try_into().unwrap_or(i64::MAX));
    let is_due = last.is_none_or(|write| plan.timer.set(after(write.at, pause)).is_due());
    plan.keeps_history |= !is_due;
    is_due
}
