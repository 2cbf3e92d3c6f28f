//! The policy, and stories about work that can wait.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use super::Stage;
use crate::{
    checks::facts::original_replicas,
    names::{AUTOSCALER_TAINT, POOL, ZONE},
    scenario::{Policy, SETTLE_TIMEOUT},
    server::Kind,
    state::State,
};

pub fn install_policy(state: &mut State, policy: &Policy) {
    let mut budgets = vec![json!({"nodes": policy.nodes})];
    budgets.extend(policy.one_per_zone.then(|| json!({"nodes": 1, "per": ZONE})));
    let mut manual = json!({"cause": "Manual", "then": policy.then});
    if policy.then == "GiveBack" {
        manual["giveBackAfter"] = "3s".into();
    }
    let spec = json!({
        "nodeSelector": {"matchLabels": {"pool": POOL}},
        "budgets": budgets,
        "settleTimeout": format!("{}s", SETTLE_TIMEOUT.as_secs()),
        "causes": [manual],
    });
    state.insert("setup", Kind::Policy, POOL, json!({"metadata": {"name": POOL}, "spec": spec}));
}

impl Stage {
    pub(super) async fn request(&self, cause: &str, cancelled_after: Option<Duration>) {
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

    pub(super) async fn scale_down(&self, lifted_after: Option<Duration>) {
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

    pub(super) async fn pause(&self, length: Duration) {
        let set = |is_paused: bool| {
            self.world
                .lock()
                .edit("person", Kind::Policy, POOL, |policy| policy["spec"]["paused"] = is_paused.into())
        };
        set(true);
        sleep(length).await;
        set(false);
    }

    /// For a while, the policy has a rollout's nodes fenced and not drained.
    pub(super) async fn only_cordon(&self, length: Duration) {
        let set = |causes: Value| {
            self.world.lock().edit("person", Kind::Policy, POOL, |policy| policy["spec"]["causes"] = causes)
        };
        set(json!([{"cause": "Rollout", "action": "Cordon"}]));
        sleep(length).await;
        set(json!([]));
    }

    /// It waits a little for a surge to undo.
    pub(super) async fn revert_counts(&self) {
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

    pub(super) async fn detach_slowly(&self) {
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
