//! The one drain: it takes a fenced node's pods off in waves, and says when a budget gives way.

use jiff::SignedDuration;

use super::{
    Disruption, Karpenter, Plan, Situation, departure, karpenter,
    rules::Rules,
    selection::{Drain, Selection, Staying, Wave},
    surge::Surge,
};
use crate::{
    action::{Action, Grace, Step},
    event::{Event, Happening, Posting},
    history::Attempt,
    model::{Blocker, FenceNote, Name, Node, Pod, Warning},
    time::{after, seconds, whole_seconds},
    view::View,
};

/// A kubelet that gets the annotation and the eviction together never writes the annotation to the pod's volume.
const ANNOTATION_PAUSE: SignedDuration = seconds(1);

#[derive(Debug, Default)]
pub(super) struct Progress {
    pub pods_left: u32,
    pub blockers: Vec<Blocker>,
    pub tolerating: Vec<String>,
    /// No pod is left but those of DaemonSets.
    pub is_emptied: bool,
    pub is_drained: bool,
    /// No pod has to leave, so the fence is all that a drain comes to.
    pub is_fence_only: bool,
    /// Why the drain does not go on, if the cause is not a pod's own.
    pub waiting_for: Option<String>,
}

pub(super) fn plan_drain(
    situation: Situation<'_>,
    node: &Node,
    disruption: &Disruption<'_>,
    plan: &mut Plan,
) -> Option<Progress> {
    let Situation { view, settings, now, .. } = situation;
    if !situation.evicts_for(disruption.lead) {
        plan.actions.extend(clear_warnings(view, node));
        let is_fenced = node.fence().is_some();
        return Some(Progress {
            is_emptied: is_fenced,
            is_drained: is_fenced,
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
    let claim = karpenter::evicting_claim(situation, node, disruption.cause());
    let drain = Drain { situation, rules: Rules::of(situation, Some(node)), node, disruption, claim };
    let Selection { leaving, staying, protected, blockers, tolerating } = drain.select(plan);
    let pods_left = u32::try_from(leaving.len() + staying.len() + protected).unwrap_or(u32::MAX);
    let mut progress = Progress { pods_left, blockers, tolerating, ..Progress::default() };

    let mut waves = staying.iter().map(|pod| pod.wave).chain(leaving.iter().copied());
    progress.is_emptied = protected == 0
        && waves.all(|wave| wave >= Wave::Daemon)
        && node.fence().is_some_and(|note| drain.has_seen_every_pod(note, plan));
    if progress.is_emptied {
        progress.waiting_for = departure::pending(situation, node, disruption, plan);
    }
    // DaemonSets run the storage and the network that those waits are for.
    let may_stop_daemons = progress.is_emptied && progress.waiting_for.is_none();
    progress.is_drained = may_stop_daemons && pods_left == 0;
    if staying.is_empty() && claim.is_none() {
        return Some(progress);
    }

    let is_late = disruption.halfway().is_some_and(|halfway| plan.has_reached(halfway, now));
    plan.summary.is_at_risk = is_late && !staying.is_empty();
    // Replacements could land on an open node, but that is better than dying with the machine.
    if node.fence().is_none() && !is_late {
        progress.waiting_for = Some("the fence".into());
    } else if view.trusted_until().is_none_or(|until| plan.has_reached(until, now)) {
        plan.awaits_view = true;
        progress.waiting_for = Some("a current view of nodes and records".into());
    } else if let Some(halt) = disruption.halt(situation, node, plan) {
        progress.waiting_for = Some(halt);
    } else {
        if progress.blockers.is_empty()
            && staying.iter().any(|pod| matches!(pod.surge, Surge::Wanted | Surge::Starting))
        {
            progress.waiting_for = Some("replacement pods to be Ready".into());
        }
        let are_told = drain.remove_in_waves(&leaving, staying, may_stop_daemons, plan);
        if let Some(claim) = claim {
            progress.waiting_for.get_or_insert("Karpenter to evict the pods".into());
            if are_told {
                karpenter::hand_over(situation, claim, plan);
            }
        }
    }
    Some(progress)
}

impl Drain<'_> {
    /// Returns whether every pod has been told, as far as it can be.
    fn remove_in_waves(
        &self,
        leaving: &[Wave],
        mut staying: Vec<Staying<'_>>,
        may_stop_daemons: bool,
        plan: &mut Plan,
    ) -> bool {
        // A pod that cannot go holds up no other, except davit's own, which must stay to try again, and DaemonSets'.
        let rank = |pod: &Staying<'_>| if pod.is_stuck() { pod.wave.when_stuck() } else { pod.wave };
        let last = if may_stop_daemons { Wave::CriticalDaemon } else { Wave::Own };
        let current = staying.iter().map(rank).chain(leaving.iter().copied()).fold(last, Wave::min);
        staying.sort_by_key(|pod| pod.wave);
        let (mut is_busy, mut are_told, mut unreplaced) = (false, true, Vec::new());
        for pod in staying.iter().filter(|pod| pod.hold.is_none()) {
            let has_turn = (pod.wave <= current && self.claim.is_none())
                || (pod.is_last_call && !(pod.wave == Wave::Own && is_busy));
            let is_warned = self.warn(pod.pod, plan);
            are_told &= is_warned;
            match &pod.surge {
                _ if !has_turn => {}
                Surge::Wanted => unreplaced.push(pod.pod),
                Surge::Starting | Surge::Stalled(_) => {}
                Surge::Clear | Surge::Unfit(_) => is_busy |= self.remove(pod, is_warned, plan),
            }
        }
        self.surger().raise(unreplaced, plan);
        are_told
    }

    /// Returns whether there is anything to try for the pod.
    fn remove(&self, staying: &Staying<'_>, is_warned: bool, plan: &mut Plan) -> bool {
        let pod = staying.pod;
        // Only a definite refusal leads to the harsher step, and only one that still stands.
        let refusal_stands = staying.is_refused()
            || staying
                .budget_refusal()
                .is_some_and(|refusal| Some(refusal.at) >= self.disruption.last_call(pod));
        let overrides = staying.is_last_call && refusal_stands && self.situation.settings.override_budgets;
        if !overrides && staying.is_refused() {
            return false;
        }
        if is_warned && overrides {
            self.override_budget(staying, plan);
        } else if is_warned {
            let budget = staying.budgets.first().map(|budget| budget.meta.key.clone());
            plan.actions.push(Action::Evict {
                pod: pod.meta.clone(),
                is_pinned: false,
                grace: self.grace(pod),
                budget,
            });
            if let Surge::Unfit(why) = &staying.surge {
                let message =
                    format!("evicting pod {} with no replacement first, because {why}.", pod.meta.key);
                plan.events.push(self.pod_event(
                    pod,
                    Happening::NotSurged,
                    &message,
                    pod.meta.uid.to_string(),
                ));
            }
        }
        !staying.eviction.is_some_and(Attempt::was_rejected)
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
        let (key, budgets) = match staying.budget_names().join(", ") {
            names if names.is_empty() => (&pod.meta.key, "its PodDisruptionBudget".to_owned()),
            names => (&pod.meta.key, format!("PodDisruptionBudget {names}")),
        };
        let message = format!("deleting pod {key} past {budgets}, because its node goes at {deadline}.");
        let occasion = deadline.as_second().to_string();
        plan.events.push(self.pod_event(pod, Happening::BudgetOverridden, &message, occasion));
    }

    fn pod_event(&self, pod: &Pod, happening: Happening, message: &str, occasion: String) -> Event {
        let cause = self.disruption.cause();
        Event {
            happening,
            about: pod.meta.clone(),
            node: self.node.name().clone(),
            cause: Some(cause),
            message: format!("{cause}: {message}"),
            occasion,
            at: self.situation.now,
            posting: Posting::default(),
        }
    }

    fn grace(&self, pod: &Pod) -> Grace {
        Grace { wanted: self.disruption.grace(pod), deadline: self.disruption.deadline() }
    }

    /// An empty view proves nothing while the pod watch may be behind the fence.
    fn has_seen_every_pod(&self, note: &FenceNote, plan: &mut Plan) -> bool {
        let Situation { view, history, .. } = self.situation;
        let fence: Name = format!("{}@{}", self.node.meta.uid, note.since).into();
        let has_vanished = |uid: &Name| view.pods_on(self.node.name()).all(|pod| pod.meta.uid != *uid);
        // A pod that was evicted after the fence and has left the view shows that the watch is past the fence.
        let is_proven = self.disruption.under_fence(note).any(|status| status.drained_at.is_some())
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

/// A pod that outlives its drain must not read the old cause at its next stop.
pub(super) fn clear_warnings<'a>(view: &'a View, node: &Node) -> impl Iterator<Item = Action> + use<'a> {
    let warned = view.pods_on(node.name()).filter(|pod| pod.warning.is_some() && pod.grace_ends.is_none());
    warned.map(|pod| Action::Annotate { pod: pod.meta.clone(), warning: Warning::default(), deadline: None })
}
