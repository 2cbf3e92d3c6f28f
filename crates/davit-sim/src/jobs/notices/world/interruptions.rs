//! Stories in which the cloud acts: its notices, and what then happens to the machine.

use std::{pin::pin, time::Duration};

use davit_lab::{Machine, metadata, notice};
use futures::future::{join, select};
use jiff::Timestamp;
use tokio::time::sleep;

use crate::{
    cloud::queue::{Notice, send_message},
    cluster::{names::POOL, node::SimNode},
    engine::processes::keep_running,
    jobs::notices::world::agent::AgentHost,
};

/// How long before it takes a spot machine AWS warns of that.
pub const SPOT_WARNING: Duration = Duration::from_secs(120);

/// What becomes of a machine that the cloud takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MachineEnding {
    /// `is_replaced` is whether the next machine takes the Node's name.
    Terminated { is_replaced: bool },
    /// It is started again a little later.
    Stopped,
}

impl SimNode {
    pub(super) async fn reclaim(&self, age: Duration, ending: MachineEnding, is_reserved: bool) {
        let (id, issued) = (&self.machine.instance_id, whole_seconds(self.world.now() - age));
        let deadline = issued + SPOT_WARNING;
        let body = match ending {
            MachineEnding::Stopped => notice::spot(id, issued).replace(r#""terminate""#, r#""stop""#),
            _ if is_reserved => notice::capacity_reservation(id, issued, deadline),
            _ => notice::spot(id, issued),
        };
        let sent = self.world.now();
        let end = async {
            let warning = sleep(sent.duration_until(deadline).try_into().unwrap_or_default());
            let action = if ending == MachineEnding::Stopped { "stop" } else { "terminate" };
            let shown = if is_reserved { None } else { Some(metadata::spot(action, deadline)) };
            select(pin!(warning), pin!(self.keep_agent_running(shown))).await;
            self.note_deadline(sent);
            self.shut_down(ending).await;
        };
        join(self.send(body, issued, "SpotInterruption"), end).await;
    }

    /// Never returns: the agent goes with its machine.
    async fn keep_agent_running(&self, spot_notice: Option<String>) {
        let is_selected = self.machine.labels.get("pool").is_some_and(|pool| pool == POOL);
        let has_agent = self.world.lock().settings.has_agents && is_selected;
        match spot_notice {
            Some(notice) if has_agent => {
                keep_running(self.world.clone(), Some(AgentHost::showing(&self.machine, notice))).await
            }
            _ => std::future::pending().await,
        }
    }

    /// Powers the machine off, and sends the notice of that.
    pub async fn shut_down(&self, ending: MachineEnding) {
        self.kubelets.power_off(&self.machine.name);
        let issued = whole_seconds(self.world.now());
        let state = if ending == MachineEnding::Stopped { "stopping" } else { "shutting-down" };
        let body = notice::state_change(&self.machine.instance_id, issued, state);
        join(self.send(body, issued, "InstanceStopped"), self.stay_off(ending)).await;
    }

    /// Plays what follows once the machine is off.
    pub async fn stay_off(&self, ending: MachineEnding) {
        self.wait(3_000, 12_000).await;
        if self.world.lock().settings.is_nth {
            return join(self.report_off(ending), self.outlast_machine(ending)).await.1;
        }
        self.end_machine(ending).await;
    }

    /// The Node stays a while after its machine, which is when the out-of-service taint matters.
    async fn outlast_machine(&self, ending: MachineEnding) {
        self.mark_unreachable();
        self.wait(0, 8_000).await;
        self.end_machine(ending).await;
    }

    async fn report_off(&self, ending: MachineEnding) {
        let (issued, state) = (
            whole_seconds(self.world.now()),
            if ending == MachineEnding::Stopped { "stopped" } else { "terminated" },
        );
        if ending != MachineEnding::Stopped {
            self.world.lock().cloud.terminated.insert(self.machine.provider_id());
        }
        self.send(notice::state_change(&self.machine.instance_id, issued, state), issued, "InstanceStopped")
            .await;
    }

    async fn end_machine(&self, ending: MachineEnding) {
        match ending {
            MachineEnding::Terminated { is_replaced: true } => self.replace().await,
            MachineEnding::Terminated { is_replaced: false } => {
                self.remove_node();
                self.launch_replacement();
            }
            MachineEnding::Stopped => {
                self.mark_unreachable();
                let issued = whole_seconds(self.world.now());
                let stopped = notice::state_change(&self.machine.instance_id, issued, "stopped");
                let node = self.clone();
                // Not awaited: a late notice must not keep the machine off.
                self.world.spawn(async move { node.send(stopped, issued, "InstanceStopped").await });
                self.wait(35_000, 45_000).await;
                self.restart().await;
            }
        }
    }

    pub(super) async fn reclaim_joining_node(&self, registers_after: Duration) {
        let mut machine = Machine::new(&format!("{}-new", self.machine.name), 0);
        machine.labels.clone_from(&self.machine.labels);
        let node = SimNode { machine, ..self.clone() };
        let register = async {
            sleep(registers_after).await;
            node.boot(&node.machine).await;
        };
        let ending = MachineEnding::Terminated { is_replaced: false };
        join(node.reclaim(Duration::from_secs(45), ending, false), register).await;
    }

    pub(super) async fn recommend_rebalance(&self) {
        let issued = whole_seconds(self.world.now());
        self.send(notice::rebalance(&self.machine.instance_id, issued), issued, "Rebalance").await;
    }

    pub(super) async fn send_stray(&self) {
        let node = SimNode { machine: Machine::new("elsewhere", 0), ..self.clone() };
        let issued = whole_seconds(self.world.now());
        node.send(notice::spot(&node.machine.instance_id, issued), issued, "SpotInterruption").await;
    }

    pub(super) async fn send_garbage(&self) {
        let running = notice::state_change(&self.machine.instance_id, self.world.now(), "running");
        let body = self.world.lock().pick(&["", "{", r#"{"source":"aws.s3"}"#, &running]).to_owned();
        send_message(&self.world, body, None).await;
    }

    /// Puts a notice about this machine on the queue, now and then through SNS.
    pub async fn send(&self, body: String, issued: Timestamp, cause: &'static str) {
        let is_wrapped = self.world.lock().rng.u8(..4) == 0;
        let body = if is_wrapped { notice::through_sns(&body) } else { body };
        let notice = Notice { provider_id: self.machine.provider_id(), issued, cause };
        send_message(&self.world, body, Some(notice)).await;
    }
}

/// Notices give their time in whole seconds.
pub fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}
