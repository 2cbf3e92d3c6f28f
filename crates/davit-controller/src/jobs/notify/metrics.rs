//! Counts the posts to the webhook.

use prometheus_client::metrics::{counter::Counter, family::Family};

use crate::runtime::metrics::{Label, Registry};

pub(crate) struct NotifyMetrics {
    notifications: Family<[Label; 1], Counter>,
}

impl NotifyMetrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self {
            notifications: registry.add(
                "notifications",
                "Posts to the webhook. Labels: outcome (delivered, retried, dropped)",
                Family::default(),
            ),
        };
        // Counters start at 0, so that the first occurrence shows as an increase.
        for outcome in ["delivered", "retried", "dropped"] {
            drop(metrics.notifications.get_or_create(&[("outcome", outcome)]));
        }
        metrics
    }

    pub fn notification_ended(&self, outcome: &'static str) {
        self.notifications.get_or_create(&[("outcome", outcome)]).inc();
    }
}
