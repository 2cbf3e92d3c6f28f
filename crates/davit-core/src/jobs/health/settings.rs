//! The flags of `--node-health`.

use jiff::SignedDuration;

use crate::kernel::time::seconds;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum HealthMode {
    #[default]
    Off,
    /// Beside the built-in controllers: `out-of-service` and repair.
    Assist,
    /// Their work as well.
    Replace,
}

#[derive(Clone, Debug)]
pub struct HealthSettings {
    pub mode: HealthMode,
    pub grace: SignedDuration,
    pub startup_grace: SignedDuration,
    /// Nodes a second, for each zone.
    pub eviction_rate: f64,
    pub secondary_eviction_rate: f64,
    pub large_zone_size: usize,
    pub unhealthy_zone_share: f64,
    pub keeps_pods_ready_in_full_disruption: bool,
}

impl Default for HealthSettings {
    fn default() -> Self {
        Self {
            mode: HealthMode::Off,
            grace: seconds(50),
            startup_grace: seconds(60),
            eviction_rate: 0.1,
            secondary_eviction_rate: 0.01,
            large_zone_size: 50,
            unhealthy_zone_share: 0.55,
            keeps_pods_ready_in_full_disruption: false,
        }
    }
}
