//! What the recommender reads: usage, kills, and a checkpoint from some later version.

use std::time::Duration;

use davit_lab::{resize, sizing};
use serde_json::json;
use tokio::time::sleep;

use super::history::INHERITED_TARGET;
use crate::{
    cluster::{apps::App, names::NAMESPACE, node::SimNode},
    engine::state::State,
    server::{Kind, stamp},
};

const PERIOD: Duration = Duration::from_secs(5);
/// In this time any pause of davit's ends, and its watches catch up.
const RECOVERY: Duration = Duration::from_secs(90);
const RELIST_ROUNDS: u64 = 8;

/// Gives each app named `app…` a VPA that is Off, and stores a checkpoint that davit cannot read.
pub fn install_recommender(state: &mut State, apps: &[App]) {
    for app in apps.iter().filter(|app| app.name.starts_with("app")) {
        let (key, owner) =
            (format!("{NAMESPACE}/{}", app.name), app.workload().stateful_set(app.nodes.len()));
        let mut vpa = resize::vpa(&owner, "Off");
        if state.settings.has_history {
            let row = json!({"containerName": "main", "target": {"cpu": "1", "memory": INHERITED_TARGET.to_string()}});
            vpa["status"] = json!({"recommendation": {"containerRecommendations": [row]}});
            state.is_history_away = true;
        }
        state.insert("setup", Kind::Vpa, &key, vpa);
        state.insert("setup", Kind::StatefulSet, &key, owner);
    }
    let spec = json!({"vpaObjectName": "app0", "containerName": "other"});
    let checkpoint = json!({"metadata": {"name": "app0-other"}, "spec": spec, "status": {"version": "v4"}});
    state.insert("setup", Kind::Checkpoint, &format!("{NAMESPACE}/app0-other"), checkpoint);
}

impl SimNode {
    pub(super) async fn use_memory(&self, calm_after: Duration) {
        let key = format!("{NAMESPACE}/app0");
        let owner = self
            .world
            .lock()
            .store()
            .get(Kind::StatefulSet, &key)
            .map(|it| it.value.clone())
            .unwrap_or_default();
        let mut rounds = (calm_after + RECOVERY).as_secs() / PERIOD.as_secs();
        let has_history = self.world.lock().settings.has_history;
        let history_returns = if has_history {
            self.world.lock().rng.u64(..=calm_after.as_secs() / PERIOD.as_secs())
        } else {
            0
        };
        for round in 0.. {
            self.world.lock().is_history_away = round < history_returns;
            // The pod is deleted with its kill, so nobody could learn of that while pods cannot be listed.
            if self.world.lock().lasting.unlisted.is_some() {
                rounds = rounds.max(round + RELIST_ROUNDS);
            }
            if round == rounds {
                break;
            }
            self.report_usage();
            match round {
                3 => self.world.lock().remove("person", Kind::StatefulSet, &key),
                6 => self.world.lock().insert("person", Kind::StatefulSet, &key, owner.clone()),
                _ => {}
            }
            sleep(PERIOD).await;
        }
        let state = &mut *self.world.lock();
        let (pod, now) = (format!("{key}-0"), stamp(state.now()));
        state.edit("kubelet", Kind::Pod, &pod, |pod| {
            let end = json!({"terminated": {"reason": "OOMKilled", "startedAt": now, "finishedAt": now}});
            pod["status"]["containerStatuses"] =
                json!([{"name": "main", "allocatedResources": {"memory": "9G"}, "lastState": end}]);
        });
        state.remove("person", Kind::Pod, &pod);
    }

    fn report_usage(&self) {
        let state = &mut *self.world.lock();
        for pod in state
            .store()
            .all(Kind::Pod)
            .filter(|pod| pod.name().starts_with("app"))
            .cloned()
            .collect::<Vec<_>>()
        {
            let sample = sizing::usage(
                &pod.value,
                state.now(),
                100,
                state.pick(&[300, 300, 300, 500, 900, 2000]) * state.rng.u64(1_000_000..2_000_000),
            );
            state.remove("metrics", Kind::PodMetrics, &pod.key);
            state.insert("metrics", Kind::PodMetrics, &pod.key, sample);
        }
    }
}
