//! The cluster on which one contender meets the storm, and how it is measured there.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Result, ensure};
use davit_lab::{
    Api, Change, Cloud, Cluster, ClusterOptions, KubeletOptions, Kubelets, Machine, Workload, eventually,
    follow, notice,
    object::{is_cordoned, is_serving, items, name},
    sqs::Quirks,
    within,
};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout_at};

/// The length of a spot notice. What is not done by then does not count.
pub const LIMIT: Duration = Duration::from_secs(120);
/// The namespace of each contender's service account.
pub const CONTENDER: &str = "contender";

/// How large a cluster the storm hits.
#[derive(Clone, Copy, clap::Args)]
pub struct Size {
    #[arg(long, value_name = "N", default_value_t = 1000)]
    pub nodes: usize,
    #[arg(long, value_name = "N", default_value_t = 5)]
    pub pods_per_node: usize,
}

impl Size {
    pub fn pods(self) -> usize {
        self.nodes * self.pods_per_node
    }
}

/// An API server full of nodes and running pods, which one contender has to itself.
pub struct Field {
    pub cluster: Cluster,
    pub cloud: Cloud,
    pub api: Api,
    pub machines: Vec<Machine>,
    pub pods: Vec<Value>,
}

/// When each node or pod was dealt with, counted from the notices.
pub type Times = Vec<Duration>;

/// What was measured of one contender.
pub struct Figures {
    pub fenced: Times,
    pub evicted: Times,
    pub finished: bool,
    pub calls: BTreeMap<String, usize>,
    pub peak_memory_kib: Option<u64>,
}

impl Field {
    pub async fn prepare(size: Size) -> Result<Self> {
        let cluster = Cluster::start(ClusterOptions { controllers: false, audit: true }).await?;
        let (api, machines) = (cluster.api()?, Machine::pool("spot", size.nodes));
        let options =
            KubeletOptions { stop_time: Duration::from_secs(1), heartbeat: None, ..Default::default() };
        Kubelets::spawn(&api, options).boot(&machines).await?;
        let pod =
            |n: usize| Workload::new("default", &format!("pod-{n}")).on(&machines[n % size.nodes].name).pod();
        let wanted: Vec<Value> = (0..size.pods()).map(pod).collect();
        let pods = stream::iter(&wanted).map(|pod| api.create(pod)).buffered(16).try_collect().await?;
        within(Duration::from_secs(600), "the pods to run", || async {
            sleep(Duration::from_secs(1)).await;
            ensure!(api.list("/api/v1/pods").await?.iter().all(is_serving), "some are Pending");
            Ok(())
        })
        .await?;
        let cloud = Cloud::start(0, Quirks::default())?;
        cloud.launch(&machines);
        Ok(Self { cluster, cloud, api, machines, pods })
    }

    /// Waits until a controller has begun to poll the queue.
    pub async fn await_receiver(&self) -> Result<()> {
        eventually("a first ReceiveMessage", || async {
            ensure!(self.cloud.calls().contains_key("ReceiveMessage"), "there has been none");
            Ok(())
        })
        .await
    }

    pub fn send_notices(&self) {
        let now = Timestamp::now();
        self.cloud.send(self.machines.iter().map(|machine| notice::spot(&machine.instance_id, now)));
    }

    /// Runs `work` until it ends or the notice does. Fences are timed by a watch, the rest by the
    /// API server's audit log.
    pub async fn measure(&self, work: impl Future<Output = Result<()>>) -> Result<Figures> {
        let mut nodes = follow(&self.api, "/api/v1/nodes");
        nodes.next().await;
        // This pause lets the watch open and the set-up's load pass.
        let _ = tokio::time::timeout(Duration::from_secs(3), nodes.next()).await;

        let (start, deadline) = (Timestamp::now(), Instant::now() + LIMIT);
        let mut fenced = Vec::new();
        let fence = |node: &Value| is_cordoned(node) && !items(&node["spec"]["taints"]).is_empty();
        let fences = each_node(self.machines.len(), nodes, fence, || fenced.push(Timestamp::now()));
        let work = async { (timeout_at(deadline, work).await, Timestamp::now()) };
        // A contender that has ended has sent its last fence; the watch may lag a little.
        let (outcome, end) = {
            tokio::pin!(fences, work);
            tokio::select! {
                () = &mut fences => work.await,
                ended = &mut work => {
                    let _ = tokio::time::timeout(Duration::from_secs(2), fences).await;
                    ended
                }
            }
        };
        let finished = outcome.ok().transpose()?.is_some();

        // A call is logged after it is answered.
        sleep(Duration::from_secs(1)).await;
        let (mut calls, mut evictions) = (BTreeMap::new(), BTreeMap::new());
        let own = format!("system:serviceaccount:{CONTENDER}:");
        for entry in self.cluster.audit()? {
            if !entry.user.starts_with(&own) || !(start..=end).contains(&entry.received_at) {
                continue;
            }
            *calls.entry(format!("{} {}", entry.verb, entry.resource)).or_default() += 1;
            if entry.resource == "pods/eviction" && (200..300).contains(&entry.code) {
                evictions.entry(entry.name).or_insert(entry.answered_at);
            }
        }
        let since_start = |time: Timestamp| time.duration_since(start).unsigned_abs();
        Ok(Figures {
            fenced: fenced.into_iter().map(since_start).filter(|time| *time <= LIMIT).collect(),
            evicted: evictions.into_values().map(since_start).collect(),
            finished,
            calls,
            peak_memory_kib: None,
        })
    }
}

/// Calls `reached` when an object first passes `test`, and returns once there is one for each node.
pub async fn each_node(
    nodes: usize,
    mut changes: impl Stream<Item = Change> + Unpin,
    test: impl Fn(&Value) -> bool,
    mut reached: impl FnMut(),
) {
    let mut seen = BTreeSet::new();
    while seen.len() < nodes {
        let objects = match changes.next().await {
            Some(Change::Listed(objects)) => objects,
            Some(Change::Applied(object)) => vec![object],
            Some(Change::Deleted(_)) | None => Vec::new(),
        };
        for object in objects.iter().filter(|object| test(object)) {
            if seen.insert(name(object).to_owned()) {
                reached();
            }
        }
    }
}
