//! Reports one machine's reboot sentinel, and reboots the machine when its Node has an order for that.

use std::{sync::Arc, time::Duration};

use davit_api::request;
use davit_core::{
    cluster::{Node, Pod},
    disruption::Record,
    jobs::{
        Observation,
        reboot::{RebootAgent, RebootStep, Run, open_order, plan_reboot},
    },
    kernel::{Key, NodeName, Outcome, Refusal, Update},
};
use futures::future::BoxFuture;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until, timeout},
};

use crate::{
    Environment, perform,
    runtime::{
        call::{self, Failure, TIMEOUT},
        watch::Watches,
    },
};

/// How soon the agent looks again after a failure, or while an order waits.
const RECHECK: Duration = Duration::from_secs(2);
/// The longest that the loop sleeps, so that the liveness probe sees it turn.
const TICK: Duration = Duration::from_secs(15);
/// The longest that a command on the machine is waited for. It is shorter than the liveness probe's patience.
const COMMAND_TIME: Duration = Duration::from_secs(20);
const FAILURES_TO_REPORT: u32 = 5;
const SENTINEL: &str = "sentinel";
const REBOOT: &str = "reboot";

/// The machine that the agent runs on.
pub trait Host: Send + Sync {
    /// Whether the reboot sentinel is there.
    fn has_sentinel(&self) -> BoxFuture<'_, Result<bool, String>>;

    /// Has the machine reboot. It may be down before this returns.
    fn reboot(&self) -> BoxFuture<'_, Result<(), String>>;
}

/// What the flags ask of the part of an agent that reboots.
#[derive(Clone)]
pub struct RebootConfig {
    /// The name of the Node that the agent runs on.
    pub node: NodeName,
    /// That Node's machine.
    pub host: Arc<dyn Host>,
    /// Whether orders are carried out. Otherwise only the sentinel is reported.
    pub reboots: bool,
    /// How often the sentinel is looked for.
    pub period: Duration,
    /// How long after an order the machine is rebooted.
    pub delay: jiff::SignedDuration,
    /// Log what would be done, and neither write nor reboot.
    pub dry_run: bool,
}

/// Follows the agent's Node. Never returns.
pub async fn run_rebooter(config: &RebootConfig, env: &Environment) {
    let (output, updates) = mpsc::channel(16);
    let key = Key::cluster(config.node.clone());
    let watch = Watches::new(output).some::<Node>(env, request::only::<Node>(&key));
    env.clock.learn(&env.client).await;
    let agent = RebootAgent {
        id: format!("{:016x}", fastrand::Rng::with_seed(env.seed).u64(..)),
        reboots: config.reboots,
        delay: config.delay,
        ..RebootAgent::default()
    };
    futures::join!(watch, Rebooter { config, env, key, agent, said: String::new() }.follow(updates));
}

struct Rebooter<'a> {
    config: &'a RebootConfig,
    env: &'a Environment,
    key: Key,
    agent: RebootAgent,
    /// The last line that was logged, so that a wait is told once.
    said: String,
}

