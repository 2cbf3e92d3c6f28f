//! Drives the real planner over a view, with the test playing the server.

mod pool;
mod repair;
mod rollout;
mod room;
mod surge;
mod vpa;

use jiff::Timestamp;
pub(crate) use pool::*;
pub(crate) use repair::*;
pub(crate) use room::*;
pub(crate) use surge::*;
pub(crate) use vpa::*;

use crate::{
    cluster::{Node, Pdb, Pod, Readiness, Template},
    disruption::{DisruptionAction, HookDescription, Phase, Record, RecordSpec},
    jobs::{Action, Fact, Observation, Plan, Settings, Situation, View, plan},
    kernel::{
        Cause, History, HookCall, Key, Meta, Outcome, Refusal, Requirement, Selector, Step, Subject, Update,
        time::{after, seconds},
    },
    whatif::effect,
};

/// The time this many seconds after the start of every test.
pub(crate) fn at(second: i64) -> Timestamp {
    after(Timestamp::constant(1_800_000_000, 0), seconds(second))
}

pub(crate) fn meta(namespace: &str, name: &str) -> Meta {
    Meta { key: Key::new(namespace, name), uid: format!("uid-{name}").into(), version: 1, created: at(-1000) }
}

pub(crate) fn template() -> Template {
    Template { grace: seconds(30), ..Default::default() }
}

/// The pod, with its template edited.
pub(crate) fn with(mut pod: Pod, edit: impl FnOnce(&mut Template)) -> Pod {
    edit(std::sync::Arc::make_mut(&mut pod.template));
    pod
}

/// A Ready pod on the node `n`, with its name as its `app` label.
pub(crate) fn pod(name: &str) -> Pod {
    Pod {
        meta: meta("app", name),
        node: Some("n".into()),
        labels: [("app", name)].into_iter().collect(),
        ready: true,
        template: template().into(),
        bound_at: at(-1000),
        ..Pod::default()
    }
}

/// A PDB for the pods of this app, which allows this many disruptions.
pub(crate) fn pdb(app: &str, allowed: i32) -> Pdb {
    let selector = Selector(vec![Requirement::In("app".into(), vec![app.into()])]);
    Pdb { meta: meta("app", app), selector: Some(selector), allowed, ..Pdb::default() }
}

/// A record that became known at second 0.
pub(crate) fn record(name: &str, cause: Cause, deadline: Option<i64>) -> Record {
    let spec = RecordSpec {
        node_name: Some("n".into()),
        node_uid: Some("uid-n".into()),
        cause,
        deadline: deadline.map(at),
        ..RecordSpec::default()
    };
    Record { meta: Meta { created: at(-1), ..meta("", name) }, generation: 1, spec, ..Record::default() }
}

pub(crate) fn manual() -> Record {
    record("manual", Cause::Manual, None)
}

pub(crate) fn spot() -> Record {
    record("spot", Cause::SpotInterruption, Some(120))
}

/// A cluster that a test edits, and for which it plays the server. It starts with one Ready node, `n`.
pub(crate) struct World {
    pub view: View,
    pub history: History,
    pub settings: Settings,
    pub subject: Subject,
    pub now: Timestamp,
    pub version: u64,
}

impl World {
    pub(crate) fn new() -> Self {
        let (view, history, settings) = (View::default(), History::new(at(-100)), Settings::default());
        let mut world =
            Self { view, history, settings, subject: Subject::Node("n".into()), now: at(0), version: 0 };
        world.put_node(Node {
            meta: meta("", "n"),
            provider_id: Some("aws:///zone-a/i-1".into()),
            boot_id: Some("boot-1".into()),
            readiness: Readiness::Ready,
            ..Node::default()
        });
        world.advance_to(0);
        world
    }

    pub(crate) fn with(record: Record, pods: impl IntoIterator<Item = Pod>) -> Self {
        let mut world = Self::new();
        world.put_record(record);
        for pod in pods {
            world.put_pod(pod);
        }
        world
    }

