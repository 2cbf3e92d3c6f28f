//! The queue of voluntary work: who gets a slot in the ledger, and what each of the others waits for.
//!
//! The queue's plan is [`count_queue`] and then [`grant_slots`]. `jobs::plan` calls them, and between the two lets
//! repair make its records, which needs the same proof that the view is current.

use std::{borrow::Cow, collections::BTreeSet};

use jiff::SignedDuration;

use super::{
    census::Census,
    ledger::Ledger,
    losses,
    losses::Losses,
    pass::{Decision, Pass},
    policy_status,
    room::{Placeholders, RoomCheck},
    slots,
    stuck::{self, Stuck},
    wait::{Wait, give_way, report_wait},
};
use crate::{
    cluster::Node,
    disruption::{
        Plan, Situation,
        action::DisruptionAction,
        record::{Phase, QueueReason, Record, deadline},
    },
    kernel::{
        Attempt, Meta, Step, Timer, Uid, Unknown,
        time::{after, seconds},
    },
};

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

impl<'a> Count<'a> {
    /// The nodes that are queued or being drained.
    pub fn nodes(&self) -> impl Iterator<Item = &'a Node> {
        self.census.queue.iter().map(|(_, node)| *node).chain(self.census.under_way())
    }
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
/// `skipped` has the UIDs of the pods that a job's rule leaves on their nodes.
pub(crate) fn grant_slots<'a>(
    situation: Situation<'a>,
    Count { mut census, has_work }: Count<'a>,
    skipped: &'a BTreeSet<Uid>,
    plan: &mut Plan,
) {
    let Situation { history, settings, .. } = situation;
    let (stored, queue) = (&*stored_ledger(situation), census.queue.clone());
    let slots = slots::review(situation, &mut census, &mut plan.timer);
    let is_awaited = !queue.is_empty() || (has_work && census.under_way().next().is_some());
    let losses = losses::review(situation, is_awaited, plan);
    census.count_owed(&losses);
    let stuck =
        if queue.is_empty() { Vec::new() } else { stuck::overdue(situation, &slots, &mut plan.timer) };
    let placeholders = Placeholders::new(situation, &mut plan.timer);
    let mut room = RoomCheck::new(situation, &queue, skipped, placeholders, plan);
    room.ask_for_drains(plan);
    let mut pass = Pass::new(situation, census, slots, &losses, &stuck);
    let failure = history.last(Step::WriteLedger, &settings.ledger.name).and_then(Attempt::lasting_error);
    let (mut behind_others, mut undecided) = (Vec::new(), BTreeSet::new());
    for (record, node) in queue {
        match (pass.consider(record, node, &mut room, plan), failure) {
            (Decision::Soon, _) => {
                undecided.insert(record.meta.created);
                plan.summary.live_records.push((record.spec.cause, Phase::Queued));
            }
            // A first status would put the record ahead of an undecided one from the same second.
            (Decision::Waits(_), _)
                if record.status.queue.is_none() && undecided.contains(&record.meta.created) =>
            {
                plan.summary.live_records.push((record.spec.cause, Phase::Queued));
            }
            (Decision::Waits(wait), _) => {
                if matches!(
                    wait.queue.reason,
                    QueueReason::Budget | QueueReason::Pace | QueueReason::Settling
                ) {
                    behind_others.push((record, node));
                }
                report_wait(situation, record, node, wait, plan);
            }
            (Decision::Granted, Some(error)) => {
                let what = format!("the ledger, which cannot be written: {error}");
                report_wait(situation, record, node, Wait::new(QueueReason::Ledger, what), plan);
            }
            _ => plan.summary.live_records.push((record.spec.cause, Phase::Queued)),
        }
    }
    if let Some(Stuck { node, records }) = pass.in_the_way(&behind_others, &mut room, plan) {
        for record in records {
            give_way(situation, record, node, plan);
        }
    }
    room.placeholders.finish(plan);
    let Pass { census, slots, gates, .. } = pass;
    gates.finish(plan);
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

/// Deletes the placeholders that no live record can want, in a plan that has not counted the queue.
pub(crate) fn collect_placeholders(situation: Situation<'_>, plan: &mut Plan) {
    if !situation.view.is_partial() {
        let mut placeholders = Placeholders::new(situation, &mut plan.timer);
        placeholders.keep_all();
        placeholders.finish(plan);
    }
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
