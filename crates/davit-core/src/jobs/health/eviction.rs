//! Pods that a NoExecute taint turns out. Their time is worked out afresh from the objects, so there is no timer to lose.

use jiff::{SignedDuration, Timestamp};

use super::{Checkup, Situation, action::HealthAction, settings::HealthMode, upkeep};
use crate::{
    cluster::{Node, OUT_OF_SERVICE_TAINT_KEY, Pod, Readiness, Taint},
    jobs::Plan,
    kernel::{
        Attempt, EventReason, HealthStep,
        time::{after, is_future, seconds},
    },
};

/// Kubernetes rounds its times down, and a pod gets the benefit of that.
const ROUNDING: SignedDuration = seconds(1);

pub(crate) fn sighting_key(taint: &Taint) -> String {
    format!("{}={}", taint.key, taint.value)
}

/// `None` until a first sighting is stored, for a taint that has no time or one in the future.
pub(crate) fn taint_since(node: &Node, taint: &Taint, now: Timestamp) -> Option<Timestamp> {
    let seen_at = node.health_note.taints_seen.get(&sighting_key(taint)).copied();
    taint.added_at().into_iter().chain(seen_at).find(|time| !is_future(*time, now))
}

/// `Some(None)` is for ever. As in Kubernetes, the first toleration that matches counts, and not the longest.
/// One whose operator davit does not know may be that first, so it keeps the pod.
fn tolerated_seconds(pod: &Pod, taint: &Taint) -> Option<Option<i64>> {
    pod.template.no_execute_tolerations.iter().find_map(|toleration| match toleration.matches(taint) {
        Some(matches) => matches.then_some(toleration.toleration_seconds),
        None => Some(None),
    })
}

/// Whether the pod goes at once from a node that is out of service.
pub(crate) fn is_turned_out(pod: &Pod, node: &Node) -> bool {
    let mut taints =
        node.taints.iter().filter(|taint| taint.key == OUT_OF_SERVICE_TAINT_KEY && taint.is_no_execute());
    !pod.is_force_deleted
        && taints.any(|taint| pod.grace_ends.is_some() || tolerated_seconds(pod, taint).is_none())
}

impl<'a> Checkup<'a> {
    /// The earliest time at which a taint has outlasted the pod's toleration of it.
    fn due(&self, pod: &Pod) -> Option<(Timestamp, &'a Taint)> {
        let (node, now) = (self.node, self.situation.now);
        let is_lifting = |taint: &Taint| {
            upkeep::is_built_in_no_execute(taint) && upkeep::no_execute_key(node) != Some(&taint.key)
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
    pub(crate) fn turn_out(&self, pod: &Pod, is_off: bool, plan: &mut Plan) -> Option<HealthAction> {
        let Situation { view, settings, now, .. } = self.situation;
        let (due, taint) = self.due(pod).unzip();
        let is_for_silence =
            |taint| upkeep::is_built_in_no_execute(taint) && self.node.readiness == Readiness::Unreachable;
        let is_forced = is_off && is_turned_out(pod, self.node);
        let is_due = settings.mode == HealthMode::Replace
            && pod.grace_ends.is_none()
            && due.is_some_and(|due| plan.timer.set(due).is_due())
            && (!taint.is_some_and(is_for_silence) || self.has_confirmed_silence(&mut plan.timer));
        if !(is_forced || is_due) || !plan.timer.require_recent(&[view.pods().current_as_of()]) {
            return None;
        }
        let due = due.filter(|_| is_due).unwrap_or(now);
        // The condition is for a Job's failure policy. It must not keep the pod on a dead node.
        let marking = self.last(HealthStep::MarkTarget, &pod.meta);
        let is_hopeless =
            |attempt: &Attempt| attempt.was_rejected() || (attempt.was_applied() && attempt.repeats >= 2);
        if pod.is_active() && !pod.is_disruption_target && !marking.is_some_and(is_hopeless) {
            return Some(HealthAction::MarkTarget { pod: pod.meta.clone(), due });
        }
        if let Some(taint) = taint.filter(|_| pod.grace_ends.is_none()) {
            let message =
                format!("Deleting pod {}, which does not tolerate {} any longer.", pod.meta.key, taint.key);
            plan.events.push(self.event(&pod.meta, EventReason::TaintEviction, 0, message));
        }
        let grace_seconds = if is_forced { 0 } else { pod.template.grace.as_secs().max(1) };
        Some(HealthAction::Delete { pod: pod.meta.clone(), grace_seconds, due })
    }
}
