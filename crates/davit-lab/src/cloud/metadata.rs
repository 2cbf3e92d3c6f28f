//! One machine's metadata service, as AWS, GCE or Azure serves it.
//!
//! The stand-in does not long-poll, and does not start an event that has been approved.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Result;
use http::{Method, Request, Response, StatusCode};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{
    Cloud, Machine, lock,
    serve::{Server, reply},
};

/// Where AWS issues IMDSv2 tokens.
pub const TOKEN: &str = "/latest/api/token";
/// Where AWS announces a spot interruption.
pub const SPOT: &str = "/latest/meta-data/spot/instance-action";
/// Where AWS recommends a rebalance.
pub const REBALANCE: &str = "/latest/meta-data/events/recommendations/rebalance";
/// Where AWS lists scheduled maintenance.
pub const MAINTENANCE: &str = "/latest/meta-data/events/maintenance/scheduled";
/// Where AWS gives the state that Auto Scaling is moving the instance to.
pub const LIFECYCLE: &str = "/latest/meta-data/autoscaling/target-lifecycle-state";
/// Where GCE says `TRUE` once the machine is preempted.
pub const PREEMPTED: &str = "/computeMetadata/v1/instance/preempted";
/// Where GCE announces host maintenance that is about to begin.
pub const HOST_MAINTENANCE: &str = "/computeMetadata/v1/instance/maintenance-event";
/// Where GCE describes maintenance that is further off. With none, it answers 503.
pub const UPCOMING: &str = "/computeMetadata/v1/instance/upcoming-maintenance";
/// Where GCE describes a graceful shutdown.
pub const SHUTDOWN: &str = "/computeMetadata/v1/instance/shutdown-details/";
/// Where Azure lists its events, and takes approvals of them.
pub const SCHEDULED_EVENTS: &str = "/metadata/scheduledevents";
const TOKEN_HEADER: &str = "x-aws-ec2-metadata-token";
const LIFE_HEADER: &str = "x-aws-ec2-metadata-token-ttl-seconds";

/// Whose paths and headers the service has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    /// EC2's service, which by default wants an IMDSv2 token.
    Aws,
    /// Compute Engine's service, which wants the `Metadata-Flavor` header.
    Gce,
    /// Azure's service, which wants the `Metadata` header and an API version.
    Azure,
}

/// A fault on one path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    /// Answer with this status and no body.
    Status(u16),
    /// Never answer.
    Hang,
}

/// One request that the service got.
#[derive(Clone, Debug)]
pub struct Visit {
    /// When the request arrived.
    pub at: Timestamp,
    /// The HTTP method.
    pub method: Method,
    /// The URL's path, without its query.
    pub path: String,
    /// The request's body, which only an Azure approval has.
    pub body: String,
    /// The status of the answer, or `None` if the request was left to hang.
    pub status: Option<u16>,
}

/// The service itself, with no socket, so that it also runs on simulated time.
pub struct Service {
    flavor: Flavor,
    /// The body to serve for each path. Any other path is a 404.
    pub pages: BTreeMap<String, String>,
    /// The fault for each path, which wins over its page.
    pub troubles: BTreeMap<&'static str, Trouble>,
    /// The longest that a token lives, whatever was asked for.
    pub token_life: Duration,
    /// Whether AWS insists on IMDSv2. Without this, IMDSv1 works too.
    pub requires_token: bool,
    /// When each token expires. Clearing it revokes them.
    pub tokens: BTreeMap<String, Instant>,
    /// Every request so far, in order.
    pub visits: Vec<Visit>,
}

impl Service {
    /// The machine's service, with no notice pending.
    pub fn new(flavor: Flavor, machine: &Machine) -> Self {
        let document = json!({
            "accountId": "000000000000",
            "instanceId": machine.instance_id,
            "instanceType": "m7g.large",
            "privateIp": "192.0.2.10",
            "availabilityZone": machine.zone,
            "region": Cloud::REGION,
        });
        let (document, no_events) = (document.to_string(), azure_events(&[]));
        let pages: &[(&str, &str)] = match flavor {
            Flavor::Aws => &[
                (MAINTENANCE, "[]"),
                (LIFECYCLE, "InService"),
                ("/latest/dynamic/instance-identity/document", &document),
                ("/latest/meta-data/instance-life-cycle", "spot"),
                ("/latest/meta-data/local-hostname", &machine.name),
            ],
            Flavor::Gce => &[
                (PREEMPTED, "FALSE"),
                (HOST_MAINTENANCE, "NONE"),
                ("/computeMetadata/v1/instance/machine-type", "projects/0/machineTypes/n2-standard-2"),
                ("/computeMetadata/v1/instance/scheduling/on-host-maintenance", "MIGRATE"),
            ],
            Flavor::Azure => {
                &[(SCHEDULED_EVENTS, &no_events), ("/metadata/instance/compute/name", &machine.name)]
            }
        };
        Self {
            flavor,
            pages: pages.iter().map(|(path, body)| (path.to_string(), body.to_string())).collect(),
            troubles: BTreeMap::new(),
            token_life: Duration::from_secs(21_600),
            requires_token: true,
            tokens: BTreeMap::new(),
            visits: Vec::new(),
        }
    }

