//! Why a node is disrupted.

use super::variants::named_variants;

named_variants!(
    /// Why the pods must leave a node. It decides the deadline, the place in the queue and what follows the drain.
    Cause {
        #[default]
        Manual,
        SpotInterruption,
        Rebalance,
        ScheduledMaintenance,
        ScaleIn,
        InstanceStopped,
        Unhealthy,
        Rollout,
        // Another tool evicts the pods, and davit only decides when.
        Eviction
    }
);

impl Cause {
    /// Whether davit may put the work off, because nothing takes the machine away meanwhile.
    pub fn may_be_voluntary(self) -> bool {
        !matches!(self, Self::SpotInterruption | Self::ScaleIn | Self::InstanceStopped)
    }
}
