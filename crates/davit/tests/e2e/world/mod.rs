//! One test's corner of a cluster: a node pool, a namespace, a queue and a proxy.
//!
//! Most tests share a control plane, on which each has a [`World`] of its own. Use [`World::alone`] for a test that
//! deletes Nodes or needs the CRDs absent. Wait with `eventually`, and leave speed to the benchmarks.

mod running;
mod wait;

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use davit_lab::{
    Api, Call, Cloud, Cluster, ClusterOptions, KubeletOptions, Kubelets, Launch, Machine, POLICIES, Proxy,
    RECORDS, Workload, eventually,
    guard::Guard,
    install_crds, install_health_rbac, install_rbac, install_resize_rbac, install_rollout_rbac, notice,
    object::{is_serving, name},
    sqs::Quirks,
};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tokio::sync::{OnceCell, RwLock, RwLockReadGuard};

pub use self::running::Running;

/// Ordinary tests share the machine. One that needs all of it takes this for writing.
pub static MACHINE: RwLock<()> = RwLock::const_new(());
static SHARED: OnceCell<Arc<Cluster>> = OnceCell::const_new();

/// The davit that cargo built for these tests.
pub fn binary() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_davit"))
}

/// A time that many seconds from now, cut to a whole second as the API server stores it.
pub fn in_seconds(seconds: i64) -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second()).unwrap() + SignedDuration::from_secs(seconds)
}

pub fn time(value: &Value) -> Timestamp {
    value.as_str().and_then(|text| text.parse().ok()).unwrap_or_else(|| panic!("{value} is no time"))
}

pub fn policy(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "davit.dev/v1alpha1", "kind": "DisruptionPolicy", "metadata": {"name": name}, "spec": spec})
}

/// Gives davit time to do something that it must not.
pub async fn linger() {
    tokio::time::sleep(Duration::from_secs(3)).await;
}

/// What a test's davit has the chart's permissions for.
#[derive(Clone, Copy, PartialEq)]
enum Job {
    Drains,
    Health(&'static str),
    Rollouts,
    Resizes,
}

async fn own_cluster() -> Result<Arc<Cluster>> {
    let cluster = Cluster::start(ClusterOptions { controllers: true, audit: false }).await?;
    install_crds(&cluster, binary()).await?;
    Ok(Arc::new(cluster))
}

async fn shared_cluster() -> Result<Arc<Cluster>> {
    SHARED.get_or_try_init(own_cluster).await.cloned()
}

/// A node pool, a namespace, a queue and a proxy. Methods name a node by its number in the pool.
pub struct World {
    /// Names the pool, the namespace and the hand-written records, so it must be unique.
    pub name: &'static str,
    pub nodes: Vec<Machine>,
    pub api: Api,
    pub cloud: Cloud,
    pub kubelets: Kubelets,
    /// Stands between the API server and every davit from [`Self::launch`].
    pub proxy: Proxy,
    pub cluster: Arc<Cluster>,
    token: String,
    _share: RwLockReadGuard<'static, ()>,
}

impl World {
    /// On the control plane that tests share. Other tests' davits see its objects, so it must not
    /// delete a Node that has a record: any of them would finish that record.
    pub async fn new(name: &'static str, nodes: usize) -> Result<Self> {
        let share = MACHINE.read().await;
        Self::on(shared_cluster().await?, name, nodes, Job::Drains, share).await
    }

    /// As [`Self::new`], for a davit with `--node-health=assist`.
    pub async fn assisted(name: &'static str, nodes: usize) -> Result<Self> {
        let share = MACHINE.read().await;
        Self::on(shared_cluster().await?, name, nodes, Job::Health("assist"), share).await
    }

    /// As [`Self::new`], for a davit with `--resize`.
    pub async fn resizing(name: &'static str, nodes: usize) -> Result<Self> {
        let share = MACHINE.read().await;
        Self::on(shared_cluster().await?, name, nodes, Job::Resizes, share).await
    }

    /// On an API server of its own with no controller manager, for a davit with `--node-health=replace`. Its kubelets
    /// renew every second.
    pub async fn unwatched(name: &'static str, nodes: usize) -> Result<Self> {
        let share = MACHINE.read().await;
        let cluster = Cluster::start(ClusterOptions::default()).await?;
        install_crds(&cluster, binary()).await?;
        Self::on(Arc::new(cluster), name, nodes, Job::Health("replace"), share).await
    }

    /// On a whole control plane of its own, for a command that acts on every node.
    pub async fn apart(name: &'static str, nodes: usize) -> Result<Self> {
        Self::on_own_control_plane(name, nodes, Job::Drains).await
    }

    /// As [`Self::apart`], for a davit with `--rollouts`.
    pub async fn rolling(name: &'static str, nodes: usize) -> Result<Self> {
        Self::on_own_control_plane(name, nodes, Job::Rollouts).await
    }

