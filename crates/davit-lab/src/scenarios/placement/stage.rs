//! One control plane, on which made-up clusters are built, left to settle and removed, one after another.
//!
//! There are no kubelets. A pod takes its room once it is bound, so only the pods that leave are made Ready.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    app::{CAPPED, NAMESPACES},
    layout::{Dice, Layout, shared_objects},
};
use crate::{
    Api, Cluster, ClusterOptions, Mirror, PATIENCE, Process, eventually,
    object::{condition, is_terminating, name},
    status_code, tools,
};

const CONTROLLERS: &str =
    "deployment,replicaset,statefulset,daemonset,resourcequota,pvc-protection,pv-protection";
const POLL: Duration = Duration::from_millis(25);
/// After this long with no change, a quota's refusal or a nomination that has led nowhere is taken to be lasting.
const STILLNESS: Duration = Duration::from_secs(3);

/// How many pods each workload should have, by name.
pub type Wanted = BTreeMap<String, usize>;

/// The control plane.
pub struct Stage {
    pub api: Api,
    pub pods: Mirror,
    _components: [Process; 2],
    pub cluster: Cluster,
}

/// The pods of a cluster in which nothing more will happen.
pub struct Settled {
    pub pods: Vec<Value>,
    /// Why a quota refuses a pod, by workload.
    pub refused: BTreeMap<String, String>,
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn workload(object: &Value) -> &str {
    text(&object["metadata"]["labels"]["workload"])
}

pub fn uid(pod: &Value) -> &str {
    text(&pod["metadata"]["uid"])
}

pub fn node_of(pod: &Value) -> Option<&str> {
    pod["spec"]["nodeName"].as_str()
}

pub fn pod_path(pod: &Value) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", text(&pod["metadata"]["namespace"]), name(pod))
}

/// Why the scheduler has given up on the pod, if it has.
pub fn unschedulable(pod: &Value) -> Option<&str> {
    let scheduled = condition(pod, "PodScheduled")?;
    let is_preempting = !text(&pod["status"]["nominatedNodeName"]).is_empty();
    (scheduled["reason"] == "Unschedulable" && !is_preempting).then(|| text(&scheduled["message"]))
}

/// Takes it for success if the object has gone, or its name has passed to another.
pub fn unless_gone(result: Result<Value, kube::Error>) -> Result<()> {
    match result {
        Err(error) if !matches!(status_code(&error), Some(404 | 409)) => Err(error.into()),
        _ => Ok(()),
    }
}

impl Stage {
    pub async fn start() -> Result<Self> {
        let cluster = Cluster::start(ClusterOptions::default()).await?;
        let (api, rate) = (cluster.api()?, "--kube-api-qps=500 --kube-api-burst=1000");
        for object in shared_objects() {
            api.create(&object).await?;
        }
        for (namespace, _) in NAMESPACES {
            api.create_namespace(namespace).await?;
        }
        let components = [
            cluster
                .run_component(tools::CONTROLLER_MANAGER, &format!("{rate} --controllers={CONTROLLERS}"))
                .await?,
            cluster.run_component(tools::SCHEDULER, rate).await?,
        ];
        Ok(Self { pods: Mirror::start(&api, "/api/v1/pods").await, api, _components: components, cluster })
    }

