//! The flags of `--node-health`. Those that kube-controller-manager has keep its names and defaults:
//!
//! <https://github.com/kubernetes/kubernetes/blob/master/cmd/kube-controller-manager/app/options/nodelifecyclecontroller.go>

use davit_core::jobs::health::{HealthMode, HealthSettings};
use jiff::SignedDuration;

use super::values::{self, cleaned};

/// The flags of the node health job.
#[derive(clap::Args)]
#[command(next_help_heading = "Node health")]
pub struct HealthArgs {
    /// assist sets out-of-service on proof and repairs nodes, beside Kubernetes' own controllers. replace also does the work of its node lifecycle and taint eviction controllers, which must be off
    #[arg(long, value_name = "MODE", default_value = "off", value_parser = cleaned(mode))]
    node_health: HealthMode,
    /// How long a kubelet may be silent before its node's conditions become Unknown
    #[arg(long, value_name = "DURATION", default_value = "50s", value_parser = cleaned(grace))]
    node_monitor_grace_period: SignedDuration,
    /// How long a new node may go without posting its status before its conditions become Unknown
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = cleaned(grace))]
    node_startup_grace_period: SignedDuration,
    /// Has no effect, since each node has its own timer
    #[arg(long, value_name = "DURATION", value_parser = cleaned(values::duration))]
    node_monitor_period: Option<SignedDuration>,
    /// Nodes a second, in each zone, that get a NoExecute taint
    #[arg(long, value_name = "RATE", default_value = "0.1", value_parser = cleaned(values::rate))]
    node_eviction_rate: f64,
    /// Nodes a second that get a NoExecute taint in a large zone that is partly down. In a small one it is 0
    #[arg(long, value_name = "RATE", default_value = "0.01", value_parser = cleaned(values::rate))]
    secondary_node_eviction_rate: f64,
    /// A zone with more nodes than this is large
    #[arg(long, value_name = "NODES", default_value = "50", value_parser = cleaned(values::parsed::<usize>))]
    large_cluster_size_threshold: usize,
    /// The share of unready nodes, and at least 3, at which a zone is partly down
    #[arg(long, value_name = "SHARE", default_value = "0.55", value_parser = cleaned(values::share))]
    unhealthy_zone_threshold: f64,
    /// Leave pods Ready when every node falls silent at once, which more likely means that the API server was cut off
    #[arg(long)]
    keep_pods_ready_in_full_disruption: bool,
}

fn mode(value: &str) -> Result<HealthMode, &'static str> {
    values::stance(value, HealthMode::Assist, HealthMode::Replace, HealthMode::Off)
}

fn grace(value: &str) -> Result<SignedDuration, &'static str> {
    let grace = values::duration(value)?;
    if grace.as_secs() >= 1 {
        Ok(grace)
    } else {
        Err("write at least 1s, and several times the kubelet's 10s")
    }
}

impl HealthArgs {
    /// When a node counts as dead, and how fast dead nodes are tainted.
    pub fn settings(&self) -> HealthSettings {
        HealthSettings {
            mode: self.node_health,
            grace: self.node_monitor_grace_period,
            startup_grace: self.node_startup_grace_period,
            eviction_rate: self.node_eviction_rate,
            secondary_eviction_rate: self.secondary_node_eviction_rate,
            large_zone_size: self.large_cluster_size_threshold,
            unhealthy_zone_share: self.unhealthy_zone_threshold,
            keeps_pods_ready_in_full_disruption: self.keep_pods_ready_in_full_disruption,
        }
    }
}
