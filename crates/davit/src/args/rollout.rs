//! The flag of `--rollouts`. Each rollout's limits are in its own object.

use davit_core::jobs::rollout::RolloutSettings;

/// The flags of the rollout job.
#[derive(clap::Args)]
#[command(next_help_heading = "Rollouts")]
pub struct RolloutArgs {
    /// Roll the groups that NodeRollouts name, and the MachineDeployments that have davit.dev/rollout
    #[arg(long)]
    rollouts: bool,
}

impl RolloutArgs {
    /// Whether groups of machines are rolled at all.
    pub fn settings(&self) -> RolloutSettings {
        RolloutSettings { is_on: self.rollouts }
    }
}
