//! Which of a node's pods must leave, in which wave, and what holds each.

use jiff::{SignedDuration, Timestamp};

use super::{
    holds, late_pods,
    late_pods::{Arrival, Rounds},
    surge::{Replacer, Surge, Surger},
};
use crate::{
    cluster::{Marker, Node, Pdb, Pod, PodPhase},
    disruption::{
        DrainBehavior, Evictor, Plan, PodDrainRule, PodRules, Situation,
        budget::gate,
        fence,
        policy::DaemonSetRule,
        record::{Blocker, BlockerReason, Disruption, LatePods, Rules},
    },
    kernel::{
        Attempt, Refusal, Step, Timer, Unknown,
        time::{after, seconds},
    },
};

/// A pod this far past its grace is stuck or, on a node that has not been Ready for as long, counts as gone.
const OVERDUE: SignedDuration = seconds(60);
/// How long the watch gets to show that an accepted eviction or delete has begun.
const REMOVAL_WAIT: SignedDuration = seconds(2);
/// How long a new leader's involuntary drains wait for the first list of a kind that they can do without.
pub(crate) const FIRST_LIST_WAIT: SignedDuration = seconds(5);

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

/// A pod that has yet to be stopped.
pub(crate) struct Staying<'a> {
    pub pod: &'a Pod,
    pub wave: Wave,
    pub budgets: Vec<&'a Pdb>,
    /// The view predicts that the server would refuse its eviction.
    lacks_room: bool,
    pub eviction: Option<&'a Attempt>,
    /// Its last call, once that has come.
    pub delete_at: Option<Timestamp>,
    arrival: Arrival,
    /// Why a voluntary drain leaves it for now.
    hold: Option<(BlockerReason, String)>,
    pub surge: Surge,
}

#[derive(Default)]
pub(crate) struct Selection<'a> {
    /// The waves of the pods that are on their way out.
    pub leaving: Vec<Wave>,
    pub staying: Vec<Staying<'a>>,
    /// Those of `tolerating` whose last call has come. They are told to stop, and still not waited for.
    pub tolerated: Vec<Staying<'a>>,
    /// The waves of the pods that the settings say must neither be removed nor be passed over.
    pub protected: Vec<Wave>,
    pub blockers: Vec<Blocker>,
    pub tolerating: Vec<String>,
    pub late_pods: Option<Box<LatePods>>,
    /// Why it is not known what MachineDrainRules say. The selection is then as if there were none.
    pub unknown_rules: Option<Unknown>,
}

/// One drain of one node.
pub(crate) struct Drain<'a> {
    pub situation: Situation<'a>,
    pub rules: Rules<'a>,
    pub node: &'a Node,
    pub disruption: &'a Disruption<'a>,
    /// With this, a pod is davit's to remove only at its last call, or if its grace would outlast the node.
    pub evictor: Option<&'a Evictor>,
    pub pod_rules: &'a PodRules,
}

