//! The metrics of the Vertical Pod Autoscaler's recommender and webhook, under their own names, and some of davit's.
//!
//! - <https://github.com/kubernetes/autoscaler/blob/master/vertical-pod-autoscaler/pkg/utils/metrics/recommender/recommender.go>
//! - <https://github.com/kubernetes/autoscaler/blob/master/vertical-pod-autoscaler/pkg/utils/metrics/admission/admission.go>

use std::time::Duration;

use davit_core::jobs::vpa::RecommendationSummary;
use prometheus_client::metrics::{
    counter::Counter,
    family::Family,
    gauge::Gauge,
    histogram::{Histogram, exponential_buckets},
};

use crate::runtime::metrics::Registry;

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub struct RecommendMetrics {
    pub registry: Registry,
    objects: Family<Labels<4>, Gauge>,
    containers: Gauge,
    unreadable: Gauge,
    polls: Family<Labels<1>, Counter>,
    awaiting_history: Gauge,
    history_reads: Family<Labels<1>, Counter>,
    pods: Family<Labels<1>, Counter>,
    latency: Family<Labels<2>, Histogram, fn() -> Histogram>,
}

fn text(holds: bool) -> &'static str {
    if holds { "true" } else { "false" }
}

impl RecommendMetrics {
    /// The gauge that an alert reads goes in `always_served`, and the rest are served only with the job.
    pub fn register(always_served: &mut Registry) -> Self {
        let mut registry = Registry::default();

        let buckets: fn() -> Histogram = || Histogram::new(exponential_buckets(0.000_625, 2.0, 13));
        Self {
            objects: registry.add_with_reference(
                "vpa_recommender_vpa_objects_count",
                "VPAs that this recommender serves",
                "VPAs that this recommender serves. Labels: update_mode, has_recommendation, matches_pods, unsupported_config",
                Family::default(),
            ),
            containers: registry.add(
                "vpa_recommender_aggregate_container_states_count",
                "Containers with a history",
                Gauge::default(),
            ),
            unreadable: registry.add_with_reference(
                "davit_unreadable_checkpoints",
                "Checkpoints that davit does without",
                "With --recommend, the checkpoints that davit does without",
                Gauge::default(),
            ),
            polls: registry.add_with_reference(
                "vpa_recommender_metric_server_responses",
                "Polls of the metrics API",
                "Polls of the metrics API. Labels: is_error",
                Family::default(),
            ),
            awaiting_history: always_served.add_with_reference(
                "vpas_awaiting_history",
                "VPAs that wait for a history from Prometheus",
                "With --storage=prometheus, the VPAs that wait for a history, and meanwhile lower nothing",
                Gauge::default(),
            ),
            history_reads: registry.add_with_reference(
                "davit_history_reads",
                "Attempts to read a workload's history from Prometheus",
                "Attempts to read a workload's history from Prometheus. Labels: is_error",
                Family::default(),
            ),
            pods: registry.add_with_reference(
                "vpa_admission_controller_admission_pods",
                "New pods that were reviewed",
                "New pods that were reviewed. Labels: applied",
                Family::default(),
            ),
            latency: registry.add_with_reference(
                "vpa_admission_controller_admission_latency_seconds",
                "The time to answer a review",
                "The time to answer a review. Labels: status, resource",
                Family::new_with_constructor(buckets),
            ),
            registry,
        }
    }

    pub fn clear_gauges(&self) {
        self.objects.clear();
        self.containers.set(0);
        self.unreadable.set(0);
        self.awaiting_history.set(0);
    }

    pub fn add_summary(&self, it: RecommendationSummary, sign: i64) {
        let labels = [
            ("update_mode", it.mode.as_str()),
            ("has_recommendation", text(it.has_recommendation)),
            ("matches_pods", text(it.matches_pods)),
            ("unsupported_config", text(it.is_unsupported)),
        ];
        self.objects.get_or_create(&labels).inc_by(sign);
        self.containers.inc_by(sign * it.containers as i64);
        self.unreadable.inc_by(sign * it.unreadable_checkpoints as i64);
        self.awaiting_history.inc_by(sign * i64::from(it.awaits_history));
    }

    pub fn history_read(&self, has_worked: bool) {
        self.history_reads.get_or_create(&[("is_error", text(!has_worked))]).inc();
    }

    pub fn polled(&self, has_worked: bool) {
        self.polls.get_or_create(&[("is_error", text(!has_worked))]).inc();
    }

    pub fn reviewed(&self, resource: &'static str, is_applied: bool, took: Duration) {
        if resource == "Pod" {
            self.pods.get_or_create(&[("applied", text(is_applied))]).inc();
        }
        let status = if is_applied { "applied" } else { "skipped" };
        self.latency.get_or_create(&[("status", status), ("resource", resource)]).observe(took.as_secs_f64());
    }
}