    pub(crate) fn next_version(&mut self) -> u64 {
        self.version += 1000;
        self.version
    }

    pub(crate) fn put_node(&mut self, mut node: Node) {
        node.meta.version = self.next_version();
        self.view.observe(Observation::Node(Update::Changed(node)));
    }

    pub(crate) fn put_pod(&mut self, mut pod: Pod) {
        pod.meta.version = self.next_version();
        self.view.observe(Observation::Pod(Update::Changed(pod)));
    }

    pub(crate) fn put_pdb(&mut self, mut pdb: Pdb) {
        pdb.meta.version = self.next_version();
        self.view.observe(Observation::Pdb(Update::Changed(pdb)));
    }

    pub(crate) fn put_record(&mut self, mut record: Record) {
        record.meta.version = self.next_version();
        self.view.observe(Observation::Record(Update::Changed(record)));
    }

    pub(crate) fn node(&self) -> &Node {
        self.view.nodes().named(&"n".into()).unwrap()
    }

    pub(crate) fn record(&self, name: &str) -> &Record {
        self.view.records().named(&name.into()).unwrap()
    }

    pub(crate) fn phase(&self, name: &str) -> Phase {
        self.record(name).status.phase.unwrap()
    }

    pub(crate) fn edit_node(&mut self, edit: impl FnOnce(&mut Node)) {
        let mut node = self.node().clone();
        edit(&mut node);
        self.put_node(node);
    }

    pub(crate) fn edit_record(&mut self, name: &str, edit: impl FnOnce(&mut RecordSpec)) {
        let mut record = self.record(name).clone();
        edit(&mut record.spec);
        record.generation += 1;
        self.put_record(record);
    }

    /// Time passes, and the watches keep up.
    pub(crate) fn advance_to(&mut self, second: i64) {
        self.now = at(second);
        self.view.set_time(self.now, false);
        self.view.assume_current(self.now);
    }

    /// The watches that tests make fail are current again.
    pub(crate) fn heal(&mut self) {
        let now = self.now;
        let observations = [
            Observation::Node(Update::Current(now)),
            Observation::Pod(Update::Current(now)),
            Observation::Pdb(Update::Current(now)),
            Observation::NodeClaim(Update::Current(now)),
            Observation::Policy(Update::Current(now)),
            Observation::Rollout(Update::Current(now)),
            Observation::Cluster(Update::Current(now)),
            Observation::MachineDeployment(Update::Current(now)),
            Observation::MachineSet(Update::Current(now)),
            Observation::Machine(Update::Current(now)),
        ];
        for observation in observations {
            self.view.observe(observation);
        }
    }

    pub(crate) fn plan(&self) -> Plan {
        self.plan_for(&self.subject)
    }

    pub(crate) fn plan_for(&self, subject: &Subject) -> Plan {
        plan(Situation::new(&self.view, &self.history, &self.settings, self.now), subject)
    }

    /// The actions of the queue, the surges, health, and every node but `n`.
    pub(crate) fn other_actions(&self) -> Vec<Action> {
        let nodes = self.view.nodes().iter().map(Node::name).filter(|name| &**name != "n");
        let surges = self
            .view
            .deployments()
            .last_seen()
            .iter()
            .map(|deployment| Subject::Surge(deployment.meta.key.clone()));
        let subjects = nodes
            .flat_map(|name| [Subject::Node(name.clone()), Subject::Health(name)])
            .chain(self.view.records().iter().filter(|it| it.spec.eviction.is_some()).map(Record::subject))
            .chain(surges)
            .chain([Subject::Queue, Subject::Zones]);
        subjects.flat_map(|subject| self.plan_for(&subject).actions).collect()
    }

