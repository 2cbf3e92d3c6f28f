//! The watches, permissions, calls and metrics of the steps that every disruption goes through. It imports no job.

mod app_metrics;
mod calls;
mod cloud;
mod disown;
mod gates;
mod metrics;
mod owner;
mod remediate;
mod remediation;
mod watches;

pub(crate) use app_metrics::AppGauges;
pub(crate) use calls::{perform, retry_rule};
pub(crate) use cloud::{call_group, read_pools};
use davit_core::disruption::DisruptionSettings;
pub(crate) use disown::disown;
pub use gates::Prometheus;
pub(crate) use gates::query_gates;
pub(crate) use metrics::{DisruptionGauges, DrainMetrics};
pub use owner::read_template;
pub(crate) use remediate::remediate;
pub(crate) use watches::{
    OwnNode, drain_watches, placement_watches, policy_watches, surge_watches, volume_watches, watches_of_node,
};

use crate::runtime::access::Permission;

/// The writes of a drain, which an agent needs too.
pub(crate) fn drain_permissions(settings: &DisruptionSettings) -> Vec<Permission> {
    let mut needs = vec![
        ("patch", "", "nodes"),
        ("patch", "", "nodes/status"),
        ("patch", "", "pods"),
        ("create", "", "pods/eviction"),
        ("create", "", "events"),
        ("patch", "davit.dev", "nodedisruptions/status"),
    ];
    if settings.drain.overrides_pdbs {
        needs.extend([("delete", "", "pods"), ("patch", "", "pods/status")]);
    }
    needs
}

/// The writes of the shared steps in a controller.
pub(crate) fn permissions(settings: &DisruptionSettings) -> Vec<Permission> {
    let mut needs = drain_permissions(settings);
    if settings.heeds_policies {
        needs.push(("patch", "davit.dev", "disruptionpolicies/status"));
    }
    if settings.drain.surges {
        needs
            .extend([("patch", "apps", "deployments"), ("patch", "autoscaling", "horizontalpodautoscalers")]);
    }
    needs
}
