//! Prometheus metrics. Names are public, and every label here takes one of a fixed set of values.

use std::sync::atomic::AtomicU64;

use davit_core::{
    jobs::{Summary, rollout::RolloutPhase},
    kernel::{Cause, Event, EventReason, Step},
};
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::{Metric, Registry},
};

use super::{
    node_health::HealthMetrics, nth::NthMetrics, recommend::RecommendMetrics, resize::ResizeMetrics,
};

type Label = (&'static str, &'static str);
type Histograms = Family<[Label; 1], Histogram, fn() -> Histogram>;

/// Counters start at 0, so that the first occurrence shows as an increase.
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
const NOTIFICATION_OUTCOMES: [&str; 3] = ["delivered", "retried", "dropped"];
const QUEUE_OPERATIONS: [&str; 2] = ["receive", "delete"];

pub struct Metrics {
    registry: Registry,
    pub nth: Option<NthMetrics>,
    pub health: HealthMetrics,
    pub resize: ResizeMetrics,
    pub recommend: RecommendMetrics,
    leader: Gauge,
    ready: Gauge,
    disruptions: Family<[Label; 2], Gauge>,
    drains_at_risk: Gauge,
    blocked_pods: Gauge,
    oldest_queued: Gauge,
    slots_held: Gauge,
    awaited_losses: Gauge,
    halting_losses: Gauge,
    invalid_policies: Gauge,
    surges: Gauge,
    halted_repairs: Gauge,
    rollouts: Family<[(&'static str, &'static str); 1], Gauge>,
    out_of_service: Counter,
    built_in_writes: Counter,
    notice_to_fence: Histograms,
    drain_duration: Histograms,
    budget_overrides: Counter,
    actions: Family<[Label; 2], Counter>,
    window: Gauge,
    messages: Family<[Label; 1], Counter>,
    unmatched_notices: Counter,
    queue_errors: Family<[Label; 1], Counter>,
    status_polls: Family<[Label; 1], Counter>,
    notifications: Family<[Label; 1], Counter>,
    metadata_calls: Family<[Label; 2], Counter>,
    watch_restarts: Family<[Label; 2], Counter>,
    skipped_objects: Family<[Label; 1], Counter>,
    unknown_kinds: Family<[Label; 1], Gauge>,
    clock_offset: Gauge<f64, AtomicU64>,
}

pub(super) fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