impl<'a> Drain<'a> {
    pub fn select(&self, plan: &mut Plan) -> Selection<'a> {
        let Situation { view, .. } = self.situation;
        let (mut selection, mut protected, mut untold) = (Selection::default(), Vec::new(), Vec::new());
        for pod in view.pods_on(&self.node.name()) {
            let wave = self.wave(pod);
            if let Some(message) = self.protection(pod) {
                selection.protected.push(wave);
                protected.push(blocker(pod, BlockerReason::Protected, message.into()));
            } else if !self.must_leave(pod) {
                continue;
            } else if fence::was_let_through(pod, self.node) {
                selection.tolerating.push(pod.meta.key.to_string());
                let delete_at = self.delete_at(pod, Arrival::Tolerated);
                if delete_at.is_some_and(|time| plan.timer.set(time).is_due())
                    && pod.is_active()
                    && !self.is_told(pod, plan)
                {
                    selection.tolerated.push(self.staying(
                        pod,
                        Arrival::Tolerated,
                        delete_at,
                        &mut plan.timer,
                    ));
                }
            } else if let Some(grace_ends) = pod.grace_ends {
                if gate::is_written_off(self.situation, self.node, &mut plan.timer) {
                    continue;
                } else if plan.timer.set(after(grace_ends, OVERDUE)).is_pending() {
                    selection.leaving.push(wave);
                } else if self.can_stop_pods(&mut plan.timer) {
                    selection.leaving.push(wave);
                    let message =
                        format!("Its grace ran out at {grace_ends}; check its finalizers and the kubelet.");
                    selection.blockers.push(blocker(pod, BlockerReason::StuckTerminating, message));
                }
            } else if self.is_told(pod, plan) {
                selection.leaving.push(wave);
            } else {
                untold.push(pod);
            }
        }
        selection.unknown_rules = untold.iter().find_map(|pod| self.pod_rules.of(pod).err());
        plan.timer.awaits_view |= selection.unknown_rules.is_some();
        let rounds = Rounds::count(self.situation, self.node, self.disruption, &untold);
        let has_others = untold.iter().any(|pod| !self.is_own(pod));
        for pod in untold {
            let arrival = rounds.arrival(pod);
            // davit needs no grace, and may be the only replica there is to stop the others.
            let delete_at = if self.is_own(pod) && has_others {
                self.disruption.latest_delete_at()
            } else {
                self.delete_at(pod, arrival)
            };
            selection.staying.push(self.staying(pod, arrival, delete_at, &mut plan.timer));
        }
        selection.late_pods = (rounds.next.rounds > 0).then(|| rounds.next.into());
        selection.blockers.extend(selection.staying.iter().filter_map(|pod| self.blocker(pod)));
        selection.blockers.extend(protected);
        selection
    }

    /// A kubelet that is silent, or whose runtime is down, never confirms that a pod has stopped.
    fn can_stop_pods(&self, timer: &mut Timer) -> bool {
        !self.situation.has_been_unready_for(self.node, OVERDUE, timer)
    }

    /// For a pod that is not terminating: whether that is only because the watch is behind an accepted call.
    fn is_told(&self, pod: &Pod, plan: &mut Plan) -> bool {
        let Situation { history, .. } = self.situation;
        let attempts = || {
            [Step::Evict, Step::DeletePod].into_iter().filter_map(|step| history.last(step, &pod.meta.uid))
        };
        let accepted_at = attempts().filter(|attempt| attempt.was_applied()).map(|attempt| attempt.at).max();
        let Some(accepted_at) = accepted_at.filter(|_| !attempts().any(Attempt::was_ignored)) else {
            return false;
        };
        let shown_by = after(accepted_at, REMOVAL_WAIT);
        let is_delete_due = self.disruption.delete_at(pod).is_some_and(|time| plan.timer.set(time).is_due());
        // At the last call there is no time to ask.
        if is_delete_due {
            plan.timer.set(shown_by).is_pending()
        } else {
            !self.has_looked_since(shown_by, plan)
        }
    }

    /// A pod that would only come back has a last call if it was there before it, so that the loop does not start again.
    fn delete_at(&self, pod: &Pod, arrival: Arrival) -> Option<Timestamp> {
        match arrival {
            Arrival::Counted => self.disruption.delete_at(pod),
            _ => self.disruption.delete_at_from(pod, after(pod.meta.created, seconds(1))),
        }
    }

    pub(crate) fn surger(&self) -> Surger<'_> {
        Surger { situation: self.situation, rules: &self.rules, node: self.node, disruption: self.disruption }
    }

    pub fn unknown_to_surge(&self) -> Option<Unknown> {
        Replacer(self.situation).require_view(&mut Timer::new(self.situation.now)).err()
    }

    fn surge(&self, pod: &Pod, timer: &mut Timer) -> Surge {
        let Situation { view, history, .. } = self.situation;
        let surge = self.surger().state(pod, timer);
        let listed = [
            view.deployments().current_as_of(),
            view.autoscalers().current_as_of(),
            view.volume_claims().current_as_of(),
            view.pods().current_as_of(),
        ];
        // No replacement can be asked for without these, so waiting would only use up the notice.
        let goes_without = surge != Surge::Clear
            && listed.contains(&None)
            && !self.disruption.can_wait(self.situation, self.node, timer)
            && timer.set(after(history.began, FIRST_LIST_WAIT)).is_due();
        if goes_without { Surge::Clear } else { surge }
    }

    fn staying(
        &self,
        pod: &'a Pod,
        arrival: Arrival,
        delete_at: Option<Timestamp>,
        timer: &mut Timer,
    ) -> Staying<'a> {
        let Situation { view, history, .. } = self.situation;
        let delete_at = delete_at.filter(|time| timer.set(*time).is_due());
        let has_time = delete_at.is_none() && self.evictor.is_none();
        // No marker keeps anything alive on a machine that has fallen silent.
        let may_hold = has_time
            && self.disruption.is_voluntary
            && !gate::is_lost(self.situation, self.node, &self.disruption.records, timer);
        let hold = if may_hold { self.hold(pod, timer) } else { None };
        let may_surge = has_time && hold.is_none() && arrival == Arrival::Counted;
        let surge = if may_surge { self.surge(pod, timer) } else { Surge::Clear };
        let (budgets, eviction) = (view.pdbs_covering(pod), history.last(Step::Evict, &pod.meta.uid));
        // Without a current view of PodDisruptionBudgets, only asking again tells whether there is room.
        let lacks_room = Pdb::would_refuse(&budgets, pod) && timer.require_current(view.pdbs()).is_ok();
        Staying { pod, wave: self.wave(pod), budgets, lacks_room, eviction, delete_at, arrival, hold, surge }
    }

    fn hold(&self, pod: &Pod, timer: &mut Timer) -> Option<(BlockerReason, String)> {
        let marked = match self.pod_rules.of(pod) {
            Ok(Some(PodDrainRule { source, behavior: DrainBehavior::WaitCompleted })) => {
                Some(format!("{source} says to wait until it completes."))
            }
            _ => holds::pod_hold(self.situation, &self.rules, self.node, pod, timer),
        };
        match marked {
            Some(why) => Some((BlockerReason::DoNotDisrupt, why)),
            None => {
                Some((BlockerReason::WorkloadShort, holds::shortage(self.situation, self.node, pod, timer)?))
            }
        }
    }

    fn must_leave(&self, pod: &Pod) -> bool {
        let may_stay = self.disruption.is_voluntary && self.disruption.deadline().is_none();
        let is_skipped = pod.template.marker == Some(Marker::Skip)
            || self.pod_rules.behavior_of(pod) == Some(DrainBehavior::Skip);
        !(may_stay && is_skipped) && (pod.is_drainable() || self.stops_daemon(pod))
    }

    /// Its DaemonSet would at once replace one that tolerates the fence.
    fn stops_daemon(&self, pod: &Pod) -> bool {
        let Situation { view, settings, .. } = self.situation;
        let by_policy = || self.rules.for_drain(|drain| drain.daemon_sets) == Some(DaemonSetRule::Stop);
        let mut barriers =
            self.node.taints.iter().filter(|taint| self.node.owns(taint) && taint.effect == "NoSchedule");
        pod.is_daemon
            && pod.phase != PodPhase::Finished
            && settings.heeds_policies
            && !view.is_partial()
            && self.evictor.is_none()
            && pod.stops_with_node.unwrap_or_else(by_policy)
            && barriers.any(|taint| !pod.tolerates(taint))
    }

    /// A pod that the settings say must neither be removed nor be passed over, as with `kubectl drain`.
    fn protection(&self, pod: &Pod) -> Option<&'static str> {
        let settings = self.situation.settings;
        let message = if pod.is_daemon && !settings.drain.ignores_daemon_sets && !self.stops_daemon(pod) {
            "It is a DaemonSet's, and --ignore-daemon-sets is off."
        } else if pod.has_local_data && !pod.belongs_to_node && !settings.drain.deletes_local_data {
            "It has an emptyDir volume, and --delete-local-data is off."
        } else {
            return None;
        };
        (pod.is_active() && !self.is_own(pod) && !fence::was_let_through(pod, self.node)).then_some(message)
    }

    fn is_own(&self, pod: &Pod) -> bool {
        self.situation.settings.drain.own_pod.as_ref() == Some(&pod.meta.key)
    }

    fn wave(&self, pod: &Pod) -> Wave {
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

    fn blocker(&self, staying: &Staying<'_>) -> Option<Blocker> {
        let awaiting = |message| blocker(staying.pod, BlockerReason::AwaitingReplacement, message);
        let deletion = self.situation.history.last(Step::DeletePod, &staying.pod.meta.uid);
        // Once the deadline has gone no delete is tried again, so its error would stand for ever.
        if let Some(error) = deletion.and_then(Attempt::lasting_error).filter(|_| staying.delete_at.is_some())
        {
            let message = format!("Deleting it fails too: {error}");
            return Some(blocker(staying.pod, BlockerReason::EvictionRefused, message));
        }
        match (&staying.hold, &staying.surge) {
            (None, _) if staying.arrival == Arrival::Recreated && staying.delete_at.is_none() => {
                let workload = late_pods::workload(staying.pod);
                let message = format!("{workload} keeps being put back on this node, past the fence.");
                Some(blocker(staying.pod, BlockerReason::Recreated, message))
            }
            (Some((reason, message)), _) => Some(blocker(staying.pod, *reason, message.clone())),
            (_, Surge::Stalled(message)) => Some(awaiting(message.clone())),
            (_, Surge::Wanted) => self.surger().failure(staying.pod).map(awaiting),
            (_, Surge::Starting) => None,
            (_, Surge::Clear | Surge::Unfit(_)) => staying.refusal(),
        }
    }
}

