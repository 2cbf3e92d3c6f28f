//! One call to the API server: it has a deadline, and is never retried here.

use std::{error::Error, time::Duration};

use bytes::Bytes;
use davit_api::{
    reply,
    request::{self, Request},
    wire::{self, Kind, Page, Undecodable},
};
use davit_core::kernel::{Key, Outcome, Refusal};
use http_body_util::BodyExt;
use kube::{Client, client::Body};

/// The deadline of a first attempt. It is short, so that a lost reply costs little; the executor gives later
/// attempts longer.
pub const TIMEOUT: Duration = Duration::from_secs(5);
const PAGE_TIMEOUT: Duration = Duration::from_secs(20);
/// The most seconds of a Retry-After header that davit heeds.
const RETRY_AFTER_MAX: u64 = 32;

/// Why a call did not succeed.
#[derive(Clone, Debug)]
pub struct Failure {
    /// Whether the call was refused or may have been applied, with the reason.
    pub outcome: Outcome,
    /// The HTTP status, if there was a reply.
    pub code: Option<u16>,
    /// The pause that the server asked for, or zero.
    pub retry_after: Duration,
    /// Whether the deadline passed with no answer.
    pub has_timed_out: bool,
}

impl Failure {
    pub(crate) fn unknown(message: impl Into<String>) -> Self {
        Self {
            outcome: Outcome::Unknown(message.into()),
            code: None,
            retry_after: Duration::ZERO,
            has_timed_out: false,
        }
    }

    pub(crate) fn timed_out(timeout: Duration) -> Self {
        let message = format!("the API server did not answer within {} s", timeout.as_secs());
        Self { has_timed_out: true, ..Self::unknown(message) }
    }

    pub(crate) fn caused_by(error: &dyn Error) -> Self {
        let root = std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error);
        Self::unknown(format!("no answer from the API server: {}", reply::one_line(&root.to_string())))
    }

    pub(crate) fn is_outdated(&self) -> bool {
        self.outcome.refusal() == Some(Refusal::Outdated)
    }

    /// The reason, for a log line or an error message.
    pub fn message(&self) -> &str {
        self.outcome.error().unwrap_or_default()
    }

    /// One sentence that says what to do, if this will not pass by itself.
    pub fn remedy(&self) -> Option<String> {
        match (self.code, self.outcome.refusal()) {
            (Some(401), _) => Some(
                "The API server rejects davit's credentials; check its kubeconfig or service account token."
                    .into(),
            ),
            (_, Some(Refusal::Forbidden)) => {
                // The server begins with the object's name, which would make one missing permission read as many.
                let denial =
                    self.message().split_once("forbidden: ").map_or(self.message(), |(_, denial)| denial);
                Some(format!("A permission is missing ({denial}); grant it in davit's RBAC role."))
            }
            _ => None,
        }
    }

    /// As [`Self::remedy`], for a call to a whole collection, which is missing only if its kind is.
    pub fn remedy_for<T: Kind>(&self) -> Option<String> {
        if self.code == Some(404) && T::API.contains("davit.dev") {
            return Some(format!(
                "The CRD {}.davit.dev is not installed; run `davit crds | kubectl apply -f -`.",
                T::PLURAL
            ));
        }
        self.remedy()
    }

    /// After a failed call to a whole collection, finds whether its kind is certainly not installed. RBAC answers
    /// before the kind is looked up, so a 403 leaves that to discovery, which anyone may read.
    pub async fn proves_absent<T: Kind>(&self, client: &Client) -> bool {
        if self.code != Some(403) {
            return self.code == Some(404);
        }
        match send(client, request::discovery::<T>(), TIMEOUT).await {
            Ok(body) => serde_json::from_slice::<serde_json::Value>(&body).is_ok_and(|served| {
                served["resources"].as_array().is_some_and(|all| all.iter().all(|it| it["name"] != T::PLURAL))
            }),
            Err(failure) => failure.code == Some(404),
        }
    }
}

/// Sends the request and returns the body of a 2xx reply, still streaming. The caller sets the deadline.
pub(crate) async fn open(client: &Client, request: Request) -> Result<Body, Failure> {
    accept(start(client, request).await?).await
}

