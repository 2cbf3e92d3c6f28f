//! davit's processes: started, paused, stopped, crashed and started again.

use std::{pin::pin, time::Duration};

use futures::future::{Either, select};
use jiff::SignedDuration;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep},
};

use crate::{
    engine::{
        davit::run_davit,
        faults::Fault,
        state::{Actor, World},
    },
    jobs::{guard::webhook::Endpoint, notices::world::agent::AgentHost},
};

const SKEW_MAX_MILLIS: i64 = 10_000;
/// What the kubelet allows between SIGTERM and SIGKILL.
const SHUTDOWN_MAX: Duration = Duration::from_secs(30);

/// What can be done to a process from outside.
#[derive(Clone, Copy, Debug)]
pub enum Signal {
    Crash,
    Pause(Duration),
    /// A pause that lasts until the next signal.
    Freeze,
    Thaw,
    Terminate,
}

/// One start of a controller or an agent.
pub struct Process {
    /// How far ahead its wall clock is.
    pub skew: SignedDuration,
    pub cut_off_until: Instant,
    /// `None` for a controller.
    pub agent_host: Option<AgentHost>,
    /// `None` unless it reviews evictions.
    pub guard: Option<Endpoint>,
    signals: Option<mpsc::UnboundedSender<Signal>>,
}

impl Process {
    /// Whether it has neither exited nor crashed.
    pub fn is_alive(&self) -> bool {
        self.signals.is_some()
    }

    /// Whether it is alive, and not cut off from the API server.
    pub fn is_reachable(&self) -> bool {
        self.is_alive() && self.cut_off_until <= Instant::now()
    }

    /// A crash takes effect at once, and any other signal when the process next yields.
    pub fn signal(&mut self, signal: Signal) {
        match (&self.signals, signal) {
            (_, Signal::Crash) => self.signals = None,
            (Some(signals), _) => _ = signals.send(signal),
            (None, _) => {}
        }
    }
}

/// Keeps a replica running or, given a host, that machine's agent.
pub async fn keep_running(world: World, agent_host: Option<AgentHost>) {
    loop {
        let (process, signals) = start_process(&world, agent_host.clone());
        run_process(&world, process, signals).await;
        let delay = world.lock().millis(0..=3_000);
        sleep(delay).await;
    }
}

/// Runs a process that has been started, until it exits or crashes.
pub async fn run_process(world: &World, process: usize, mut signals: mpsc::UnboundedReceiver<Signal>) {
    let (terminate, terminated) = oneshot::channel();
    let mut terminate = Some(terminate);
    let mut davit = pin!(run_davit(world, process, async { _ = terminated.await }));
    // davit is one future: not polling it pauses it, and dropping it is a crash.
    let ending = loop {
        let signal = match select(pin!(signals.recv()), &mut davit).await {
            Either::Left((signal, _)) => signal,
            Either::Right(_) => break "exits",
        };
        match signal {
            None | Some(Signal::Crash) => break "crashes",
            Some(Signal::Pause(length)) => sleep(length).await,
            Some(Signal::Freeze) => {
                if signals.recv().await.is_none() {
                    break "crashes";
                }
            }
            Some(Signal::Thaw) => {}
            Some(Signal::Terminate) => {
                if let Some(terminate) = terminate.take() {
                    let _ = terminate.send(());
                    world.spawn(kill_later(world.clone(), process));
                }
            }
        }
    };
    let mut state = world.lock();
    state.signal(process, Signal::Crash);
    state.trace.say(Actor::Davit(process), format_args!("{ending}"));
}

/// Adds a process to the state, and returns its number and its signals.
pub fn start_process(
    world: &World,
    agent_host: Option<AgentHost>,
) -> (usize, mpsc::UnboundedReceiver<Signal>) {
    let mut state = world.lock();
    let process = state.processes.len();
    let skew = if state.strikes(Fault::ClockSkew, Actor::Davit(process), "start") {
        SignedDuration::from_millis(state.rng.i64(-SKEW_MAX_MILLIS..=SKEW_MAX_MILLIS))
    } else {
        SignedDuration::ZERO
    };
    state.trace.say(Actor::Davit(process), format_args!("starts, with its clock off by {skew:#}"));
    let (sender, signals) = mpsc::unbounded_channel();
    state.processes.push(Process {
        skew,
        cut_off_until: Instant::now(),
        agent_host,
        guard: None,
        signals: Some(sender),
    });
    (process, signals)
}

async fn kill_later(world: World, process: usize) {
    sleep(SHUTDOWN_MAX).await;
    world.lock().signal(process, Signal::Crash);
}