    /// Ends the action with this outcome, and shows its effect in the view if it was applied.
    pub(crate) fn finish(&mut self, action: &Action, outcome: Outcome) {
        if outcome == Outcome::Applied
            && let Some(observation) = effect(&self.view, action, self.now)
        {
            self.view.observe(observation);
        }
        if outcome == Outcome::Applied
            && let Some(DisruptionAction::Hook { call: HookCall::Describe, hook, .. }) = action.as_shared()
        {
            let fact = Fact::Hook {
                hook: hook.clone(),
                look: HookDescription { timeout: seconds(60), has_siblings: false },
            };
            self.view.observe(Observation::Cloud(fact, self.now));
        }
        self.history.note(action.key(), outcome, self.now);
    }

    /// Plans and acts until only actions that have failed thrice are left. Returns the applied ones, in order.
    pub(crate) fn settle_with(&mut self, answer: impl Fn(&Action) -> Option<Outcome>) -> Vec<Action> {
        let (mut applied, mut failed) = (Vec::new(), Vec::new());
        for _ in 0..500 {
            let is_worth_trying =
                |action: &Action| failed.iter().filter(|key| **key == action.key()).count() < 3;
            // A test that cares how many pods or machines an owner wants gives the answer itself.
            let is_question = |action: &Action| match action.as_shared() {
                Some(DisruptionAction::ReadOwner { requester, .. }) => !requester.starts_with("template"),
                other => matches!(
                    other,
                    Some(DisruptionAction::ReadPool { .. } | DisruptionAction::QueryGate { .. })
                ),
            };
            let others = self.other_actions().into_iter().filter(|action| !is_question(action));
            let mut actions = self.plan().actions.into_iter().chain(others);
            let Some(action) = actions.find(is_worth_trying) else { return applied };
            let outcome = answer(&action).unwrap_or_else(|| self.servers_answer(&action));
            match outcome {
                Outcome::Applied => applied.push(action.clone()),
                _ => failed.push(action.key()),
            }
            self.finish(&action, outcome);
        }
        panic!("it never settles: {:?}", self.plan().actions);
    }

    pub(crate) fn settle(&mut self) -> Vec<Action> {
        self.settle_with(|_| None)
    }

    /// What a healthy server answers. It refuses only an eviction that a PDB forbids.
    pub(crate) fn servers_answer(&self, action: &Action) -> Outcome {
        let Some(DisruptionAction::Evict { pod, .. }) = action.as_shared() else { return Outcome::Applied };
        let is_full = |pdb: &&Pdb| pdb.allowed == 0;
        match self.view.pdbs_covering(self.view.pods().last_seen().get(&pod.key).unwrap()).as_slice() {
            pdbs if pdbs.len() > 1 || pdbs.iter().any(is_full) => refused(Refusal::Pdb),
            _ => Outcome::Applied,
        }
    }
}

pub(crate) fn refused(refusal: Refusal) -> Outcome {
    Outcome::Refused(refusal, "no".into())
}

/// An answer for `settle_with` that gives every action of this step this outcome.
pub(crate) fn failing(step: Step, outcome: Outcome) -> impl Fn(&Action) -> Option<Outcome> {
    move |action| (action.key().step == step).then(|| outcome.clone())
}

/// Describes only what is done to pods, as "evict a".
pub(crate) fn pod_steps(actions: &[Action]) -> Vec<String> {
    let describe = |action: &Action| match action.as_shared()? {
        DisruptionAction::Annotate { pod, .. } => Some(format!("annotate {}", pod.key.name)),
        DisruptionAction::Evict { pod, .. } => Some(format!("evict {}", pod.key.name)),
        DisruptionAction::MarkTarget { pod, .. } => Some(format!("mark {}", pod.key.name)),
        DisruptionAction::DeletePod { pod, .. } => Some(format!("delete {}", pod.key.name)),
        _ => None,
    };
    actions.iter().filter_map(describe).collect()
}

pub(crate) const NOTHING: [&str; 0] = [];
