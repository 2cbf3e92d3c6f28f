//! A made-up workload: what its pods ask for, and the objects that make it.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    constraint::Constraint,
    layout::{DRIVER, Dice, GPU, HOSTNAME, Layout, ZONE},
};

/// Each namespace, and the value of its label `team`.
pub const NAMESPACES: [(&str, &str); 4] =
    [("shop", "web"), ("blog", "web"), ("data", "data"), (CAPPED, "data")];
/// The namespace that has a quota. It holds only Deployments of one replica that surge.
pub const CAPPED: &str = "capped";

/// One workload.
#[derive(Clone, Default)]
pub struct App {
    pub namespace: &'static str,
    /// Its name, and its pods' label `workload`.
    pub name: String,
    /// Its pods' label `app`, which a canary shares with its original.
    pub label: String,
    pub replicas: usize,
    pub is_stateful: bool,
    /// It asks for a replacement first.
    pub surges: bool,
    /// Roughly what one pod asks for.
    pub millicores: usize,
    pub spec: Value,
    /// PersistentVolumes, each followed by its claim.
    pub volumes: Vec<Value>,
    /// A patch for the StatefulSet once its pods are placed. It replaces none of them.
    pub change: Option<Value>,
    /// The `app` label of the pods that its anti-affinity selects.
    pub repels: Option<String>,
    pub constraints: BTreeSet<Constraint>,
}

fn requests(millicores: usize, mebibytes: usize) -> Value {
    json!({"cpu": format!("{millicores}m"), "memory": format!("{mebibytes}Mi")})
}

fn container(name: &str, millicores: usize, mebibytes: usize) -> Value {
    json!({"name": name, "image": "lab.invalid/app", "resources": {"requests": requests(millicores, mebibytes)}})
}

impl App {
    /// An app that asks for resources, and has no rules yet about where it runs.
    pub fn generate(name: String, layout: &Layout, dice: &mut Dice) -> Self {
        let mut app = Self {
            namespace: dice.pick(&NAMESPACES[..3]).0,
            label: name.clone(),
            name,
            replicas: dice.pick(&[1, 1, 2, 2, 3, 3, 3, 4, 5, 6]),
            is_stateful: dice.percent(25),
            millicores: dice.pick(&[50, 100, 100, 200, 250, 250, 500, 500, 750, 1000, 1500]),
            spec: json!({"automountServiceAccountToken": false}),
            constraints: [Constraint::Requests].into(),
            ..Self::default()
        };
        if layout.features.surge && dice.percent(70) {
            (app.surges, app.is_stateful) = (true, false);
            if dice.percent(70) {
                (app.namespace, app.replicas) = (CAPPED, 1);
            }
        }
        app.add_containers(layout, dice);
        if layout.features.few_pods {
            app.constraints.insert(Constraint::PodCount);
        }
        if layout.features.priorities && dice.percent(60) {
            app.set(Constraint::Priority, "priorityClassName", dice.pick(&["low", "high", "polite"]).into());
        }
        if app.is_stateful && dice.percent(70) {
            app.add_volumes(layout, dice);
        }
        app
    }

    /// A second Deployment of the same app, with the same rules.
    pub fn canary(&self, name: String, dice: &mut Dice) -> Self {
        Self { name, replicas: dice.between(1, self.replicas), ..self.clone() }
    }

    /// What a DaemonSet runs on each of so many nodes.
    pub fn agent(name: String, nodes: usize) -> Self {
        let spec = json!({
            "containers": [container("main", 100, 128)],
            "tolerations": [{"operator": "Exists"}],
            "priorityClassName": "system-node-critical",
        });
        Self {
            namespace: NAMESPACES[2].0,
            label: name.clone(),
            name,
            replicas: nodes,
            spec,
            ..Self::default()
        }
    }

    pub fn set(&mut self, constraint: Constraint, field: &str, value: Value) {
        self.constraints.insert(constraint);
        self.spec[field] = value;
    }

    fn add_containers(&mut self, layout: &Layout, dice: &mut Dice) {
        let (cpu, memory) = (self.millicores, self.millicores * dice.pick(&[1, 2, 2, 4, 6]));
        let (mut main, mut first) = (container("main", cpu, memory), Vec::new());
        if dice.percent(8) {
            // The API server copies a pod's limits to its requests, but not a template's.
            main["resources"] = json!({"limits": requests(cpu, memory)});
        }
        if dice.percent(8) {
            self.constraints.insert(Constraint::EphemeralStorage);
            main["resources"]["requests"]["ephemeral-storage"] = dice.pick(&["4Gi", "9Gi", "15G"]).into();
        }
        if layout.features.gpus && dice.percent(20) {
            self.set(Constraint::Extended, "tolerations", json!([{"key": GPU, "operator": "Exists"}]));
            main["resources"]["limits"][GPU] = "1".into();
        }
        if dice.percent(10) {
            self.constraints.insert(Constraint::HostPort);
            let (port, protocol) = (dice.pick(&[8080, 8080, 9090]), dice.pick(&["TCP", "TCP", "UDP"]));
            let address = dice.pick(&["", "", "192.0.2.1", "192.0.2.2"]);
            main["ports"] =
                json!([{"containerPort": 80, "hostPort": port, "protocol": protocol, "hostIP": address}]);
        }
        if dice.percent(14) {
            self.constraints.insert(Constraint::InitContainer);
            first.push(container("setup", cpu + dice.pick(&[0, 250, 750]), memory / 2));
        }
        if dice.percent(14) {
            self.constraints.insert(Constraint::Sidecar);
            let mut sidecar = container("proxy", dice.pick(&[100, 300]), 256);
            sidecar["restartPolicy"] = "Always".into();
            first.push(sidecar);
            self.millicores += 200;
        }
        // A sidecar adds only to the init containers that start after it.
        dice.shuffle(&mut first);
        if first.is_empty() && dice.percent(10) {
            self.set(
                Constraint::PodLevel,
                "resources",
                json!({"requests": requests(cpu + 400, memory + 512)}),
            );
            main["resources"]["requests"]["cpu"] = format!("{cpu}m").into();
            self.millicores += 400;
        }
        if dice.percent(8) {
            self.set(Constraint::Overhead, "runtimeClassName", "sandbox".into());
            self.millicores += 250;
        }
        self.spec["containers"] = json!([main]);
        self.spec["initContainers"] = first.into();
    }

