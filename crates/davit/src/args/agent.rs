//! The flags of `davit agent`, in the order of `--help`.

use std::sync::Arc;

use anyhow::Result;
use davit_controller::{
    Config,
    agent::{AgentConfig, Interests},
};
use davit_core::jobs::{Settings, notices::Provider, notify::MachineIdentity};

use super::{
    daemon::DaemonArgs,
    disruption::DisruptionArgs,
    election::ElectionArgs,
    help::COMMON,
    reboot::RebootArgs,
    values::{self, cleaned},
    webhook::WebhookArgs,
};
use crate::agent::MetadataUrl;

/// All that configures the agent.
#[derive(clap::Args)]
#[command(next_help_heading = "Notices from the metadata service")]
pub struct AgentArgs {
    /// The Node of the machine that the agent runs on
    #[arg(long, value_name = "NAME", value_parser = cleaned(values::object_name), help_heading = COMMON)]
    pub node_name: String,
    /// Drain this node while no controller holds the Lease. The other flags of drains and notifications apply only then.
    ///
    /// The agent starts at once if there is no Lease, 3 s after one is released, and 13 s after its last renewal.
    /// While a Lease exists, it leaves voluntary work to the controller for as long as that work can wait. With no
    /// controller at all, the NodeDisruptions of deleted nodes pile up.
    #[arg(long, help_heading = COMMON)]
    pub drain: bool,
    /// aws, gce, azure, or none for an agent that only reboots. By default the one in the Node's providerID
    #[arg(long, value_name = "NAME", value_parser = cleaned(provider), help_heading = COMMON)]
    pub cloud_provider: Option<Cloud>,
    /// The machine's metadata service
    #[arg(long, value_name = "URL", default_value = "http://169.254.169.254", value_parser = cleaned(MetadataUrl::parse))]
    metadata_url: MetadataUrl,
    /// Attempts at each call to the metadata service, before the poll counts as failed
    #[arg(long, value_name = "COUNT", default_value = "3", value_parser = cleaned(tries))]
    metadata_tries: u32,
    /// On GCE, the preemptionNoticeDuration that the machines were created with. Their metadata does not show it
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = cleaned(values::duration))]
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
    #[command(flatten)]
    pub reboots: RebootArgs,
    #[command(flatten)]
    pub disruption: DisruptionArgs,
    #[command(flatten)]
    pub webhook: WebhookArgs,
    #[command(flatten)]
    election: ElectionArgs,
    #[command(flatten)]
    pub daemon: DaemonArgs,
}

/// The value of `--cloud-provider`.
#[derive(Clone, Copy, PartialEq)]
pub struct Cloud(pub Option<Provider>);

fn provider(value: &str) -> Result<Cloud, &'static str> {
    let provider = Provider::named(value);
    (provider.is_some() || value.eq_ignore_ascii_case("none"))
        .then_some(Cloud(provider))
        .ok_or("write aws, gce or azure, or none")
}

fn tries(value: &str) -> Result<u32, &'static str> {
    values::parsed(value).ok().filter(|tries| *tries > 0).ok_or("write a whole number from 1")
}

impl AgentArgs {
    /// Refuses what a start would refuse, and contacts nothing.
    pub fn check(&self) -> Result<()> {
        self.webhook.connect(MachineIdentity::default())?;
        Ok(())
    }

    /// How the agent drains its node, when it does. No other job is on.
    pub fn config(&self, default_namespace: &str) -> Config {
        let settings = Settings {
            disruption: self.disruption.settings(&self.election, default_namespace),
            nth_names: self.disruption.events.nth_names,
            ..Settings::default()
        };
        Config {
            settings,
            election: self.election.election(default_namespace, false),
            dry_run: self.disruption.dry_run,
            ..Config::default()
        }
    }

    /// Which metadata service the agent polls, and for what.
    pub fn agent_config(&self) -> AgentConfig {
        AgentConfig {
            node: self.node_name.as_str().into(),
            provider: self.cloud_provider.and_then(|cloud| cloud.0),
            transport: Arc::new(self.metadata_url.clone()),
            tries: self.metadata_tries,
            preemption_notice: self.preemption_notice,
            interests: Interests {
                spot: self.enable_spot_interruption_draining,
                rebalance: self.enable_rebalance_monitoring
                    || self.disruption.causes.enable_rebalance_draining,
                maintenance: self.enable_scheduled_event_draining,
                scale_in: self.enable_asg_lifecycle_draining,
            },
            drains: self.drain,
        }
    }
}
