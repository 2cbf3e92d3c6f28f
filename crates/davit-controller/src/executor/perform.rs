//! Sends one action, and reads back what the reply shows.

use std::time::Duration;

use davit_api::{
    request,
    wire::{self, Kind},
};
use davit_core::{
    cluster::{Node, NodeClaim, Pod},
    disruption::{DisruptionAction, Record, Scaled},
    jobs::{Action, Observation, health::HealthAction, notices::NoticeAction, vpa::ResizeAction},
    kernel::{Key, Meta, Outcome, Refusal, Update},
};
use jiff::Timestamp;
use kube::Client;
use tokio::time::Instant;

use super::{owner, write::Write};
use crate::call::{self, Failure};

pub struct Reply {
    pub outcome: Outcome,
    pub observations: Vec<Observation>,
    /// What a person must do before this can work.
    pub remedy: Option<String>,
    pub(super) retry_after: Duration,
    pub(super) took: Duration,
}

impl From<Outcome> for Reply {
    fn from(outcome: Outcome) -> Self {
        Self {
            outcome,
            observations: Vec::new(),
            remedy: None,
            retry_after: Duration::ZERO,
            took: Duration::ZERO,
        }
    }
}

pub async fn perform(client: &Client, action: &Action, now: Timestamp, timeout: Duration) -> Reply {
    perform_as(false, client, action, now, timeout).await
}

pub(super) async fn perform_as(
    is_agent: bool,
    client: &Client,
    action: &Action,
    now: Timestamp,
    timeout: Duration,
) -> Reply {
    let Some(request) = request::of_action(action, now) else {
        return Outcome::Refused(Refusal::Denied, "not a call to Kubernetes".into()).into();
    };
    if let Action::Rollout(action) = action {
        return super::rollout::perform(client, action, request, timeout).await;
    }
    if let Action::Disruption(DisruptionAction::Disown { kind, object }) = action {
        return Write { client, request, timeout }.disown(*kind, object).await;
    }
    let request = if is_agent { request.by_agent() } else { request };
    let began = Instant::now();
    let learned = |fact| vec![Observation::Cloud(fact, now)];
    let result = match action {
        Action::Disruption(DisruptionAction::ReadOwner { owner, .. }) => {
            owner::read_owner(client, owner, request, timeout).await.map(learned)
        }
        Action::Resize(ResizeAction::ReadAdmission { lease, .. }) => {
            owner::read_admission(client, lease, timeout).await.map(learned)
        }
        Action::Disruption(DisruptionAction::ReadCause { record, node }) => {
            read_cause(client, record, node, timeout).await
        }
        _ => call::send(client, request, timeout).await.and_then(|body| observations(action, &body)),
    };
    let took = began.elapsed();
    let failure = match result {
        Ok(observations) => return Reply { observations, ..Outcome::Applied.into() },
        Err(failure) => failure,
    };
    let is_outdated = failure.outcome.refusal() == Some(Refusal::Outdated);
    let remedy = match (action, failure.code) {
        // What was asked for is so already, or is the answer.
        (Action::Disruption(DisruptionAction::CreateRecord { name, .. }), Some(409)) if is_outdated => {
            let stored = call::read(client, &Key::cluster(name.clone()), timeout).await.ok().flatten();
            let observations =
                stored.map(|record| Observation::Record(Update::Fetched(record))).into_iter().collect();
            return Reply { observations, ..Outcome::Applied.into() };
        }
        (Action::Disruption(DisruptionAction::Announce(_)), Some(409))
        | (
            Action::Disruption(DisruptionAction::ReadNode { .. })
            | Action::Health(HealthAction::ReadLease { .. }),
            Some(404),
        ) if is_outdated => {
            return Outcome::Applied.into();
        }
        // A pod that is gone is named in the answer.
        (Action::Resize(ResizeAction::Resize { .. }), Some(404))
            if !failure.message().starts_with("pods \"") =>
        {
            return Outcome::Refused(
                Refusal::Denied,
                "this cluster has no pods/resize, which came with Kubernetes 1.33".into(),
            )
            .into();
        }
        (Action::Disruption(DisruptionAction::CreateRecord { .. }), _) => failure.remedy_for::<Record>(),
        _ => failure.remedy(),
    };
    let observations = if is_outdated {
        read_again(client, action, timeout).await.into_iter().collect()
    } else {
        Vec::new()
    };
    Reply { outcome: failure.outcome, observations, remedy, retry_after: failure.retry_after, took }
}

