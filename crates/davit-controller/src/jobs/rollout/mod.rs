//! `--rollouts`: its watches, permissions, calls and metrics.

mod calls;
mod job;
mod metrics;

pub(super) use calls::{call_cloud, perform, retry_rule};
use davit_api::request;
use davit_core::{
    cluster::Machine,
    jobs::rollout::{Cluster, DrainRule, MachineDeployment, MachineSet, NodeRollout, RolloutSettings},
};
pub(super) use metrics::RolloutMetrics;

use crate::{
    Environment,
    runtime::{
        access::Permission,
        watch::{Watch, Watches},
    },
};

/// `namespace` is where Cluster API's objects are, or empty for all namespaces.
pub(super) fn watches<'a>(
    settings: &RolloutSettings,
    namespace: &str,
    watches: &Watches,
    env: &'a Environment,
) -> Vec<Watch<'a>> {
    if !settings.is_on {
        return Vec::new();
    }
    vec![
        watches.all::<NodeRollout>(env),
        watches.some::<Cluster>(env, request::all_in::<Cluster>(namespace)),
        watches.some::<MachineDeployment>(env, request::all_in::<MachineDeployment>(namespace)),
        watches.some::<MachineSet>(env, request::all_in::<MachineSet>(namespace)),
        watches.some::<Machine>(env, request::all_in::<Machine>(namespace)),
        watches.some::<DrainRule>(env, request::all_in::<DrainRule>(namespace)),
    ]
}

pub(super) fn permissions(settings: &RolloutSettings) -> Vec<Permission> {
    if !settings.is_on {
        return Vec::new();
    }
    vec![
        ("create", "davit.dev", "nodedisruptions"),
        ("patch", "davit.dev", "noderollouts"),
        ("patch", "davit.dev", "noderollouts/status"),
    ]
}
