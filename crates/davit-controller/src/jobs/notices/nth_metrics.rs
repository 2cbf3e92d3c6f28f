//! aws-node-termination-handler's metrics, for the dashboards and alerts that were written for it.
//!
//! See <https://github.com/aws/aws-node-termination-handler/blob/main/pkg/observability/opentelemetry.go>.

use davit_core::{
    jobs::notices::Topic,
    kernel::{Event, EventReason, NthReason},
    nth::QUEUE_MONITOR,
};
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};

use crate::runtime::metrics::Registry;

/// NTH keeps a series for each node and event for ever. Here they start afresh after this many steps, as after a
/// restart.
const NODE_SERIES_MAX: u64 = 10_000;

type Counters<Text, const LABELS: usize> = Family<[(&'static str, Text); LABELS], Counter>;

pub struct NthMetrics {
    pub registry: Registry,
    actions: Counters<&'static str, 2>,
    node_actions: Counters<String, 4>,
    steps_counted: Counter,
    errors: Counters<&'static str, 1>,
    tagged_instances: Gauge,
    tagged_nodes: Gauge,
}

impl Default for NthMetrics {
    fn default() -> Self {
        let scope = [("otel_scope_name", "aws.node.termination.handler"), ("otel_scope_version", "")];
        let mut registry = Registry::with_labels(&scope);
        let all = Self {
            actions: registry.add("actions", "Steps taken on nodes", Family::default()),
            node_actions: registry.add_with_reference(
                "actions_node",
                "Steps taken, for each node and event",
                "Steps taken, for each node and event. It starts afresh every 10,000 steps",
                Family::default(),
            ),
            steps_counted: Counter::default(),
            errors: registry.add("events_error", "Failures to read notices", Family::default()),
            tagged_instances: registry.add(
                "nth_tagged_instances",
                "Instances with the managed tag",
                Gauge::default(),
            ),
            tagged_nodes: registry.add(
                "nth_tagged_nodes",
                "Nodes whose instance has that tag",
                Gauge::default(),
            ),
            registry,
        };
        // Counters start at 0, so that the first occurrence shows as an increase.
        for (action, status) in NthReason::ALL.iter().copied().filter_map(step) {
            drop(all.actions.get_or_create(&[("node_action", action), ("node_status", status)]));
        }
        for name in Topic::ALL.into_iter().filter_map(monitor).chain([QUEUE_MONITOR]) {
            drop(all.errors.get_or_create(&[("event_error_where", name)]));
        }
        all
    }
}

impl NthMetrics {
    pub(super) fn event_happened(&self, event: &Event) {
        let EventReason::Nth(reason) = event.reason else { return };
        let Some((action, status)) = step(reason) else { return };
        self.actions.get_or_create(&[("node_action", action), ("node_status", status)]).inc();
        if self.steps_counted.inc().is_multiple_of(NODE_SERIES_MAX) {
            self.node_actions.clear();
        }
        // The id is the cloud's text, and the encoder escapes nothing.
        let id = event
            .options
            .nth_event_id
            .replace(|character: char| character.is_control() || "\"\\".contains(character), "");
        let labels = [
            ("node_action", action),
            ("node_event_id", &id),
            ("node_name", &event.node),
            ("node_status", status),
        ];
        self.node_actions.get_or_create(&labels.map(|(key, value)| (key, value.to_owned()))).inc();
    }

    pub(super) fn queue_failed(&self) {
        self.errors.get_or_create(&[("event_error_where", QUEUE_MONITOR)]).inc();
    }

    pub fn metadata_failed(&self, topic: &str) {
        if let Some(name) = Topic::ALL.into_iter().find(|known| known.as_str() == topic).and_then(monitor) {
            self.errors.get_or_create(&[("event_error_where", name)]).inc();
        }
    }

    pub fn tagged_counted(&self, instances: usize, nodes: usize) {
        self.tagged_instances.set(instances as i64);
        self.tagged_nodes.set(nodes as i64);
    }
}

/// The action and the status that an Event is counted under.
fn step(reason: NthReason) -> Option<(&'static str, &'static str)> {
    let action = match reason {
        NthReason::PreDrain | NthReason::PreDrainError => "pre-drain",
        NthReason::Cordon | NthReason::CordonError => "cordon",
        NthReason::CordonAndDrain | NthReason::CordonAndDrainError => "cordon-and-drain",
        NthReason::PostDrain | NthReason::PostDrainError => "post-drain",
        NthReason::Uncordon => "uncordon",
        _ => return None,
    };
    Some((action, if reason.is_error() { "error" } else { "success" }))
}

fn monitor(topic: Topic) -> Option<&'static str> {
    match topic {
        Topic::AwsSpot => Some("SPOT_ITN_MONITOR"),
        Topic::AwsRebalance => Some("REBALANCE_RECOMMENDATION_MONITOR"),
        Topic::AwsMaintenance => Some("SCHEDULED_EVENT_MONITOR"),
        Topic::AwsLifecycle => Some("ASG_LIFECYCLE_MONITOR"),
        _ => None,
    }
}
