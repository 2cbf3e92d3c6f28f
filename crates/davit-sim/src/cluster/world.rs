//! Stories in which people and other controllers write to the cluster, or it runs short of pods or machines.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    cluster::{
        apps::{App, bind},
        names::{EXCLUSION, NAMESPACE},
        node::SimNode,
    },
    disruption::facts::is_fence_taint,
    engine::{faults::Fault, state::Actor},
    server::{Kind, list, merge, stamp, text},
};

/// What people and other controllers do to a node or its pods.
#[derive(Clone, Debug)]
pub enum ClusterStory {
    /// Another controller sets and lifts its own taint.
    Taint { times: u32 },
    /// A person cordons the node, and may uncordon it.
    Cordon { lifted_after: Option<Duration> },
    /// Someone else excludes the node from load balancers.
    Exclude,
    /// A careless writer drops davit's taint, its cordon or both.
    Overwrite { drops_taint: bool, uncordons: bool },
    /// A pod is bound past the scheduler.
    LatePod { tolerates_all: bool },
    /// A pod is deleted by force, and may come back under the same name.
    KillPod,
    /// A finalizer keeps a pod well past its grace.
    Finalizer,
    /// A PDB is deleted, or edited to allow anything.
    RelaxPdb { deletes: bool },
    /// The node's Ready condition has this status for a while.
    Flicker { status: &'static str, length: Duration },
    /// The run lasts at least `length`, whether or not the shortage ends then.
    Shortage { of: Fault, length: Duration, ends: bool },
    /// The owner of the app wants one pod fewer.
    AppScaledDown { app: String },
}

impl ClusterStory {
    /// Plays the story to its end.
    pub async fn play(self, node: &SimNode) {
        match self {
            Self::Taint { times } => node.toggle_taint(times).await,
            Self::Cordon { lifted_after } => node.cordon(lifted_after).await,
            Self::Exclude => node.exclude(),
            Self::Overwrite { drops_taint, uncordons } => node.overwrite(drops_taint, uncordons),
            Self::LatePod { tolerates_all } => node.bind_late_pod(tolerates_all),
            Self::KillPod => node.kill_pod(),
            Self::Finalizer => node.hold_pod().await,
            Self::RelaxPdb { deletes } => node.relax_pdb(deletes),
            Self::Flicker { status, length } => node.flicker(status, length).await,
            Self::Shortage { of, length, ends } => node.run_short(of, length, ends).await,
            Self::AppScaledDown { app } => node.scale_app_down(&app),
        }
    }
}

impl SimNode {
    async fn run_short(&self, shortage: Fault, length: Duration, ends: bool) {
        self.world.lock().note_fault_without_excuse(
            shortage,
            Actor::Other("world"),
            format_args!("for {length:?}"),
        );
        self.world.lock().lasting.shortages.insert(shortage);
        sleep(length).await;
        if ends {
            let state = &mut *self.world.lock();
            state.lasting.shortages.remove(&shortage);
            state.wake(Kind::Deployment);
        }
    }

    /// The owner of one app wants a pod less.
    fn scale_app_down(&self, app: &str) {
        let state = &mut *self.world.lock();
        for kind in [Kind::ReplicaSet, Kind::StatefulSet] {
            state.edit("person", kind, &format!("{NAMESPACE}/{app}"), |set| {
                set["spec"]["replicas"] =
                    set["spec"]["replicas"].as_u64().map(|it| it.saturating_sub(1)).into();
            });
        }
        state.wake(Kind::Deployment);
    }

