//! A NodeRollout, with the test playing its Auto Scaling group and whoever else resizes that.

use serde_json::json;

use super::model::{Group, GroupLook, Instance};
use crate::{
    cluster::{Node, Pod, Readiness},
    disruption::{DisruptionAction, Record, RolloutOrigin},
    jobs::{
        Action, Fact, Observation,
        rollout::{
            action::{GroupCall, RolloutAction},
            model::{
                GroupCallNote, GroupState, NodeRollout, Progress, RolloutPhase, RolloutStatus, TakenBack,
            },
        },
    },
    kernel::{Cause, History, InstanceId, Key, Meta, Patched, Subject, Update},
    testing::*,
};

struct Rolling {
    world: World,
    group: Group,
    /// Whether a new instance gets a Ready Node.
    joins: bool,
    launched: usize,
    calls: Vec<GroupCall>,
    status_writes: usize,
    /// The next call of this kind is kept in `frozen`, and its sender never heard of again.
    freezes: Option<fn(&GroupCall) -> bool>,
    frozen: Option<GroupCall>,
}

impl Rolling {
    /// Five outdated instances, each with a pod.
    fn new(surge: i32, unavailable: i32) -> Self {
        let mut world = World::pool(5);
        world.settings.rollout.is_on = true;
        // The limits of a rollout hold by themselves, with no budget behind them.
        world.settings.disruption.heeds_policies = false;
        world.subject = Subject::Rollout(Key::cluster("r"));
        let spec = json!({"groups": ["g"], "maxSurge": surge, "maxUnavailable": unavailable});
        let spec = serde_json::from_value(spec).unwrap();
        world.put("", "r", |meta| NodeRollout { meta, generation: 1, spec, ..NodeRollout::default() });
        for number in 0..5 {
            world.put_pod(Pod { node: Some(format!("n{number}").into()), ..pod(&format!("p{number}")) });
        }
        let old =
            |number| Instance { id: format!("i-{number}").into(), has_drifted: true, ..Instance::default() };
        let group = Group { desired: 5, max: 20, instances: (0..5).map(old).collect(), ..Group::default() };
        Self {
            world,
            group,
            joins: true,
            launched: 5,
            calls: Vec::new(),
            status_writes: 0,
            freezes: None,
            frozen: None,
        }
    }

    fn rollout(&self) -> &NodeRollout {
        self.world.view.rollouts().last_seen().named(&"r".into()).unwrap()
    }

    fn edit(&mut self, edit: impl FnOnce(&mut NodeRollout)) {
        let mut rollout = self.rollout().clone();
        edit(&mut rollout);
        self.world.put("", "r", |meta| NodeRollout { meta, ..rollout });
    }

    fn progress(&self) -> &Progress {
        &self.rollout().status.progress
    }

    fn terminated(&self) -> usize {
        self.calls.iter().filter(|call| matches!(call, GroupCall::Terminate { .. })).count()
    }

    fn remove(&mut self, id: &InstanceId) {
        self.group.instances.retain(|instance| instance.id != *id);
        self.world.delete::<Node>("", &id.replace("i-", "n"));
    }

    /// As cluster-autoscaler removes instances: each with a decrement.
    fn take(&mut self, count: usize, is_meant: impl Fn(&Instance) -> bool) {
        let ids: Vec<_> =
            self.group.instances.iter().filter(|it| is_meant(it)).map(|it| it.id.clone()).collect();
        for id in ids.iter().rev().take(count) {
            self.remove(id);
            self.group.desired -= 1;
        }
    }

    fn launch(&mut self) {
        while self.group.instances.len() < self.group.desired as usize {
            let number = self.launched;
            self.launched += 1;
            self.group.instances.push(Instance { id: format!("i-{number}").into(), ..Instance::default() });
            if self.joins {
                let (meta, provider_id) =
                    (meta("", &format!("n{number}")), Some(format!("aws:///zone/i-{number}")));
                self.world.put_node(Node {
                    meta,
                    provider_id,
                    readiness: Readiness::Ready,
                    ..Node::default()
                });
            }
        }
    }

