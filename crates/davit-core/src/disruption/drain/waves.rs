//! The order in which pods leave: a wave starts when every pod of the waves before it has gone.

use super::{Drain, staying::Staying, surge::Surge};
use crate::{
    cluster::Pod,
    disruption::{DrainBehavior, Plan},
    kernel::time::after,
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Wave {
    /// By a MachineDrainRule's order, as is `Late`.
    Early(i32),
    Ordinary,
    Critical,
    Late(i32),
    Own,
    Daemon,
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

    /// Returns whether every pod has been told as far as it can be, and each that is davit's to evict has been tried once.
    pub(super) fn remove_in_waves(
        &self,
        current: Wave,
        mut staying: Vec<Staying<'_>>,
        plan: &mut Plan,
    ) -> bool {
        staying.sort_by_key(|pod| pod.wave);
        let (mut first_busy, mut are_told, mut unreplaced) = (None, true, Vec::new());
        for pod in staying.iter().filter(|pod| !pod.is_held()) {
            // Pods that have the same last call are still told in order, as far as its margin allows. davit's own
            // must stay for as long as it has others to stop.
            let is_behind = first_busy.is_some_and(|wave| wave < pod.wave);
            let is_due = pod.delete_at.is_some_and(|time| {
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