pub(crate) async fn start(client: &Client, request: Request) -> Result<http::Response<Body>, Failure> {
    let request = request.into_http().map_err(|error| Failure::caused_by(&error))?;
    client.send(request.map(Body::from)).await.map_err(|error| Failure::caused_by(&error))
}

pub(crate) async fn accept(response: http::Response<Body>) -> Result<Body, Failure> {
    let (head, body) = response.into_parts();
    if head.status.is_success() {
        return Ok(body);
    }
    let retry_after =
        head.headers.get(http::header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    Err(Failure {
        outcome: reply::failure(head.status.as_u16(), &body.collect_bytes().await.unwrap_or_default()),
        code: Some(head.status.as_u16()),
        retry_after: Duration::from_secs(retry_after.unwrap_or(0).min(RETRY_AFTER_MAX)),
        has_timed_out: false,
    })
}

/// Returns `None` once the body has ended.
pub(crate) async fn next_chunk(body: &mut Body) -> Result<Option<Bytes>, Failure> {
    while let Some(frame) = body.frame().await {
        if let Ok(chunk) = frame.map_err(|error| Failure::caused_by(&error))?.into_data() {
            return Ok(Some(chunk));
        }
    }
    Ok(None)
}

/// Sends the request and returns the whole body of a 2xx reply.
pub async fn send(client: &Client, request: Request, timeout: Duration) -> Result<Bytes, Failure> {
    collect(open(client, request.within(timeout)), timeout).await
}

async fn collect(
    opening: impl Future<Output = Result<Body, Failure>>,
    timeout: Duration,
) -> Result<Bytes, Failure> {
    let call = async { opening.await?.collect_bytes().await.map_err(|error| Failure::caused_by(&error)) };
    tokio::time::timeout(timeout, call).await.unwrap_or_else(|_| Err(Failure::timed_out(timeout)))
}

pub(crate) fn decode<T: Kind>(body: &[u8]) -> Result<T, Failure> {
    T::decode(&String::from_utf8_lossy(body)).map_err(unreadable)
}

pub(crate) fn unreadable(error: serde_json::Error) -> Failure {
    Failure::unknown(format!("the API server's reply is unreadable: {}", reply::one_line(&error.to_string())))
}

/// Reads one object live. Returns `None` if there is no such object.
pub async fn read<T: Kind>(client: &Client, key: &Key, timeout: Duration) -> Result<Option<T>, Failure> {
    match send(client, request::read::<T>(key), timeout).await {
        Ok(body) => decode(&body).map(Some),
        Err(failure) if failure.code == Some(404) => Ok(None),
        Err(failure) => Err(failure),
    }
}

/// All pages of one list.
pub struct Listing<T> {
    /// The objects that could be decoded.
    pub items: Vec<T>,
    /// The list's resourceVersion.
    pub version: u64,
    /// The objects that could not be decoded, each with the reason.
    pub undecodable: Vec<Undecodable>,
}

pub(crate) fn page_request(collection: &Request, token: Option<&str>) -> Request {
    request::page(collection, token).within(PAGE_TIMEOUT)
}

pub(crate) async fn page_from<T: Kind>(
    opening: impl Future<Output = Result<Body, Failure>>,
) -> Result<Page<T>, Failure> {
    wire::decode_page(&collect(opening, PAGE_TIMEOUT).await?).map_err(unreadable)
}

/// Makes a consistent list, a page at a time so that only one page is ever held as JSON.
pub async fn list<T: Kind>(client: &Client, collection: &Request) -> Result<Listing<T>, Failure> {
    let mut listing = Listing { items: Vec::new(), version: 0, undecodable: Vec::new() };
    let mut next = None;
    loop {
        let page = page_from(open(client, page_request(collection, next.as_deref()))).await?;
        for item in page.items {
            match item {
                Ok(item) => listing.items.push(item),
                Err(error) => listing.undecodable.push(error),
            }
        }
        listing.version = page.version;
        next = page.next;
        if next.is_none() {
            return Ok(listing);
        }
    }
}