    fn land(&mut self, call: &GroupCall) {
        match call {
            GroupCall::Look { .. } => {}
            GroupCall::Resize(size) => self.group.desired = *size,
            GroupCall::SetRebalancing { is_suspended } => self.group.is_rebalancing_suspended = *is_suspended,
            GroupCall::Terminate { instance, decrements } => {
                self.remove(instance);
                self.group.desired -= u32::from(*decrements);
            }
        }
        self.calls.push(call.clone());
    }

    fn perform(&mut self, action: &Action) {
        let now = self.world.now;
        match action {
            Action::Rollout(RolloutAction::Group {
                requester,
                call: GroupCall::Look { dedup_key, is_thorough },
                ..
            }) => {
                let (group, dedup_key) = (Some(self.group.clone()), dedup_key.clone());
                let look = GroupLook { group, dedup_key, is_thorough: *is_thorough, asked_at: now }.into();
                self.world
                    .view
                    .observe(Observation::Cloud(Fact::Group { requester: requester.clone(), look }, now));
            }
            Action::Rollout(RolloutAction::Group { call, .. })
                if self.freezes.is_some_and(|test| test(call)) =>
            {
                (self.freezes, self.frozen, self.world.history) =
                    (None, Some(call.clone()), History::new(now));
                return;
            }
            Action::Rollout(RolloutAction::Group { call, .. }) => self.land(call),
            Action::Rollout(RolloutAction::Patch { kind: Patched::RolloutStatus, patch, .. }) => {
                self.status_writes += 1;
                self.edit(|it| it.status = serde_json::from_value(patch["status"].clone()).unwrap());
            }
            Action::Rollout(RolloutAction::Patch { kind: Patched::Rollout, patch, .. }) => {
                self.edit(|it| {
                    it.finalizers = serde_json::from_value(patch["metadata"]["finalizers"].clone()).unwrap()
                });
            }
            Action::Rollout(RolloutAction::Patch { kind: Patched::RecordStatus, object, .. }) => {
                self.world.delete::<Record>("", &object.key.name)
            }
            Action::Disruption(DisruptionAction::CreateRecord { name, spec, .. }) => {
                let meta = Meta { created: now, ..meta("", name) };
                self.world.put_record(Record {
                    meta,
                    generation: 1,
                    spec: (**spec).clone(),
                    ..Record::default()
                });
                return;
            }
            _ => {}
        }
        self.world.finish(action, self.world.servers_answer(action));
    }

    fn settle(&mut self) {
        let is_mark = |action: &Action| {
            matches!(action, Action::Rollout(RolloutAction::Patch { kind: Patched::Node, .. }))
        };
        for _ in 0..500 {
            let own = self.world.plan().actions.into_iter().find(|action| !is_mark(action));
            let Some(action) = own.or_else(|| self.world.other_actions().into_iter().next()) else { return };
            self.perform(&action);
        }
        panic!("it never settles: {:?}", self.world.plan().actions);
    }

    /// `each` runs before each step of 5 s.
    fn run(&mut self, steps: i64, mut each: impl FnMut(&mut Self, i64)) {
        for step in 0..steps {
            self.world.advance_to(self.world.now.duration_since(at(0)).as_secs() + 5);
            self.launch();
            each(self, step);
            self.settle();
        }
    }

    fn pass(&mut self, steps: i64) {
        self.run(steps, |_, _| ());
    }

    /// Stops when the capacity has been raised, before the group has launched anything.
    fn surge(&mut self) {
        for _ in 0..5 {
            self.pass(i64::from(self.group.desired == 5));
        }
        assert_eq!(self.group.desired, 6);
    }

    fn assert_rolled(&self, size: u32) {
        assert_eq!(
            (self.progress().phase, self.group.desired),
            (RolloutPhase::UpToDate, size),
            "{:?}",
            self.progress()
        );
        assert!(
            !self.group.is_rebalancing_suspended && self.group.instances.iter().all(|it| !it.has_drifted)
        );
    }
}

fn take_back_what_never_joined(rolling: &mut Rolling, step: i64) {
    rolling.take(if step % 3 == 2 { usize::MAX } else { 0 }, |instance| !instance.has_drifted);
}

