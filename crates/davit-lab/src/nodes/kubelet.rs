//! The kubelets of many machines, with no containers behind them.
//!
//! [`Kubelets::run`] spawns nothing, draws no random number, and takes wall time from its
//! [`Clock`] and delays from `tokio::time`, so it is deterministic on a paused runtime.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result};
use futures::{FutureExt, StreamExt, TryStreamExt, future, stream};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};

use crate::{
    Api, Change, Machine, follow, lock,
    resize::{self, Report},
    status_code,
};

/// A pod annotation that overrides [`KubeletOptions::stop_time`], in seconds.
pub(crate) const STOP_SECONDS: &str = "lab.davit.dev/stop-seconds";
const CALLS_IN_FLIGHT: usize = 16;
const CALL_LIMIT: Duration = Duration::from_secs(20);
const RETRY: Duration = Duration::from_secs(1);

/// Tells the wall time, which may be simulated.
pub type Clock = Arc<dyn Fn() -> Timestamp + Send + Sync>;

/// How long the kubelets take. By default pods start and stop at once, and Leases are renewed every 10 s.
#[derive(Clone, Debug)]
pub struct KubeletOptions {
    /// From a pod's binding until it is Ready. A resize takes half as long.
    pub start_time: Duration,
    /// From SIGTERM until the pod exits, unless its grace ends first.
    pub stop_time: Duration,
    /// How often each node's Lease is renewed. Only a controller manager needs that.
    pub heartbeat: Option<Duration>,
}

impl Default for KubeletOptions {
    fn default() -> Self {
        Self {
            start_time: Duration::ZERO,
            stop_time: Duration::ZERO,
            heartbeat: Some(Duration::from_secs(10)),
        }
    }
}

/// A pod as it was when its containers got SIGTERM.
#[derive(Clone, Debug)]
pub struct Termination {
    /// When the kubelet began to stop the pod.
    pub at: Timestamp,
    /// The pod at that moment, with whatever davit had written on it.
    pub pod: Value,
}

/// A handle on the kubelets; clones share their machines. Pods start and stop only while [`Self::run`] is polled.
#[derive(Clone)]
pub struct Kubelets {
    api: Api,
    clock: Clock,
    options: KubeletOptions,
    calls: Arc<Semaphore>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    hosts: BTreeMap<String, Host>,
    /// The step that each pod, by UID, was last given.
    steps: BTreeMap<String, Step>,
    terminations: Vec<Termination>,
    /// The node of each pod that asks for CPU, by UID, and the millicores that it has been given.
    allocations: BTreeMap<String, (String, u64)>,
    has_bad_image: Option<Box<ImageTest>>,
}

/// Whether a machine, by its name and how often it has booted, runs an image on which pods crash.
type ImageTest = dyn Fn(&str, u32) -> bool + Send;

#[derive(Default)]
struct Host {
    on: bool,
    boots: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Start,
    /// Resize the pod to the spec of this generation.
    Resize(u64),
    Stop,
}

impl Kubelets {
    /// The reason of the Ready condition of a pod that crashes on a bad image.
    pub const CRASH_REASON: &str = "ContainersNotReady";

    /// Kubelets with no machines yet. The caller must poll [`Self::run`].
    pub fn new(client: kube::Client, clock: Clock, options: KubeletOptions) -> Self {
        Self {
            api: Api::new(client),
            clock,
            options,
            calls: Arc::new(Semaphore::new(CALLS_IN_FLIGHT)),
            state: Arc::default(),
        }
    }

    /// Kubelets on the real clock, running in a task that lasts as long as the runtime.
    pub fn spawn(api: &Api, options: KubeletOptions) -> Self {
        let kubelets = Self::new(api.client.clone(), Arc::new(Timestamp::now), options);
        tokio::spawn(kubelets.clone().run());
        kubelets
    }

    /// Boots the machines. Each registers a Ready Node, or gives its Node a new boot id.
    pub async fn boot(&self, machines: &[Machine]) -> Result<()> {
        let boots: Vec<_> = machines.iter().map(|machine| self.boot_one(machine)).collect();
        stream::iter(boots).buffered(CALLS_IN_FLIGHT).try_collect().await
    }

    /// Silences a machine: no heartbeat, and its pods neither start nor finish. Its Node stays.
    pub fn power_off(&self, name: &str) {
        lock(&self.state).hosts.entry(name.to_owned()).or_default().on = false;
    }

