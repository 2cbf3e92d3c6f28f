//! Node health's metrics under davit's own names.

use davit_core::kernel::{Event, EventReason};
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};

use crate::runtime::metrics::{Label, Registry};

pub(crate) struct RepairMetrics {
    halted_repairs: Gauge,
    out_of_service: Counter,
    built_in_writes: Counter,
    steps: Family<[Label; 2], Counter>,
}

impl RepairMetrics {
    pub fn register(registry: &mut Registry) -> Self {
        Self {
            halted_repairs: registry.add(
                "halted_repairs",
                "DisruptionPolicies with too many unhealthy nodes to repair any",
                Gauge::default(),
            ),
            steps: registry.add(
                "repair_steps",
                "Steps of repair rules that have begun or ended. Labels: action, outcome (Started, Skipped, Failed)",
                Family::default(),
            ),
            out_of_service: registry.add(
                "out_of_service_nodes",
                "Nodes put out of service on proof that their machine is off",
                Counter::default(),
            ),
            built_in_writes: registry.add(
                "built_in_controller_writes",
                "Warnings that kube-controller-manager still does the work of --node-health=replace",
                Counter::default(),
            ),
        }
    }

    pub fn clear_gauges(&self) {
        self.halted_repairs.set(0);
    }

    pub fn add_halted(&self, policies: usize, sign: i64) {
        self.halted_repairs.inc_by(sign * policies as i64);
    }

    pub fn event_happened(&self, event: &Event) {
        let counter = match event.reason {
            EventReason::RepairStep { action, outcome } => {
                self.steps.get_or_create(&[("action", action), ("outcome", outcome.as_str())]).inc();
                return;
            }
            EventReason::OutOfService => &self.out_of_service,
            EventReason::BuiltInControllerWrites => &self.built_in_writes,
            _ => return,
        };
        counter.inc();
    }
}
