//! The workloads, and the pods that a cluster starts with.

use davit_lab::{Machine, Workload};
use fastrand::Rng;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    cluster::{
        capacity::{LARGE_MILLICORES, large_zone},
        names::{DO_NOT_DISRUPT, FOREIGN_NO_EXECUTE, NAMESPACE, ZONE},
    },
    engine::state::State,
    scenario::NODES,
    server::{Kind, stamp},
};

/// A workload, with its PDB and the ways of its pods.
#[derive(Clone, Debug)]
pub struct App {
    pub name: String,
    /// The node that each replica starts on.
    pub nodes: Vec<usize>,
    /// A replacement takes the name of the pod that it replaces.
    pub is_stateful: bool,
    pub min_available: Option<usize>,
    pub has_second_pdb: bool,
    pub grace: u64,
    pub stop_seconds: u64,
    pub is_critical: bool,
    pub reads_annotations: bool,
    pub tolerates_all: bool,
    /// Each pod takes a whole node of one zone.
    pub is_large: bool,
    /// It is a Deployment, with `davit.dev/surge`.
    pub is_surged: bool,
    pub must_not_be_disrupted: bool,
    /// How long it bears any NoExecute taint but `out-of-service`.
    pub toleration_seconds: Option<u64>,
    /// `None` unless it has a VPA.
    pub restarts_to_resize: Option<bool>,
    /// The memory that its pods ask for, if they ask for any.
    pub mebibytes: Option<u64>,
}

impl App {
    /// A plain ReplicaSet, with one pod on each of these nodes.
    pub fn new(name: &str, nodes: &[usize]) -> Self {
        Self {
            name: name.to_owned(),
            nodes: nodes.to_vec(),
            is_stateful: false,
            min_available: None,
            has_second_pdb: false,
            grace: 30,
            stop_seconds: 2,
            is_critical: false,
            reads_annotations: false,
            tolerates_all: false,
            is_large: false,
            is_surged: false,
            must_not_be_disrupted: false,
            toleration_seconds: None,
            restarts_to_resize: None,
            mebibytes: None,
        }
    }

    /// Most pods start on the first `victims` nodes, since the others see no action.
    pub fn draw(rng: &mut Rng, name: String, victims: usize) -> Self {
        let replicas = rng.usize(1..=3 + victims / 2);
        let mut place = |_| if rng.u8(..3) > 0 { rng.usize(..victims) } else { rng.usize(..NODES) };
        let nodes = (0..replicas).map(&mut place).collect();
        let min_available =
            [None, None, Some(replicas - 1), Some(replicas - 1), Some(replicas)][rng.usize(..5)];
        Self {
            name,
            nodes,
            is_stateful: rng.u8(..3) == 0,
            min_available,
            has_second_pdb: min_available.is_some() && rng.u8(..12) == 0,
            grace: [0, 5, 30, 30, 30, 300][rng.usize(..6)],
            stop_seconds: [0, 0, 1, 3, 12][rng.usize(..5)],
            is_critical: rng.u8(..6) == 0,
            reads_annotations: rng.u8(..4) == 0,
            tolerates_all: rng.u8(..10) == 0,
            is_large: false,
            is_surged: false,
            must_not_be_disrupted: false,
            toleration_seconds: None,
            restarts_to_resize: None,
            mebibytes: None,
        }
    }

    /// The lab's builder of its objects.
    pub fn workload(&self) -> Workload {
        let mut workload =
            Workload::new(NAMESPACE, &self.name).grace(self.grace).stopping_in(self.stop_seconds);
        if self.is_critical {
            workload = workload.critical().with("priority", json!(2_000_000_000));
        }
        if self.reads_annotations {
            workload = workload.reading_annotations();
        }
        if let Some(seconds) = self.toleration_seconds {
            let keys = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable", FOREIGN_NO_EXECUTE];
            let toleration = |key| json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds});
            workload = workload.with("tolerations", keys.map(toleration).into_iter().collect());
        }
        if let Some(restarts) = self.restarts_to_resize {
            workload = if restarts { workload.restarting_to_resize() } else { workload }.sized(100);
        }
        if let Some(mebibytes) = self.mebibytes {
            workload = workload.with_memory(mebibytes);
        }
        if self.is_large {
            workload = workload.sized(LARGE_MILLICORES).with("nodeSelector", json!({ZONE: large_zone()}));
        }
        if self.tolerates_all {
            workload = workload.tolerating_everything();
        }
        if self.must_not_be_disrupted {
            workload = workload.annotated(DO_NOT_DISRUPT, "true");
        }
        workload
    }

    /// The kind and the name of its pods' controller.
    pub fn set(&self) -> (Kind, String) {
        match (self.is_surged, self.is_stateful) {
            (true, _) => (Kind::ReplicaSet, format!("{}-hash", self.name)),
            (false, true) => (Kind::StatefulSet, self.name.clone()),
            (false, false) => (Kind::ReplicaSet, self.name.clone()),
        }
    }

    /// A new pod with no node, and its key.
    pub fn pod(&self, number: u64) -> (String, Value) {
        let name = format!("{}-{number}", self.name);
        let mut pod = self.workload().pod();
        pod["metadata"]["name"] = name.as_str().into();
        let (kind, set) = self.set();
        pod["metadata"]["ownerReferences"] = owner(kind.shape().name, &set);
        if self.is_surged {
            pod["metadata"]["labels"]["pod-template-hash"] = "hash".into();
        }
        pod["status"] = json!({"phase": "Pending"});
        (format!("{NAMESPACE}/{name}"), pod)
    }
}