impl Default for Metrics {
    fn default() -> Self {
        let fence_buckets = Histograms::new_with_constructor(|| {
            Histogram::new([0.25, 0.5, 1.0, 2.0, 5.0, 10.0, 20.0, 30.0, 60.0, 120.0])
        });
        let drain_buckets = Histograms::new_with_constructor(|| {
            Histogram::new([1.0, 5.0, 15.0, 30.0, 60.0, 90.0, 120.0, 300.0, 900.0, 3600.0])
        });
        let mut registry = Registry::with_prefix("davit");
        let all = &mut registry;
        let build: Family<[Label; 1], Gauge> =
            add(all, "build_info", "Always 1. Labels: version", Family::default());
        build.get_or_create(&[("version", env!("CARGO_PKG_VERSION"))]).set(1);
        let metrics = Self {
            leader: add(all, "leader", "1 while this process leads, and 0 on a standby", Gauge::default()),
            ready: add(all, "ready", "1 while the readiness probe passes", Gauge::default()),
            disruptions: add(
                all,
                "disruptions",
                "Live NodeDisruptions, on the leader. Labels: cause, phase",
                Family::default(),
            ),
            drains_at_risk: add(
                all,
                "drains_at_risk",
                "Nodes past half of their notice with pods that are not yet leaving",
                Gauge::default(),
            ),
            blocked_pods: add(all, "blocked_pods", "Pods that hold a drain up", Gauge::default()),
            oldest_queued: add(
                all,
                "oldest_queued_timestamp_seconds",
                "When the longest-waiting Queued record became due, or 0 if none is",
                Gauge::default(),
            ),
            slots_held: add(all, "slots_held", "Slots in the ledger that a record holds", Gauge::default()),
            awaited_losses: add(
                all,
                "awaited_losses",
                "Workloads and machines that a disruption took and that are not back",
                Gauge::default(),
            ),
            halting_losses: add(
                all,
                "halting_losses",
                "Those that have outlasted settleTimeout, and so halt voluntary work",
                Gauge::default(),
            ),
            invalid_policies: add(
                all,
                "invalid_policies",
                "DisruptionPolicies that davit cannot use",
                Gauge::default(),
            ),
            surges: add(
                all,
                "surged_deployments",
                "Deployments whose count davit has raised and not yet restored",
                Gauge::default(),
            ),
            rollouts: add(
                all,
                "rollouts",
                "NodeRollouts, and MachineDeployments that have davit.dev/rollout. Labels: phase",
                Family::default(),
            ),
            halted_repairs: add(
                all,
                "halted_repairs",
                "DisruptionPolicies with too many unhealthy nodes to repair any",
                Gauge::default(),
            ),
            out_of_service: add(
                all,
                "out_of_service_nodes",
                "Nodes put out of service on proof that their machine is off",
                Counter::default(),
            ),
            built_in_writes: add(
                all,
                "built_in_controller_writes",
                "Warnings that kube-controller-manager still does the work of --node-health=replace",
                Counter::default(),
            ),
            notice_to_fence: add(
                all,
                "notice_to_fence_seconds",
                "From a notice's own time, or a hand-written record's creation, to the fence. Labels: cause",
                fence_buckets,
            ),
            drain_duration: add(
                all,
                "drain_duration_seconds",
                "From the fence until the last pod was gone. Labels: cause",
                drain_buckets,
            ),
            budget_overrides: add(
                all,
                "pdb_overrides",
                "Pods deleted past their PodDisruptionBudget to meet a deadline",
                Counter::default(),
            ),
            actions: add(
                all,
                "actions",
                "Attempts at planned actions. Labels: action, outcome (applied, refused, unknown, dry_run)",
                Family::default(),
            ),
            window: add(
                all,
                "api_concurrency_limit",
                "Calls that may be in flight in one lane; it falls when the API server throttles",
                Gauge::default(),
            ),
            messages: add(
                all,
                "queue_messages",
                "Messages received, redeliveries aside. Labels: kind (spot, capacity-reservation, rebalance, state-change, scale-in, launch, maintenance, ignored, foreign, malformed)",
                Family::default(),
            ),
            unmatched_notices: add(
                all,
                "unmatched_notices",
                "Notices deleted because no selected node turned up for them",
                Counter::default(),
            ),
            queue_errors: add(
                all,
                "queue_errors",
                "Failed receives, and messages whose delete failed. Labels: operation (receive, delete)",
                Family::default(),
            ),
            status_polls: add(
                all,
                "instance_status_polls",
                "Polls of EC2 for scheduled events. Labels: outcome (success, error)",
                Family::default(),
            ),
            notifications: add(
                all,
                "notifications",
                "Posts to the webhook. Labels: outcome (delivered, retried, dropped)",
                Family::default(),
            ),
            metadata_calls: add(
                all,
                "metadata_calls",
                "An agent's polls of its metadata service, and its approvals. Labels: topic, outcome (ok, failed)",
                Family::default(),
            ),
            watch_restarts: add(
                all,
                "watch_restarts",
                "Watches that broke. Labels: kind, reason (expired, stalled, failed)",
                Family::default(),
            ),
            skipped_objects: add(
                all,
                "skipped_objects",
                "Objects that could not be read. Labels: kind",
                Family::default(),
            ),
            unknown_kinds: add(
                all,
                "kind_unknown",
                "1 while a kind cannot be listed, watched or decoded, which holds the work that it might forbid. Labels: kind",
                Family::default(),
            ),
            clock_offset: add(
                all,
                "clock_offset_seconds",
                "The API server's time, which davit goes by, less this machine's",
                Gauge::default(),
            ),
            registry,
            nth: None,
            health: HealthMetrics::default(),
            resize: ResizeMetrics::default(),
            recommend: RecommendMetrics::default(),
        };
        MESSAGE_KINDS.into_iter().for_each(|kind| drop(metrics.messages.get_or_create(&[("kind", kind)])));
        QUEUE_OPERATIONS
            .into_iter()
            .for_each(|operation| drop(metrics.queue_errors.get_or_create(&[("operation", operation)])));
        NOTIFICATION_OUTCOMES
            .into_iter()
            .for_each(|outcome| drop(metrics.notifications.get_or_create(&[("outcome", outcome)])));
        for histograms in [&metrics.notice_to_fence, &metrics.drain_duration] {
            Cause::ALL.iter().for_each(|cause| drop(histograms.get_or_create(&[("cause", cause.as_str())])));
        }
        metrics
    }
}

impl Metrics {
    pub(super) fn render(&self, is_ready: bool) -> String {
        self.ready.set(is_ready.into());
        let mut text = String::new();
        // Writing to a String cannot fail.
        for registry in self
            .nth
            .iter()
            .map(|nth| &nth.registry)
            .chain(self.health.registry())
            .chain(self.resize.registry())
            .chain(self.recommend.registry())
        {
            let _ = prometheus_client::encoding::text::encode_registry(&mut text, registry);
        }
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }

    pub fn term_changed(&self, is_leading: bool) {
        self.leader.set(is_leading.into());
        self.disruptions.clear();
        for phase in RolloutPhase::ALL {
            self.rollouts.get_or_create(&[("phase", phase.as_str())]).set(0);
        }
        self.resize.clear_gauges();
        self.recommend.clear_gauges();
        self.health.zones_counted(&[]);
        for gauge in [
            &self.drains_at_risk,
            &self.blocked_pods,
            &self.oldest_queued,
            &self.slots_held,
            &self.awaited_losses,
            &self.halting_losses,
            &self.invalid_policies,
            &self.surges,
            &self.halted_repairs,
        ] {
            gauge.set(0);
        }
    }

