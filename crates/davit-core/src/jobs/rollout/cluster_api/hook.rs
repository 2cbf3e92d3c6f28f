//! Holds a deleted Machine at its pre-drain hook until davit has drained its node. Cluster API's hooks are described in
//! <https://github.com/kubernetes-sigs/cluster-api/blob/a53412e20cbaffe79f3f7f34c5c775c6576f3b68/docs/proposals/20200602-machine-deletion-phase-hooks.md>

use super::family::Member;
use crate::{
    cluster::{Machine, Node},
    disruption::{DisruptionAction, Record, RolloutOrigin},
    jobs::{
        Action,
        rollout::{
            Situation,
            action::{MachineChange, RolloutPatch, patch},
            brake::Signal,
            check_release, create_record,
        },
    },
    kernel::{
        Key, Name, Patched, Timer,
        time::{after, is_future},
    },
};

/// The write that makes this change to the Machine's annotations.
pub(super) fn annotate(machine: &Machine, change: MachineChange) -> Action {
    let verb = match change {
        MachineChange::Hook => "hook",
        MachineChange::Release { .. } => "let go of",
        MachineChange::EndOverdueDrain { .. } => "end the overdue drain of",
        MachineChange::NameFirstToGo => "name as the first to go",
        MachineChange::Spare => "spare",
    };
    let what = format!("{verb} Machine {}", machine.meta.key);
    patch(Patched::Machine, &machine.meta, RolloutPatch::Machine(change), what)
}

/// Takes davit's hook and its `delete-machine` annotation off, if the Machine has either.
pub(crate) fn give_back_machine(machine: &Machine) -> Option<Action> {
    let spares = machine.named == Some(true);
    (machine.is_hooked || spares).then(|| annotate(machine, MachineChange::Release { spares }))
}

/// The Machine's next step: to be hooked, to get its NodeDisruption once it is deleted, or to be let go.
/// `room` is how many more drains the brake allows.
pub(super) fn plan_hook(
    situation: Situation<'_>,
    deployment: &Key,
    member: &Member<'_>,
    signal: &Signal,
    room: &mut usize,
    timer: &mut Timer,
) -> Option<Action> {
    let (view, &Member { machine, node, is_outdated, .. }) = (situation.view, member);
    // Another davit may have the other nodes.
    if machine.is_moving || node.is_some_and(|node| !situation.disruption.selects(node)) {
        return None;
    }
    if !machine.is_deleting {
        return (node.is_some() && !machine.is_hooked).then(|| annotate(machine, MachineChange::Hook));
    }
    if !machine.is_hooked {
        return None;
    }
    // Another leader may have hooked it for a Node that this one has yet to see.
    let deleted_at = machine.deleted_at.filter(|time| !is_future(*time, situation.now));
    if node.is_none() && view.nodes().current_as_of() < deleted_at {
        timer.awaits_view = true;
        return None;
    }
    let node = match node {
        Some(node) if !machine.skips_drain => node,
        _ => return give_back_machine(machine),
    };
    let name = record_name(machine, node);
    let Some(record) = view.records().named(&name) else {
        let origin = RolloutOrigin {
            name: deployment.to_string(),
            scale_down: !is_outdated,
            ..RolloutOrigin::default()
        };
        if machine.has_other_hook {
            return None;
        }
        *room = room.checked_sub(member.is_braked().into())?;
        return Some(create_record(node, name, origin));
    };
    // A record that is only queued is made again once the brake allows it.
    let is_queued =
        !record.has_started() && !record.has_ended() && !record.spec.cancelled && node.note.is_none();
    if is_queued && member.is_braked() && signal.hold.is_some() {
        return Some(DisruptionAction::DeleteRecord { record: record.meta.clone() }.into());
    }
    // Cluster API makes the next machine once this one has gone.
    let is_kept = signal.keeps_drained && member.is_braked();
    // A hook cannot stop a deletion, so a drain that is cancelled is left to Cluster API's own.
    if record.has_ended() || (!is_kept && check_release(situation, node, record, timer).is_ok()) {
        return give_back_machine(machine);
    }
    // A change to a pod outdates no rollout, so a drained node that is still held is checked at each heartbeat.
    timer.awaits_view |= record.status.drained_at.is_some();
    end_if_overdue(situation, machine, record, timer)
}

/// The name of the NodeDisruption for this Machine's deletion, which every leader works out alike.
pub(super) fn record_name(machine: &Machine, node: &Node) -> Name {
    node.record_name("rollout", &machine.meta.uid)
}

/// Lets the Machine go once its `nodeDrainTimeoutSeconds` has passed, counted from the fence.
pub(super) fn end_if_overdue(
    situation: Situation<'_>,
    machine: &Machine,
    record: &Record,
    timer: &mut Timer,
) -> Option<Action> {
    let ends = after(record.status.fenced_at?, machine.drain_timeout?);
    // Cluster API would allow its own drain the same time again, so that is skipped. Pods that davit never asked to
    // leave still need that drain.
    let change = MachineChange::EndOverdueDrain { skips_drain: situation.shared().evicts_for(record) };
    timer.set(ends).is_due().then(|| annotate(machine, change))
}
