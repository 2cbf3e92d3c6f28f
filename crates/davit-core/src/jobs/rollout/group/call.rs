//! A call that changes a group is noted, sent once by whoever noted it, and then settled by what the group shows.
//!
//! AWS has no compare-and-set, and would decrement again for a repeat. The note stands in for one: while it is open
//! no replica can finish the rollout, so no call outlasts the clean-up.

use jiff::{SignedDuration, Timestamp};

use super::{
    Roller,
    model::{Group, GroupSnapshot, InstanceState},
    size,
};
use crate::{
    jobs::{
        Plan,
        rollout::{
            action::GroupCall,
            model::{GroupCallNote, GroupState, RolloutPhase},
            node_rollout::call_id,
            verdict::Verdict,
        },
    },
    kernel::{
        Attempt, InstanceId, Patched, RolloutStep, Step,
        time::{after, seconds, whole_millis},
    },
};

/// A call is sent within this time of its note, or not at all. [`SETTLE_TIME`] must rise with it.
const SEND_TIME: SignedDuration = seconds(10);
/// A call is sent only on a snapshot that is no older than this.
///
/// One race remains: an outside resize between that snapshot and SetDesiredCapacity is overwritten, and a higher value
/// widens it. With a lower one, a slow answer from AWS would never be fresh enough. A rise to exactly the number that an
/// unanswered call asked for is taken for that call.
const SNAPSHOT_FRESH: SignedDuration = seconds(2);
/// This long after its note, a call that was sent has taken effect or never will, and the step is planned afresh.
///
/// The time must cover [`SEND_TIME`] and the longest call, or a terminate could be repeated and decrement twice. A
/// higher value stalls the rollout for longer after a lost call.
const SETTLE_TIME: SignedDuration = seconds(45);
/// A frozen replica may send its call on waking. For this long after its note, such a call is still undone.
///
/// The group may pick a victim in the seconds before a second decrement is undone. With a lower value a late call would
/// be taken for the owner's resize, and with a higher one a deleted NodeRollout would wait longer to go.
const LATE_TIME: SignedDuration = seconds(300);

