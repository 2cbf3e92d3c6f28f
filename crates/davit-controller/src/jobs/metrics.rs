//! The closed list of metrics, and of which jobs count each thing that happens.

use std::time::Duration;

use davit_core::{
    jobs::{Action, Summary},
    kernel::{Event, Outcome, Step, Subject},
};
use jiff::Timestamp;

use super::{
    guard::GuardMetrics,
    health::{HealthMetrics, RepairMetrics},
    notices::NoticeMetrics,
    notify::NotifyMetrics,
    rollout::RolloutMetrics,
    vpa::{LabelledMetrics, RecommendMetrics, ResizeMetrics},
};
use crate::{
    agent::AgentMetrics,
    disruption::{AppGauges, DisruptionGauges, DrainMetrics},
    runtime::metrics::{self, CallMetrics, MetricFamily, ProcessMetrics, Registry, ViewMetrics},
};

/// Every metric. Each part updates its own field, and the methods here are for what several parts count.
pub(crate) struct Metrics {
    process: ProcessMetrics,
    disruptions: DisruptionGauges,
    apps: AppGauges,
    rollouts: RolloutMetrics,
    repairs: RepairMetrics,
    drains: DrainMetrics,
    pub calls: CallMetrics,
    pub notices: NoticeMetrics,
    pub notify: NotifyMetrics,
    pub agent: AgentMetrics,
    pub view: ViewMetrics,
    /// The families of the fields above, which are always served. The fields below have registries of their own.
    registry: Registry,
    pub health: HealthMetrics,
    pub resize: ResizeMetrics,
    pub recommend: RecommendMetrics,
    pub labelled: LabelledMetrics,
    pub guard: GuardMetrics,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("davit_");
        registry.serve();
        Self {
            process: ProcessMetrics::register(&mut registry),
            disruptions: DisruptionGauges::register(&mut registry),
            apps: AppGauges::register(&mut registry),
            rollouts: RolloutMetrics::register(&mut registry),
            repairs: RepairMetrics::register(&mut registry),
            drains: DrainMetrics::register(&mut registry),
            calls: CallMetrics::register(&mut registry),
            notices: NoticeMetrics::register(&mut registry),
            notify: NotifyMetrics::register(&mut registry),
            agent: AgentMetrics::register(&mut registry),
            view: ViewMetrics::register(&mut registry),
            resize: ResizeMetrics::register(&mut registry),
            recommend: RecommendMetrics::register(&mut registry),
            registry,
            health: HealthMetrics::default(),
            labelled: LabelledMetrics::default(),
            guard: GuardMetrics::default(),
        }
    }
}

impl Metrics {
    /// Every registry, in the order of a scrape.
    fn registries(&self) -> impl Iterator<Item = &Registry> {
        let nth = self.notices.nth.iter().map(|nth| &nth.registry);
        nth.chain([
            &self.health.registry,
            &self.resize.registry,
            &self.recommend.registry,
            &self.labelled.registry,
            &self.guard.registry,
            &self.registry,
        ])
    }

    pub fn render(&self, is_ready: bool) -> String {
        self.process.ready.set(is_ready.into());
        metrics::scrape(self.registries())
    }

    pub fn families(&self) -> Vec<MetricFamily> {
        self.registries().flat_map(Registry::families).cloned().collect()
    }

    /// Clears the gauges that are sums of plans, since each term starts with no plan.
    pub fn term_changed(&self, is_leading: bool) {
        self.process.leader.set(is_leading.into());
        self.disruptions.clear();
        self.apps.clear();
        self.rollouts.clear();
        self.resize.clear_gauges();
        self.recommend.clear_gauges();
        self.labelled.clear_gauges();
        self.health.zones_counted(&[]);
        self.repairs.clear_gauges();
    }

    /// Replaces one subject's share of the gauges.
    pub fn summary_changed(&self, old: &Summary, new: &Summary) {
        if old == new {
            return;
        }
        if old.zones != new.zones {
            self.health.zones_counted(&new.zones);
        }
        if old.disruption.apps != new.disruption.apps {
            self.apps.replace(old.disruption.apps.as_deref(), new.disruption.apps.as_deref());
        }
        for (summary, sign) in [(old, -1), (new, 1)] {
            self.disruptions.add_summary(&summary.disruption, sign);
            self.repairs.add_halted(summary.halted_repairs, sign);
            if let Some(counts) = &summary.resizes {
                self.resize.add_counts(counts, sign);
            }
            if let Some(recommendation) = summary.recommendation {
                self.recommend.add_summary(recommendation, sign);
            }
            if let Some(state) = summary.labelled {
                self.labelled.add_state(state, sign);
            }
            if let Some(phase) = summary.rollout {
                self.rollouts.add_phase(phase, sign);
            }
        }
    }

    pub fn planned(&self, subject: &Subject, took: Duration) {
        self.health.planned(subject, took);
    }

    pub fn action_applied(&self, action: &Action, now: Timestamp) {
        if let Action::Health(action) = action {
            self.health.applied(action, now);
        }
    }

    /// Counts a call under the labels that its subject's last plan gave, which the action does not carry.
    pub fn subject_call_ended(&self, summary: &Summary, step: Step, outcome: &Outcome) {
        if let Some(counts) = &summary.resizes {
            self.resize.call_ended(&counts.vpa, step, outcome);
        }
    }

    pub(super) fn event_happened(&self, event: &Event) {
        self.notices.event_happened(event);
        self.resize.event_happened(event);
        self.repairs.event_happened(event);
        self.drains.event_happened(event);
    }
}
