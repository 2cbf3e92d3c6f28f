//! Plays the real planner forward on a copy of one node, for `--dry-run`.

use jiff::Timestamp;

use super::{Settings, Situation, plan};
use crate::{
    action::{Action, HookCall, NodeChange, Revision, Scaled},
    history::{History, Outcome, Refusal},
    model::{Autoscaler, Cause, Deployment, Key, Ledger, Meta, Name, Node, PodBudget, Record, Scale},
    time::{after, seconds},
    view::{Observation, Observed, Subject, Update, View},
};

/// Longer than any notice that is acted on at once.
const HORIZON: jiff::SignedDuration = seconds(1800);
/// Far more than a drain takes, since a round applies every action that is due.
const ROUNDS_MAX: usize = 200;

/// What davit would do about the subject, and when, if every write worked and every budget stayed as it is.
pub fn forecast(
    view: &View,
    settings: &Settings,
    subject: &Subject,
    now: Timestamp,
) -> Vec<(Timestamp, Action)> {
    let mut history = History::new(now);
    let first = plan(Situation { view, history: &history, settings, now }, subject);
    let mut subject = match first.actions.first() {
        None => return Vec::new(),
        Some(Action::CreateRecord { spec, .. }) => Subject::Node(spec.node_name.clone().unwrap_or_default()),
        Some(_) => subject.clone(),
    };
    let mut rehearsal = Rehearsal::of(view, &subject, &first.actions, now);
    let (mut steps, mut actions) = (Vec::new(), first.actions);
    for _ in 0..ROUNDS_MAX {
        for action in actions {
            if let Action::SetStatus { status, .. } = &action {
                subject = status.node_name.clone().map_or(subject, Subject::Node);
            }
            let outcome = rehearsal.apply(&action);
            if outcome == Outcome::Applied {
                steps.push((rehearsal.now, action.clone()));
            }
            history.note(action.key(), outcome, rehearsal.now);
        }
        rehearsal.refresh();
        let situation = Situation { view: &rehearsal.view, history: &history, settings, now: rehearsal.now };
        let mut next = plan(situation, &subject);
        if next.actions.is_empty() {
            next.actions = admission_of(situation, &subject);
        }
        let horizon = after(now, HORIZON);
        actions = next.actions;
        match next.wake_at.filter(|time| *time < horizon) {
            _ if !actions.is_empty() => {}
            Some(time) => rehearsal.now = time,
            None => break,
        }
    }
    steps
}

/// The ledger's writes, and what the subject's own records are told.
fn admission_of(situation: Situation<'_>, subject: &Subject) -> Vec<Action> {
    let is_own = |meta: &Meta| situation.view.records_of(subject).any(|record| record.meta.uid == meta.uid);
    let mut actions = plan(situation, &Subject::Admission).actions;
    actions.retain(|action| match action {
        Action::SetStatus { record, .. } => is_own(record),
        action => matches!(action, Action::WriteLedger { .. }),
    });
    actions
}

fn copy<'a, T: Observed + Clone + 'a>(view: &mut View, items: impl IntoIterator<Item = &'a T>) {
    items.into_iter().for_each(|item| view.observe(T::observed(Update::Changed(item.clone()))));
}

struct Rehearsal {
    view: View,
    now: Timestamp,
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
        copy(&mut view, node.and_then(|node| real.claim_of(node)));
        for pod in node.into_iter().flat_map(|node| real.pods_on(node.name())) {
            copy(&mut view, [pod]);
            copy(&mut view, real.budgets_covering(pod));
            let deployment = real.deployment_of(pod);
            copy(&mut view, deployment);
            copy(&mut view, deployment.and_then(|deployment| real.autoscaler_of(&deployment.meta.key)));
            let claim = |name: &_| {
                real.volume_claims().get(&Key::new(pod.meta.key.namespace.clone(), Name::clone(name)))
            };
            copy(&mut view, pod.claims.iter().filter_map(claim));
        }
        copy(&mut view, real.records_of(subject));
        copy(&mut view, real.policies().iter());
        let created = first.iter().filter_map(|action| match action {
            Action::CreateRecord { spec, .. } => Some(spec.cause),
            _ => None,
        });
        // Only a budget needs the other nodes, and a storm must not copy them for each notice.
        if real.records_of(subject).map(|record| record.spec.cause).chain(created).any(Cause::can_wait) {
            copy(&mut view, real.nodes().iter());
            copy(&mut view, real.records().iter());
            copy(&mut view, real.ledger());
        }
        Self { view, now, knows_pods: real.has_listed_pods() }
    }

    fn refresh(&mut self) {
        if self.knows_pods {
            return self.view.assume_current(self.now);
        }
        self.view.observe(Observation::Node(Update::Current(self.now)));
        self.view.observe(Observation::Record(Update::Current(self.now)));
        self.view.observe(Observation::Policy(Update::Current(self.now)));
    }

    fn apply(&mut self, action: &Action) -> Outcome {
        if let Action::Evict { pod, .. } = action
            && self
                .view
                .pods()
                .get(&pod.key)
                .is_some_and(|pod| PodBudget::would_refuse(&self.view.budgets_covering(pod), pod))
        {
            return Outcome::Refused(Refusal::Budget, String::new());
        }
        // What the cloud would answer is not known, and a drain does without it.
        if matches!(action, Action::Hook { call: HookCall::Describe | HookCall::Heartbeat, .. }) {
            return Outcome::Refused(Refusal::Denied, String::new());
        }
        if let Some(observation) = effect(&self.view, action, self.now) {
            self.view.observe(observation);
        }
        Outcome::Applied
    }
}

