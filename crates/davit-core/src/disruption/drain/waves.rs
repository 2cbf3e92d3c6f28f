//! The order in which pods leave: a wave starts when every pod of the waves before it has gone.

use super::{Drain, staying::Staying, surge::Surge};
use crate::{
    cluster::Pod,
    disruption::{DrainBehavior, Plan},
    kernel::time::after,
};

/// The waves, in the order in which they go.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Wave {
    /// Pods to which a MachineDrainRule gives a negative order.
    Early(i32),
    /// Pods that nothing singles out.
    Ordinary,
    /// Pods of a system-critical priority.
    Critical,
    /// Pods to which a MachineDrainRule gives a positive order.
    Late(i32),
    /// davit's own pod, which may be the only one there is to stop the others.
    Own,
    /// The pods of DaemonSets, where they are to be stopped at all.
    Daemon,
    /// Those of them that have a system-critical priority.
    CriticalDaemon,
}

impl Drain<'_> {
    pub(super) fn wave(&self, pod: &Pod) -> Wave {
        match (pod.is_daemon, pod.critical) {
            (true, true) => Wave::CriticalDaemon,
            (true, false) => Wave::Daemon,
            _ if self.is_own(pod) => Wave::Own,
            (false, is_critical) => match self.pod_rules.behavior_of(pod) {
                Some(DrainBehavior::Drain(order @ ..=-1)) => Wave::Early(order),
                Some(DrainBehavior::Drain(order @ 1..)) => Wave::Late(order),
                _ if is_critical => Wave::Critical,
                _ => Wave::Ordinary,
            },
        }
    }

    /// Removes the pods of the `current` wave, and any whose delete time has come. Returns whether every pod has
    /// been annotated as far as it can be, and each that is davit's to evict has been tried once.
    pub(super) fn remove_in_waves(
        &self,
        current: Wave,
        mut staying: Vec<Staying<'_>>,
        plan: &mut Plan,
    ) -> bool {
        staying.sort_by_key(|pod| pod.wave);
        let (mut first_busy, mut are_told, mut unreplaced) = (None, true, Vec::new());
        for pod in staying.iter().filter(|pod| !pod.is_held()) {
            // Pods that have the same delete time are still stopped in order, as far as its margin allows. davit's
            // own pod must stay for as long as it has others to stop.
            let is_behind = first_busy.is_some_and(|wave| wave < pod.wave);
            let is_due = pod.delete_due_since.is_some_and(|time| {
                !is_behind || (pod.wave != Wave::Own && plan.timer.set(after(time, self.patience())).is_due())
            });
            // Karpenter gives a pod all of its grace, even if the machine goes before that is over.
            let outlasts_node = self
                .disruption
                .deadline()
                .is_some_and(|deadline| after(self.situation.now, self.disruption.grace(pod.pod)) > deadline);
            let has_turn = is_due || (pod.wave <= current && (self.evictor.is_none() || outlasts_node));
            let is_warned = self.warn(pod, plan);
            are_told &= is_warned && !(has_turn && !is_due && pod.eviction.is_none());
            match &pod.surge {
                _ if !has_turn => {}
                Surge::Wanted => unreplaced.push(pod.pod),
                Surge::Starting | Surge::Stalled(_) => {}
                Surge::Clear | Surge::Unfit(_) => {
                    if self.remove(pod, is_warned, plan) {
                        first_busy.get_or_insert(pod.wave);
                    }
                }
            }
        }
        self.surger().raise(unreplaced, plan);
        are_told
    }
}