    /// Records the request and answers it. `None` means that the caller is to be left waiting.
    pub fn answer(&mut self, request: &Request<String>, now: Timestamp) -> Option<Response<String>> {
        let path = request.uri().path();
        let response = match self.troubles.get(path) {
            Some(Trouble::Hang) => None,
            Some(Trouble::Status(status)) => Some(plain(*status, "")),
            None => Some(self.serve(request)),
        };
        let status = response.as_ref().map(|response| response.status().as_u16());
        let (method, body) = (request.method().clone(), request.body().clone());
        self.visits.push(Visit { at: now, method, path: path.to_owned(), body, status });
        response
    }

    fn serve(&mut self, request: &Request<String>) -> Response<String> {
        let (method, path) = (request.method(), request.uri().path());
        let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
        let is_versioned = request.uri().query().is_some_and(|query| query.contains("api-version="));
        let has_token = || {
            let expiry = header(TOKEN_HEADER).and_then(|token| self.tokens.get(token));
            request.headers().get_all(TOKEN_HEADER).iter().count() == 1 && expiry > Some(&Instant::now())
        };
        match self.flavor {
            Flavor::Aws if (method, path) == (&Method::PUT, TOKEN) => self.issue_token(header(LIFE_HEADER)),
            Flavor::Aws if (self.requires_token || header(TOKEN_HEADER).is_some()) && !has_token() => {
                plain(401, "")
            }
            Flavor::Gce if header("metadata-flavor") != Some("Google") => plain(403, ""),
            Flavor::Azure if header("metadata") != Some("true") || !is_versioned => plain(400, ""),
            Flavor::Azure if (method, path) == (&Method::POST, SCHEDULED_EVENTS) => {
                let body: Value = serde_json::from_str(request.body()).unwrap_or_default();
                plain(if body["StartRequests"][0]["EventId"].is_string() { 200 } else { 400 }, "")
            }
            _ if method != Method::GET => plain(405, ""),
            Flavor::Gce if path == UPCOMING && !self.pages.contains_key(path) => {
                plain(503, r#"{"error": "no notifications have been received yet, try again later"}"#)
            }
            _ => self.pages.get(path).map_or(plain(404, "Not Found"), |page| plain(200, page)),
        }
    }

    fn issue_token(&mut self, life: Option<&str>) -> Response<String> {
        let Some(life @ 1..=21_600) = life.and_then(|life| life.parse().ok()) else { return plain(400, "") };
        let (life, token) =
            (self.token_life.min(Duration::from_secs(life)), format!("lab-token-{}", self.visits.len()));
        let mut response = plain(200, &token);
        response.headers_mut().insert(LIFE_HEADER, life.as_secs().into());
        self.tokens.insert(token, Instant::now() + life);
        response
    }
}

fn plain(status: u16, body: &str) -> Response<String> {
    let mut response = Response::new(body.to_owned());
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
    response
}

/// A [`Service`] on loopback.
pub struct Metadata {
    service: Arc<Mutex<Service>>,
    server: Server,
}

impl Metadata {
    /// Listens on a free loopback port, with no notice pending.
    pub fn start(flavor: Flavor, machine: &Machine) -> Result<Self> {
        let service = Arc::new(Mutex::new(Service::new(flavor, machine)));
        let shared = service.clone();
        let server = Server::start(move |request| {
            let request = request.map(|body| String::from_utf8_lossy(&body).into_owned());
            let answer = lock(&shared).answer(&request, Timestamp::now());
            async move {
                let Some((head, body)) = answer.map(Response::into_parts) else {
                    return std::future::pending().await;
                };
                let mut response = reply(head.status.as_u16(), "text/plain", body);
                response.headers_mut().extend(head.headers);
                Ok(response)
            }
        })?;
        Ok(Self { service, server })
    }

    /// The address to give an agent in place of the cloud's own.
    pub fn url(&self) -> String {
        self.server.url()
    }

    /// Locks the service, to read it or to switch its faults.
    pub fn service(&self) -> std::sync::MutexGuard<'_, Service> {
        lock(&self.service)
    }

    /// Serves `body` at `path` from now on.
    pub fn show(&self, path: &str, body: impl Into<String>) {
        self.service().pages.insert(path.to_owned(), body.into());
    }

    /// The requests so far for which `wanted` holds, in order.
    pub fn visits(&self, wanted: impl Fn(&Visit) -> bool) -> Vec<Visit> {
        self.service().visits.iter().filter(|visit| wanted(visit)).cloned().collect()
    }
}

/// A body for [`SPOT`].
pub fn spot(action: &str, deadline: Timestamp) -> String {
    json!({"action": action, "time": format!("{deadline:.0}")}).to_string()
}

/// An entry of the list at [`MAINTENANCE`].
pub fn maintenance(id: &str, state: &str, not_before: Timestamp) -> Value {
    let not_before = not_before.strftime("%-d %b %Y %H:%M:%S GMT").to_string();
    json!({"EventId": id, "Code": "system-reboot", "State": state, "NotBefore": not_before})
}

/// An entry for [`azure_events`].
pub fn azure_event(id: &str, kind: &str, machines: &[&str], not_before: Timestamp) -> Value {
    json!({
        "EventId": id,
        "EventType": kind,
        "EventStatus": "Scheduled",
        "ResourceType": "VirtualMachine",
        "Resources": machines,
        "NotBefore": not_before.strftime("%a, %d %b %Y %H:%M:%S GMT").to_string(),
    })
}

/// A body for [`SCHEDULED_EVENTS`].
pub fn azure_events(events: &[Value]) -> String {
    json!({"DocumentIncarnation": 1, "Events": events}).to_string()
}
