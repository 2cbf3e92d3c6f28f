//! The closed list of the permissions that are checked at the start, and from time to time after it.

use super::{drains_nodes, guard, health, karpenter, notices, rollout, vpa};
use crate::{Config, Environment, disruption, runtime::access};

/// Fails the readiness probe while davit lacks a permission that its jobs will need. Never returns.
///
/// Most reads and the Lease need no check, since they are in use from the start. Nor does the ledger: one that cannot
/// be written shows on the queue.
pub async fn check_access(config: &Config, env: &Environment) {
    let settings = &config.settings;
    let mut needs = Vec::new();
    if drains_nodes(settings) {
        needs.extend(disruption::permissions(&settings.disruption));
        needs.extend(notices::permissions(config, env));
        needs.extend(health::permissions(&settings.health));
        needs.extend(rollout::permissions(&settings.rollout));
        needs.extend(guard::permissions(&settings.guard));
    }
    needs.extend(vpa::permissions(&settings.vpa));
    needs.extend(karpenter::permissions(settings.karpenter));
    needs.sort();
    needs.dedup();
    futures::join!(access::review(needs, config, env), vpa::warn_if_resize_is_missing(&settings.vpa, env));
}
