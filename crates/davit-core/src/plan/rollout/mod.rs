//! `--rollouts`: the two back ends of the one planner, and what they share.

mod deployment;
mod drain_rule;
mod group;
mod group_call;
mod hook;
mod managed;
mod marks;
mod node_rollout;
mod set;
mod status;

use std::collections::BTreeSet;

pub(super) use drain_rule::drain_rule;
use jiff::{SignedDuration, Timestamp};
pub(super) use marks::unmark;
pub(super) use node_rollout::{chores, is_withdrawn};
use serde_json::Value;

use super::{Plan, Situation};
use crate::{
    action::{Action, Patched, RolloutAction},
    model::{
        Cause, Key, Machine, Meta, Name, Node, Readiness, Record, RecordSpec, RolloutOrigin, RolloutPhase,
    },
    time::{after, seconds},
    view::View,
};

/// A new machine that is not available by then is taken not to be coming.
const BOOT_TIME: SignedDuration = seconds(900);

/// Marks and hooks in one plan. A large pool gets them over several, so that no plan grows with it.
const WRITES_AT_ONCE: usize = 128;

/// A phase, and the sentence that goes with it.
type Verdict = (RolloutPhase, String);

pub(super) fn plan_rollout(situation: Situation<'_>, key: &Key, plan: &mut Plan) {
    if !situation.settings.rolls_out {
    } else if key.namespace.is_empty() {
        node_rollout::plan_node_rollout(situation, key, plan);
    } else {
        deployment::plan_deployment(situation, key, plan);
    }
}

/// For `davit release`.
pub(super) fn give_back_all(view: &View) -> impl Iterator<Item = Action> {
    let deployments = view.machine_deployments().last_seen().iter().filter(|it| view.is_own_deployment(it));
    let clusters: BTreeSet<_> = deployments.clone().map(|deployment| deployment.cluster_key()).collect();
    let is_own = move |machine: &&Machine| {
        clusters.contains(&machine.cluster_key()) || view.node_of_machine(machine).is_some()
    };
    let machines = view.machines().last_seen().iter().filter(is_own);
    (deployments.filter_map(deployment::hand_back)).chain(machines.filter_map(hook::give_back)).chain(
        view.rollouts().last_seen().iter().filter_map(|rollout| node_rollout::set_finalizer(rollout, false)),
    )
}

fn patch(kind: Patched, object: &Meta, patch: Value, what: String) -> Action {
    let (requester, object) = (object.uid.clone(), object.clone());
    Action::Rollout(RolloutAction::Patch { kind, requester, object, patch, what })
}

/// The merge patch that makes `old` into `new`. `None` if they are the same.
fn difference(old: &Value, new: &Value) -> Option<Value> {
    let (Value::Object(old_fields), Value::Object(new_fields)) = (old, new) else {
        return (old != new).then(|| new.clone());
    };
    let keys = old_fields.keys().chain(new_fields.keys());
    let changes: serde_json::Map<_, _> =
        keys.filter_map(|key| Some((key.clone(), difference(&old[key], &new[key])?))).collect();
    (!changes.is_empty()).then_some(Value::Object(changes))
}

/// Its pods are not about to be taken off it.
fn is_serving(node: &Node) -> bool {
    node.readiness == Readiness::Ready && node.note.is_none() && !node.is_deleting
}

fn create_record(node: &Node, name: Name, origin: RolloutOrigin) -> Action {
    let spec = RecordSpec {
        node_name: Some(node.name().clone()),
        node_uid: Some(node.meta.uid.clone()),
        cause: Cause::Rollout,
        source: Some("rollout".into()),
        rollout: Some(origin),
        ..RecordSpec::default()
    };
    Action::CreateRecord { requester: name.clone(), name, spec: Box::new(spec) }
}

/// What the drain that is furthest from its end is doing.
fn drain_news<'a>(records: impl Iterator<Item = &'a Record>) -> Option<Verdict> {
    let waiting = records.filter(|record| !record.has_ended() && record.status.drained_at.is_none());
    let record = waiting.min_by_key(|record| (record.status.blockers.is_none(), record.has_started()))?;
    let message = record.status.message.as_deref().unwrap_or("Its drain is about to begin.");
    Some((RolloutPhase::Rolling, format!("Node {}: {message}", record.node_name()?)))
}

/// `since` is when the one that has been coming the longest was ordered or made.
fn boot_news(situation: Situation<'_>, count: u32, since: Option<Timestamp>, plan: &mut Plan) -> Verdict {
    match since.is_some_and(|since| plan.has_reached(after(since, BOOT_TIME), situation.now)) {
        true => {
            (RolloutPhase::Blocked, format!("Halted: new machines are not coming up ({count} unavailable)."))
        }
        false => (RolloutPhase::Rolling, format!("Waiting for machines to be available: {count} more.")),
    }
}

/// A planned call that keeps failing.
fn failure(situation: Situation<'_>, actions: &[Action]) -> Option<Verdict> {
    actions.iter().find_map(|action| {
        let key = action.key();
        let attempt = situation.history.last(key.step, &key.object)?;
        let error =
            attempt.lasting_error().filter(|_| !attempt.was_refused(crate::history::Refusal::Outdated))?;
        Some((RolloutPhase::Blocked, format!("Could not {action}: {error}")))
    })
}
