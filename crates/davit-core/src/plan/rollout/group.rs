//! Rolls one Auto Scaling group. Its outdated instances are the planner's old set, and the rest its new one.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{
    Verdict, boot_news, create_record, drain_news, failure, is_serving,
    marks::{Mark, Marks},
    node_rollout::names,
    patch,
};
use crate::{
    action::{Action, GroupCall, Patched, RolloutAction, RolloutStep, Step},
    history::Attempt,
    model::{
        Group, GroupCallNote, GroupState, Instance, InstanceState, Leaver, Name, Node, NodeRollout, Phase,
        Record, RolloutOrigin, RolloutPhase,
    },
    plan::{Plan, Situation, rules::Rules},
    rollout::{self, Goal, Set},
    time::{after, seconds, whole_millis},
    view::GroupLook,
};

const IDLE_LOOK_INTERVAL: SignedDuration = seconds(60);
const BUSY_LOOK_INTERVAL: SignedDuration = seconds(5);
/// How long a look that is due to be repeated may still be decided on.
const LOOK_GRACE: SignedDuration = seconds(10);
/// Or a node could be outdated by the time that it had replaced another.
const MAX_AGE_MIN: SignedDuration = seconds(3600);

pub(super) struct Roller<'a> {
    pub situation: Situation<'a>,
    rollout: &'a NodeRollout,
    name: String,
    requester: Name,
}

/// An instance that counts towards the group's size.
struct Member<'a> {
    id: Name,
    node: Option<&'a Node>,
    is_available: bool,
    is_outdated: bool,
    is_leaving: bool,
    /// Why davit may not take it away, in words that follow its id.
    obstacle: Option<String>,
}