#[test]
fn capacity_that_an_autoscaler_takes_back_costs_no_more_than_max_unavailable_and_the_rollout_says_so() {
    for (surge, unavailable) in [(1, 0), (2, 0), (0, 1), (1, 1), (2, 2)] {
        let mut rolling = Rolling { joins: false, ..Rolling::new(surge, unavailable) };
        rolling.run(120, take_back_what_never_joined);
        assert_eq!(rolling.terminated(), unavailable as usize, "{surge} {unavailable}");
        let Progress { phase, message, replicas, .. } = rolling.progress();
        assert!(
            (*phase, *replicas) == (RolloutPhase::Blocked, 5) && message.contains("taken back"),
            "{message}"
        );
        let raises = rolling.calls.iter().filter(|call| matches!(call, GroupCall::Resize(_))).count();
        assert!(raises <= 8, "it fights the autoscaler, with {raises} raises");
        rolling.joins = true;
        rolling.pass(200);
        rolling.assert_rolled(5);
    }
}

#[test]
fn a_group_that_its_owner_resizes_ends_at_the_new_size() {
    for size in [2, 8] {
        let mut rolling = Rolling::new(1, 0);
        rolling.surge();
        rolling.launch();
        match size {
            2 => rolling.take(4, |instance| instance.has_drifted),
            _ => rolling.group.desired += 3,
        }
        rolling.pass(30);
        rolling.assert_rolled(size);
    }
}

#[test]
fn an_autoscaler_that_keeps_changing_its_mind_ratchets_nothing_up() {
    let mut rolling = Rolling { joins: false, ..Rolling::new(1, 0) };
    rolling.pass(2);
    rolling.run(200, |rolling, step| match step % 2 {
        0 => rolling.group.desired += 1,
        _ => rolling.take(1, |instance| !instance.has_drifted),
    });
    assert_eq!((rolling.group.desired, rolling.progress().replicas, rolling.terminated()), (6, 5, 0));
}

#[test]
fn a_new_spec_accepts_a_size_that_was_lowered_in_place_of_a_replacement() {
    let mut rolling = Rolling { joins: false, ..Rolling::new(0, 1) };
    rolling.run(30, take_back_what_never_joined);
    assert_eq!((rolling.group.desired, rolling.progress().replicas), (4, 5));
    rolling.edit(|rollout| rollout.generation += 1);
    rolling.joins = true;
    rolling.pass(30);
    rolling.assert_rolled(4);
}

#[test]
fn no_node_goes_while_the_group_is_about_to_pick_a_victim_of_its_own() {
    let mut rolling = Rolling::new(1, 0);
    rolling.surge();
    rolling.launch();
    rolling.group.desired = 5;
    rolling.pass(10);
    assert_eq!((rolling.terminated(), rolling.world.view.records().count()), (0, 0));
}

#[test]
fn a_drain_is_undone_when_the_surge_that_made_room_for_it_is_taken_away() {
    let mut rolling = Rolling::new(1, 0);
    rolling.world.put_pdb(budget("p0", 0));
    rolling.surge();
    rolling.pass(2);
    assert!(rolling.world.numbered(0).cordoned);
    rolling.joins = false;
    rolling.take(1, |instance| !instance.has_drifted);
    rolling.pass(2);
    assert!(!rolling.world.numbered(0).cordoned);
}

#[test]
fn an_instance_that_was_only_fenced_is_terminated_once_its_pods_have_gone() {
    let mut rolling = Rolling::new(1, 0);
    rolling.world.settings.disruption.heeds_policies = true;
    rolling.world.put_policy("p", json!({"causes": [{"cause": "Rollout", "action": "Cordon"}]}));
    rolling.pass(10);
    let Progress { phase, message, .. } = rolling.progress();
    assert!(*phase == RolloutPhase::Blocked && message.contains("pod app/p0"), "{message}");
    assert_eq!(rolling.terminated(), 0);
    rolling.world.delete::<Pod>("app", "p0");
    rolling.pass(1);
    assert_eq!(rolling.terminated(), 1);
}

#[test]
fn a_call_that_a_frozen_replica_sends_after_the_rollout_has_ended_is_undone() {
    let kinds: [fn(&GroupCall) -> bool; 3] = [
        |call| matches!(call, GroupCall::Terminate { decrements: true, .. }),
        |call| matches!(call, GroupCall::Resize(_)),
        |call| *call == GroupCall::SetRebalancing { is_suspended: true },
    ];
    for kind in kinds {
        let mut rolling = Rolling { freezes: Some(kind), ..Rolling::new(1, 0) };
        rolling.pass(30);
        rolling.assert_rolled(5);
        rolling.edit(|rollout| (rollout.is_deleting, rollout.generation) = (true, 2));
        rolling.pass(2);
        let late = rolling.frozen.take().unwrap();
        rolling.land(&late);
        rolling.pass(40);
        rolling.assert_rolled(5);
        assert!(rolling.rollout().finalizers.is_empty());
    }
}