    pub fn summary_changed(&self, old: &Summary, new: &Summary) {
        if old == new {
            return;
        }
        if old.zones != new.zones {
            self.health.zones_counted(&new.zones);
        }
        for (summary, sign) in [(old, -1), (new, 1)] {
            for (cause, phase) in &summary.disruption.live_records {
                self.disruptions
                    .get_or_create(&[("cause", cause.as_str()), ("phase", phase.as_str())])
                    .inc_by(sign);
            }
            self.drains_at_risk.inc_by(sign * i64::from(summary.disruption.is_at_risk));
            self.blocked_pods.inc_by(sign * summary.disruption.blocked_pods as i64);
            self.oldest_queued
                .inc_by(sign * summary.disruption.queued_since.map_or(0, |time| time.as_second()));
            self.slots_held.inc_by(sign * summary.disruption.slots_held as i64);
            self.awaited_losses.inc_by(sign * summary.disruption.missing as i64);
            self.halting_losses.inc_by(sign * summary.disruption.halts as i64);
            self.invalid_policies.inc_by(sign * summary.disruption.invalid_policies as i64);
            self.surges.inc_by(sign * i64::from(summary.disruption.is_surged));
            self.halted_repairs.inc_by(sign * summary.halted_repairs as i64);
            summary.resizes.iter().for_each(|counts| self.resize.add_counts(counts, sign));
            summary.recommendation.iter().for_each(|it| self.recommend.add_summary(*it, sign));
            if let Some(phase) = summary.rollout {
                self.rollouts.get_or_create(&[("phase", phase.as_str())]).inc_by(sign);
            }
        }
    }

    pub(super) fn event_happened(&self, event: &Event) {
        self.nth.iter().for_each(|nth| nth.event_happened(event));
        if let (EventReason::Resize(reason), Some(vpa)) = (event.reason, &event.options.vpa) {
            self.resize.happened(reason, vpa);
        }
        let counter = match event.reason {
            EventReason::BudgetOverridden => Some(&self.budget_overrides),
            EventReason::OutOfService => Some(&self.out_of_service),
            EventReason::BuiltInControllerWrites => Some(&self.built_in_writes),
            _ => None,
        };
        counter.map(Counter::inc);
        let (histograms, since) = match event.reason {
            EventReason::Fenced { noticed_at } => (&self.notice_to_fence, noticed_at),
            EventReason::Drained { fenced_at } => (&self.drain_duration, fenced_at),
            _ => return,
        };
        let seconds = event.at.duration_since(since).as_secs_f64().max(0.0);
        histograms.get_or_create(&[("cause", event.cause.unwrap_or_default().as_str())]).observe(seconds);
    }

    pub fn action_ended(&self, step: Step, outcome: &'static str) {
        self.actions.get_or_create(&[("action", step.as_str()), ("outcome", outcome)]).inc();
    }

    pub fn window_changed(&self, size: usize) {
        self.window.set(size as i64);
    }

    /// The four states that end an instance count as one kind.
    pub fn message_received(&self, kind: &str) {
        let kind = MESSAGE_KINDS.into_iter().find(|known| *known == kind).unwrap_or("state-change");
        self.messages.get_or_create(&[("kind", kind)]).inc();
    }

    pub(super) fn notice_unmatched(&self) {
        self.unmatched_notices.inc();
    }

    pub fn queue_failed(&self, operation: &'static str) {
        self.nth.iter().for_each(NthMetrics::queue_failed);
        self.queue_errors.get_or_create(&[("operation", operation)]).inc();
    }

    pub fn status_polled(&self, has_worked: bool) {
        self.status_polls.get_or_create(&[("outcome", if has_worked { "success" } else { "error" })]).inc();
    }

    pub fn notification_ended(&self, outcome: &'static str) {
        self.notifications.get_or_create(&[("outcome", outcome)]).inc();
    }

    pub fn metadata_called(&self, topic: &'static str, has_worked: bool) {
        self.nth.iter().filter(|_| !has_worked).for_each(|nth| nth.metadata_failed(topic));
        for (outcome, count) in [("ok", has_worked), ("failed", !has_worked)] {
            self.metadata_calls.get_or_create(&[("topic", topic), ("outcome", outcome)]).inc_by(count.into());
        }
    }

    pub fn watch_restarted(&self, kind: &'static str, reason: &'static str) {
        self.watch_restarts.get_or_create(&[("kind", kind), ("reason", reason)]).inc();
    }

    pub fn kind_is_unknown(&self, kind: &'static str, is_unknown: bool) {
        self.unknown_kinds.get_or_create(&[("kind", kind)]).set(is_unknown.into());
    }

    pub fn clock_compared(&self, offset: f64) {
        self.clock_offset.set((offset * 1000.0).round() / 1000.0);
    }

    pub fn object_skipped(&self, kind: &'static str) {
        self.skipped_objects.get_or_create(&[("kind", kind)]).inc();
    }
}
