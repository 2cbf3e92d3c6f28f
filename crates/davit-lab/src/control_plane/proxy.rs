//! A proxy in front of the API server that records every call and injects faults.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicU64, Ordering},
};

use anyhow::{Result, bail};
use bytes::Bytes;
use futures::{StreamExt, future};
use http::{Method, Request, Response};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use jiff::{SignedDuration, Timestamp, fmt::rfc2822::DateTimePrinter};
use serde_json::{Value, json};
use tokio::sync::Notify;

use crate::{
    Cluster, lock,
    serve::{Body, Server, reply},
};

/// What the proxy does to a call, in place of simply passing it on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Answer with this status. The server never sees the call.
    Refuse(u16),
    /// Let the server finish the call, then close the connection.
    LoseReply,
    /// Never answer. The server never sees the call.
    Hang,
    /// Keep the call until [`Proxy::heal`], then send it on even if the caller has given up.
    Hold,
}

/// One request that reached the proxy.
#[derive(Clone, Debug)]
pub struct Call {
    /// When the request arrived.
    pub at: Timestamp,
    /// The HTTP method.
    pub method: Method,
    /// The URL's path, without its query.
    pub path: String,
    /// The URL's query, still percent-encoded.
    pub query: String,
    /// The request's body, or null if that is not JSON.
    pub body: Value,
    /// The fault that was injected into this call, if any.
    pub fault: Option<Fault>,
    /// The API server's status, once it has answered.
    pub status: Option<u16>,
}

impl Call {
    /// Whether the call could change anything. An access review is a POST, but stores nothing.
    pub fn is_write(&self) -> bool {
        self.method != Method::GET && !self.path.starts_with("/apis/authorization.k8s.io/")
    }

    /// Whether the call opens a watch.
    pub fn is_watch(&self) -> bool {
        self.query.split('&').any(|pair| matches!(pair, "watch=true" | "watch=1"))
    }

    /// Whether the call is about Leases, a node's or the leader's.
    pub fn is_for_lease(&self) -> bool {
        self.path.starts_with("/apis/coordination.k8s.io/")
    }

    /// Whether the call is to a pod's `eviction` subresource.
    pub fn is_eviction(&self) -> bool {
        self.path.ends_with("/eviction")
    }

    /// Whether the API server answered with a 2xx status, even if that reply was then lost.
    pub fn succeeded(&self) -> bool {
        matches!(self.status, Some(200..300))
    }
}

type Rule = Box<dyn FnMut(&Call) -> Option<Fault> + Send>;

/// The running proxy. It speaks plain HTTP, and passes on the caller's credentials; it has none of its own.
pub struct Proxy {
    state: Arc<State>,
    server: Server,
}

struct State {
    upstream: kube::Client,
    rule: Mutex<Rule>,
    calls: Mutex<Vec<Call>>,
    /// A watch falls silent once this differs from what it was when the watch began.
    stalls: AtomicU64,
    healed: Arc<Notify>,
    /// Added to the Date header of each reply.
    clock_lead: Mutex<SignedDuration>,
}

impl Proxy {
    /// Listens on a free loopback port, with no faults at first.
    pub fn start(cluster: &Cluster) -> Result<Self> {
        let state = Arc::new(State {
            upstream: cluster.api_as(None)?.client,
            rule: Mutex::new(Box::new(|_| None)),
            calls: Mutex::default(),
            stalls: AtomicU64::new(0),
            healed: Arc::default(),
            clock_lead: Mutex::default(),
        });
        let served = state.clone();
        let server = Server::start(move |request| answer(served.clone(), request))?;
        Ok(Self { state, server })
    }

    /// The address to put in a kubeconfig in place of the API server's.
    pub fn url(&self) -> String {
        self.server.url()
    }

    /// Asks `rule` about every later call, in place of any earlier rule.
    pub fn inject(&self, rule: impl FnMut(&Call) -> Option<Fault> + Send + 'static) {
        *lock(&self.state.rule) = Box::new(rule);
    }

    /// Stops injecting faults, and sends on every call that was held.
    pub fn heal(&self) {
        self.inject(|_| None);
        self.state.healed.notify_waiters();
    }

    /// Makes every open watch stay open and say nothing more. New watches work.
    pub fn stall_open_watches(&self) {
        self.state.stalls.fetch_add(1, Ordering::SeqCst);
    }

    /// From now on, replies say that the API server's clock is this far ahead of the caller's.
    pub fn set_clock_ahead(&self, lead: SignedDuration) {
        *lock(&self.state.clock_lead) = lead;
    }

    /// The calls so far for which `wanted` holds, in order of arrival.
    pub fn calls(&self, wanted: impl Fn(&Call) -> bool) -> Vec<Call> {
        lock(&self.state.calls).iter().filter(|call| wanted(call)).cloned().collect()
    }
}

async fn answer(state: Arc<State>, request: Request<Bytes>) -> Result<Response<Body>> {
    let mut call = Call {
        at: Timestamp::now(),
        method: request.method().clone(),
        path: request.uri().path().to_owned(),
        query: request.uri().query().unwrap_or_default().to_owned(),
        body: serde_json::from_slice(request.body()).unwrap_or_default(),
        fault: None,
        status: None,
    };
    let healed = state.healed.clone().notified_owned();
    call.fault = lock(&state.rule)(&call);
    let (fault, is_watch) = (call.fault, call.is_watch());
    let stalls = state.stalls.load(Ordering::SeqCst);
    let index = {
        let mut calls = lock(&state.calls);
        calls.push(call);
        calls.len() - 1
    };
    match fault {
        Some(Fault::Refuse(code)) => return Ok(refusal(code)),
        Some(Fault::Hang) => future::pending().await,
        Some(Fault::LoseReply | Fault::Hold) | None => {}
    }
    // The call is forwarded in a task of its own, so that the outcome is recorded even if the caller hangs up.
    let forwarding = forward(state.clone(), index, request);
    let response = tokio::spawn(async move {
        if fault == Some(Fault::Hold) {
            healed.await;
        }
        forwarding.await
    });
    let response = response.await??;
    if fault == Some(Fault::LoseReply) {
        bail!("the reply is lost");
    }
    let (parts, body) = response.into_parts();
    if !is_watch {
        return Ok(Response::from_parts(parts, body));
    }
    let frames = futures::stream::unfold(BodyStream::new(body), move |mut frames| {
        let state = state.clone();
        async move {
            let frame = frames.next().await;
            if state.stalls.load(Ordering::SeqCst) != stalls {
                future::pending::<()>().await;
            }
            Some((frame?, frames))
        }
    });
    Ok(Response::from_parts(parts, StreamBody::new(frames).boxed_unsync()))
}

async fn forward(state: Arc<State>, index: usize, mut request: Request<Bytes>) -> Result<Response<Body>> {
    request.headers_mut().remove("host");
    let mut response = state.upstream.send(request.map(Into::into)).await?;
    let lead = *lock(&state.clock_lead);
    if !lead.is_zero() {
        let date = DateTimePrinter::new().timestamp_to_rfc9110_string(&(Timestamp::now() + lead))?;
        response.headers_mut().insert(http::header::DATE, date.parse()?);
    }
    lock(&state.calls)[index].status = Some(response.status().as_u16());
    Ok(response.map(|body| body.map_err(Into::into).boxed_unsync()))
}

fn refusal(code: u16) -> Response<Body> {
    let status = json!({
        "apiVersion": "v1",
        "kind": "Status",
        "status": "Failure",
        "code": code,
        "message": "refused by the fault proxy",
    });
    reply(code, "application/json", status.to_string())
}
