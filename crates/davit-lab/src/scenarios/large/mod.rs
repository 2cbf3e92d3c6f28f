//! A production cluster of any size, with 30 pods of about 8 KB to a node.
//!
//! The parts that every object of a kind repeats are strings such as `"@env"`, which [`expand`] fills in. That keeps
//! 150,000 pods small enough to hold as JSON values.
//!
//! Each node has three DaemonSet pods, and the rest come from workloads of 2 to 100 replicas. Every workload has a
//! Service, one in two a PDB, one in five an HPA, and one in twenty a VPA.

mod bulk;

pub use bulk::expand;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{Machine, Workload, nodes::kubelet::node_lease, resize};

/// How many pods each node has, its DaemonSet pods included.
pub const PODS_PER_NODE: usize = 30;
const DAEMON_SETS: usize = 3;
/// Workloads have these sizes in turn.
const REPLICAS: [usize; 7] = [2, 3, 5, 10, 20, 50, 100];
const WORKLOADS_PER_NAMESPACE: usize = 50;
const CONTAINERS: [&str; 2] = ["main", "proxy"];

/// This many machines, labelled as those of an EKS node group are.
pub fn machines(nodes: usize) -> Vec<Machine> {
    let labelled = |mut machine: Machine| {
        let (name, zone) = (machine.name.clone(), machine.zone.clone());
        let labels = [
            ("beta.kubernetes.io/arch", "amd64"),
            ("beta.kubernetes.io/instance-type", "m7i.4xlarge"),
            ("beta.kubernetes.io/os", "linux"),
            ("eks.amazonaws.com/capacityType", "SPOT"),
            ("eks.amazonaws.com/nodegroup", "general-purpose"),
            ("eks.amazonaws.com/nodegroup-image", "ami-0123456789abcdef0"),
            ("kubernetes.io/arch", "amd64"),
            ("node.example.com/id", &name),
            ("node.kubernetes.io/instance-type", "m7i.4xlarge"),
            ("topology.ebs.csi.aws.com/zone", &zone),
            ("topology.kubernetes.io/region", crate::Cloud::REGION),
        ];
        machine.labels.extend(labels.map(|(key, value)| (key.into(), value.into())));
        machine
    };
    Machine::pool("worker", nodes).into_iter().map(labelled).collect()
}

/// The machine's Node, with the conditions, images and managed fields that make a real one large.
pub fn node(machine: &Machine, now: Timestamp) -> Value {
    let mut node = machine.node(1, now);
    let calm = |kind: &str| json!({"type": kind, "status": "False", "reason": "KubeletIsCalm", "message": "kubelet has enough", "lastHeartbeatTime": "@now", "lastTransitionTime": "@then"});
    let ready = node["status"]["conditions"][0].take();
    node["status"]["conditions"] =
        json!([calm("MemoryPressure"), calm("DiskPressure"), calm("PIDPressure"), ready]);
    node["status"]["addresses"] = json!([{"type": "InternalIP", "address": "192.0.2.1"}, {"type": "Hostname", "address": machine.name}]);
    node["status"]["images"] = "@images".into();
    node["metadata"]["managedFields"] = "@managedFields".into();
    node
}

/// The Lease of the machine's Node, renewed at `now`.
pub fn lease(machine: &Machine, now: Timestamp) -> Value {
    let mut lease = node_lease(&machine.name, now);
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": machine.name, "uid": machine.instance_id});
    lease["metadata"]["ownerReferences"] = json!([owner]);
    lease
}

/// What the metrics API says of the pod, whenever it is asked.
pub fn usage(pod: &Value) -> Value {
    let metadata = json!({"name": pod["metadata"]["name"], "namespace": pod["metadata"]["namespace"], "labels": pod["metadata"]["labels"]});
    json!({"kind": "PodMetrics", "metadata": metadata, "timestamp": "@now", "window": "15s", "containers": "@usage"})
}

/// Namespaces, a policy, and the workloads with their pods and all that goes with them.
pub fn objects(machines: &[Machine]) -> impl Iterator<Item = Value> + '_ {
    let rule = json!({"condition": "Ready", "status": "Unknown", "after": "10m", "then": "Replace"});
    let budgets = json!([{"nodes": "10%"}, {"nodes": "5%", "per": "topology.kubernetes.io/zone"}]);
    let mut policy = object("davit.dev/v1alpha1", "DisruptionPolicy", "", "all");
    policy["spec"] = json!({"budgets": budgets, "repair": {"rules": [rule]}});
    let (mut first_pod, total) = (0, machines.len() * PODS_PER_NODE);
    let apps = (0..).map_while(move |number| {
        let replicas = if number < DAEMON_SETS { machines.len() } else { REPLICAS[number % REPLICAS.len()] };
        let app = App { number, first_pod, replicas: replicas.min(total - first_pod) };
        first_pod += app.replicas;
        (app.replicas > 0).then_some(app)
    });
    [policy].into_iter().chain(apps.flat_map(move |app| app.objects(machines)))
}

fn object(version: &str, kind: &str, namespace: &str, name: &str) -> Value {
    let mut object = json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}});
    if !namespace.is_empty() {
        object["metadata"]["namespace"] = namespace.into();
    }
    object
}

struct App {
    number: usize,
    first_pod: usize,
    replicas: usize,
}

impl App {
    fn name(&self) -> String {
        format!("checkout-service-{}", self.number)
    }