impl Rebooter<'_> {
    async fn follow(mut self, mut updates: mpsc::Receiver<Observation>) {
        let probes = &self.env.telemetry.probes;
        let (mut watched, mut failures) = (None, 0);
        let (mut look_at, mut recheck_at) = (Instant::now(), None::<Instant>);
        loop {
            probes.beat();
            let wake_at = recheck_at.unwrap_or(look_at).min(look_at).min(Instant::now() + TICK);
            tokio::select! {
                biased;
                Some(Observation::Node(update)) = updates.recv() => match update {
                    Update::Changed(node) => watched = Some(node),
                    Update::Listed { mut items, .. } => watched = items.pop(),
                    _ => continue,
                },
                () = sleep_until(wake_at) => {}
            }
            if Instant::now() >= look_at {
                self.look_for_sentinel().await;
                look_at = Instant::now() + self.config.period;
            }
            // The watch only says when to look. Every decision is made on live reads.
            let is_idle =
                |node| plan_reboot(&self.agent, node, None, &[], self.env.clock.now()) == RebootStep::Idle;
            if recheck_at.is_none() && watched.as_ref().is_none_or(is_idle) {
                continue;
            }
            let result = self.step().await;
            failures = if result.is_ok() { 0 } else { failures + 1 };
            match &result {
                Err(problem) if failures >= FAILURES_TO_REPORT => probes.report(REBOOT, problem.clone()),
                Err(_) => {}
                Ok(_) => probes.resolve(REBOOT),
            }
            recheck_at = result.unwrap_or(Some(RECHECK)).map(|pause| Instant::now() + pause);
        }
    }

    async fn look_for_sentinel(&mut self) {
        let telemetry = &self.env.telemetry;
        let answer = timeout(COMMAND_TIME, self.config.host.has_sentinel()).await;
        match answer.unwrap_or_else(|_| Err(format!("no answer in {} s", COMMAND_TIME.as_secs()))) {
            Ok(is_there) => {
                self.agent.has_sentinel = Some(is_there);
                telemetry.metrics.agent.reboot_required.set(is_there.into());
                telemetry.probes.resolve(SENTINEL);
            }
            Err(error) => {
                telemetry.probes.report(SENTINEL, format!("Cannot look for the reboot sentinel: {error}."))
            }
        }
    }

    /// Takes one step. Returns how soon to take another, should nothing change.
    async fn step(&mut self) -> Result<Option<Duration>, String> {
        let Environment { client, clock, .. } = self.env;
        let reads = timeout(TIMEOUT, self.read()).await.unwrap_or_else(|_| Err(Failure::timed_out(TIMEOUT)));
        let reads = reads.map_err(|failure| {
            failure.remedy().unwrap_or(format!("Cannot read the node and its pods: {}.", failure.message()))
        })?;
        let Some((node, record, pods)) = reads else { return Ok(None) };
        match plan_reboot(&self.agent, &node, record.as_ref(), &pods, clock.now()) {
            RebootStep::Idle => return Ok(None),
            RebootStep::Wait(what) => {
                self.say(format!("Not rebooting yet: waiting for {what}."));
                return Ok(Some(RECHECK));
            }
            RebootStep::Write(action) if self.config.dry_run => {
                self.say(format!("Dry run: would {action}."));
                return Ok(None);
            }
            RebootStep::Write(action) => match perform(client, &action, clock.now(), TIMEOUT).await.outcome {
                Outcome::Applied => {}
                Outcome::Refused(Refusal::Outdated, _) => return Ok(Some(RECHECK / 10)),
                Outcome::Refused(_, error) | Outcome::Unknown(error) => {
                    return Err(format!("Cannot {action}: {error}."));
                }
            },
            RebootStep::Reboot(order) => {
                self.say(format!("Rebooting, for NodeDisruption {}.", order.0));
                // A command that does not return is most likely waiting for the machine to go down.
                let error = timeout(COMMAND_TIME, self.config.host.reboot()).await.unwrap_or(Ok(())).err();
                let outcome = if error.is_some() { "failed" } else { "ok" };
                self.env.telemetry.metrics.agent.reboots.get_or_create(&[("outcome", outcome)]).inc();
                if let Some(error) = &error {
                    tracing::error!(node = &*self.key.name, error, "The reboot command failed.");
                }
                self.agent.last_run = Some(Run { order, error });
            }
        }
        Ok(Some(RECHECK / 100))
    }

    /// The Node and, if it has an open order, that order's record and the node's pods.
    async fn read(&self) -> Result<Option<(Node, Option<Record>, Vec<Pod>)>, Failure> {
        let Environment { client, clock, .. } = self.env;
        let Some(node) = call::read::<Node>(client, &self.key, TIMEOUT).await? else { return Ok(None) };
        let Some(order) = open_order(&self.agent, &node, clock.now()) else {
            return Ok(Some((node, None, Vec::new())));
        };
        let record = call::read(client, &Key::cluster(order.record.clone()), TIMEOUT).await?;
        let pods = call::list::<Pod>(client, &request::pods_on(&self.key.name)).await?;
        if !pods.undecodable.is_empty() {
            return Err(Failure::unknown("one of the pods is unreadable"));
        }
        Ok(Some((node, record, pods.items)))
    }

    fn say(&mut self, line: String) {
        if line != self.said {
            tracing::info!(node = &*self.key.name, "{line}");
            self.said = line;
        }
    }
}
