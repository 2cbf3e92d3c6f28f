//! The metrics of records, budgets and drains.

use davit_core::{
    disruption::DisruptionSummary,
    kernel::{Cause, Event, EventReason},
};
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram};

use crate::runtime::metrics::{Label, Registry};

type Histograms = Family<[Label; 1], Histogram, fn() -> Histogram>;

/// The state of all disruptions, as the sum of every subject's last plan.
pub(crate) struct DisruptionGauges {
    disruptions: Family<[Label; 2], Gauge>,
    drains_at_risk: Gauge,
    blocked_pods: Gauge,
    oldest_queued: Gauge,
    slots_held: Gauge,
    awaited_losses: Gauge,
    halting_losses: Gauge,
    invalid_policies: Gauge,
    closed_gates: Gauge,
    failing_gates: Gauge,
    surges: Gauge,
}

impl DisruptionGauges {
    pub fn register(registry: &mut Registry) -> Self {
        Self {
            disruptions: registry.add(
                "disruptions",
                "Live NodeDisruptions, on the leader. Labels: cause, phase",
                Family::default(),
            ),
            drains_at_risk: registry.add(
                "drains_at_risk",
                "Nodes past half of their notice with pods that are not yet leaving",
                Gauge::default(),
            ),
            blocked_pods: registry.add("blocked_pods", "Pods that hold a drain up", Gauge::default()),
            oldest_queued: registry.add(
                "oldest_queued_timestamp_seconds",
                "When the longest-waiting Queued record became due, or 0 if none is",
                Gauge::default(),
            ),
            slots_held: registry.add(
                "slots_held",
                "Slots in the ledger that a record holds",
                Gauge::default(),
            ),
            awaited_losses: registry.add(
                "awaited_losses",
                "Workloads and machines that a disruption took and that are not back",
                Gauge::default(),
            ),
            halting_losses: registry.add(
                "halting_losses",
                "Those that have outlasted settleTimeout, and so halt voluntary work",
                Gauge::default(),
            ),
            invalid_policies: registry.add(
                "invalid_policies",
                "DisruptionPolicies that davit cannot use",
                Gauge::default(),
            ),
            closed_gates: registry.add(
                "closed_gates",
                "Gates that keep a record Queued, because their query returns a series",
                Gauge::default(),
            ),
            failing_gates: registry.add(
                "failing_gates",
                "Gates that keep a record Queued, because their query fails or there is no Prometheus to ask",
                Gauge::default(),
            ),
            surges: registry.add(
                "surged_deployments",
                "Deployments whose count davit has raised and not yet restored",
                Gauge::default(),
            ),
        }
    }

    pub fn clear(&self) {
        self.disruptions.clear();
        for gauge in [
            &self.drains_at_risk,
            &self.blocked_pods,
            &self.oldest_queued,
            &self.slots_held,
            &self.awaited_losses,
            &self.halting_losses,
            &self.invalid_policies,
            &self.closed_gates,
            &self.failing_gates,
            &self.surges,
        ] {
            gauge.set(0);
        }
    }

    /// Adds a subject's summary to the gauges, or with a `sign` of -1 takes it out.
    pub fn add_summary(&self, summary: &DisruptionSummary, sign: i64) {
        for (cause, phase) in &summary.live_records {
            self.disruptions
                .get_or_create(&[("cause", cause.as_str()), ("phase", phase.as_str())])
                .inc_by(sign);
        }
        self.drains_at_risk.inc_by(sign * i64::from(summary.is_at_risk));
        self.blocked_pods.inc_by(sign * summary.blocked_pods as i64);
        self.oldest_queued.inc_by(sign * summary.queued_since.map_or(0, |time| time.as_second()));
        self.slots_held.inc_by(sign * summary.slots_held as i64);
        self.awaited_losses.inc_by(sign * summary.missing as i64);
        self.halting_losses.inc_by(sign * summary.halts as i64);
        self.invalid_policies.inc_by(sign * summary.invalid_policies as i64);
        self.closed_gates.inc_by(sign * summary.closed_gates as i64);
        self.failing_gates.inc_by(sign * summary.failing_gates as i64);
        self.surges.inc_by(sign * i64::from(summary.is_surged));
    }
}

/// How long drains take, and how often a PDB gives way.
pub(crate) struct DrainMetrics {
    notice_to_fence: Histograms,
    drain_duration: Histograms,
    pdb_overrides: Counter,
}

impl DrainMetrics {
    pub fn register(registry: &mut Registry) -> Self {
        let fence_buckets = Histograms::new_with_constructor(|| {
            Histogram::new([0.25, 0.5, 1.0, 2.0, 5.0, 10.0, 20.0, 30.0, 60.0, 120.0])
        });
        let drain_buckets = Histograms::new_with_constructor(|| {
            Histogram::new([1.0, 5.0, 15.0, 30.0, 60.0, 90.0, 120.0, 300.0, 900.0, 3600.0])
        });
        let metrics = Self {
            notice_to_fence: registry.add(
                "notice_to_fence_seconds",
                "From a notice's own time, or a hand-written record's creation, to the fence. Labels: cause",
                fence_buckets,
            ),
            drain_duration: registry.add(
                "drain_duration_seconds",
                "From the fence until the last pod was gone. Labels: cause",
                drain_buckets,
            ),
            pdb_overrides: registry.add(
                "pdb_overrides",
                "Pods deleted past their PodDisruptionBudget to meet a deadline",
                Counter::default(),
            ),
        };
        // Every series starts at 0, so that the first occurrence shows as an increase.
        for histograms in [&metrics.notice_to_fence, &metrics.drain_duration] {
            for cause in Cause::ALL.iter().filter(|cause| **cause != Cause::Eviction) {
                drop(histograms.get_or_create(&[("cause", cause.as_str())]));
            }
        }
        metrics
    }

    pub fn event_happened(&self, event: &Event) {
        if event.reason == EventReason::BudgetOverridden {
            self.pdb_overrides.inc();
        }
        let (histograms, since) = match event.reason {
            EventReason::Fenced { noticed_at } => (&self.notice_to_fence, noticed_at),
            EventReason::Drained { fenced_at } => (&self.drain_duration, fenced_at),
            _ => return,
        };
        let seconds = event.at.duration_since(since).as_secs_f64().max(0.0);
        histograms.get_or_create(&[("cause", event.cause.unwrap_or_default().as_str())]).observe(seconds);
    }
}
