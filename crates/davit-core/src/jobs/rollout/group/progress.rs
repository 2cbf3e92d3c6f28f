//! What a group's rollout waits for, and whether that needs a person.

use super::{Member, Roller, model::Group, size};
use crate::{
    jobs::rollout::{
        model::{GroupState, Leaver, RolloutPhase},
        planner::{Goal, Set},
        verdict::{BOOT_TIME, Verdict, boot_verdict, drain_verdict},
    },
    kernel::{
        Timer,
        time::{after, whole_seconds},
    },
};

/// The rollout is Blocked once capacity is taken back this often. One time may be a person who resized at a bad moment.
const TAKEN_BACK_TIMES_TO_BLOCK: u32 = 2;

impl Roller<'_> {
    /// The group's phase and message. `new` has the counts of the instances that stay.
    pub(super) fn verdict(
        &self,
        group: &Group,
        members: &[Member<'_>],
        goal: Goal,
        new: Set,
        state: &GroupState,
        timer: &mut Timer,
    ) -> Verdict {
        let is_present = |leaver: &&Leaver| members.iter().any(|member| member.id == leaver.instance);
        let records = || state.leaving.iter().filter(is_present).filter_map(|leaver| self.record_of(leaver));
        let blocked = |message: String| (RolloutPhase::Blocked, message);
        let stuck = members
            .iter()
            .filter(|it| it.is_outdated || it.is_leaving)
            .find_map(|it| Some((it, it.obstacle.as_ref()?)));
        let has_work = members.iter().any(Member::is_old);
        if let Some(record) = records().find(|record| record.has_ended()) {
            blocked(format!(
                "NodeDisruption {} has ended with its machine still there. Delete it to go on.",
                record.meta.key
            ))
        } else if let Some(verdict) = drain_verdict(self.situation, records(), timer) {
            verdict
        } else if let Some((member, obstacle)) = stuck.filter(|(it, _)| it.is_leaving || !has_work) {
            blocked(format!("{} is outdated, but {obstacle}.", member.id))
        } else if !has_work && !state.is_under_way() {
            if state.suspended_rebalancing {
                (RolloutPhase::Rolling, "Resuming AZRebalance.".into())
            } else {
                (RolloutPhase::UpToDate, "Every machine is up to date.".into())
            }
        } else if self.is_paused() && state.call.is_none() && state.leaving.is_empty() {
            (RolloutPhase::Paused, "The NodeRollout has spec.paused.".into())
        } else if state.leaving.is_empty()
            && let Some(verdict) = taken_back_verdict(state)
        {
            verdict
        } else if state.call.is_some() || !state.leaving.is_empty() {
            (RolloutPhase::Rolling, "Replacing machines.".into())
        } else {
            let (phase, mut message) = self.capacity_verdict(group, members, goal, new, state, timer);
            if phase == RolloutPhase::Blocked && !has_work && state.surge > 0 {
                message += &format!(" To end the rollout, lower the desired capacity by {}.", state.surge);
            }
            (phase, message)
        }
    }

    /// Adds what only a person can put right, though the rollout goes on as far as its budgets allow.
    pub(super) fn with_warnings(&self, group: &Group, (phase, message): Verdict) -> Verdict {
        let message = match &group.caveat {
            Some(caveat) => format!("{message} {caveat}"),
            None => message,
        };
        match group.retained.iter().find(|id| self.situation.view.node_of(id).is_some()) {
            Some(id) => (
                RolloutPhase::Blocked,
                format!("{id} is Terminating:Retained, and stays until you terminate it. {message}"),
            ),
            None => (phase, message),
        }
    }

    /// The verdict for a time when no machine is leaving, and none can.
    fn capacity_verdict(
        &self,
        group: &Group,
        members: &[Member<'_>],
        goal: Goal,
        new: Set,
        state: &GroupState,
        timer: &mut Timer,
    ) -> Verdict {
        let is_overdue = state.resized_at.is_some_and(|at| timer.set(after(at, BOOT_TIME)).is_due());
        let phase = if is_overdue { RolloutPhase::Blocked } else { RolloutPhase::Rolling };
        if let Some(what) = self.waiting_for(group, members, timer) {
            (phase, format!("Waiting for {what}."))
        } else if new.live < new.size
            && let Some(error) = &group.launch_failure
        {
            (RolloutPhase::Blocked, format!("Halted: it cannot launch. {error}"))
        } else if new.available < new.size {
            boot_verdict(new.size - new.available, state.resized_at, timer)
        } else if goal.surge == 0 && goal.unavailable == 0 {
            (RolloutPhase::Blocked, "It is at its MaxSize. Raise that, or set maxUnavailable.".into())
        } else {
            (phase, "Waiting for room within maxSurge and maxUnavailable.".into())
        }
    }
}

/// Says that someone has taken capacity back, unless that was once and davit is asking again already.
fn taken_back_verdict(state: &GroupState) -> Option<Verdict> {
    let (taken, next) = (&state.taken_back, whole_seconds(size::next_raise(state)?));
    let is_asking = state.call.is_some() || (state.surge > 0 && taken.below_size == 0);
    let (phase, who) = match taken.times {
        times @ TAKEN_BACK_TIMES_TO_BLOCK.. => {
            (RolloutPhase::Blocked, format!("Halted: {times} times, someone"))
        }
        _ if is_asking => return None,
        _ => (RolloutPhase::Rolling, "Someone".into()),
    };
    let mut message = format!(
        "{who} has taken back capacity that davit asked for, as an autoscaler does when machines never join."
    );
    if !is_asking {
        message += &format!(" davit asks again from {next}.");
    }
    if taken.below_size > 0 {
        message += " If the group is meant to be smaller, change the NodeRollout's spec in any way.";
    }
    Some((phase, message))
}
