//! Which changes outdate the plans for health, and what the cloud has said of each machine's power.

use jiff::Timestamp;

use super::power::Power;
use crate::{
    cluster::{Node, Readiness, Taint},
    jobs::View,
    kernel::{ANSWER_LIFETIME, Cache, InstanceId, Key, NodeName, Subject},
};

/// This job's part of the view.
#[derive(Clone, Debug, Default)]
pub(crate) struct HealthIndex {
    is_followed: bool,
    /// By instance, with the time at which the cloud was asked.
    pub power: Cache<InstanceId, (Power, Timestamp)>,
}

impl View {
    /// Has changes outdate the plans for health from now on.
    pub fn follow_health(&mut self) {
        self.health.is_followed = true;
    }

    pub(crate) fn health_node_changed(&mut self, key: &Key, is_routine: bool) {
        if !self.health.is_followed {
            return;
        }
        self.outdated.insert(Subject::Health(key.node_name()));
        // The plan for zones writes to unwell nodes on condition of their version, so any change to one outdates it.
        if !is_routine || self.nodes.get(key).is_some_and(is_unwell) {
            self.outdated.insert(Subject::Zones);
        }
    }

    /// Outdates the plan of an unwell node. A healthy node's plan only waits for silence, and finds out when it wakes
    /// whether a heartbeat has come since.
    pub(crate) fn outdate_health(&mut self, name: &NodeName) {
        if self.health.is_followed && self.nodes.named(name).is_some_and(is_unwell) {
            self.outdated.insert(Subject::Health(name.clone()));
        }
    }

    pub(crate) fn outdate_all_health(&mut self) {
        if self.health.is_followed {
            let nodes = self.shared.nodes.iter().map(|node| Subject::Health(node.name()));
            self.outdated.extend(nodes.chain([Subject::Zones]));
        }
    }

    /// The cloud's last answer about the instance, with the time at which it was asked.
    pub(super) fn power_of(&self, instance: &InstanceId, now: Timestamp) -> Option<(Power, Timestamp)> {
        self.health.power.get(instance, now).filter(|(_, asked_at)| *asked_at <= now)
    }

    pub(crate) fn learn_power(&mut self, instance: InstanceId, power: Power, asked_at: Timestamp) {
        self.outdated.extend(self.shared.node_of(&instance).map(|node| Subject::Health(node.name())));
        self.health.power.put(instance, (power, asked_at), asked_at, ANSWER_LIFETIME);
    }
}

fn is_unwell(node: &Node) -> bool {
    node.readiness != Readiness::Ready || node.taints.iter().any(Taint::is_no_execute)
}
