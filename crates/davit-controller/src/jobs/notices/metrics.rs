//! The metrics of the queue, and of the poll for scheduled events.

use davit_core::{jobs::notices::NoticeAction, kernel::Event};
use prometheus_client::metrics::{counter::Counter, family::Family};

use super::nth_metrics::NthMetrics;
use crate::runtime::metrics::{Label, Registry};

const MESSAGE_KINDS: [&str; 10] = [
    "spot",
    "capacity-reservation",
    "rebalance",
    "state-change",
    "scale-in",
    "launch",
    "maintenance",
    "ignored",
    "foreign",
    "malformed",
];
const QUEUE_OPERATIONS: [&str; 2] = ["receive", "delete"];

pub(crate) struct NoticeMetrics {
    /// aws-node-termination-handler's metrics, if they are served too.
    pub nth: Option<NthMetrics>,
    messages: Family<[Label; 1], Counter>,
    unmatched_notices: Counter,
    queue_errors: Family<[Label; 1], Counter>,
    status_polls: Family<[Label; 1], Counter>,
}

impl NoticeMetrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self { nth: None,messages: registry.add(
                "queue_messages",
                "Messages received, redeliveries aside. Labels: kind (spot, capacity-reservation, rebalance, state-change, scale-in, launch, maintenance, ignored, foreign, malformed)",
                Family::default(),
            ),
unmatched_notices: registry.add(
                "unmatched_notices",
                "Notices deleted because no selected node turned up for them",
                Counter::default(),
            ),
queue_errors: registry.add(
                "queue_errors",
                "Failed receives, and messages whose delete failed. Labels: operation (receive, delete)",
                Family::default(),
            ),
status_polls: registry.add(
                "instance_status_polls",
                "Polls of EC2 for scheduled events. Labels: outcome (success, error)",
                Family::default(),
            ),
};
        // Counters start at 0, so that the first occurrence shows as an increase.
        for kind in MESSAGE_KINDS {
            drop(metrics.messages.get_or_create(&[("kind", kind)]));
        }
        for operation in QUEUE_OPERATIONS {
            drop(metrics.queue_errors.get_or_create(&[("operation", operation)]));
        }
        metrics
    }

    pub fn serve_nth_names(&mut self) {
        self.nth.insert(NthMetrics::default()).registry.serve();
    }

    pub fn event_happened(&self, event: &Event) {
        if let Some(nth) = &self.nth {
            nth.event_happened(event);
        }
    }

    pub fn applied(&self, action: &NoticeAction) {
        if let NoticeAction::DeleteMessage { is_unmatched: true, .. } = action {
            self.unmatched_notices.inc();
        }
    }

    /// The four states that end an instance count as one kind.
    pub fn message_received(&self, kind: &str) {
        let kind = MESSAGE_KINDS.into_iter().find(|known| *known == kind).unwrap_or("state-change");
        self.messages.get_or_create(&[("kind", kind)]).inc();
    }

    pub fn queue_failed(&self, operation: &'static str) {
        if let Some(nth) = &self.nth {
            nth.queue_failed();
        }
        self.queue_errors.get_or_create(&[("operation", operation)]).inc();
    }

    pub fn status_polled(&self, has_worked: bool) {
        self.status_polls.get_or_create(&[("outcome", if has_worked { "success" } else { "error" })]).inc();
    }
}
