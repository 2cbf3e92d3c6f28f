//! Rolls one Auto Scaling group of a NodeRollout. Its outdated instances are the planner's old set, and the rest its new.
//!
//! [`Roller::plan`] moves the group's stored state on by one step, from a fresh snapshot of the group. The files read in
//! this order:
//!
//! - `model` is the snapshot, and `members` joins its instances to their nodes.
//! - `call` sends or settles the one call that may be open. Nothing new is decided until that is done.
//! - `braking` asks the brake what may go on.
//! - `size` tells the owner's size from davit's surge, and from what an autoscaler has taken back.
//! - `advance` raises the capacity, picks the instances that leave with the help of `zones`, and notes the next call.
//! - `progress` says what the rollout is waiting for.

mod advance;
mod braking;
mod call;
mod members;
mod model;
mod progress;
mod size;
#[cfg(test)]
mod tests;
mod victims;
mod zones;

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use members::Member;
pub use model::{Group, GroupSnapshot, Instance, InstanceState};
use zones::Zones;

use super::{
    Situation,
    action::{GroupCall, RolloutAction},
    brake::{self, Signal},
    marks::{Mark, Marks},
    model::{GroupState, Leaver, NodeRollout, RolloutPhase},
    node_rollout::wants_group,
    verdict::{Verdict, failure},
};
use crate::{
    disruption::Record,
    jobs::{Action, Plan},
    kernel::{
        Attempt, CallId, RolloutStep, Step,
        time::{after, seconds, whole_millis},
    },
};

/// How often a group with nothing to do is read. A new launch template is noticed only this soon.
const IDLE_POLL_INTERVAL: SignedDuration = seconds(60);
/// How often a group is read while it rolls. Each step waits for a snapshot, and each snapshot costs calls to AWS.
const BUSY_POLL_INTERVAL: SignedDuration = seconds(5);
/// How long a snapshot that is due to be repeated may still be decided on.
///
/// With a lower value one slow answer would stop the plan, and with a higher one drains would start on older counts.
const SNAPSHOT_GRACE: SignedDuration = seconds(10);
/// The least `spec.maxAge`. With less, a node could be outdated by the time that it had replaced another.
const MAX_AGE_MIN: SignedDuration = seconds(3600);

/// Plans one group of one NodeRollout.
pub(super) struct Roller<'a> {
    situation: Situation<'a>,
    rollout: &'a NodeRollout,
    /// The group's name in AWS.
    name: String,
    /// What this rollout's calls to the group, and their answers, are kept under.
    requester: CallId,
}

impl<'a> Roller<'a> {
    pub fn new(situation: Situation<'a>, rollout: &'a NodeRollout, name: &str) -> Self {
        Self {
            situation,
            rollout,
            name: name.into(),
            requester: format!("{}/{name}", rollout.meta.uid).into(),
        }
    }

    fn call(&self, call: GroupCall) -> Action {
        Action::Rollout(RolloutAction::Group {
            requester: self.requester.clone(),
            group: self.name.clone(),
            call,
        })
    }

