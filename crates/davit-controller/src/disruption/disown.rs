//! Gives up the ownership of a field that davit has borrowed, so that undoing leaves no trace.

use davit_api::{
    ownership,
    request::{self, Request},
    wire::Kind,
};
use davit_core::{disruption::Borrowed, jobs::Observed, kernel::Meta};
use serde_json::Value;

use crate::runtime::{
    call::{self, Failure},
    reply::{ApiCall, Reply},
};

/// The view keeps no `managedFields`, so `read` fetches them first. The write still names the version that was
/// planned from.
pub(crate) async fn disown<T: Kind + Observed>(read: ApiCall<'_>, kind: Borrowed, object: &Meta) -> Reply {
    let call = match prepare(&read, kind, object).await {
        Ok(request) => ApiCall { request, ..read },
        // Reading the object once more shows the view that it has gone.
        Err(failure) if failure.code == Some(404) => read,
        Err(failure) => return Reply { retry_after: failure.retry_after, ..failure.outcome.into() },
    };
    call.write::<T>(object).await
}

async fn prepare(read: &ApiCall<'_>, kind: Borrowed, object: &Meta) -> Result<Request, Failure> {
    let found = send(read, read.request.clone()).await?;
    if kind == Borrowed::Replicas && !ownership::is_being_copied(kind, &found) {
        remove_copies(read, object, &found).await?;
    }
    Ok(request::disown(read.request.clone(), kind, object, &found))
}

async fn remove_copies(read: &ApiCall<'_>, deployment: &Meta, found: &Value) -> Result<(), Failure> {
    let list = request::replica_sets(&deployment.key, found);
    let sets = send(read, list.clone()).await?;
    for removal in request::remove_copies(&list, &deployment.key, &sets) {
        match send(read, removal).await {
            // An old ReplicaSet may be pruned at any time.
            Err(failure) if failure.code != Some(404) => return Err(failure),
            _ => {}
        }
    }
    Ok(())
}

async fn send(read: &ApiCall<'_>, request: Request) -> Result<Value, Failure> {
    serde_json::from_slice(&call::send(read.client, request, read.timeout).await?).map_err(call::unreadable)
}
