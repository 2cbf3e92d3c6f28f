//! Why a node is disrupted.

use super::variants::named_variants;

named_variants!(Cause {
    #[default]
    Manual,
    SpotInterruption,
    Rebalance,
    ScheduledMaintenance,
    ScaleIn,
    InstanceStopped,
    Unhealthy,
    Rollout
});

impl Cause {
    /// Work that davit may put off, as nothing takes the machine away meanwhile.
    pub fn can_wait(self) -> bool {
        !matches!(self, Self::SpotInterruption | Self::ScaleIn | Self::InstanceStopped)
    }
}
