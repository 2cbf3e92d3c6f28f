//! `--node-health`: one node's heartbeats, taints and pods, and the zones that pace its taints.

mod action;
mod eviction;
mod index;
mod power;
mod repair;
mod settings;
mod silence;
#[cfg(test)]
mod tests;
mod upkeep;
mod zones;

pub use action::{HealthAction, HealthChange};
pub(crate) use index::HealthIndex;
use jiff::SignedDuration;
pub use power::Power;
pub(crate) use power::give_back_health;
pub(crate) use repair::plan_repairs;
pub use settings::{HealthMode, HealthSettings};
pub use zones::ZoneHealth;
pub(crate) use zones::plan_zones;

use super::{
    action::Action,
    situation::{Plan, SituationOf},
};
use crate::{
    cluster::{Node, Pod},
    disruption::node_event,
    kernel::{
        Attempt, Event, EventReason, HealthStep, Meta, NodeName, Step,
        time::{after, seconds},
    },
};

/// One node's calls in flight, so that a node whose calls hang leaves room for the others.
const PODS_AT_ONCE: usize = 16;
/// How often a node is warned of at most.
const WARNING_INTERVAL: SignedDuration = seconds(600);

/// The plan for one node.
struct Checkup<'a> {
    situation: Situation<'a>,
    node: &'a Node,
}

pub(crate) fn plan_health(situation: Situation<'_>, name: &NodeName, plan: &mut Plan) {
    let Situation { view, disruption, settings, .. } = situation;
    let node = view.nodes().named(name).filter(|node| disruption.selects(node));
    let Some(node) = node.filter(|_| settings.mode != HealthMode::Off) else { return };
    if !plan.timer.require_recent(&[view.nodes().current_as_of()]) {
        return;
    }
    let checkup = Checkup { situation, node };
    let (mut change, replaces) = (HealthChange::default(), settings.mode == HealthMode::Replace);
    let is_off = checkup.plan_out_of_service(&mut change, plan);
    if replaces {
        checkup.listen(plan);
        checkup.keep_up(&mut change);
        checkup.warn_of_rival(plan);
    }
    if change != HealthChange::default() {
        plan.actions.push(Action::Health(HealthAction::Update { node: node.meta.clone(), change }));
    }
    let step_for = |pod: &Pod| {
        let unready = replaces.then(|| checkup.mark_unready(pod, plan)).flatten();
        let removal = (replaces || is_off).then(|| checkup.turn_out(pod, is_off, plan)).flatten();
        // A pod that is about to go stops its traffic by that.
        removal.filter(|removal| unready.is_none() || !checkup.has_failed(removal)).or(unready)
    };
    let mut steps: Vec<_> = view.pods_on(name).filter_map(step_for).collect();
    steps.sort_by_key(|step| checkup.last_of(step).map_or(0, |attempt| attempt.failures));
    plan.actions.extend(steps.into_iter().take(PODS_AT_ONCE).map(Action::Health));
}

impl<'a> Checkup<'a> {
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

    /// `dedup_key` tells it from the next time that the same thing happens to the object.
    fn event(&self, about: &Meta, reason: EventReason, dedup_key: i64, message: String) -> Event {
        let event =
            node_event(self.situation.shared(), self.node, reason, None, message, dedup_key.to_string());
        Event { about: about.clone(), ..event }
    }

    fn episode(&self) -> i64 {
        self.node.readiness_since.unwrap_or_default().as_second()
    }

    fn warn_of_rival(&self, plan: &mut Plan) {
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

/// What this job's planners are given.
type Situation<'a> = SituationOf<'a, HealthSettings>;
