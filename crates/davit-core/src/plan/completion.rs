//! What follows a drain: the node stays fenced, is given back, or is replaced.

use crate::timer::Timer;
use jiff::SignedDuration;

use super::{Disruption, Plan, Situation, machine_release, rules::Rules};
use crate::{
    action::{Action, HealthAction, HealthStep, Step},
    history::Attempt,
    model::{AfterDrain, Cause, Node, Phase, Record, RecordStatus},
    time::{after, seconds, whole_millis, whole_seconds},
};

/// A recommendation is stale by then. Or switching rebalance draining on would drain every node that ever had one.
pub(super) const ADVICE_LIFETIME: SignedDuration = seconds(3600);

/// How the record ends by a limit of time, if that has come.
pub(super) fn expiry(
    situation: Situation<'_>,
    record: &Record,
    node: &Node,
    timer: &mut Timer,
) -> Option<(Phase, &'static str)> {
    let (status, cause) = (&record.status, record.spec.cause);

    if cause == Cause::Manual
        && status.emptied_at.is_none()
        && record.spec.give_up_at.is_some_and(|time| timer.set(time).is_due())
    {
        return Some((
            Phase::Cancelled,
            "Given up: the node was not drained in time, and is back in service.",
        ));
    }
    if !situation.settings.heeds_policies || situation.view.is_partial() || status.replaced_at.is_some() {
        return None;
    }
    let rules = Rules::of(situation, Some(node));
    let wait = rules.give_back_after(cause);
    match status.drained_at.filter(|_| rules.then_for(record) == AfterDrain::GiveBack && may_come_back(cause))
    {
        Some(drained_at) => timer
            .set(after(drained_at, wait))
            .is_due()
            .then_some((Phase::Finished, "The node is given back.")),
        None => {
            let since = status.fenced_at.unwrap_or(record.meta.created);
            (cause == Cause::Rebalance && timer.set(after(since, wait.max(ADVICE_LIFETIME))).is_due())
                .then_some((Phase::Finished, "The recommendation led to nothing."))
        }
    }
}

/// The API server refuses a policy that says otherwise, but a node that the cloud is about to take must not depend on that.
fn may_come_back(cause: Cause) -> bool {
    cause.can_wait() && cause != Cause::ScheduledMaintenance
}

/// For a node that is Drained. Whoever drains one by hand expects to find it there, unless a policy says otherwise.
pub(super) fn replace(situation: Situation<'_>, node: &Node, disruption: &Disruption<'_>, plan: &mut Plan) {
    let (view, rules) = (situation.view, Rules::of(situation, Some(node)));
    let is_done = replacement(situation, node).is_some_and(Attempt::was_applied)
        || disruption.records.iter().any(|record| record.status.replaced_at.is_some());
    let wanted = disruption.records.iter().filter(|_| !is_done).find_map(|record| {
        let action = call(node, rules.then_for(record)).filter(|_| situation.evicts_for(record))?;
        machine_release::check(situation, node, record, &mut plan.timer).is_ok().then_some(action)
    });
    let Some(action) = wanted else { return };
    if !is_kept(&rules, &disruption.records)
        && plan.timer.require_current(view.policies()).is_ok()
        && disruption.halt(situation, node, &mut plan.timer).is_none()
    {
        plan.actions.push(action);
    }
}

/// `None` too if nothing of that kind owns the node.
fn call(node: &Node, then: AfterDrain) -> Option<Action> {
    let meta = node.meta.clone();
    match then {
        AfterDrain::Replace => Some(Action::ReplaceMachine {
            node: meta,
            instance: node.instance().filter(|_| node.is_on_aws())?,
        }),
        AfterDrain::Remediate => {
            Some(Action::Health(HealthAction::Remediate { node: meta, machine: node.machine.clone()? }))
        }
        AfterDrain::KeepFenced | AfterDrain::GiveBack => None,
    }
}

/// This leader's latest call to have the node replaced.
pub(super) fn replacement<'a>(situation: Situation<'a>, node: &Node) -> Option<&'a Attempt> {
    let steps = [Step::ReplaceMachine, Step::Health(HealthStep::Remediate)];
    steps
        .into_iter()
        .filter_map(|step| situation.history.last(step, &node.meta.uid))
        .max_by_key(|attempt| attempt.at)
}

/// Whether someone has drained the node by hand, and expects to find it there.
pub(super) fn is_kept(rules: &Rules<'_>, records: &[&Record]) -> bool {
    !matches!(rules.then(Cause::Manual), AfterDrain::Replace | AfterDrain::Remediate)
        && records.iter().any(|record| record.spec.cause == Cause::Manual)
}

/// What keeps a machine that this record would release.
fn release_hold(situation: Situation<'_>, node: &Node, record: &Record, then: AfterDrain) -> Option<String> {
    let is_replaced = call(node, then).is_some() && situation.evicts_for(record);
    let releases = is_replaced || record.spec.hook.is_some() || record.spec.rollout.is_some();
    let record = Some(record).filter(|_| releases && !situation.view.is_partial())?;
    machine_release::check(situation, node, record, &mut Timer::new(situation.now)).err()?.sentence()
}

/// Adds what follows the drain to a record's status.
pub(super) fn report(
    situation: Situation<'_>,
    node: &Node,
    disruption: &Disruption<'_>,
    record: &Record,
    status: &mut RecordStatus,
) {
    let (rules, cause) = (Rules::of(situation, Some(node)), record.spec.cause);
    // What the record says is all that shows a machine to be owed, so unknown policies do not replace it with a default.
    let stored = status.then.filter(|_| situation.view.policies().known().is_err());
    let (attempt, then) = (replacement(situation, node), stored.unwrap_or_else(|| rules.then_for(record)));
    let applied_at = attempt.filter(|attempt| attempt.was_applied()).map(|attempt| whole_millis(attempt.at));
    status.replaced_at = status.replaced_at.or(applied_at);
    // A second leader may take Drained back on an old view, after the first has had the machine replaced.
    status.then = status.drained_at.map(|_| then).or(status.emptied_at.and(status.then));
    let (Some(drained_at), Some(message)) = (status.drained_at, &mut status.message) else { return };
    if let Some(hold) = release_hold(situation, node, record, then)
        .filter(|_| status.replaced_at.or(status.released_at).is_none())
    {
        return *message += &format!(" {hold}");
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
        _ if is_kept(&rules, &disruption.records) => {
            " It is not replaced while a Manual record is live.".into()
        }
        _ => match (
            attempt.and_then(Attempt::lasting_error),
            disruption.halt(situation, node, &mut Timer::new(situation.now)),
        ) {
            (_, Some(halt)) => format!(" Before it is replaced, it waits for {halt}."),
            (Some(error), _) => format!(" Could not have it replaced: {error}"),
            (None, None) => " It is to be replaced.".into(),
        },
    };
}
