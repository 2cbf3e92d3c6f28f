//! One step of a group's rollout: how far to raise the capacity, which instances leave, and which call comes next.

use serde_json::json;

use super::{
    Roller,
    members::{Member, count, excess},
    model::Group,
    size,
    victims::in_order,
    zones::Zones,
};
use crate::{
    cluster::Node,
    disruption::{Hold, RolloutOrigin},
    jobs::{
        Plan,
        rollout::{
            action::patch,
            brake::Signal,
            check_release, create_record,
            model::{GroupCallNote, GroupState, Leaver, RolloutPhase},
            planner::{Goal, plan_sizes},
            verdict::Verdict,
        },
    },
    kernel::{InstanceId, Patched, Timer, time::whole_millis},
};

impl<'a> Roller<'a> {
    /// The group's size and limits. `None` if a limit cannot be read.
    ///
    /// davit never raises MaxSize, so the surge is capped there. The group then rolls within maxUnavailable, or is Blocked.
    fn goal(&self, group: &Group, state: &GroupState) -> Option<Goal> {
        let (spec, replicas) = (&self.rollout.spec, state.progress.replicas);
        let goal = Goal::rolling(replicas, spec.max_surge.as_ref(), spec.max_unavailable.as_ref())?;
        Some(Goal { surge: goal.surge.min(group.max.saturating_sub(replicas)), ..goal })
    }

    /// Asks the planner what may start, chooses the instances that leave, and notes the next call.
    pub(super) fn advance(
        &self,
        group: &Group,
        members: &[Member<'a>],
        signal: &Signal,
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
        self.follow_leavers(group, members, signal, state, plan);
        let mut raise = 0;
        let is_held_up = self.is_paused()
            || signal.hold.is_some()
            || self.waiting_for(group, members, &mut plan.timer).is_some();
        if state.leaving.len() == before && !is_held_up {
            let orders = plan_sizes(signal.narrow(goal), &sets, 1);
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
                // Machines that were never launched cannot be taken away, and none goes in their place.
                let count =
                    (set.live.saturating_sub(order.size) as usize).min(signal.room(state.leaving.len()));
                let victims = self.choose(&mut zones, in_order(members, index == 0), &state.deferred, count);
                state.leaving.extend(victims.into_iter().filter_map(|victim| self.leaver(victim)));
            }
        }
        // What a late call took is put back at once, as the group is about to terminate machines that nobody has drained.
        if excess(group, members) > 0 {
            raise = size::taken_by_late_call(state).min(group.max.saturating_sub(group.desired));
        }
        self.note_call(group, members, goal, raise, state, &mut plan.timer);
        if signal.keeps_drained {
            state.call.take_if(|call| call.instance.is_some());
        }
        let verdict = self.verdict(group, members, goal, sets[1], state, &mut plan.timer);
        let hold = signal.hold.clone().filter(|_| verdict.0 != RolloutPhase::Paused);
        let hold = hold.filter(|_| signal.keeps_drained || state.leaving.is_empty());
        self.with_warnings(group, hold.unwrap_or(verdict))
    }

