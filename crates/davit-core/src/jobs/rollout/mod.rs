//! `--rollouts`: the two back ends of the one planner, and what they share.

mod action;
mod cluster_api;
mod group;
mod index;
mod marks;
mod model;
mod node_rollout;
mod planner;
mod settings;

use std::collections::BTreeSet;

pub use action::{GroupCall, RolloutAction, TemplateRef};
use cluster_api::give_back_machine;
pub(crate) use cluster_api::pod_rules;
pub use cluster_api::{
    Cluster, Document, DrainRule, HOOK_ANNOTATION, MachineDeployment, MachineSet, NAMED_ANNOTATION,
    Namespace, OWN_VALUE, PAUSED_ANNOTATION, SKIP_DRAIN_ANNOTATION, is_for_machine,
};
pub use group::{Group, GroupLook, Instance, InstanceState};
pub(crate) use index::RolloutIndex;
use jiff::{SignedDuration, Timestamp};
pub use marks::unmark;
pub use model::{NodeRollout, Progress, RolloutPhase, RolloutSpec, RolloutStatus};
pub use node_rollout::chores;
pub use planner::{Goal, Order, Set, plan_sizes};
use serde_json::Value;
pub use settings::RolloutSettings;

use super::{
    action::Action,
    situation::{Plan, SituationOf},
    view::View,
};
use crate::{
    cluster::{Machine, Node, Readiness},
    disruption::{DisruptionAction, Hold, Phase, Record, RecordSpec, RolloutOrigin, machine_release},
    kernel::{
        Cause, Key, Meta, Name, Object, Patched, Refusal, Timer, Unknown, VIEW_AGE_MAX, Watched,
        time::{after, seconds},
    },
};

/// A new machine that is not available by then is taken not to be coming.
const BOOT_TIME: SignedDuration = seconds(900);

/// Marks and hooks in one plan. A large pool gets them over several, so that no plan grows with it.
const WRITES_AT_ONCE: usize = 128;

/// A phase, and the sentence that goes with it.
type Verdict = (RolloutPhase, String);

pub(crate) fn plan_rollout(situation: Situation<'_>, key: &Key, plan: &mut Plan) {
    if !situation.settings.is_on {
    } else if key.namespace.is_empty() {
        node_rollout::plan_node_rollout(situation, key, plan);
    } else {
        cluster_api::plan_deployment(situation, key, plan);
    }
}

/// For `davit release`.
pub(crate) fn give_back_rollouts(view: &View) -> impl Iterator<Item = Action> {
    let deployments = view.machine_deployments().last_seen().iter().filter(|it| view.is_own_deployment(it));
    let clusters: BTreeSet<_> = deployments.clone().map(|deployment| deployment.cluster_key()).collect();
    let is_own = move |machine: &&Machine| {
        clusters.contains(&machine.cluster_key()) || view.node_of_machine(machine).is_some()
    };
    let machines = view.machines().last_seen().iter().filter(is_own);
    (deployments.flat_map(|it| cluster_api::hand_back(view, it)))
        .chain(machines.filter_map(give_back_machine))
        .chain(
            view.rollouts()
                .last_seen()
                .iter()
                .filter_map(|rollout| node_rollout::set_finalizer(rollout, false)),
        )
}

fn patch(kind: Patched, object: &Meta, patch: Value, what: String) -> Action {
    let (requester, object) = (object.uid.clone().into(), object.clone());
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
    node.readiness == Readiness::Ready
        && node.note.is_none()
        && !node.is_deleting
        && !node.is_drained_by_others()
}

fn create_record(node: &Node, name: Name, origin: RolloutOrigin) -> Action {
    let spec = RecordSpec {
        node_name: Some(node.name()),
        node_uid: Some(node.meta.uid.clone()),
        cause: Cause::Rollout,
        source: Some("rollout".into()),
        rollout: Some(origin),
        ..RecordSpec::default()
    };
    Action::Disruption(DisruptionAction::CreateRecord {
        requester: name.clone().into(),
        name,
        spec: Box::new(spec),
    })
}

/// A kind that a rollout cannot go on without.
struct Missing {
    unknown: Unknown,
    /// It is more than a first list that is on its way.
    is_worth_telling: bool,
}

impl Missing {
    fn verdict(&self) -> Option<Verdict> {
        self.is_worth_telling.then(|| (RolloutPhase::Blocked, format!("Waiting for {}.", self.unknown)))
    }
}

fn require<T: Object>(
    situation: Situation<'_>,
    kind: Watched<'_, T>,
    timer: &mut Timer,
) -> Result<(), Missing> {
    let Err(unknown) = timer.require_current(kind) else { return Ok(()) };
    let is_worth_telling = kind.last_seen().failure().is_some()
        || timer.set(after(situation.history.began, VIEW_AGE_MAX)).is_due();
    Err(Missing { unknown, is_worth_telling })
}

/// What keeps a drained machine or, if nothing does, what the drain that is furthest from its end is doing.
fn drain_news<'a>(
    situation: Situation<'_>,
    records: impl Iterator<Item = &'a Record>,
    timer: &mut Timer,
) -> Option<Verdict> {
    let live = records.filter(|record| !record.has_ended());
    let news = live.filter_map(|record| {
        let node = situation.view.nodes().named(record.node_name()?)?;
        let hold = check_release(situation, node, record, timer).err()?;
        // A policy that only records the cause leaves the record Noted for good.
        let is_left_alone =
            record.status.phase == Some(Phase::Noted) && !situation.shared().evicts_for(record);
        let needs_person = is_left_alone || matches!(hold, Hold::Pod(_));
        let rank = (!needs_person, record.status.blockers.is_none(), record.has_started());
        let message = hold.sentence().or(record.status.message.clone());
        let message = message.as_deref().unwrap_or("Its drain is about to begin.");
        let phase = if needs_person { RolloutPhase::Blocked } else { RolloutPhase::Rolling };
        Some((rank, (phase, format!("Node {}: {message}", node.name()))))
    });
    news.min_by_key(|(rank, _)| *rank).map(|(_, verdict)| verdict)
}

/// `since` is when the one that has been coming the longest was ordered or made.
fn boot_news(count: u32, since: Option<Timestamp>, timer: &mut Timer) -> Verdict {
    match since.is_some_and(|since| timer.set(after(since, BOOT_TIME)).is_due()) {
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
        let error = attempt.lasting_error().filter(|_| !attempt.was_refused(Refusal::Outdated))?;
        Some((RolloutPhase::Blocked, format!("Could not {action}: {error}")))
    })
}

/// Whether the node's machine may be terminated for this record.
fn check_release(
    situation: Situation<'_>,
    node: &Node,
    record: &Record,
    timer: &mut Timer,
) -> Result<(), Hold> {
    machine_release::check(situation.shared(), node, record, &pod_rules(situation, node), timer)
}

/// What this job's planners are given.
type Situation<'a> = SituationOf<'a, RolloutSettings>;
