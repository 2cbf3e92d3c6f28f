//! `davit run`: wires the controller to the real world.

use anyhow::Result;
use davit_controller::Config;
use davit_core::{
    notification::MachineIdentity,
    plan::{Karpenter, Settings},
    selector::Selector,
};

use crate::{
    aws_args::AwsArgs,
    cluster::{ClusterArgs, ManagementArgs},
    daemon::{Daemon, DaemonArgs},
    drain_args::DrainArgs,
    flags,
    health_args::HealthArgs,
    resize_args::ResizeArgs,
    webhook::WebhookArgs,
};

#[derive(clap::Args)]
pub struct RunArgs {
    #[command(flatten)]
    aws: AwsArgs,
    /// On a node that has a NodeClaim: assist leaves eviction to Karpenter, replace also deletes the NodeClaim, and off drains it like any other
    #[arg(long, value_name = "MODE", default_value = "assist", value_parser = karpenter, help_heading = "Drains")]
    karpenter: Karpenter,
    /// Write only to the nodes that this label selector matches, and to their pods and records
    #[arg(long, value_name = "SELECTOR", help_heading = "Drains")]
    node_selector: Option<Selector>,
    /// Start a replacement before evicting a pod of a Deployment that has davit.dev/surge, or that a policy opts in
    #[arg(long, help_heading = "Drains")]
    surge: bool,
    #[command(flatten)]
    drains: DrainArgs,
    #[command(flatten)]
    health: HealthArgs,
    /// Roll the groups that NodeRollouts name, and the MachineDeployments that have davit.dev/rollout
    #[arg(long, help_heading = "Machines")]
    rollouts: bool,
    #[command(flatten)]
    management: ManagementArgs,
    #[command(flatten)]
    resize: ResizeArgs,
    #[command(flatten)]
    webhook: WebhookArgs,
    #[command(flatten)]
    pub daemon: DaemonArgs,
}

fn karpenter(value: &str) -> Result<Karpenter, &'static str> {
    match flags::trimmed(value).to_ascii_lowercase().as_str() {
        "assist" => Ok(Karpenter::Assist),
        "replace" => Ok(Karpenter::Replace),
        "off" => Ok(Karpenter::Off),
        _ => Err("write assist, replace or off"),
    }
}

pub async fn run(cluster: &ClusterArgs, args: RunArgs) -> Result<()> {
    let webhook = args.webhook.connect(MachineIdentity::default())?;
    let Daemon { mut env, metrics, probes, shutdown } =
        args.daemon.start(cluster, args.drains.restraints.nth_names).await?;
    let config = args.config(env.client.default_namespace());
    env.webhook = webhook;
    env.management = args.management.connect().await?;
    (env.queue, env.fleet) = args.aws.connect().await?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), queue = args.aws.queue_url, dry_run = config.dry_run, %metrics, %probes, "Starting.");
    tokio::select! {
        () = davit_controller::run(config.clone(), env.clone(), shutdown) => {}
        () = davit_controller::check_access(&config, &env) => {}
    }
    Ok(())
}

impl RunArgs {
    fn config(&self, default_namespace: &str) -> Config {
        let settings = Settings {
            node_selector: self.node_selector.clone().unwrap_or_default(),
            karpenter: self.karpenter,
            surges: self.surge,
            rolls_out: self.rollouts,
            resize: self.resize.settings(),
            health: self.health.settings(),
            ..self.aws.settings()
        };
        Config {
            polls_instance_status: self.aws.poll_instance_status,
            management_namespace: self.management.namespace().into(),
            ..self.drains.config(settings, default_namespace)
        }
    }
}