    /// As [`Self::apart`], for a davit with `--resize`.
    pub async fn resizing_alone(name: &'static str, nodes: usize) -> Result<Self> {
        Self::on_own_control_plane(name, nodes, Job::Resizes).await
    }

    /// As [`Self::new`], for a davit with `--guard-evictions`. Its guard passes the pods of other pools.
    pub async fn guarded(name: &'static str, nodes: usize) -> Result<(Self, Guard)> {
        let share = MACHINE.read().await;
        let cluster = shared_cluster().await?;
        let guard = Guard::install(&cluster, name).await?;
        Ok((Self::on(cluster, name, nodes, Job::Drains, share).await?, guard))
    }

    /// As [`Self::apart`], for a davit with `--guard-evictions`.
    pub async fn guarded_apart(name: &'static str, nodes: usize) -> Result<(Self, Guard)> {
        let share = MACHINE.read().await;
        let cluster = own_cluster().await?;
        let guard = Guard::install(&cluster, name).await?;
        Ok((Self::on(cluster, name, nodes, Job::Drains, share).await?, guard))
    }

    async fn on_own_control_plane(name: &'static str, nodes: usize, job: Job) -> Result<Self> {
        let share = MACHINE.read().await;
        Self::on(own_cluster().await?, name, nodes, job, share).await
    }

    /// On an API server of its own, with no controller manager and no CRDs.
    pub async fn alone(name: &'static str, nodes: usize) -> Result<Self> {
        let share = MACHINE.read().await;
        Self::on(Arc::new(Cluster::start(ClusterOptions::default()).await?), name, nodes, Job::Drains, share)
            .await
    }

    async fn on(
        cluster: Arc<Cluster>,
        name: &'static str,
        nodes: usize,
        job: Job,
        share: RwLockReadGuard<'static, ()>,
    ) -> Result<Self> {
        let (api, nodes) = (cluster.api()?, Machine::pool(name, nodes));
        let token = match job {
            Job::Drains => install_rbac(&cluster, name).await?,
            Job::Health(mode) => install_health_rbac(&cluster, name, mode).await?,
            Job::Resizes => install_resize_rbac(&cluster, name).await?,
            Job::Rollouts => install_rollout_rbac(&cluster, name).await?,
        };
        let heartbeat = Some(Duration::from_secs(if job == Job::Health("replace") { 1 } else { 10 }));
        let kubelets = Kubelets::spawn(&api, KubeletOptions { heartbeat, ..KubeletOptions::default() });
        kubelets.boot(&nodes).await?;
        let (cloud, proxy) = (Cloud::start(0, Quirks::default())?, Proxy::start(&cluster)?);
        Ok(Self { name, nodes, api, cloud, kubelets, proxy, cluster, token, _share: share })
    }

    /// A davit for this pool that talks through `proxy` and has no queue.
    pub fn launch_through(&self, proxy: &Proxy) -> Launch {
        let kubeconfig = self.cluster.kubeconfig_text(&proxy.url(), &self.token, self.name);
        Launch::new(binary(), kubeconfig).arg(format!("--node-selector=pool={}", self.name))
    }

    /// A davit for this pool that talks through the world's proxy and reads its queue.
    pub fn launch(&self) -> Launch {
        self.launch_through(&self.proxy).cloud(&self.cloud)
    }

    /// Starts [`Self::launch`] with these flags, and waits until it is ready.
    pub async fn start(&self, flags: &[&str]) -> Result<Running> {
        Running::start(&flags.iter().fold(self.launch(), |launch, flag| launch.arg(*flag))).await
    }

    /// A workload bound to the node of that number.
    pub fn app(&self, name: &str, node: usize) -> Workload {
        Workload::new(self.name, name).on(&self.nodes[node].name)
    }

    /// Creates the workload's one pod, and returns it once it runs.
    pub async fn run(&self, workload: Workload) -> Result<Value> {
        let pod = self.api.create(&workload.pod()).await?;
        self.await_object(&self.pod_path(name(&pod)), "to run", is_serving).await
    }

    /// As [`Self::run`], under a PDB of the same name that allows no disruption.
    pub async fn run_guarded(&self, workload: Workload) -> Result<Value> {
        let pod = self.run(workload.clone()).await?;
        self.api.create(&workload.budget(1)).await?;
        let counts_it = |pdb: &Value| pdb["status"]["currentHealthy"] == 1;
        self.await_object(&self.pdb_path(name(&pod)), "to count its pod", counts_it).await?;
        Ok(pod)
    }