impl Member<'_> {
    /// One that davit must leave counts towards the size that stays, like a new one.
    fn is_old(&self) -> bool {
        self.is_outdated && self.obstacle.is_none()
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

    fn record_of(&self, leaver: &Leaver) -> Option<&'a Record> {
        self.situation.view.records().named(&leaver.disruption)
    }

    pub(crate) fn look_again(&self, state: &GroupState, is_thorough: bool) -> Action {
        self.call(GroupCall::Look { occasion: self.occasion(state), is_thorough })
    }

    fn occasion(&self, state: &GroupState) -> String {
        format!("{}/{}", self.rollout.generation, state.serial)
    }

    fn is_paused(&self) -> bool {
        self.rollout.spec.paused == Some(true) && names(self.rollout, &self.name)
    }

    /// Moves `state` on by one step. Returns the marks that its nodes should have, if that is known.
    pub fn plan(&self, state: &mut GroupState, plan: &mut Plan) -> Option<Marks<'a>> {
        let first_action = plan.actions.len();
        let look = self.situation.view.facts().group(&self.requester, self.situation.now);
        let group = look.as_ref().and_then(|look| look.group.as_ref());
        let members = group.map(|group| self.members(group, state, plan)).unwrap_or_default();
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
            (Some(look), Some(group)) => {
                state.progress.replicas = replicas(group, state);
                state.progress.updated =
                    members.iter().filter(|it| it.is_available && !it.is_outdated).count() as u32;
                let hazard = group.hazard.as_ref().map(|hazard| format!("It {hazard}."));
                match (state.call.is_some(), refusal.or(hazard)) {
                    (true, _) => {
                        self.follow_leavers(group, &members, state, plan);
                        self.settle_call(&look, group, state, plan)
                    }
                    (false, Some(why)) => {
                        self.follow_leavers(group, &members, state, plan);
                        self.set_rebalancing(
                            group,
                            state,
                            state.is_under_way() && state.suspended_rebalancing,
                            plan,
                        );
                        Some((RolloutPhase::Refused, why))
                    }
                    (false, None) if !self.set_rebalancing(group, state, is_busy, plan) => Some((
                        RolloutPhase::Rolling,
                        format!("{} AZRebalance.", if is_busy { "Suspending" } else { "Resuming" }),
                    )),
                    (false, None) => Some(self.advance(group, &members, state, plan)),
                }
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

    /// The look, if it can be decided on. It asks for another when that is due.
    fn fresh(
        &self,
        look: Option<Arc<GroupLook>>,
        state: &GroupState,
        is_busy: bool,
        plan: &mut Plan,
    ) -> Option<Arc<GroupLook>> {
        let calls = [RolloutStep::ChangeGroup, RolloutStep::SetRebalancing];
        let called_at = calls.into_iter().filter_map(|step| Some(self.last(step)?.at)).max();
        let look = look.filter(|look| {
            look.occasion == self.occasion(state)
                && Some(look.asked_at) >= called_at
                && (look.is_thorough || !is_busy)
        });
        let interval = if is_busy || state.is_held() { BUSY_LOOK_INTERVAL } else { IDLE_LOOK_INTERVAL };
        let due = look.as_ref().map_or(Timestamp::MIN, |look| after(look.asked_at, interval));
        if plan.has_reached(due, self.situation.now) {
            plan.actions.push(self.look_again(state, is_busy));
        }
        look.filter(|_| !plan.has_reached(after(due, LOOK_GRACE), self.situation.now))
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

    fn members(&self, group: &Group, state: &GroupState, plan: &mut Plan) -> Vec<Member<'a>> {
        let (Situation { view, settings, now, .. }, spec) = (self.situation, &self.rollout.spec);
        let cutoff = spec.after.filter(|time| plan.has_reached(*time, now));
        let max_age = spec.max_age.as_ref().and_then(|age| age.get());
        let is_named = names(self.rollout, &self.name);
        let member = |instance: &Instance| {
            let node = view.node_of(&instance.id);
            let is_aged = node.is_some_and(|node| {
                Some(node.meta.created) < cutoff
                    || max_age.is_some_and(|age| plan.has_reached(after(node.meta.created, age), now))
            });
            let is_leaving = state.leaving.iter().any(|leaver| leaver.instance == instance.id);
            let obstacle = match node {
                None => Some("has no Node in this cluster".into()),
                Some(node) if !settings.selects(node) => Some("is outside --node-selector".into()),
                Some(_) if instance.is_protected => Some("is protected from scale-in".into()),
                Some(node) if node.note.is_some() && !is_leaving => {
                    Some("is fenced for another cause".into())
                }
                Some(node) => {
                    Rules::of(self.situation, Some(node)).halt().map(|(_, what)| format!("waits for {what}"))
                }
            };
            Member {
                id: instance.id.clone(),
                node,
                is_available: instance.state == InstanceState::Serving && node.is_some_and(is_serving),
                is_outdated: is_named && (instance.has_drifted || is_aged),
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

    /// Returns whether AZRebalance is as the rollout needs it. What it was before is stored first.
    fn set_rebalancing(
        &self,
        group: &Group,
        state: &mut GroupState,
        is_suspended: bool,
        plan: &mut Plan,
    ) -> bool {
        if group.is_rebalancing_suspended == is_suspended {
            state.suspended_rebalancing &= is_suspended;
            return true;
        }
        // Someone has resumed it on purpose, or the state is an old one of a rollout that has ended.
        if is_suspended && state.is_under_way() {
            return true;
        }
        if !state.suspended_rebalancing {
            state.suspended_rebalancing = is_suspended;
            // Or another leader's older look would take the note for a stale one.
            state.serial += i64::from(is_suspended);
            return !is_suspended;
        }
        let (call, last) =
            (self.call(GroupCall::SetRebalancing { is_suspended }), self.last(RolloutStep::SetRebalancing));
        if last.is_none_or(|last| plan.has_reached(after(last.at, BUSY_LOOK_INTERVAL), self.situation.now)) {
            plan.actions.push(call);
        }
        false
    }

    fn goal(&self, group: &Group, state: &GroupState) -> Option<Goal> {
        let (spec, replicas) = (&self.rollout.spec, replicas(group, state));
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
        if state.leaving.len() == before && !self.is_paused() {
            let orders = rollout::plan(goal, &sets, 1);
            raise = orders[1].size.saturating_sub(sets[1].size).min(group.max.saturating_sub(group.desired));
            for (index, (set, order)) in sets.iter().zip(orders).enumerate() {
                let is_eligible =
                    |it: &&Member<'_>| !it.is_leaving && it.obstacle.is_none() && it.is_old() == (index == 0);
                let mut victims: Vec<_> = members.iter().filter(is_eligible).collect();
                // The oldest of the outdated go first, and of the rest the newest, which hold the least.
                let age = |node: &Node| node.meta.created.as_second() * if index == 0 { 1 } else { -1 };
                victims.sort_by_key(|it| (it.is_available, it.node.map(age)));
                // Machines that were never launched cannot be taken away, and none goes in their place.
                let count = set.live.saturating_sub(order.size) as usize;
                state
                    .leaving
                    .extend(victims.into_iter().take(count).filter_map(|victim| self.leaver(victim)));
            }
            // Or another leader's look from before a leaver was launched would take it for terminated.
            state.serial += i64::from(state.leaving.len() > before);
        }
        self.note_call(group, members, goal, raise, state);
        self.news(group, members, goal, sets[1], state, plan)
    }

    fn leaver(&self, member: &Member<'_>) -> Option<Leaver> {
        let occasion = format!("{}/{}/{}", self.requester, self.rollout.meta.version, member.id);
        Some(Leaver {
            instance: member.id.clone(),
            disruption: member.node?.record_name("rollout", &occasion),
        })
    }

    /// Gives each its record, and drops those that are gone. One whose drain has yet to begin stays after all, if
    /// the floor now needs it.
    fn follow_leavers(&self, group: &Group, members: &[Member<'a>], state: &mut GroupState, plan: &mut Plan) {
        let staying =
            members.iter().filter(|member| member.is_available && !member.is_leaving).count() as u32;
        let mut shortfall = self.goal(group, state).map_or(u32::MAX, Goal::floor).saturating_sub(staying);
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
            let Some(node) = member.node else { return false };
            let has_begun = record.is_some_and(|record| record.has_started() || record.has_ended());
            let is_needed = member.is_available && shortfall > 0;
            let is_unwanted = self.is_paused()
                || group.hazard.is_some()
                || member.obstacle.is_some()
                || (!member.is_outdated && state.surge == 0)
                || record
                    .and_then(|it| it.spec.rollout.as_ref())
                    .is_some_and(|it| it.scale_down == member.is_outdated);
            if !has_begun && (is_needed || is_unwanted) {
                shortfall -= u32::from(is_needed);
                return false;
            }
            let origin = RolloutOrigin { scale_down: !member.is_outdated, ..origin.clone() };
            plan.actions
                .extend(record.is_none().then(|| create_record(node, leaver.disruption.clone(), origin)));
            true
        });
    }

    pub fn is_drained(&self, leaver: &Leaver) -> bool {
        self.situation.view.node_of(&leaver.instance).is_some_and(|node| node.fence().is_some())
            && self
                .record_of(leaver)
                .is_some_and(|it| it.status.phase == Some(Phase::Drained) && !it.spec.cancelled)
    }

    fn note_call(
        &self,
        group: &Group,
        members: &[Member<'_>],
        goal: Goal,
        raise: u32,
        state: &mut GroupState,
    ) {
        let (from, at) = (group.desired, whole_millis(self.situation.now));
        let is_free = |id: &Name| members.iter().any(|member| member.id == *id && member.obstacle.is_none());
        let drained =
            state.leaving.iter().find(|leaver| self.is_drained(leaver) && is_free(&leaver.instance));
        // Without a decrement the group launches at once, so that waits for room unless there is never to be any.
        let may_terminate = state.surge > 0 || goal.surge == 0 || members.len() == group.instances.len();
        state.call = match drained.filter(|_| may_terminate) {
            _ if raise > 0 => Some(GroupCallNote { instance: None, from, to: from + raise, at }),
            Some(leaver) => {
                let to = from - u32::from(state.surge > 0 && from > group.min);
                Some(GroupCallNote { instance: Some(leaver.instance.clone()), from, to, at })
            }
            None => None,
        };
        state.serial += i64::from(state.call.is_some());
    }

    fn news(
        &self,
        group: &Group,
        members: &[Member<'_>],
        goal: Goal,
        new: Set,
        state: &GroupState,
        plan: &mut Plan,
    ) -> Verdict {
        let records = || state.leaving.iter().filter_map(|leaver| self.record_of(leaver));
        let blocked = |message: String| (RolloutPhase::Blocked, message);
        let stuck = members
            .iter()
            .filter(|it| it.is_outdated || it.is_leaving)
            .find_map(|it| Some((it, it.obstacle.as_ref()?)));
        let is_busy = state.is_under_way() || members.iter().any(Member::is_old);
        let is_present = |leaver: &&Leaver| members.iter().any(|member| member.id == leaver.instance);
        let ended = state
            .leaving
            .iter()
            .filter(is_present)
            .filter_map(|it| self.record_of(it))
            .find(|it| it.has_ended());
        if let Some(record) = ended {
            blocked(format!(
                "NodeDisruption {} has ended with its machine still there. Delete it to go on.",
                record.meta.key
            ))
        } else if let Some(news) = drain_news(records()) {
            news
        } else if let Some((member, obstacle)) =
            stuck.filter(|(it, _)| it.is_leaving || !members.iter().any(Member::is_old))
        {
            blocked(format!("{} is outdated, but {obstacle}.", member.id))
        } else if !is_busy && state.suspended_rebalancing {
            (RolloutPhase::Rolling, "Resuming AZRebalance.".into())
        } else if !is_busy {
            (RolloutPhase::UpToDate, "Every machine is up to date.".into())
        } else if state.call.is_some() || !state.leaving.is_empty() {
            (RolloutPhase::Rolling, "Replacing machines.".into())
        } else if self.is_paused() {
            (RolloutPhase::Paused, "The NodeRollout has spec.paused.".into())
        } else if let Some(error) = group.launch_failure.as_ref().filter(|_| new.live < new.size) {
            blocked(format!("Halted: it cannot launch. {error}"))
        } else if new.available < new.size {
            boot_news(self.situation, new.size - new.available, state.resized_at, plan)
        } else if goal.surge == 0 && goal.unavailable == 0 {
            blocked("It is at its MaxSize. Raise that, or set maxUnavailable.".into())
        } else {
            (RolloutPhase::Rolling, "Waiting for room within maxSurge and maxUnavailable.".into())
        }
    }
}

/// Whatever anyone else does to the desired capacity is a change to this.
fn replicas(group: &Group, state: &GroupState) -> u32 {
    state.call.as_ref().map_or(group.desired, |call| call.from).saturating_sub(state.surge)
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
