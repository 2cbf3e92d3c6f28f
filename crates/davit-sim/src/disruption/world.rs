//! The policy, and stories about records that people write.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    cluster::{
        facts::original_replicas,
        names::{AUTOSCALER_TAINT, POOL, ZONE},
        node::SimNode,
    },
    disruption::{
        draws::PolicySetup,
        gates::world::{GATE_QUERY, Trouble},
    },
    engine::state::State,
    jobs::guard::facts::{HOLD_MAX, UNDO_AFTER},
    scenario::settings::SETTLE_TIMEOUT,
    server::{Kind, stamp},
};

/// Stores the pool's DisruptionPolicy.
pub fn install_policy(state: &mut State, policy: &PolicySetup) {
    let mut budgets = vec![json!({"nodes": policy.nodes})];
    if policy.one_per_zone {
        budgets.push(json!({"nodes": 1, "per": ZONE}));
    }
    let mut manual = json!({"cause": "Manual", "then": policy.then});
    if policy.then == "GiveBack" {
        manual["giveBackAfter"] = "3s".into();
    }
    let mut spec = json!({ "nodeSelector": {"matchLabels": {"pool": POOL}},
        "budgets": budgets,
        "settleTimeout": format!("{}s", SETTLE_TIMEOUT.as_secs()),
        "causes": [manual],
    });
    if state.settings.gives_way_soon {
        spec["drain"] = json!({"stuckTimeout": "8s"});
    }
    if state.settings.has_gate {
        spec["gates"] = json!([{"name": "errors", "query": GATE_QUERY}]);
    }
    if state.settings.guards {
        let [hold, undo] = [HOLD_MAX, UNDO_AFTER].map(|it| format!("{}s", it.as_secs()));
        spec["evictions"] = json!({"maxHold": hold, "undoAfter": undo});
    }
    state.insert("setup", Kind::Policy, POOL, json!({"metadata": {"name": POOL}, "spec": spec}));
}

/// What a person later does to a hand-written record.
#[derive(Clone, Copy, Debug)]
pub enum RecordEdit {
    Cancel,
    Delete,
    SetDeadline(Duration),
}

/// What people ask of the shared disruption path, and what gets in its way.
#[derive(Clone, Debug)]
pub enum DisruptionStory {
    /// A person writes a Manual record, perhaps with a deadline, and may edit it later.
    Manual { force_after: Option<Duration>, by_provider_id: bool, edit: Option<(Duration, RecordEdit)> },
    /// A machine that goes unannounced, under a hand-written record, and leaves its name to another.
    NameReused { after: Duration },
    /// A machine under a hand-written record falls silent, and later recovers.
    Hang { after: Duration },
    /// A hand-written record for any cause that can wait.
    Request { cause: &'static str, cancelled_after: Option<Duration> },
    /// cluster-autoscaler taints the node, and may think better of it.
    ScaleDown { lifted_after: Option<Duration> },
    /// A person pauses the policy for a while.
    Pause { length: Duration },
    /// The gate has each of these troubles for a while, and then opens.
    GateShuts { spells: Vec<(Trouble, Duration)> },
    /// A GitOps tool puts every Deployment's count back.
    Revert,
    /// A volume is still attached to the node for a while.
    SlowDetach,
}

impl DisruptionStory {
    /// Plays the story to its end.
    pub async fn play(self, node: &SimNode) {
        match self {
            Self::Manual { force_after, by_provider_id, edit } => {
                node.drain_by_hand(force_after, by_provider_id, edit).await
            }
            Self::NameReused { after } => {
                node.drain_by_hand(None, false, None).await;
                sleep(after).await;
                node.replace().await;
            }
            Self::Hang { after } => {
                node.drain_by_hand(None, false, None).await;
                sleep(after).await;
                node.hang().await;
            }
            Self::Request { cause, cancelled_after } => node.request(cause, cancelled_after).await,
            Self::ScaleDown { lifted_after } => node.scale_down(lifted_after).await,
            Self::Pause { length } => node.pause(length).await,
            Self::GateShuts { spells } => node.shut_gate(spells).await,
            Self::Revert => node.revert_counts().await,
            Self::SlowDetach => node.detach_slowly().await,
        }
    }
}

impl SimNode {
    async fn drain_by_hand(
        &self,
        force_after: Option<Duration>,
        by_provider_id: bool,
        edit: Option<(Duration, RecordEdit)>,
    ) {
        let mut spec = json!({"cause": "Manual"});
        if by_provider_id {
            spec["providerID"] = self.machine.provider_id().into();
        } else {
            spec["nodeName"] = self.machine.name.as_str().into();
        }
        let asked_at = self.world.now();
        let mut deadline = force_after.map(|after| self.world.now() + after);
        let force = |spec: &mut Value, deadline| {
            spec["deadline"] = stamp(deadline);
            spec["force"] = true.into();
        };
        if let Some(deadline) = deadline {
            force(&mut spec, deadline);
        }
        let name = format!("drain-{}-{}", self.machine.name, self.world.lock().store().revision());
        let record = json!({"metadata": {"name": name}, "spec": spec});
        self.world.lock().insert("person", Kind::Record, &name, record);
        if let Some((after, edit)) = edit {
            sleep(after).await;
            let mut state = self.world.lock();
            deadline = None;
            match edit {
                RecordEdit::Delete => state.remove("person", Kind::Record, &name),
                RecordEdit::Cancel => state
                    .edit("person", Kind::Record, &name, |record| record["spec"]["cancelled"] = true.into()),
                RecordEdit::SetDeadline(after) => {
                    let moved = *deadline.insert(state.now() + after);
                    state.edit("person", Kind::Record, &name, |record| force(&mut record["spec"], moved));
                }
            }
        }
        // The run must not end while davit is rightly waiting for this.
        if let Some(deadline) = deadline {
            sleep(self.world.now().duration_until(deadline).try_into().unwrap_or_default()).await;
            // A policy may have given the node back by now.
            let is_live = self
                .world
                .lock()
                .store()
                .get(Kind::Record, &name)
                .is_some_and(|it| it.status()["message"] != "The node is given back.");
            if edit.is_none() && is_live {
                self.note_deadline(asked_at);
            }
        }
    }

