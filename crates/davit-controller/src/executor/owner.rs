//! The live reads of `--resize`. An answer of any kind is a fact, so that a broken VPA costs no stream of retries.

use std::{sync::Arc, time::Duration};

use davit_api::{
    request::{self, Request},
    wire::{self, Lease},
};
use davit_core::{
    cluster::OwnerLook,
    jobs::Fact,
    kernel::{Key, Reference, Refusal},
};
use kube::Client;

use crate::call::{self, Failure};

/// `first` reads a built-in owner, or any other's API.
pub(super) async fn read_owner(
    client: &Client,
    owner: &Reference,
    first: Request,
    timeout: Duration,
) -> Result<Fact, Failure> {
    let get = async |request, if_absent: OwnerLook| match call::send(client, request, timeout).await {
        Ok(body) => Ok(Ok(body)),
        Err(failure) if failure.code == Some(404) => Ok(Err(if_absent)),
        Err(failure) if matches!(failure.outcome.refusal(), Some(Refusal::Forbidden | Refusal::Denied)) => {
            Ok(Err(OwnerLook::Unreadable(failure.message().into())))
        }
        Err(failure) => Err(failure),
    };
    let answer = match owner.api_version {
        None => get(first, OwnerLook::Missing).await?,
        Some(_) => match get(first, OwnerLook::NotScalable)
            .await?
            .map(|body| wire::scalable_plural(&owner.kind, &body))
        {
            Ok(Ok(Some(plural))) => get(request::scale(owner, &plural), OwnerLook::Missing).await?,
            Ok(_) => Err(OwnerLook::NotScalable),
            Err(look) => Err(look),
        },
    };
    let decode = |body: bytes::Bytes| {
        wire::decode_owner(owner, &body)
            .map_or_else(|error| OwnerLook::Unreadable(error.to_string()), OwnerLook::Found)
    };
    Ok(Fact::Owner { owner: owner.clone(), look: Arc::new(answer.map_or_else(|look| look, decode)) })
}

pub(super) async fn read_admission(client: &Client, lease: &Key, timeout: Duration) -> Result<Fact, Failure> {
    let lease = call::read::<Lease>(client, lease, timeout).await?;
    Ok(Fact::Admission(lease.map(|lease| lease.renewed_at.unwrap_or_default().max(lease.meta.created))))
}
