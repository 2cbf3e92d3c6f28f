//! The lab's lifecycle hooks and group behind davit's `Fleet`.

use std::collections::BTreeMap;

use davit_cloud::{CloudError, Fleet, HookState};
use davit_core::{
    disruption::{Hook, HookDescription, PoolSnapshot},
    jobs::{
        health::Power,
        notices::Notice,
        rollout::{Group, GroupCall, Instance, InstanceState},
    },
    kernel::{InstanceId, Name},
};
use davit_lab::{fleet::GROUP, group};
use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;

use crate::{
    cloud::{Connection, transient_error},
    engine::{check::Observation, faults::Fault, processes::Signal, rules::Strike, state::State},
    server::{Kind, text},
};

const POOL_GROUP: &str = "pool";
/// davit spaces its calls for this long after the last one that was throttled.
const THROTTLE_RECOVERY: std::time::Duration = std::time::Duration::from_secs(10);

type Answer<'a, T> = BoxFuture<'a, Result<T, CloudError>>;

impl Connection {
    /// A process that freezes here sends the call when it wakes, whatever has happened since.
    fn offer_freeze(&self, call: &GroupCall) {
        let state = &mut *self.world.lock();
        if state.strikes(Fault::FrozenBeforeGroupCall, self.actor(), format_args!("{call:?}")) {
            let length = state.millis(20_000..=150_000);
            state.cloud.has_unplanned_launch |= matches!(call, GroupCall::Resize(_));
            if let GroupCall::Terminate { instance, .. } = call {
                state.cloud.frozen_terminates.push(instance.to_string());
            }
            state.signal(self.process, Signal::Pause(length));
            state.extend_faults_by(length);
        }
    }

    fn call<'a, T: Send>(
        &'a self,
        what: &'static str,
        is_basic: bool,
        act: impl FnOnce(&mut State) -> T + Send + 'a,
    ) -> Answer<'a, T> {
        async move {
            let strike = self.world.lock().apply_rules(self.process, what).map(|(_, strike)| strike);
            self.cross(Fault::FleetError, what).await?;
            if matches!(strike, Some(Strike::Fail(_) | Strike::Lose)) {
                return Err(transient_error("the connection was reset"));
            }
            let answer = {
                let state = &mut *self.world.lock();
                if state.now() >= state.cloud.throttled_until
                    && state.strikes(Fault::FleetThrottled, self.actor(), what)
                {
                    let length = state.millis(1_000..=15_000);
                    state.cloud.throttled_until = state.now() + length;
                    state.extend_faults_by(length + THROTTLE_RECOVERY);
                }
                if state.now() < state.cloud.throttled_until {
                    return Err(CloudError {
                        message: "Rate exceeded.".into(),
                        needs_fixing: false,
                        is_throttled: true,
                    });
                }
                if !is_basic && state.settings.has_small_iam_policy {
                    return Err(CloudError {
                        message: format!("AWS denies {what}."),
                        needs_fixing: true,
                        is_throttled: false,
                    });
                }
                state.trace.mix_in((self.process, what));
                state.trace.say(self.actor(), format_args!("{what}"));
                act(state)
            };
            self.cross(Fault::FleetReplyLost, what).await?;
            if strike == Some(Strike::LoseReply) {
                return Err(transient_error("the connection was reset"));
            }
            Ok(answer)
        }
        .boxed()
    }
}

fn token(hook: &Hook) -> &str {
    hook.token.as_deref().unwrap_or_default()
}

fn state_of(was_active: bool) -> HookState {
    if was_active { HookState::Active } else { HookState::Over }
}

fn describe(group: &group::Group) -> Group {
    let instance = |it: &group::Instance| Instance {
        id: it.machine.instance_id.as_str().into(),
        state: match it.state {
            "InService" => InstanceState::Serving,
            "Pending" => InstanceState::Idle,
            _ => InstanceState::Terminating,
        },
        has_drifted: it.version != group.version,
        is_protected: it.is_protected,
        zone: it.machine.zone.as_str().into(),
    };
    let [desired, min, max] = [group.desired, group.min, group.max].map(|count| count as u32);
    let instances = group.instances.iter().map(instance).collect();
    Group {
        desired,
        min,
        max,
        revision: group.version.to_string(),
        instances,
        zones: group.zones.iter().map(|zone| zone.as_str().into()).collect(),
        is_autoscaled: group.is_autoscaled,
        is_rebalancing_suspended: !group.suspended.is_empty(),
        ..Group::default()
    }
}