/// What a watch would report after the action, had it worked and had its pod stopped at once.
pub(super) fn effect(view: &View, action: &Action, now: Timestamp) -> Option<Observation> {
    let change_node = |meta: &Meta, edit: &dyn Fn(&mut Node)| {
        let mut node = view.nodes().get(&meta.key)?.clone();
        node.meta.version += 1;
        edit(&mut node);
        Some(Observation::Node(Update::Changed(node)))
    };
    let record = |update| Some(Observation::Record(update));
    match action {
        Action::CreateRecord { name, spec, .. } => {
            let meta = Meta { key: Key::cluster(name.clone()), uid: name.clone(), version: 1, created: now };
            record(Update::Changed(Record {
                meta,
                generation: 1,
                spec: (**spec).clone(),
                ..Record::default()
            }))
        }
        Action::SetStatus { record: meta, status, .. } => {
            let mut changed = Record { status: (**status).clone(), ..view.records().get(&meta.key)?.clone() };
            changed.meta.version += 1;
            record(Update::Changed(changed))
        }
        Action::ReviseRecord { record: meta, revision, .. } => {
            let mut changed = view.records().get(&meta.key)?.clone();
            (changed.meta.version, changed.generation) = (changed.meta.version + 1, changed.generation + 1);
            let spec = &mut changed.spec;
            match *revision {
                Revision::Cancel => spec.cancelled = true,
                Revision::Limit { deadline, give_up_at } => {
                    (spec.deadline, spec.force, spec.give_up_at) = (deadline, deadline.is_some(), give_up_at)
                }
                Revision::Move { deadline, window_end, as_of } => {
                    (spec.deadline, spec.window_end, spec.revised_at) = (deadline, window_end, Some(as_of))
                }
            }
            record(Update::Changed(changed))
        }
        Action::WriteLedger { ledger, slots } => {
            let meta = Meta { uid: "ledger".into(), version: ledger.version + 1, ..ledger.clone() };
            Some(Observation::Ledger(Update::Changed(Ledger { meta, slots: slots.clone() })))
        }
        Action::SetPolicyStatus { policy, status } => {
            let mut policy = view.policies().get(&policy.key)?.clone();
            (policy.meta.version, policy.status) = (policy.meta.version + 1, (**status).clone());
            Some(Observation::Policy(Update::Changed(policy)))
        }
        Action::Scale { kind, object, value, note, .. } => {
            let meta = Meta { version: object.version + 1, ..object.clone() };
            let scale = |old: &Scale| Scale {
                value: value.unwrap_or(old.value),
                note: note.clone(),
                lost_note: None,
            };
            Some(match kind {
                Scaled::Deployment => {
                    let old = view.deployments().get(&object.key)?;
                    Observation::Deployment(Update::Changed(Deployment {
                        meta,
                        scale: scale(&old.scale),
                        ..old.clone()
                    }))
                }
                Scaled::Autoscaler => {
                    let old = view.autoscalers().get(&object.key)?;
                    Observation::Autoscaler(Update::Changed(Autoscaler {
                        meta,
                        scale: scale(&old.scale),
                        ..old.clone()
                    }))
                }
            })
        }
        Action::DeleteClaim { .. }
        | Action::Hook { .. }
        | Action::ReadTags { .. }
        | Action::ReplaceMachine { .. } => None,
        Action::DeleteRecord { record: meta } => record(Update::Missing(meta.clone())),
        Action::Fence { node, change, .. } | Action::Unfence { node, change } => {
            change_node(node, &|node| apply_change(node, change))
        }
        Action::SetConditions { node, set, remove } => change_node(node, &|node| {
            node.conditions
                .retain(|old| !remove.contains(&old.kind) && set.iter().all(|new| new.kind != old.kind));
            node.conditions.extend(set.iter().cloned());
        }),
        Action::Annotate { pod, .. } | Action::MarkTarget { pod, .. } => {
            let mut pod = view.pods().get(&pod.key)?.clone();
            pod.meta.version += 1;
            match action {
                Action::Annotate { warning, .. } => {
                    pod.warning = warning.cause.is_some().then(|| Box::new(warning.clone()))
                }
                _ => pod.is_disruption_target = true,
            }
            Some(Observation::Pod(Update::Changed(pod)))
        }
        Action::Evict { pod, .. } | Action::DeletePod { pod, .. } => {
            Some(Observation::Pod(Update::Missing(pod.clone())))
        }
        Action::DeleteMessage { .. }
        | Action::ReadNode { .. }
        | Action::ListPods { .. }
        | Action::Announce(_) => None,
    }
}

fn apply_change(node: &mut Node, change: &NodeChange) {
    node.taints = change.taints.clone().unwrap_or(std::mem::take(&mut node.taints));
    node.cordoned = change.cordoned.unwrap_or(node.cordoned);
    node.note = change.note.clone();
    node.lost_note = None;
    let kept = node.labels.iter().filter(|(key, _)| !change.labels.contains_key(*key));
    let set = change.labels.iter().filter_map(|(key, value)| Some((key.as_str(), value.as_deref()?)));
    node.labels = kept.chain(set).collect();
}