    /// Makes the cluster, and has the scheduler place its pods.
    pub async fn build(&self, layout: &Layout, dice: &mut Dice) -> Result<(Wanted, Settled)> {
        let volumes = layout.apps.iter().flat_map(|app| &app.volumes);
        try_join_all(volumes.chain(&layout.csi_nodes).chain(&layout.nodes).map(|it| self.create(it))).await?;
        let mut wanted = Wanted::new();
        if let Some(agent) = layout.agent() {
            self.create(&agent.owner("DaemonSet")).await?;
            wanted.insert(agent.name, agent.replicas);
            self.settle(&wanted, &[]).await?;
        }
        for app in &layout.apps {
            self.create(&app.workload()).await?;
            wanted.insert(app.name.clone(), app.replicas);
        }
        let mut settled = self.settle(&wanted, &[]).await?;
        while !layout.features.backlog && settled.pods.iter().any(|pod| node_of(pod).is_none()) {
            self.scale_to_fit(layout, &settled.pods, &mut wanted).await?;
            settled = self.settle(&wanted, &[]).await?;
        }
        let settled = self.retry_pending(&wanted, settled).await?;
        for (path, change) in layout.apps.iter().filter_map(|app| Some((app.path(), app.change.as_ref()?))) {
            let generation = self.api.merge(&path, change).await?["metadata"]["generation"].take();
            eventually("a new template to be noticed", || async {
                ensure!(self.api.get(&path).await?["status"]["observedGeneration"] == generation, "{path}");
                Ok(())
            })
            .await?;
        }
        if layout.features.surge {
            self.add_quota(dice).await?;
        }
        Ok((wanted, settled))
    }

    async fn create(&self, object: &Value) -> Result<()> {
        self.api.create(object).await.with_context(|| format!("creating {object}"))?;
        if object["kind"] == "PersistentVolumeClaim" {
            let namespace = text(&object["metadata"]["namespace"]);
            let path =
                format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims/{}/status", name(object));
            self.api.merge(&path, &json!({"status": {"phase": "Bound"}})).await?;
        }
        Ok(())
    }

    async fn scale_to_fit(&self, layout: &Layout, pods: &[Value], wanted: &mut Wanted) -> Result<()> {
        for app in &layout.apps {
            let bound = || pods.iter().filter(|pod| workload(pod) == app.name && node_of(pod).is_some());
            let is_bound =
                |ordinal: &usize| bound().any(|pod| name(pod) == format!("{}-{ordinal}", app.name));
            // A StatefulSet gives up its last pods, and a Deployment those that have no node.
            let replicas = if app.is_stateful { (0..).take_while(is_bound).count() } else { bound().count() };
            if wanted.insert(app.name.clone(), replicas) != Some(replicas) {
                self.api.merge(&app.path(), &json!({"spec": {"replicas": replicas}})).await?;
            }
        }
        Ok(())
    }

    /// Gives a namespace a quota that is used up, or nearly so.
    async fn add_quota(&self, dice: &mut Dice) -> Result<()> {
        let (resource, spare) = dice.pick(&[
            ("pods", 0),
            ("pods", 1000),
            ("pods", 5000),
            ("requests.cpu", 200),
            ("requests.cpu", 1500),
        ]);
        let (path, metadata) = (
            format!("/api/v1/namespaces/{CAPPED}/resourcequotas/cap"),
            json!({"name": "cap", "namespace": CAPPED}),
        );
        let counted = || {
            eventually("the quota to be counted", || async {
                let quota = self.api.get(&path).await?;
                ensure!(quota["status"]["hard"] == quota["spec"]["hard"], "it is not");
                let used = text(&quota["status"]["used"][resource]);
                Ok(used
                    .strip_suffix('m')
                    .map_or_else(|| format!("{used}000"), str::to_owned)
                    .parse::<u64>()?)
            })
        };
        let spec = json!({"hard": {resource: "999"}});
        self.create(
            &json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": spec}),
        )
        .await?;
        let hard = format!("{}m", counted().await? + spare);
        self.api.merge(&path, &json!({"spec": {"hard": {resource: hard}}})).await?;
        counted().await.map(drop)
    }

