//! A NodeRollout in place, with the test playing the API server, the machines and their Jobs.

use serde_json::{Value, json};

use super::JobState;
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

    fn rollout(&self) -> &NodeRollout {
        self.world.view.rollouts().last_seen().named(&"r".into()).unwrap()
    }

    fn edit(&mut self, edit: impl FnOnce(&mut NodeRollout)) {
        let mut rollout = self.rollout().clone();
        edit(&mut rollout);
        self.world.put("", "r", |meta| NodeRollout { meta, ..rollout });
    }

    fn phase(&self) -> RolloutPhase {
        self.rollout().status.progress.phase
    }

    fn message(&self) -> &str {
        &self.rollout().status.progress.message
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
                Patched::RolloutStatus => {
                    self.edit(|it| it.status = serde_json::from_value(patch["status"].clone()).unwrap())
                }
                Patched::Rollout => self.edit(|it| {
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
        let halted = halts(std::slice::from_ref(self.rollout()), &[]);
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

#[test]
fn each_node_is_rebooted_once_with_a_canary_first_and_no_trace_is_left() {
    let mut fleet = Fleet::asked(8, json!({"maxUnavailable": 3}));
    fleet.pass(4);
    assert_eq!((&fleet.reboots[..], fleet.most_fenced), (&[0][..], 1), "{}", fleet.message());
    fleet.pass(30);
    assert_eq!((&fleet.reboots[..], fleet.most_fenced), (&[0, 1, 2, 3, 4, 5, 6, 7][..], 3));
    fleet.assert_no_trace();
    assert!(fleet.world.view.records().iter().all(|record| record.status.phase == Some(Phase::Finished)));

    fleet.edit(|it| it.spec.after = Some(at(100)));
    fleet.pass(40);
    assert_eq!(fleet.reboots.len(), 16);
}

#[test]
fn a_new_leader_at_every_step_reboots_no_node_twice() {
    let mut fleet = Fleet::asked(4, json!({"maxUnavailable": 2}));
    for _ in 0..40 {
        fleet.world.history = History::new(fleet.world.now);
        fleet.pass(1);
    }
    assert_eq!(fleet.reboots, [0, 1, 2, 3]);
    fleet.assert_no_trace();
}

#[test]
fn a_node_that_joins_later_is_not_due() {
    let mut fleet = Fleet::asked(2, json!({}));
    fleet.pass(1);
    let late = Node { meta: Meta { created: at(6), ..meta("", "n9") }, ..fleet.world.numbered(1).clone() };
    fleet.world.put_node(late);
    fleet.pass(30);
    assert_eq!(fleet.reboots, [0, 1]);
}

#[test]
fn control_plane_nodes_go_last_and_one_at_a_time() {
    let mut fleet = Fleet::asked(4, json!({"maxUnavailable": 4, "canary": 0}));
    for number in 0..3 {
        fleet
            .world
            .change(number, |node| node.labels = [(Node::CONTROL_PLANE_LABELS[0], "")].into_iter().collect());
    }
    fleet.pass(20);
    assert_eq!((fleet.reboots.len(), fleet.most_fenced), (4, 2));
}

#[test]
fn a_node_that_does_not_return_is_named_halts_the_rollout_and_keeps_its_slot() {
    let mut fleet = Fleet::asked(3, json!({"nodeTimeout": "1m"}));
    fleet.comes_back = false;
    fleet.pass(5);
    assert_eq!(fleet.message(), "Node n0: Waiting for it to come back.");
    let conditions = &fleet.world.numbered(0).lifecycle_conditions;
    assert!(conditions.iter().any(|it| it.kind == ConditionType::MaintenanceInProgress && it.holds));
    fleet.pass(15);
    let failed = &fleet.rollout().status.halt().unwrap().nodes[0];
    assert_eq!(
        (fleet.phase(), &*failed.node, failed.reason),
        (RolloutPhase::Halted, "n0", NodeFault::NotBack)
    );
    assert_eq!((fleet.fenced(), fleet.world.view.slots().len()), (vec![0], 1));

    fleet.comes_back = true;
    fleet.resume();
    fleet.pass(20);
    assert_eq!(
        (&fleet.reboots[..], fleet.fenced(), fleet.phase()),
        (&[0, 1, 2][..], vec![0], RolloutPhase::Blocked)
    );
    fleet.boot(0);
    fleet.pass(10);
    assert_eq!(fleet.reboots.len(), 3);
    fleet.assert_no_trace();
}

#[test]
fn a_node_that_is_deleted_frees_its_place() {
    let mut fleet = Fleet::asked(2, json!({}));
    fleet.comes_back = false;
    fleet.pass(5);
    fleet.comes_back = true;
    fleet.world.delete::<Node>("", "n0");
    fleet.pass(20);
    assert_eq!(fleet.reboots, [0, 1]);
    fleet.assert_no_trace();
}

/// One node, whose agent crashed after it had claimed the order.
fn with_lost_order() -> Fleet {
    let mut fleet = Fleet::asked(1, json!({"nodeTimeout": "1m"}));
    fleet.obeys = false;
    fleet.pass(3);
    fleet
        .world
        .change(0, |node| node.maintenance.order.as_mut().unwrap().claimed_by = Some("crashed".into()));
    fleet.obeys = true;
    fleet
}

#[test]
fn a_lost_order_is_given_again_only_on_a_persons_word() {
    let mut fleet = with_lost_order();
    fleet.pass(40);
    assert!(
        fleet.reboots.is_empty() && fleet.message().starts_with("Node n0 has not rebooted"),
        "{}",
        fleet.message()
    );
    fleet.resume();
    fleet.pass(15);
    assert_eq!(fleet.reboots, [0]);
    fleet.assert_no_trace();
}

#[test]
fn a_lost_order_that_is_given_again_for_a_new_revision_answers_that_revision() {
    let mut fleet = with_lost_order();
    fleet.pass(20);
    assert_eq!(fleet.phase(), RolloutPhase::Halted);
    fleet.edit(|it| it.spec.after = Some(at(100)));
    let is_order = |action: &Action| matches!(action.as_shared(), Some(DisruptionAction::Maintain { .. }));
    assert!(!fleet.world.plan().actions.iter().any(is_order), "the halt is still stored");
    fleet.pass(30);
    assert_eq!(fleet.reboots, [0]);
    fleet.assert_no_trace();
}

#[test]
fn a_node_stays_fenced_until_it_has_the_required_conditions() {
    let mut fleet = Fleet::asked(2, json!({"requiredConditions": [" gpuready = true"], "nodeTimeout": "2m"}));
    fleet.pass(10);
    assert_eq!((fleet.fenced(), fleet.phase()), (vec![0], RolloutPhase::Rolling));
    let condition = NodeCondition { kind: "GPUReady".into(), status: ConditionStatus::True, since: None };
    fleet.world.change(0, |node| node.conditions.push(condition));
    fleet.pass(40);
    let failed = &fleet.rollout().status.halt().unwrap().nodes[0];
    assert_eq!((fleet.fenced(), &*failed.node, failed.reason), (vec![1], "n1", NodeFault::ConditionMissing));
}

#[test]
fn pods_that_fail_on_the_canary_halt_the_rollout_and_the_node_that_exposed_it_is_given_back() {
    let mut fleet = Fleet::asked(4, json!({"maxUnavailable": 3}));
    fleet.world.put_pod(replica("web-1", 1));
    fleet.world.put_pod(replica("web-3", 3));
    while fleet.world.view.pods_on(&"n1".into()).next().is_some() {
        fleet.pass(1);
    }
    let bound_at = fleet.world.now;
    fleet.world.put_pod(Pod { ready: false, is_crashing: true, bound_at, ..replica("web-0", 0) });
    fleet.pass(14);
    let halt = fleet.rollout().status.halt().unwrap().clone();
    assert_eq!((&*halt.pods[0].pod, &*halt.pods[0].node, halt.pods[0].since), ("app/web-0", "n0", bound_at));
    assert_eq!((&fleet.reboots[..], fleet.fenced()), (&[0][..], vec![]));
    assert_eq!(fleet.numbers(|node| !node.taints.is_empty()), [0]);
    assert_eq!(fleet.world.numbered(0).taints[0].effect, "NoSchedule");

    // The halt outlasts its evidence, and its leader.
    fleet.world.put_pod(replica("web-0", 2));
    fleet.world.history = History::new(fleet.world.now);
    fleet.pass(30);
    assert_eq!(
        (fleet.phase(), fleet.rollout().status.halt(), fleet.reboots.len()),
        (RolloutPhase::Halted, Some(&halt), 1)
    );

    // A new revision takes the suspect first.
    fleet.edit(|it| it.spec.after = Some(at(200)));
    fleet.pass(3);
    assert_eq!((fleet.phase(), &fleet.reboots[..2]), (RolloutPhase::Rolling, &[0, 0][..]));
    assert!(!fleet.world.numbered(0).is_suspect());
}

#[test]
fn a_sentinel_asks_once_for_each_time_that_it_appears_and_not_for_ever() {
    let mut fleet = Fleet::new(2, json!({}));
    fleet.see_sentinel(1, true);
    fleet.pass(30);
    assert_eq!(fleet.reboots, [1]);
    assert!(
        fleet.message().contains("The sentinel of node n1 has outlasted a reboot"),
        "{}",
        fleet.message()
    );
    for _ in 0..5 {
        fleet.see_sentinel(1, true);
        fleet.pass(15);
    }
    assert_eq!(fleet.reboots, [1, 1, 1]);
    assert!(fleet.message().contains("keeps coming back"), "{}", fleet.message());
    fleet.see_sentinel(1, false);
    fleet.world.pass(12 * 3600);
    fleet.pass(2);
    fleet.assert_no_trace();
}

#[test]
fn a_node_with_no_agent_or_a_blocking_pod_is_not_drained_and_is_named() {
    let mut fleet =
        Fleet::asked(3, json!({"inPlace": {"method": "Reboot", "blockingPodSelector": ["app=backup"]}}));
    fleet.world.change(0, |node| node.maintenance.agent = AgentReport::default());
    fleet.world.put_pod(Pod { node: Some("n1".into()), ..pod("backup") });
    fleet.pass(20);
    assert_eq!((&fleet.reboots[..], fleet.phase()), (&[2][..], RolloutPhase::Blocked));
    assert!(fleet.message().starts_with("Node n0 is due, but has no agent"), "{}", fleet.message());
}

#[test]
fn a_node_whose_drain_is_stuck_gives_way() {
    let mut fleet = Fleet::asked(2, json!({}));
    fleet.world.put_pod(Pod { node: Some("n0".into()), ..pod("held") });
    fleet.world.put_pdb(pdb("held", 0));
    fleet.world.put_pod(Pod { node: Some("n1".into()), ..with(pod("free"), |_| ()) });
    for _ in 0..40 {
        fleet.world.pass(5);
        // The refused eviction would be planned for ever.
        for _ in 0..30 {
            let mut actions = fleet.world.plan().actions;
            actions.extend(fleet.world.other_actions());
            actions.iter().take(3).for_each(|action| fleet.perform(action));
        }
        if fleet.fenced() == [1] {
            return assert_eq!(fleet.most_fenced, 1);
        }
    }
    panic!("n1 never got its turn: {}", fleet.message());
}

#[test]
fn nothing_starts_outside_the_window_or_in_the_pause_between_nodes() {
    // The tests begin on a Friday, at 08:00.
    let mut fleet = Fleet::asked(
        2,
        json!({"nodeInterval": "5m", "inPlace": {"method": "Reboot", "rebootDays": ["fr"], "startTime": "8:10am"}}),
    );
    fleet.pass(100);
    assert_eq!((fleet.phase(), fleet.most_fenced), (RolloutPhase::Paused, 0), "{}", fleet.message());
    fleet.pass(70);
    assert_eq!(fleet.reboots, [0]);
    assert!(fleet.message().starts_with("Pausing between nodes until"), "{}", fleet.message());
    fleet.pass(20);
    assert_eq!(fleet.reboots, [0, 1]);
}

#[test]
fn a_job_runs_once_on_each_drained_node_and_can_be_followed_by_a_reboot() {
    for (reboot, reboots) in [(false, 0), (true, 2)] {
        let mut fleet = Fleet::asked(
            2,
            json!({"inPlace": {"method": "Job", "job": {"cronJob": "patch", "reboot": reboot}}}),
        );
        fleet.pass(25);
        assert_eq!((fleet.jobs.len(), fleet.reboots.len()), (2, reboots));
        fleet.assert_no_trace();
    }
}

#[test]
fn a_failed_job_halts_the_rollout_with_its_node_fenced_and_runs_again_on_resume() {
    let mut fleet =
        Fleet::asked(2, json!({"inPlace": {"method": "Job", "job": {"cronJob": "patch", "reboot": true}}}));
    fleet.job_state = JobState::Failed("out of disk".into());
    fleet.pass(20);
    assert_eq!((fleet.phase(), fleet.jobs.len(), fleet.fenced()), (RolloutPhase::Halted, 1, vec![0]));
    assert!(fleet.reboots.is_empty() && fleet.message().contains("out of disk"), "{}", fleet.message());
    fleet.job_state = JobState::Complete;
    fleet.resume();
    fleet.pass(25);
    assert_eq!((fleet.jobs.len(), &fleet.reboots[..]), (3, &[0, 1][..]));
}

#[test]
fn a_reboot_that_ends_after_its_drain_was_deleted_and_its_fence_lifted_still_counts() {
    let mut fleet = Fleet { comes_back: false, ..Fleet::asked(1, json!({"nodeTimeout": "30s"})) };
    while fleet.reboots.is_empty() {
        fleet.pass(1);
    }
    let name = fleet.rollout().status.in_place.as_ref().unwrap().nodes[0].disruption.clone();
    let mut record = fleet.world.view.records().named(&name).unwrap().clone();
    record.spec.cancelled = true;
    fleet.world.put_record(record);
    fleet.pass(10);
    assert_eq!(fleet.fenced(), NONE);
    fleet.world.delete::<Record>("", &name);
    fleet.pass(1);
    fleet.boot(0);
    fleet.pass(10);
    assert_eq!(fleet.reboots, [0]);
    fleet.assert_no_trace();
}

#[test]
fn a_limit_of_zero_is_refused() {
    for zero in [json!(0), json!("0%")] {
        let mut fleet = Fleet::asked(2, json!({"maxUnavailable": zero}));
        fleet.pass(5);
        assert_eq!((fleet.phase(), fleet.most_fenced), (RolloutPhase::Refused, 0));
    }
}

#[test]
fn a_restart_in_a_reboot_does_not_take_an_app_that_was_never_ready_for_a_loss() {
    let mut fleet = Fleet { comes_back: false, ..Fleet::asked(2, json!({"canary": 0})) };
    while fleet.reboots.is_empty() {
        fleet.pass(1);
    }
    let broken = Pod { ready: false, ..replica("broken", 1) };
    fleet.world.put_pod(Pod { meta: Meta { created: fleet.world.now, ..broken.meta.clone() }, ..broken });
    fleet.pass(1);
    fleet.world.pass(1);
    fleet.world.history = History::new(fleet.world.now);
    fleet.pass(1);
    fleet.boot(0);
    fleet.pass(6);
    assert_eq!(fleet.reboots, [0, 1], "{}", fleet.message());
}

#[test]
fn a_rollout_is_blocked_while_voluntary_work_is_halted() {
    let mut fleet = Fleet::asked(2, json!({"canary": 0}));
    fleet.world.put_pod(replica("lost", 0));
    fleet.pass(10);
    assert_eq!(fleet.phase(), RolloutPhase::Rolling);
    fleet.pass(70);
    assert!(fleet.phase() == RolloutPhase::Blocked && fleet.message().contains("davit resume"));
}

#[test]
fn a_job_is_refused_without_a_namespace_for_it() {
    let mut fleet = Fleet::asked(1, json!({"inPlace": {"method": "Job", "job": {"cronJob": "patch"}}}));
    fleet.world.settings.rollout.job_namespace = None;
    fleet.pass(5);
    assert_eq!((fleet.phase(), fleet.most_fenced), (RolloutPhase::Refused, 0));
}

#[test]
fn another_tool_ends_its_work_with_a_new_boot_id() {
    let mut fleet = Fleet::asked(1, json!({"inPlace": {"method": "External"}}));
    fleet.world.change(0, |node| node.maintenance.agent = AgentReport::default());
    fleet.pass(20);
    assert_eq!(
        (fleet.message(), fleet.fenced()),
        ("Node n0: Waiting for another tool to reboot it.", vec![0])
    );
    fleet.boot(0);
    fleet.pass(10);
    fleet.assert_no_trace();
}

#[test]
fn a_drain_that_is_cancelled_in_mid_reboot_leads_to_no_second_one() {
    let mut fleet = Fleet::asked(1, json!({}));
    fleet.comes_back = false;
    fleet.pass(3);
    let record = fleet.world.view.records().iter().next().unwrap().meta.key.name.clone();
    fleet.world.edit_record(&record, |spec| spec.cancelled = true);
    fleet.pass(3);
    assert_eq!(fleet.fenced(), [0]);
    fleet.boot(0);
    fleet.pass(15);
    assert_eq!(fleet.reboots, [0]);
    fleet.assert_no_trace();
}

#[test]
fn deleting_the_rollout_withdraws_an_order_that_no_agent_has_taken() {
    let mut fleet = Fleet::asked(2, json!({}));
    fleet.obeys = false;
    fleet.pass(3);
    assert!(fleet.world.numbered(0).maintenance.order.is_some());
    fleet.edit(|it| it.is_deleting = true);
    fleet.pass(2);
    assert_eq!(fleet.rollout().finalizers, NOTHING);
    fleet.assert_no_trace();
}
