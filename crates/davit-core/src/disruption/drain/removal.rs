//! Stopping one pod: telling it why, evicting it, and deleting it if no eviction works by its delete time.

use jiff::{SignedDuration, Timestamp};

use super::{Drain, staying::Staying, surge::Surge};
use crate::{
    cluster::{Node, Pod, Warning},
    disruption::{
        DisruptionView, Plan, Situation,
        action::{DisruptionAction, Grace},
        budget::gate,
    },
    kernel::{
        Attempt, Event, EventOptions, EventReason, Refusal, Step, Timer,
        time::{after, seconds, whole_seconds},
    },
};

/// The pause between a pod's annotation and its eviction. A kubelet that gets the two together never writes the
/// annotation to the pod's volume.
pub(crate) const ANNOTATION_PAUSE: SignedDuration = seconds(1);
/// How long an eviction may go unanswered at the pod's delete time. With a second each for the annotation and the
/// DisruptionTarget condition, this fills the 5 s margin that the delete time leaves. More would come out of the
/// pod's grace, and less would delete pods that a slow server was about to evict.
const PATIENCE_MAX: SignedDuration = seconds(3);
/// A webhook's denial outlives a few failed calls. One that has been unreachable for this long no longer says no.
const DENIAL_LIFETIME: SignedDuration = seconds(30);