#[test]
fn a_late_raise_that_undoes_the_owners_growth_is_undone() {
    let mut rolling =
        Rolling { freezes: Some(|call| matches!(call, GroupCall::Resize(_))), ..Rolling::new(1, 0) };
    while rolling.terminated() == 0 {
        rolling.pass(1);
    }
    rolling.group.desired += 4;
    rolling.pass(1);
    let late = rolling.frozen.take().unwrap();
    rolling.land(&late);
    rolling.pass(100);
    rolling.assert_rolled(9);
}

#[test]
fn no_surge_is_added_while_a_frozen_replica_may_yet_have_the_group_launch() {
    let is_replacing = |call: &GroupCall| matches!(call, GroupCall::Terminate { decrements: false, .. });
    let mut rolling = Rolling { freezes: Some(is_replacing), ..Rolling::new(0, 1) };
    rolling.pass(2);
    let late = rolling.frozen.take().unwrap();
    rolling.calls.clear();
    rolling.edit(|it| {
        it.spec =
            serde_json::from_value(json!({"groups": ["g"], "maxSurge": 2, "maxUnavailable": 1})).unwrap()
    });
    rolling.pass(12);
    assert_eq!(rolling.calls.first(), Some(&late));
}

#[test]
fn a_replica_looks_again_before_it_overwrites_what_another_has_seen() {
    let mut rolling = Rolling::new(1, 0);
    rolling.pass(30);
    let (other, writes) = (rolling.world.view.clone(), rolling.status_writes);
    rolling.group.desired += 1;
    rolling.pass(13);
    assert_eq!((rolling.progress().replicas, rolling.status_writes), (6, writes + 1));
    let (newer, node) = (rolling.rollout().clone(), rolling.world.numbered(rolling.launched - 1).clone());
    (rolling.world.view, rolling.world.history) = (other, History::new(at(0)));
    rolling.world.put_node(node);
    rolling.edit(|rollout| *rollout = newer);
    // Its clock is behind, so it takes its own look for a current one.
    rolling.world.advance_to(150);
    rolling.settle();
    assert_eq!((rolling.progress().replicas, rolling.status_writes), (6, writes + 1));
}

#[test]
fn a_status_from_a_backup_wedges_nothing_and_shrinks_nothing() {
    let (mut rolling, far) = (Rolling::new(1, 0), at(1_000_000_000));
    let state = GroupState {
        name: "g".into(),
        progress: Progress { replicas: 5, ..Progress::default() },
        surge: 1,
        call: Some(GroupCallNote { from: 6, to: 7, at: far, ..GroupCallNote::default() }),
        taken_back: TakenBack { times: 1, at: Some(far), below_size: 0 },
        resized_at: Some(far),
        serial: i64::MAX,
        ..GroupState::default()
    };
    rolling.edit(|it| {
        it.status = RolloutStatus { observed_generation: 1, groups: vec![state], ..RolloutStatus::default() }
    });
    let mut orphan = record("orphan", Cause::Rollout, None);
    (orphan.spec.node_name, orphan.spec.node_uid) = (Some("n4".into()), Some("uid-n4".into()));
    orphan.spec.rollout =
        Some(RolloutOrigin { name: "r".into(), scale_down: false, version: Some(u64::MAX.to_string()) });
    rolling.world.put_record(orphan);
    rolling.pass(40);
    rolling.assert_rolled(5);
}

#[test]
fn a_rollout_that_cannot_be_listed_starts_nothing_and_says_so() {
    let mut rolling = Rolling::new(1, 0);
    rolling.pass(1);
    rolling.run(5, |it, _| it.world.view.observe(Observation::Rollout(Update::Failed("403".into()))));
    let Progress { phase, message, .. } = rolling.progress();
    assert!(*phase == RolloutPhase::Blocked && message.contains("NodeRollouts (403)"), "{message}");
    assert_eq!(rolling.world.view.records().count(), 0);
    rolling.world.heal();
    rolling.pass(30);
    rolling.assert_rolled(5);
}
