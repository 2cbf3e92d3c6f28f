//! Noticing that a kubelet has fallen silent, and taking its pods out of their Services.

use jiff::SignedDuration;

use super::{Checkup, zones};
use crate::{
    action::{Action, HealthAction, HealthStep},
    event::Happening,
    model::{Pod, Readiness, Truth},
    plan::{Plan, Situation},
    time::{after, seconds},
};

/// The ones that a kubelet keeps.
const CONDITIONS: [&str; 4] = ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure"];
/// How long a live read of the Lease speaks for.
const READ_FRESH: SignedDuration = seconds(5);
/// A kubelet that is back has long since put its pods' readiness right by then.
const RECOVERY_TIME: SignedDuration = seconds(120);

impl Checkup<'_> {
    /// The write is conditional on the Node, so only the Lease needs a live read.
    pub(super) fn listen(&self, plan: &mut Plan) {
        let (Situation { view, settings, now, .. }, node) = (self.situation, self.node);
        if node.readiness == Readiness::Unreachable {
            if self.was_applied(HealthStep::MarkSilent, &node.meta) {
                let message =
                    format!("Node {} has fallen silent: its conditions are now Unknown.", node.name());
                plan.events.push(self.event(&node.meta, Happening::NodeNotReady, self.episode(), message));
            }
            return;
        }
        if view.node_leases().current_as_of().is_none() {
            plan.awaits_view = true;
            return;
        }
        let health = &settings.health;
        let grace = if node.report("Ready").is_some() { health.grace } else { health.startup_grace };
        let silent_at = after(view.hearing().quiet_since(node), grace);
        if !plan.has_reached(silent_at, now) {
            return;
        }
        let read = self
            .last(HealthStep::ReadLease, &node.meta)
            .filter(|read| read.was_applied() && read.at >= silent_at);
        let action = match read.is_some_and(|read| !plan.has_reached(after(read.at, READ_FRESH), now)) {
            false => HealthAction::ReadLease { node: node.meta.clone() },
            true => {
                let changing = CONDITIONS.into_iter().filter(|kind| !node.reports(kind, Truth::Unknown));
                let conditions = changing.map(|kind| (kind, node.report(kind).is_some())).collect();
                HealthAction::MarkSilent { node: node.meta.clone(), conditions }
            }
        };
        plan.actions.push(Action::Health(action));
    }

    /// Whether this process has heard for itself that a node which reads Unknown is silent. The Node may be from a
    /// backup, or from before an outage of the API server, with a kubelet that has yet to put it right.
    pub(super) fn has_confirmed_silence(&self, plan: &mut Plan) -> bool {
        let Situation { view, settings, now, .. } = self.situation;
        // A kubelet that never posted its status is silent whatever its Lease does, but has no Ready pod either.
        let spoke_at = view.hearing().spoke_at(self.node.name());
        let listened = || after(view.hearing().listening_since(self.node), settings.health.grace / 2);
        plan.has_reached(spoke_at.map_or_else(listened, |time| after(time, settings.health.grace)), now)
    }

    /// It goes by the node's state, so a successor finishes the job, and a node that speaks again stops it.
    pub(super) fn mark_unready(&self, pod: &Pod, plan: &mut Plan) -> Option<HealthAction> {
        let (Situation { view, settings, now, .. }, node) = (self.situation, self.node);
        let since = view.hearing().readiness_since(node);
        if node.readiness != Readiness::Unreachable {
            let is_stuck = pod.is_marked_unready && pod.is_active() && node.readiness == Readiness::Ready;
            if is_stuck && plan.has_reached(after(since, RECOVERY_TIME), now) {
                let message = format!(
                    "Pod {} is still marked not Ready, though its node is back; check the kubelet.",
                    pod.meta.key
                );
                plan.events.push(self.event(&pod.meta, Happening::PodStuckUnready, self.episode(), message));
            }
            return None;
        }
        if !pod.ready {
            if self.was_applied(HealthStep::MarkUnready, &pod.meta) {
                let message = format!("Node {} is not Ready.", node.name());
                plan.events.push(self.event(&pod.meta, Happening::PodNotReady, self.episode(), message));
            }
            return None;
        }
        if !self.has_confirmed_silence(plan) {
            return None;
        }
        if settings.health.keeps_pods_ready_in_full_disruption && !zones::has_witness(self.situation, node) {
            plan.awaits_view = true;
            return None;
        }
        Some(HealthAction::MarkUnready { pod: pod.meta.clone(), since })
    }
}
