//! The metrics of the two built-in controllers that replace mode takes over, under their own names.
//!
//! - <https://github.com/kubernetes/kubernetes/blob/master/pkg/controller/nodelifecycle/metrics.go>
//! - <https://github.com/kubernetes/kubernetes/blob/master/pkg/controller/tainteviction/metrics/metrics.go>

use std::{sync::atomic::AtomicU64, time::Duration};

use davit_core::{
    jobs::health::{HealthAction, ZoneHealth},
    kernel::Subject,
};
use jiff::Timestamp;
use prometheus_client::metrics::{
    counter::Counter,
    family::Family,
    gauge::Gauge,
    histogram::{Histogram, exponential_buckets},
};

use crate::runtime::metrics::Registry;

type ByZone<M> = Family<[(&'static str, String); 1], M>;

pub struct HealthMetrics {
    pub registry: Registry,
    zone_health: ByZone<Gauge<f64, AtomicU64>>,
    zone_size: ByZone<Gauge>,
    unhealthy: ByZone<Gauge>,
    evictions: ByZone<Counter>,
    node_duration: Histogram,
    zones_duration: Histogram,
    deletions: Counter,
    deletion_duration: Histogram,
}

impl Default for HealthMetrics {
    fn default() -> Self {
        let mut registry = Registry::default();

        Self {
            zone_health: registry.add(
                "node_collector_zone_health",
                "The percentage of a zone's nodes that are Ready. Labels: zone",
                Family::default(),
            ),
            zone_size: registry.add(
                "node_collector_zone_size",
                "The nodes of a zone. Labels: zone",
                Family::default(),
            ),
            unhealthy: registry.add(
                "node_collector_unhealthy_nodes_in_zone",
                "The nodes of a zone that are not Ready. Labels: zone",
                Family::default(),
            ),
            evictions: registry.add(
                "node_collector_evictions",
                "Nodes that were tainted NoExecute in their zone's turn. Labels: zone",
                Family::default(),
            ),
            node_duration: registry.add(
                "node_collector_update_node_health_duration_seconds",
                "The time to plan one node's health",
                Histogram::new(exponential_buckets(0.001, 4.0, 8)),
            ),
            zones_duration: registry.add(
                "node_collector_update_all_nodes_health_duration_seconds",
                "The time to count every zone",
                Histogram::new(exponential_buckets(0.01, 4.0, 8)),
            ),
            deletions: registry.add(
                "taint_eviction_controller_pod_deletions",
                "Pods deleted for a NoExecute taint",
                Counter::default(),
            ),
            deletion_duration: registry.add(
                "taint_eviction_controller_pod_deletion_duration_seconds",
                "From the end of a pod's toleration to its deletion",
                Histogram::new([0.005, 0.025, 0.1, 0.5, 1.0, 2.5, 10.0, 30.0, 60.0, 120.0, 180.0, 240.0]),
            ),
            registry,
        }
    }
}

fn label(zone: &str) -> [(&'static str, String); 1] {
    [("zone", zone.to_owned())]
}

impl HealthMetrics {
    pub fn planned(&self, subject: &Subject, took: Duration) {
        match subject {
            Subject::Health(_) => self.node_duration.observe(took.as_secs_f64()),
            Subject::Zones => self.zones_duration.observe(took.as_secs_f64()),
            _ => {}
        }
    }

    pub fn zones_counted(&self, zones: &[ZoneHealth]) {
        self.zone_health.clear();
        self.zone_size.clear();
        self.unhealthy.clear();
        for ZoneHealth { name, size, unready } in zones.iter().filter(|zone| zone.size > 0) {
            let zone = label(name);
            self.zone_health.get_or_create(&zone).set(100.0 * (size - unready) as f64 / *size as f64);
            self.zone_size.get_or_create(&zone).set(*size as i64);
            self.unhealthy.get_or_create(&zone).set(*unready as i64);
            drop(self.evictions.get_or_create(&zone));
        }
    }

    pub fn applied(&self, action: &HealthAction, now: Timestamp) {
        match action {
            HealthAction::Retaint { zone: Some(zone), .. } => {
                self.evictions.get_or_create(&label(zone)).inc();
            }
            HealthAction::Delete { due, .. } => {
                self.deletions.inc();
                self.deletion_duration.observe(now.duration_since(*due).as_secs_f64().max(0.0));
            }
            _ => {}
        }
    }
}
