//! A pod that has yet to be stopped, and what it waits for: a hold, a replacement or its PDBs.

use jiff::Timestamp;

use super::{
    Drain, FIRST_LIST_WAIT, holds,
    late_pods::Arrival,
    surge::{Replacer, Surge, Surger},
    waves::Wave,
};
use crate::{
    cluster::{Pdb, Pod},
    disruption::{
        DrainBehavior, PodDrainRule, Situation,
        budget::gate,
        record::{BlockerReason, pod_deferral},
    },
    kernel::{Attempt, Refusal, Step, Timer, Unknown, time::after},
};

/// A pod that has yet to be stopped.
pub(crate) struct Staying<'a> {
    pub pod: &'a Pod,
    pub wave: Wave,
    /// The PDBs that select it.
    pub pdbs: Vec<&'a Pdb>,
    /// The view predicts that the server would refuse its eviction.
    pub(super) lacks_room: bool,
    /// This leader's last attempt to evict it.
    pub eviction: Option<&'a Attempt>,
    /// Its delete time, once that has come.
    pub delete_due_since: Option<Timestamp>,
    pub(super) arrival: Arrival,
    /// Why a voluntary drain leaves it for now.
    pub(super) hold: Option<(BlockerReason, String)>,
    pub surge: Surge,
}

impl<'a> Drain<'a> {
    /// Works out what the pod waits for. Once its delete time has come, no hold or replacement keeps it.
    pub(super) fn staying(
        &self,
        pod: &'a Pod,
        arrival: Arrival,
        delete_at: Option<Timestamp>,
        timer: &mut Timer,
    ) -> Staying<'a> {
        let Situation { view, history, .. } = self.situation;
        let delete_due_since = delete_at.filter(|time| timer.set(*time).is_due());
        let has_time = delete_due_since.is_none() && self.evictor.is_none();
        // No marker keeps anything alive on a machine that has fallen silent.
        let may_hold = has_time
            && self.disruption.is_voluntary
            && !gate::is_lost(self.situation, self.node, &self.disruption.records, timer);
        let hold = if may_hold { self.hold(pod, timer) } else { None };
        let may_surge = has_time && hold.is_none() && arrival == Arrival::Counted;
        let surge = if may_surge { self.surge(pod, timer) } else { Surge::Clear };
        let (pdbs, eviction) = (view.pdbs_covering(pod), history.last(Step::Evict, &pod.meta.uid));
        // Without a current view of PodDisruptionBudgets, only asking again tells whether there is room.
        let lacks_room = Pdb::would_refuse(&pdbs, pod) && timer.require_current(view.pdbs()).is_ok();
        Staying {
            pod,
            wave: self.wave(pod),
            pdbs,
            lacks_room,
            eviction,
            delete_due_since,
            arrival,
            hold,
            surge,
        }
    }

    /// Why a voluntary drain leaves the pod for now, if it does.
    fn hold(&self, pod: &Pod, timer: &mut Timer) -> Option<(BlockerReason, String)> {
        let is_overruled = self.disruption.records.iter().any(|record| record.spec.ignore_do_not_disrupt);
        let marked = match self.pod_rules.of(pod) {
            _ if is_overruled => holds::policy_hold(self.situation, &self.rules, self.node, pod, timer),
            Ok(Some(PodDrainRule { source, behavior: DrainBehavior::WaitCompleted })) => {
                Some(format!("{source} says to wait until it completes."))
            }
            _ => holds::pod_hold(self.situation, &self.rules, self.node, pod, timer),
        };
        if let Some(why) = marked {
            return Some((BlockerReason::DoNotDisrupt, why));
        }
        if let Some(why) = pod_deferral(pod, self.situation.now, timer)
            && self.rules.heeds_deferrals(&self.disruption.records, timer)
        {
            return Some((BlockerReason::Deferred, why));
        }
        Some((BlockerReason::WorkloadShort, holds::shortage(self.situation, self.node, pod, timer)?))
    }

    /// Where the pod's replacement stands, if it is to have one.
    fn surge(&self, pod: &Pod, timer: &mut Timer) -> Surge {
        let Situation { view, history, .. } = self.situation;
        let surge = self.surger().state(pod, timer);
        let listed = [
            view.deployments().current_as_of(),
            view.autoscalers().current_as_of(),
            view.volume_claims().current_as_of(),
            view.pods().current_as_of(),
        ];
        // No replacement can be asked for until these kinds are listed, so waiting would only use up the notice.
        let goes_without = surge != Surge::Clear
            && listed.contains(&None)
            && !self.disruption.can_wait(self.situation, self.node, timer)
            && timer.set(after(history.began, FIRST_LIST_WAIT)).is_due();
        if goes_without { Surge::Clear } else { surge }
    }

    pub(super) fn surger(&self) -> Surger<'_> {
        Surger { situation: self.situation, rules: &self.rules, node: self.node, disruption: self.disruption }
    }

    /// A kind that a surge needs, if one is unknown.
    pub fn unknown_to_surge(&self) -> Option<Unknown> {
        Replacer(self.situation).require_view(&mut Timer::new(self.situation.now)).err()
    }
}

impl Staying<'_> {
    /// Its last eviction, if the server refused that for a PDB.
    pub(super) fn pdb_refusal(&self) -> Option<&Attempt> {
        self.eviction.filter(|attempt| attempt.was_refused(Refusal::Pdb))
    }

    /// Whether a PDB has refused its eviction, and nothing has changed that could alter that answer.
    pub(super) fn is_refused(&self) -> bool {
        self.lacks_room && self.pdb_refusal().is_some()
    }

    /// Whether the drain leaves the pod alone for now.
    pub fn is_held(&self) -> bool {
        self.hold.is_some() || (self.arrival != Arrival::Counted && self.delete_due_since.is_none())
    }

    pub(super) fn pdb_names(&self) -> Vec<String> {
        self.pdbs.iter().map(|pdb| pdb.meta.key.to_string()).collect()
    }
}
