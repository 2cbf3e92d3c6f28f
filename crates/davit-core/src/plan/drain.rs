//! The one drain: which pods leave a fenced node, in what order, and when a budget gives way.

use jiff::SignedDuration;

use super::{Disruption, Karpenter, Plan, Situation, fence, karpenter};
use crate::{
    action::{Action, Grace, Step},
    event::{Event, Happening, Posting},
    history::{Attempt, Refusal},
    model::{
        Blocker, BlockerReason, Claim, FenceNote, Name, Node, Pod, PodBudget, PodPhase, Readiness, Warning,
    },
    time::{after, seconds, whole_seconds},
    view::View,
};

/// A kubelet that gets the annotation and the eviction together never writes the annotation to the pod's volume.
const ANNOTATION_PAUSE: SignedDuration = seconds(1);
/// More than a node holds. Past this, something keeps binding pods past the scheduler, and new ones are let be.
const EVICTIONS_MAX: usize = 300;
/// A pod this far past its grace is stuck or, on an unreachable node, counts as gone.
const OVERDUE: SignedDuration = seconds(60);

#[derive(Debug, Default)]
pub(super) struct Progress {
    pub pods_left: u32,
    pub blockers: Vec<Blocker>,
    pub tolerating: Vec<String>,
    pub is_drained: bool,
    /// No pod has to leave, so the fence is all that a drain comes to.
    pub is_fence_only: bool,
    /// Why no pod is being removed, if the cause is not a pod's own.
    pub waiting_for: Option<&'static str>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Wave {
    Ordinary,
    Critical,
    Own,
}

/// A pod that has yet to be stopped.
struct Staying<'a> {
    pod: &'a Pod,
    wave: Wave,
    budgets: Vec<&'a PodBudget>,
    /// The view predicts that the server would refuse its eviction.
    lacks_room: bool,
    eviction: Option<&'a Attempt>,
}

impl Staying<'_> {
    fn budget_refusal(&self) -> Option<&Attempt> {
        self.eviction.filter(|attempt| attempt.was_refused(Refusal::Budget))
    }

    /// The server has refused, and nothing has changed that could alter its answer.
    fn is_held(&self) -> bool {
        self.lacks_room && self.budget_refusal().is_some()
    }
}

struct Drain<'a> {
    situation: Situation<'a>,
    node: &'a Node,
    disruption: &'a Disruption<'a>,
    /// With this, a pod is davit's to remove only at its last call.
    claim: Option<&'a Claim>,
}

pub(super) fn plan_drain(
    situation: Situation<'_>,
    node: &Node,
    disruption: &Disruption<'_>,
    plan: &mut Plan,
) -> Option<Progress> {
    let Situation { view, settings, now, .. } = situation;
    if !settings.evicts_for(disruption.lead) {
        plan.actions.extend(clear_warnings(view, node));
        return Some(Progress {
            is_drained: node.fence().is_some(),
            is_fence_only: true,
            ..Progress::default()
        });
    }
    if !view.has_listed_pods()
        || (settings.karpenter != Karpenter::Off && view.claims().current_as_of().is_none())
    {
        plan.awaits_view = true;
        return None;
    }
    let drain = Drain {
        situation,
        node,
        disruption,
        claim: karpenter::evicting_claim(situation, node, disruption.cause()),
    };
    let mut progress = Progress::default();
    let (leaving, staying) = drain.sort_pods(&mut progress, plan);
    let protected: Vec<_> = view.pods_on(node.name()).filter_map(|pod| drain.protection(pod)).collect();
    progress.pods_left = u32::try_from(leaving.len() + staying.len() + protected.len()).unwrap_or(u32::MAX);
    progress.blockers.extend(staying.iter().filter_map(blocker));
    progress.blockers.extend(protected);

    if staying.is_empty() {
        progress.is_drained =
            progress.pods_left == 0 && node.fence().is_some_and(|note| drain.has_seen_every_pod(note, plan));
        if drain.claim.is_none() {
            return Some(progress);
        }
    }
    let is_late = disruption.halfway().is_some_and(|halfway| plan.has_reached(halfway, now));
    plan.summary.is_at_risk = is_late && !staying.is_empty();
    // Replacements could land on an open node, but that is better than dying with the machine.
    if node.fence().is_none() && !is_late {
        progress.waiting_for = Some("the fence");
    } else if view.trusted_until().is_none_or(|until| plan.has_reached(until, now)) {
        plan.awaits_view = true;
        progress.waiting_for = Some("a current view of nodes and records");
    } else {
        let are_told = drain.remove_in_waves(&leaving, staying, plan);
        if let Some(claim) = drain.claim {
            progress.waiting_for = Some("Karpenter to evict the pods");
            if are_told {
                karpenter::hand_over(situation, claim, plan);
            }
        }
    }
    Some(progress)
}