    fn add_volumes(&mut self, layout: &Layout, dice: &mut Dice) {
        let key = dice.pick(&[Some(ZONE), Some(ZONE), Some(ZONE), Some(HOSTNAME), None]);
        self.constraints.extend(key.and(Some(Constraint::VolumeAffinity)));
        if layout.features.attach_limits {
            self.constraints.insert(Constraint::AttachLimit);
        }
        for ordinal in 0..self.replicas {
            let name = format!("data-{}-{ordinal}", self.name);
            let mut volume = json!({
                "apiVersion": "v1",
                "kind": "PersistentVolume",
                "metadata": {"name": name},
                "spec": {
                    "accessModes": ["ReadWriteOnce"],
                    "capacity": {"storage": "1Gi"},
                    "claimRef": {"namespace": self.namespace, "name": name},
                    "csi": {"driver": DRIVER, "volumeHandle": name},
                },
            });
            if let Some(key) = key {
                let rule = json!({"key": key, "operator": "In", "values": [layout.any_label(key, dice)]});
                volume["spec"]["nodeAffinity"] =
                    json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}});
            }
            let mut claim = claim(&name);
            claim["metadata"]["namespace"] = self.namespace.into();
            claim["metadata"]["annotations"] = json!({"pv.kubernetes.io/bind-completed": "yes"});
            claim["spec"]["volumeName"] = name.into();
            self.volumes.extend([volume, claim]);
        }
    }

    /// Plans a change of the StatefulSet's template, which its pods will not have when the drain starts.
    pub fn change_template(&mut self, dice: &mut Dice) {
        self.constraints.insert(Constraint::ChangedTemplate);
        let mut spec = self.spec.clone();
        match dice.between(1, 4) {
            1 => spec["nodeSelector"] = json!({"disk": dice.pick(&["ssd", "hdd", "nvme"])}),
            2 => (spec["nodeSelector"], spec["affinity"]) = (Value::Null, Value::Null),
            _ => {
                let resources = &mut spec["containers"][0]["resources"];
                let side = if resources["requests"]["cpu"].is_null() { "limits" } else { "requests" };
                resources[side]["cpu"] = dice.pick(&["50m", "1", "2", "3500m"]).into();
                resources["limits"]["cpu"] = resources[side]["cpu"].clone();
                spec["resources"] = Value::Null;
            }
        }
        // Below a partition, a pod is made again from the old template.
        let strategy = match dice.percent(25) {
            true => json!({"type": "RollingUpdate", "rollingUpdate": {"partition": self.replicas}}),
            false => json!({"type": "OnDelete", "rollingUpdate": null}),
        };
        self.change = Some(json!({"spec": {"template": {"spec": spec}, "updateStrategy": strategy}}));
    }

    /// Its Deployment or StatefulSet.
    pub fn workload(&self) -> Value {
        let mut workload = self.owner(if self.is_stateful { "StatefulSet" } else { "Deployment" });
        workload["spec"]["replicas"] = self.replicas.into();
        if self.is_stateful {
            workload["spec"]["podManagementPolicy"] = "Parallel".into();
        }
        if self.surges {
            workload["metadata"]["annotations"] = json!({"davit.dev/surge": "true"});
        }
        if !self.volumes.is_empty() {
            workload["spec"]["volumeClaimTemplates"] = json!([claim("data")]);
        }
        workload
    }

    /// An owner of this kind, with the app's template.
    pub fn owner(&self, kind: &str) -> Value {
        let labels = json!({"app": self.label, "workload": self.name});
        json!({
            "apiVersion": "apps/v1",
            "kind": kind,
            "metadata": {"name": self.name, "namespace": self.namespace},
            "spec": {
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": self.spec},
            },
        })
    }

    /// The API path of [`Self::workload`].
    pub fn path(&self) -> String {
        let plural = if self.is_stateful { "statefulsets" } else { "deployments" };
        format!("/apis/apps/v1/namespaces/{}/{plural}/{}", self.namespace, self.name)
    }
}

fn claim(name: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": name},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
    })
}
