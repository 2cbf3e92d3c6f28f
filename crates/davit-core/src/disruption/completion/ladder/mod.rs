//! The ladder: a repair rule's steps, tried in turn on the drained node until it recovers.
//!
//! A step is first stored in the record's status, and only a step that is read from there is carried out. So a new
//! leader carries on, and two leaders are at the same step. `reboot.rs` and `template.rs` each follow one kind of step,
//! and `removal.rs` deletes what a template made. A step that ends the machine is carried out as a rule's `then` is.
//! `record/recovery.rs` decides when the node has recovered.

mod reboot;
pub(crate) mod removal;
mod template;
mod wording;

use jiff::Timestamp;
pub use template::RemediationState;

use super::{Hold, machine_release, replacement, replacement_call, work_order};
use crate::{
    cluster::Node,
    disruption::{
        Plan, PodRules, Situation,
        policy::{AfterDrain, RepairAction, RepairStep, step_timeout},
        record::{Disruption, Record, RecordStatus, RepairStatus, Rules, StepStatus, recovery},
    },
    kernel::{
        Cause, Timer,
        time::{after, is_future, whole_millis},
    },
};

/// One repair that has steps, as its node's plan sees it.
pub(crate) struct Ladder<'a> {
    situation: Situation<'a>,
    rules: Rules<'a>,
    node: &'a Node,
    record: &'a Record,
    pod_rules: &'a PodRules,
    /// The rule's steps, as the policies have them now.
    steps: &'a [RepairStep],
    looks_well: bool,
    /// Why nothing new may be done to the machine, in words that follow "waits for".
    hold: Option<String>,
}

impl<'a> Ladder<'a> {
    /// The record's ladder, once its node has been drained. An agent reads no policy, and so climbs none.
    pub fn of(
        situation: Situation<'a>,
        node: &'a Node,
        disruption: &Disruption<'_>,
        record: &'a Record,
        pod_rules: &'a PodRules,
        timer: &mut Timer,
    ) -> Option<Self> {
        let (origin, status) = (record.spec.repair.as_ref()?, &record.status);
        let rules = Rules::of(situation, Some(node));
        let steps =
            recovery::rule_of(&rules, record).and_then(|rule| rule.steps.as_deref()).unwrap_or_default();
        let may_begin = !steps.is_empty() && status.drained_at.is_some() && status.replaced_at.is_none();
        if situation.view.is_partial() || !(may_begin || status.repair.is_some()) {
            return None;
        }
        let looks_well = recovery::looks_well(node, origin);
        let mut ladder = Self { situation, rules, node, record, pod_rules, steps, looks_well, hold: None };
        ladder.hold = ladder.find_hold(disruption, timer);
        Some(ladder)
    }

    /// Plans the calls of the current step, and returns the next `status.repair`.
    pub fn climb(&self, plan: &mut Plan) -> Option<RepairStatus> {
        let mut status = self.record.status.repair.as_deref().cloned().unwrap_or_default();
        if let Some((index, stored)) = self.record.status.repair.as_ref().and_then(|it| it.current()) {
            let step = &mut status.steps[index];
            if let Err(failure) = self.follow(index, stored, step, plan) {
                (step.ended_at, step.failure) = (Some(self.now()), Some(failure));
                self.announce(index, step, plan);
            }
        }
        self.clear_ended_order(plan);
        while self.may_act()
            && status.current().is_none()
            && let Some(next) = self.steps.get(status.steps.len())
        {
            let step = self.begin(next, &status.steps);
            self.announce(status.steps.len(), &step, plan);
            status.steps.push(step);
        }
        let is_well = self.looks_well
            && !recovery::awaits_reboot(self.situation, self.record, self.node, &mut plan.timer);
        let since = status.healthy_since.filter(|time| !is_future(*time, self.situation.now));
        status.healthy_since = is_well.then(|| since.unwrap_or(self.now()));
        (!status.steps.is_empty()).then_some(status)
    }

    /// Adds the ladder to a record's status. The calls and the timer are those of [`Self::climb`] in the same plan.
    pub fn report(&self, status: &mut RecordStatus) {
        let repair = self.climb(&mut Plan::new(self.situation.now));
        if let Some(message) = &mut status.message {
            *message += &self.describe(&repair.clone().unwrap_or_default());
        }
        status.repair = repair.map(Box::new);
    }

    fn now(&self) -> Timestamp {
        whole_millis(self.situation.now)
    }

    fn may_act(&self) -> bool {
        self.hold.is_none() && !self.looks_well && self.record.status.replaced_at.is_none()
    }

