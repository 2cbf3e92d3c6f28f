//! The actions that go to the cloud, in batches where it takes them.

use std::collections::{BTreeMap, BTreeSet};

use davit_cloud::{BATCH_MAX, CloudError, Fleet, HookState, TAGS_BATCH_MAX};
use davit_core::{
    disruption::{DisruptionAction, Hook, PoolLook},
    jobs::{
        Action, Fact, Observation,
        health::{HealthAction, Power},
        notices::NoticeAction,
        rollout::{GroupCall, GroupLook, RolloutAction},
    },
    kernel::{HealthStep, HookCall, Name, Outcome, Refusal, RolloutStep, Step},
};
use futures::future::join_all;
use tokio::time::timeout;

use super::{Sent, perform::Reply};
use crate::{Environment, call::TIMEOUT, intake::no_answer};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Service {
    Queue,
    Tags,
    Groups,
    Power,
    Pools,
    /// Apart from `Groups`, so that no hook waits behind a look.
    Rollouts,
}

impl Service {
    pub fn of(step: Step) -> Option<Self> {
        match step {
            Step::DeleteMessage => Some(Self::Queue),
            Step::ReadTags => Some(Self::Tags),
            Step::ReadPool => Some(Self::Pools),
            Step::Health(HealthStep::ReadPower) => Some(Self::Power),
            Step::Hook(_) | Step::ReplaceMachine => Some(Self::Groups),
            Step::Rollout(
                RolloutStep::LookAtGroup | RolloutStep::ChangeGroup | RolloutStep::SetRebalancing,
            ) => Some(Self::Rollouts),
            _ => None,
        }
    }

    pub fn batch_size(self) -> usize {
        match self {
            Self::Queue => BATCH_MAX,
            Self::Tags | Self::Power | Self::Pools => TAGS_BATCH_MAX,
            Self::Groups | Self::Rollouts => 1,
        }
    }

    pub(super) async fn call(self, env: &Environment, batch: Vec<Sent>) -> Vec<(Sent, Reply)> {
        let actions: Vec<_> = batch.iter().map(|sent| &sent.action).collect();
        let call = async {
            match actions[..] {
                [Action::Disruption(DisruptionAction::Hook { call, instance, hook, .. })] => {
                    Ok(vec![call_hook(env, *call, instance, hook).await])
                }
                [Action::Disruption(DisruptionAction::ReplaceMachine { instance, .. })] => {
                    Ok(vec![replace(env, instance).await])
                }
                [Action::Rollout(RolloutAction::Group { requester, group, call })] => {
                    Ok(vec![call_group(env, requester, group, call).await])
                }
                [Action::Notice(NoticeAction::ReadTags { tag, .. }), ..] => {
                    read_tags(env, tag, &actions).await
                }
                [Action::Disruption(DisruptionAction::ReadPool { .. }), ..] => {
                    Ok(read_pools(env, &actions).await)
                }
                [Action::Health(_), ..] => read_power(env, &actions).await,
                _ => delete_messages(env, &actions).await,
            }
        };
        let result = timeout(TIMEOUT, call).await.unwrap_or_else(|_| Err(no_answer(TIMEOUT)));
        let (mut replies, error) = match result {
            Ok(replies) => (
                replies.into_iter(),
                CloudError {
                    message: "AWS gave no result for it.".into(),
                    needs_fixing: false,
                    is_throttled: false,
                },
            ),
            Err(error) => (Vec::new().into_iter(), error),
        };
        let reply = |sent| {
            let reply = replies.next().unwrap_or_else(|| Err(error.clone()));
            (sent, reply.unwrap_or_else(|error| self.failed(env, error)))
        };
        batch.into_iter().map(reply).collect()
    }

    fn failed(self, env: &Environment, error: CloudError) -> Reply {
        if self == Self::Queue {
            env.telemetry.metrics.queue_failed("delete");
        }
        if error.needs_fixing {
            Reply {
                remedy: Some(error.message.clone()),
                ..Outcome::Refused(Refusal::Forbidden, error.message).into()
            }
        } else if error.is_throttled {
            Outcome::Refused(Refusal::Throttled, error.message).into()
        } else {
            Outcome::Unknown(error.message).into()
        }
    }
}