    /// Powers the machine off for good, and deletes its Node if that is still there.
    pub async fn remove(&self, machine: &Machine) -> Result<()> {
        self.power_off(&machine.name);
        match self.api.delete(&machine.node_path()).await {
            Err(error) if status_code(&error) != Some(404) => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// From now on, each pod that starts on a machine for which this holds keeps crashing. It is given the machine's
    /// name, and how often that has booted.
    pub fn crash_pods_where(&self, has_bad_image: impl Fn(&str, u32) -> bool + Send + 'static) {
        lock(&self.state).has_bad_image = Some(Box::new(has_bad_image));
    }

    /// Whether a pod that started on the machine now would keep crashing.
    pub fn has_bad_image(&self, name: &str) -> bool {
        let State { hosts, has_bad_image, .. } = &*lock(&self.state);
        has_bad_image.as_ref().zip(hosts.get(name)).is_some_and(|(test, host)| test(name, host.boots))
    }

    /// Every SIGTERM so far, in order.
    pub fn terminations(&self) -> Vec<Termination> {
        lock(&self.state).terminations.clone()
    }

    /// Starts, resizes and stops pods, and renews Leases. It never returns; drop it to stop.
    pub async fn run(self) {
        let pods = follow(&self.api, "/api/v1/pods")
            .flat_map(|change| stream::iter(self.new_steps(change)))
            .for_each_concurrent(None, |(step, pod)| self.take(step, pod));
        future::join(pods.boxed(), self.heartbeats()).await;
    }

    async fn boot_one(&self, machine: &Machine) -> Result<()> {
        let boot = {
            let mut state = lock(&self.state);
            let host = state.hosts.entry(machine.name.clone()).or_default();
            *host = Host { on: true, boots: host.boots + 1 };
            host.boots
        };
        let now = (self.clock)();
        let registered = match self.api.create(&machine.node(boot, now)).await {
            Err(error) if status_code(&error) == Some(409) => {
                let patch = json!({"status": machine.status(boot, now)});
                self.api.merge_by_key(&format!("{}/status", machine.node_path()), &patch).await
            }
            other => other,
        };
        registered.map(drop).with_context(|| format!("registering node {}", machine.name))
    }

    fn new_steps(&self, change: Change) -> Vec<(Step, Value)> {
        let State { steps, allocations, .. } = &mut *lock(&self.state);
        let pods = match change {
            Change::Applied(pod) => vec![pod],
            Change::Deleted(pod) => {
                steps.remove(uid(&pod));
                allocations.remove(uid(&pod));
                Vec::new()
            }
            Change::Listed(pods) => {
                let before = std::mem::take(steps);
                let kept = pods.iter().filter_map(|pod| before.get_key_value(uid(pod)));
                steps.extend(kept.map(|(uid, step)| (uid.clone(), *step)));
                pods
            }
        };
        pods.into_iter()
            .filter_map(|pod| Some((next_step(&pod)?, pod)))
            .filter(|(step, pod)| steps.insert(uid(pod).to_owned(), *step) != Some(*step))
            .collect()
    }

    async fn take(&self, step: Step, pod: Value) {
        if !self.await_power(step, &pod).await {
            return;
        }
        if step == Step::Stop {
            let termination = Termination { at: (self.clock)(), pod: pod.clone() };
            lock(&self.state).terminations.push(termination);
        }
        if step != Step::Stop && !self.await_room(step, &pod).await {
            return;
        }
        sleep(self.time_for(step, &pod)).await;
        self.deliver(step, &pod, Report::Applied).await
    }

    /// Returns once the pod has its room, or `false` if it is not to have it. Only a resize is ever refused.
    async fn await_room(&self, step: Step, pod: &Value) -> bool {
        let (node, wanted, mut is_told) = (text(&pod["spec"]["nodeName"]), resize::requested(pod), false);
        if step != Step::Start && wanted > resize::NODE_CORES * 1000 && wanted != resize::actual(pod) {
            self.deliver(step, pod, Report::Pending("Infeasible")).await;
            return false;
        }
        while !self.allocate(pod, node, wanted, step == Step::Start) {
            if !is_told {
                is_told = true;
                self.deliver(step, pod, Report::Pending("Deferred")).await;
            }
            sleep(RETRY).await;
            if !self.await_power(step, pod).await {
                return false;
            }
        }
        let fails =
            pod["metadata"]["annotations"][resize::ERROR].is_string() && wanted != resize::actual(pod);
        if step != Step::Start {
            self.deliver(step, pod, Report::Admitted).await;
        }
        step == Step::Start || !fails
    }

    fn allocate(&self, pod: &Value, node: &str, wanted: u64, is_forced: bool) -> bool {
        let allocations = &mut lock(&self.state).allocations;
        let own = allocations.get(uid(pod)).map_or(resize::actual(pod), |(_, own)| *own);
        let others = allocations.iter().filter(|(other, (host, _))| host == node && *other != uid(pod));
        let fits = is_forced
            || wanted <= own
            || others.map(|(_, (_, cpu))| cpu).sum::<u64>() + wanted <= resize::NODE_CORES * 1000;
        if fits && wanted > 0 {
            allocations.insert(uid(pod).into(), (node.into(), wanted));
        }
        fits
    }

    async fn deliver(&self, step: Step, pod: &Value, report: Report) {
        while self.await_power(step, pod).await {
            let permit = self.calls.acquire().await;
            match timeout(CALL_LIMIT, self.report(step, pod, report)).await {
                Ok(Ok(_)) => return,
                // The pod is gone, or its name has passed to another.
                Ok(Err(error)) if matches!(status_code(&error), Some(404 | 422)) => return,
                _ => {}
            }
            // Other calls may go ahead while this one waits to try again.
            drop(permit);
            sleep(RETRY).await;
        }
    }

    /// Waits until the pod's machine is on. False if the step is no longer wanted.
    async fn await_power(&self, step: Step, pod: &Value) -> bool {
        loop {
            {
                let state = lock(&self.state);
                if state.steps.get(uid(pod)) != Some(&step) {
                    return false;
                }
                if state.hosts.get(text(&pod["spec"]["nodeName"])).is_some_and(|host| host.on) {
                    return true;
                }
            }
            sleep(RETRY).await;
        }
    }

    fn time_for(&self, step: Step, pod: &Value) -> Duration {
        if step != Step::Stop {
            return self.options.start_time / if step == Step::Start { 1 } else { 2 };
        }
        let own = text(&pod["metadata"]["annotations"][STOP_SECONDS]).parse();
        let grace = pod["metadata"]["deletionGracePeriodSeconds"].as_u64().unwrap_or_default();
        own.map_or(self.options.stop_time, Duration::from_secs).min(Duration::from_secs(grace))
    }

    async fn report(&self, step: Step, pod: &Value, report: Report) -> Result<Value, kube::Error> {
        let (namespace, name) = (text(&pod["metadata"]["namespace"]), text(&pod["metadata"]["name"]));
        let path = format!("/api/v1/namespaces/{namespace}/pods/{name}");
        if step == Step::Stop {
            let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid(pod)}});
            return self.api.delete_with(&path, &options).await;
        }
        let now = format!("{:.0}", (self.clock)());
        let mut status = resize::status(pod, report, &now);
        if step == Step::Start {
            status["conditions"] = json!([{"type": "Ready", "status": "True", "lastTransitionTime": now}]);
            status["phase"] = "Running".into();
            status["startTime"] = now.into();
            if self.has_bad_image(text(&pod["spec"]["nodeName"])) {
                status["conditions"][0]["status"] = "False".into();
                status["conditions"][0]["reason"] = Self::CRASH_REASON.into();
                let state = json!({"waiting": {"reason": "CrashLoopBackOff"}});
                let name = &pod["spec"]["containers"][0]["name"];
                status["containerStatuses"] = json!([{"name": name, "image": "", "imageID": "", "ready": false, "restartCount": 3, "state": state}]);
            }
        }
        let patch = json!({"metadata": {"uid": uid(pod)}, "status": status});
        self.api.merge_by_key(&format!("{path}/status"), &patch).await
    }

    /// The half of [`Self::run`] that renews Leases.
    pub async fn heartbeats(&self) {
        let Some(period) = self.options.heartbeat else {
            return;
        };
        loop {
            let on: Vec<String> = {
                let hosts = &lock(&self.state).hosts;
                hosts.iter().filter(|(_, host)| host.on).map(|(name, _)| name.clone()).collect()
            };
            let renewals = async {
                for name in on {
                    // The next round is the retry.
                    let _ = timeout(CALL_LIMIT, self.renew_lease(&name)).await;
                }
            };
            future::join(renewals, sleep(period)).await;
        }
    }

    async fn renew_lease(&self, name: &str) -> Result<Value, kube::Error> {
        let lease = node_lease(name, (self.clock)());
        let path = format!("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{name}");
        match self.api.merge(&path, &lease).await {
            Err(error) if status_code(&error) == Some(404) => self.api.create(&lease).await,
            other => other,
        }
    }
}

pub(crate) fn node_lease(name: &str, now: Timestamp) -> Value {
    json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": name, "namespace": "kube-node-lease"},
        "spec": {"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": format!("{now:.6}")},
    })
}

fn next_step(pod: &Value) -> Option<Step> {
    if text(&pod["spec"]["nodeName"]).is_empty() {
        None
    } else if pod["metadata"]["deletionTimestamp"].is_string() {
        Some(Step::Stop)
    } else if matches!(text(&pod["status"]["phase"]), "" | "Pending") {
        Some(Step::Start)
    } else {
        let (generation, observed) =
            (pod["metadata"]["generation"].as_u64()?, pod["status"]["observedGeneration"].as_u64()?);
        (observed < generation).then_some(Step::Resize(generation))
    }
}

fn uid(pod: &Value) -> &str {
    text(&pod["metadata"]["uid"])
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
