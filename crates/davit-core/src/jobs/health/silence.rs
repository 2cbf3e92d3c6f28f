//! Noticing that a kubelet has fallen silent, and taking its pods out of their Services.

use jiff::SignedDuration;

use super::{Checkup, Situation, action::HealthAction, zones};
use crate::{
    cluster::{ConditionStatus, Pod, Readiness},
    jobs::{Action, Plan},
    kernel::{
        EventReason, HealthStep, Timer,
        time::{after, seconds},
    },
};

/// The ones that a kubelet keeps.
const CONDITIONS: [&str; 4] = ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure"];
/// How long a live read of the Lease speaks for.
const READ_FRESH: SignedDuration = seconds(5);
/// A kubelet that is back has long since put its pods' readiness right by then.
const RECOVERY_TIME: SignedDuration = seconds(120);

impl Checkup<'_> {
    /// The write is conditional on the Node, so only the Lease needs a live read.
    pub(crate) fn listen(&self, plan: &mut Plan) {
        let (Situation { view, settings, .. }, node) = (self.situation, self.node);
        if node.readiness == Readiness::Unreachable {
            if self.was_applied(HealthStep::MarkSilent, &node.meta) {
                let message =
                    format!("Node {} has fallen silent: its conditions are now Unknown.", node.name());
                plan.events.push(self.event(&node.meta, EventReason::NodeNotReady, self.episode(), message));
            }
            return;
        }
        if view.node_leases().current_as_of().is_none() {
            plan.timer.awaits_view = true;
            return;
        }
        let health = settings;
        let grace = if node.condition("Ready").is_some() { health.grace } else { health.startup_grace };
        let silent_at = after(view.heartbeats().quiet_since(node), grace);
        if plan.timer.set(silent_at).is_pending() {
            return;
        }
        let read = self
            .last(HealthStep::ReadLease, &node.meta)
            .filter(|read| read.was_applied() && read.at >= silent_at);
        let action = match read.is_some_and(|read| plan.timer.set(after(read.at, READ_FRESH)).is_pending()) {
            false => HealthAction::ReadLease { node: node.meta.clone() },
            true => {
                let changing =
                    CONDITIONS.into_iter().filter(|kind| !node.has_condition(kind, ConditionStatus::Unknown));
                let conditions = changing.map(|kind| (kind, node.condition(kind).is_some())).collect();
                HealthAction::MarkSilent { node: node.meta.clone(), conditions }
            }
        };
        plan.actions.push(Action::Health(action));
    }

    /// Whether this process has heard for itself that a node which reads Unknown is silent. The Node may be from a
    /// backup, or from before an outage of the API server, with a kubelet that has yet to put it right.
    pub(crate) fn has_confirmed_silence(&self, timer: &mut Timer) -> bool {
        let Situation { view, settings, .. } = self.situation;
        // A kubelet that never posted its status is silent whatever its Lease does, but has no Ready pod either.
        let last_heartbeat = view.heartbeats().last_heartbeat(&self.node.name());
        let listened = || after(view.heartbeats().listening_since(self.node), settings.grace / 2);
        timer.set(last_heartbeat.map_or_else(listened, |time| after(time, settings.grace))).is_due()
    }

    /// It goes by the node's state, so a successor finishes the job, and a node that speaks again stops it.
    pub(crate) fn mark_unready(&self, pod: &Pod, plan: &mut Plan) -> Option<HealthAction> {
        let (Situation { view, settings, .. }, node) = (self.situation, self.node);
        let since = view.heartbeats().readiness_since(node);
        if node.readiness != Readiness::Unreachable {
            let is_stuck = pod.is_marked_unready && pod.is_active() && node.readiness == Readiness::Ready;
            if is_stuck && plan.timer.set(after(since, RECOVERY_TIME)).is_due() {
                let message = format!(
                    "Pod {} is still marked not Ready, though its node is back; check the kubelet.",
                    pod.meta.key
                );
                plan.events.push(self.event(
                    &pod.meta,
                    EventReason::PodStuckUnready,
                    self.episode(),
                    message,
                ));
            }
            return None;
        }
        if !pod.ready {
            if self.was_applied(HealthStep::MarkUnready, &pod.meta) {
                let message = format!("Node {} is not Ready.", node.name());
                plan.events.push(self.event(&pod.meta, EventReason::PodNotReady, self.episode(), message));
            }
            return None;
        }
        if !self.has_confirmed_silence(&mut plan.timer) {
            return None;
        }
        if settings.keeps_pods_ready_in_full_disruption && !zones::has_witness(self.situation, node) {
            plan.timer.awaits_view = true;
            return None;
        }
        Some(HealthAction::MarkUnready { pod: pod.meta.clone(), since })
    }
}
