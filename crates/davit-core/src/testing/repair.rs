//! Worlds whose policy has repair rules.

use serde_json::json;

use super::*;
use crate::{
    cluster::{ConditionStatus, NODE_LEASE_NAMESPACE, NodeLease},
    jobs::health::HealthMode,
};

/// Nodes whose policy repairs them, in the way that `then` names, after a minute of silence or deadlock.
pub(crate) fn repairing(size: usize, then: &str) -> World {
    let mut world = with_health(size, 1).on_premises();
    world.settings.health.mode = HealthMode::Assist;
    let rule =
        |condition, status| json!({"condition": condition, "status": status, "after": "1m", "then": then});
    world.put_policy(
        "all",
        json!({"repair": {"rules": [rule("Ready", "Unknown"), rule("kerneldeadlock", "True")]}}),
    );
    world
}

/// Nodes in `zones` zones, each of which has just renewed its Lease.
pub(crate) fn with_health(size: usize, zones: usize) -> World {
    let mut world = World::pool(size);
    world.settings.health.mode = HealthMode::Replace;
    for number in 0..size {
        let zone = (number % zones).to_string();
        world.change(number, |node| {
            node.labels = [("topology.kubernetes.io/zone", &*zone)].into_iter().collect()
        });
        world.report(number, "Ready", ConditionStatus::True);
        world.renew(number);
    }
    world
}

impl World {
    pub(crate) fn renew(&mut self, number: usize) {
        let renewed_at = Some(self.now);
        self.put(NODE_LEASE_NAMESPACE, &format!("n{number}"), |meta| NodeLease { meta, renewed_at });
    }
}
