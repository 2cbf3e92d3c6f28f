//! Which of a node's pods must leave, in which wave, and what holds each.

use jiff::SignedDuration;

use super::{
    Disruption, Plan, Situation, fence, holds,
    rollout::drain_rule,
    rules::Rules,
    surge::{Surge, Surger},
    turn,
};
use crate::{
    action::Step,
    history::{Attempt, Refusal},
    model::{
        Blocker, BlockerReason, Claim, DaemonSetRule, DrainBehavior, Marker, Node, Pod, PodBudget, PodPhase,
        Readiness,
    },
    time::{after, seconds},
};

/// More than a node holds. Past this, something keeps binding pods past the scheduler, and new ones are let be.
const EVICTIONS_MAX: usize = 300;
/// A pod this far past its grace is stuck or, on an unreachable node, counts as gone.
const OVERDUE: SignedDuration = seconds(60);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Wave {
    /// By a MachineDrainRule's order, as is `Late`.
    Early(i32),
    Ordinary,
    Critical,
    Late(i32),
    Own,
    Daemon,
    CriticalDaemon,
}

impl Wave {
    /// A pod that will not leave soon lets the critical ones go, but keeps its place in an order that a rule gave.
    pub(crate) fn when_stuck(self) -> Self {
        if self == Self::Ordinary { Self::Critical } else { self }
    }
}

/// A pod that has yet to be stopped.
pub(super) struct Staying<'a> {
    pub pod: &'a Pod,
    pub wave: Wave,
    pub budgets: Vec<&'a PodBudget>,
    /// The view predicts that the server would refuse its eviction.
    lacks_room: bool,
    pub eviction: Option<&'a Attempt>,
    pub is_last_call: bool,
    /// Why a voluntary drain leaves it for now.
    pub hold: Option<String>,
    pub surge: Surge,
}

#[derive(Default)]
pub(super) struct Selection<'a> {
    /// The waves of the pods that are on their way out.
    pub leaving: Vec<Wave>,
    pub staying: Vec<Staying<'a>>,
    /// How many pods the settings say must neither be removed nor be passed over.
    pub protected: usize,
    pub blockers: Vec<Blocker>,
    pub tolerating: Vec<String>,
}

/// One drain of one node.
pub(super) struct Drain<'a> {
    pub situation: Situation<'a>,
    pub rules: Rules<'a>,
    pub node: &'a Node,
    pub disruption: &'a Disruption<'a>,
    /// With this, a pod is davit's to remove only at its last call.
    pub claim: Option<&'a Claim>,
}