impl Drain<'_> {
    /// Tells the pod why it is being stopped, if it listens. Returns whether it may be stopped now.
    pub fn warn(&self, staying: &Staying<'_>, plan: &mut Plan) -> bool {
        let (pod, is_delete_due) = (staying.pod, staying.delete_due_since.is_some());
        if !pod.reads_annotations {
            return true;
        }
        let Situation { history, .. } = self.situation;
        let deadline = self.disruption.lead.spec.deadline;
        let warning = Warning {
            cause: Some(self.disruption.cause().to_string()),
            deadline: deadline.map(|time| whole_seconds(time).to_string()),
        };
        let attempt = history.last(Step::Annotate, &pod.meta.uid);
        if pod.warning.as_deref() == Some(&warning) {
            let written_at = attempt.map_or(history.began, |attempt| attempt.at);
            // Karpenter is evicting already, so a pause would only let it go first, with a grace that cannot be cut.
            return self.evictor.is_some_and(|evictor| evictor.is_evicting)
                || plan.timer.set(after(written_at, ANNOTATION_PAUSE)).is_due();
        }
        let is_hopeless = attempt.is_some_and(|attempt| is_given_up(attempt, is_delete_due));
        if !is_hopeless {
            plan.actions.push(DisruptionAction::Annotate {
                pod: pod.meta.clone(),
                warning,
                deadline: self.disruption.deadline(),
                is_delete_due,
            });
        }
        is_hopeless
    }

    /// Evicts the pod or, past its delete time, deletes it. Returns whether anything that is tried is likely to
    /// stop it.
    pub fn remove(&self, staying: &Staying<'_>, is_warned: bool, plan: &mut Plan) -> bool {
        let pod = staying.pod;
        let overrides = self.situation.settings.drain.overrides_pdbs
            && staying
                .delete_due_since
                .is_some_and(|delete_at| self.has_eviction_failed(staying, delete_at, &mut plan.timer));
        if !overrides && staying.is_refused() {
            return false;
        }
        if is_warned && overrides {
            self.delete(staying, plan);
        }
        // The delete may be what admission rejects, and an eviction may yet work.
        let has_deleted = self.situation.history.last(Step::DeletePod, &pod.meta.uid).is_some();
        if is_warned && (!overrides || (has_deleted && !staying.is_refused())) {
            self.evict(staying, plan);
        }
        overrides || !(staying.eviction.is_some_and(Attempt::was_rejected) || staying.pdb_refusal().is_some())
    }

    /// Whether the eviction API has had its chance. Only an explicit denial is respected past that.
    fn has_eviction_failed(&self, staying: &Staying<'_>, delete_at: Timestamp, timer: &mut Timer) -> bool {
        if staying.is_refused() {
            return true;
        }
        let Some(attempt) = staying.eviction.filter(|attempt| attempt.at >= delete_at) else { return false };
        let is_denied = attempt.was_refused(Refusal::Denied)
            || attempt
                .unanswered_after_denial
                .is_some_and(|since| timer.set(after(since, DENIAL_LIFETIME)).is_pending());
        !is_denied
            && (attempt.was_refused(Refusal::Pdb)
                || attempt.failures >= 3
                || timer.set(after(delete_at, self.patience())).is_due())
    }

    fn evict(&self, staying: &Staying<'_>, plan: &mut Plan) {
        let pod = staying.pod;
        let grace = self.grace(pod, &mut plan.timer);
        plan.actions.push(DisruptionAction::Evict {
            pod: pod.meta.clone(),
            is_pinned: false,
            grace,
            pdb: staying.pdbs.first().map(|pdb| pdb.meta.key.clone()),
            patience: staying.delete_due_since.is_some().then(|| self.patience()),
        });
        if let Surge::Unfit(why) = &staying.surge {
            let message = format!("evicting pod {} with no replacement first, because {why}.", pod.meta.key);
            plan.events.push(self.pod_event(pod, EventReason::NotSurged, &message, pod.meta.uid.to_string()));
        }
    }

    /// Deletes the pod past its PDB, after giving it the DisruptionTarget condition that an eviction would have
    /// set.
    fn delete(&self, staying: &Staying<'_>, plan: &mut Plan) {
        let (pod, cause) = (staying.pod, self.disruption.cause());
        let Some(deadline) = self.disruption.deadline() else { return };
        let marking = self.situation.history.last(Step::MarkTarget, &pod.meta.uid);
        if !pod.is_disruption_target && !marking.is_some_and(|attempt| is_given_up(attempt, true)) {
            plan.actions.push(DisruptionAction::MarkTarget { pod: pod.meta.clone(), cause, deadline });
            return;
        }
        let grace = self.grace(pod, &mut plan.timer);
        plan.actions.push(DisruptionAction::DeletePod { pod: pod.meta.clone(), grace });
        let obstacle = match staying.pdb_names().join(", ") {
            _ if staying.pdb_refusal().is_none() => "the eviction API, which keeps failing".to_owned(),
            names if names.is_empty() => "its PodDisruptionBudget".to_owned(),
            names => format!("PodDisruptionBudget {names}"),
        };
        let message =
            format!("deleting pod {} past {obstacle}, because its node goes at {deadline}.", pod.meta.key);
        let dedup_key = deadline.as_second().to_string();
        plan.events.push(self.pod_event(pod, EventReason::BudgetOverridden, &message, dedup_key));
    }

    /// How long anything may hold up a pod whose delete time has come.
    pub fn patience(&self) -> SignedDuration {
        let left = self.disruption.deadline().map(|deadline| deadline.duration_since(self.situation.now));
        left.map_or(PATIENCE_MAX, |left| seconds(left.as_secs() / 3).clamp(seconds(1), PATIENCE_MAX))
    }

    fn pod_event(&self, pod: &Pod, reason: EventReason, message: &str, dedup_key: String) -> Event {
        let cause = self.disruption.cause();
        Event {
            reason,
            about: pod.meta.clone(),
            node: self.node.name(),
            cause: Some(cause),
            message: format!("{cause}: {message}"),
            dedup_key,
            at: self.situation.now,
            options: EventOptions::default(),
        }
    }

    /// The pod's grace, which is cut to fit the deadline when the request is sent. A pod that is already
    /// terminating keeps its grace, because a kubelet ignores a later cut.
    fn grace(&self, pod: &Pod, timer: &mut Timer) -> Grace {
        Grace {
            wanted: if gate::is_written_off(self.situation, self.node, timer) {
                seconds(1)
            } else {
                self.disruption.grace(pod)
            },
            deadline: self.disruption.deadline(),
            next_deadline: self.disruption.next_deadline(timer),
        }
    }
}

/// Whether to stop trying to write the annotation or the condition. They are courtesies, and must not cost the pod
/// its graceful stop.
fn is_given_up(attempt: &Attempt, is_delete_due: bool) -> bool {
    let tries = attempt.failures.max(attempt.repeats);
    // A write that was undone or that met a conflict is answered at once, so another try costs no time.
    let is_quick = attempt.was_applied() || attempt.was_refused(Refusal::Outdated);
    attempt.was_rejected() || tries >= 5 || (is_delete_due && (!is_quick || tries >= 3))
}

/// The writes that take davit's annotations off the node's pods. A pod that outlives its drain must not read the
/// old cause at its next stop. One that another tool still asks to evict keeps them.
pub(crate) fn clear_warnings<'a>(
    view: &'a DisruptionView,
    node: &Node,
) -> impl Iterator<Item = DisruptionAction> + use<'a> {
    let warned = view.pods_on(&node.name()).filter(|pod| pod.warning.is_some() && pod.grace_ends.is_none());
    warned.filter(|pod| view.hold_of(pod).is_none()).map(|pod| DisruptionAction::Annotate {
        pod: pod.meta.clone(),
        warning: Warning::default(),
        deadline: None,
        is_delete_due: false,
    })
}
