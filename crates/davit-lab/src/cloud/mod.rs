//! The AWS stand-in on a loopback port: one SQS queue, Auto Scaling and EC2.
//!
//! The stand-in checks no signatures. Tests compare its answers with moto's and with botocore's models, but nothing
//! here has been compared with AWS itself. The simulator runs the state machines in this folder too, so a change in
//! their answers changes the trace of every seed.

pub mod fleet;
pub mod group;
pub mod metadata;
pub mod notice;
mod query;
pub mod sqs;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, OnceLock},
    time::Duration,
};

use anyhow::{Result, ensure};
use bytes::Bytes;
use http::{Request, Response};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::{sync::Notify, time::Instant};

use crate::{
    Api, Kubelets, Machine,
    fleet::Fleet,
    group::Group,
    lock,
    serve::{Body, Server, fetch, reply},
    sqs::{Error, Outage, Queue, Quirks, wire},
};

const QUEUE_PATH: &str = "/123456789012/notices";

/// The running stand-in, which stops when dropped.
pub struct Cloud {
    state: Arc<State>,
    server: Server,
}

struct State {
    queue: Mutex<Queue>,
    sent: Notify,
    /// Each open SQS call holds a clone of this, so its count of references tells how many there are.
    open: Arc<()>,
    fleet: Mutex<Fleet>,
    calls: Mutex<BTreeMap<String, usize>>,
    /// The calls and their answers, which are kept only once a test has asked for them.
    exchanges: Mutex<Option<Vec<Value>>>,
    relay: OnceLock<String>,
}

impl Cloud {
    /// The one region that the lab's machines and notices are in.
    pub const REGION: &str = "eu-west-1";

    /// Listens on a free loopback port with an empty queue. `seed` decides when the quirks strike.
    pub fn start(seed: u64, quirks: Quirks) -> Result<Self> {
        let state = Arc::new(State {
            queue: Mutex::new(Queue::new(seed, quirks)),
            sent: Notify::new(),
            open: Arc::default(),
            fleet: Mutex::default(),
            calls: Mutex::default(),
            exchanges: Mutex::default(),
            relay: OnceLock::new(),
        });
        let served = state.clone();
        let server = Server::start(move |request| answer(served.clone(), request))?;
        Ok(Self { state, server })
    }

    /// The address to give davit in place of every AWS service's.
    pub fn endpoint(&self) -> String {
        self.server.url()
    }

    /// The URL of the one queue. Any other is answered as missing.
    pub fn queue_url(&self) -> String {
        self.endpoint() + QUEUE_PATH
    }

    /// Puts the messages on the queue at one instant.
    pub fn send(&self, bodies: impl IntoIterator<Item = String>) {
        let (mut queue, now) = (self.queue(), Timestamp::now());
        for body in bodies {
            queue.send(now, body);
        }
        self.state.sent.notify_waiters();
    }

    /// The queue itself, to look at it or to switch its faults.
    pub fn queue(&self) -> MutexGuard<'_, Queue> {
        lock(&self.state.queue)
    }

    /// Makes the machines known to `DescribeInstances`.
    pub fn launch(&self, machines: &[Machine]) {
        self.fleet().machines.extend_from_slice(machines);
    }

    /// Puts machines that run already in the group, which keeps to its size for as long as the runtime lasts.
    pub fn start_group(&self, machines: &[Machine], api: &Api, kubelets: &Kubelets) {
        self.fleet().group = Some(Group::of(machines));
        let state = self.state.clone();
        tokio::spawn(group::run(api.clone(), kubelets.clone(), Duration::from_millis(250), move |nodes| {
            lock(&state.fleet)
                .group
                .iter_mut()
                .flat_map(|group| group.advance(nodes, Timestamp::now()))
                .collect()
        }));
    }

    /// From now on moto answers for Auto Scaling and EC2, except about instance refreshes, which it lacks.
    pub fn relay_to(&self, moto: &str) {
        self.state.relay.get_or_init(|| moto.to_owned());
    }

    /// Hooks, tags and scheduled events, to look at them or to change them.
    pub fn fleet(&self) -> MutexGuard<'_, Fleet> {
        lock(&self.state.fleet)
    }

    /// How many receives are waiting for a message now.
    pub fn open_polls(&self) -> usize {
        Arc::strong_count(&self.state.open) - 1
    }

    /// The calls since this was last asked: an SQS `operation` and its `input`, or a `form` and its `answer`.
    pub fn take_exchanges(&self) -> Vec<Value> {
        lock(&self.state.exchanges).replace(Vec::new()).unwrap_or_default()
    }

    /// How often each operation has been called.
    pub fn calls(&self) -> BTreeMap<String, usize> {
        lock(&self.state.calls).clone()
    }
}

async fn answer(state: Arc<State>, request: Request<Bytes>) -> Result<Response<Body>> {
    let count = |operation: &str| *lock(&state.calls).entry(operation.to_owned()).or_default() += 1;
    let target = request.headers().get("x-amz-target").and_then(|value| value.to_str().ok());
    if let Some(operation) = target.and_then(|target| target.strip_prefix("AmazonSQS.")) {
        count(operation);
        if let Some(exchanges) = &mut *lock(&state.exchanges) {
            exchanges.push(
                json!({"operation": operation, "input": serde_json::from_slice::<Value>(request.body())?}),
            );
        }
        ensure!(lock(&state.queue).outage != Some(Outage::Unreachable), "the connection is closed");
        return Ok(wire::respond(call_sqs(&state, operation, request.body()).await));
    }
    let form: BTreeMap<_, _> = form_urlencoded::parse(request.body()).into_owned().collect();
    count(form.get("Action").map_or("", String::as_str));
    if let Some(moto) = state.relay.get() {
        if form.get("Action").is_some_and(|action| action == "DescribeInstanceRefreshes") {
            return Ok(reply(200, "text/xml", "<DescribeInstanceRefreshesResponse/>".into()));
        }
        let mut relayed = request.map(|body| String::from_utf8_lossy(&body).into_owned());
        *relayed.uri_mut() = moto.parse()?;
        relayed.headers_mut().remove("host");
        let answer = fetch(relayed).await?;
        return Ok(reply(answer.status().as_u16(), "text/xml", answer.into_body()));
    }
    let (status, xml) = lock(&state.fleet).answer(&form, Timestamp::now());
    if let Some(exchanges) = &mut *lock(&state.exchanges) {
        exchanges.push(json!({"form": form, "answer": (status == 200).then_some(&xml)}));
    }
    Ok(reply(status, "text/xml", xml))
}

async fn call_sqs(state: &State, operation: &str, body: &[u8]) -> Result<Value, Error> {
    let input: Value = serde_json::from_slice(body).map_err(|_| Error::InvalidParameterValue)?;
    if !input["QueueUrl"].as_str().is_some_and(|url| url.ends_with(QUEUE_PATH)) {
        return Err(Error::QueueDoesNotExist);
    }
    let _open = state.open.clone();
    let give_up = Instant::now() + wire::wait_time(&input)?;
    loop {
        let sent = state.sent.notified();
        {
            let (mut queue, now) = (lock(&state.queue), Timestamp::now());
            let visible = queue.next_visible_at().is_some_and(|at| at <= now);
            if visible || queue.outage.is_some() || Instant::now() >= give_up {
                return wire::call(&mut queue, now, operation, &input);
            }
        }
        // Nothing announces a visibility timeout or an outage, so look again soon.
        let _ = tokio::time::timeout(Duration::from_millis(100), sent).await;
    }
}