impl<'a> Drain<'a> {
    pub fn select(&self, plan: &mut Plan) -> Selection<'a> {
        let Situation { view, history, now, .. } = self.situation;
        let (mut selection, mut protected) = (Selection::default(), Vec::new());
        let is_looping =
            history.iter().filter(|(key, _)| key.step == Step::Evict).nth(EVICTIONS_MAX).is_some();
        for pod in view.pods_on(self.node.name()) {
            let wave = self.wave(pod);
            if let Some(message) = self.protection(pod) {
                protected.push(blocker(pod, BlockerReason::Protected, message.into()));
            } else if !self.must_leave(pod) {
                continue;
            } else if fence::was_let_through(pod, self.node)
                || (is_looping && self.node.note.as_ref().is_some_and(|note| pod.meta.created > note.since))
            {
                selection.tolerating.push(pod.meta.key.to_string());
            } else if let Some(grace_ends) = pod.grace_ends {
                if !plan.has_reached(after(grace_ends, OVERDUE), now) {
                    selection.leaving.push(wave);
                } else if self.node.readiness != Readiness::Unreachable {
                    // Like one that its budget holds, a stuck pod holds up only davit's own.
                    selection.leaving.push(wave.when_stuck());
                    let message =
                        format!("Its grace ran out at {grace_ends}; check its finalizers and the kubelet.");
                    selection.blockers.push(blocker(pod, BlockerReason::StuckTerminating, message));
                }
            } else if history.was_applied(Step::Evict, &pod.meta.uid)
                || history.was_applied(Step::DeletePod, &pod.meta.uid)
            {
                selection.leaving.push(wave);
            } else {
                selection.staying.push(self.staying(pod, wave, plan));
            }
        }
        selection.protected = protected.len();
        selection.blockers.extend(selection.staying.iter().filter_map(|pod| self.blocker(pod)));
        selection.blockers.extend(protected);
        selection
    }

    pub(crate) fn surger(&self) -> Surger<'_> {
        Surger { situation: self.situation, rules: &self.rules, node: self.node, disruption: self.disruption }
    }

    fn staying(&self, pod: &'a Pod, wave: Wave, plan: &mut Plan) -> Staying<'a> {
        let Situation { view, history, now, .. } = self.situation;
        let is_last_call = self.disruption.last_call(pod).is_some_and(|time| plan.has_reached(time, now));
        let has_time = !is_last_call && self.claim.is_none();
        // No marker keeps anything alive on a machine that has fallen silent.
        let hold = (has_time
            && self.disruption.is_voluntary
            && !turn::is_lost(self.situation, self.node, &self.disruption.records, plan))
        .then(|| match drain_rule(self.situation, self.node, pod) {
            Ok(Some((rule, DrainBehavior::WaitCompleted))) => {
                Some(format!("MachineDrainRule {rule} says to wait until it completes."))
            }
            _ => holds::hold(self.situation, &self.rules, self.node, pod, plan),
        })
        .flatten();
        let surge = if has_time && hold.is_none() { self.surger().state(pod, plan) } else { Surge::Clear };
        let (budgets, eviction) = (view.budgets_covering(pod), history.last(Step::Evict, &pod.meta.uid));
        let lacks_room = PodBudget::would_refuse(&budgets, pod);
        Staying { pod, wave, budgets, lacks_room, eviction, is_last_call, hold, surge }
    }

    fn must_leave(&self, pod: &Pod) -> bool {
        let may_stay = self.disruption.is_voluntary && self.disruption.deadline().is_none();
        let is_skipped = pod.template.marker == Some(Marker::Skip)
            || matches!(drain_rule(self.situation, self.node, pod), Ok(Some((_, DrainBehavior::Skip))));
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
            && self.claim.is_none()
            && pod.stops_with_node.unwrap_or_else(by_policy)
            && barriers.any(|taint| !pod.tolerates(taint))
    }

    /// A pod that the settings say must neither be removed nor be passed over, as with `kubectl drain`.
    fn protection(&self, pod: &Pod) -> Option<&'static str> {
        let settings = self.situation.settings;
        let message = if pod.is_daemon && !settings.ignores_daemon_sets && !self.stops_daemon(pod) {
            "It is a DaemonSet's, and --ignore-daemon-sets is off."
        } else if pod.has_local_data && !pod.belongs_to_node && !settings.deletes_local_data {
            "It has an emptyDir volume, and --delete-local-data is off."
        } else {
            return None;
        };
        (pod.is_active() && !self.is_own(pod) && !fence::was_let_through(pod, self.node)).then_some(message)
    }

    fn is_own(&self, pod: &Pod) -> bool {
        self.situation.settings.own_pod.as_ref() == Some(&pod.meta.key)
    }

    fn wave(&self, pod: &Pod) -> Wave {
        match (pod.is_daemon, pod.critical) {
            (true, true) => Wave::CriticalDaemon,
            (true, false) => Wave::Daemon,
            _ if self.is_own(pod) => Wave::Own,
            (false, is_critical) => match drain_rule(self.situation, self.node, pod) {
                Ok(Some((_, DrainBehavior::Drain(order @ ..=-1)))) => Wave::Early(order),
                Ok(Some((_, DrainBehavior::Drain(order @ 1..)))) => Wave::Late(order),
                _ if is_critical => Wave::Critical,
                _ => Wave::Ordinary,
            },
        }
    }

    fn blocker(&self, staying: &Staying<'_>) -> Option<Blocker> {
        let awaiting = |message| blocker(staying.pod, BlockerReason::AwaitingReplacement, message);
        match (&staying.hold, &staying.surge) {
            (Some(message), _) => Some(blocker(staying.pod, BlockerReason::DoNotDisrupt, message.clone())),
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
    pub(crate) fn budget_refusal(&self) -> Option<&Attempt> {
        self.eviction.filter(|attempt| attempt.was_refused(Refusal::Budget))
    }

    /// The server has refused, and nothing has changed that could alter its answer.
    pub(crate) fn is_refused(&self) -> bool {
        self.lacks_room && self.budget_refusal().is_some()
    }

    /// It will not leave soon.
    pub fn is_stuck(&self) -> bool {
        self.is_refused()
            || self.eviction.is_some_and(Attempt::was_rejected)
            || self.hold.is_some()
            || matches!(self.surge, Surge::Stalled(_))
    }

    pub(crate) fn budget_names(&self) -> Vec<String> {
        self.budgets.iter().map(|budget| budget.meta.key.to_string()).collect()
    }

    /// What the eviction API has against it.
    fn refusal(&self) -> Option<Blocker> {
        let budgets =
            if self.lacks_room || self.budget_refusal().is_some() { self.budget_names() } else { Vec::new() };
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
                let reason = if attempt.was_refused(Refusal::Budget) {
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