    fn namespace(&self) -> String {
        format!("team-{}", self.number / WORKLOADS_PER_NAMESPACE)
    }

    fn kind(&self) -> &'static str {
        match self.number {
            ..DAEMON_SETS => "DaemonSet",
            number if number % 20 == 9 => "StatefulSet",
            _ => "Deployment",
        }
    }

    /// The workload, its pods and its Service, and any PDB, HPA, VPA or new namespace that is its share.
    fn objects(&self, machines: &[Machine]) -> Vec<Value> {
        let (name, namespace, number, replicas) = (self.name(), self.namespace(), self.number, self.replicas);
        let workload = Workload::new(&namespace, &name).with_container("env", "@env".into());
        let mut owner = match self.kind() {
            "DaemonSet" => workload.daemon_set(),
            "StatefulSet" => workload.stateful_set(replicas),
            _ => workload.deployment(replicas),
        };
        owner["metadata"]["managedFields"] = "@managedFields".into();
        owner["status"] = json!({"observedGeneration": 1, "replicas": replicas, "updatedReplicas": replicas});
        let mut service = object("v1", "Service", &namespace, &name);
        service["spec"] = json!({"selector": {"app": name}, "clusterIP": "None"});
        let mut pdb = workload.budget(replicas - 1);
        pdb["status"] = json!({"observedGeneration": 1, "expectedPods": replicas, "currentHealthy": replicas, "desiredHealthy": replicas - 1, "disruptionsAllowed": 1});
        let mut autoscaler = object("autoscaling/v2", "HorizontalPodAutoscaler", &namespace, &name);
        autoscaler["spec"] = json!({"scaleTargetRef": {"apiVersion": "apps/v1", "kind": self.kind(), "name": name}, "maxReplicas": 200});
        let extras = [
            (number % WORKLOADS_PER_NAMESPACE == 0).then(|| object("v1", "Namespace", "", &namespace)),
            (number % 2 == 1).then_some(pdb),
            (number % 5 == 3).then_some(autoscaler),
            (number % 20 == 4).then(|| resize::vpa(&owner, "InPlaceOrRecreate")),
            Some(service),
            Some(owner),
        ];
        let pods = (0..replicas)
            .flat_map(|place| self.pod(place, &machines[(self.first_pod + place) % machines.len()]));
        extras.into_iter().flatten().chain(pods).collect()
    }

    /// One pod. A StatefulSet's comes with its PersistentVolumeClaim and its VolumeAttachment.
    fn pod(&self, place: usize, machine: &Machine) -> Vec<Value> {
        let (app, namespace, hash) =
            (self.name(), self.namespace(), format!("{:010x}", self.number * 7_654_321));
        let is_stateful = self.kind() == "StatefulSet";
        let (kind, owner) = if self.kind() == "Deployment" {
            ("ReplicaSet", format!("{app}-{hash}"))
        } else {
            (self.kind(), app.clone())
        };
        let name = if is_stateful { format!("{owner}-{place}") } else { format!("{owner}-{place:05x}") };
        let resources = json!({"requests": {"cpu": format!("{}m", 200 + self.number % 90), "memory": "512Mi"}, "limits": {"memory": "1Gi"}});
        let image = format!("lab.invalid/{app}:{hash}");
        let container = |name: &str| json!({"name": name, "image": image, "resources": resources, "env": "@env", "readinessProbe": "@probe", "volumeMounts": "@mounts"});
        let status = |name: &str| json!({"name": name, "image": image, "imageID": "@digest", "containerID": "@digest", "ready": true, "restartCount": 0, "state": "@running", "resources": resources, "allocatedResources": resources["requests"]});

        let mut pod = object("v1", "Pod", &namespace, &name);
        let metadata = &mut pod["metadata"];
        metadata["labels"] = json!({"app": app, "app.kubernetes.io/name": app, "app.kubernetes.io/managed-by": "Helm", "app.kubernetes.io/version": "1.2.3", "team": namespace, "pod-template-hash": hash});
        metadata["ownerReferences"] =
            json!([{"apiVersion": "apps/v1", "kind": kind, "name": owner, "uid": hash, "controller": true}]);
        metadata["annotations"] = "@annotations".into();
        metadata["managedFields"] = "@managedFields".into();
        pod["spec"] = json!({"nodeName": machine.name, "containers": CONTAINERS.map(container), "nodeSelector": "@linux", "tolerations": "@tolerations", "volumes": "@volumes"});
        pod["status"] = json!({"phase": "Running", "startTime": "@then", "conditions": "@ready", "containerStatuses": CONTAINERS.map(status)});
        if !is_stateful {
            return vec![pod];
        }
        let volume = format!("data-{name}");
        pod["metadata"]["labels"]["statefulset.kubernetes.io/pod-name"] = name.into();
        pod["spec"]["volumes"] = json!([{"name": "config", "persistentVolumeClaim": {"claimName": volume}}]);
        let mut pvc = object("v1", "PersistentVolumeClaim", &namespace, &volume);
        pvc["spec"] = json!({"accessModes": ["ReadWriteOnce"], "volumeName": volume, "resources": {"requests": {"storage": "1Gi"}}});
        let mut attachment = object("storage.k8s.io/v1", "VolumeAttachment", "", &volume);
        attachment["spec"] = json!({"attacher": "lab.invalid", "nodeName": machine.name, "source": {"persistentVolumeName": volume}});
        vec![pvc, attachment, pod]
    }
}
