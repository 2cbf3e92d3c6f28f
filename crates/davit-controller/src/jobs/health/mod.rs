//! `--node-health`: its watches, permissions, calls and metrics.

mod calls;
mod metrics;
mod repair_metrics;

pub(super) use calls::{log_failure, perform, read_power};
use davit_api::request;
use davit_core::{
    cluster::NodeLease,
    jobs::{
        View,
        health::{HealthMode, HealthSettings},
    },
};
pub(super) use metrics::HealthMetrics;
pub(super) use repair_metrics::RepairMetrics;

use crate::{
    Environment, Telemetry,
    runtime::{
        access::Permission,
        watch::{Watch, Watches},
    },
};

pub(super) fn is_on(settings: &HealthSettings) -> bool {
    settings.mode != HealthMode::Off
}

pub(super) fn enable(settings: &HealthSettings, view: &mut View, telemetry: &Telemetry) {
    if is_on(settings) {
        view.follow_health();
    }
    // Beside the built-in controllers, their metrics would be counted twice.
    if settings.mode == HealthMode::Replace {
        telemetry.metrics.health.registry.serve();
    }
}

/// Only replace mode judges heartbeats itself, so only it watches the nodes' Leases.
pub(super) fn watches<'a>(
    settings: &HealthSettings,
    watches: &Watches,
    env: &'a Environment,
) -> Vec<Watch<'a>> {
    if settings.mode != HealthMode::Replace {
        return Vec::new();
    }
    vec![watches.some::<NodeLease>(env, request::node_leases())]
}

pub(super) fn permissions(settings: &HealthSettings) -> Vec<Permission> {
    if !is_on(settings) {
        return Vec::new();
    }
    vec![("delete", "", "pods"), ("patch", "", "pods/status"), ("create", "davit.dev", "nodedisruptions")]
}
