//! The flags of `--rollouts`. The limits of each rollout are on its own object.

/// The settings of rollouts.
#[derive(Clone, Debug, Default)]
pub struct RolloutSettings {
    /// Whether davit rolls anything.
    pub is_on: bool,
}
