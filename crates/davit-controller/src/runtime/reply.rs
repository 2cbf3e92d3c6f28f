//! What a call for an action comes back with, and the steps that the calls of every job share.

use std::time::Duration;

use davit_api::{request::Request, wire::Kind};
use davit_core::{
    jobs::{Fact, Observation, Observed},
    kernel::{Meta, Outcome, Refusal, Update},
};
use jiff::Timestamp;
use kube::Client;
use tokio::time::Instant;

use super::call::{self, Failure};

/// How one attempt at an action ended.
pub struct Reply {
    /// Whether the action was applied, was refused, or may have been either.
    pub outcome: Outcome,
    /// What the reply, or a live read after a conflict, showed of the cluster.
    pub observations: Vec<Observation>,
    /// What a person must do before this can work.
    pub remedy: Option<String>,
    pub(crate) retry_after: Duration,
    /// How long a failed call took, which shows whether it timed out.
    pub(crate) took: Duration,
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

impl Reply {
    pub(crate) fn applied(observations: Vec<Observation>) -> Self {
        Self { observations, ..Outcome::Applied.into() }
    }

    /// The reply to a look-up, whose answer was true at `as_of`.
    pub(crate) fn learned(fact: Fact, as_of: Timestamp) -> Self {
        Self::applied(vec![Observation::Cloud(fact, as_of)])
    }

    /// A refusal that holds up only this action, and leaves davit ready.
    pub(crate) fn denied(why: impl Into<String>) -> Self {
        Outcome::Refused(Refusal::Denied, why.into()).into()
    }

    pub(crate) fn not_for_kubernetes() -> Self {
        Self::denied("not a call to Kubernetes")
    }

    /// `read_again` runs only after a failed precondition. The next plan then starts from a live read, whatever the
    /// watch is doing.
    pub(crate) async fn failed(
        failure: Failure,
        began: Instant,
        read_again: impl Future<Output = Option<Observation>>,
    ) -> Self {
        let took = began.elapsed();
        let observation = if failure.is_outdated() { read_again.await } else { None };
        Self {
            remedy: failure.remedy(),
            outcome: failure.outcome,
            observations: observation.into_iter().collect(),
            retry_after: failure.retry_after,
            took,
        }
    }
}

/// An action's request to the API server, ready to send.
pub(crate) struct ApiCall<'a> {
    pub client: &'a Client,
    pub request: Request,
    pub timeout: Duration,
}

impl ApiCall<'_> {
    /// Sends a write to one object. The reply, or the live read after a conflict, goes into the view.
    pub async fn write<T: Kind + Observed>(self, object: &Meta) -> Reply {
        let Self { client, request, timeout } = self;
        let began = Instant::now();
        let is_delete = request.method == http::Method::DELETE;
        let result = call::send(client, request, timeout).await;
        match result.and_then(|body| if is_delete { Ok(missing::<T>(object)) } else { fetched::<T>(&body) }) {
            Ok(observations) => Reply::applied(observations),
            Err(failure) => {
                let reply = Reply::failed(failure, began, observe::<T>(client, object, timeout)).await;
                // A missing permission holds up only this work, so davit stays ready for the rest.
                Reply { remedy: None, ..reply }
            }
        }
    }
}

/// The object in the body of a reply, for the view.
pub(crate) fn fetched<T: Kind + Observed>(body: &[u8]) -> Result<Vec<Observation>, Failure> {
    Ok(vec![T::observed(Update::Fetched(call::decode(body)?))])
}

/// Tells the view that davit has deleted the object.
pub(crate) fn missing<T: Observed>(object: &Meta) -> Vec<Observation> {
    vec![T::observed(Update::Missing(object.clone()))]
}

/// Reads the object live, for the view. Returns `None` if the read fails.
pub(crate) async fn observe<T: Kind + Observed>(
    client: &Client,
    object: &Meta,
    timeout: Duration,
) -> Option<Observation> {
    let found = call::read(client, &object.key, timeout).await.ok()?;
    Some(T::observed(found.map_or_else(|| Update::Missing(object.clone()), Update::Fetched)))
}
