//! The flags of `--rollouts`. The limits of each rollout are on its own object.

use crate::kernel::Name;

/// The settings of rollouts.
#[derive(Clone, Debug, Default)]
pub struct RolloutSettings {
    /// Whether davit rolls anything.
    pub is_on: bool,
    /// The one namespace in which maintenance Jobs run, and have their templates.
    pub job_namespace: Option<Name>,
}
