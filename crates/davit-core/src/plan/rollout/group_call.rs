//! A call that changes a group's size is noted, sent once, and then settled by what the group shows.
//!
//! AWS has no compare-and-set, and would decrement again for a repeat.

use jiff::SignedDuration;

use super::{Verdict, group::Roller, node_rollout::call_id};
use crate::{
    action::{GroupCall, Patched, RolloutStep, Step},
    history::Attempt,
    model::{Group, GroupCallNote, GroupState, InstanceState, Name, RolloutPhase},
    plan::Plan,
    time::{after, seconds},
    view::GroupLook,
};

/// A call is sent within this time of its note, or not at all.
const SEND_TIME: SignedDuration = seconds(10);
/// The look that comes before it is no older than this.
const LOOK_FRESH: SignedDuration = seconds(2);
/// By then a call that was sent has taken effect, or never will.
const SETTLE_TIME: SignedDuration = seconds(45);

impl Roller<'_> {
    /// Returns a verdict only if the call has failed.
    pub(crate) fn settle_call(
        &self,
        look: &GroupLook,
        group: &Group,
        state: &mut GroupState,
        plan: &mut Plan,
    ) -> Option<Verdict> {
        let (note, now) = (state.call.clone()?, self.situation.now);
        let attempt = self.last(RolloutStep::ChangeGroup).filter(|attempt| attempt.at >= note.at);
        let is_unsent = attempt.is_none() && self.has_noted(state);
        let is_present = |id: &Name| {
            group.instances.iter().any(|it| it.id == *id && it.state != InstanceState::Terminating)
        };
        let has_landed = match &note.instance {
            // The look and the call share a lock, so none that is in this look has been sent.
            _ if is_unsent => false,
            None => {
                group.desired == note.to
                    || (group.desired != note.from && attempt.is_some_and(Attempt::was_applied))
            }
            // A doubt is settled so that the group ends too large, and not too small.
            Some(id) => {
                let was_refused = attempt.is_some_and(|attempt| attempt.outcome.refusal().is_some());
                let has_moved = note.to == note.from || (group.desired != note.from && !was_refused);
                !is_present(id) && (has_moved || attempt.is_some_and(Attempt::was_applied))
            }
        };
        if has_landed {
            state.surge = match note.instance {
                None => state.surge.saturating_add(note.to.saturating_sub(note.from)),
                Some(_) => state.surge.saturating_sub(1),
            };
            state.resized_at = Some(note.at);
        } else if look.asked_at < after(note.at, SETTLE_TIME) {
            let is_wanted = |id| {
                is_present(id) && state.leaving.iter().any(|it| it.instance == *id && self.is_drained(it))
            };
            if is_unsent
                && group.desired == note.from
                && note.instance.as_ref().is_none_or(is_wanted)
                && !plan.has_reached(after(note.at, SEND_TIME), now)
            {
                let is_fresh = !plan.has_reached(after(look.asked_at, LOOK_FRESH), now);
                let action = if is_fresh { self.call(call_of(&note)) } else { self.look_again(state, true) };
                plan.actions.retain(|planned| planned.key() != action.key());
                plan.actions.push(action);
            }
            let error = attempt?.outcome.error()?;
            let phase = if attempt?.was_rejected() { RolloutPhase::Blocked } else { RolloutPhase::Rolling };
            return Some((phase, format!("Could not {}: {error}", self.call(call_of(&note)))));
        }
        (state.call, state.serial) = (None, state.serial + 1);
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
        None => GroupCall::Resize(note.to),
    }
}
