//! Stories in which the cloud acts: its notices, and what then happens to the machine.

use std::{pin::pin, time::Duration};

use davit_lab::{Machine, metadata, notice};
use futures::future::{join, select};
use jiff::Timestamp;
use serde_json::json;
use tokio::time::sleep;

use super::Stage;
use crate::{
    agent::Post,
    checks::Happening,
    cloud::{self, Notice},
    names::POOL,
    replicas::keep_running,
    server::{Kind, merge, stamp},
};

const WARNING: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// `is_replaced` is whether the next machine takes the Node's name.
    Terminated { is_replaced: bool },
    /// It is started again a little later.
    Stopped,
}

impl Stage {
    pub(super) async fn reclaim(&self, age: Duration, fate: Fate, is_reserved: bool) {
        let (id, issued) = (&self.machine.instance_id, whole(self.world.now() - age));
        let deadline = issued + WARNING;
        let body = match fate {
            Fate::Stopped => notice::spot(id, issued).replace(r#""terminate""#, r#""stop""#),
            _ if is_reserved => notice::capacity_reservation(id, issued, deadline),
            _ => notice::spot(id, issued),
        };
        let sent = self.world.now();
        let end = async {
            let warning = sleep(sent.duration_until(deadline).try_into().unwrap_or_default());
            let action = if fate == Fate::Stopped { "stop" } else { "terminate" };
            let shown = (!is_reserved).then(|| metadata::spot(action, deadline));
            select(pin!(warning), pin!(self.keep_agent_running(shown))).await;
            self.meet_deadline(sent);
            self.shut_down(fate).await;
        };
        join(self.send(body, issued, "SpotInterruption"), end).await;
    }

    pub(super) fn meet_deadline(&self, warned_at: Timestamp) {
        self.world.lock().observe(&Happening::DeadlineCame { machine: &self.machine, warned_at });
    }

    /// Never returns: the agent goes with its machine.
    async fn keep_agent_running(&self, spot_notice: Option<String>) {
        let is_selected = self.machine.labels.get("pool").is_some_and(|pool| pool == POOL);
        let has_agent = self.world.lock().settings.has_agents && is_selected;
        match spot_notice.filter(|_| has_agent) {
            Some(notice) => {
                keep_running(self.world.clone(), Some(Post::showing(&self.machine, notice))).await
            }
            None => std::future::pending().await,
        }
    }

    pub(super) async fn shut_down(&self, fate: Fate) {
        self.kubelets.power_off(&self.machine.name);
        let issued = whole(self.world.now());
        let state = if fate == Fate::Stopped { "stopping" } else { "shutting-down" };
        let body = notice::state_change(&self.machine.instance_id, issued, state);
        join(self.send(body, issued, "InstanceStopped"), self.meet(fate)).await;
    }

    pub(super) async fn meet(&self, fate: Fate) {
        self.wait(3_000, 12_000).await;
        if self.world.lock().settings.is_nth {
            return join(self.report_off(fate), self.outlast_machine(fate)).await.1;
        }
        self.settle(fate).await;
    }

    /// The Node stays a while after its machine, which is when the out-of-service taint matters.
    async fn outlast_machine(&self, fate: Fate) {
        self.mark_unreachable();
        self.wait(0, 8_000).await;
        self.settle(fate).await;
    }

    async fn report_off(&self, fate: Fate) {
        let (issued, state) =
            (whole(self.world.now()), if fate == Fate::Stopped { "stopped" } else { "terminated" });
        if fate != Fate::Stopped {
            self.world.lock().cloud.terminated.insert(self.machine.provider_id());
        }
        self.send(notice::state_change(&self.machine.instance_id, issued, state), issued, "InstanceStopped")
            .await;
    }

    async fn settle(&self, fate: Fate) {
        match fate {
            Fate::Terminated { is_replaced: true } => self.replace().await,
            Fate::Terminated { is_replaced: false } => {
                self.remove_node();
                self.launch_replacement();
            }
            Fate::Stopped => {
                self.mark_unreachable();
                let issued = whole(self.world.now());
                let stopped = notice::state_change(&self.machine.instance_id, issued, "stopped");
                let stage = self.clone();
                // Not awaited: a late notice must not keep the machine off.
                self.world.spawn(async move { stage.send(stopped, issued, "InstanceStopped").await });
                self.wait(35_000, 45_000).await;
                self.restart().await;
            }
        }
    }

    pub(super) async fn hang(&self) {
        self.kubelets.power_off(&self.machine.name);
        self.wait(3_000, 12_000).await;
        self.mark_unreachable();
        self.wait(60_000, 100_000).await;
        self.restart().await;
    }

    async fn restart(&self) {
        let now = self.world.now();
        self.world.lock().cloud.restarts.insert(self.machine.provider_id(), now);
        self.boot(&self.machine).await;
    }

    pub(super) async fn replace(&self) {
        self.remove_node();
        self.wait(0, 2_000).await;
        let instance_id = Machine::new(&self.machine.name, 0).instance_id;
        let machine = Machine { instance_id, ..self.machine.clone() };
        self.world.lock().cloud.pool.note_successor(&self.machine, &machine);
        self.boot(&machine).await;
    }

    pub(super) async fn join_doomed(&self, registers_after: Duration) {
        let mut machine = Machine::new(&format!("{}-new", self.machine.name), 0);
        machine.labels.clone_from(&self.machine.labels);
        let stage = Stage { machine, ..self.clone() };
        let register = async {
            sleep(registers_after).await;
            stage.boot(&stage.machine).await;
        };
        let fate = Fate::Terminated { is_replaced: false };
        join(stage.reclaim(Duration::from_secs(45), fate, false), register).await;
    }

    pub(super) async fn recommend_rebalance(&self) {
        let issued = whole(self.world.now());
        self.send(notice::rebalance(&self.machine.instance_id, issued), issued, "Rebalance").await;
    }

    pub(super) async fn send_stray(&self) {
        let stage = Stage { machine: Machine::new("elsewhere", 0), ..self.clone() };
        let issued = whole(self.world.now());
        stage.send(notice::spot(&stage.machine.instance_id, issued), issued, "SpotInterruption").await;
    }

    pub(super) async fn send_garbage(&self) {
        let running = notice::state_change(&self.machine.instance_id, self.world.now(), "running");
        let body = self.world.lock().pick(&["", "{", r#"{"source":"aws.s3"}"#, &running]).to_owned();
        cloud::send(&self.world, body, None).await;
    }

    pub(super) async fn send(&self, body: String, issued: Timestamp, cause: &'static str) {
        let is_wrapped = self.world.lock().rng.u8(..4) == 0;
        let body = if is_wrapped { notice::through_sns(&body) } else { body };
        let notice = Notice { provider_id: self.machine.provider_id(), issued, cause };
        cloud::send(&self.world, body, Some(notice)).await;
    }

    pub(super) async fn boot(&self, machine: &Machine) {
        let boot = || self.kubelets.boot(std::slice::from_ref(machine));
        // Another story may delete the Node halfway.
        if boot().await.is_err() {
            boot().await.expect("kubelets meet no faults");
        }
    }

    pub(super) fn remove_node(&self) {
        self.kubelets.power_off(&self.machine.name);
        self.world.lock().remove("cloud", Kind::Node, &self.machine.name);
    }

    pub(super) fn mark_unreachable(&self) {
        let mut state = self.world.lock();
        let ready = json!({"type": "Ready", "status": "Unknown", "reason": "NodeStatusUnknown", "lastTransitionTime": stamp(state.now())});
        state.edit("lifecycle", Kind::Node, &self.machine.name, |node| {
            merge(&mut node["status"], &json!({"conditions": [ready]}), true);
        });
    }

    pub(super) async fn wait(&self, min_millis: u64, max_millis: u64) {
        let length = self.world.lock().millis(min_millis..=max_millis);
        sleep(length).await;
    }
}

/// Notices give their time in whole seconds.
pub(super) fn whole(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}
