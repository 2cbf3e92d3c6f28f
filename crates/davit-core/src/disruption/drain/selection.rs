//! Which of a node's pods must leave, and which of those are on their way already.

use jiff::{SignedDuration, Timestamp};

use super::{
    Drain,
    blockers::blocker,
    late_pods::{Arrival, Rounds},
    staying::Staying,
    waves::Wave,
};
use crate::{
    cluster::{Marker, Pod, PodPhase},
    disruption::{
        DrainBehavior, Plan, Situation,
        budget::gate,
        fence,
        policy::DaemonSetRule,
        record::{Blocker, BlockerReason, LatePods},
    },
    kernel::{
        Attempt, Step, Timer, Unknown,
        time::{after, seconds},
    },
};

/// A pod this far past its grace is reported as stuck or, on a node that has not been Ready for as long, counts as
/// gone. A drain never force-deletes such a pod. Only proof that its machine is off does that.
///
/// A lower value would call a node Drained while a slow kubelet is still stopping pods, and a higher one keeps a
/// dead node's drain waiting for longer.
const OVERDUE: SignedDuration = seconds(60);
/// How long the watch gets to show that an accepted eviction or delete has begun.
const REMOVAL_WAIT: SignedDuration = seconds(2);

/// A node's pods, sorted by what the drain has yet to do about them.
#[derive(Default)]
pub(crate) struct Selection<'a> {
    /// The waves of the pods that are on their way out.
    pub leaving: Vec<Wave>,
    /// The pods that have yet to be stopped.
    pub staying: Vec<Staying<'a>>,
    /// Those of `tolerating` whose delete time has come. They are told to stop, and still not waited for.
    pub tolerated: Vec<Staying<'a>>,
    /// The waves of the pods that the settings say must neither be removed nor be passed over.
    pub protected: Vec<Wave>,
    pub blockers: Vec<Blocker>,
    /// The names of the pods that were bound after the fence because they tolerate it.
    pub tolerating: Vec<String>,
    pub late_pods: Option<Box<LatePods>>,
    /// Why it is not known what MachineDrainRules say. The selection is then as if there were none.
    pub unknown_rules: Option<Unknown>,
}

impl<'a> Drain<'a> {
    /// Sorts the node's pods. It removes none, and plans at most a live list of them.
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
                    && !self.is_removal_accepted(pod, plan)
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
            } else if self.is_removal_accepted(pod, plan) {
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
        self.hold_for_room(&mut selection.staying, &mut plan.timer);
        selection.late_pods = (rounds.next.rounds > 0).then(|| rounds.next.into());
        selection.blockers.extend(selection.staying.iter().filter_map(|pod| self.blocker(pod)));
        selection.blockers.extend(protected);
        selection
    }

    /// Why the settings say that the pod must neither be removed nor be passed over, if they do. The rules are
    /// those of `kubectl drain`:
    ///
    /// <https://github.com/kubernetes/kubernetes/blob/ae3751316f909ff384e94f9469f2be31ecee4341/staging/src/k8s.io/kubectl/pkg/drain/filters.go>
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

    /// Whether the drain has to remove the pod. A marker or a rule that says to skip it counts only in voluntary
    /// work with no deadline.
    pub(super) fn must_leave(&self, pod: &Pod) -> bool {
        let may_stay = self.disruption.is_voluntary && self.disruption.deadline().is_none();
        let is_skipped = pod.template.marker == Some(Marker::Skip)
            || self.pod_rules.behavior_of(pod) == Some(DrainBehavior::Skip);
        !(may_stay && is_skipped) && (pod.is_drainable() || self.stops_daemon(pod))
    }

    /// Whether the pod is a DaemonSet's that is to be stopped. One that tolerates the fence is left, since its
    /// DaemonSet would replace it at once.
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

    /// Whether an eviction or a delete of a pod that is not terminating was accepted, and the watch is only behind.
    fn is_removal_accepted(&self, pod: &Pod, plan: &mut Plan) -> bool {
        let Situation { history, .. } = self.situation;
        let attempts = || {
            [Step::Evict, Step::DeletePod].into_iter().filter_map(|step| history.last(step, &pod.meta.uid))
        };
        let accepted_at = attempts().filter(|attempt| attempt.was_applied()).map(|attempt| attempt.at).max();
        let Some(accepted_at) = accepted_at else { return false };
        if attempts().any(Attempt::was_ignored) {
            return false;
        }
        let shown_by = after(accepted_at, REMOVAL_WAIT);
        let is_delete_due = self.disruption.delete_at(pod).is_some_and(|time| plan.timer.set(time).is_due());
        // At the pod's delete time there is no time for a live list.
        if is_delete_due {
            plan.timer.set(shown_by).is_pending()
        } else {
            !self.has_listed_since(shown_by, plan)
        }
    }

    /// The pod's delete time. A pod that would only be put back has one only if it was created before that time, so
    /// that deleting it does not start the loop again.
    fn delete_at(&self, pod: &Pod, arrival: Arrival) -> Option<Timestamp> {
        match arrival {
            Arrival::Counted => self.disruption.delete_at(pod),
            _ => self.disruption.delete_at_from(pod, after(pod.meta.created, seconds(1))),
        }
    }

    /// A kubelet that is silent, or whose runtime is down, never confirms that a pod has stopped.
    fn can_stop_pods(&self, timer: &mut Timer) -> bool {
        !self.situation.has_been_unready_for(self.node, OVERDUE, timer)
    }

    pub(super) fn is_own(&self, pod: &Pod) -> bool {
        self.situation.settings.drain.own_pod.as_ref() == Some(&pod.meta.key)
    }
}
