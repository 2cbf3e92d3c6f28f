//! Holds a deleted Machine at its pre-drain hook until davit has drained its node.

use serde_json::{Value, json};

use super::{
    Member,
    model::{HOOK_ANNOTATION, NAMED_ANNOTATION, OWN_VALUE, SKIP_DRAIN_ANNOTATION},
};
use crate::{
    cluster::{Machine, Node},
    disruption::{Record, RolloutOrigin},
    jobs::{
        Action,
        rollout::{Situation, check_release, create_record, patch},
    },
    kernel::{
        Key, Name, Patched, Timer,
        time::{after, is_future},
    },
};

pub(crate) fn annotate(machine: &Machine, annotations: Value, verb: &str) -> Action {
    let change = json!({"metadata": {"annotations": annotations}});
    patch(Patched::Machine, &machine.meta, change, format!("{verb} Machine {}", machine.meta.key))
}

/// Takes davit's hook and its naming off.
pub(crate) fn give_back_machine(machine: &Machine) -> Option<Action> {
    let mut annotations = json!({HOOK_ANNOTATION: null});
    if machine.named == Some(true) {
        annotations[NAMED_ANNOTATION] = Value::Null;
    }
    (machine.is_hooked || machine.named == Some(true)).then(|| annotate(machine, annotations, "let go of"))
}

pub(crate) fn plan_hook(
    situation: Situation<'_>,
    deployment: &Key,
    member: &Member<'_>,
    timer: &mut Timer,
) -> Option<Action> {
    let (view, &Member { machine, node, is_outdated, .. }) = (situation.view, member);
    // Another davit may have the other nodes.
    if machine.is_moving || node.is_some_and(|node| !situation.disruption.selects(node)) {
        return None;
    }
    if !machine.is_deleting {
        return (node.is_some() && !machine.is_hooked)
            .then(|| annotate(machine, json!({HOOK_ANNOTATION: OWN_VALUE}), "hook"));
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
    let Some(node) = node.filter(|_| !machine.skips_drain) else { return give_back_machine(machine) };
    let name = record_name(machine, node);
    let Some(record) = view.records().named(&name) else {
        let origin = RolloutOrigin { name: deployment.to_string(), scale_down: !is_outdated, version: None };
        return (!machine.has_other_hook).then(|| create_record(node, name, origin));
    };
    // A hook cannot stop a deletion, so a drain that is cancelled is left to Cluster API's own.
    if record.has_ended() || check_release(situation, node, record, timer).is_ok() {
        return give_back_machine(machine);
    }
    // A change to a pod outdates no rollout.
    timer.awaits_view |= record.status.drained_at.is_some();
    end_if_overdue(situation, machine, record, timer)
}

pub(crate) fn record_name(machine: &Machine, node: &Node) -> Name {
    node.record_name("rollout", &machine.meta.uid)
}

/// `nodeDrainTimeoutSeconds` is the Machine's deadline.
pub(crate) fn end_if_overdue(
    situation: Situation<'_>,
    machine: &Machine,
    record: &Record,
    timer: &mut Timer,
) -> Option<Action> {
    let ends = after(record.status.fenced_at?, machine.drain_timeout?);
    let mut annotations = json!({HOOK_ANNOTATION: null});
    // Or Cluster API would allow its own drain the same time again. Pods that davit never asked to leave need that drain.
    if situation.shared().evicts_for(record) {
        annotations[SKIP_DRAIN_ANNOTATION] = OWN_VALUE.into();
    }
    timer.set(ends).is_due().then(|| annotate(machine, annotations, "end the overdue drain of"))
}
