//! The flags of `davit run`: those of every job, in the order of `--help`.

use anyhow::{Result, ensure};
use davit_controller::Config;
use davit_core::{
    jobs::{Settings, guard::GuardSettings, health::HealthMode, notify::MachineIdentity},
    kernel::Selector,
};

use super::{
    admission::WebhookServerArgs,
    cluster::ManagementArgs,
    daemon::DaemonArgs,
    disruption::DisruptionArgs,
    election::ElectionArgs,
    gates::GateArgs,
    health::HealthArgs,
    help::COMMON,
    hooks::HookArgs,
    karpenter::KarpenterArgs,
    notices::NoticeArgs,
    rollout::RolloutArgs,
    room::RoomArgs,
    values::{self, cleaned},
    vpa::VpaArgs,
    webhook::WebhookArgs,
};

/// All that configures the controller.
#[derive(clap::Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub notices: NoticeArgs,
    #[command(flatten)]
    hooks: HookArgs,
    /// Write only to the nodes that this label selector matches, and to their pods and NodeDisruptions.
    ///
    /// A node that loses the label while it is fenced is left as it is. With --node-health=replace, nothing looks
    /// after the other nodes.
    #[arg(long, value_name = "SELECTOR", value_parser = cleaned(values::parsed::<Selector>), help_heading = COMMON)]
    node_selector: Option<Selector>,
    /// Start a replacement before evicting a pod of a Deployment that has davit.dev/surge, or that a policy opts in
    #[arg(long, help_heading = COMMON)]
    surge: bool,
    /// Protect the evictions that other tools ask for, with a webhook on pods/eviction. This turns --surge on.
    ///
    /// Outside a cluster, --admission-url gives the webhook's address.
    #[arg(long, help_heading = COMMON)]
    guard_evictions: bool,
    #[command(flatten)]
    pub disruption: DisruptionArgs,
    #[command(flatten)]
    room: RoomArgs,
    #[command(flatten)]
    pub gates: GateArgs,
    #[command(flatten)]
    karpenter: KarpenterArgs,
    #[command(flatten)]
    health: HealthArgs,
    #[command(flatten)]
    rollout: RolloutArgs,
    #[command(flatten)]
    pub management: ManagementArgs,
    #[command(flatten)]
    pub vpa: VpaArgs,
    #[command(flatten)]
    pub admission: WebhookServerArgs,
    #[command(flatten)]
    pub webhook: WebhookArgs,
    #[command(flatten)]
    election: ElectionArgs,
    #[command(flatten)]
    pub daemon: DaemonArgs,
}

impl RunArgs {
    /// Refuses what a start would refuse, and contacts nothing.
    pub fn check(&self) -> Result<()> {
        let Config { settings, dry_run, polls_instance_status, .. } = self.config("");
        let has_other_job = self.notices.queue_url.is_some()
            || polls_instance_status
            || settings.vpa.resize.is_some()
            || settings.disruption.drain.surges
            || settings.rollout.is_on
            || settings.health.mode != HealthMode::Off;
        let has_own_job = settings.vpa.recommend.is_some() || settings.vpa.admission.is_some();
        ensure!(
            !settings.vpa.is_sizing_only || (has_own_job && !has_other_job),
            "--sizing-only goes with --recommend or --admission, and with no other job."
        );
        ensure!(
            !(dry_run && settings.vpa.admission.is_some()),
            "--admission changes pods, so it cannot be part of a --dry-run."
        );
        ensure!(
            !(dry_run && settings.guard.is_on),
            "--guard-evictions holds other tools up, so it cannot be part of a --dry-run."
        );
        ensure!(
            self.gates.connect()?.is_none() || settings.disruption.heeds_policies,
            "--prometheus-url holds voluntary work, and with --policies=false no work is voluntary."
        );
        self.vpa.recommend.connect()?;
        self.notices.own_queue(dry_run)?;
        self.webhook.connect(MachineIdentity::default())?;
        Ok(())
    }

    /// What the controller is to do. `default_namespace` is the service account's or the context's.
    pub fn config(&self, default_namespace: &str) -> Config {
        Config {
            settings: self.settings(default_namespace),
            election: self.election.election(default_namespace, self.vpa.sizing_only),
            dry_run: self.disruption.dry_run,
            polls_instance_status: self.notices.poll_instance_status,
            restores_surges: true,
            management_namespace: self.management.namespace().into(),
        }
    }

    fn settings(&self, default_namespace: &str) -> Settings {
        let mut disruption = self.disruption.settings(&self.election, default_namespace);
        disruption.node_selector = self.node_selector.clone().unwrap_or_default();
        disruption.drain.surges = self.surge || self.guard_evictions;
        disruption.room = self.room.settings();
        disruption.gates = self.gates.settings();
        disruption.hooks = self.hooks.settings();
        Settings {
            disruption,
            notices: self.notices.settings(),
            karpenter: self.karpenter.karpenter,
            health: self.health.settings(),
            rollout: self.rollout.settings(),
            vpa: self.vpa.settings(),
            guard: GuardSettings { is_on: self.guard_evictions },
            nth_names: self.disruption.events.nth_names,
        }
    }
}