    /// The machine runs all along.
    async fn flicker(&self, status: &'static str, length: Duration) {
        let set = |status: &str, reason: &str, applies: fn(&Value) -> bool| {
            let now = stamp(self.world.now());
            let ready =
                json!({"type": "Ready", "status": status, "reason": reason, "lastTransitionTime": now});
            self.edit_node("lifecycle", |node| {
                if list(&node["status"]["conditions"]).iter().any(|it| it["type"] == "Ready" && applies(it)) {
                    merge(&mut node["status"], &json!({"conditions": [ready]}), true);
                }
            });
        };
        self.world.lock().note_fault_without_excuse(
            Fault::BrieflyUnready,
            Actor::Other("world"),
            &self.machine.name,
        );
        set(status, "Flicker", |ready| ready["status"] == "True");
        sleep(length).await;
        set("True", "KubeletReady", |ready| ready["reason"] == "Flicker");
    }

    async fn toggle_taint(&self, times: u32) {
        let key = format!("example.com/taint-{}", self.world.lock().store().revision());
        for _ in 0..times {
            let taint = json!({"key": key, "effect": "NoSchedule", "timeAdded": stamp(self.world.now())});
            self.edit_node("tainter", |node| {
                let mut taints = list(&node["spec"]["taints"]).to_vec();
                match taints.iter().position(|taint| taint["key"] == key) {
                    Some(index) => drop(taints.remove(index)),
                    None => taints.push(taint),
                }
                node["spec"]["taints"] = taints.into();
            });
            self.wait(5, 1_500).await;
        }
    }

    /// Cordons the node, as a person would.
    pub fn cordon_now(&self) {
        self.edit_node("person", |node| node["spec"]["unschedulable"] = true.into());
    }

    async fn cordon(&self, lifted_after: Option<Duration>) {
        self.cordon_now();
        if let Some(after) = lifted_after {
            sleep(after).await;
            self.overwrite(false, true);
        }
    }

    /// Plays [`ClusterStory::Exclude`].
    pub fn exclude(&self) {
        self.edit_node("person", |node| node["metadata"]["labels"][EXCLUSION] = "true".into());
    }

    /// Plays [`ClusterStory::Overwrite`].
    pub fn overwrite(&self, drops_taint: bool, uncordons: bool) {
        self.edit_node("person", |node| {
            let spec = &mut node["spec"];
            if drops_taint {
                spec["taints"] = list(&spec["taints"])
                    .iter()
                    .filter(|taint| !is_fence_taint(text(&taint["key"])))
                    .cloned()
                    .collect();
            }
            if uncordons {
                spec["unschedulable"] = false.into();
            }
        });
    }

    fn bind_late_pod(&self, tolerates_all: bool) {
        let mut state = self.world.lock();
        let (key, mut pod) = App { tolerates_all, ..App::new("late", &[]) }.pod(state.store().revision());
        bind(&mut pod, &self.machine.name, state.now());
        state.insert("person", Kind::Pod, &key, pod);
    }

    fn kill_pod(&self) {
        if let Some(pod) = self.any_pod() {
            self.world.lock().remove("person", Kind::Pod, &pod);
        }
    }

    async fn hold_pod(&self) {
        let Some(pod) = self.any_pod() else { return };
        let set = |finalizers: Value| {
            self.world
                .lock()
                .edit("finalizer", Kind::Pod, &pod, |pod| pod["metadata"]["finalizers"] = finalizers);
        };
        set(json!(["example.com/hold"]));
        self.wait(60_000, 100_000).await;
        set(json!([]));
    }

    fn relax_pdb(&self, deletes: bool) {
        let state = &mut *self.world.lock();
        let pdbs: Vec<_> = state.store().all(Kind::Pdb).map(|pdb| pdb.key.clone()).collect();
        match state.rng.choice(pdbs) {
            Some(key) if deletes => state.remove("person", Kind::Pdb, &key),
            Some(key) => state.edit("person", Kind::Pdb, &key, |pdb| pdb["spec"]["minAvailable"] = 0.into()),
            None => {}
        }
    }

    fn any_pod(&self) -> Option<String> {
        let state = &mut *self.world.lock();
        let pods: Vec<_> = state.store().pods_on(&self.machine.name).map(|pod| pod.key.clone()).collect();
        state.rng.choice(pods)
    }
}
