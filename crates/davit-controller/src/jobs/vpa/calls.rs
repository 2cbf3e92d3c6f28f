//! The calls of `--resize` and `--recommend` to the API server.

use std::time::Duration;

use davit_api::wire::Lease;
use davit_core::{
    cluster::Pod,
    disruption::Ledger,
    jobs::{
        Fact, Observation,
        vpa::{Checkpoint, ResizeAction, Vpa},
    },
    kernel::Key,
};
use jiff::Timestamp;
use kube::Client;
use tokio::time::Instant;

use crate::runtime::{
    call::{self, Failure},
    reply::{ApiCall, Reply, fetched, missing, observe},
    retry::RetryRule,
};

pub(crate) async fn perform(call: ApiCall<'_>, action: &ResizeAction, now: Timestamp) -> Reply {
    // davit stays ready if it may not make these writes.
    if let ResizeAction::WriteVpa { vpa, .. } | ResizeAction::DeleteVpa { vpa } = action {
        return call.write::<Vpa>(vpa).await;
    }
    let ApiCall { client, request, timeout } = call;
    let began = Instant::now();
    let result = match action {
        ResizeAction::ReadAdmission { lease, .. } => {
            read_admission(client, lease, timeout).await.map(|fact| vec![Observation::Cloud(fact, now)])
        }
        _ => call::send(client, request, timeout).await.and_then(|body| observations(action, &body)),
    };
    let failure = match result {
        Ok(observations) => return Reply::applied(observations),
        Err(failure) => failure,
    };
    match (action, failure.code) {
        // A 404 for a pod that is gone names the pod, so any other is for the subresource.
        (ResizeAction::Resize { .. }, Some(404)) if !failure.message().starts_with("pods \"") => {
            Reply::denied("this cluster has no pods/resize, which came with Kubernetes 1.33")
        }
        _ => Reply::failed(failure, began, read_again(client, action, timeout)).await,
    }
}

pub(crate) fn retry_rule(action: &ResizeAction) -> RetryRule {
    match action {
        ResizeAction::WriteVpa { vpa, .. } if vpa.uid.is_empty() => RetryRule::Creation,
        _ => RetryRule::Usual,
    }
}

fn observations(action: &ResizeAction, body: &[u8]) -> Result<Vec<Observation>, Failure> {
    match action {
        ResizeAction::Resize { .. } | ResizeAction::Annotate { .. } => fetched::<Pod>(body),
        ResizeAction::NoteTurns { .. } | ResizeAction::SetRecommendation { .. } => fetched::<Vpa>(body),
        ResizeAction::NoteTurnsInLedger { .. } => fetched::<Ledger>(body),
        ResizeAction::SaveCheckpoint { .. } => fetched::<Checkpoint>(body),
        ResizeAction::DeleteCheckpoint { checkpoint } => Ok(missing::<Checkpoint>(checkpoint)),
        ResizeAction::WriteVpa { .. }
        | ResizeAction::DeleteVpa { .. }
        | ResizeAction::ReadAdmission { .. } => Ok(Vec::new()),
    }
}

/// Reads the object whose precondition has failed.
async fn read_again(client: &Client, action: &ResizeAction, timeout: Duration) -> Option<Observation> {
    match action {
        ResizeAction::Resize { pod, .. } | ResizeAction::Annotate { pod, .. } => {
            observe::<Pod>(client, pod, timeout).await
        }
        ResizeAction::NoteTurns { vpa, .. } | ResizeAction::SetRecommendation { vpa, .. } => {
            observe::<Vpa>(client, vpa, timeout).await
        }
        ResizeAction::NoteTurnsInLedger { ledger, .. } => observe::<Ledger>(client, ledger, timeout).await,
        ResizeAction::SaveCheckpoint { checkpoint, .. } | ResizeAction::DeleteCheckpoint { checkpoint } => {
            observe::<Checkpoint>(client, checkpoint, timeout).await
        }
        ResizeAction::WriteVpa { .. }
        | ResizeAction::DeleteVpa { .. }
        | ResizeAction::ReadAdmission { .. } => None,
    }
}

/// Reads when the admission webhook last renewed its Lease, which shows whether a new pod would be sized.
async fn read_admission(client: &Client, lease: &Key, timeout: Duration) -> Result<Fact, Failure> {
    let lease = call::read::<Lease>(client, lease, timeout).await?;
    Ok(Fact::Admission(lease.map(|lease| lease.renewed_at.unwrap_or_default().max(lease.meta.created))))
}
