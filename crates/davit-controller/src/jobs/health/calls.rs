//! Node health's calls to the API server, and its question to the cloud about a machine's power.

use std::time::Duration;

use davit_cloud::CloudError;
use davit_core::{
    cluster::{Node, NodeLease, Pod},
    jobs::{
        Fact, Observation,
        health::{HealthAction, Power},
    },
    kernel::{HealthStep, Outcome, Refusal},
};
use kube::Client;
use tokio::time::Instant;

use crate::{
    Environment,
    runtime::{
        call::{self, Failure},
        cloud::{Entry, fleet},
        reply::{ApiCall, Reply, fetched, observe},
    },
};

pub(crate) async fn perform(call: ApiCall<'_>, action: &HealthAction) -> Reply {
    let ApiCall { client, request, timeout } = call;
    let began = Instant::now();
    let failure =
        match call::send(client, request, timeout).await.and_then(|body| observations(action, &body)) {
            Ok(observations) => return Reply::applied(observations),
            Err(failure) => failure,
        };
    match (action, failure.code) {
        // That the node has no Lease is an answer too.
        (HealthAction::ReadLease { .. }, Some(404)) if failure.is_outdated() => Outcome::Applied.into(),
        _ => Reply::failed(failure, began, read_again(client, action, timeout)).await,
    }
}

fn observations(action: &HealthAction, body: &[u8]) -> Result<Vec<Observation>, Failure> {
    match action {
        HealthAction::ReadLease { .. } => fetched::<NodeLease>(body),
        HealthAction::MarkSilent { .. } | HealthAction::Update { .. } | HealthAction::Retaint { .. } => {
            fetched::<Node>(body)
        }
        HealthAction::MarkUnready { .. } | HealthAction::MarkTarget { .. } => fetched::<Pod>(body),
        // The pod is on its way whether or not the reply holds it.
        HealthAction::Delete { .. } => Ok(fetched::<Pod>(body).unwrap_or_default()),
        HealthAction::ReadPower { .. } => Ok(Vec::new()),
    }
}

/// Reads the object whose precondition has failed. It is a pod if it has a namespace, and otherwise a node.
async fn read_again(client: &Client, action: &HealthAction, timeout: Duration) -> Option<Observation> {
    let (_, object) = action.target();
    if object.key.namespace.is_empty() {
        observe::<Node>(client, object, timeout).await
    } else {
        observe::<Pod>(client, object, timeout).await
    }
}

/// Warns from the first failure of a pod's deletion, which is sooner than for other actions.
pub(crate) fn log_failure(action: &HealthAction, node: Option<&str>, outcome: &Outcome, tries: u32) {
    if let HealthAction::Delete { pod, .. } = action
        && let Some(error) = outcome.error()
        && outcome.refusal() != Some(Refusal::Outdated)
        && (tries == 1 || tries.is_multiple_of(20))
    {
        tracing::warn!(node, pod = %pod.key, tries, error, "Could not {action}; trying again.");
    }
}

/// Asks EC2 whether the machines are off. One that it does not list may still be on.
pub(crate) async fn read_power(
    env: &Environment,
    actions: &[&HealthAction],
) -> Result<Vec<Entry>, CloudError> {
    let instances = actions.iter().filter_map(|action| match action {
        HealthAction::ReadPower { instance, .. } => Some(instance.clone()),
        _ => None,
    });
    let instances: Vec<_> = instances.collect();
    let asked_at = env.clock.now();
    let found = match fleet(env)?.power(&instances).await {
        // The rest of node health needs no cloud, so this must not make davit unready.
        Err(CloudError { message, needs_fixing: true, .. }) => {
            let advice = format!("{message} Until then, no look-up can prove that a machine is off.");
            env.telemetry.probes.advise(HealthStep::ReadPower.as_str(), &advice);
            return Ok(instances.iter().map(|_| Ok(Reply::denied(message.clone()))).collect());
        }
        found => found?,
    };
    let entry = |instance| {
        let power = found.get(&instance).copied().unwrap_or(Power::MaybeOn);
        Ok(Reply::learned(Fact::Power { instance, power }, asked_at))
    };
    Ok(instances.iter().cloned().map(entry).collect())
}
