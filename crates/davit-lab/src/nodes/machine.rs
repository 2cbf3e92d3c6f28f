//! A cloud instance, and the Node that its kubelet registers.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::Cloud;

/// The identity of one machine. It has a Node once [`Kubelets::boot`](crate::Kubelets::boot) has been given it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Machine {
    /// The Node's name.
    pub name: String,
    /// The EC2 instance ID, by which notices name the machine.
    pub instance_id: String,
    /// The availability zone. Change it with [`Self::in_zone`], which keeps the label in step.
    pub zone: String,
    /// The labels that the Node is registered with.
    pub labels: BTreeMap<String, String>,
}

impl Machine {
    /// The machine `<pool>-<number>`, labelled `pool=<pool>`. Its instance id follows from its name.
    pub fn new(pool: &str, number: usize) -> Self {
        let name = format!("{pool}-{number}");
        let digest = format!("{:x}", md5::compute(&name));
        let zone = format!("{}{}", Cloud::REGION, ["a", "b", "c"][number % 3]);
        let labels = [
            ("pool", pool),
            ("kubernetes.io/hostname", &name),
            ("kubernetes.io/os", "linux"),
            ("topology.kubernetes.io/zone", &zone),
        ];
        let labels = labels.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        Self { instance_id: format!("i-0{}", &digest[..16]), name, zone, labels }
    }

    /// Moves the machine to another zone, and labels it so.
    pub fn in_zone(mut self, zone: &str) -> Self {
        self.zone = zone.into();
        self.labels.insert("topology.kubernetes.io/zone".into(), zone.into());
        self
    }

    /// The first `size` machines of a pool, spread over three zones.
    pub fn pool(pool: &str, size: usize) -> Vec<Self> {
        (0..size).map(|number| Self::new(pool, number)).collect()
    }

    /// The Node's `spec.providerID`, in AWS's form.
    pub fn provider_id(&self) -> String {
        format!("aws:///{}/{}", self.zone, self.instance_id)
    }

    /// The API path of the machine's Node.
    pub fn node_path(&self) -> String {
        format!("/api/v1/nodes/{}", self.name)
    }

    pub(crate) fn node(&self, boot: u32, now: Timestamp) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": self.name, "labels": self.labels},
            "spec": {"providerID": self.provider_id()},
            "status": self.status(boot, now),
        })
    }

    pub(crate) fn status(&self, boot: u32, now: Timestamp) -> Value {
        let room = json!({"cpu": crate::resize::NODE_CORES.to_string(), "memory": "256Gi", "pods": "250"});
        let now = format!("{now:.0}");
        json!({
            "capacity": room,
            "allocatable": room,
            "nodeInfo": {"bootID": format!("{}-boot-{boot}", self.instance_id)},
            "conditions": [{
                "type": "Ready",
                "status": "True",
                "reason": "KubeletReady",
                "lastHeartbeatTime": now,
                "lastTransitionTime": now,
            }],
        })
    }
}