type Entry = Result<Reply, CloudError>;

fn fleet(env: &Environment) -> Result<&dyn Fleet, CloudError> {
    let message = "Only `davit run` can call AWS.";
    env.fleet.as_deref().ok_or_else(|| CloudError {
        message: message.into(),
        needs_fixing: true,
        is_throttled: false,
    })
}

fn learned(env: &Environment, fact: Fact) -> Reply {
    Reply { observations: vec![Observation::Cloud(fact, env.clock.now())], ..Outcome::Applied.into() }
}

/// EC2 is eventually consistent, so an instance that it does not know is no answer either way.
fn unknown_instance() -> CloudError {
    CloudError { message: "EC2 does not know the instance.".into(), needs_fixing: false, is_throttled: false }
}

async fn delete_messages(env: &Environment, actions: &[&Action]) -> Result<Vec<Entry>, CloudError> {
    let Some(queue) = &env.queue else { return Ok(Vec::new()) };
    let receipts = actions.iter().filter_map(|action| match action {
        Action::Notice(NoticeAction::DeleteMessage { receipt, .. }) => Some(receipt.clone()),
        _ => None,
    });
    let results = queue.delete(receipts.collect()).await?;
    Ok(results.into_iter().map(|result| result.map(|()| Outcome::Applied.into())).collect())
}

async fn read_tags(env: &Environment, tag: &str, actions: &[&Action]) -> Result<Vec<Entry>, CloudError> {
    let instances = actions.iter().filter_map(|action| match action {
        Action::Notice(NoticeAction::ReadTags { instance, .. }) => Some(instance.clone()),
        _ => None,
    });
    let instances: Vec<_> = instances.collect();
    let found = fleet(env)?.have_tag(&instances, tag).await?;
    let entry = |instance| {
        found
            .get(&instance)
            .map(|&is_tagged| learned(env, Fact::Tagged { instance, is_tagged }))
            .ok_or_else(unknown_instance)
    };
    Ok(instances.iter().cloned().map(entry).collect())
}

async fn read_power(env: &Environment, actions: &[&Action]) -> Result<Vec<Entry>, CloudError> {
    let instances = actions.iter().filter_map(|action| match action {
        Action::Health(HealthAction::ReadPower { instance, .. }) => Some(instance.clone()),
        _ => None,
    });
    let (instances, asked_at): (Vec<_>, _) = (instances.collect(), env.clock.now());
    let found = match fleet(env)?.power(&instances).await {
        // The rest of node health needs no cloud, so this must not make davit unready.
        Err(CloudError { message, needs_fixing: true, .. }) => {
            let advice = format!("{message} Until then, no look-up can prove that a machine is off.");
            env.telemetry.health.advise(HealthStep::ReadPower.as_str(), &advice);
            return Ok(instances
                .iter()
                .map(|_| Ok(Outcome::Refused(Refusal::Denied, message.clone()).into()))
                .collect());
        }
        found => found?,
    };
    let entry = |instance| {
        let power = found.get(&instance).copied().unwrap_or(Power::MaybeOn);
        let observations = vec![Observation::Cloud(Fact::Power { instance, power }, asked_at)];
        Ok(Reply { observations, ..Outcome::Applied.into() })
    };
    Ok(instances.iter().cloned().map(entry).collect())
}