    fn find_hold(&self, disruption: &Disruption<'_>, timer: &mut Timer) -> Option<String> {
        let Self { situation, node, record, .. } = *self;
        match machine_release::check(situation, node, record, self.pod_rules, timer) {
            Ok(()) => {}
            Err(Hold::Drain) => return Some("the node to be drained".into()),
            Err(Hold::Evidence(what) | Hold::Pod(what)) => return Some(what),
        }
        if let Err(unknown) = timer.require_current(situation.view.policies()) {
            return Some(unknown.to_string());
        }
        if let Some((_, what)) = self.rules.hold_for(record, timer) {
            return Some(what);
        }
        // A person may be at work on the machine, or the cloud may be about to take it.
        let has_priority =
            |other: &&&Record| other.spec.cause == Cause::Manual || !other.spec.cause.may_be_voluntary();
        if let Some(other) = disruption.records.iter().find(has_priority) {
            return Some(format!("NodeDisruption {} to end", other.meta.key));
        }
        let is_others_order = node.maintenance.order_for(&record.meta.key.name).is_none();
        if node.is_rebooting || (is_others_order && work_order::is_under_way(situation, node, timer)) {
            return Some("other work on the machine to end".into());
        }
        (!situation.evicts_for(record))
            .then(|| "a policy that drains for Unhealthy, as it was only fenced".into())
    }

    /// The step as it is first stored. One that cannot be carried out has ended already.
    fn begin(&self, next: &RepairStep, earlier: &[StepStatus]) -> StepStatus {
        let (action, now) = (next.action, self.now());
        let step =
            StepStatus { action, timeout: next.timeout.clone(), started_at: now, ..StepStatus::default() };
        let obstacle = match action {
            RepairAction::Reboot => self.reboot_obstacle(earlier),
            RepairAction::Template => None,
            RepairAction::Replace | RepairAction::Remediate => self.replacement_obstacle(action),
        };
        if obstacle.is_some() {
            return StepStatus { ended_at: Some(now), failure: obstacle, ..step };
        }
        StepStatus {
            template: next.template.clone(),
            timeout_at: Some(after(now, step_timeout(next.timeout.as_ref()))),
            boot_id: if action == RepairAction::Reboot { self.node.boot_id.clone() } else { None },
            ..step
        }
    }

    /// Carries the stored step on, and notes in `step` what has become of it. The error is why it has failed.
    fn follow(
        &self,
        index: usize,
        stored: &StepStatus,
        step: &mut StepStatus,
        plan: &mut Plan,
    ) -> Result<(), String> {
        let is_overdue = is_future(stored.started_at, self.situation.now)
            || stored.timeout_at.is_some_and(|time| plan.timer.set(time).is_due());
        let clock = match stored.timeout_at {
            // A node that is proving its health has not failed, however late it began to.
            _ if self.looks_well => Clock::Stopped,
            _ if is_overdue && (self.may_act() || stored.acted_at.is_some()) => Clock::Overdue,
            Some(time) if self.may_act() => Clock::RunsUntil(time),
            _ => Clock::Stopped,
        };
        match step.action {
            RepairAction::Reboot => self.follow_reboot(index, step, clock, plan)?,
            RepairAction::Template => self.follow_template(index, step, clock, plan)?,
            RepairAction::Replace | RepairAction::Remediate => self.follow_replacement(index, step, clock)?,
        }
        // A pause must not use up the time of a step that has yet to be tried, or its end would lead to a harsher one.
        let timeout_at = step.timeout_at.unwrap_or(after(self.now(), step_timeout(step.timeout.as_ref())));
        step.timeout_at = (self.may_act() || step.acted_at.is_some()).then_some(timeout_at);
        Ok(())
    }

    fn replacement_obstacle(&self, action: RepairAction) -> Option<String> {
        let then = action.as_then()?;
        let why = match then {
            AfterDrain::Remediate => "the Node names no Machine",
            _ => "its providerID is not of AWS",
        };
        replacement_call(self.node, then).is_none().then(|| why.into())
    }

    /// A call with no answer may have ended the machine, so only a refusal leads on. The last step is never given up.
    fn follow_replacement(&self, index: usize, step: &mut StepStatus, clock: Clock) -> Result<(), String> {
        step.acted_at = self.record.status.replaced_at;
        if step.acted_at.is_some() {
            return Ok(());
        }
        if let Some(obstacle) = self.replacement_obstacle(step.action) {
            return Err(obstacle);
        }
        let attempt = replacement(self.situation, self.node).filter(|it| it.at >= step.started_at);
        match attempt.filter(|it| it.outcome.refusal().is_some()).and_then(|it| it.outcome.error()) {
            Some(error) if clock == Clock::Overdue && index + 1 < self.steps.len() => {
                Err(format!("it was refused until its time-out: {error}"))
            }
            _ => Ok(()),
        }
    }
}

/// Where the current step stands against its time-out.
#[derive(Clone, Copy, PartialEq)]
enum Clock {
    /// The step may be carried out, and has until this time, which is stored.
    RunsUntil(Timestamp),
    /// Nothing new is done for the step, and it has not timed out.
    Stopped,
    /// It has timed out, and the node is still unhealthy.
    Overdue,
}

/// Whether the node looks well after some steps, so that its machine is spared while it proves that.
pub(super) fn is_recovering(record: &Record, node: &Node) -> bool {
    record.status.repair.is_some()
        && record.spec.repair.as_ref().is_some_and(|it| recovery::looks_well(node, it))
}
