//! A NodeRollout in place, and what people do to it.

use std::time::Duration;

use serde_json::json;
use tokio::{task::spawn_local, time::sleep};

use crate::{
    cluster::node::SimNode,
    disruption::facts::has_ended,
    engine::state::State,
    jobs::rollout::{
        brake::images::{NEXT, publish, ship},
        in_place::{checks::is_patched, draws::InPlaceSetup},
    },
    server::{Kind, Object},
};

const NAME: &str = "patch";
const LABEL: &str = "example.com/patched";
/// Longer than any reboot that goes well, and far shorter than the default.
const NODE_TIMEOUT: &str = "40s";
const PERIOD: Duration = Duration::from_secs(2);
/// How many periods the rollout gets, before the run's own time to settle.
const PATIENCE: usize = 300;

/// Stores a NodeRollout that selects the first nodes, and asks for nothing yet.
pub fn install_maintenance(state: &mut State, setup: InPlaceSetup) {
    for name in setup.members() {
        state.edit("setup", Kind::Node, &name, |node| node["metadata"]["labels"][LABEL] = "true".into());
    }
    let spec = json!({
        "nodeSelector": {"matchLabels": {LABEL: "true"}},
        "inPlace": {"method": if setup.is_external { "External" } else { "Reboot" }},
        "maxUnavailable": setup.unavailable,
        "nodeTimeout": NODE_TIMEOUT,
    });
    state.insert("setup", Kind::Rollout, NAME, json!({"metadata": {"name": NAME}, "spec": spec}));
}

/// Sets `spec.after` to now, as `davit reboot` does.
pub fn ask_for_reboots(state: &mut State) {
    let now = format!("{:.3}", state.now());
    state.edit("person", Kind::Rollout, NAME, |rollout| rollout["spec"]["after"] = now.into());
}

/// What happens to nodes that are patched in place.
#[derive(Clone, Debug)]
pub enum InPlaceStory {
    /// From now on the machine runs its agent, and can be rebooted.
    RunMachine,
    /// Every node needs a reboot, and a person may ask for another halfway.
    Patch { asks_again: bool },
    /// A person cancels a drain of the rollout's, and later deletes its record to let the rollout go on.
    CancelDrain,
}

impl InPlaceStory {
    /// Plays the story to its end.
    pub async fn play(self, node: &SimNode) {
        match self {
            Self::RunMachine => drop(spawn_local(node.world.clone().guard(node.clone().run_machine()))),
            Self::Patch { asks_again } => node.patch(asks_again).await,
            Self::CancelDrain => node.cancel_drain().await,
        }
    }
}

impl SimNode {
    async fn patch(&self, asks_again: bool) {
        {
            let state = &mut *self.world.lock();
            match state.settings.in_place.filter(|setup| setup.has_sentinels) {
                Some(setup) => {
                    publish(state, NEXT);
                    state.hosts.sentinels.extend(setup.members());
                }
                None => ship(state, NEXT),
            }
        }
        if asks_again {
            self.wait(1_000, 60_000).await;
            self.set_version(NEXT + 1);
        }
        for _ in 0..PATIENCE {
            sleep(PERIOD).await;
            if is_patched(&self.world.lock()).is_ok() {
                break;
            }
        }
    }

    async fn cancel_drain(&self) {
        let is_live = |record: &Object| record.spec()["rollout"].is_object() && !has_ended(record);
        let record = self.world.lock().store().all(Kind::Record).find(|it| is_live(it)).cloned();
        let Some(record) = record else { return };
        self.world
            .lock()
            .edit("person", Kind::Record, &record.key, |it| it["spec"]["cancelled"] = true.into());
        self.wait(1_000, 40_000).await;
        self.world.lock().remove("person", Kind::Record, &record.key);
    }
}