    /// Why nothing new may start, in words that follow "Waiting for".
    pub(super) fn waiting_for(
        &self,
        group: &Group,
        members: &[Member<'_>],
        timer: &mut Timer,
    ) -> Option<String> {
        let situation = self.situation;
        if situation.shared().heeds_policies()
            && let Err(unknown) = timer.require_current(situation.view.policies())
        {
            return Some(unknown.to_string());
        }
        // The group picks its own victims, and they may be healthy.
        (excess(group, members) > 0).then(|| "the group to scale in to its desired capacity".into())
    }

    fn leaver(&self, member: &Member<'_>) -> Option<Leaver> {
        let dedup_key = format!("{}/{}/{}", self.requester, self.rollout.meta.version, member.id);
        Some(Leaver {
            instance: member.id.clone(),
            disruption: member.node?.record_name("rollout", &dedup_key),
        })
    }

    /// Gives each leaving instance its record, and drops those that are gone.
    ///
    /// An instance stays after all if the floor now needs it, and its drain has yet to begin or the capacity that made
    /// room for it was taken back. It also stays for now if it lacks room or its drain is stuck, and another could go.
    pub(super) fn follow_leavers(
        &self,
        group: &Group,
        members: &[Member<'a>],
        signal: &Signal,
        state: &mut GroupState,
        plan: &mut Plan,
    ) {
        let staying =
            members.iter().filter(|member| member.is_available && !member.is_leaving).count() as u32;
        let floor = self.goal(group, state).map_or(u32::MAX, Goal::floor);
        let mut shortfall = floor.saturating_add(excess(group, members)).saturating_sub(staying);
        // A call that is on its way cannot be called back.
        let has_lost_room = state.taken_back.times > 0 && state.call.is_none() && staying < floor;
        let is_quiet = state.call.is_none() && !self.is_paused();
        state.deferred.retain(|id| members.iter().any(|member| member.id == *id && member.is_outdated));
        let version = Some(self.rollout.meta.version.to_string());
        let origin =
            RolloutOrigin { name: self.rollout.meta.key.to_string(), version, ..RolloutOrigin::default() };
        state.leaving.retain(|leaver| {
            let record = self.record_of(leaver);
            let Some(member) = members.iter().find(|member| member.id == leaver.instance) else {
                // The instance has gone. Noting that on its record keeps the node fenced until the Node is gone too.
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
            // A suspect would take no pod if it were given back, and would be chosen again at once.
            let could_serve = member.is_ready() && !node.is_suspect();
            let is_needed =
                shortfall > 0 && if has_begun { has_lost_room && could_serve } else { member.is_available };
            let is_unwanted = self.is_paused()
                || signal.hold.is_some()
                || group.hazard.is_some()
                || member.obstacle.is_some()
                || (!member.is_outdated && state.surge == 0)
                || record
                    .and_then(|it| it.spec.rollout.as_ref())
                    .is_some_and(|it| it.scale_down == member.is_outdated);
            let has_another = || self.has_another(Zones::of(group, members), members, &state.deferred);
            let gives_way = is_quiet && self.is_stuck(member, &mut plan.timer) && has_another();
            let yields = record.is_some_and(|record| self.waits_for_room(member, record)) && has_another();
            if gives_way && !state.deferred.contains(&member.id) {
                state.deferred.push(member.id.clone());
            }
            // The old machine is the good one, and the pods that fail on the new may need it back.
            let is_called_off = signal.is_halted && member.is_outdated && member.is_ready();
            if is_needed || gives_way || is_called_off || (!has_begun && (is_unwanted || yields)) {
                shortfall -= u32::from(is_needed);
                return false;
            }
            if record.is_none() {
                let origin = RolloutOrigin { scale_down: !member.is_outdated, ..origin.clone() };
                plan.actions.push(create_record(node, leaver.disruption.clone(), origin));
            }
            true
        });
    }

    /// Whether the instance is drained, and may be terminated.
    pub(super) fn check_release(&self, leaver: &Leaver, timer: &mut Timer) -> Result<(), Hold> {
        let node = self.situation.view.node_of(&leaver.instance);
        let (node, record) = node.zip(self.record_of(leaver)).ok_or(Hold::Drain)?;
        // A change to a pod outdates no rollout, so a node that is still held is checked at each heartbeat.
        check_release(self.situation, node, record, timer).inspect_err(|_| timer.awaits_view = true)
    }

    /// Notes the next call in `state`: a raise if one is wanted, or else the termination of a drained instance.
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
        state.call = if raise > 0 {
            Some(GroupCallNote { to: from + raise, ..note })
        } else if may_terminate && let Some(leaver) = drained {
            // davit lowers the capacity only by terminating a drained instance with a decrement. Any other way would
            // let the group pick the victim.
            let to = from - u32::from(state.surge > 0 && from > group.min);
            Some(GroupCallNote { instance: Some(leaver.instance.clone()), to, ..note })
        } else {
            None
        };
    }
}
