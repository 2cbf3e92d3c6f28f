//! Rolls one Auto Scaling group. Its outdated instances are the planner's old set, and the rest its new one.

mod call;
mod model;
mod news;
mod size;
#[cfg(test)]
mod tests;
mod zones;

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
pub use model::{Group, GroupLook, Instance, InstanceState};
use serde_json::json;
use zones::Zones;

use super::{
    Situation, Verdict,
    action::{GroupCall, RolloutAction},
    check_release, create_record, failure, is_serving,
    marks::{Mark, Marks},
    model::{GroupCallNote, GroupState, Leaver, NodeRollout, RolloutPhase},
    node_rollout::names,
    patch,
    planner::{Goal, Set, plan_sizes},
};
use crate::{
    cluster::{Node, Readiness},
    disruption::{Hold, Record, RolloutOrigin, Rules},
    jobs::{Action, Plan},
    kernel::{
        Attempt, CallId, InstanceId, Name, Patched, RolloutStep, Step, Timer,
        time::{after, seconds, whole_millis},
    },
};

const IDLE_LOOK_INTERVAL: SignedDuration = seconds(60);
const BUSY_LOOK_INTERVAL: SignedDuration = seconds(5);
/// How long a look that is due to be repeated may still be decided on.
const LOOK_GRACE: SignedDuration = seconds(10);
/// Or a node could be outdated by the time that it had replaced another.
const MAX_AGE_MIN: SignedDuration = seconds(3600);

pub(crate) struct Roller<'a> {
    pub situation: Situation<'a>,
    rollout: &'a NodeRollout,
    name: String,
    requester: CallId,
}

/// An instance that counts towards the group's size.
pub(crate) struct Member<'a> {
    pub id: InstanceId,
    pub zone: Name,
    pub node: Option<&'a Node>,
    pub is_available: bool,
    pub is_outdated: bool,
    pub is_leaving: bool,
    /// Why davit may not take it away, in words that follow its id.
    pub obstacle: Option<String>,
}

