//! Cluster API's MachineSet and Machine controllers, and its MachineDeployment controller's answer to a pause.
//!
//! Like [`Kubelets`], it spawns nothing and reads no wall clock. It plans no rollout.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    Api, Clock, Kubelets, Machine,
    object::{condition, is_ready, is_terminating, items, name},
};

/// The version of Cluster API that the stand-in reads and writes.
pub const API_VERSION: &str = "cluster.x-k8s.io/v1beta2";
/// The name of the Cluster and of the MachineDeployment.
pub const NAME: &str = "workers";
/// A machine of this version never boots.
pub const BROKEN_VERSION: &str = "v0.0.0";

/// The controllers for one MachineDeployment. They act only while [`Self::run`] is polled.
#[derive(Clone)]
pub struct ClusterApi {
    /// The cluster that holds the Cluster API objects.
    pub management: Api,
    /// The cluster that holds the Nodes, which may be the same one.
    pub workload: Api,
    /// The kubelets that boot and remove the machines.
    pub kubelets: Kubelets,
    /// Gives the times that are written into conditions.
    pub clock: Clock,
    /// Names the namespace, and the pool of the nodes.
    pub pool: String,
}

impl ClusterApi {
    /// The path of a Cluster API collection, such as `machinesets`, in the pool's namespace.
    pub fn path(&self, plural: &str) -> String {
        format!("/apis/{API_VERSION}/namespaces/{}/{plural}", self.pool)
    }

    /// The path of the one MachineDeployment.
    pub fn deployment_path(&self) -> String {
        format!("{}/{NAME}", self.path("machinedeployments"))
    }