fn observations(action: &Action, body: &[u8]) -> Result<Vec<Observation>, Failure> {
    let observation = match action {
        Action::Disruption(DisruptionAction::CreateRecord { .. })
        | Action::Disruption(DisruptionAction::ReviseRecord { .. })
        | Action::Disruption(DisruptionAction::SetStatus { .. }) => {
            Observation::Record(Update::Fetched(call::decode(body)?))
        }
        Action::Disruption(DisruptionAction::WriteLedger { .. })
        | Action::Resize(ResizeAction::NoteTurnsInLedger { .. }) => {
            Observation::Ledger(Update::Fetched(call::decode(body)?))
        }
        Action::Disruption(DisruptionAction::SetPolicyStatus { .. }) => {
            Observation::Policy(Update::Fetched(call::decode(body)?))
        }
        Action::Disruption(DisruptionAction::Scale { kind: Scaled::Deployment, .. }) => {
            Observation::Deployment(Update::Fetched(call::decode(body)?))
        }
        Action::Disruption(DisruptionAction::Scale { .. }) => {
            Observation::Autoscaler(Update::Fetched(call::decode(body)?))
        }
        Action::Disruption(DisruptionAction::DeleteRecord { record }) => {
            Observation::Record(Update::Missing(record.clone()))
        }
        Action::Disruption(DisruptionAction::Fence { .. })
        | Action::Disruption(DisruptionAction::Unfence { .. })
        | Action::Disruption(DisruptionAction::SetConditions { .. })
        | Action::Health(
            HealthAction::MarkSilent { .. } | HealthAction::Update { .. } | HealthAction::Retaint { .. },
        )
        | Action::Disruption(DisruptionAction::ReadNode { .. }) => {
            Observation::Node(Update::Fetched(call::decode(body)?))
        }
        Action::Health(HealthAction::ReadLease { .. }) => {
            Observation::NodeLease(Update::Fetched(call::decode(body)?))
        }
        Action::Resize(ResizeAction::SaveCheckpoint { .. }) => {
            Observation::Checkpoint(Update::Fetched(call::decode(body)?))
        }
        Action::Resize(ResizeAction::DeleteCheckpoint { checkpoint }) => {
            Observation::Checkpoint(Update::Missing(checkpoint.clone()))
        }
        Action::Resize(ResizeAction::NoteTurns { .. } | ResizeAction::SetRecommendation { .. }) => {
            Observation::Vpa(Update::Fetched(call::decode(body)?))
        }
        Action::Disruption(DisruptionAction::Annotate { .. })
        | Action::Resize(ResizeAction::Resize { .. } | ResizeAction::Annotate { .. })
        | Action::Disruption(DisruptionAction::MarkTarget { .. })
        | Action::Health(HealthAction::MarkUnready { .. } | HealthAction::MarkTarget { .. }) => {
            Observation::Pod(Update::Fetched(call::decode(body)?))
        }
        // The pod is on its way whether or not the reply holds it.
        Action::Disruption(DisruptionAction::DeletePod { .. })
        | Action::Health(HealthAction::Delete { .. }) => {
            return Ok(call::decode(body)
                .map(|pod| Observation::Pod(Update::Fetched(pod)))
                .into_iter()
                .collect());
        }
        Action::Disruption(DisruptionAction::ListPods { seen, .. }) => return listed_pods(body, seen),
        Action::Disruption(DisruptionAction::Evict { .. })
        | Action::Disruption(DisruptionAction::ReadCause { .. })
        | Action::Disruption(DisruptionAction::DeleteClaim { .. })
        | Action::Disruption(DisruptionAction::Hook { .. })
        | Action::Notice(NoticeAction::ReadTags { .. })
        | Action::Disruption(DisruptionAction::ReadPool { .. })
        | Action::Notice(NoticeAction::DeleteMessage { .. })
        | Action::Disruption(DisruptionAction::ReplaceMachine { .. })
        | Action::Health(HealthAction::ReadPower { .. })
        | Action::Disruption(DisruptionAction::Remediate { .. })
        | Action::Rollout(_)
        | Action::Disruption(DisruptionAction::Disown { .. })
        | Action::Disruption(DisruptionAction::ReadOwner { .. })
        | Action::Resize(ResizeAction::ReadAdmission { .. })
        | Action::Disruption(DisruptionAction::Announce(_)) => return Ok(Vec::new()),
    };
    Ok(vec![observation])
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
    let (record, node) = futures::join!(read(client, record, timeout), read(client, node, timeout));
    let (record, node) = record.zip(node).ok_or_else(|| Failure::unknown("the API server gave no answer"))?;
    Ok(vec![Observation::Record(record), Observation::Node(node)])
}

