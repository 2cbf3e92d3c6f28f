//! Noticing that a kubelet has fallen silent, and taking its pods out of their Services.
//!
//! Unlike Kubernetes, davit leaves the pods of a node with Ready=False to its kubelet. It also calls a node silent
//! after the start-up grace if the node renews its Lease and posts no status.
//!
//! Upstream's is `tryUpdateNodeHealth`:
//! <https://github.com/kubernetes/kubernetes/blob/master/pkg/controller/nodelifecycle/node_lifecycle_controller.go>

use jiff::SignedDuration;

use super::{NodeMonitor, Situation, action::HealthAction, zones};
use crate::{
    cluster::{ConditionStatus, Pod, Readiness},
    jobs::Plan,
    kernel::{
        EventReason, HealthStep, Timer,
        time::{after, seconds},
    },
};

/// The conditions that a kubelet keeps, and that become Unknown when it is silent.
const CONDITIONS: [&str; 4] = ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure"];
/// How long a live read of the Lease counts. With a higher value, a node that has renewed since could be called
/// silent.
const READ_FRESH: SignedDuration = seconds(5);
/// How long a node must be back before davit warns of a pod that is still not Ready. A kubelet has long since put its
/// pods' readiness right by then.
const RECOVERY_TIME: SignedDuration = seconds(120);

impl NodeMonitor<'_> {
    /// Marks the node silent once its grace is over. The write is conditional on the Node, so only the Lease needs a
    /// live read.
    pub(super) fn check_heartbeats(&self, plan: &mut Plan) {
        let Situation { view, settings, .. } = self.situation;
        let node = self.node;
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
        let grace = if node.condition("Ready").is_some() { settings.grace } else { settings.startup_grace };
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
        plan.actions.push(action.into());
    }

    /// Whether this process has heard for itself that a node which reads Unknown is silent. The Node may be from a
    /// backup, or from before an outage of the API server, with a kubelet that has yet to put it right.
    pub(super) fn has_confirmed_silence(&self, timer: &mut Timer) -> bool {
        let Situation { view, settings, .. } = self.situation;
        // A kubelet that never posted its status is silent whatever its Lease does, but has no Ready pod either.
        let last_heartbeat = view.heartbeats().last_heartbeat(&self.node.name());
        let listened = || after(view.heartbeats().listening_since(self.node), settings.grace / 2);
        timer.set(last_heartbeat.map_or_else(listened, |time| after(time, settings.grace))).is_due()
    }

    /// Marks a Ready pod of a silent node not Ready. This goes by the node's state alone, so a successor finishes the
    /// job, and a new heartbeat stops it.
    pub(super) fn mark_unready(&self, pod: &Pod, plan: &mut Plan) -> Option<HealthAction> {
        let Situation { view, settings, .. } = self.situation;
        let node = self.node;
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
        if settings.keeps_pods_ready_in_full_disruption && !zones::has_healthy_peer(self.situation, node) {
            plan.timer.awaits_view = true;
            return None;
        }
        Some(HealthAction::MarkUnready { pod: pod.meta.clone(), since })
    }
}
