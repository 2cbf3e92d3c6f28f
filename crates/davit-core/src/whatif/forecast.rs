//! Plays the real planner forward on a copy of one node, for `--dry-run`.

use jiff::{SignedDuration, Timestamp};

use super::effect::effect;
use crate::{
    cluster::Pdb,
    disruption::{DisruptionAction, GateSettings, QueueReason, Record, Rules},
    jobs::{
        Action, Fact, Observation, Observed, Plan, Settings, Situation, View, health::HealthAction, plan,
    },
    kernel::{
        Cause, History, HookCall, Key, Meta, Name, Outcome, Refusal, Step, Subject, Update,
        time::{after, seconds},
    },
};

/// How far ahead a forecast looks, which is longer than any notice that is acted on at once.
const HORIZON: SignedDuration = seconds(1800);
/// Ends a forecast that never settles. A drain takes far fewer rounds, since each applies every action that is due.
const ROUNDS_MAX: usize = 200;

/// What davit would do about the subject, and when, if every write worked and every PDB and budget stayed as it is.
pub fn forecast(
    view: &View,
    settings: &Settings,
    subject: &Subject,
    now: Timestamp,
) -> Vec<(Timestamp, Action)> {
    let mut history = History::new(now);
    if matches!(
        subject,
        Subject::Impact(_)
            | Subject::Shortages
            | Subject::Health(_)
            | Subject::Zones
            | Subject::Rollout(_)
            | Subject::Resize(_)
            | Subject::Vpa(_)
            | Subject::Labelled(_)
    ) {
        return next_step(Situation::new(view, &history, settings, now), subject);
    }
    let first = plan(Situation::new(view, &history, settings, now), subject);
    let mut subject = match first.actions.first() {
        None => return Vec::new(),
        Some(Action::Disruption(DisruptionAction::CreateRecord { spec, .. })) => {
            Subject::Node(spec.node_name.clone().unwrap_or_default())
        }
        Some(_) => subject.clone(),
    };
    if let Some(steps) = wait_for_room(Situation::new(view, &history, settings, now), &subject) {
        return steps;
    }
    let mut settings = settings.clone();
    settings.disruption.room.is_checked = false;
    // Prometheus is asked only for records that are stored, so one that is merely forecast would wait for ever.
    if view.records_of(&subject).all(|record| record.has_ended()) {
        settings.disruption.gates = GateSettings::Unchecked;
    }
    let settings = &settings;
    let mut rehearsal = Rehearsal::of(view, &subject, &first.actions, now);
    // The first plan may have evicted on less than the rehearsal waits for, and no live read can be rehearsed.
    let knows_pods = rehearsal.knows_pods;
    let can_rehearse = |action: &Action| match action.key().step {
        Step::ReadCause => false,
        Step::ListPods | Step::Evict => knows_pods,
        _ => true,
    };
    let (mut steps, mut actions) = (Vec::new(), first.actions);
    actions.retain(can_rehearse);
    for _ in 0..ROUNDS_MAX {
        for action in actions {
            if let Action::Disruption(DisruptionAction::SetStatus { status, .. }) = &action {
                subject = status.node_name.clone().map_or(subject, Subject::Node);
            }
            let outcome = rehearsal.apply(&action);
            if outcome == Outcome::Applied {
                steps.push((rehearsal.now, action.clone()));
            }
            history.note(action.key(), outcome, rehearsal.now);
        }
        rehearsal.view.assume_current(rehearsal.now);
        let situation = Situation::new(&rehearsal.view, &history, settings, rehearsal.now);
        let mut next = plan(situation, &subject);
        next.actions.retain(can_rehearse);
        if next.actions.is_empty() {
            next.actions = queue_actions_of(situation, &subject);
        }
        let horizon = after(now, HORIZON);
        actions = next.actions;
        if actions.is_empty() {
            match next.timer.wake_at {
                Some(time) if time < horizon => rehearsal.now = time,
                _ => break,
            }
        }
    }
    steps
}

/// Has a dry run's plan ask the gates of a node whose record is not pinned. Only the forecast pins that record, so the
/// queue's plan never sees it wait.
pub fn ask_gates(situation: Situation<'_>, subject: &Subject, plan: &mut Plan) {
    let Subject::Node(name) = subject else { return };
    let is_unpinned =
        |it: &Record| !it.has_ended() && it.node_uid().is_none() && it.spec.cause.may_be_voluntary();
    if situation.view.records_of(subject).any(is_unpinned) {
        Rules::of(situation.shared(), situation.view.nodes().named(name)).closed_gate(name, plan);
    }
}

/// Forecasts only the next step, since what follows depends on heartbeats or on new machines. A live read of a Lease
/// is taken to agree.
fn next_step(situation: Situation<'_>, subject: &Subject) -> Vec<(Timestamp, Action)> {
    let now = situation.now;
    let mut history = History::new(now);
    for action in plan(situation, subject).actions {
        if matches!(action, Action::Health(HealthAction::ReadLease { .. })) {
            history.note(action.key(), Outcome::Applied, now);
        }
    }
    let actions = plan(Situation { history: &history, ..situation }, subject).actions;
    actions.into_iter().map(|action| (now, action)).collect()
}

