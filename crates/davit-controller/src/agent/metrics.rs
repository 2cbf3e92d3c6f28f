//! Counts an agent's calls to its metadata service, and its reboots.

use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};

use crate::{
    Telemetry,
    runtime::metrics::{Label, Registry},
};

pub(crate) struct AgentMetrics {
    metadata_calls: Family<[Label; 2], Counter>,
    pub(super) reboot_required: Gauge,
    pub(super) reboots: Family<[Label; 1], Counter>,
}

impl AgentMetrics {
    pub fn register(registry: &mut Registry) -> Self {
        Self {
            metadata_calls: registry.add(
                "metadata_calls",
                "An agent's polls of its metadata service, and its approvals. Labels: topic, outcome (ok, failed)",
                Family::default(),
            ),
            reboot_required: registry.add(
                "reboot_required",
                "1 while an agent sees its machine's reboot sentinel",
                Gauge::default(),
            ),
            reboots: registry.add(
                "reboot_commands",
                "An agent's runs of its reboot command. Labels: outcome (ok, failed)",
                Family::default(),
            ),
        }
    }
}

/// Counts one call, under aws-node-termination-handler's name too if that is served.
pub(super) fn metadata_called(telemetry: &Telemetry, topic: &'static str, has_worked: bool) {
    let metrics = &telemetry.metrics;
    if !has_worked && let Some(nth) = &metrics.notices.nth {
        nth.metadata_failed(topic);
    }
    for (outcome, count) in [("ok", has_worked), ("failed", !has_worked)] {
        metrics
            .agent
            .metadata_calls
            .get_or_create(&[("topic", topic), ("outcome", outcome)])
            .inc_by(count.into());
    }
}
