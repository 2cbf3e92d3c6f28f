//! The agent: from one machine's metadata service to its node's records, and to the drain if no controller leads.

mod metadata_client;
mod metrics;
mod poll;
mod rebooter;
mod recorder;

use std::{sync::Arc, time::Duration};

use davit_api::request::{self, Request};
use davit_cloud::metadata::{Machine, identity};
use davit_core::{
    cluster::Node,
    disruption::Record,
    jobs::{
        notices::{Provider, Topic},
        notify::MachineIdentity,
    },
    kernel::{Cause, Key, NodeName},
};
use futures::future::{join_all, join3, pending};
pub use metadata_client::Transport;
use metadata_client::{MetadataClient, TIMEOUT};
pub(crate) use metrics::AgentMetrics;
use poll::{LatestFindings, Poller};
pub use rebooter::{Host, RebootConfig, run_rebooter};
use recorder::Recorder;
use tokio::time::sleep;

use crate::{
    Config, Environment, disruption,
    disruption::OwnNode,
    run::run_within,
    runtime::{access, call, clock},
};

const RETRY_PAUSE: Duration = Duration::from_secs(2);
const STARTING: &str = "start";

/// What the flags ask of an agent.
#[derive(Clone)]
pub struct AgentConfig {
    /// The name of the Node that the agent runs on.
    pub node: NodeName,
    /// The machine's cloud, which by default is the one in the Node's providerID. No address is ever probed to find
    /// it.
    pub provider: Option<Provider>,
    /// How requests reach the metadata service.
    pub transport: Arc<dyn Transport>,
    /// The attempts at each read of the metadata service.
    pub tries: u32,
    /// How much earlier than its shutdown a GCE machine hears of its preemption.
    pub preemption_notice: jiff::SignedDuration,
    /// The notices that become NodeDisruptions.
    pub interests: Interests,
    /// Drain the node while no controller holds the Lease.
    pub drains: bool,
}

/// Which notices are recorded.
#[derive(Clone, Copy, Debug)]
pub struct Interests {
    /// Spot interruptions and preemptions.
    pub spot: bool,
    /// EC2's rebalance recommendations.
    pub rebalance: bool,
    /// Scheduled maintenance, and every cause that has no field of its own here.
    pub maintenance: bool,
    /// The removal of the machine by its group.
    pub scale_in: bool,
}

impl Interests {
    fn includes(self, cause: Cause) -> bool {
        match cause {
            Cause::SpotInterruption => self.spot,
            Cause::Rebalance => self.rebalance,
            Cause::ScaleIn => self.scale_in,
            _ => self.maintenance,
        }
    }

    fn needs(self, topic: Topic) -> bool {
        match topic {
            Topic::AwsSpot | Topic::GcePreemption => self.spot,
            Topic::AwsRebalance => self.rebalance,
            Topic::AwsLifecycle | Topic::GceShutdown => self.scale_in,
            Topic::AwsMaintenance | Topic::GceMaintenance | Topic::GceUpcoming => self.maintenance,
            Topic::AzureEvents => self.spot || self.scale_in || self.maintenance,
        }
    }
}

/// An agent that has found its Node and its cloud, and is ready to run.
pub struct Agent {
    config: AgentConfig,
    service: MetadataClient,
    own: OwnNode,
}