    fn object(&self, kind: &str, name: &str, spec: Value) -> Value {
        json!({"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name, "namespace": self.pool}, "spec": spec})
    }

    /// Makes a Cluster, and a MachineDeployment whose one set holds these machines, which run already.
    pub async fn install(&self, machines: &[Machine], infrastructure: Value) -> Result<()> {
        self.management.create(&self.object("Cluster", NAME, json!({"paused": false}))).await?;
        let labels = json!({"cluster.x-k8s.io/deployment-name": NAME});
        let template = json!({
            "clusterName": NAME, "version": "v1.33.0", "bootstrap": {"dataSecretName": NAME},
            "infrastructureRef": infrastructure,
        });
        let spec = json!({
            "clusterName": NAME, "replicas": machines.len(), "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": template},
        });
        let deployment =
            self.management.create(&self.object("MachineDeployment", NAME, spec.clone())).await?;
        let mut set = self.object("MachineSet", "first", spec);
        set["metadata"]["ownerReferences"] = owned_by(&deployment);
        set["metadata"]["labels"] = json!({"machine-template-hash": "first"});
        set["metadata"]["annotations"] = json!({"machinedeployment.clusters.x-k8s.io/revision": "1"});
        let set = self.management.create(&set).await?;
        for machine in machines {
            self.add(&set, machine).await?;
        }
        Ok(())
    }

    /// Reconciles everything once in each `period`, and never returns.
    pub async fn run(self, period: Duration) {
        let mut made = 100;
        loop {
            // Each round works from what it reads, so the next is the retry.
            let _ = self.round(&mut made).await;
            tokio::time::sleep(period).await;
        }
    }

    async fn round(&self, made: &mut usize) -> Result<()> {
        let _ = self.answer_pause().await;
        let sets = self.management.list(&self.path("machinesets")).await?;
        let machines = self.management.list(&self.path("machines")).await?;
        let nodes = self.workload.list("/api/v1/nodes").await?;
        for set in &sets {
            let own = machines
                .iter()
                .filter(|machine| machine["metadata"]["ownerReferences"][0]["name"] == name(set));
            self.size(set, own.collect(), made).await?;
        }
        for machine in &machines {
            self.reconcile_machine(machine, nodes.iter().find(|node| name(node) == name(machine))).await?;
        }
        Ok(())
    }

    async fn answer_pause(&self) -> Result<()> {
        let deployment = self.management.get(&self.deployment_path()).await?;
        let metadata = &deployment["metadata"];
        let mut paused =
            self.condition("Paused", metadata["annotations"]["cluster.x-k8s.io/paused"].is_string());
        paused["observedGeneration"] = metadata["generation"].clone();
        let is_same =
            |old: &Value| ["status", "observedGeneration"].iter().all(|field| old[field] == paused[field]);
        if !condition(&deployment, "Paused").is_some_and(is_same) {
            let others =
                items(&deployment["status"]["conditions"]).iter().filter(|it| it["type"] != "Paused");
            let status = json!({"conditions": others.chain([&paused]).collect::<Vec<_>>()});
            let patch =
                json!({"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": status});
            self.management.merge(&(self.deployment_path() + "/status"), &patch).await?;
        }
        Ok(())
    }

    fn condition(&self, kind: &str, holds: bool) -> Value {
        let (status, now) = (if holds { "True" } else { "False" }, format!("{:.0}", (self.clock)()));
        json!({"type": kind, "status": status, "reason": kind, "message": "", "lastTransitionTime": now})
    }

    async fn add(&self, set: &Value, machine: &Machine) -> Result<()> {
        let template = &set["spec"]["template"];
        let mut object = self.object("Machine", &machine.name, template["spec"].clone());
        object["spec"]["providerID"] = machine.provider_id().into();
        object["metadata"]["labels"] = template["metadata"]["labels"].clone();
        object["metadata"]["ownerReferences"] = owned_by(set);
        object["metadata"]["finalizers"] = json!(["machine.cluster.x-k8s.io"]);
        Ok(self.management.create(&object).await.map(drop)?)
    }

    /// Brings a MachineSet to its size. Of the machines that Cluster API would rank alike, it deletes the available
    /// ones first. The ranking follows
    /// <https://github.com/kubernetes-sigs/cluster-api/blob/62b2986592143ae4165bd8f12839c4f82534a4e5/internal/controllers/machineset/machineset_deletion_order.go>.
    async fn size(&self, set: &Value, mut machines: Vec<&Value>, made: &mut usize) -> Result<()> {
        let (size, mut count) = (set["spec"]["replicas"].as_u64().unwrap_or(1) as usize, machines.len());
        while count < size
            && set["metadata"]["annotations"]["cluster.x-k8s.io/disable-machine-create"] != "true"
        {
            *made += 1;
            count += 1;
            self.add(set, &Machine::new(&self.pool, *made)).await?;
        }
        machines.sort_by_key(|machine| {
            let is_named = machine["metadata"]["annotations"]["cluster.x-k8s.io/delete-machine"].is_string();
            (
                !is_terminating(machine),
                !is_named,
                machine["status"]["nodeRef"].is_object(),
                !is_ready(machine),
            )
        });
        for machine in
            machines.iter().take(count.saturating_sub(size)).filter(|machine| !is_terminating(machine))
        {
            self.management.delete(&format!("{}/{}", self.path("machines"), name(machine))).await?;
        }
        let ready = machines.iter().filter(|machine| is_ready(machine)).count();
        let status = json!({
            "replicas": count, "readyReplicas": ready, "availableReplicas": ready,
            "observedGeneration": set["metadata"]["generation"],
        });
        if status != set["status"] {
            let path = format!("{}/{}/status", self.path("machinesets"), name(set));
            self.management.merge(&path, &json!({"status": status})).await?;
        }
        Ok(())
    }

    async fn reconcile_machine(&self, object: &Value, node: Option<&Value>) -> Result<()> {
        let path = format!("{}/{}", self.path("machines"), name(object));
        let number = name(object).rsplit('-').next().unwrap_or_default().parse()?;
        let (machine, has_joined) =
            (Machine::new(&self.pool, number), object["status"]["nodeRef"].is_object());
        let mut annotations = object["metadata"]["annotations"].as_object().into_iter().flatten();
        let is_held = has_joined && annotations.any(|(key, _)| key.starts_with("pre-drain.delete.hook."));
        let is_available = node.is_some_and(is_ready) && !is_terminating(object);
        if is_terminating(object) && !is_held {
            self.kubelets.remove(&machine).await?;
            self.management.merge(&path, &json!({"metadata": {"finalizers": null}})).await?;
        } else if is_available != is_ready(object) {
            let conditions = ["Ready", "Available"].map(|kind| self.condition(kind, is_available));
            let status = json!({"nodeRef": {"name": machine.name}, "conditions": conditions});
            self.management.merge(&format!("{path}/status"), &json!({"status": status})).await?;
        } else if node.is_none() && has_joined {
            // A Machine that has lost its Node is deleted, as a MachineHealthCheck would delete it.
            self.management.delete(&path).await?;
        } else if node.is_none() && object["spec"]["version"] != BROKEN_VERSION {
            self.kubelets.boot(&[machine]).await?;
        }
        Ok(())
    }
}

fn owned_by(owner: &Value) -> Value {
    json!([{"apiVersion": API_VERSION, "kind": owner["kind"], "name": name(owner), "uid": owner["metadata"]["uid"], "controller": true}])
}