impl Fleet for Connection {
    fn complete<'a>(&'a self, instance: &'a InstanceId, hook: &'a Hook) -> Answer<'a, HookState> {
        self.call("complete a hook", true, move |state| {
            let now = state.now();
            let was_active = state.cloud.fleet.complete(token(hook), now);
            if was_active {
                state.observe(&Observation::MachineReleased { instance });
            }
            state_of(was_active)
        })
    }

    fn heartbeat<'a>(&'a self, _: &'a InstanceId, hook: &'a Hook) -> Answer<'a, HookState> {
        self.call("send a heartbeat", false, |state| {
            let now = state.now();
            state_of(state.cloud.fleet.heartbeat(token(hook), now))
        })
    }

    fn describe_hook<'a>(&'a self, _: &'a Hook) -> Answer<'a, Option<HookDescription>> {
        self.call("look a hook up", false, |state| {
            Some(HookDescription {
                timeout: state.cloud.fleet.hook_timeout.try_into().ok()?,
                has_siblings: false,
            })
        })
    }

    fn replace<'a>(&'a self, instance: &'a InstanceId) -> Answer<'a, Result<(), String>> {
        self.call("replace a machine", true, move |state| {
            // A late call for an instance that is terminated already does nothing.
            if state.cloud.fleet.replaced.iter().all(|earlier| **earlier != **instance) {
                state.observe(&Observation::MachineReleased { instance });
                state.cloud.fleet.replaced.push(instance.to_string());
            }
            Ok(())
        })
    }

    fn call_group<'a>(
        &'a self,
        _: &'a str,
        call: &'a GroupCall,
    ) -> Answer<'a, Result<Option<Group>, String>> {
        if !matches!(call, GroupCall::Describe { .. }) {
            self.offer_freeze(call);
        }
        let what = match call {
            GroupCall::Describe { .. } => "look at the group",
            GroupCall::Resize(_) => "resize the group",
            GroupCall::Terminate { .. } => "terminate an instance",
            GroupCall::SetRebalancing { is_suspended: true } => "suspend AZRebalance",
            GroupCall::SetRebalancing { is_suspended: false } => "resume AZRebalance",
        };
        self.call(what, true, move |state| {
            // A late call for an instance that has gone does nothing.
            let is_running = |id: &str| {
                let mut instances = state.cloud.fleet.group.iter().flat_map(|group| &group.instances);
                instances
                    .any(|it| it.machine.instance_id == id && matches!(it.state, "InService" | "Pending"))
            };
            let is_late_repeat = matches!(call, GroupCall::Terminate { instance, decrements: true }
                if !is_running(instance) && state.cloud.frozen_terminates.contains(&instance.to_string()));
            if let GroupCall::Terminate { instance, .. } = call
                && is_running(instance)
            {
                state.observe(&Observation::MachineReleased { instance });
            }
            let now = state.now();
            let Some(group) = &mut state.cloud.fleet.group else { return Ok(None) };
            let result = match call {
                GroupCall::Describe { .. } => return Ok(Some(describe(group))),
                GroupCall::Resize(size) => group.resize(*size as usize),
                GroupCall::Terminate { instance, decrements } => group.terminate(instance, *decrements, now),
                GroupCall::SetRebalancing { is_suspended } => {
                    group.suspended.clear();
                    if *is_suspended {
                        group.suspended.insert("AZRebalance".into());
                    }
                    Ok(())
                }
            };
            let desired = group.desired;
            state.cloud.second_decrements += usize::from(is_late_repeat && result.is_ok());
            state.trace.say("cloud", format_args!("{call:?}: {result:?}, and the group's size is {desired}"));
            result.map(|()| None).map_err(Into::into)
        })
    }

    fn have_tag<'a>(
        &'a self,
        instances: &'a [InstanceId],
        _: &'a str,
    ) -> Answer<'a, BTreeMap<InstanceId, bool>> {
        self.call("read tags", true, |state| {
            let untagged = &state.cloud.fleet.untagged;
            instances.iter().map(|instance| (instance.clone(), !untagged.contains(&**instance))).collect()
        })
    }

    fn power<'a>(&'a self, instances: &'a [InstanceId]) -> Answer<'a, BTreeMap<InstanceId, Power>> {
        self.call("look instances up", true, |state| {
            let power = |instance: &InstanceId| match state.cloud.fleet.states.get(&**instance) {
                Some(&("stopped" | "terminated")) => Power::Off,
                _ => Power::MaybeOn,
            };
            instances.iter().map(|instance| (instance.clone(), power(instance))).collect()
        })
    }

    fn groups_of<'a>(
        &'a self,
        instances: &'a [InstanceId],
    ) -> Answer<'a, BTreeMap<InstanceId, Option<Name>>> {
        self.call("look instances' groups up", true, |state| {
            let group = state.cloud.fleet.group.as_ref();
            let name = |id: &InstanceId| match group.and_then(|group| group.machine(id)) {
                Some(_) => Some(GROUP.into()),
                None if state.cloud.pool.instances.contains(&**id) => Some(POOL_GROUP.into()),
                None => None,
            };
            instances.iter().map(|instance| (instance.clone(), name(instance))).collect()
        })
    }

    fn pool<'a>(&'a self, name: &'a Name) -> Answer<'a, PoolSnapshot> {
        self.call("look at a pool", true, |state| {
            if &**name == POOL_GROUP {
                let (pool, nodes) = (&state.cloud.pool, state.store().all(Kind::Node));
                let ids = nodes.filter_map(|node| text(&node.spec()["providerID"]).rsplit('/').next());
                let in_service =
                    ids.filter(|id| pool.instances.contains(*id)).map(InstanceId::from).collect();
                return PoolSnapshot::Group { name: name.clone(), desired: pool.desired as u32, in_service };
            }
            let group = state.cloud.fleet.group.as_ref();
            group.map_or(PoolSnapshot::NoGroup, |group| describe(group).as_pool(name.clone()))
        })
    }

    /// No scenario serves the two gauges that this is for.
    fn tagged<'a>(&'a self, _: &'a str) -> Answer<'a, Vec<InstanceId>> {
        self.call("list tagged instances", true, |_| Vec::new())
    }

    /// No scenario polls: a finding takes the same path as a message.
    fn scheduled_events(&self, _: Timestamp) -> Answer<'_, Vec<Notice>> {
        self.call("poll for events", false, |_| Vec::new())
    }
}
