//! The leader's part: what another tool's evictions wait for is done here, and their record says how far that is.

use std::cmp::Reverse;

use super::{caller, model::HoldReason, waits::Case};
use crate::{
    cluster::{Node, Pdb, Pod, Warning},
    disruption::{
        Blocker, BlockerReason, DisruptionAction, EvictionOrigin, EvictionReason, Patience, Phase, Plan,
        Record, Replacer, Rules, Situation, Standing, Surge, gate, held_pods, node_event, outside,
        plan_record, progress,
    },
    kernel::{Attempt, Cause, EventReason, NodeName, Step},
};

/// The most ended records that a node keeps. A descheduler would otherwise leave hundreds in a day.
const ENDED_MAX: usize = 10;

/// The plan for the records of other tools' evictions from one node.
pub(in crate::jobs) fn plan_evictions(situation: Situation<'_>, name: &NodeName, plan: &mut Plan) {
    let Situation { view, settings, .. } = situation;
    let node = view.nodes().named(name);
    if view.is_partial() || node.is_some_and(|node| !settings.selects(node)) {
        return;
    }
    for record in view.evictions_on(name) {
        let standing = gate::standing(situation, record, node, &mut plan.timer);
        if let (Standing::Draining | Standing::Queued, Some(node), Some(origin)) =
            (standing, node, &record.spec.eviction)
        {
            announce(situation, record, origin, node, plan);
            if standing == Standing::Draining {
                plan_under_way(situation, record, origin, node, plan);
            }
        }
        plan_record(situation, record, standing, node, plan);
    }
    let is_over =
        |it: &&Record| it.has_ended() && it.status.workloads.iter().all(|it| it.short_since().is_none());
    let mut ended: Vec<_> = view.evictions_on(name).filter(is_over).map(|record| &record.meta).collect();
    ended.sort_by_key(|meta| Reverse(meta.created));
    let surplus = ended.into_iter().skip(ENDED_MAX).cloned();
    plan.actions.extend(surplus.map(|record| DisruptionAction::DeleteRecord { record }));
}

fn announce(
    situation: Situation<'_>,
    record: &Record,
    origin: &EvictionOrigin,
    node: &Node,
    plan: &mut Plan,
) {
    if record.status.phase.is_none() {
        let message =
            format!("Eviction: NodeDisruption {}, asked for by {}.", record.meta.key, origin.asker());
        let dedup_key = record.meta.uid.to_string();
        plan.events.push(node_event(
            situation,
            node,
            EventReason::Noted,
            Some(Cause::Eviction),
            message,
            dedup_key,
        ));
    }
}

fn plan_under_way(
    situation: Situation<'_>,
    record: &Record,
    origin: &EvictionOrigin,
    node: &Node,
    plan: &mut Plan,
) {
    let (view, rules) = (situation.view, &Rules::of(situation, Some(node)));
    let patience = Patience::of(rules, node, origin.tool, origin.reason);
    let stop = rules.hold_for_others().map(|(_, what)| what);
    let (mut blockers, mut unreplaced, mut is_surging) = (Vec::new(), Vec::new(), false);
    for (pod, held) in held_pods(view, origin, node).filter(|(pod, _)| pod.ready) {
        let case = Case { rules, node, pod, patience, since: held.since };
        if stop.is_some() && case.has_time(&mut plan.timer) {
            continue;
        }
        if let Some((reason, message)) = case.hold(&mut plan.timer) {
            let reason = match reason {
                HoldReason::Deferred => BlockerReason::Deferred,
                HoldReason::WorkloadShort => BlockerReason::WorkloadShort,
                _ => BlockerReason::DoNotDisrupt,
            };
            blockers.push(blocker(pod, reason, message));
            continue;
        }
        if case.is_untold() {
            plan.actions.extend(tell(situation, origin, node, pod));
        }
        let is_held = plan.timer.set(patience.hold_ends(held.since)).is_pending();
        let awaiting = |message| blocker(pod, BlockerReason::AwaitingReplacement, message);
        match case.surge(&mut plan.timer) {
            Surge::Wanted if is_held => {
                blockers.extend(Replacer(situation).failure(node, pod).map(awaiting));
                unreplaced.push((pod, held));
                is_surging = true;
            }
            Surge::Starting if is_held => is_surging = true,
            Surge::Stalled(why) if is_held => blockers.push(awaiting(why)),
            _ => blockers.extend(refusal(situation, pod)),
        }
    }
    plan.actions.extend(Replacer(situation).raise_for_evictions(record, node, unreplaced));

    let state = match (stop, blockers.first()) {
        (Some(what), _) => format!("Waiting for {what}."),
        (None, Some(first)) => format!("Blocked by pod {}: {}", first.pod, first.message),
        (None, None) if is_surging => "Waiting for replacement pods to be Ready.".into(),
        (None, None) => "Its evictions pass.".into(),
    };
    let mut status = progress::status(situation, record, Some(node), Phase::Draining, state);
    status.exemption = match record.has_started() {
        true => record.status.exemption,
        false if gate::has_fresh_slot(situation, record, &mut plan.timer) => None,
        false => outside::exemption(situation, origin, node, &mut plan.timer),
    };
    if record.empties(node) {
        let left = view.pods_on(&node.name()).filter(|pod| pod.is_drainable()).count();
        status.pods_left = u32::try_from(left).ok();
        status.pods_total = status.pods_total.max(status.pods_left);
    }
    plan.summary.blocked_pods += blockers.len();
    status.blockers = (!blockers.is_empty()).then_some(blockers);
    progress::set_status(situation, record, status, plan);
}

/// The annotation that tells the pod why it goes. The node's marks may have come to be seen only after the first ask.
fn tell(
    situation: Situation<'_>,
    origin: &EvictionOrigin,
    node: &Node,
    pod: &Pod,
) -> Option<DisruptionAction> {
    let reason = match origin.reason {
        EvictionReason::Unknown => caller::by_marks(situation.view, node).1,
        known => known,
    };
    let is_hopeless = |attempt: &Attempt| attempt.was_rejected() || attempt.repeats >= 5;
    (!situation.history.last(Step::Annotate, &pod.meta.uid).is_some_and(is_hopeless)).then(|| {
        let warning = Warning { cause: Some(reason.to_string()), deadline: None };
        DisruptionAction::Annotate { pod: pod.meta.clone(), warning, deadline: None, is_delete_due: false }
    })
}

/// A pod that the guard no longer holds, and that a PDB does.
fn refusal(situation: Situation<'_>, pod: &Pod) -> Option<Blocker> {
    let pdbs = situation.view.pdbs_covering(pod);
    let budgets: Vec<_> = pdbs.iter().map(|pdb| pdb.meta.key.to_string()).collect();
    let message = format!("PodDisruptionBudget {} allows no disruption.", budgets.join(", "));
    Pdb::would_refuse(&pdbs, pod)
        .then(|| Blocker { budgets, ..blocker(pod, BlockerReason::DisruptionBudget, message) })
}

fn blocker(pod: &Pod, reason: BlockerReason, message: String) -> Blocker {
    Blocker { pod: pod.meta.key.to_string(), reason, budgets: Vec::new(), message }
}
