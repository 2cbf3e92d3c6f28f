//! One NodeRollout: its finalizer, its status, and what it has left behind.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{
    Situation,
    action::{RolloutAction, patch},
    group::Roller,
    in_place::{InPlaceSpec, InPlaceState, Maintainer, collect_receipts},
    marks::{Marks, set_marks},
    model::{GroupState, NodeRollout, Progress, RolloutPhase, RolloutStatus},
    planner::sum,
    verdict::require,
};
use crate::{
    disruption::{DisruptionAction, Revision, is_withdrawn},
    jobs::{Action, Plan, View},
    kernel::{
        Key, Name, Patched, RolloutStep, Step,
        time::{after, is_future, seconds, whole_millis},
    },
};

const FINALIZER: &str = "davit.dev/rollout";
/// Two replicas may see things differently, and must not overwrite each other's progress as fast as they can.
const PROGRESS_INTERVAL: SignedDuration = seconds(1);

/// Plans the NodeRollout of this key, or cleans up after one that has gone.
pub(super) fn plan_node_rollout(situation: Situation<'_>, key: &Key, plan: &mut Plan) {
    let view = situation.view;
    if !plan.timer.require_recent(&[view.nodes().current_as_of(), view.records().current_as_of()]) {
        return;
    }
    let rollout = view.rollouts().last_seen().get(key);
    if let Err(missing) = require(situation, view.rollouts(), &mut plan.timer) {
        let Some((rollout, (phase, message))) = rollout.zip(missing.verdict()) else { return };
        let phase = if rollout.status.halt().is_some() { RolloutPhase::Halted } else { phase };
        let progress = Progress { phase, message, ..rollout.status.progress.clone() };
        plan.summary.rollout = Some(phase);
        set_status(situation, rollout, RolloutStatus { progress, ..rollout.status.clone() }, plan);
        return;
    }
    // Whether a record is withdrawn can change with no more than a heartbeat of the watch.
    plan.timer.awaits_view |= view.records_made_by(key).any(|record| !record.has_ended());
    let withdrawn = view.records_made_by(key).filter(|record| is_withdrawn(view, record));
    for record in withdrawn {
        // A record that took pods is kept for what it says of their apps.
        let (meta, requester) = (record.meta.clone(), record.meta.uid.clone().into());
        if !view.has_impact(record) {
            plan.actions.push(Action::Disruption(DisruptionAction::DeleteRecord { record: meta }));
        } else if !record.spec.cancelled {
            let cancel =
                DisruptionAction::ReviseRecord { requester, record: meta, revision: Revision::Cancel };
            plan.actions.push(cancel.into());
        }
    }
    let Some(rollout) = rollout else {
        set_marks(situation, key, &Marks::new(), plan);
        collect_receipts(situation, key, None, plan);
        return;
    };
    let status = match &rollout.spec.in_place {
        Some(spec) => plan_in_place(situation, rollout, spec, plan),
        None => plan_groups(situation, rollout, plan),
    };
    let status = RolloutStatus { observed_generation: rollout.generation, ..status };
    plan.summary.rollout = Some(status.progress.phase);
    plan.keeps_history = true;
    // The finalizer is set before anything is held, and lifted after the last of that is given back.
    let must_stay = !rollout.is_deleting || rollout.status.is_held();
    // The API server takes no new finalizer on an object that is being deleted.
    let finalizer = if must_stay && rollout.is_deleting { None } else { set_finalizer(rollout, must_stay) };
    match finalizer {
        Some(action) => plan.actions.push(action),
        None => set_status(situation, rollout, status, plan),
    }
}

fn plan_in_place(
    situation: Situation<'_>,
    rollout: &NodeRollout,
    spec: &InPlaceSpec,
    plan: &mut Plan,
) -> RolloutStatus {
    let mut state = rollout.status.in_place.clone().unwrap_or_default();
    let progress = match Maintainer::new(situation, rollout, spec) {
        Ok(maintainer) => {
            let (progress, marks) = maintainer.plan(&mut state, plan);
            set_marks(situation, &rollout.meta.key, &marks, plan);
            progress
        }
        // The nodes in hand stay as they are until the spec is put right, or the rollout deleted.
        Err(message) => {
            if rollout.is_deleting {
                state = InPlaceState::default();
            }
            Progress { phase: RolloutPhase::Refused, message, ..rollout.status.progress.clone() }
        }
    };
    RolloutStatus { progress, in_place: Some(state), ..RolloutStatus::default() }
}

fn plan_groups(situation: Situation<'_>, rollout: &NodeRollout, plan: &mut Plan) -> RolloutStatus {
    let mut groups = rollout.status.groups.clone();
    for name in rollout.spec.groups.iter().map(|name| name.trim()) {
        if groups.iter().all(|state| state.name != name) {
            let progress = Progress {
                phase: RolloutPhase::Rolling,
                message: "Reading it.".into(),
                ..Progress::default()
            };
            groups.push(GroupState { name: name.into(), progress, ..GroupState::default() });
        }
    }
    groups.retain(|state| state.is_held() || wants_group(rollout, &state.name));
    let mut marks = Some(Marks::new());
    for index in 0..groups.len() {
        let (earlier, rest) = groups.split_at_mut(index);
        let Some((state, later)) = rest.split_first_mut() else { break };
        let stored = state.clone();
        let own = Roller::new(situation, rollout, &state.name).plan(state, [earlier, later], plan);
        restart_future_times(state, situation.now);
        // No replica decides on a snapshot from before the change. An open call keeps its serial, which is its name.
        if *state != stored && (state.call.is_none() || state.call != stored.call) {
            state.serial = stored.serial.wrapping_add(1);
        }
        marks = marks.zip(own).map(|(all, own)| all.into_iter().chain(own).collect());
    }
    // While any group is unread, a marked node may be one of its own, so no mark is changed.
    if let Some(marks) = &marks {
        set_marks(situation, &rollout.meta.key, marks, plan);
    }

    RolloutStatus { progress: summary(&groups), groups, ..RolloutStatus::default() }
}

