//! The size that a managed deployment is kept at, while an autoscaler takes back its new machines.
//!
//! cluster-autoscaler removes a machine that never joins by lowering `spec.replicas`, though that machine was only
//! surge. Obeying at once would trade a healthy old machine for each failed one, until none was left.

use super::{family::Family, model::KeptSize};
use crate::jobs::rollout::{model::RolloutPhase, planner::Goal, verdict::Verdict};

impl KeptSize {
    /// Accounts for what has happened to `spec.replicas` since it was last seen.
    pub(super) fn follow(self, family: &Family<'_>, goal: Goal) -> Self {
        let available = || family.members.iter().filter(|member| member.is_available);
        let updated = available().filter(|member| !member.is_outdated).count() as u32;
        let coming = family.new.map_or(0, |new| family.sets[new].size()).saturating_sub(updated);
        let fall = self.replicas.saturating_sub(goal.replicas);
        // A fall is meant if it is more than the machines that have not come, or someone has named a healthy one to go.
        let is_meant = fall > coming || (fall > 0 && available().any(|it| it.machine.named == Some(false)));
        let has_progressed = self.deferred > 0 && updated > self.updated;
        let is_rolling = !family.deployment.is_paused && available().any(|member| member.is_outdated);
        let deferred = if is_rolling && !is_meant && !has_progressed {
            self.replicas.saturating_add(self.deferred).saturating_sub(goal.replicas)
        } else {
            0
        };
        Self { replicas: goal.replicas, deferred, updated: if deferred > 0 { updated } else { 0 } }
    }

    /// The goal, with the deferred fall added back.
    pub(super) fn goal(self, goal: Goal) -> Goal {
        Goal { replicas: goal.replicas.saturating_add(self.deferred), ..goal }
    }

    /// Says that a fall is deferred, if one is.
    pub(super) fn verdict(self) -> Option<Verdict> {
        let message = format!(
            "spec.replicas fell by {} while new machines were not up, as when an autoscaler takes them back. \
             The old machines stay until a new one is available, or the template is put back.",
            self.deferred
        );
        // A fall of one may be an ordinary scale-down that came while a machine was starting.
        let phase = if self.deferred > 1 { RolloutPhase::Blocked } else { RolloutPhase::Rolling };
        (self.deferred > 0).then_some((phase, message))
    }
}