    /// Waits until `gone` have gone, and every wanted pod is bound, unschedulable or refused by a quota.
    pub async fn settle(&self, wanted: &Wanted, gone: &[&Value]) -> Result<Settled> {
        let (began, mut ended) = (Instant::now(), BTreeSet::new());
        let (mut last, mut changed_at) = (Vec::new(), began);
        loop {
            sleep(POLL).await;
            let pods = self.pods.objects();
            let is_ending = |pod: &&Value| is_terminating(pod) || !wanted.contains_key(workload(pod));
            if pods != last {
                (last, changed_at) = (pods.clone(), Instant::now());
            }
            let is_still = changed_at.elapsed() > STILLNESS;
            let is_undecided = |pod: &Value| node_of(pod).or(unschedulable(pod)).is_none();
            let is_stuck =
                |pod: &Value| is_still && is_undecided(pod) && condition(pod, "PodScheduled").is_some();
            let ending = pods
                .iter()
                .filter(|pod| is_ending(pod) || is_stuck(pod))
                .filter(|pod| ended.insert(uid(pod).to_owned()));
            try_join_all(ending.map(|pod| self.remove(pod))).await?;
            let is_busy = |pod: &&Value| {
                is_ending(pod) || gone.iter().any(|old| uid(old) == uid(pod)) || is_undecided(pod)
            };
            let busy: Vec<_> =
                pods.iter().filter(is_busy).map(|pod| format!("{} {}", name(pod), pod["status"])).collect();
            let count = |name: &str| pods.iter().filter(|pod| workload(pod) == name).count();
            let off: Vec<_> = wanted.keys().filter(|name| count(name) != wanted[*name]).collect();
            if busy.is_empty() && (off.is_empty() || is_still) {
                let refused = if off.is_empty() { BTreeMap::new() } else { self.refusals().await? };
                if off.iter().all(|name| refused.contains_key(*name)) {
                    return Ok(Settled { pods, refused });
                }
            }
            ensure!(began.elapsed() < PATIENCE, "the pods {busy:?} and the workloads {off:?} did not settle");
        }
    }

    /// Has every Pending pod made again, until that places none of them.
    ///
    /// The scheduler does not say when it has finished with a pod, and may take five minutes to try one again. A new
    /// pod is tried at once, and its message is about the cluster as it has ended up.
    pub async fn retry_pending(&self, wanted: &Wanted, mut settled: Settled) -> Result<Settled> {
        loop {
            let (bound, pending): (Vec<_>, Vec<_>) =
                settled.pods.iter().partition(|pod| node_of(pod).is_some());
            if pending.is_empty() {
                return Ok(settled);
            }
            try_join_all(pending.iter().map(|pod| self.remove(pod))).await?;
            let next = self.settle(wanted, &pending).await?;
            if next.pods.iter().filter(|pod| node_of(pod).is_some()).map(uid).eq(bound.into_iter().map(uid)) {
                return Ok(next);
            }
            settled = next;
        }
    }

    async fn remove(&self, pod: &Value) -> Result<()> {
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid(pod)}});
        unless_gone(self.api.delete_with(&pod_path(pod), &options).await)
    }

    async fn refusals(&self) -> Result<BTreeMap<String, String>> {
        let sets = self.api.list(&format!("/apis/apps/v1/namespaces/{CAPPED}/replicasets")).await?;
        let refusal = |set: &Value| {
            Some((workload(set).to_owned(), text(&condition(set, "ReplicaFailure")?["message"]).to_owned()))
        };
        Ok(sets.iter().filter_map(refusal).collect())
    }

    /// Removes the cluster.
    pub async fn clear(&self) -> Result<()> {
        let owners =
            ["deployments", "statefulsets", "daemonsets", "replicasets"].map(|it| ("apis/apps/v1", it));
        let others = ["resourcequotas", "pods", "persistentvolumeclaims"].map(|it| ("api/v1", it));
        let at_once = &json!({"gracePeriodSeconds": 0});
        // A controller may make one more object before it hears that the owner has gone.
        eventually("the cluster to be removed", || async {
            for (group, plural) in owners.into_iter().chain(others) {
                let paths =
                    NAMESPACES.map(|(namespace, _)| format!("/{group}/namespaces/{namespace}/{plural}"));
                try_join_all(paths.iter().map(|path| self.api.delete_with(path, at_once))).await?;
            }
            for path in ["/apis/apps/v1/replicasets", "/api/v1/pods"] {
                ensure!(self.api.list(path).await?.is_empty(), "{path} is not empty");
            }
            Ok(())
        })
        .await?;
        for path in ["/api/v1/nodes", "/apis/storage.k8s.io/v1/csinodes", "/api/v1/persistentvolumes"] {
            self.api.delete(path).await?;
        }
        Ok(())
    }
}