/// Writes the status if it has changed. A change to the progress alone waits for [`PROGRESS_INTERVAL`].
fn set_status(situation: Situation<'_>, rollout: &NodeRollout, status: RolloutStatus, plan: &mut Plan) {
    let decisions = |status: &RolloutStatus| {
        let of_group = |state: &GroupState| {
            let progress = Progress { replicas: state.progress.replicas, ..Progress::default() };
            GroupState { progress, serial: 0, ..state.clone() }
        };
        (
            status.observed_generation,
            status.in_place.clone(),
            status.groups.iter().map(of_group).collect::<Vec<_>>(),
        )
    };
    let (step, now) = (Step::Rollout(RolloutStep::Patch(Patched::RolloutStatus)), situation.now);
    let last = situation.history.last(step, &rollout.meta.uid).filter(|it| it.was_applied() && it.at <= now);
    if status == rollout.status
        || (decisions(&status) == decisions(&rollout.status)
            && last.is_some_and(|last| plan.timer.set(after(last.at, PROGRESS_INTERVAL)).is_pending()))
    {
        return;
    }
    let (key, message) = (&rollout.meta.key, status.progress.message.trim_end_matches('.'));
    plan.actions.push(Action::Rollout(RolloutAction::Patch {
        kind: Patched::RolloutStatus,
        requester: status_writer(rollout, &status).into(),
        object: rollout.meta.clone(),
        what: format!("note on NodeRollout {key}: {message}"),
        patch: json!({"status": status}).into(),
    }));
}

/// Sets each time in the future, as from a backup, to now. A wait that counts from it then starts afresh, and so ends.
fn restart_future_times(state: &mut GroupState, now: Timestamp) {
    let calls = state.call.iter_mut().chain(&mut state.unconfirmed_calls).map(|call| &mut call.at);
    let times = calls.chain(&mut state.resized_at).chain(&mut state.taken_back.at);
    for time in times.filter(|time| is_future(**time, now)) {
        *time = whole_millis(now);
    }
}

/// Whether the rollout is to keep the group up to date, and not only put it back as it was.
pub(super) fn wants_group(rollout: &NodeRollout, group: &str) -> bool {
    !rollout.is_deleting && rollout.spec.groups.iter().any(|name| name.trim() == group)
}

/// A write that notes new calls has a key of its own, by which its leader knows that they are its to make.
fn status_writer(rollout: &NodeRollout, status: &RolloutStatus) -> Name {
    let is_new = |state: &&GroupState| {
        state.call.is_some()
            && rollout.status.groups.iter().all(|old| old.name != state.name || old.call.is_none())
    };
    let calls = status.groups.iter().filter(is_new).map(call_id);
    calls.fold(rollout.meta.uid.to_string(), |key, id| key + &id).into()
}

/// Identifies the group's open call, within the key of the write that noted it.
pub(super) fn call_id(state: &GroupState) -> String {
    // A restored status can repeat a serial.
    let noted_at = state.call.as_ref().map(|call| call.at).unwrap_or_default();
    format!("\n{}\n{}\n{noted_at}\n", state.name, state.serial)
}

/// The sums over the groups, with the phase and message of the group that most needs a person.
fn summary(groups: &[GroupState]) -> Progress {
    let total = |count: fn(&Progress) -> u32| sum(groups.iter().map(|state| count(&state.progress)));
    let (phase, message) = match groups.iter().rev().max_by_key(|state| state.progress.phase) {
        Some(GroupState { name, progress, .. }) if progress.phase != RolloutPhase::UpToDate => {
            (progress.phase, format!("Group {name}: {}", progress.message))
        }
        _ => (RolloutPhase::UpToDate, "Every machine is up to date.".into()),
    };
    Progress { phase, message, replicas: total(|it| it.replicas), updated: total(|it| it.updated) }
}

/// The write that adds or removes davit's finalizer, if one is needed.
pub(super) fn set_finalizer(rollout: &NodeRollout, is_wanted: bool) -> Option<Action> {
    let mut finalizers: Vec<_> =
        rollout.finalizers.iter().map(String::as_str).filter(|name| *name != FINALIZER).collect();
    if is_wanted {
        finalizers.push(FINALIZER);
    }
    let what =
        format!("{} NodeRollout {}", if is_wanted { "take on" } else { "let go of" }, rollout.meta.key);
    (finalizers.len() != rollout.finalizers.len()).then(|| {
        patch(Patched::Rollout, &rollout.meta, json!({"metadata": {"finalizers": finalizers}}), what)
    })
}

/// What `davit release`, which makes no call to AWS, must leave to a person.
pub(crate) fn chores(view: &View) -> Vec<String> {
    let mut chores = Vec::new();
    let groups = view.rollouts().last_seen().iter().flat_map(|rollout| &rollout.status.groups);
    for GroupState { name, surge, suspended_rebalancing, .. } in groups {
        if *surge > 0 {
            chores.push(format!(
                "Group {name} is {surge} above its size; drain and terminate as many, with a decrement."
            ));
        }
        if *suspended_rebalancing {
            chores.push(format!("Group {name} has AZRebalance suspended; resume it."));
        }
    }
    chores
}
