//! Taint-based eviction: deletes the pods that have outlasted their toleration of a NoExecute taint.
//!
//! Each pod's time is worked out afresh from the objects, so there is no timer to lose in a restart. Kubernetes
//! deletes by name and gives up after five tries. davit deletes by UID, with at least 1 s of grace, and keeps trying.
//!
//! Upstream: <https://github.com/kubernetes/kubernetes/blob/master/pkg/controller/tainteviction/taint_eviction.go>

use jiff::{SignedDuration, Timestamp};

use super::{NodeMonitor, Situation, action::HealthAction, settings::HealthMode, taints};
use crate::{
    cluster::{Node, OUT_OF_SERVICE_TAINT_KEY, Pod, Readiness, Taint},
    jobs::Plan,
    kernel::{
        Attempt, EventReason, HealthStep,
        time::{after, is_future, seconds},
    },
};

/// Kubernetes rounds its times down to a second. Without this margin, a pod could go before its toleration is over.
const ROUNDING: SignedDuration = seconds(1);

/// The key under which the node's health note stores when a taint was first seen.
pub(super) fn sighting_key(taint: &Taint) -> String {
    format!("{}={}", taint.key, taint.value)
}

/// When the taint was added. For a taint with no time, or one in the future, it is `None` until a first sighting is
/// stored.
pub(super) fn taint_since(node: &Node, taint: &Taint, now: Timestamp) -> Option<Timestamp> {
    let seen_at = node.health_note.taints_seen.get(&sighting_key(taint)).copied();
    taint.added_at().into_iter().chain(seen_at).find(|time| !is_future(*time, now))
}

/// For how long the pod tolerates the taint: `None` for not at all, and `Some(None)` for ever.
///
/// As in Kubernetes, the first toleration that matches counts, and not the longest. A toleration whose operator davit
/// does not know may be that first one, so it keeps the pod.
fn tolerated_seconds(pod: &Pod, taint: &Taint) -> Option<Option<i64>> {
    pod.template.no_execute_tolerations.iter().find_map(|toleration| match toleration.matches(taint) {
        Some(matches) => matches.then_some(toleration.toleration_seconds),
        None => Some(None),
    })
}

/// Whether the pod goes at once from a node that is out of service.
pub(super) fn must_go_at_once(pod: &Pod, node: &Node) -> bool {
    let mut taints =
        node.taints.iter().filter(|taint| taint.key == OUT_OF_SERVICE_TAINT_KEY && taint.is_no_execute());
    !pod.is_force_deleted
        && taints.any(|taint| pod.grace_ends.is_some() || tolerated_seconds(pod, taint).is_none())
}

impl<'a> NodeMonitor<'a> {
    /// The earliest time at which a taint has outlasted the pod's toleration of it.
    fn due(&self, pod: &Pod) -> Option<(Timestamp, &'a Taint)> {
        let (node, now) = (self.node, self.situation.now);
        let is_lifting = |taint: &Taint| {
            taints::is_built_in_no_execute(taint) && taints::no_execute_key(node) != Some(&taint.key)
        };
        let due = |taint: &'a Taint| {
            let bound_at = Some(pod.bound_at).filter(|time| !is_future(*time, now)).unwrap_or_default();
            let since = taint_since(node, taint, now).map(|since| since.max(bound_at));
            let time = match tolerated_seconds(pod, taint).unwrap_or(Some(0))? {
                ..=0 => since.map_or(now, |since| since.min(now)),
                count => after(after(since?, ROUNDING), seconds(count)),
            };
            Some((time, taint))
        };
        let taints = node.taints.iter().filter(|taint| taint.is_no_execute() && !is_lifting(taint));
        taints.filter_map(due).min_by_key(|(time, _)| *time)
    }

    /// The pod's next step off the node, if its time has come. `is_off` is fresh proof about the machine.
    pub(super) fn evict_for_taint(&self, pod: &Pod, is_off: bool, plan: &mut Plan) -> Option<HealthAction> {
        let Situation { view, settings, now, .. } = self.situation;
        let (due, taint) = self.due(pod).unzip();
        let is_for_silence =
            |taint| taints::is_built_in_no_execute(taint) && self.node.readiness == Readiness::Unreachable;
        let is_forced = is_off && must_go_at_once(pod, self.node);
        let is_due = settings.mode == HealthMode::Replace
            && pod.grace_ends.is_none()
            && due.is_some_and(|due| plan.timer.set(due).is_due())
            && (!taint.is_some_and(is_for_silence) || self.has_confirmed_silence(&mut plan.timer));
        if !(is_forced || is_due) || !plan.timer.require_recent(&[view.pods().current_as_of()]) {
            return None;
        }
        let due = match due {
            Some(due) if is_due => due,
            _ => now,
        };
        // The condition is for a Job's failure policy. It must not keep the pod on a dead node.
        let marking = self.last(HealthStep::MarkTarget, &pod.meta);
        let is_hopeless =
            |attempt: &Attempt| attempt.was_rejected() || (attempt.was_applied() && attempt.repeats >= 2);
        if pod.is_active() && !pod.is_disruption_target && !marking.is_some_and(is_hopeless) {
            return Some(HealthAction::MarkTarget { pod: pod.meta.clone(), due });
        }
        if let Some(taint) = taint
            && pod.grace_ends.is_none()
        {
            let message =
                format!("Deleting pod {}, which does not tolerate {} any longer.", pod.meta.key, taint.key);
            plan.events.push(self.event(&pod.meta, EventReason::TaintEviction, 0, message));
        }
        let grace_seconds = if is_forced { 0 } else { pod.template.grace.as_secs().max(1) };
        Some(HealthAction::Delete { pod: pod.meta.clone(), grace_seconds, due })
    }
}