fn owner(kind: &str, name: &str) -> Value {
    json!([{"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": name, "controller": true}])
}

/// Binds the pod, as the scheduler does.
pub fn bind(pod: &mut Value, node: &str, now: Timestamp) {
    pod["spec"]["nodeName"] = node.into();
    pod["status"]["conditions"] =
        json!([{"type": "PodScheduled", "status": "True", "lastTransitionTime": stamp(now)}]);
}

/// Stores each app with its pods running, and the pods that a drain must leave alone.
pub fn install_apps(state: &mut State, apps: &[App], machines: &[Machine]) {
    for app in apps {
        for (number, node) in (0..).zip(&app.nodes) {
            let (key, pod) = app.pod(number);
            // Only the kubelet knows what it has given a pod that it started.
            start(
                state,
                &key,
                pod,
                &machines[*node],
                if app.restarts_to_resize.is_some() { "Pending" } else { "Running" },
            );
        }
        let ((kind, name), mut set) = (app.set(), app.workload().deployment(app.nodes.len()));
        set["metadata"]["name"] = name.as_str().into();
        if app.is_surged {
            set["metadata"]["ownerReferences"] = owner("Deployment", &app.name);
            let mut deployment = app.workload().deployment(app.nodes.len());
            deployment["metadata"]["annotations"] = json!({"davit.dev/surge": "true"});
            deployment["metadata"]["labels"] = json!({"replicas-in-git": app.nodes.len().to_string()});
            state.insert("setup", Kind::Deployment, &format!("{NAMESPACE}/{}", app.name), deployment);
        }
        state.insert("setup", kind, &format!("{NAMESPACE}/{name}"), set);
        let Some(min_available) = app.min_available else { continue };
        for suffix in ["", "-too"].iter().take(1 + usize::from(app.has_second_pdb)) {
            let name = format!("{}{suffix}", app.name);
            let mut pdb = app.workload().budget(min_available);
            pdb["metadata"]["name"] = name.as_str().into();
            state.insert("setup", Kind::Pdb, &format!("{NAMESPACE}/{name}"), pdb);
        }
    }
    // One of each pod that a drain must leave alone, on the node that is always disrupted.
    let (key, mut pod) = App::new("daemon", &[]).pod(0);
    pod["metadata"]["ownerReferences"] = owner("DaemonSet", "daemon");
    start(state, &key, pod, &machines[0], "Running");
    let (key, mut pod) = App::new("mirror", &[]).pod(0);
    pod["metadata"]["ownerReferences"] = json!([]);
    pod["metadata"]["annotations"]["kubernetes.io/config.mirror"] = "hash".into();
    start(state, &key, pod, &machines[0], "Running");
    let (key, pod) = App::new("job", &[]).pod(0);
    start(state, &key, pod, &machines[0], "Succeeded");
}

fn start(state: &mut State, key: &str, mut pod: Value, machine: &Machine, phase: &str) {
    let since = stamp(state.now());
    let ready = if phase == "Running" { "True" } else { "False" };
    pod["spec"]["nodeName"] = machine.name.as_str().into();
    pod["status"] = json!({"phase": phase, "conditions": [
        {"type": "PodScheduled", "status": "True", "lastTransitionTime": since},
        {"type": "Ready", "status": ready, "lastTransitionTime": since},
    ]});
    state.insert("setup", Kind::Pod, key, pod);
}
