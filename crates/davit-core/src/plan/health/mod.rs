//! `--node-health`: one node's heartbeats, taints and pods, and the zones that pace its taints.

mod eviction;
mod power;
mod silence;
mod upkeep;
mod zones;

use jiff::SignedDuration;
pub(super) use power::give_back;
pub use zones::ZoneHealth;
pub(super) use zones::plan_zones;

use super::{Plan, Situation, posting, report::node_event};
use crate::{
    action::{Action, HealthAction, HealthChange, HealthStep, Step},
    event::{Event, EventReason},
    history::Attempt,
    model::{Meta, Name, Node, Pod},
    time::{after, seconds},
};

/// One node's calls in flight, so that a node whose calls hang leaves room for the others.
const PODS_AT_ONCE: usize = 16;
/// How often a node is warned of at most.
const WARNING_INTERVAL: SignedDuration = seconds(600);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum HealthMode {
    #[default]
    Off,
    /// Beside the built-in controllers: `out-of-service` and repair.
    Assist,
    /// Their work as well.
    Replace,
}

#[derive(Clone, Debug)]
pub struct HealthSettings {
    pub mode: HealthMode,
    pub grace: SignedDuration,
    pub startup_grace: SignedDuration,
    /// Nodes a second, for each zone.
    pub eviction_rate: f64,
    pub secondary_eviction_rate: f64,
    pub large_zone_size: usize,
    pub unhealthy_zone_share: f64,
    pub keeps_pods_ready_in_full_disruption: bool,
}

impl Default for HealthSettings {
    fn default() -> Self {
        Self {
            mode: HealthMode::Off,
            grace: seconds(50),
            startup_grace: seconds(60),
            eviction_rate: 0.1,
            secondary_eviction_rate: 0.01,
            large_zone_size: 50,
            unhealthy_zone_share: 0.55,
            keeps_pods_ready_in_full_disruption: false,
        }
    }
}

/// The plan for one node.
struct Checkup<'a> {
    situation: Situation<'a>,
    node: &'a Node,
}

pub(super) fn plan_health(situation: Situation<'_>, name: &Name, plan: &mut Plan) {
    let Situation { view, settings, .. } = situation;
    let node = view.nodes().named(name).filter(|node| settings.selects(node));
    let Some(node) = node.filter(|_| settings.health.mode != HealthMode::Off) else { return };
    if !plan.timer.require_recent(&[view.nodes().current_as_of()]) {
        return;
    }
    let checkup = Checkup { situation, node };
    let (mut change, replaces) = (HealthChange::default(), settings.health.mode == HealthMode::Replace);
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
    posting::apply_settings(settings, plan);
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
        let event = node_event(self.situation, self.node, reason, None, message, dedup_key.to_string());
        Event { about: about.clone(), ..event }
    }

    fn episode(&self) -> i64 {
        self.node.readiness_since.unwrap_or_default().as_second()
    }

    fn warn_of_rival(&self, plan: &mut Plan) {
        let Situation { view, now, .. } = self.situation;
        let seen_at = view.heartbeats().built_in_write_at(self.node.name());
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
