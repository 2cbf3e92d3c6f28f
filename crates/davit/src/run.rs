//! `davit run`: wires the controller to the real world.

use anyhow::{Result, ensure};
use davit_controller::Config;
use davit_core::{
    disruption::{DisruptionSettings, DrainSettings},
    jobs::{
        Settings, health::HealthMode, karpenter::KarpenterMode, notify::MachineIdentity,
        rollout::RolloutSettings, vpa::VpaSettings,
    },
    kernel::Selector,
};

use crate::{
    admission::AdmissionArgs,
    aws_args::AwsArgs,
    cluster::{ClusterArgs, ManagementArgs},
    daemon::{Daemon, DaemonArgs},
    drain_args::DrainArgs,
    flags,
    health_args::HealthArgs,
    recommend_args::RecommendArgs,
    resize_args::ResizeArgs,
    webhook::WebhookArgs,
};

#[derive(clap::Args)]
pub struct RunArgs {
    #[command(flatten)]
    aws: AwsArgs,
    /// On a node that has a NodeClaim: assist leaves eviction to Karpenter, replace also deletes the NodeClaim, and off drains it like any other
    #[arg(long, value_name = "MODE", default_value = "assist", value_parser = karpenter, help_heading = "Drains")]
    karpenter: KarpenterMode,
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
    recommend: RecommendArgs,
    #[command(flatten)]
    admission: AdmissionArgs,
    /// Run only --recommend and --admission, and drain nothing. The Lease's name gets -sizing added
    #[arg(long, help_heading = "Admission")]
    sizing_only: bool,
    #[command(flatten)]
    webhook: WebhookArgs,
    #[command(flatten)]
    pub daemon: DaemonArgs,
}

fn karpenter(value: &str) -> Result<KarpenterMode, &'static str> {
    flags::stance(value, KarpenterMode::Assist, KarpenterMode::Replace, KarpenterMode::Off)
}

pub async fn run(cluster: &ClusterArgs, args: RunArgs) -> Result<()> {
    args.check()?;
    let webhook = args.webhook.connect(MachineIdentity::default())?;
    let Daemon { mut env, metrics, probes, shutdown } =
        args.daemon.start(cluster, args.drains.restraints.nth_names).await?;
    let config = args.config(env.client.default_namespace());
    env.webhook = webhook;
    env.management = args.management.connect().await?;
    if !args.sizing_only {
        (env.queue, env.fleet) = args.aws.connect(config.dry_run).await?;
    }
    tracing::info!(version = env!("CARGO_PKG_VERSION"), queue = args.aws.queue_url, dry_run = config.dry_run, %metrics, %probes, "Starting.");
    tokio::select! {
        () = davit_controller::run(config.clone(), env.clone(), shutdown) => {}
        () = davit_controller::check_access(&config, &env) => {}
        result = args.admission.run(&env, args.daemon.bind_address, &config.settings.vpa.scope, args.resize.lease()) => result?,
    }
    Ok(())
}

impl RunArgs {
    /// Refuses what a start would refuse, and contacts nothing.
    pub fn check(&self) -> Result<()> {
        let Config { settings, dry_run, polls_instance_status, .. } = self.config("");
        let has_other_job = self.aws.queue_url.is_some()
            || polls_instance_status
            || settings.vpa.resize.is_some()
            || settings.disruption.drain.surges
            || settings.rollout.is_on
            || settings.health.mode != HealthMode::Off;
        let has_own_job = settings.vpa.recommend.is_some() || settings.vpa.admission.is_some();
        ensure!(
            !self.sizing_only || (has_own_job && !has_other_job),
            "--sizing-only goes with --recommend or --admission, and with no other job."
        );
        ensure!(
            !(dry_run && settings.vpa.admission.is_some()),
            "--admission changes pods, so it cannot be part of a --dry-run."
        );
        self.aws.own_queue(dry_run)?;
        self.webhook.connect(MachineIdentity::default()).map(drop)
    }

    fn config(&self, default_namespace: &str) -> Config {
        let settings = Settings {
            disruption: DisruptionSettings {
                node_selector: self.node_selector.clone().unwrap_or_default(),
                drain: DrainSettings { surges: self.surge, ..self.aws.settings().disruption.drain },
                ..self.aws.settings().disruption
            },
            karpenter: self.karpenter,
            rollout: RolloutSettings { is_on: self.rollouts, ..self.aws.settings().rollout },
            vpa: VpaSettings {
                resize: self.resize.settings(),
                recommend: self.recommend.settings(),
                admission: self.admission.settings(),
                scope: self.resize.scope(),
                is_sizing_only: self.sizing_only,
                ..self.aws.settings().vpa
            },
            health: self.health.settings(),
            ..self.aws.settings()
        };
        let mut config = self.drains.config(settings, default_namespace);
        if let Some(election) = config.election.as_mut().filter(|_| self.sizing_only) {
            (election.lease.name, election.is_for_sizing) =
                (format!("{}-sizing", election.lease.name).into(), true);
        }
        Config {
            polls_instance_status: self.aws.poll_instance_status,
            restores_surges: true,
            management_namespace: self.management.namespace().into(),
            ..config
        }
    }
}