impl<'a> Drain<'a> {
    /// Returns the waves of the pods that are on their way out, and the pods that are not.
    fn sort_pods(&self, progress: &mut Progress, plan: &mut Plan) -> (Vec<Wave>, Vec<Staying<'a>>) {
        let Situation { view, history, now, .. } = self.situation;
        let (mut leaving, mut staying) = (Vec::new(), Vec::new());
        let is_looping =
            history.iter().filter(|(key, _)| key.step == Step::Evict).nth(EVICTIONS_MAX).is_some();
        for pod in
            view.pods_on(self.node.name()).filter(|pod| pod.is_drainable() && self.protection(pod).is_none())
        {
            let wave = self.wave(pod);
            if fence::was_let_through(pod, self.node)
                || (is_looping && self.node.note.as_ref().is_some_and(|note| pod.meta.created > note.since))
            {
                progress.tolerating.push(pod.meta.key.to_string());
            } else if let Some(grace_ends) = pod.grace_ends {
                if !plan.has_reached(after(grace_ends, OVERDUE), now) {
                    leaving.push(wave);
                } else if self.node.readiness != Readiness::Unreachable {
                    // Like one that its budget holds, a stuck pod holds up only davit's own.
                    leaving.push(wave.max(Wave::Critical));
                    let message =
                        format!("Its grace ran out at {grace_ends}; check its finalizers and the kubelet.");
                    progress.blockers.push(Blocker {
                        pod: pod.meta.key.to_string(),
                        reason: BlockerReason::StuckTerminating,
                        budgets: Vec::new(),
                        message,
                    });
                }
            } else if history.was_applied(Step::Evict, &pod.meta.uid)
                || history.was_applied(Step::DeletePod, &pod.meta.uid)
            {
                leaving.push(wave);
            } else {
                let budgets = view.budgets_covering(pod);
                let lacks_room = PodBudget::would_refuse(&budgets, pod);
                staying.push(Staying {
                    pod,
                    wave,
                    budgets,
                    lacks_room,
                    eviction: history.last(Step::Evict, &pod.meta.uid),
                });
            }
        }
        (leaving, staying)
    }

    /// A pod that the settings say must neither be removed nor be passed over, as with `kubectl drain`.
    fn protection(&self, pod: &Pod) -> Option<Blocker> {
        let settings = self.situation.settings;
        let message = if pod.is_daemon && !settings.ignores_daemon_sets {
            "It is a DaemonSet's, and --ignore-daemon-sets is off."
        } else if pod.has_local_data && !pod.belongs_to_node && !settings.deletes_local_data {
            "It has an emptyDir volume, and --delete-local-data is off."
        } else {
            return None;
        };
        let is_running = pod.phase != PodPhase::Finished && pod.grace_ends.is_none();
        (is_running && self.wave(pod) != Wave::Own && !fence::was_let_through(pod, self.node)).then(|| {
            Blocker {
                pod: pod.meta.key.to_string(),
                reason: BlockerReason::Protected,
                budgets: Vec::new(),
                message: message.to_owned(),
            }
        })
    }

    fn wave(&self, pod: &Pod) -> Wave {
        if self.situation.settings.own_pod.as_ref() == Some(&pod.meta.key) {
            Wave::Own
        } else if pod.critical {
            Wave::Critical
        } else {
            Wave::Ordinary
        }
    }