/// The forecast for a node whose drain would wait for room. Only the real view can tell, as it has every pod.
fn wait_for_room(situation: Situation<'_>, subject: &Subject) -> Option<Vec<(Timestamp, Action)>> {
    if !situation.view.records_of(subject).any(|it| !it.has_ended() && it.spec.cause.may_be_voluntary()) {
        return None;
    }
    let is_for_room = |action: &Action| match action.as_shared() {
        Some(DisruptionAction::SetStatus { status, .. }) => {
            status.queue.as_ref().is_some_and(|queue| queue.reason == QueueReason::NoRoom)
        }
        _ => false,
    };
    let action = queue_actions_of(situation, subject).into_iter().find(is_for_room)?;
    Some(vec![(situation.now, action)])
}

/// The ledger's writes, and what the subject's own records are told.
fn queue_actions_of(situation: Situation<'_>, subject: &Subject) -> Vec<Action> {
    let is_own = |meta: &Meta| situation.view.records_of(subject).any(|record| record.meta.uid == meta.uid);
    let mut actions = plan(situation, &Subject::Queue).actions;
    actions.retain(|action| match action.as_shared() {
        Some(DisruptionAction::SetStatus { record, .. }) => is_own(record),
        Some(DisruptionAction::WriteLedger { .. }) => true,
        _ => false,
    });
    actions
}

fn copy<'a, T: Observed + Clone + 'a>(view: &mut View, items: impl IntoIterator<Item = &'a T>) {
    for item in items {
        view.observe(T::observed(Update::Changed(item.clone())));
    }
}

/// A copy of the part of the view that one node's drain needs, with its own clock.
struct Rehearsal {
    view: View,
    now: Timestamp,
    /// Whether the real view has listed the pods and their PDBs, so that evictions can be forecast.
    knows_pods: bool,
}

impl Rehearsal {
    fn of(real: &View, subject: &Subject, first: &[Action], now: Timestamp) -> Self {
        let mut view = View::default();
        let node = match subject {
            Subject::Node(name) => real.nodes().named(name),
            Subject::Instance(instance) => real.node_of(instance),
            _ => None,
        };
        copy(&mut view, node);
        copy(&mut view, node.and_then(|node| real.node_claim_of(node)));
        for pod in node.into_iter().flat_map(|node| real.pods_on(&node.name())) {
            copy(&mut view, [pod]);
            copy(&mut view, real.pdbs_covering(pod));
            let deployment = real.deployment_of(pod);
            copy(&mut view, deployment);
            copy(&mut view, deployment.and_then(|deployment| real.autoscaler_of(&deployment.meta.key)));
            let pvc = |name: &_| {
                real.volume_claims()
                    .last_seen()
                    .get(&Key::new(pod.meta.key.namespace.clone(), Name::clone(name)))
            };
            copy(&mut view, pod.template.claims.iter().filter_map(pvc));
        }
        copy(&mut view, real.records_of(subject));
        copy(&mut view, real.policies().last_seen().iter());
        let created = first.iter().filter_map(|action| match action {
            Action::Disruption(DisruptionAction::CreateRecord { spec, .. }) => Some(spec.cause),
            _ => None,
        });
        // Only a budget needs the other nodes, and a storm must not copy them for each notice.
        if real
            .records_of(subject)
            .map(|record| record.spec.cause)
            .chain(created)
            .any(Cause::may_be_voluntary)
        {
            copy(&mut view, real.nodes().iter());
            copy(&mut view, real.records().iter());
            copy(&mut view, real.ledger());
            for (query, (answer, asked_at)) in real.gate_answers.iter() {
                let fact = Fact::Gate { query: query.clone(), answer: answer.clone() };
                view.observe(Observation::Cloud(fact, *asked_at));
            }
        }
        // A forecast is told once, so it waits for the first list of PDBs, unless that has failed.
        let awaits_pdbs = !real.is_partial()
            && real.pdbs().current_as_of().is_none()
            && real.pdbs().last_seen().failure().is_none();
        Self { view, now, knows_pods: real.has_listed_pods() && !awaits_pdbs }
    }

    /// Plays the server: answers the action, and shows its effect in the view.
    fn apply(&mut self, action: &Action) -> Outcome {
        if let Action::Disruption(DisruptionAction::Evict { pod, .. }) = action
            && self
                .view
                .pods()
                .last_seen()
                .get(&pod.key)
                .is_some_and(|pod| Pdb::would_refuse(&self.view.pdbs_covering(pod), pod))
        {
            return Outcome::Refused(Refusal::Pdb, String::new());
        }
        // What the cloud would answer is not known, and a drain does without it.
        if matches!(
            action,
            Action::Disruption(DisruptionAction::Hook { call: HookCall::Describe | HookCall::Heartbeat, .. })
        ) {
            return Outcome::Refused(Refusal::Denied, String::new());
        }
        if let Some(observation) = effect(&self.view, action, self.now) {
            self.view.observe(observation);
        }
        Outcome::Applied
    }
}