impl Agent {
    /// Waits until the Node is there and its cloud is known. Until then, readiness says what is missing.
    pub async fn settle(config: AgentConfig, env: &Environment) -> Self {
        let probes = &env.telemetry.probes;
        probes.waiting(STARTING, "Starting.".into());
        loop {
            probes.beat();
            match discover(&config, env).await {
                Ok((provider, records)) => {
                    // By a wrong local clock, a notice's times would look wrong and be replaced.
                    env.clock.learn(&env.client).await;
                    return Self {
                        service: MetadataClient::new(provider, config.transport.clone(), config.tries),
                        own: OwnNode { name: config.node.clone(), records },
                        config,
                    };
                }
                Err(problem) => probes.report(STARTING, problem),
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Reads what notifications say about the machine. What the metadata service does not answer is left out.
    pub async fn identity(&self) -> MachineIdentity {
        let ask = async |path: &str| {
            let answer = self.service.get(path, TIMEOUT).await;
            answer
                .inspect_err(|error| tracing::warn!(path, error, "Webhooks will lack this metadata."))
                .ok()?
        };
        let answers = join_all(identity::paths(self.service.provider).iter().map(|path| ask(path))).await;
        identity::read(self.service.provider, &answers)
    }

    /// Runs until `shutdown`. Like the controller it spawns nothing, so dropping it is a crash.
    pub async fn run(&self, config: Config, env: Environment, shutdown: impl Future<Output = ()>) {
        let latest = LatestFindings::default();
        let recorder = Recorder::new(&env, &self.service, &self.own, config.dry_run).run(latest.subscribe());
        let drain = async {
            if self.config.drains {
                run_within(Some(&self.own), config.clone(), env.clone(), shutdown).await
            } else {
                shutdown.await
            }
        };
        tokio::select! {
            biased;
            () = drain => {}
            _ = join3(recorder, self.poll(&env, &latest), clock::synchronize(&env)) => {}
        }
    }

    /// Fails the readiness probe while the agent lacks a permission that it will need. Never returns.
    pub async fn check_access(&self, config: &Config, env: &Environment) {
        let mut needs =
            vec![("create", "davit.dev", "nodedisruptions"), ("patch", "davit.dev", "nodedisruptions")];
        if self.config.drains {
            needs.extend(disruption::drain_permissions(&config.settings.disruption));
        }
        access::review(needs, config, env).await
    }

    async fn poll(&self, env: &Environment, latest: &LatestFindings) {
        let service = &self.service;
        let interests = self.config.interests;
        let machine = Machine {
            name: self.own_name(env).await,
            preemption_notice: self.config.preemption_notice,
            ..Machine::default()
        };
        env.telemetry.probes.resolve(STARTING);
        let is_polled = |topic: &Topic| topic.provider() == service.provider && interests.needs(*topic);
        let topics = Topic::ALL.into_iter().filter(is_polled);
        join_all(topics.map(|topic| Poller { env, service, interests, latest, topic }.run(machine.clone())))
            .await;
        pending().await
    }

    /// The machine's name in its cloud, to pick its events by. Only Azure shows a machine the events of others.
    async fn own_name(&self, env: &Environment) -> String {
        if self.service.provider != Provider::Azure {
            return String::new();
        }
        loop {
            let error = match self.service.get(identity::AZURE_NAME_PATH, TIMEOUT).await {
                Ok(Some(name)) if !name.trim().is_empty() => return name.trim().to_owned(),
                Ok(_) => "it has none".to_owned(),
                Err(error) => error,
            };
            let problem = format!("Cannot read the machine's name from the metadata service: {error}.");
            env.telemetry.probes.report(STARTING, problem);
            sleep(RETRY_PAUSE).await;
        }
    }
}

/// Whether the Node's providerID is of a cloud that has a metadata service. It waits until the Node can be read.
pub async fn is_in_cloud(name: &str, env: &Environment) -> bool {
    loop {
        if let Ok(Some(node)) = call::read::<Node>(&env.client, &Key::cluster(name), call::TIMEOUT).await {
            return node.provider_id.as_deref().and_then(Provider::of).is_some();
        }
        sleep(RETRY_PAUSE).await;
    }
}

/// Finds the node's cloud, and the best way that this API server has to select the node's records.
async fn discover(config: &AgentConfig, env: &Environment) -> Result<(Provider, Request), String> {
    let name = &config.node;
    // A notice with no time of its own takes that of its first poll, so the clock must be right before then.
    let asked = env.clock.ask(&env.client, call::TIMEOUT).await;
    asked.map_err(|failure| format!("Cannot reach the API server: {}.", failure.message()))?;
    let node = call::read::<Node>(&env.client, &Key::cluster(name.clone()), call::TIMEOUT).await;
    let node = node
        .map_err(|failure| {
            failure.remedy().unwrap_or(format!("Cannot read the Node: {}.", failure.message()))
        })?
        .ok_or_else(|| format!("There is no Node named {name}; check --node-name."))?;
    let provider =
        config.provider.or_else(|| Provider::of(node.provider_id.as_deref()?)).ok_or_else(|| {
            let id = node.provider_id.as_deref().unwrap_or_default();
            format!("The Node's providerID, {id:?}, is not of AWS, GCE or Azure; set --cloud-provider.")
        })?;
    let by_field = request::records_naming(name);
    match call::list::<Record>(&env.client, &by_field).await {
        Ok(_) => Ok((provider, by_field)),
        // Before Kubernetes 1.31, a custom resource has no selectable fields.
        Err(failure) if failure.code == Some(400) => Ok((provider, request::records_labelled(name))),
        Err(failure) => {
            let unread = || format!("Cannot list NodeDisruptions: {}.", failure.message());
            Err(failure.remedy_for::<Record>().unwrap_or_else(unread))
        }
    }
}
