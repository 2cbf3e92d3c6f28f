//! `--node-health`: notices dead nodes, frees their pods and asks for their repair.
//!
//! In `assist` mode it runs beside Kubernetes' own controllers. In `replace` mode it also does the work of the node
//! lifecycle and taint eviction controllers. `plan_health`, below, is the plan for one node. Read on in this order:
//!
//! 1. `silence.rs`: a node with no heartbeats becomes Unknown, and its pods not Ready.
//! 2. `taints.rs`: the built-in taints and labels follow the node's conditions.
//! 3. `zones.rs`: NoExecute taints are added at each zone's rate.
//! 4. `eviction.rs`: pods that do not tolerate such a taint are deleted.
//! 5. `power.rs`: a machine that is proved off is tainted `out-of-service`.
//! 6. `repair.rs`: a node that stays unhealthy gets a record.
//!
//! Only the last two run in `assist` mode, with the forced deletes of `eviction.rs`.

mod action;
mod eviction;
mod index;
mod power;
mod repair;
mod settings;
mod silence;
mod taints;
#[cfg(test)]
mod tests;
mod zones;

pub use action::{HealthAction, HealthChange};
pub(super) use index::HealthIndex;
use jiff::SignedDuration;
pub use power::Power;
pub(crate) use power::give_back_health;
pub(super) use repair::plan_repairs;
pub use settings::{HealthMode, HealthSettings};
pub use zones::ZoneHealth;
pub(super) use zones::plan_zones;

use super::{Plan, situation::SituationOf};
use crate::{
    cluster::{Node, Pod},
    disruption::node_event,
    kernel::{
        Attempt, Event, EventReason, HealthStep, Meta, NodeName, Step,
        time::{after, seconds},
    },
};

/// How many of one node's pods have a call in flight. The limit leaves room for the other nodes when one node's calls
/// hang.
const PODS_AT_ONCE: usize = 16;
/// A node gets at most one warning about the built-in controllers in this time.
const WARNING_INTERVAL: SignedDuration = seconds(600);

/// What this job's planners are given.
type Situation<'a> = SituationOf<'a, HealthSettings>;

/// The plan for one node's health.
pub(super) fn plan_health(situation: Situation<'_>, name: &NodeName, plan: &mut Plan) {
    let Situation { view, disruption, settings, .. } = situation;
    let Some(node) = view.nodes().named(name) else { return };
    if settings.mode == HealthMode::Off || !disruption.selects(node) {
        return;
    }
    if !plan.timer.require_recent(&[view.nodes().current_as_of()]) {
        return;
    }
    let monitor = NodeMonitor { situation, node };
    let replaces = settings.mode == HealthMode::Replace;
    let mut change = HealthChange::default();
    let is_off = monitor.plan_out_of_service(&mut change, plan);
    if replaces {
        monitor.check_heartbeats(plan);
        monitor.sync_taints_and_labels(&mut change);
        monitor.warn_of_built_in_controllers(plan);
    }
    if change != HealthChange::default() {
        plan.actions.push(HealthAction::Update { node: node.meta.clone(), change }.into());
    }
    let step_for = |pod: &Pod| {
        let unready = if replaces { monitor.mark_unready(pod, plan) } else { None };
        let removal = if replaces || is_off { monitor.evict_for_taint(pod, is_off, plan) } else { None };
        // Deleting a pod stops its traffic too, so it is marked not Ready first only if the delete keeps failing.
        removal.filter(|removal| unready.is_none() || !monitor.has_failed(removal)).or(unready)
    };
    let mut steps: Vec<_> = view.pods_on(name).filter_map(step_for).collect();
    steps.sort_by_key(|step| monitor.last_of(step).map_or(0, |attempt| attempt.failures));
    plan.actions.extend(steps.into_iter().take(PODS_AT_ONCE).map(Into::into));
}

/// What the steps of one node's plan share. Each file adds its own step.
struct NodeMonitor<'a> {
    situation: Situation<'a>,
    node: &'a Node,
}

impl<'a> NodeMonitor<'a> {
    fn last(&self, step: HealthStep, object: &Meta) -> Option<&'a Attempt> {
        self.situation.history.last(Step::Health(step), &object.uid)
    }

    fn last_of(&self, action: &HealthAction) -> Option<&'a Attempt> {
        let (step, object) = action.target();
        self.last(step, object)
    }

    fn has_failed(&self, action: &HealthAction) -> bool {
        self.last_of(action).is_some_and(|attempt| attempt.lasting_error().is_some())
    }

    fn was_applied(&self, step: HealthStep, object: &Meta) -> bool {
        self.last(step, object).is_some_and(Attempt::was_applied)
    }

    /// An Event about the node or one of its pods. `dedup_key` tells it from the next time that the same thing
    /// happens.
    fn event(&self, about: &Meta, reason: EventReason, dedup_key: i64, message: String) -> Event {
        let event =
            node_event(self.situation.shared(), self.node, reason, None, message, dedup_key.to_string());
        Event { about: about.clone(), ..event }
    }

    /// A dedup key that lasts until the node's readiness changes.
    fn episode(&self) -> i64 {
        self.node.readiness_since.unwrap_or_default().as_second()
    }

    fn warn_of_built_in_controllers(&self, plan: &mut Plan) {
        let Situation { view, now, .. } = self.situation;
        let seen_at = view.heartbeats().built_in_write_at(&self.node.name());
        if let Some(seen_at) = seen_at.filter(|time| now < after(*time, WARNING_INTERVAL)) {
            let message = "kube-controller-manager is still writing this node's taints or conditions, and will fight davit. \
                Run it with --controllers=*,-node-lifecycle-controller,-taint-eviction-controller, or run davit with \
                --node-health=assist.";
            let dedup_key = seen_at.as_second() / WARNING_INTERVAL.as_secs();
            plan.events.push(self.event(
                &self.node.meta,
                EventReason::BuiltInControllerWrites,
                dedup_key,
                message.into(),
            ));
        }
    }
}
