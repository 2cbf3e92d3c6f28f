//! The shared steps' calls to the cloud: lifecycle hooks, replacements, and the state of a machine's group.

use std::collections::{BTreeMap, BTreeSet};

use davit_cloud::{CloudError, HookState};
use davit_core::{
    disruption::{DisruptionAction, Hook, PoolSnapshot},
    jobs::Fact,
    kernel::{HookCall, InstanceId, Name, Outcome, Refusal, Step},
};
use futures::future::join_all;

use crate::{
    Environment,
    runtime::{
        cloud::{Entry, fleet, unknown_instance},
        reply::Reply,
    },
};

/// Auto Scaling takes these calls one at a time, so a batch is of one action.
pub(crate) async fn call_group(env: &Environment, actions: &[&DisruptionAction]) -> Vec<Entry> {
    match actions {
        [DisruptionAction::Hook { call, instance, hook, .. }] => {
            vec![call_hook(env, *call, instance, hook).await]
        }
        [DisruptionAction::ReplaceMachine { instance, .. }] => vec![replace(env, instance).await],
        _ => Vec::new(),
    }
}

/// A storm asks about each group once. A missing permission holds only voluntary work, so davit stays ready.
pub(crate) async fn read_pools(env: &Environment, actions: &[&DisruptionAction]) -> Vec<Entry> {
    let questions = actions.iter().filter_map(|action| match action {
        DisruptionAction::ReadPool { instance, group, .. } => Some((instance, group.as_ref())),
        _ => None,
    });
    let questions: Vec<_> = questions.collect();
    let asked_at = env.clock.now();
    let unplaced: Vec<_> = questions.iter().filter(|it| it.1.is_none()).map(|it| it.0.clone()).collect();
    let placed = match unplaced[..] {
        [] => Ok(BTreeMap::new()),
        _ => async { fleet(env)?.groups_of(&unplaced).await }.await,
    };
    let group_of = |&(instance, group): &(&InstanceId, Option<&Name>)| match group {
        Some(group) => Ok(Some(group.clone())),
        None => placed.as_ref().map_err(Clone::clone)?.get(instance).cloned().ok_or_else(unknown_instance),
    };
    let groups: Vec<_> = questions.iter().map(group_of).collect();
    let names: BTreeSet<_> = groups.iter().flatten().flatten().collect();
    let pools =
        names.into_iter().map(|name| async move { (name, async { fleet(env)?.pool(name).await }.await) });
    let pools: BTreeMap<_, _> = join_all(pools).await.into_iter().collect();
    let entry = |((instance, _), group): (&(&InstanceId, _), &Result<Option<Name>, CloudError>)| {
        let pool_of =
            |name: &Option<Name>| name.as_ref().map_or(Ok(PoolSnapshot::NoGroup), |name| pools[name].clone());
        match group.as_ref().map_err(Clone::clone).and_then(pool_of) {
            Ok(pool) => {
                let fact = Fact::Pool { instance: (*instance).clone(), pool };
                Ok(Reply::learned(fact, asked_at))
            }
            Err(CloudError { message, needs_fixing: true, .. }) => Ok(Reply::denied(message)),
            Err(error) => Err(error),
        }
    };
    questions.iter().zip(&groups).map(entry).collect()
}

/// A missing permission shows on the record, and leaves davit ready for the notices that it can still handle.
async fn replace(env: &Environment, instance: &InstanceId) -> Entry {
    match fleet(env)?.replace(instance).await {
        Ok(Ok(())) => Ok(Outcome::Applied.into()),
        Ok(Err(message)) | Err(CloudError { message, needs_fixing: true, .. }) => Ok(Reply::denied(message)),
        Err(error) => Err(error),
    }
}

async fn call_hook(env: &Environment, call: HookCall, instance: &InstanceId, hook: &Hook) -> Entry {
    let fleet = fleet(env)?;
    let (result, loss) = match call {
        // A lifecycle action that is over already needs no completing.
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
                Some(look) => Reply::learned(Fact::Hook { hook: hook.clone(), look }, env.clock.now()),
                None => Reply::denied("the group has no such hook"),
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
                .probes
                .advise(Step::Hook(call).as_str(), &format!("{} Until then, {loss}.", error.message));
            Ok(Reply::denied(error.message))
        }
        result => result,
    }
}
