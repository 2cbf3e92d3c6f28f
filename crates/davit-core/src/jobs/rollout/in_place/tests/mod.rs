//! A NodeRollout in place, with the test playing the API server, the machines and their Jobs.

mod due;
mod external;
mod halts;
mod jobs;
mod reboots;

use serde_json::{Value, json};

use super::{JobState, has_remark};
use crate::{
    cluster::{AgentReport, ConditionStatus, ConditionType, Node, NodeCondition, Pod, Readiness, Work},
    disruption::{DisruptionAction, Phase, Record},
    jobs::{
        Action, Fact, Observation,
        rollout::{NodeFault, NodeRollout, RolloutAction, RolloutPatch, RolloutPhase, halts},
    },
    kernel::{History, Key, Meta, Patched, Subject},
    testing::*,
};

struct Fleet {
    world: World,
    /// The number of each node that has been rebooted, in order.
    reboots: Vec<usize>,
    /// The names of the Jobs that have been created, and how the next ones end.
    jobs: Vec<String>,
    job_state: JobState,
    /// Whether an agent carries out its order, and whether the node is Ready after that.
    obeys: bool,
    comes_back: bool,
    most_fenced: usize,
}

impl Fleet {
    fn new(size: usize, mut spec: Value) -> Self {
        let mut world = World::pool(size);
        world.settings.rollout.is_on = true;
        world.settings.rollout.job_namespace = Some("patching".into());
        world.subject = Subject::Rollout(Key::cluster("r"));
        world.put_policy("p", json!({"budgets": [{"nodes": "100%"}]}));
        for number in 0..size {
            world.change(number, |node| {
                node.boot_id = Some("first".into());
                node.maintenance.agent.reboots = true;
            });
        }
        spec["nodeSelector"] = json!({});
        if spec["inPlace"].is_null() {
            spec["inPlace"] = json!({"method": "Reboot"});
        }
        let spec = serde_json::from_value(spec).unwrap();
        world.put("", "r", |meta| NodeRollout { meta, generation: 1, spec, ..NodeRollout::default() });
        let (reboots, jobs) = Default::default();
        Self {
            world,
            reboots,
            jobs,
            job_state: JobState::Complete,
            obeys: true,
            comes_back: true,
            most_fenced: 0,
        }
    }

    fn asked(size: usize, mut spec: Value) -> Self {
        spec["after"] = json!(at(0));
        Self::new(size, spec)
    }

    fn phase(&self) -> RolloutPhase {
        self.world.rollout().status.progress.phase
    }

    fn message(&self) -> &str {
        &self.world.rollout().status.progress.message
    }

    fn numbers(&self, is_meant: impl Fn(&Node) -> bool) -> Vec<usize> {
        self.world
            .view
            .nodes()
            .iter()
            .filter(|it| is_meant(it))
            .map(|it| it.name()[1..].parse().unwrap())
            .collect()
    }

    fn fenced(&self) -> Vec<usize> {
        self.numbers(|node| node.note.is_some())
    }

    fn perform(&mut self, action: &Action) {
        let now = self.world.now;
        match action {
            Action::Rollout(RolloutAction::Patch {
                kind, object, patch: RolloutPatch::Merge(patch), ..
            }) => match kind {
                Patched::RolloutStatus => self
                    .world
                    .edit_rollout(|it| it.status = serde_json::from_value(patch["status"].clone()).unwrap()),
                Patched::Rollout => self.world.edit_rollout(|it| {
                    it.finalizers = serde_json::from_value(patch["metadata"]["finalizers"].clone()).unwrap()
                }),
                _ => self.world.change(object.key.name[1..].parse().unwrap(), |node| {
                    let note = patch["metadata"]["annotations"]["davit.dev/rollout-state"].as_str();
                    node.rollout_mark = note.map(|note| serde_json::from_str(note).unwrap());
                    node.taints = serde_json::from_value(patch["spec"]["taints"].clone()).unwrap();
                }),
            },
            Action::Rollout(RolloutAction::Job(call)) => {
                if let Some(job) = &call.job {
                    if !self.jobs.contains(&job.name.to_string()) {
                        assert!(
                            job.may_create
                                && self.world.view.nodes().named(&job.node).unwrap().fence().is_some()
                        );
                        self.jobs.push(job.name.to_string());
                    }
                    let fact = Fact::Job { name: job.name.clone(), state: self.job_state.clone() };
                    self.world.view.observe(Observation::Cloud(fact, now));
                }
            }
            Action::Disruption(DisruptionAction::CreateRecord { name, spec, .. }) => {
                let meta = Meta { created: now, ..meta("", name) };
                return self.world.put_record(Record {
                    meta,
                    generation: 1,
                    spec: (**spec).clone(),
                    ..Record::default()
                });
            }
            _ => {}
        }
        self.world.finish(action, self.world.servers_answer(action));
        self.most_fenced = self.most_fenced.max(self.fenced().len());
    }

    fn settle(&mut self) {
        let is_question =
            |action: &Action| matches!(action.as_shared(), Some(DisruptionAction::ReadOwner { .. }));
        for _ in 0..500 {
            let gone = self.world.view.records().iter().map(Record::subject);
            let mut actions = (self.world.plan().actions.into_iter().chain(self.world.other_actions()))
                .chain(gone.flat_map(|subject| self.world.plan_for(&subject).actions));
            let Some(action) = actions.find(|action| !is_question(action)) else { return };
            drop(actions);
            self.perform(&action);
        }
        panic!("it never settles: {:?}", self.world.plan().actions);
    }

    /// Each step of 5 s, the agents carry out their orders.
    fn pass(&mut self, steps: usize) {
        for _ in 0..steps {
            self.world.pass(5);
            let is_open = |node: &Node| {
                let order = node.maintenance.order.as_ref();
                order.is_some_and(|it| it.work == Work::Reboot && it.claimed_by.is_none())
            };
            for number in self.numbers(|node| self.obeys && is_open(node)) {
                assert!(self.world.numbered(number).fence().is_some());
                self.reboots.push(number);
                self.world.change(number, |node| {
                    node.maintenance.order.as_mut().unwrap().claimed_by = Some("agent".into());
                    node.readiness = Readiness::Unreachable;
                });
                if self.comes_back {
                    self.boot(number);
                }
            }
            self.settle();
        }
    }

    fn boot(&mut self, number: usize) {
        let now = self.world.now;
        self.world.change(number, |node| {
            (node.boot_id, node.readiness, node.readiness_since) =
                (Some(now.to_string()), Readiness::Ready, Some(now));
        });
    }

    fn see_sentinel(&mut self, number: usize, is_there: bool) {
        self.world.change(number, |node| {
            node.maintenance.agent.sentinel = node.boot_id.clone().filter(|_| is_there)
        });
    }

    fn resume(&mut self) {
        let halted = halts(std::slice::from_ref(self.world.rollout()), &[]);
        self.perform(&halted[0].resume);
    }

    fn assert_no_trace(&self) {
        assert_eq!(self.phase(), RolloutPhase::UpToDate, "{}", self.message());
        let has_trace = |it: &Node| {
            it.note.is_some()
                || !it.taints.is_empty()
                || it.maintenance.order.is_some()
                || !it.maintenance.receipts.is_empty()
        };
        assert_eq!(self.numbers(has_trace), NONE);
    }
}
