//! Stories of machines that fail with no notice, and the policy that repairs them.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tokio::time::sleep;

use crate::{
    cluster::{
        names::{FOREIGN_NO_EXECUTE, POOL},
        node::SimNode,
    },
    engine::state::State,
    jobs::health::draws::NODE_GRACE,
    scenario::settings::HealthMode,
    server::{Kind, merge, stamp},
};

/// Adds a rule that replaces silent nodes to the pool's policy, which it makes if there is none.
pub fn install_repair_policy(state: &mut State) {
    let rule = json!({"condition": "Ready", "status": "Unknown", "after": "10s", "then": "Replace"});
    state.insert("setup", Kind::Policy, POOL, json!({"metadata": {"name": POOL}, "spec": {}}));
    // The defaults would use up most of the time in which a run must settle.
    let repair = json!({"rules": [rule], "stormCooldown": "8s", "stormInterval": "4s"});
    state.edit("setup", Kind::Policy, POOL, |policy| policy["spec"]["repair"] = repair);
}

/// How a node fails with no notice.
#[derive(Clone, Debug)]
pub enum HealthStory {
    /// The kubelet falls silent, perhaps after it has reported that it is not Ready.
    Fail {
        reports_first: bool,
        /// When the machine is stopped, or else it hangs and still reads as running.
        stopped_after: Option<Duration>,
        back_after: Option<Duration>,
    },
    /// Someone else's NoExecute taint.
    NoExecute { length: Duration, is_dated: bool },
}

impl HealthStory {
    /// Plays the story to its end.
    pub async fn play(self, node: &SimNode) {
        match self {
            Self::Fail { reports_first, stopped_after, back_after } => {
                node.fail(reports_first, stopped_after, back_after).await
            }
            Self::NoExecute { length, is_dated } => node.turn_pods_out(length, is_dated).await,
        }
    }
}

impl SimNode {
    async fn fail(&self, reports_first: bool, stopped_after: Option<Duration>, back_after: Option<Duration>) {
        if reports_first {
            let now = stamp(self.world.now());
            let ready = json!({"type": "Ready", "status": "False", "lastHeartbeatTime": now, "lastTransitionTime": now});
            self.edit_node("kubelet", |node| {
                merge(&mut node["status"], &json!({"conditions": [ready]}), true)
            });
            self.wait(0, 15_000).await;
        }
        self.kubelets.power_off(&self.machine.name);
        if self.world.lock().settings.health == HealthMode::Assist {
            sleep(NODE_GRACE).await;
            self.mark_unreachable();
        }
        if let Some(after) = stopped_after {
            self.set_state("stopping");
            sleep(after).await;
            self.set_state("stopped");
        }
        let Some(after) = back_after else { return };
        sleep(after).await;
        if !self.world.lock().cloud.fleet.replaced.contains(&self.machine.instance_id) {
            self.set_state("running");
            self.wait(0, 10_000).await;
            self.boot(&self.machine).await;
        }
    }

    fn set_state(&self, name: &'static str) {
        let (mut state, id) = (self.world.lock(), self.machine.provider_id());
        let now = state.now();
        state.trace.say("cloud", format_args!("{} is {name}", self.machine.name));
        let was_stopped =
            state.cloud.fleet.states.insert(self.machine.instance_id.clone(), name) == Some("stopped");
        if name == "stopped" || was_stopped {
            state.cloud.off_until.insert(id, if name == "stopped" { Timestamp::MAX } else { now });
        }
    }

    async fn turn_pods_out(&self, length: Duration, is_dated: bool) {
        let mut taint = json!({"key": FOREIGN_NO_EXECUTE, "effect": "NoExecute"});
        if is_dated {
            taint["timeAdded"] = stamp(self.world.now());
        }
        self.set_taint("tainter", FOREIGN_NO_EXECUTE, Some(taint));
        sleep(length).await;
        self.set_taint("tainter", FOREIGN_NO_EXECUTE, None);
    }
}