impl Member<'_> {
    /// One that davit must leave counts towards the size that stays, like a new one.
    pub fn is_old(&self) -> bool {
        self.is_outdated && self.obstacle.is_none()
    }

    fn is_ready(&self) -> bool {
        self.node.is_some_and(|node| node.readiness == Readiness::Ready)
    }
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

    pub fn call(&self, call: GroupCall) -> Action {
        Action::Rollout(RolloutAction::Group {
            requester: self.requester.clone(),
            group: self.name.clone(),
            call,
        })
    }

    pub fn last(&self, step: RolloutStep) -> Option<&'a Attempt> {
        self.situation.history.last(Step::Rollout(step), &self.requester)
    }

    pub fn record_of(&self, leaver: &Leaver) -> Option<&'a Record> {
        self.situation.view.records().named(&leaver.disruption)
    }

    pub(crate) fn look_again(&self, state: &GroupState, is_thorough: bool) -> Action {
        self.call(GroupCall::Look { dedup_key: self.dedup_key(state), is_thorough })
    }

    fn dedup_key(&self, state: &GroupState) -> String {
        format!("{}/{}", self.rollout.generation, state.serial)
    }

    pub fn is_paused(&self) -> bool {
        self.rollout.spec.paused == Some(true) && names(self.rollout, &self.name)
    }

    /// Moves `state` on by one step. Returns the marks that its nodes should have, if that is known.
    pub fn plan(&self, state: &mut GroupState, plan: &mut Plan) -> Option<Marks<'a>> {
        let first_action = plan.actions.len();
        if self.rollout.generation != self.rollout.status.observed_generation {
            size::accept_what_was_taken(state);
        }
        let look = self.situation.view.group_look(&self.requester, self.situation.now);
        let group = look.as_ref().and_then(|look| look.group.as_ref());
        let members = group.map(|group| self.members(group, state, &mut plan.timer)).unwrap_or_default();
        let refusal = self.refusal(state);
        let has_work = !self.is_paused() && refusal.is_none() && members.iter().any(Member::is_old);
        let is_busy = has_work || state.is_under_way();

        let verdict = match (self.fresh(look.clone(), state, is_busy, plan), group) {
            (None, _) => None,
            (Some(_), None) => {
                *state =
                    GroupState { name: self.name.clone(), serial: state.serial, ..GroupState::default() };
                Some((RolloutPhase::Refused, "There is no such Auto Scaling group in this region.".into()))
            }
            (Some(look), Some(group)) if state.call.is_some() => {
                self.follow_leavers(group, &members, state, plan);
                self.settle_call(&look, group, state, plan)
            }
            (Some(look), Some(group)) => {
                self.follow_size(group, &members, state);
                let verdict = self.step(group, &members, refusal, has_work, state, plan);
                self.forget_late_calls(&look, state);
                Some(verdict)
            }
        };
        if let Some(verdict) = failure(self.situation, &plan.actions[first_action..]).or(verdict) {
            (state.progress.phase, state.progress.message) = verdict;
        }
        let is_rolling = state.is_under_way() || (has_work && state.progress.phase != RolloutPhase::Refused);
        let mark = |member: &Member<'a>| {
            let mark = if member.is_outdated { Mark::Outdated } else { Mark::Shielded };
            Some((member.node?, is_rolling.then_some(mark)))
        };
        look.as_ref().map(|_| members.iter().filter_map(mark).collect())
    }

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

    /// For when no call is open.
    fn step(
        &self,
        group: &Group,
        members: &[Member<'a>],
        refusal: Option<String>,
        has_work: bool,
        state: &mut GroupState,
        plan: &mut Plan,
    ) -> Verdict {
        // Once for each rollout, since a zone that has no capacity stays empty whatever davit replaces.
        if !state.suspended_rebalancing {
            state.unbalanced.clear();
        }
        let is_ending =
            state.suspended_rebalancing && !has_work && !state.is_under_way() && state.unbalanced.is_empty();
        if is_ending && refusal.is_none() && !self.is_paused() && names(self.rollout, &self.name) {
            state.unbalanced = Zones::of(group, members).surplus(members);
            if !state.unbalanced.is_empty() {
                return (RolloutPhase::Rolling, "Evening out the zones.".into());
            }
        }
        let is_busy = has_work || state.is_under_way();
        state.resized_at = is_busy.then(|| state.resized_at.unwrap_or(whole_millis(self.situation.now)));
        if let Some(why) = refusal.or(group.hazard.as_ref().map(|hazard| format!("It {hazard}."))) {
            self.follow_leavers(group, members, state, plan);
            self.set_rebalancing(group, state, state.is_under_way() && state.suspended_rebalancing);
            state.resized_at = None;
            (RolloutPhase::Refused, why)
        } else if !self.set_rebalancing(group, state, is_busy) {
            (
                RolloutPhase::Rolling,
                format!("{} AZRebalance.", if is_busy { "Suspending" } else { "Resuming" }),
            )
        } else {
            self.advance(group, members, state, plan)
        }
    }

    /// The look, if it can be decided on. It asks for another when that is due.
    fn fresh(
        &self,
        look: Option<Arc<GroupLook>>,
        state: &GroupState,
        is_busy: bool,
        plan: &mut Plan,
    ) -> Option<Arc<GroupLook>> {
        let look = look.filter(|look| {
            look.dedup_key == self.dedup_key(state)
                && Some(look.asked_at) >= self.called_at()
                && (look.is_thorough || !is_busy)
        });
        let interval = if is_busy || state.is_held() { BUSY_LOOK_INTERVAL } else { IDLE_LOOK_INTERVAL };
        let due = look.as_ref().map_or(Timestamp::MIN, |look| after(look.asked_at, interval));
        if plan.timer.set(due).is_due() {
            plan.actions.push(self.look_again(state, is_busy));
        }
        look.filter(|_| plan.timer.set(after(due, LOOK_GRACE)).is_pending())
    }

    fn refusal(&self, state: &GroupState) -> Option<String> {
        let (own, spec) = (&self.rollout.meta, &self.rollout.spec);
        let has_claim = |other: &&NodeRollout| {
            let holds = other.status.groups.iter().any(|it| it.name == self.name && it.is_held());
            let is_senior = (other.meta.created, &other.meta.key) < (own.created, &own.key);
            other.meta.uid != own.uid
                && !state.is_held()
                && (holds || (is_senior && names(other, &self.name)))
        };
        if let Some(other) = self.situation.view.rollouts().last_seen().iter().find(has_claim) {
            return Some(format!("NodeRollout {} has it already.", other.meta.key));
        }
        let is_too_short =
            spec.max_age.as_ref().is_some_and(|age| age.get().is_none_or(|age| age < MAX_AGE_MIN));
        (is_too_short && names(self.rollout, &self.name))
            .then(|| "spec.maxAge must be from 1h to a year.".into())
    }

    fn members(&self, group: &Group, state: &GroupState, timer: &mut Timer) -> Vec<Member<'a>> {
        let (Situation { view, disruption, .. }, spec) = (self.situation, &self.rollout.spec);
        let cutoff = spec.after.filter(|time| timer.set(*time).is_due());
        let max_age = spec.max_age.as_ref().and_then(|age| age.get());
        let is_named = names(self.rollout, &self.name);
        let member = |instance: &Instance| {
            let node = view.node_of(&instance.id);
            let is_aged = node.is_some_and(|node| {
                Some(node.meta.created) < cutoff
                    || max_age.is_some_and(|age| timer.set(after(node.meta.created, age)).is_due())
            });
            let is_leaving = state.leaving.iter().any(|leaver| leaver.instance == instance.id);
            let obstacle = match node {
                None => Some("has no Node in this cluster".into()),
                Some(node) if !disruption.selects(node) => Some("is outside --node-selector".into()),
                Some(_) if instance.is_protected => Some("is protected from scale-in".into()),
                Some(node) if node.note.is_some() && !is_leaving => {
                    Some("is fenced for another cause".into())
                }
                Some(node) => Rules::of(self.situation.shared(), Some(node))
                    .halt()
                    .map(|(_, what)| format!("waits for {what}")),
            };
            Member {
                id: instance.id.clone(),
                zone: instance.zone.clone(),
                node,
                is_available: instance.state == InstanceState::Serving && node.is_some_and(is_serving),
                is_outdated: is_named
                    && (instance.has_drifted || is_aged || state.unbalanced.contains(&instance.id)),
                is_leaving,
                obstacle,
            }
        };
        group
            .instances
            .iter()
            .filter(|instance| instance.state != InstanceState::Terminating)
            .map(member)
            .collect()
    }

    fn goal(&self, group: &Group, state: &GroupState) -> Option<Goal> {
        let (spec, replicas) = (&self.rollout.spec, state.progress.replicas);
        let goal = Goal::rolling(replicas, spec.max_surge.as_ref(), spec.max_unavailable.as_ref())?;
        Some(Goal { surge: goal.surge.min(group.max.saturating_sub(replicas)), ..goal })
    }

    fn advance(
        &self,
        group: &Group,
        members: &[Member<'a>],
        state: &mut GroupState,
        plan: &mut Plan,
    ) -> Verdict {
        let Some(goal) = self.goal(group, state) else {
            return (
                RolloutPhase::Refused,
                "maxSurge or maxUnavailable is neither a count from 0 nor a percentage.".into(),
            );
        };
        let sets = count(group, members);
        let before = state.leaving.len();
        self.follow_leavers(group, members, state, plan);
        let mut raise = 0;
        let is_held_up = self.is_paused() || self.wait(group, members, &mut plan.timer).is_some();
        if state.leaving.len() == before && !is_held_up {
            let orders = plan_sizes(goal, &sets, 1);
            raise = orders[1].size.saturating_sub(sets[1].size).min(group.max.saturating_sub(group.desired));
            // A late terminate with no decrement would launch its replacement on top of the surge.
            let may_launch = state
                .unconfirmed_calls
                .iter()
                .filter_map(GroupCallNote::replaces)
                .any(|id| members.iter().any(|member| member.id == *id));
            if may_launch || size::next_raise(state).is_some_and(|time| plan.timer.set(time).is_pending()) {
                raise = 0;
            }
            raise = size::safe_raise(raise, group, state, &mut plan.timer);
            let mut zones = Zones::of(group, members);
            for (index, (set, order)) in sets.iter().zip(orders).enumerate() {
                let is_eligible =
                    |it: &&Member<'_>| !it.is_leaving && it.obstacle.is_none() && it.is_old() == (index == 0);
                let mut victims: Vec<_> = members.iter().filter(is_eligible).collect();
                // The oldest of the outdated go first, and of the rest the newest, which hold the least.
                let age = |node: &Node| node.meta.created.as_second() * if index == 0 { 1 } else { -1 };
                victims.sort_by_key(|it| it.node.map(age));
                // Machines that were never launched cannot be taken away, and none goes in their place.
                let count = set.live.saturating_sub(order.size) as usize;
                let victims = std::iter::from_fn(|| zones.take(&mut victims)).take(count);
                state.leaving.extend(victims.filter_map(|victim| self.leaver(victim)));
            }
        }
        // This waits for nothing, as the group is about to terminate machines that nobody has drained.
        if excess(group, members) > 0 {
            raise = size::taken_by_late_call(state).min(group.max.saturating_sub(group.desired));
        }
        self.note_call(group, members, goal, raise, state, &mut plan.timer);
        self.with_warnings(group, self.news(group, members, goal, sets[1], state, &mut plan.timer))
    }

    /// Why nothing new may start, in words that follow "Waiting for".
    pub(crate) fn wait(&self, group: &Group, members: &[Member<'_>], timer: &mut Timer) -> Option<String> {
        let situation = self.situation;
        let policies =
            situation.shared().heeds_policies().then(|| timer.require_current(situation.view.policies()));
        match policies.and_then(Result::err) {
            Some(unknown) => Some(unknown.to_string()),
            // The group picks its own victims, and they may be healthy.
            None => {
                (excess(group, members) > 0).then(|| "the group to scale in to its desired capacity".into())
            }
        }
    }

    fn leaver(&self, member: &Member<'_>) -> Option<Leaver> {
        let dedup_key = format!("{}/{}/{}", self.requester, self.rollout.meta.version, member.id);
        Some(Leaver {
            instance: member.id.clone(),
            disruption: member.node?.record_name("rollout", &dedup_key),
        })
    }

    /// Gives each its record, and drops those that are gone. One stays after all if the floor now needs it, and its
    /// drain has yet to begin or the capacity that made room for it was taken back.
    fn follow_leavers(&self, group: &Group, members: &[Member<'a>], state: &mut GroupState, plan: &mut Plan) {
        let staying =
            members.iter().filter(|member| member.is_available && !member.is_leaving).count() as u32;
        let floor = self.goal(group, state).map_or(u32::MAX, Goal::floor);
        let mut shortfall = floor.saturating_add(excess(group, members)).saturating_sub(staying);
        // A call that is on its way cannot be called back.
        let has_lost_room = state.taken_back.times > 0 && state.call.is_none() && staying < floor;
        let version = Some(self.rollout.meta.version.to_string());
        let origin = RolloutOrigin { name: self.rollout.meta.key.to_string(), scale_down: false, version };
        state.leaving.retain(|leaver| {
            let record = self.record_of(leaver);
            let Some(member) = members.iter().find(|member| member.id == leaver.instance) else {
                // This keeps its node fenced until that is gone too.
                let Some(record) = record.filter(|it| !it.has_ended() && it.status.replaced_at.is_none())
                else {
                    return false;
                };
                let change = json!({"status": {"replacedAt": whole_millis(self.situation.now)}});
                let what =
                    format!("note on NodeDisruption {} that its machine is terminating", record.meta.key);
                plan.actions.push(patch(Patched::RecordStatus, &record.meta, change, what));
                return true;
            };
            // A record from a backup names a Node that has been registered anew since.
            let is_its = |node: &&Node| record.is_none_or(|it| it.node_uid() == Some(&node.meta.uid));
            let Some(node) = member.node.filter(is_its) else { return false };
            let has_begun = record.is_some_and(|record| record.has_started() || record.has_ended());
            let is_needed = shortfall > 0
                && if has_begun { has_lost_room && member.is_ready() } else { member.is_available };
            let is_unwanted = self.is_paused()
                || group.hazard.is_some()
                || member.obstacle.is_some()
                || (!member.is_outdated && state.surge == 0)
                || record
                    .and_then(|it| it.spec.rollout.as_ref())
                    .is_some_and(|it| it.scale_down == member.is_outdated);
            if is_needed || (!has_begun && is_unwanted) {
                shortfall -= u32::from(is_needed);
                return false;
            }
            let origin = RolloutOrigin { scale_down: !member.is_outdated, ..origin.clone() };
            plan.actions
                .extend(record.is_none().then(|| create_record(node, leaver.disruption.clone(), origin)));
            true
        });
    }

    pub fn check_release(&self, leaver: &Leaver, timer: &mut Timer) -> Result<(), Hold> {
        let node = self.situation.view.node_of(&leaver.instance);
        let (node, record) = node.zip(self.record_of(leaver)).ok_or(Hold::Drain)?;
        // A change to a pod outdates no rollout.
        check_release(self.situation, node, record, timer).inspect_err(|_| timer.awaits_view = true)
    }

    fn note_call(
        &self,
        group: &Group,
        members: &[Member<'_>],
        goal: Goal,
        raise: u32,
        state: &mut GroupState,
        timer: &mut Timer,
    ) {
        let (from, note) = (group.desired, self.note(group));
        let is_free =
            |id: &InstanceId| members.iter().any(|member| member.id == *id && member.obstacle.is_none());
        let drained = state
            .leaving
            .iter()
            .find(|leaver| is_free(&leaver.instance) && self.check_release(leaver, timer).is_ok());
        // Without a decrement the group launches at once, so that waits for room unless there is never to be any.
        let may_terminate = state.surge > 0 || goal.surge == 0 || members.len() == group.instances.len();
        state.call = match drained.filter(|_| may_terminate) {
            _ if raise > 0 => Some(GroupCallNote { to: from + raise, ..note }),
            Some(leaver) => {
                let to = from - u32::from(state.surge > 0 && from > group.min);
                Some(GroupCallNote { instance: Some(leaver.instance.clone()), to, ..note })
            }
            None => None,
        };
    }
}

/// How many instances the group is about to terminate by itself.
fn excess(group: &Group, members: &[Member<'_>]) -> u32 {
    (members.len() as u32).saturating_sub(group.desired)
}

/// The old set and the new. davit picks the victims, so every unavailable one that it may take is as good as named.
fn count(group: &Group, members: &[Member<'_>]) -> [Set; 2] {
    let mut sets = [Set::default(); 2];
    for member in members.iter().filter(|member| !member.is_leaving) {
        let set = &mut sets[usize::from(!member.is_old())];
        set.live += 1;
        set.available += u32::from(member.is_available);
        set.named += u32::from(!member.is_available && member.obstacle.is_none());
    }
    let leaving = members.iter().filter(|member| member.is_leaving).count() as u32;
    let [old, new] = sets;
    let size = group.desired.saturating_sub(old.live + leaving).max(new.live);
    [
        Set { size: old.live, most: group.instances.len() as u32 - new.live, ..old },
        Set { size, most: size, ..new },
    ]
}
