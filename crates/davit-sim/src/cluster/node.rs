//! One node as a story sees it: its machine, its kubelet and its Node.

use std::time::Duration;

use davit_lab::{Kubelets, Machine};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    engine::{check::Observation, faults::Fault, state::World},
    server::{Kind, list, merge, stamp},
};

const LOOK_INTERVAL: Duration = Duration::from_secs(2);

/// A handle on one node. Each folder adds the methods that its stories need.
#[derive(Clone)]
pub struct SimNode {
    pub world: World,
    pub kubelets: Kubelets,
    pub machine: Machine,
}

impl SimNode {
    /// Tells the checks that the node's time is up.
    pub fn note_deadline(&self, warned_at: Timestamp) {
        self.world.lock().observe(&Observation::DeadlineCame { machine: &self.machine, warned_at });
    }

    /// The machine falls silent, and restarts a minute or two later.
    pub async fn hang(&self) {
        self.kubelets.power_off(&self.machine.name);
        self.wait(3_000, 12_000).await;
        self.mark_unreachable();
        self.wait(60_000, 100_000).await;
        self.restart().await;
    }

    /// The same machine boots again.
    pub async fn restart(&self) {
        let now = self.world.now();
        self.world.lock().cloud.restarts.insert(self.machine.provider_id(), now);
        self.boot(&self.machine).await;
    }

    /// Another machine takes the Node's name.
    pub async fn replace(&self) {
        self.remove_node();
        self.wait(0, 2_000).await;
        let instance_id = Machine::new(&self.machine.name, 0).instance_id;
        let machine = Machine { instance_id, ..self.machine.clone() };
        self.world.lock().cloud.pool.note_successor(&self.machine, &machine);
        self.boot(&machine).await;
    }

    /// Starts a kubelet for the machine, which need not be this node's.
    pub async fn boot(&self, machine: &Machine) {
        let boot = || self.kubelets.boot(std::slice::from_ref(machine));
        // Another story may delete the Node halfway.
        if boot().await.is_err() {
            boot().await.expect("kubelets meet no faults");
        }
    }

    /// Powers the machine off, and deletes its Node.
    pub fn remove_node(&self) {
        self.kubelets.power_off(&self.machine.name);
        self.world.lock().remove("cloud", Kind::Node, &self.machine.name);
    }

    /// Sets Ready to Unknown, as Kubernetes' node controller does.
    pub fn mark_unreachable(&self) {
        let mut state = self.world.lock();
        let ready = json!({"type": "Ready", "status": "Unknown", "reason": "NodeStatusUnknown", "lastTransitionTime": stamp(state.now())});
        state.edit("lifecycle", Kind::Node, &self.machine.name, |node| {
            merge(&mut node["status"], &json!({"conditions": [ready]}), true);
        });
    }

    /// Waits for a time that the seed draws.
    pub async fn wait(&self, min_millis: u64, max_millis: u64) {
        let length = self.world.lock().millis(min_millis..=max_millis);
        sleep(length).await;
    }

    /// Replaces or removes the taint with this key.
    pub fn set_taint(&self, who: &'static str, key: &str, taint: Option<Value>) {
        self.edit_node(who, |node| {
            let others = list(&node["spec"]["taints"]).iter().filter(|taint| taint["key"] != key);
            node["spec"]["taints"] = others.cloned().chain(taint).collect();
        });
    }

    /// Edits the Node in someone's name.
    pub fn edit_node(&self, who: &'static str, edit: impl FnOnce(&mut Value)) {
        self.world.lock().edit(who, Kind::Node, &self.machine.name, edit);
    }

    /// Another machine joins under a new name, as soon as one can be launched.
    pub fn launch_replacement(&self) {
        if !self.world.lock().cloud.written_off.insert(self.machine.name.clone()) {
            return;
        }
        let labels = self.machine.labels.clone();
        let (node, machine) = (self.clone(), Machine { labels, ..Machine::new(&self.machine.name, 1) });
        self.world.lock().cloud.pool.note_successor(&self.machine, &machine);
        self.world.spawn(async move {
            node.wait(0, 8_000).await;
            while node.world.lock().lasting.has(Fault::LaunchesNothing) {
                sleep(LOOK_INTERVAL).await;
            }
            node.boot(&machine).await;
        });
    }

    /// Never returns. It terminates each machine that davit asks the cloud to replace.
    pub async fn carry_out_replacements(nodes: Vec<SimNode>) {
        let mut left = nodes;
        loop {
            sleep(LOOK_INTERVAL).await;
            let is_due = |node: &mut SimNode| {
                node.world.lock().cloud.fleet.replaced.contains(&node.machine.instance_id)
            };
            for node in left.extract_if(.., is_due) {
                node.remove_node();
                node.launch_replacement();
            }
        }
    }
}