fn blocker(pod: &Pod, reason: BlockerReason, message: String) -> Blocker {
    Blocker { pod: pod.meta.key.to_string(), reason, budgets: Vec::new(), message }
}

impl Staying<'_> {
    pub(crate) fn pdb_refusal(&self) -> Option<&Attempt> {
        self.eviction.filter(|attempt| attempt.was_refused(Refusal::Pdb))
    }

    /// The server has refused, and nothing has changed that could alter its answer.
    pub(crate) fn is_refused(&self) -> bool {
        self.lacks_room && self.pdb_refusal().is_some()
    }

    /// Nothing is to be done to it for now.
    pub fn is_held(&self) -> bool {
        self.hold.is_some() || (self.arrival != Arrival::Counted && self.delete_at.is_none())
    }

    pub(crate) fn pdb_names(&self) -> Vec<String> {
        self.budgets.iter().map(|budget| budget.meta.key.to_string()).collect()
    }

    /// What the eviction API has against it.
    fn refusal(&self) -> Option<Blocker> {
        let budgets =
            if self.lacks_room || self.pdb_refusal().is_some() { self.pdb_names() } else { Vec::new() };
        let (reason, message) = match budgets.as_slice() {
            [budget] => (
                BlockerReason::DisruptionBudget,
                format!("PodDisruptionBudget {budget} allows no disruption."),
            ),
            [_, _, ..] => (
                BlockerReason::SeveralBudgets,
                format!(
                    "Kubernetes evicts no pod that several PodDisruptionBudgets select: {}.",
                    budgets.join(", ")
                ),
            ),
            [] => {
                let attempt = self.eviction?;
                if attempt.was_ignored() {
                    let message = "Its eviction was accepted, and it is not terminating; check the admission webhooks on pods/eviction.";
                    return Some(blocker(self.pod, BlockerReason::EvictionFailing, message.into()));
                }
                let reason = if attempt.was_refused(Refusal::Pdb) {
                    BlockerReason::DisruptionBudget
                } else if attempt.was_rejected() {
                    BlockerReason::EvictionRefused
                } else {
                    BlockerReason::EvictionFailing
                };
                (reason, attempt.lasting_error()?.to_owned())
            }
        };
        Some(Blocker { pod: self.pod.meta.key.to_string(), reason, budgets, message })
    }
}
