//! A NodeRollout, with the test playing its Auto Scaling group and whoever else resizes that.

mod faults;
mod limits;
mod room;
mod zones;

use serde_json::json;

use super::model::{Group, GroupSnapshot, Instance};
use crate::{
    cluster::{Node, Pod, Readiness},
    disruption::{DisruptionAction, Record, RolloutOrigin},
    jobs::{
        Action, Fact, Observation,
        rollout::{
            action::{GroupCall, RolloutAction, RolloutPatch},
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

    fn progress(&self) -> &Progress {
        &self.world.rollout().status.progress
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
            GroupCall::Describe { .. } => {}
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
                call: GroupCall::Describe { dedup_key, is_thorough },
                ..
            }) => {
                let (group, dedup_key) = (Some(self.group.clone()), dedup_key.clone());
                let look =
                    GroupSnapshot { group, dedup_key, is_thorough: *is_thorough, asked_at: now }.into();
                self.world
                    .view
                    .observe(Observation::Cloud(Fact::Group { requester: requester.clone(), look }, now));
            }
            Action::Rollout(RolloutAction::Group { call, .. })
                if self.freezes.is_some_and(|test| test(call)) =>
            {
                self.freezes = None;
                self.frozen = Some(call.clone());
                self.world.history = History::new(now);
                return;
            }
            Action::Rollout(RolloutAction::Group { call, .. }) => self.land(call),
            Action::Rollout(RolloutAction::Patch {
                kind: Patched::RolloutStatus,
                patch: RolloutPatch::Merge(patch),
                ..
            }) => {
                self.status_writes += 1;
                self.world
                    .edit_rollout(|it| it.status = serde_json::from_value(patch["status"].clone()).unwrap());
            }
            Action::Rollout(RolloutAction::Patch {
                kind: Patched::Rollout,
                patch: RolloutPatch::Merge(patch),
                ..
            }) => {
                self.world.edit_rollout(|it| {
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