    /// Has an admission policy refuse the updates within `scope` that break `rule`, and waits until it refuses `example`.
    pub async fn forbid(
        &self,
        resource: &str,
        mut scope: Value,
        rule: Value,
        example: (&str, Value),
    ) -> Result<()> {
        let object = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": self.name}, "spec": spec});
        scope["resourceRules"] = json!([{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": [resource]}]);
        let policy = json!({"matchConstraints": scope, "validations": [rule]});
        self.api.create(&object("ValidatingAdmissionPolicy", policy)).await?;
        let binding = json!({"policyName": self.name, "validationActions": ["Deny"]});
        self.api.create(&object("ValidatingAdmissionPolicyBinding", binding)).await?;
        let path = format!("{}?dryRun=All", example.0);
        eventually("the policy to take effect", || async {
            let answer = format!("{:?}", self.api.merge(&path, &example.1).await);
            ensure!(answer.contains("ValidatingAdmissionPolicy"), answer);
            Ok(())
        })
        .await
    }

    /// Lets the PDB of that name allow every disruption.
    pub async fn relax_pdb(&self, name: &str) -> Result<()> {
        self.api.merge(&self.pdb_path(name), &json!({"spec": {"minAvailable": 0}})).await?;
        Ok(())
    }

    /// Sends a spot notice for the node of that number.
    pub fn reclaim(&self, node: usize) {
        self.cloud.send([notice::spot(&self.nodes[node].instance_id, Timestamp::now())]);
    }

    /// Sends a notice whose deadline is `seconds` away, and returns that deadline.
    pub fn reclaim_in(&self, node: usize, seconds: i64) -> Timestamp {
        let (id, deadline) = (&self.nodes[node].instance_id, in_seconds(seconds));
        self.cloud.send([notice::capacity_reservation(id, Timestamp::now(), deadline)]);
        deadline
    }

    /// A hand-written record for the node, named as the node is.
    pub fn manual_record(&self, node: usize) -> Value {
        let name = &self.nodes[node].name;
        json!({
            "apiVersion": "davit.dev/v1alpha1",
            "kind": "NodeDisruption",
            "metadata": {"name": name},
            "spec": {"nodeName": name, "cause": "Manual"},
        })
    }

    /// A server-side apply that forces no conflict.
    pub async fn apply(&self, manager: &str, object: &Value) -> Result<()> {
        let scratch = davit_lab::Scratch::new()?;
        let path = scratch.write("object.json", &object.to_string())?;
        let words =
            ["apply", "--server-side", "--field-manager", manager, "--filename", &path.to_string_lossy()];
        self.cluster.kubectl(&words).await.map(drop)
    }

    /// Creates [`Self::manual_record`] and returns its path.
    pub async fn drain_by_hand(&self, node: usize) -> Result<String> {
        let record = self.api.create(&self.manual_record(node)).await?;
        Ok(format!("{RECORDS}/{}", name(&record)))
    }

    /// Creates a DisruptionPolicy for the pool, named as the pool is, and returns its path.
    pub async fn govern(&self, mut spec: Value) -> Result<String> {
        spec["nodeSelector"] = json!({"matchLabels": {"pool": self.name}});
        self.api.create(&policy(self.name, spec)).await?;
        Ok(format!("{POLICIES}/{}", self.name))
    }

    /// Lets the pool's drains start with no room for their pods, for a test of what follows from that.
    pub async fn ignore_room(&self) -> Result<()> {
        self.govern(json!({"drain": {"waitForRoom": false}})).await.map(drop)
    }

    pub fn pod_path(&self, name: &str) -> String {
        format!("/api/v1/namespaces/{}/pods/{name}", self.name)
    }

    fn pdb_path(&self, name: &str) -> String {
        format!("/apis/policy/v1/namespaces/{}/poddisruptionbudgets/{name}", self.name)
    }

    pub async fn node(&self, node: usize) -> Result<Value> {
        Ok(self.api.get(&self.nodes[node].node_path()).await?)
    }

    /// Whether the pod exists and nothing has begun to stop it.
    pub async fn is_spared(&self, pod: &str) -> bool {
        self.api.get(&self.pod_path(pod)).await.is_ok_and(|pod| is_serving(&pod))
    }

    pub async fn records(&self, node: usize) -> Result<Vec<Value>> {
        let mut records = self.api.list(RECORDS).await?;
        records.retain(|record| record["spec"]["nodeName"] == self.nodes[node].name);
        Ok(records)
    }

    /// The pod as it was when it got SIGTERM, or null.
    pub fn at_sigterm(&self, pod: &str) -> Value {
        let stop = self.kubelets.terminations().into_iter().find(|stop| name(&stop.pod) == pod);
        stop.map(|stop| stop.pod).unwrap_or_default()
    }

    /// Every call that davit made about the pod.
    pub fn calls_about(&self, pod: &str) -> Vec<Call> {
        let path = self.pod_path(pod);
        self.proxy.calls(|call| call.path == path || call.path.starts_with(&format!("{path}/")))
    }

    pub async fn events(&self, node: usize) -> Result<Vec<Value>> {
        let path = format!("/api/v1/events?fieldSelector=involvedObject.name%3D{}", self.nodes[node].name);
        Ok(self.api.list(&path).await?)
    }
}
