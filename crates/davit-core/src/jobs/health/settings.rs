//! The flags of `--node-health`.

use jiff::SignedDuration;

use crate::kernel::time::seconds;

/// How much of the work on dead nodes davit does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum HealthMode {
    /// davit leaves node health to Kubernetes.
    #[default]
    Off,
    /// davit runs beside the built-in controllers, and adds `out-of-service` and repair.
    Assist,
    /// davit also does the work of the node lifecycle and taint eviction controllers.
    Replace,
}

/// The settings of node health. The flags and their defaults are kube-controller-manager's:
/// <https://github.com/kubernetes/kubernetes/blob/master/pkg/controller/nodelifecycle/config/v1alpha1/defaults.go>
#[derive(Clone, Debug)]
pub struct HealthSettings {
    /// `--node-health`.
    pub mode: HealthMode,
    /// `--node-monitor-grace-period`: how long a node may go without a heartbeat.
    pub grace: SignedDuration,
    /// `--node-startup-grace-period`: the same for a node that has yet to post its status.
    pub startup_grace: SignedDuration,
    /// `--node-eviction-rate`: how many nodes of each zone are tainted NoExecute in a second.
    pub eviction_rate: f64,
    /// `--secondary-node-eviction-rate`: the rate for a large zone that is partly down.
    pub secondary_eviction_rate: f64,
    /// `--large-cluster-size-threshold`: a zone of no more nodes than this gets no taints while it is partly down.
    pub large_zone_size: usize,
    /// `--unhealthy-zone-threshold`: the share of unready nodes at which a zone is partly down.
    pub unhealthy_zone_share: f64,
    /// Whether pods stay Ready while every node is silent.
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
