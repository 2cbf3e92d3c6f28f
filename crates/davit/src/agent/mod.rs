//! `davit agent`: wires the agent to the real world.

mod transport;

use std::sync::Arc;

use anyhow::Result;
use davit_controller::agent::{Agent, AgentConfig, Interests};
use davit_core::jobs::{Settings, notices::Provider, notify::MachineIdentity};
use transport::MetadataUrl;

use crate::{
    cluster::ClusterArgs,
    daemon::{Daemon, DaemonArgs},
    drain_args::DrainArgs,
    flags,
    webhook::WebhookArgs,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Notices")]
pub struct AgentArgs {
    /// The Node of the machine that the agent runs on
    #[arg(long, value_name = "NAME", value_parser = flags::object_name)]
    node_name: String,
    /// aws, gce or azure. By default the one in the Node's providerID
    #[arg(long, value_name = "NAME", value_parser = provider)]
    cloud_provider: Option<Provider>,
    /// The machine's metadata service
    #[arg(long, value_name = "URL", default_value = "http://169.254.169.254", value_parser = MetadataUrl::parse)]
    metadata_url: MetadataUrl,
    /// Attempts at each call to it, before the poll counts as failed
    #[arg(long, value_name = "COUNT", default_value = "3", value_parser = tries)]
    metadata_tries: u32,
    /// On GCE, the preemptionNoticeDuration that the machines were created with. Their metadata does not show it
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = flags::duration)]
    preemption_notice: jiff::SignedDuration,
    /// Record spot interruptions and preemptions
    #[arg(long, default_value = "true")]
    enable_spot_interruption_draining: bool,
    /// Record scheduled maintenance
    #[arg(long, default_value = "true")]
    enable_scheduled_event_draining: bool,
    /// Record that an Auto Scaling group or a scale set is terminating the machine
    #[arg(long, default_value = "true")]
    enable_asg_lifecycle_draining: bool,
    /// Record rebalance recommendations
    #[arg(long, default_value = "true")]
    enable_rebalance_monitoring: bool,
    /// Drain this node while no controller holds the Lease. The other flags of drains and notifications apply only then
    #[arg(long, help_heading = "Drains")]
    drain: bool,

    #[command(flatten)]
    drains: DrainArgs,
    #[command(flatten)]
    webhook: WebhookArgs,
    #[command(flatten)]
    pub daemon: DaemonArgs,
}

fn provider(value: &str) -> Result<Provider, &'static str> {
    Provider::named(flags::trimmed(value)).ok_or("write aws, gce or azure")
}

fn tries(value: &str) -> Result<u32, &'static str> {
    flags::parsed(value).ok().filter(|tries| *tries > 0).ok_or("write a whole number from 1")
}

pub async fn run(cluster: &ClusterArgs, args: AgentArgs) -> Result<()> {
    let Daemon { mut env, metrics, probes, mut shutdown } =
        args.daemon.start(cluster, args.drains.restraints.nth_names).await?;
    let mut config = args.drains.config(Settings::default(), env.client.default_namespace());
    // A bad template stops start-up, however long the Node or the metadata service takes.
    let notifies = args.webhook.connect(MachineIdentity::default())?.is_some() && args.drain;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), node = args.node_name, drain = args.drain, dry_run = config.dry_run, %metrics, %probes, "Starting.");

    let annotates = config.settings.nth_names && config.settings.disruption.events.are_emitted && args.drain;
    let settle = async {
        let agent = Agent::settle(args.agent_config(), &env).await;
        let identity = if notifies || annotates { Some(agent.identity().await) } else { None };
        (agent, identity)
    };
    let (agent, identity) = tokio::select! {
        settled = settle => settled,
        () = &mut shutdown => return Ok(()),
    };
    if let Some(identity) = identity {
        // The Node itself tells the rest of what NTH puts on its Events.
        for (key, value) in
            [("account-id", &identity.account_id), ("instance-life-cycle", &identity.life_cycle)]
        {
            if annotates {
                config
                    .settings
                    .disruption
                    .events
                    .annotations
                    .entry(key.into())
                    .or_insert_with(|| value.clone());
            }
        }
        env.webhook = args.webhook.connect(identity)?;
    }
    tokio::select! {
        () = agent.run(config.clone(), env.clone(), shutdown) => {}
        () = agent.check_access(&config, &env) => {}
    }
    Ok(())
}

impl AgentArgs {
    /// Refuses what a start would refuse, and contacts nothing.
    pub fn check(&self) -> Result<()> {
        self.webhook.connect(MachineIdentity::default()).map(drop)
    }

    fn agent_config(&self) -> AgentConfig {
        AgentConfig {
            node: self.node_name.as_str().into(),
            provider: self.cloud_provider,
            transport: Arc::new(self.metadata_url.clone()),
            tries: self.metadata_tries,
            preemption_notice: self.preemption_notice,
            interests: Interests {
                spot: self.enable_spot_interruption_draining,
                rebalance: self.enable_rebalance_monitoring || self.drains.enable_rebalance_draining,
                maintenance: self.enable_scheduled_event_draining,
                scale_in: self.enable_asg_lifecycle_draining,
            },
            drains: self.drain,
        }
    }
}