/// A storm asks about each group once. A missing permission holds only voluntary work, so davit stays ready.
async fn read_pools(env: &Environment, actions: &[&Action]) -> Vec<Entry> {
    let questions = actions.iter().filter_map(|action| match action {
        Action::Disruption(DisruptionAction::ReadPool { instance, group, .. }) => {
            Some((instance, group.as_ref()))
        }
        _ => None,
    });
    let (questions, asked_at): (Vec<_>, _) = (questions.collect(), env.clock.now());
    let unplaced: Vec<_> = questions.iter().filter(|it| it.1.is_none()).map(|it| it.0.clone()).collect();
    let placed = match unplaced[..] {
        [] => Ok(BTreeMap::new()),
        _ => async { fleet(env)?.groups_of(&unplaced).await }.await,
    };
    let group_of = |&(instance, group): &(&Name, Option<&Name>)| match group {
        Some(group) => Ok(Some(group.clone())),
        None => placed.as_ref().map_err(Clone::clone)?.get(instance).cloned().ok_or_else(unknown_instance),
    };
    let groups: Vec<_> = questions.iter().map(group_of).collect();
    let names: BTreeSet<_> = groups.iter().flatten().flatten().collect();
    let looks =
        names.into_iter().map(|name| async move { (name, async { fleet(env)?.pool(name).await }.await) });
    let looks: BTreeMap<_, _> = join_all(looks).await.into_iter().collect();
    let entry = |((instance, _), group): (&(&Name, _), &Result<Option<Name>, CloudError>)| {
        let look =
            |name: &Option<Name>| name.as_ref().map_or(Ok(PoolLook::NoGroup), |name| looks[name].clone());
        match group.as_ref().map_err(Clone::clone).and_then(look) {
            Ok(pool) => {
                let fact = Fact::Pool { instance: (*instance).clone(), pool };
                Ok(Reply {
                    observations: vec![Observation::Cloud(fact, asked_at)],
                    ..Outcome::Applied.into()
                })
            }
            Err(CloudError { message, needs_fixing: true, .. }) => {
                Ok(Outcome::Refused(Refusal::Denied, message).into())
            }
            Err(error) => Err(error),
        }
    };
    questions.iter().zip(&groups).map(entry).collect()
}

/// A missing permission shows on the record, and leaves davit ready for the notices that it can still handle.
async fn replace(env: &Environment, instance: &str) -> Entry {
    match fleet(env)?.replace(instance).await {
        Ok(Ok(())) => Ok(Outcome::Applied.into()),
        Ok(Err(message)) | Err(CloudError { message, needs_fixing: true, .. }) => {
            Ok(Outcome::Refused(Refusal::Denied, message).into())
        }
        Err(error) => Err(error),
    }
}

/// As with a replacement, a missing permission shows on the rollout.
async fn call_group(env: &Environment, requester: &CallId, name: &str, call: &GroupCall) -> Entry {
    let asked_at = env.clock.now();
    match (fleet(env)?.call_group(name, call).await, call) {
        (Ok(Ok(group)), GroupCall::Look { dedup_key, is_thorough }) => {
            let look = GroupLook { group, dedup_key: dedup_key.clone(), is_thorough: *is_thorough, asked_at };
            Ok(learned(env, Fact::Group { requester: requester.clone(), look: look.into() }))
        }
        (Ok(Ok(_)), _) => Ok(Outcome::Applied.into()),
        (Ok(Err(message)) | Err(CloudError { message, needs_fixing: true, .. }), _) => {
            Ok(Outcome::Refused(Refusal::Denied, message).into())
        }
        (Err(error), _) => Err(error),
    }
}

async fn call_hook(env: &Environment, call: HookCall, instance: &str, hook: &Hook) -> Entry {
    let fleet = fleet(env)?;
    let (result, loss) = match call {
        // One that is over already needs no completing.
        HookCall::Complete => return fleet.complete(instance, hook).await.map(|_| Outcome::Applied.into()),
        HookCall::Heartbeat => {
            let reply = |state| match state {
                HookState::Active => Outcome::Applied.into(),
                HookState::Over => {
                    Outcome::Refused(Refusal::Outdated, "the lifecycle action is over".into()).into()
                }
            };
            (
                fleet.heartbeat(instance, hook).await.map(reply),
                "a drain that outlasts its hook's time-out loses the machine",
            )
        }
        HookCall::Describe => {
            let reply = |look| match look {
                Some(look) => learned(env, Fact::Hook { hook: hook.clone(), look }),
                None => Outcome::Refused(Refusal::Denied, "the group has no such hook".into()).into(),
            };
            (
                fleet.describe_hook(hook).await.map(reply),
                "heartbeats go every 20 s, a hook's time-out cannot be a deadline, and another tool's hook may be completed",
            )
        }
    };
    match result {
        // aws-node-termination-handler's IAM policy allows neither call, and davit works without them.
        Err(error) if error.needs_fixing => {
            env.telemetry
                .health
                .advise(Step::Hook(call).as_str(), &format!("{} Until then, {loss}.", error.message));
            Ok(Outcome::Refused(Refusal::Denied, error.message).into())
        }
        result => result,
    }
}
