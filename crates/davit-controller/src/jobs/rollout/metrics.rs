//! Counts the rollouts in each phase.

use davit_core::jobs::rollout::RolloutPhase;
use prometheus_client::metrics::{family::Family, gauge::Gauge};

use crate::runtime::metrics::{Label, Registry};

pub(crate) struct RolloutMetrics {
    rollouts: Family<[Label; 1], Gauge>,
}

impl RolloutMetrics {
    pub fn register(registry: &mut Registry) -> Self {
        Self {
            rollouts: registry.add(
                "rollouts",
                "NodeRollouts, and MachineDeployments that have davit.dev/rollout. Labels: phase",
                Family::default(),
            ),
        }
    }

    pub fn clear(&self) {
        for phase in RolloutPhase::ALL {
            self.rollouts.get_or_create(&[("phase", phase.as_str())]).set(0);
        }
    }

    pub fn add_phase(&self, phase: RolloutPhase, sign: i64) {
        self.rollouts.get_or_create(&[("phase", phase.as_str())]).inc_by(sign);
    }
}