    async fn request(&self, cause: &str, cancelled_after: Option<Duration>) {
        let name = format!("request-{}", self.world.lock().store().revision());
        let record =
            json!({"metadata": {"name": name}, "spec": {"nodeName": self.machine.name, "cause": cause}});
        self.world.lock().insert("person", Kind::Record, &name, record);
        if let Some(after) = cancelled_after {
            sleep(after).await;
            self.world
                .lock()
                .edit("person", Kind::Record, &name, |record| record["spec"]["cancelled"] = true.into());
        }
    }

    async fn scale_down(&self, lifted_after: Option<Duration>) {
        self.set_taint(
            "autoscaler",
            AUTOSCALER_TAINT,
            Some(json!({"key": AUTOSCALER_TAINT, "effect": "NoSchedule"})),
        );
        if let Some(after) = lifted_after {
            sleep(after).await;
            self.set_taint("autoscaler", AUTOSCALER_TAINT, None);
        }
    }

    async fn pause(&self, length: Duration) {
        let set = |is_paused: bool| {
            self.world
                .lock()
                .edit("person", Kind::Policy, POOL, |policy| policy["spec"]["paused"] = is_paused.into())
        };
        set(true);
        sleep(length).await;
        set(false);
    }

    /// It waits a little for a surge to undo.
    async fn revert_counts(&self) {
        let _ = tokio::time::timeout(Duration::from_secs(20), self.world.changed(Kind::Deployment)).await;
        self.wait(0, 1_000).await;
        let state = &mut *self.world.lock();
        for deployment in state.store().all(Kind::Deployment).cloned().collect::<Vec<_>>() {
            let in_git = original_replicas(&deployment);
            state.edit("gitops", Kind::Deployment, &deployment.key, |it| {
                it["spec"]["replicas"] = in_git.into()
            });
        }
    }

    async fn detach_slowly(&self) {
        let name = format!("volume-{}", self.world.lock().store().revision());
        let spec = json!({"nodeName": self.machine.name, "source": {"persistentVolumeName": name}});
        self.world.lock().insert(
            "csi",
            Kind::Attachment,
            &name,
            json!({"metadata": {"name": name}, "spec": spec}),
        );
        self.wait(10_000, 40_000).await;
        self.world.lock().remove("csi", Kind::Attachment, &name);
    }
}
