//! The flags of `--rollouts`. Each rollout's limits are in its own object.

use davit_core::jobs::rollout::RolloutSettings;

use super::values::{self, cleaned};

/// The flags of the rollout job.
#[derive(clap::Args)]
#[command(next_help_heading = "Rollouts")]
pub struct RolloutArgs {
    /// Carry out NodeRollouts, and roll the MachineDeployments that have davit.dev/rollout
    #[arg(long)]
    rollouts: bool,
    /// The namespace whose suspended CronJobs a NodeRollout may run on drained nodes. Without it, none may
    #[arg(long, value_name = "NAMESPACE", value_parser = cleaned(values::object_name))]
    job_namespace: Option<String>,
}

impl RolloutArgs {
    /// Whether groups of machines are rolled at all.
    pub fn settings(&self) -> RolloutSettings {
        RolloutSettings { is_on: self.rollouts, job_namespace: self.job_namespace.as_deref().map(Into::into) }
    }
}