    /// Returns whether every pod has been told, as far as it can be.
    fn remove_in_waves(&self, leaving: &[Wave], mut staying: Vec<Staying<'_>>, plan: &mut Plan) -> bool {
        // A pod that cannot go holds up no other, except davit's own, which must stay to try again.
        let rank = |pod: &Staying<'_>| {
            let is_stuck = pod.is_held() || pod.eviction.is_some_and(Attempt::was_rejected);
            if is_stuck { pod.wave.max(Wave::Critical) } else { pod.wave }
        };
        let current = staying.iter().map(rank).chain(leaving.iter().copied()).min().unwrap_or(Wave::Own);
        staying.sort_by_key(|pod| pod.wave);
        let (mut is_busy, mut are_told) = (false, true);
        for pod in &staying {
            let last_call = self.disruption.last_call(pod.pod);
            let is_last_call = last_call.is_some_and(|time| plan.has_reached(time, self.situation.now));
            let has_turn = (pod.wave <= current && self.claim.is_none())
                || (is_last_call && !(pod.wave == Wave::Own && is_busy));
            let is_warned = self.warn(pod.pod, plan);
            are_told &= is_warned;
            if !has_turn {
                continue;
            }
            // Only a definite refusal leads to the harsher step, and only one that still stands.
            let refusal_stands =
                pod.is_held() || pod.budget_refusal().is_some_and(|refusal| Some(refusal.at) >= last_call);
            let overrides = is_last_call && refusal_stands && self.situation.settings.override_budgets;
            if !overrides && pod.is_held() {
                continue;
            }
            is_busy |= !pod.eviction.is_some_and(Attempt::was_rejected);
            if is_warned && overrides {
                self.override_budget(pod, plan);
            } else if is_warned {
                let budget = pod.budgets.first().map(|budget| budget.meta.key.clone());
                plan.actions.push(Action::Evict {
                    pod: pod.pod.meta.clone(),
                    grace: self.grace(pod.pod),
                    budget,
                });
            }
        }
        are_told
    }

    /// Tells the pod why it is being stopped, if it listens. Returns whether it may be stopped now.
    fn warn(&self, pod: &Pod, plan: &mut Plan) -> bool {
        if !pod.reads_annotations {
            return true;
        }
        let Situation { history, now, .. } = self.situation;
        let deadline = self.disruption.lead.spec.deadline;
        let warning = Warning {
            cause: Some(self.disruption.cause().to_string()),
            deadline: deadline.map(|time| whole_seconds(time).to_string()),
        };
        let attempt = history.last(Step::Annotate, &pod.meta.uid);
        if pod.warning.as_deref() == Some(&warning) {
            let written_at = attempt.map_or(history.began, |attempt| attempt.at);
            return plan.has_reached(after(written_at, ANNOTATION_PAUSE), now);
        }
        // The explanation is a courtesy, and must not cost the pod its graceful stop.
        let is_hopeless = attempt
            .is_some_and(|attempt| attempt.was_rejected() || attempt.failures.max(attempt.repeats) >= 5);
        if !is_hopeless {
            plan.actions.push(Action::Annotate {
                pod: pod.meta.clone(),
                warning,
                deadline: self.disruption.deadline(),
            });
        }
        is_hopeless
    }

    fn override_budget(&self, staying: &Staying<'_>, plan: &mut Plan) {
        let (pod, cause) = (staying.pod, self.disruption.cause());
        let Some(deadline) = self.disruption.deadline() else { return };
        let marking = self.situation.history.last(Step::MarkTarget, &pod.meta.uid);
        if !pod.is_disruption_target
            && !marking.is_some_and(|attempt| {
                attempt.was_rejected() || attempt.repeats >= 2 && attempt.was_applied()
            })
        {
            plan.actions.push(Action::MarkTarget { pod: pod.meta.clone(), cause, deadline });
            return;
        }
        plan.actions.push(Action::DeletePod { pod: pod.meta.clone(), grace: self.grace(pod) });
        let (key, budgets) = match budget_names(staying).join(", ") {
            names if names.is_empty() => (&pod.meta.key, "its PodDisruptionBudget".to_owned()),
            names => (&pod.meta.key, format!("PodDisruptionBudget {names}")),
        };
        plan.events.push(Event {
            happening: Happening::BudgetOverridden,
            about: pod.meta.clone(),
            node: self.node.name().clone(),
            cause: Some(cause),
            message: format!(
                "{cause}: deleting pod {key} past {budgets}, because its node goes at {deadline}."
            ),
            occasion: deadline.as_second().to_string(),
            at: self.situation.now,
            posting: Posting::default(),
        });
    }

    fn grace(&self, pod: &Pod) -> Grace {
        Grace { wanted: self.disruption.grace(pod), deadline: self.disruption.deadline() }
    }

    /// An empty view proves nothing while the pod watch may be behind the fence.
    fn has_seen_every_pod(&self, note: &FenceNote, plan: &mut Plan) -> bool {
        let Situation { view, history, .. } = self.situation;
        let status = &self.disruption.lead.status;
        let fence: Name = format!("{}@{}", self.node.meta.uid, note.since).into();
        let has_vanished = |uid: &Name| view.pods_on(self.node.name()).all(|pod| pod.meta.uid != *uid);
        // A pod that was evicted after the fence and has left the view shows that the watch is past the fence.
        let is_proven = (status.drained_at.is_some() && status.fenced_at == Some(note.since))
            || history.was_applied(Step::ListPods, &fence)
            || history.iter().any(|(key, attempt)| {
                key.step == Step::Evict
                    && attempt.was_applied()
                    && attempt.at >= note.since
                    && has_vanished(&key.object)
            });
        if !is_proven {
            plan.actions.push(Action::ListPods { node: self.node.name().clone(), fence });
        }
        is_proven
    }
}

fn budget_names(staying: &Staying<'_>) -> Vec<String> {
    staying.budgets.iter().map(|budget| budget.meta.key.to_string()).collect()
}

fn blocker(staying: &Staying<'_>) -> Option<Blocker> {
    let budgets = if staying.lacks_room || staying.budget_refusal().is_some() {
        budget_names(staying)
    } else {
        Vec::new()
    };
    let (reason, message) = match budgets.as_slice() {
        [budget] => {
            (BlockerReason::DisruptionBudget, format!("PodDisruptionBudget {budget} allows no disruption."))
        }
        [_, _, ..] => (
            BlockerReason::SeveralBudgets,
            format!(
                "Kubernetes evicts no pod that several PodDisruptionBudgets select: {}.",
                budgets.join(", ")
            ),
        ),
        [] => {
            let attempt = staying.eviction?;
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
    Some(Blocker { pod: staying.pod.meta.key.to_string(), reason, budgets, message })
}

/// A pod that outlives its drain must not read the old cause at its next stop.
pub(super) fn clear_warnings<'a>(view: &'a View, node: &Node) -> impl Iterator<Item = Action> + use<'a> {
    let warned = view.pods_on(node.name()).filter(|pod| pod.warning.is_some() && pod.grace_ends.is_none());
    warned.map(|pod| Action::Annotate { pod: pod.meta.clone(), warning: Warning::default(), deadline: None })
}
