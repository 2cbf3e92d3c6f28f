//! One node's plan, step by step: its records, then the fence, the drain and the report.

use super::{
    Disruption, Plan, Situation, completion, drain, fence,
    hook::Held,
    karpenter,
    lifecycle::{self, Standing},
    lift_marks, posting,
    report::{self, DrainReport},
    turn,
};
use crate::timer::Timer;
use crate::{
    action::{Action, Step},
    event::EventReason,
    history::Attempt,
    model::{Cause, Name, Node, Phase, Record, RecordStatus},
    time::{is_future, whole_seconds},
    view::Subject,
};

pub(super) fn plan_node(situation: Situation<'_>, subject: &Subject, node: Option<&Node>, plan: &mut Plan) {
    if node.is_some_and(|node| !situation.settings.selects(node)) {
        return;
    }
    let records: Vec<_> = situation
        .view
        .records_of(subject)
        .map(|record| (record, lifecycle::standing(situation, record, node, &mut plan.timer)))
        .collect();
    let draining: Vec<_> = records
        .iter()
        .filter(|(_, standing)| *standing == Standing::Draining)
        .map(|(record, _)| *record)
        .collect();
    // A record that is about to be pinned or admitted keeps the fence of one that it replaces.
    let is_undecided = records.iter().any(|(record, standing)| match standing {
        Standing::Queued => {
            node.is_some_and(|node| turn::keeps_fence(situation, record, node, &mut plan.timer))
        }
        _ => matches!(standing, Standing::Unpinned | Standing::Unconfirmed | Standing::HookInDoubt),
    });

    let mut is_lifting = false;
    match (node, Disruption::under(situation, &draining)) {
        (Some(node), Some(disruption)) => plan_disruption(situation, node, &disruption, &draining, plan),
        (Some(node), None) if !is_undecided && !is_unexplained(situation, node, &mut plan.timer) => {
            is_lifting = plan_undo(situation, node, plan)
        }
        _ => {}
    }
    for &(record, standing) in &records {
        // Whoever waits for Cancelled expects to find the node open.
        if is_lifting && matches!(standing, Standing::Ending(..)) {
            continue;
        }
        plan_record(situation, record, standing, node, plan);
    }
    if let Some(node) = node {
        let records: Vec<_> = records.into_iter().map(|(record, _)| record).collect();
        posting::post(situation, node, &records, plan);
    }
}

/// Whether the fence may have a record that the view lacks. An agent lifts only one that it raised, or whose record it has seen.
fn is_unexplained(situation: Situation<'_>, node: &Node, timer: &mut Timer) -> bool {
    let (view, Some(note)) = (situation.view, &node.note) else { return false };
    let is_own = situation.history.iter().any(|(key, _)| matches!(key.step, Step::Fence(_)));
    let is_its_cause = |record: &Record| record.status.fenced_at == Some(note.since);
    // Another leader's watch may be ahead of this one.
    let is_ahead = !is_own
        && !is_future(note.since, situation.now)
        && view.records().current_as_of() < Some(note.since)
        && !view.records_of(&Subject::Node(node.name().clone())).any(is_its_cause);
    let is_unlisted = is_ahead || view.records().failure().is_some();
    timer.awaits_view |= is_unlisted;
    is_unlisted || (view.may_miss_cause_of(node) && !is_own)
}

/// Records that name only a machine wait here until it has a Node.
pub(super) fn plan_instance(situation: Situation<'_>, subject: &Subject, instance: &Name, plan: &mut Plan) {
    let node = situation.view.node_of(instance);
    if node.is_some_and(|node| !situation.settings.selects(node)) {
        return;
    }
    for record in situation.view.records_of(subject) {
        match lifecycle::standing(situation, record, node, &mut plan.timer) {
            standing @ (Standing::Ended | Standing::Ending(..)) => {
                plan_record(situation, record, standing, None, plan)
            }
            Standing::Unconfirmed => {
                let status = report::status(
                    situation,
                    record,
                    None,
                    Phase::Noted,
                    "No Node has this providerID yet.".into(),
                );
                report::set_status(situation, record, status, plan);
            }
            _ => plan_record(situation, record, Standing::Unpinned, node, plan),
        }
    }
}