    /// This replica's last attempt at the step, for this group.
    fn last(&self, step: RolloutStep) -> Option<&'a Attempt> {
        self.situation.history.last(Step::Rollout(step), &self.requester)
    }

    fn record_of(&self, leaver: &Leaver) -> Option<&'a Record> {
        self.situation.view.records().named(&leaver.disruption)
    }

    fn describe_again(&self, state: &GroupState, is_thorough: bool) -> Action {
        self.call(GroupCall::Describe { dedup_key: self.dedup_key(state), is_thorough })
    }

    /// The key changes with the spec and with the stored state, so that a snapshot from before a change is not used.
    fn dedup_key(&self, state: &GroupState) -> String {
        format!("{}/{}", self.rollout.generation, state.serial)
    }

    fn is_paused(&self) -> bool {
        self.rollout.spec.paused == Some(true) && wants_group(self.rollout, &self.name)
    }

    /// Moves `state` on by one step. Returns the marks that its nodes should have, if that is known. `others` are
    /// the rollout's groups before this one, and after it.
    pub fn plan(
        &self,
        state: &mut GroupState,
        others: [&[GroupState]; 2],
        plan: &mut Plan,
    ) -> Option<Marks<'a>> {
        let first_action = plan.actions.len();
        if self.rollout.generation != self.rollout.status.observed_generation {
            size::accept_what_was_taken(state);
        }
        let snapshot = self.situation.view.group_snapshot(&self.requester, self.situation.now);
        let group = snapshot.as_ref().and_then(|snapshot| snapshot.group.as_ref());
        let members = group.map(|group| self.members(group, state, &mut plan.timer)).unwrap_or_default();
        let refusal = self.refusal(state);
        let has_work = self.has_work(&members, refusal.as_ref());
        let is_busy = has_work || state.is_under_way();

        let verdict = match (self.fresh_snapshot(snapshot.clone(), state, is_busy, plan), group) {
            (None, _) => None,
            (Some(_), None) => {
                *state =
                    GroupState { name: self.name.clone(), serial: state.serial, ..GroupState::default() };
                Some((RolloutPhase::Refused, "There is no such Auto Scaling group in this region.".into()))
            }
            (Some(snapshot), Some(group)) if state.call.is_some() => {
                self.follow_leavers(group, &members, &Signal::default(), state, plan);
                self.settle_call(&snapshot, group, state, plan)
            }
            (Some(snapshot), Some(group)) => {
                self.follow_size(group, &members, state);
                let signal = match refusal {
                    None => self.review_brake(group, &members, state, others, plan),
                    Some(_) => Signal::default(),
                };
                let verdict = self.step(group, &members, refusal, &signal, state, plan);
                self.forget_late_calls(&snapshot, state);
                Some(verdict)
            }
        };
        if let Some(verdict) = failure(self.situation, &plan.actions[first_action..]).or(verdict) {
            (state.progress.phase, state.progress.message) = verdict;
        }
        if let Some(halt) = state.brake.as_ref().and_then(|brake| brake.halt.as_ref()) {
            (state.progress.phase, state.progress.message) = (RolloutPhase::Halted, halt.sentence());
        }
        let is_rolling = state.is_under_way() || (has_work && state.progress.phase != RolloutPhase::Refused);
        let mark = |member: &Member<'a>| {
            let mark = if member.is_outdated { Mark::Outdated } else { Mark::Shielded };
            let (node, usual) = (member.node?, is_rolling.then_some(mark));
            Some((node, brake::mark_of(state.brake.as_deref(), node, !member.is_outdated, usual)))
        };
        snapshot.is_some().then(|| members.iter().filter_map(mark).collect())
    }

    fn has_work(&self, members: &[Member<'a>], refusal: Option<&String>) -> bool {
        !self.is_paused() && refusal.is_none() && members.iter().any(Member::is_old)
    }

    /// Brings the stored size and the count of updated machines into line with the snapshot.
    fn follow_size(&self, group: &Group, members: &[Member<'a>], state: &mut GroupState) {
        let serving = members.iter().filter(|it| it.is_available || (it.is_leaving && it.is_ready())).count();
        size::follow(group, serving as u32, self.situation.now, state);
        // With nothing outdated, there is no machine for a larger size to protect.
        if size::taken_by_late_call(state) == 0 && !members.iter().any(|member| member.is_outdated) {
            size::accept(group.desired, state);
        }
        state.progress.updated =
            members.iter().filter(|it| it.is_available && !it.is_outdated).count() as u32;
    }

    /// Takes the next step, at a time when no call is open.
    fn step(
        &self,
        group: &Group,
        members: &[Member<'a>],
        refusal: Option<String>,
        signal: &Signal,
        state: &mut GroupState,
        plan: &mut Plan,
    ) -> Verdict {
        let has_work = self.has_work(members, refusal.as_ref());
        // The zones are evened once for each rollout, since a zone that has no capacity stays empty whatever davit
        // replaces. A new template begins another rollout, whose replacements may leave them uneven again.
        let is_evening = state.leaving.iter().any(|leaver| state.unbalanced.contains(&leaver.instance));
        let has_new_template =
            group.instances.iter().any(|it| it.has_drifted && it.state != InstanceState::Terminating);
        if !state.suspended_rebalancing || (has_new_template && !is_evening) {
            state.unbalanced.clear();
        }
        let is_ending =
            state.suspended_rebalancing && !has_work && !state.is_under_way() && state.unbalanced.is_empty();
        if is_ending && refusal.is_none() && !self.is_paused() && wants_group(self.rollout, &self.name) {
            state.unbalanced = Zones::of(group, members).surplus(members);
            if !state.unbalanced.is_empty() {
                return (RolloutPhase::Rolling, "Evening out the zones.".into());
            }
        }
        let is_busy = has_work || state.is_under_way();
        state.resized_at = is_busy.then(|| state.resized_at.unwrap_or(whole_millis(self.situation.now)));
        if let Some(why) = refusal.or(group.hazard.as_ref().map(|hazard| format!("It {hazard}."))) {
            self.follow_leavers(group, members, signal, state, plan);
            self.set_rebalancing(group, state, state.is_under_way() && state.suspended_rebalancing);
            state.resized_at = None;
            (RolloutPhase::Refused, why)
        } else if !self.set_rebalancing(group, state, is_busy) {
            (
                RolloutPhase::Rolling,
                format!("{} AZRebalance.", if is_busy { "Suspending" } else { "Resuming" }),
            )
        } else {
            self.advance(group, members, signal, state, plan)
        }
    }

    /// The snapshot, if it can be decided on. This asks for another when one is due.
    fn fresh_snapshot(
        &self,
        snapshot: Option<Arc<GroupSnapshot>>,
        state: &GroupState,
        is_busy: bool,
        plan: &mut Plan,
    ) -> Option<Arc<GroupSnapshot>> {
        let snapshot = snapshot.filter(|snapshot| {
            snapshot.dedup_key == self.dedup_key(state)
                && Some(snapshot.asked_at) >= self.called_at()
                && (snapshot.is_thorough || !is_busy)
        });
        let interval = if is_busy || state.is_held() { BUSY_POLL_INTERVAL } else { IDLE_POLL_INTERVAL };
        let due = snapshot.as_ref().map_or(Timestamp::MIN, |snapshot| after(snapshot.asked_at, interval));
        if plan.timer.set(due).is_due() {
            plan.actions.push(self.describe_again(state, is_busy));
        }
        let snapshot = snapshot?;
        plan.timer.set(after(due, SNAPSHOT_GRACE)).is_pending().then_some(snapshot)
    }

    /// Why davit will not roll the group, if another NodeRollout has it or the spec is wrong.
    fn refusal(&self, state: &GroupState) -> Option<String> {
        let (own, spec) = (&self.rollout.meta, &self.rollout.spec);
        let has_precedence = |other: &&NodeRollout| {
            let holds = other.status.groups.iter().any(|it| it.name == self.name && it.is_held());
            let is_senior = (other.meta.created, &other.meta.key) < (own.created, &own.key);
            other.meta.uid != own.uid
                && !state.is_held()
                && (holds || (is_senior && wants_group(other, &self.name)))
        };
        if let Some(other) = self.situation.view.rollouts().last_seen().iter().find(has_precedence) {
            return Some(format!("NodeRollout {} has it already.", other.meta.key));
        }
        let is_too_short =
            spec.max_age.as_ref().is_some_and(|age| age.get().is_none_or(|age| age < MAX_AGE_MIN));
        (is_too_short && wants_group(self.rollout, &self.name))
            .then(|| "spec.maxAge must be from 1h to a year.".into())
    }
}
