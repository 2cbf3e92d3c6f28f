//! The in-memory server over HTTP and on the real clock, holding a large cluster that never stands still.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use davit_lab::{
    Machine, large,
    serve::{self, Body},
};
use http::{Request, Response};
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::{
    sync::Notify,
    time::{Instant, interval, timeout_at},
};

use crate::server::{Call, Kind, Refusal, Server, Verb, WatchLines, stamp, text};

const LEASE_PERIOD: Duration = Duration::from_secs(10);
/// A kubelet posts its status every five minutes.
const LEASES_PER_STATUS: usize = 30;

pub struct Host {
    state: Mutex<State>,
    changed: [Arc<Notify>; Kind::ALL.len()],
}

pub struct State {
    pub server: Server,
    /// davit's writes, by the kind's plural.
    pub writes: BTreeMap<&'static str, usize>,
    pub fenced_at: BTreeMap<String, Instant>,
    /// How many lists of pods have begun and ended, and the bytes of the last.
    pub pod_lists: (usize, usize),
    pub pod_bytes: usize,
    /// A watch is told that its history is gone once this changes.
    expiries: usize,
}

impl Host {
    pub fn of(machines: &[Machine]) -> Arc<Self> {
        let (mut server, now) = (Server::new(usize::MAX), Timestamp::now());
        let mut insert = |object: Value| {
            let Some(kind) = Kind::ALL.into_iter().find(|kind| object["kind"] == kind.shape().name) else {
                return;
            };
            let [namespace, name] = ["namespace", "name"].map(|field| text(&object["metadata"][field]));
            let key = if namespace.is_empty() { name.to_owned() } else { format!("{namespace}/{name}") };
            server.insert(kind, &key, object, now);
        };
        machines
            .iter()
            .flat_map(|machine| [large::node(machine, now), large::lease(machine, now)])
            .for_each(&mut insert);
        for object in large::objects(machines) {
            if object["kind"] == "Pod" {
                insert(large::usage(&object));
            }
            insert(object);
        }
        // Or the first list would time this server, and not davit.
        Kind::ALL.into_iter().flat_map(|kind| server.store.all(kind)).for_each(|object| _ = object.json());
        let (writes, fenced_at) = Default::default();
        let state = State { server, writes, fenced_at, pod_lists: (0, 0), pod_bytes: 0, expiries: 0 };
        Arc::new(Self { state: Mutex::new(state), changed: Default::default() })
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn serve(self: &Arc<Self>) -> Result<serve::Server> {
        let host = self.clone();
        serve::Server::start(move |request| std::future::ready(host.answer(request)))
    }

    fn change<T>(&self, change: impl FnOnce(&mut Server) -> T) -> T {
        let server = &mut self.lock().server;
        let (revision, result) = (server.store.revision(), change(server));
        for change in server.store.changes_after(revision) {
            self.changed[change.object.kind as usize].notify_waiters();
        }
        result
    }

    pub fn expire_watches(&self) {
        self.lock().expiries += 1;
        self.changed.iter().for_each(|watchers| watchers.notify_waiters());
    }

    /// The cloud takes the machine, and its pods are collected.
    pub fn remove(&self, machine: &Machine) {
        self.change(|server| {
            let pods = server.store.pods_on(&machine.name).map(|pod| (Kind::Pod, pod.key.clone()));
            for (kind, key) in pods.chain([(Kind::Node, machine.name.clone())]).collect::<Vec<_>>() {
                server.answer(
                    &Call::new(Verb::Delete, kind, &key, json!({"gracePeriodSeconds": 0})),
                    Timestamp::now(),
                );
            }
        });
    }

    pub async fn keep_heartbeats(self: Arc<Self>, machines: Vec<Machine>) {
        let mut ticks = interval(LEASE_PERIOD / machines.len() as u32);
        for (count, Machine { name, .. }) in machines.iter().cycle().enumerate() {
            ticks.tick().await;
            let now = Timestamp::now();
            self.change(|server| {
                server.edit(Kind::Lease, &format!("kube-node-lease/{name}"), now, |lease| {
                    lease["spec"]["renewTime"] = format!("{now:.6}").into()
                });
                if count % LEASES_PER_STATUS == 0 {
                    server.edit(Kind::Node, name, now, |node| {
                        node["status"]["conditions"][3]["lastHeartbeatTime"] = stamp(now)
                    });
                }
            });
        }
    }

    /// Random pods lose their readiness and get it back.
    pub async fn keep_pods_changing(self: Arc<Self>, per_second: u32) {
        let keys: Vec<_> = self.lock().server.store.all(Kind::Pod).map(|pod| pod.key.clone()).collect();
        let (mut ticks, mut rng) =
            (interval(Duration::from_secs(1) / per_second), fastrand::Rng::with_seed(0));
        while let Some(key) = rng.choice(&keys) {
            for conditions in ["@unready", "@ready"] {
                ticks.tick().await;
                self.change(|server| {
                    server.edit(Kind::Pod, key, Timestamp::now(), |pod| {
                        pod["status"]["conditions"] = conditions.into()
                    })
                });
            }
        }
    }

    fn answer(self: &Arc<Self>, request: Request<Bytes>) -> Result<Response<Body>> {
        let (head, body) = request.into_parts();
        if head.uri.path() == "/api/v1" || head.uri.path().starts_with("/apis/authorization.k8s.io/") {
            return Ok(serve::reply(
                200,
                "application/json",
                json!({"status": {"allowed": true}}).to_string(),
            ));
        }
        let call = Call::parse(&head, &body).map_err(|refusal| anyhow!(refusal.message))?;
        if call.verb == Verb::Watch {
            return Ok(Response::new(
                self.clone().watch(call).context("a watch needs a version and a length")?,
            ));
        }
        let reply = self.change(|server| server.answer(&call, Timestamp::now()));
        let (body, state) = (large::expand(&reply.body), &mut *self.lock());
        if call.is_write() {
            *state.writes.entry(call.kind.shape().plural).or_default() += 1;
        }
        if call.body["spec"]["unschedulable"] == true && reply.code == 200 {
            state.fenced_at.insert(call.key.clone(), Instant::now());
        }
        if (call.kind, call.verb) == (Kind::Pod, Verb::List) && !call.query.selects() {
            let is_first = call.query.continue_token.is_none();
            let is_last = !String::from_utf8_lossy(&body[..body.len().min(100)]).contains("continue");
            state.pod_lists =
                (state.pod_lists.0 + usize::from(is_first), state.pod_lists.1 + usize::from(is_last));
            state.pod_bytes = body.len() + if is_first { 0 } else { state.pod_bytes };
        }
        Ok(Response::builder()
            .status(reply.code)
            .body(Full::from(body).map_err(|never| match never {}).boxed_unsync())?)
    }

    fn watch(self: Arc<Self>, call: Call) -> Option<Body> {
        let (cursor, until) =
            (call.query.revision?, Instant::now() + Duration::from_secs(call.query.timeout_seconds?));
        let expiries = self.lock().expiries;
        let frames = futures::stream::unfold(Some((self, call, cursor)), move |watch| async move {
            let ((host, call, mut cursor), mut lines) = (watch?, WatchLines::default());
            let mut is_over = false;
            while lines.0.is_empty() {
                let changed = host.changed[call.kind as usize].clone().notified_owned();
                {
                    let state = host.lock();
                    state
                        .server
                        .store
                        .changes_after(cursor)
                        .iter()
                        .for_each(|change| lines.change(&call, change));
                    cursor = state.server.store.revision();
                    is_over = state.expiries != expiries || Instant::now() >= until;
                    match is_over {
                        true if state.expiries != expiries => lines.error(&Refusal::expired()),
                        true => lines.bookmark(&call, cursor),
                        false => {}
                    }
                }
                if lines.0.is_empty() {
                    let _ = timeout_at(until, changed).await;
                }
            }
            Some((
                Ok(Frame::data(large::expand(&lines.0).into())),
                (!is_over).then_some((host, call, cursor)),
            ))
        });
        Some(StreamBody::new(frames).boxed_unsync())
    }
}