fn plan_record(
    situation: Situation<'_>,
    record: &Record,
    standing: Standing,
    node: Option<&Node>,
    plan: &mut Plan,
) {
    let (node, phase, message) = match standing {
        Standing::Draining | Standing::Queued => return,
        Standing::Ended => return lifecycle::collect(situation, record, plan),
        Standing::Unconfirmed => {
            let read = record
                .node_name()
                .map(|name| Action::ReadNode { name: name.clone(), record: record.meta.uid.clone() });
            return plan.actions.extend(read);
        }
        Standing::HookInDoubt => {
            return plan.actions.extend(Held::by(situation, record).map(|held| held.heartbeat()));
        }
        Standing::Unpinned => (node, Phase::Noted, "Pinned to the node."),
        Standing::Noted(message) => (node, Phase::Noted, message),
        Standing::Scheduled(start) => {
            (node, Phase::Scheduled, &*format!("The drain starts at {}.", whole_seconds(start)))
        }
        Standing::Ending(Phase::Finished, _)
            if node.is_none()
                && Held::by(situation, record).is_some_and(|held| held.plan_without_node(plan)) =>
        {
            return;
        }
        Standing::Ending(phase, message) => (None, phase, message),
    };
    if let (Standing::Noted(_) | Standing::Scheduled(_), Some(node), None) =
        (standing, node, record.status.phase)
    {
        let cause = record.spec.cause;
        let message = format!("{cause}: NodeDisruption {}. {message}", record.meta.key);
        plan.events.push(report::node_event(
            situation,
            node,
            EventReason::Noted,
            Some(cause),
            message,
            record.meta.uid.to_string(),
        ));
    }
    let mut status = report::status(situation, record, node, phase, message.into());
    if let Standing::Scheduled(start) = standing {
        // A budget's half of the notice counts from the start of the drain. A postponed drain starts afresh.
        status = RecordStatus {
            deadline_since: Some(start),
            fenced_at: None,
            emptied_at: None,
            drained_at: None,
            pods_left: None,
            pods_total: None,
            late_pods: None,
            ..status
        };
    }
    report::set_status(situation, record, status, plan);
}

fn plan_disruption(
    situation: Situation<'_>,
    node: &Node,
    disruption: &Disruption<'_>,
    records: &[&Record],
    plan: &mut Plan,
) {
    let fence_trouble = fence::raise(situation, node, disruption, records, plan);
    let progress = drain::plan_drain(situation, node, disruption, plan);
    let is_drained = progress.as_ref().is_some_and(|progress| progress.is_drained);
    records
        .iter()
        .filter_map(|record| Held::by(situation, record))
        .for_each(|held| held.plan(is_drained, plan));
    if is_drained {
        completion::replace(situation, node, disruption, plan);
        karpenter::release(situation, node, disruption, plan);
    }
    let Some(progress) = progress else { return };
    plan.summary.blocked_pods = progress.blockers.len();
    let report = DrainReport {
        situation,
        node,
        disruption,
        progress: &progress,
        fence_trouble: fence_trouble.as_deref(),
    };
    report.announce(plan);
    // Until the fence is up, a status would only say so, and a write to the conditions would conflict with it.
    if node.fence().is_none() && fence_trouble.is_none() {
        plan.summary.live_records.extend(records.iter().map(|record| (record.spec.cause, Phase::Draining)));
        return;
    }
    report.set_conditions(plan);
    for record in records {
        report::set_status(situation, record, report.status(record), plan);
    }
}

/// Returns whether the fence is still to be lifted, and can be.
fn plan_undo(situation: Situation<'_>, node: &Node, plan: &mut Plan) -> bool {
    // kured would find the node cordoned already, and count on its staying so.
    if node.is_rebooting && node.note.is_some() {
        return false;
    }
    let actions = lift_marks(situation.view, node);
    let is_fenced = matches!(actions.first(), Some(Action::Unfence { .. }));
    let disown = fence::disown_taints(situation, node, plan);
    plan.actions.extend(actions.into_iter().chain(disown));
    if let Some(note) = &node.note {
        let cause = node.own_taint().and_then(|taint| Cause::named(&taint.value));
        let cause = cause.or(node.conditions.first().map(|condition| condition.cause));
        let message = "No disruption of this node is live: lifting davit's fence.".to_owned();
        plan.events.push(report::node_event(
            situation,
            node,
            EventReason::FenceLifted,
            cause,
            message,
            note.since.as_millisecond().to_string(),
        ));
    }
    is_fenced && !situation.history.last(Step::Unfence, &node.meta.uid).is_some_and(Attempt::was_rejected)
}
