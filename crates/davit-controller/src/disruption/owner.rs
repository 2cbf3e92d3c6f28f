//! Reads a workload live. An answer of any kind is a fact, so that a broken reference costs no stream of retries.

use std::{sync::Arc, time::Duration};

use davit_api::{
    request::{self, Request},
    wire,
};
use davit_core::{
    cluster::OwnerSnapshot,
    jobs::Fact,
    kernel::{Reference, Refusal},
};
use kube::Client;

use crate::call::{self, Failure};

/// Reads the owner that [`Placer::template_owner`](davit_core::cluster::Placer::template_owner) has named, for a command.
pub async fn read_template(client: &Client, owner: &Reference, timeout: Duration) -> Result<Fact, Failure> {
    read_owner(client, owner, request::read_owner(owner), timeout).await
}

/// `first` reads a built-in owner itself. For any other kind it reads the API group, to find the scale subresource.
pub(super) async fn read_owner(
    client: &Client,
    owner: &Reference,
    first: Request,
    timeout: Duration,
) -> Result<Fact, Failure> {
    let get = async |request, if_absent: OwnerSnapshot| match call::send(client, request, timeout).await {
        Ok(body) => Ok(Ok(body)),
        Err(failure) if failure.code == Some(404) => Ok(Err(if_absent)),
        Err(failure) if matches!(failure.outcome.refusal(), Some(Refusal::Forbidden | Refusal::Denied)) => {
            Ok(Err(OwnerSnapshot::Unreadable(failure.message().into())))
        }
        Err(failure) => Err(failure),
    };
    let answer = match owner.api_version {
        None => get(first, OwnerSnapshot::Missing).await?,
        Some(_) => match get(first, OwnerSnapshot::NotScalable)
            .await?
            .map(|body| wire::scalable_plural(&owner.kind, &body))
        {
            Ok(Ok(Some(plural))) => get(request::scale(owner, &plural), OwnerSnapshot::Missing).await?,
            Ok(_) => Err(OwnerSnapshot::NotScalable),
            Err(absence) => Err(absence),
        },
    };
    let decode = |body: bytes::Bytes| {
        wire::decode_owner(owner, &body)
            .map_or_else(|error| OwnerSnapshot::Unreadable(error.to_string()), OwnerSnapshot::Found)
    };
    Ok(Fact::Owner { owner: owner.clone(), look: Arc::new(answer.map_or_else(|absence| absence, decode)) })
}