impl Roller<'_> {
    /// A note, made now, of a call that leaves the group's desired capacity as it is.
    pub(super) fn note(&self, group: &Group) -> GroupCallNote {
        let (from, at) = (group.desired, whole_millis(self.situation.now));
        GroupCallNote { from, to: from, at, ..GroupCallNote::default() }
    }

    /// When this replica's last call that changes the group ended. A clock that was set back makes that unknown.
    pub(super) fn called_at(&self) -> Option<Timestamp> {
        let steps = [RolloutStep::ChangeGroup, RolloutStep::SetRebalancing].into_iter();
        steps.filter_map(|step| Some(self.last(step)?.at)).filter(|at| *at <= self.situation.now).max()
    }

    /// Returns whether AZRebalance is as the rollout needs it. If it is not, this notes the call.
    pub(super) fn set_rebalancing(&self, group: &Group, state: &mut GroupState, is_suspended: bool) -> bool {
        let may_be_late = state.unconfirmed_calls.iter().any(|call| call.suspends_rebalancing == Some(true));
        state.suspended_rebalancing |= may_be_late && group.is_rebalancing_suspended;
        if group.is_rebalancing_suspended == is_suspended {
            state.suspended_rebalancing &= is_suspended;
            return true;
        }
        // Someone else has resumed it in mid-rollout, or had suspended it before.
        let is_anothers_choice =
            if is_suspended { state.is_under_way() } else { !state.suspended_rebalancing };
        if is_anothers_choice {
            return true;
        }
        state.suspended_rebalancing = true;
        state.call = Some(GroupCallNote { suspends_rebalancing: Some(is_suspended), ..self.note(group) });
        false
    }

    /// Stops watching for the unconfirmed calls that are older than [`LATE_TIME`].
    pub(super) fn forget_late_calls(&self, snapshot: &GroupSnapshot, state: &mut GroupState) {
        state.unconfirmed_calls.retain(|call| snapshot.asked_at < after(call.at, LATE_TIME));
    }

    /// Sends the open call, or closes it by what the snapshot shows. Returns a verdict only if the call has failed.
    pub(super) fn settle_call(
        &self,
        snapshot: &GroupSnapshot,
        group: &Group,
        state: &mut GroupState,
        plan: &mut Plan,
    ) -> Option<Verdict> {
        let (note, now) = (state.call.clone()?, self.situation.now);
        let is_about_size = note.suspends_rebalancing.is_none();
        let step = if is_about_size { RolloutStep::ChangeGroup } else { RolloutStep::SetRebalancing };
        let is_own = self.has_noted(state);
        let attempt = self.last(step).filter(|attempt| is_own && attempt.at >= note.at);
        let was_refused = attempt.is_some_and(|attempt| attempt.outcome.refusal().is_some());
        let is_overdue = snapshot.asked_at >= after(note.at, SETTLE_TIME);
        let is_unsent = attempt.is_none() && is_own;
        let is_present = |id: &InstanceId| {
            group.instances.iter().any(|it| it.id == *id && it.state != InstanceState::Terminating)
        };
        let has_landed = match &note.instance {
            // The snapshot and the call share a lock, so none that is in this snapshot has been sent.
            _ if is_unsent => false,
            _ if let Some(is_suspended) = note.suspends_rebalancing => {
                group.is_rebalancing_suspended == is_suspended
            }
            // A raise that AWS took, and that never shows, was taken back before the next snapshot.
            None if attempt.is_some_and(Attempt::was_applied) => group.desired != note.from || is_overdue,
            None => group.desired == note.to && !was_refused,
            // A doubt is settled so that the group ends too large, and not too small.
            Some(id) => {
                let has_moved = note.to == note.from || (group.desired != note.from && !was_refused);
                !is_present(id) && (has_moved || attempt.is_some_and(Attempt::was_applied))
            }
        };
        if has_landed {
            match note.instance {
                None => size::raise(note.to.saturating_sub(note.from), state),
                Some(_) => size::terminate(state),
            }
            if note.to != note.from {
                state.raised_at = (group.is_autoscaled && note.is_raise()).then(|| whole_millis(now));
            }
            state.resized_at = Some(note.at);
        } else if is_overdue {
            // Only the sender can know that the call has left. A late resume leaves nothing to undo.
            if !is_own && note.suspends_rebalancing != Some(false) {
                state.unconfirmed_calls.push(note);
            }
        } else {
            let is_wanted = note.instance.as_ref().is_none_or(|id| {
                is_present(id)
                    && state
                        .leaving
                        .iter()
                        .any(|it| it.instance == *id && self.check_release(it, &mut plan.timer).is_ok())
            });
            if is_unsent
                && (group.desired == note.from || !is_about_size)
                && is_wanted
                && plan.timer.set(after(note.at, SEND_TIME)).is_pending()
            {
                let is_fresh = plan.timer.set(after(snapshot.asked_at, SNAPSHOT_FRESH)).is_pending();
                let action =
                    if is_fresh { self.call(call_of(&note)) } else { self.describe_again(state, true) };
                plan.actions.retain(|planned| planned.key() != action.key());
                plan.actions.push(action);
            }
            let error = attempt?.outcome.error()?;
            let phase = if attempt?.was_rejected() { RolloutPhase::Blocked } else { RolloutPhase::Rolling };
            return Some((phase, format!("Could not {}: {error}", self.call(call_of(&note)))));
        }
        state.call = None;
        None
    }

    /// Only the leader whose write made the note knows that nobody has sent the call.
    fn has_noted(&self, state: &GroupState) -> bool {
        let (step, id) = (Step::Rollout(RolloutStep::Patch(Patched::RolloutStatus)), call_id(state));
        let mut attempts = self.situation.history.iter();
        attempts.any(|(key, attempt)| key.step == step && key.object.contains(&id) && attempt.was_applied())
    }
}

fn call_of(note: &GroupCallNote) -> GroupCall {
    match note.instance.clone() {
        Some(instance) => GroupCall::Terminate { instance, decrements: note.to < note.from },
        None if let Some(is_suspended) = note.suspends_rebalancing => {
            GroupCall::SetRebalancing { is_suspended }
        }
        None => GroupCall::Resize(note.to),
    }
}
