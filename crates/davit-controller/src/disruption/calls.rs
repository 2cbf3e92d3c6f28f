//! Sends one action of the shared steps to the API server, and reads back what the reply shows.

use std::time::Duration;

use davit_api::wire;
use davit_core::{
    cluster::{Autoscaler, Deployment, Node, NodeClaim, Pod},
    disruption::{DisruptionAction, Ledger, Policy, Record, Scaled},
    jobs::Observation,
    kernel::{Key, Meta, Outcome, Update},
};
use jiff::Timestamp;
use kube::Client;
use tokio::time::Instant;

use super::{owner::read_owner, remediation::Remediation};
use crate::runtime::{
    call::{self, Failure},
    reply::{ApiCall, Reply, fetched, missing, observe},
    retry::RetryRule,
};

pub(crate) fn retry_rule(action: &DisruptionAction) -> RetryRule {
    match action {
        DisruptionAction::Evict { .. } | DisruptionAction::DeletePod { .. } => RetryRule::Removal,
        DisruptionAction::ReadPool { .. }
        | DisruptionAction::CreatePlaceholder(_)
        | DisruptionAction::Remediation { .. }
        | DisruptionAction::SetImpact { .. } => RetryRule::Unhurried,
        _ => RetryRule::Usual,
    }
}

pub(crate) async fn perform(call: ApiCall<'_>, action: &DisruptionAction, now: Timestamp) -> Reply {
    let ApiCall { client, request, timeout } = call;
    let began = Instant::now();
    let result = match action {
        DisruptionAction::ReadOwner { owner, .. } => {
            read_owner(client, owner, request, timeout).await.map(|fact| vec![Observation::Cloud(fact, now)])
        }
        DisruptionAction::Remediation { requester, call, record, node, template } => {
            let remediation = Remediation { client, timeout, requester, record, node, template };
            return remediation.perform(*call, request, now).await;
        }
        DisruptionAction::ReadCause { record, node } => read_cause(client, record, node, timeout).await,
        _ => call::send(client, request, timeout).await.and_then(|body| observations(action, &body)),
    };
    let failure = match result {
        Ok(observations) => return Reply::applied(observations),
        Err(failure) => failure,
    };
    match (action, failure.code) {
        // The record exists already, which is all that was asked for.
        (DisruptionAction::CreateRecord { name, .. }, Some(409)) if failure.is_outdated() => {
            let stored = call::read(client, &Key::cluster(name.clone()), timeout).await.ok().flatten();
            Reply::applied(
                stored.map(|record| Observation::Record(Update::Fetched(record))).into_iter().collect(),
            )
        }
        (DisruptionAction::CreateRecord { .. }, _) => {
            let remedy = failure.remedy_for::<Record>();
            Reply { remedy, ..Reply::failed(failure, began, async { None }).await }
        }
        // The Event or the placeholder has been written before, and a Node's absence is an answer.
        (DisruptionAction::Announce(_) | DisruptionAction::CreatePlaceholder(_), Some(409))
        | (DisruptionAction::ReadNode { .. }, Some(404))
            if failure.is_outdated() =>
        {
            Outcome::Applied.into()
        }
        _ => Reply::failed(failure, began, read_again(client, action, timeout)).await,
    }
}

fn observations(action: &DisruptionAction, body: &[u8]) -> Result<Vec<Observation>, Failure> {
    use DisruptionAction::*;
    match action {
        CreateRecord { .. } | ReviseRecord { .. } | SetStatus { .. } | SetImpact { .. } => {
            fetched::<Record>(body)
        }
        DeleteRecord { record } => Ok(missing::<Record>(record)),
        WriteLedger { .. } => fetched::<Ledger>(body),
        SetPolicyStatus { .. } => fetched::<Policy>(body),
        Scale { kind: Scaled::Deployment, .. } => fetched::<Deployment>(body),
        Scale { .. } => fetched::<Autoscaler>(body),
        Fence { .. } | Unfence { .. } | SetConditions { .. } | Maintain { .. } | ReadNode { .. } => {
            fetched::<Node>(body)
        }
        Annotate { .. } | MarkTarget { .. } | CreatePlaceholder(_) | DeletePlaceholder { .. } => {
            fetched::<Pod>(body)
        }

        // The pod is on its way whether or not the reply holds it.
        DeletePod { .. } => Ok(fetched::<Pod>(body).unwrap_or_default()),
        ListPods { seen, .. } => listed_pods(body, seen),
        Evict { .. }
        | ReadCause { .. }
        | DeleteNodeClaim { .. }
        | Hook { .. }
        | ReadPool { .. }
        | QueryGate { .. }
        | ReplaceMachine { .. }
        | Remediate { .. }
        | Remediation { .. }
        | Disown { .. }
        | ReadOwner { .. }
        | Announce(_) => Ok(Vec::new()),
    }
}

/// A list with an unreadable pod fails whole, or the node would pass for emptier than it is.
fn listed_pods(body: &[u8], seen: &[Meta]) -> Result<Vec<Observation>, Failure> {
    let items = wire::decode_page::<Pod>(body).map_err(call::unreadable)?.items;
    let pods: Result<Vec<_>, _> = items.into_iter().collect();
    let pods = pods.map_err(|_| Failure::unknown("one of the node's pods is unreadable"))?;
    let is_gone = |meta: &&Meta| pods.iter().all(|pod| pod.meta.uid != meta.uid);
    let gone: Vec<_> = seen.iter().filter(is_gone).cloned().map(Update::Missing).collect();
    Ok(gone.into_iter().chain(pods.into_iter().map(Update::Fetched)).map(Observation::Pod).collect())
}

async fn read_cause(
    client: &Client,
    record: &Meta,
    node: &Meta,
    timeout: Duration,
) -> Result<Vec<Observation>, Failure> {
    match futures::join!(observe::<Record>(client, record, timeout), observe::<Node>(client, node, timeout)) {
        (Some(record), Some(node)) => Ok(vec![record, node]),
        _ => Err(Failure::unknown("the API server gave no answer")),
    }
}

/// Reads the object whose precondition has failed.
async fn read_again(client: &Client, action: &DisruptionAction, timeout: Duration) -> Option<Observation> {
    use DisruptionAction::*;
    match action {
        WriteLedger { ledger, .. } => observe::<Ledger>(client, ledger, timeout).await,
        SetPolicyStatus { policy, .. } => observe::<Policy>(client, policy, timeout).await,
        Scale { kind: Scaled::Deployment, object, .. } => {
            observe::<Deployment>(client, object, timeout).await
        }
        Scale { object, .. } => observe::<Autoscaler>(client, object, timeout).await,
        DeleteNodeClaim { claim: node_claim } => observe::<NodeClaim>(client, node_claim, timeout).await,
        SetStatus { record, .. }
        | SetImpact { record, .. }
        | ReviseRecord { record, .. }
        | DeleteRecord { record } => observe::<Record>(client, record, timeout).await,
        Fence { node, .. } | Unfence { node, .. } | SetConditions { node, .. } | Maintain { node, .. } => {
            observe::<Node>(client, node, timeout).await
        }
        Annotate { pod, .. }
        | Evict { pod, .. }
        | MarkTarget { pod, .. }
        | DeletePod { pod, .. }
        | DeletePlaceholder { pod, .. } => observe::<Pod>(client, pod, timeout).await,
        _ => None,
    }
}
