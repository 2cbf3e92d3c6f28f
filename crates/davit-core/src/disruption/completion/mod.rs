//! Step 5: what follows a drain. The node stays fenced, is given back, or has its machine released or replaced.
//!
//! [`plan_completion`] completes lifecycle hooks (`lifecycle_hook.rs`), has the machine replaced where a policy says
//! so, and deletes Karpenter's NodeClaim. Each of these ends a machine, so each first asks `machine_release.rs`.
//! So does `work_order.rs`, through which a job has a drained node rebooted, and `ladder/`, which tries the steps of
//! a repair rule in turn.
//! A node is given back by the end of its record, which `record/lifecycle.rs` decides.

pub(crate) mod ladder;
mod lifecycle_hook;
pub(crate) mod machine_release;
#[cfg(test)]
mod tests;
pub(crate) mod work_order;

use ladder::Ladder;
pub(crate) use machine_release::Hold;

use super::{
    action::DisruptionAction,
    inputs::{NodeInputs, PodRules, Trigger},
    policy::AfterDrain,
    record::{Disruption, LifecycleHook, Record, RecordStatus, Rules, is_kept},
    situation::{Plan, Situation},
};
use crate::{
    cluster::Node,
    kernel::{
        Attempt, Step, Timer,
        time::{after, whole_millis, whole_seconds},
    },
};

/// Releases the machine to whoever waits for it, once its node is drained, and holds it until then.
pub(super) fn plan_completion(
    situation: Situation<'_>,
    node: &Node,
    disruption: &Disruption<'_>,
    records: &[&Record],
    is_drained: bool,
    inputs: &NodeInputs,
    plan: &mut Plan,
) {
    for hook in records.iter().filter_map(|record| LifecycleHook::of(situation, record)) {
        hook.plan(is_drained, &inputs.pod_rules, plan);
    }
    for record in records {
        if let Some(ladder) =
            Ladder::of(situation, node, disruption, record, &inputs.pod_rules, &mut plan.timer)
        {
            ladder.climb(plan);
        }
    }
    if is_drained {
        replace(situation, node, disruption, &inputs.pod_rules, plan);
        release_to_evictor(situation, node, disruption, inputs, plan);
    }
}

/// Has the machine of a Drained node replaced, if a record asks for that. Whoever drains a node by hand expects to
/// find it there, unless a policy says otherwise.
fn replace(
    situation: Situation<'_>,
    node: &Node,
    disruption: &Disruption<'_>,
    pod_rules: &PodRules,
    plan: &mut Plan,
) {
    let (view, rules) = (situation.view, Rules::of(situation, Some(node)));
    let is_done = replacement(situation, node).is_some_and(Attempt::was_applied)
        || disruption.records.iter().any(|record| record.status.replaced_at.is_some());
    if is_done {
        return;
    }
    let may_replace =
        |record: &&&Record| situation.evicts_for(record) && !ladder::is_recovering(record, node);
    let wanted = disruption.records.iter().filter(may_replace).find_map(|record| {
        let action = replacement_call(node, rules.then_for(record))?;
        machine_release::check(situation, node, record, pod_rules, &mut plan.timer).is_ok().then_some(action)
    });
    let Some(action) = wanted else { return };
    if !is_kept(&rules, &disruption.records)
        && plan.timer.require_current(view.policies()).is_ok()
        && disruption.hold(situation, node, &mut plan.timer).is_none()
    {
        plan.actions.push(action);
    }
}

/// The call that carries `then` out. It is `None` if none is needed, or nothing of that kind owns the node.
fn replacement_call(node: &Node, then: AfterDrain) -> Option<DisruptionAction> {
    let meta = node.meta.clone();
    match then {
        AfterDrain::Replace if node.is_on_aws() => {
            Some(DisruptionAction::ReplaceMachine { node: meta, instance: node.instance()? })
        }
        AfterDrain::Remediate => {
            Some(DisruptionAction::Remediate { node: meta, machine: node.machine.clone()? })
        }
        AfterDrain::Replace | AfterDrain::KeepFenced | AfterDrain::GiveBack => None,
    }
}

/// This leader's latest call to have the node replaced.
pub(crate) fn replacement<'a>(situation: Situation<'a>, node: &Node) -> Option<&'a Attempt> {
    let steps = [Step::ReplaceMachine, Step::Remediate];
    steps
        .into_iter()
        .filter_map(|step| situation.history.last(step, &node.meta.uid))
        .max_by_key(|attempt| attempt.at)
}