pub(super) async fn read<T: Kind>(client: &Client, meta: &Meta, timeout: Duration) -> Option<Update<T>> {
    let found = call::read(client, &meta.key, timeout).await.ok()?;
    Some(found.map_or_else(|| Update::Missing(meta.clone()), Update::Fetched))
}

/// After a failed precondition the next plan starts from a live read, whatever the watch is doing.
async fn read_again(client: &Client, action: &Action, timeout: Duration) -> Option<Observation> {
    Some(match action {
        Action::Disruption(DisruptionAction::WriteLedger { ledger, .. })
        | Action::Resize(ResizeAction::NoteTurnsInLedger { ledger, .. }) => {
            Observation::Ledger(read(client, ledger, timeout).await?)
        }
        Action::Disruption(DisruptionAction::SetPolicyStatus { policy, .. }) => {
            Observation::Policy(read(client, policy, timeout).await?)
        }
        Action::Disruption(DisruptionAction::Scale { kind: Scaled::Deployment, object, .. }) => {
            Observation::Deployment(read(client, object, timeout).await?)
        }
        Action::Disruption(DisruptionAction::Scale { object, .. }) => {
            Observation::Autoscaler(read(client, object, timeout).await?)
        }
        Action::Disruption(DisruptionAction::DeleteClaim { claim }) => {
            Observation::NodeClaim(read::<NodeClaim>(client, claim, timeout).await?)
        }
        Action::Disruption(DisruptionAction::SetStatus { record, .. })
        | Action::Disruption(DisruptionAction::ReviseRecord { record, .. })
        | Action::Disruption(DisruptionAction::DeleteRecord { record }) => {
            Observation::Record(read::<Record>(client, record, timeout).await?)
        }
        Action::Disruption(DisruptionAction::Fence { node, .. })
        | Action::Disruption(DisruptionAction::Unfence { node, .. })
        | Action::Disruption(DisruptionAction::SetConditions { node, .. }) => {
            Observation::Node(read::<Node>(client, node, timeout).await?)
        }
        Action::Resize(
            ResizeAction::SaveCheckpoint { checkpoint, .. } | ResizeAction::DeleteCheckpoint { checkpoint },
        ) => Observation::Checkpoint(read(client, checkpoint, timeout).await?),
        Action::Resize(ResizeAction::NoteTurns { vpa, .. } | ResizeAction::SetRecommendation { vpa, .. }) => {
            Observation::Vpa(read(client, vpa, timeout).await?)
        }
        Action::Disruption(DisruptionAction::Annotate { pod, .. })
        | Action::Resize(ResizeAction::Resize { pod, .. } | ResizeAction::Annotate { pod, .. })
        | Action::Disruption(DisruptionAction::Evict { pod, .. })
        | Action::Disruption(DisruptionAction::MarkTarget { pod, .. })
        | Action::Disruption(DisruptionAction::DeletePod { pod, .. }) => {
            Observation::Pod(read::<Pod>(client, pod, timeout).await?)
        }
        Action::Health(action) => match action.target().1 {
            node if node.key.namespace.is_empty() => Observation::Node(read(client, node, timeout).await?),
            pod => Observation::Pod(read(client, pod, timeout).await?),
        },
        _ => return None,
    })
}
