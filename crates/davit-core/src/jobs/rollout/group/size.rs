//! The size that a group's owner wants, told apart from what davit has added and from what an autoscaler takes back.
//!
//! AWS stores one number for all three. A fall that only cancels davit's surge, or the replacement of a machine that
//! davit terminated, is no smaller size. Were it taken for one, each failed launch would cost a healthy node.

use jiff::{SignedDuration, Timestamp};

use super::model::{Group, InstanceState};
use crate::{
    jobs::rollout::model::{GroupCallNote, GroupState, TakenBack},
    kernel::{
        Timer,
        time::{after, seconds, whole_millis},
    },
};

/// Each time that capacity is taken back, davit waits three times as long before it asks again.
const FIRST_PAUSE: SignedDuration = seconds(5);
/// The pause grows no longer than this, so that the rollout goes on by itself once machines join again.
const PAUSE_MAX: SignedDuration = seconds(900);

/// The least time between two raises of a group that cluster-autoscaler sizes.
///
/// cluster-autoscaler reads its groups once a minute, and decides every 10 s. With a lower value it could write a size
/// from two raises ago, and the group would terminate undrained machines. A higher value only slows the rollout.
const AUTOSCALER_LAG: SignedDuration = seconds(75);

/// The desired capacity, if nobody has changed it since it was last accounted for.
fn expected(state: &GroupState) -> u32 {
    state.progress.replicas.saturating_add(state.surge).saturating_sub(state.taken_back.below_size)
}

/// Accounts for whatever anyone else has done to the desired capacity. `serving` counts the group's Ready nodes.
pub(super) fn follow(group: &Group, serving: u32, now: Timestamp, state: &mut GroupState) {
    let (desired, before) = (group.desired, expected(state));
    // This may be the first snapshot, so nothing has grown.
    if state.progress.replicas == 0 {
        state.surge = state.surge.min(desired);
        accept(desired, state);
        return;
    }
    let is_late_raise = |call: &GroupCallNote| call.is_raise() && call.to == desired;
    // AWS decrements again for an instance that is terminating already.
    let is_late_decrement = |call: &GroupCallNote| {
        let mut staying = group.instances.iter().filter(|it| it.state != InstanceState::Terminating);
        call.to < call.from
            && desired.saturating_add(1) == before
            && staying.all(|it| call.instance.as_ref() != Some(&it.id))
    };
    let is_own_fall = desired < before
        && state.unconfirmed_calls.iter().any(|call| is_late_raise(call) || is_late_decrement(call));
    match state.unconfirmed_calls.iter().position(is_late_raise) {
        Some(index) if desired > before => {
            state.unconfirmed_calls.remove(index);
            raise(desired - before, state);
        }
        _ if is_own_fall => keep_size(desired, state),
        _ if desired >= before => {
            let growth = restore(desired - before, state);
            state.progress.replicas = state.progress.replicas.saturating_add(growth);
            state.growth = state.growth.saturating_add(growth);
        }
        _ => shrink(before - desired, serving, now, state),
    }
    if state.progress.replicas > group.max {
        accept(desired, state);
    }
    let missing = state.progress.replicas.saturating_sub(serving);
    state.unreplaced = state.unreplaced.min(missing);
    state.growth = state.growth.min(missing.saturating_sub(state.unreplaced));
}

/// Accounts for a fall in the desired capacity that is not davit's doing.
fn shrink(fall: u32, serving: u32, now: Timestamp, state: &mut GroupState) {
    let desired = expected(state).saturating_sub(fall);
    // Growth that has not come up goes first, or an autoscaler that kept changing its mind would ratchet the size up.
    let cancelled = fall.min(state.growth).min(state.progress.replicas.saturating_sub(serving));
    state.growth -= cancelled;
    state.progress.replicas -= cancelled;
    let size = state.progress.replicas;
    if cancelled == fall {
        return;
    }
    if desired.saturating_add(state.unreplaced) >= size {
        keep_size(desired, state);
        state.taken_back.times = state.taken_back.times.saturating_add(1);
        state.taken_back.at = Some(whole_millis(now));
    } else {
        state.surge = 0;
        accept(desired, state);
    }
}

/// Takes a lower desired capacity for nobody's wish to have a smaller group.
fn keep_size(desired: u32, state: &mut GroupState) {
    state.surge = desired.saturating_sub(state.progress.replicas);
    state.taken_back.below_size = state.progress.replicas.saturating_sub(desired);
}

/// How far the group is below its size, if a call of davit's own may be why.
pub(super) fn taken_by_late_call(state: &GroupState) -> u32 {
    if state.unconfirmed_calls.is_empty() { 0 } else { state.taken_back.below_size }
}

/// Takes the desired capacity, less davit's surge, for what the owner wants.
pub(super) fn accept(desired: u32, state: &mut GroupState) {
    state.progress.replicas = desired.saturating_sub(state.surge);
    state.growth = 0;
    state.unreplaced = 0;
    state.taken_back = TakenBack::default();
}

/// A new spec is a person's word that the desired capacity is right, and that davit may try again at once.
pub(super) fn accept_what_was_taken(state: &mut GroupState) {
    let below_size = std::mem::take(&mut state.taken_back).below_size;
    state.progress.replicas = state.progress.replicas.saturating_sub(below_size);
    state.unreplaced = state.unreplaced.saturating_sub(below_size);
}

/// Returns what is left of `rise` once the group is back at its size.
fn restore(rise: u32, state: &mut GroupState) -> u32 {
    let restored = rise.min(state.taken_back.below_size);
    state.taken_back.below_size -= restored;
    rise - restored
}

/// Accounts for a raise of the desired capacity that davit has made.
pub(super) fn raise(rise: u32, state: &mut GroupState) {
    state.surge = state.surge.saturating_add(restore(rise, state));
}

/// Accounts for an instance that davit has terminated.
pub(super) fn terminate(state: &mut GroupState) {
    state.surge = state.surge.saturating_sub(1);
    state.unreplaced = state.unreplaced.saturating_add(1);
    state.taken_back.times = 0;
    state.taken_back.at = None;
}

/// How much of `wanted` davit may add now. cluster-autoscaler grows a group by writing the size that it last read, plus
/// one or more. That must never be below the real size, or the group would terminate machines that nobody has drained.
pub(super) fn safe_raise(wanted: u32, group: &Group, state: &GroupState, timer: &mut Timer) -> u32 {
    if !group.is_autoscaled || wanted == 0 {
        return wanted;
    }
    u32::from(state.raised_at.is_none_or(|at| timer.set(after(at, AUTOSCALER_LAG)).is_due()))
}

/// When davit may next raise the capacity, if that has been taken back.
pub(super) fn next_raise(state: &GroupState) -> Option<Timestamp> {
    let factor = 3_i32.saturating_pow(state.taken_back.times.saturating_sub(1));
    Some(after(state.taken_back.at?, FIRST_PAUSE.saturating_mul(factor).min(PAUSE_MAX)))
}