/// Has the tool that owns the machine end it, after davit has drained the node itself.
fn release_to_evictor(
    situation: Situation<'_>,
    node: &Node,
    disruption: &Disruption<'_>,
    inputs: &NodeInputs,
    plan: &mut Plan,
) {
    let Some(evictor) = inputs.evictor.as_ref().filter(|evictor| evictor.trigger == Trigger::Davit) else {
        return;
    };
    let is_due = |record: &&Record| {
        evictor.causes.contains(&record.spec.cause)
            && situation.evicts_for(record)
            && machine_release::check(situation, node, record, &inputs.pod_rules, &mut plan.timer).is_ok()
    };
    if disruption.is_voluntary
        && disruption.records.iter().any(is_due)
        && !is_kept(&Rules::of(situation, Some(node)), &disruption.records)
        && disruption.hold(situation, node, &mut plan.timer).is_none()
    {
        evictor.hand_over(situation, plan);
    }
}

/// Adds what follows the drain to a record's status.
pub(crate) fn report(
    situation: Situation<'_>,
    node: &Node,
    disruption: &Disruption<'_>,
    record: &Record,
    pod_rules: &PodRules,
    status: &mut RecordStatus,
) {
    report_then(situation, node, disruption, record, pod_rules, status);
    if let Some(ladder) =
        Ladder::of(situation, node, disruption, record, pod_rules, &mut Timer::new(situation.now))
    {
        ladder.report(status);
    }
}

/// Says whether the node is kept, given back or replaced, and how far that has come.
fn report_then(
    situation: Situation<'_>,
    node: &Node,
    disruption: &Disruption<'_>,
    record: &Record,
    pod_rules: &PodRules,
    status: &mut RecordStatus,
) {
    let (rules, cause) = (Rules::of(situation, Some(node)), record.spec.cause);
    // What the record says is all that shows a machine to be owed, so unknown policies do not replace it with a default.
    let stored = if situation.view.policies().known().is_err() { status.then } else { None };
    let (attempt, then) = (replacement(situation, node), stored.unwrap_or_else(|| rules.then_for(record)));
    let applied_at = attempt.filter(|attempt| attempt.was_applied()).map(|attempt| whole_millis(attempt.at));
    status.replaced_at = status.replaced_at.or(applied_at);
    // A second leader may take Drained back on an old view, after the first has had the machine replaced.
    status.then = if status.drained_at.is_some() { Some(then) } else { status.emptied_at.and(status.then) };
    let (Some(drained_at), Some(message)) = (status.drained_at, &mut status.message) else { return };
    if status.replaced_at.or(status.released_at).is_none()
        && let Some(hold) = release_hold(situation, node, record, pod_rules, then)
    {
        *message += &format!(" {hold}");
        return;
    }
    *message += &match then {
        AfterDrain::Remediate if status.replaced_at.is_some() => {
            " Cluster API has been asked to replace it.".into()
        }
        _ if status.replaced_at.is_some() => " Its Auto Scaling group is replacing it.".into(),
        AfterDrain::KeepFenced => return,
        AfterDrain::GiveBack => {
            format!(
                " It is given back at {}.",
                whole_seconds(after(drained_at, rules.give_back_after(cause)))
            )
        }
        AfterDrain::Replace if !node.is_on_aws() => {
            " It cannot be replaced: its providerID is not of AWS.".into()
        }
        AfterDrain::Remediate if node.machine.is_none() => {
            " It cannot be remediated: the Node names no Machine.".into()
        }
        _ if !situation.evicts_for(record) => " It is not replaced, as it was only fenced.".into(),
        _ if ladder::is_recovering(record, node) => return,
        _ if is_kept(&rules, &disruption.records) => {
            " It is not replaced while a Manual record is live.".into()
        }
        _ => match (
            attempt.and_then(Attempt::lasting_error),
            disruption.hold(situation, node, &mut Timer::new(situation.now)),
        ) {
            (_, Some(halt)) => format!(" Before it is replaced, it waits for {halt}."),
            (Some(error), _) => format!(" Could not have it replaced: {error}"),
            (None, None) => " It is to be replaced.".into(),
        },
    };
}

/// What keeps a machine that this record would release.
fn release_hold(
    situation: Situation<'_>,
    node: &Node,
    record: &Record,
    pod_rules: &PodRules,
    then: AfterDrain,
) -> Option<String> {
    let is_replaced = replacement_call(node, then).is_some() && situation.evicts_for(record);
    let releases = is_replaced || record.spec.hook.is_some() || record.spec.rollout.is_some();
    if !releases || situation.view.is_partial() {
        return None;
    }
    machine_release::check(situation, node, record, pod_rules, &mut Timer::new(situation.now))
        .err()?
        .sentence()
}
