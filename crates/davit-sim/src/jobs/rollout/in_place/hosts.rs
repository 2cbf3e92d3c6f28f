//! Machines that reboot, on the word of the production agent or of another tool.

use std::{collections::BTreeSet, pin::pin, sync::Arc, time::Duration};

use davit_controller::{
    Environment,
    agent::{Host, RebootConfig, run_rebooter},
};
use futures::future::{BoxFuture, FutureExt, pending, ready, select};
use serde_json::Value;
use tokio::time::sleep;

use crate::{
    cluster::{names::FENCE_NOTE, node::SimNode},
    engine::{
        check::Observation,
        faults::Fault,
        processes::{Signal, keep_running},
        state::{Actor, State, World},
    },
    jobs::{notices::world::agent::AgentHost, rollout::checks::is_fenced_for},
    server::Kind,
};

const SENTINEL_PERIOD: Duration = Duration::from_secs(5);

/// The truth about the machines, by node name.
#[derive(Default)]
pub struct Hosts {
    pub sentinels: BTreeSet<String>,
    /// Those that are shutting down, or off.
    pub down: BTreeSet<String>,
    /// Those whose reboot has met a mishap.
    pub unlucky: BTreeSet<String>,
    /// How many times a reboot command has been reached.
    pub commands: usize,
}

/// Runs the part of an agent that reboots. Never returns.
pub async fn run_reboot_agent(world: &World, process: usize, node: &str, env: &Environment) {
    let config = RebootConfig {
        node: node.into(),
        host: Arc::new(Shell { world: world.clone(), process, node: node.to_owned() }),
        reboots: world.lock().settings.in_place.is_some_and(|setup| !setup.is_external),
        period: SENTINEL_PERIOD,
        delay: Default::default(),
        dry_run: false,
    };
    run_rebooter(&config, env).await
}

/// A machine as one agent process reaches it.
struct Shell {
    world: World,
    process: usize,
    node: String,
}

impl Host for Shell {
    fn has_sentinel(&self) -> BoxFuture<'_, Result<bool, String>> {
        ready(Ok(self.world.lock().hosts.sentinels.contains(&self.node))).boxed()
    }

    fn reboot(&self) -> BoxFuture<'_, Result<(), String>> {
        let state = &mut *self.world.lock();
        match run_command(state, Actor::Davit(self.process), &self.node) {
            Some(Fault::AgentDiesWithOrder) => {
                state.signal(self.process, Signal::Crash);
                pending().boxed()
            }
            Some(Fault::RebootFails) => ready(Err("exit status 1".into())).boxed(),
            _ => ready(Ok(())).boxed(),
        }
    }
}

/// Has the machine begin to shut down, unless a mishap prevents that. Returns the mishap.
fn run_command(state: &mut State, actor: Actor, node: &str) -> Option<Fault> {
    let mishap = state.settings.in_place.and_then(|setup| setup.mishap);
    let mishap = mishap.filter(|(number, _)| *number == state.hosts.commands).map(|(_, fault)| fault);
    state.hosts.commands += 1;
    state.trace.mix_in((actor, node));
    state.trace.say(actor, format_args!("reboot {node}"));
    state.observe(&Observation::RebootCommanded { node });
    if let Some(fault) = mishap {
        state.hosts.unlucky.insert(node.to_owned());
        state.note_fault_without_excuse(fault, actor, node);
    }
    if matches!(mishap, None | Some(Fault::NodeNeverReturns)) {
        state.hosts.down.insert(node.to_owned());
        state.wake(Kind::Node);
    }
    mishap
}

/// Whether the machine will stay off until a person sees to it.
pub fn is_lost(state: &State, node: &str) -> bool {
    let mishap = state.settings.in_place.and_then(|setup| setup.mishap);
    matches!(mishap, Some((_, Fault::NodeNeverReturns)))
        && state.hosts.unlucky.contains(node)
        && state.hosts.down.contains(node)
}

impl SimNode {
    /// Runs the machine's agent in each of its boots. Returns once the machine is off for good.
    pub async fn run_machine(self) {
        let name = &self.machine.name;
        if self.world.lock().settings.in_place.is_some_and(|setup| setup.is_external) {
            self.world.spawn(self.clone().run_other_tool());
        }
        loop {
            let agent = keep_running(self.world.clone(), Some(AgentHost::rebooting(&self.machine)));
            select(pin!(agent), pin!(self.await_shutdown())).await;
            self.cut_power();
            if !self.await_power().await {
                return;
            }
            {
                let state = &mut *self.world.lock();
                state.hosts.down.remove(name);
                state.images.booted.insert(name.clone(), state.images.wanted());
                if state.settings.in_place.is_some_and(|setup| !setup.keeps_sentinels) {
                    state.hosts.sentinels.remove(name);
                }
            }
            self.restart().await;
        }
    }

    /// The agent outlives its command for a moment, in which it can crash and be started again.
    async fn await_shutdown(&self) {
        while !self.world.lock().hosts.down.contains(&self.machine.name) {
            self.world.changed(Kind::Node).await;
        }
        self.wait(0, 5_000).await;
    }

    fn cut_power(&self) {
        self.kubelets.power_off(&self.machine.name);
        for process in &mut self.world.lock().processes {
            if process.agent_host.as_ref().is_some_and(|host| host.node == self.machine.name) {
                process.signal(Signal::Crash);
            }
        }
    }

    /// Returns whether the machine is to boot. One that is lost is left, deleted or mended, long after its halt.
    async fn await_power(&self) -> bool {
        self.wait(1_000, 8_000).await;
        let is_lost = is_lost(&self.world.lock(), &self.machine.name);
        // A quick reboot is over before Kubernetes notices.
        if is_lost || self.world.lock().rng.bool() {
            self.mark_unreachable();
            self.wait(1_000, 8_000).await;
        }
        if !is_lost {
            return true;
        }
        self.wait(60_000, 150_000).await;
        let fate = self.world.lock().rng.u8(..3);
        if fate == 0 {
            self.remove_node();
        }
        fate == 1
    }

    /// Reboots the node once for each fence of a rollout, when its Drained condition is true.
    async fn run_other_tool(self) {
        let (name, mut served) = (&self.machine.name, Value::Null);
        loop {
            sleep(Duration::from_secs(1)).await;
            let state = &mut *self.world.lock();
            let Some(node) = state.store().get(Kind::Node, name).cloned() else { return };
            let note: Value = node.annotation(FENCE_NOTE).and_then(|it| it.parse().ok()).unwrap_or_default();
            let is_due = node.is("Drained") && is_fenced_for(&node, "Rollout") && note["since"] != served;
            if is_due && !state.hosts.down.contains(name) {
                served = note["since"].clone();
                run_command(state, Actor::Other("tool"), name);
            }
        }
    }
}
