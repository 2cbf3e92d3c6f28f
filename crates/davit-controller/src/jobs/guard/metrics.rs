//! What the guard has answered, to whom, and how fast.

use std::time::Duration;

use davit_core::{
    disruption::Tool,
    jobs::guard::{Answer, PassReason, Verdict},
};
use prometheus_client::metrics::{
    counter::Counter,
    family::Family,
    histogram::{Histogram, exponential_buckets},
};

use crate::runtime::metrics::{Label, Registry};

pub struct GuardMetrics {
    pub registry: Registry,
    reviews: Family<[Label; 3], Counter>,
    duration: Histogram,
}

impl Default for GuardMetrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("davit_");
        let reviews: Family<[Label; 3], Counter> = registry.add(
            "eviction_reviews",
            "Evictions that the guard has answered, with --guard-evictions. Labels: tool, answer (pass, hold), reason",
            Family::default(),
        );
        // The series that an alert reads start at 0, so that the first occurrence shows as an increase.
        for tool in Tool::ALL {
            for reason in [PassReason::FailedOpen, PassReason::HoldRanOut] {
                drop(reviews.get_or_create(&labels(*tool, "pass", reason.as_str())));
            }
        }
        let duration = registry.add(
            "eviction_review_duration_seconds",
            "The time to answer an eviction, with any wait for its node's slot",
            Histogram::new(exponential_buckets(0.000_125, 2.0, 15)),
        );
        Self { registry, reviews, duration }
    }
}

impl GuardMetrics {
    pub fn reviewed(&self, answer: &Answer, took: Duration) {
        let labels = match answer.verdict {
            Verdict::Pass { reason, .. } => labels(answer.tool, "pass", reason.as_str()),
            Verdict::Hold { reason, .. } => labels(answer.tool, "hold", reason.as_str()),
        };
        self.reviews.get_or_create(&labels).inc();
        self.duration.observe(took.as_secs_f64());
    }
}

fn labels(tool: Tool, answer: &'static str, reason: &'static str) -> [Label; 3] {
    [("tool", tool.as_str()), ("answer", answer), ("reason", reason)]
}
