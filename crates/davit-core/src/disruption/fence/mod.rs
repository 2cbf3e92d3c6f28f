//! Step 3: closing a node to new pods, and undoing exactly that.
//!
//! The **fence** is a cordon, a taint, a label that takes the node out of its load balancers, and a note of which of
//! these davit set. [`plan_fence`] writes whatever is lacking, and [`lift`] removes only what the note says is
//! davit's. `marks.rs` names the taints and labels, and `load_balancers.rs` says when the label must wait.

mod load_balancers;
mod marks;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use jiff::SignedDuration;
pub(crate) use load_balancers::local_traffic;
pub(crate) use marks::proves_off;

use super::{
    action::{Borrowed, DisruptionAction, NodeChange},
    inputs::FenceMarks,
    record::{Disruption, Record, Rules, is_kept},
    situation::{Plan, Situation},
};
use crate::{
    cluster::{
        CORDON_TAINT_KEY, EXCLUSION_LABEL, EXCLUSION_VALUE, FenceNote, KARPENTER_MARKER, Node,
        OWNERS_ANNOTATION, Pod, SCALE_DOWN_DISABLED, Taint,
    },
    kernel::{
        Attempt, FencePart, Refusal, Step,
        time::{after, seconds, whole_millis},
    },
};

/// How long Kubernetes gets to take its own taint off a node that davit has uncordoned.
const UNTAINT_TIME: SignedDuration = seconds(3);

/// Plans the fence, and returns what is wrong with it if that has lasted.
pub(super) fn plan_fence(
    situation: Situation<'_>,
    node: &Node,
    disruption: &Disruption<'_>,
    records: &[&Record],
    marks: &FenceMarks,
    plan: &mut Plan,
) -> Option<String> {
    let lead = disruption.lead;
    let excludes = situation.settings.fence.exclude_from_load_balancers
        && situation.evicts_for(lead)
        && load_balancers::local_traffic(situation, node, disruption, &mut plan.timer).is_none();
    let last = |part| situation.history.last(Step::Fence(part), &node.meta.uid);
    // If admission rejects the whole write, davit sends the cordon, the taint and the label one by one, and drains
    // behind whichever is accepted. It takes two denials, so that one stray answer does not split the fence.
    let whole = last(FencePart::Whole);
    let is_split = whole.is_some_and(|attempt| attempt.was_refused(Refusal::Denied) && attempt.repeats >= 2);
    let parts: &[_] = if is_split {
        &[FencePart::Cordon, FencePart::Taint, FencePart::Exclusion]
    } else {
        &[FencePart::Whole]
    };

    let mut trouble = None;
    for &part in parts {
        let Some(change) = change(situation, node, lead, records, marks, excludes, part) else { continue };
        let action = DisruptionAction::Fence { node: node.meta.clone(), part, change };
        if trouble.is_none() {
            trouble =
                last(part).and_then(lasting_trouble).map(|error| format!("Could not {action}: {error}"));
        }
        plan.actions.push(action);
    }
    trouble
}

/// What is wrong with a write of the fence, if that has lasted.
fn lasting_trouble(attempt: &Attempt) -> Option<&str> {
    let is_undone = attempt.was_applied() && attempt.repeats >= 3;
    attempt.lasting_error().or(is_undone.then_some("something keeps undoing the write"))
}

/// The write that sets this part of the fence and notes what it set, if anything is lacking.
fn change(
    situation: Situation<'_>,
    node: &Node,
    lead: &Record,
    records: &[&Record],
    marks: &FenceMarks,
    excludes: bool,
    part: FencePart,
) -> Option<NodeChange> {
    let includes = |piece| part == FencePart::Whole || part == piece;
    let mut note = node.last_note().cloned().unwrap_or_else(|| first_note(situation, node));
    let mut change = NodeChange::default();
    if includes(FencePart::Cordon) && !node.cordoned {
        change.cordoned = Some(true);
        note.cordoned = true;
    }
    if includes(FencePart::Taint) {
        change.taints =
            retaint(node, marks::taints(&situation.settings.fence, marks, node, lead, records), &mut note);
    }
    if includes(FencePart::Exclusion) {
        change.labels = relabel(node, marks::labels(marks, excludes, records, &note), &mut note);
        if node.note.is_some() && node.labels.get(EXCLUSION_LABEL).is_none() && excludes {
            note.excluded_at.get_or_insert(whole_millis(situation.now));
        }
        change.annotations = reannotate(node, is_kept(&Rules::of(situation, Some(node)), records), &mut note);
    }
    note_owners(node, &mut change);
    let is_unnoted = node.note.as_ref().map_or(includes(FencePart::Cordon), |stored| *stored != note);
    (is_unnoted || change != NodeChange::default()).then_some(NodeChange { note: Some(note), ..change })
}

/// The note of a new fence, with what the node holds now, before any pod is evicted.
fn first_note(situation: Situation<'_>, node: &Node) -> FenceNote {
    // Any cause may lead the drain later on, so the taint's value is left out of this.
    let cordon = Taint::no_schedule(CORDON_TAINT_KEY, "");
    let residents =
        situation.view.pods_on(&node.name()).filter(|pod| pod.is_drainable() && pod.tolerates(&cordon));
    let (heeds, view) = (situation.settings.heeds_policies, situation.view);
    FenceNote {
        since: whole_millis(situation.now),
        residents: residents.map(|pod| pod.meta.uid.clone()).collect(),
        workloads: if heeds && !view.is_partial() { view.baselines_on(&node.name()) } else { Vec::new() },
        workloads_unknown: heeds && (view.is_partial() || view.pods().known().is_err()),
        ..FenceNote::default()
    }
}

/// The node's taints with davit's replaced by `wanted`, if that changes them. A key that another writer holds stays theirs.
fn retaint(node: &Node, mut wanted: Vec<Taint>, note: &mut FenceNote) -> Option<Vec<Taint>> {
    let (own, foreign): (Vec<_>, Vec<_>) = node.taints.iter().cloned().partition(|taint| node.owns(taint));
    wanted.retain(|taint| taint.is_own() || foreign.iter().all(|theirs| theirs.key != taint.key));
    note.taints = wanted.iter().filter(|taint| !taint.is_own()).cloned().collect();
    let is_set = own.len() == wanted.len() && wanted.iter().all(|taint| own.iter().any(|set| set.is(taint)));
    (!is_set).then(|| [foreign, wanted].concat())
}

/// The labels to set or remove so that davit's are `wanted`. One that another writer has set stays theirs.
fn relabel(
    node: &Node,
    mut wanted: BTreeMap<String, String>,
    note: &mut FenceNote,
) -> BTreeMap<String, Option<String>> {
    let names_its_owner = |key: &str, value: &str| (key, value) == (EXCLUSION_LABEL, EXCLUSION_VALUE);
    let is_noted = |key: &str, value: &str| note.labels.get(key).is_some_and(|noted| noted == value);
    let own: BTreeMap<_, _> = node
        .labels
        .iter()
        .filter(|(key, value)| names_its_owner(key, value) || is_noted(key, value))
        .collect();
    wanted.retain(|key, _| own.contains_key(key.as_str()) || node.labels.get(key).is_none());
    let removed = own.keys().filter(|key| !wanted.contains_key(**key)).map(|key| (key.to_string(), None));
    let set = wanted.iter().filter(|(key, value)| node.labels.get(key) != Some(value.as_str()));
    let change = removed.chain(set.map(|(key, value)| (key.clone(), Some(value.clone())))).collect();
    note.labels = wanted.into_iter().filter(|(key, value)| !names_its_owner(key, value)).collect();
    change
}

/// The annotations to set or remove so that autoscalers leave an empty node alone only while it `is_kept`.
fn reannotate(node: &Node, is_kept: bool, note: &mut FenceNote) -> BTreeMap<String, Option<String>> {
    let is_karpenters = node.labels.get("karpenter.sh/nodepool").is_some();
    let mut change = BTreeMap::new();
    for (key, is_set, applies) in [
        (KARPENTER_MARKER, node.has_karpenter_setting, is_karpenters),
        (SCALE_DOWN_DISABLED, node.has_scale_down_setting, !is_karpenters),
    ] {
        let is_own = note.annotations.iter().any(|own| own == key);
        // An annotation that was davit's and has gone was taken off on purpose, so it is not put back.
        if is_kept && applies && !is_set && !is_own {
            change.insert(key.to_owned(), Some("true".to_owned()));
            note.annotations.push(key.into());
        } else if is_own && !is_kept {
            change.insert(key.to_owned(), None);
            note.annotations.retain(|own| own != key);
        }
    }
    change
}

/// Notes who owns the list of taints, if this write takes it from them. A cordon does so too, as Kubernetes answers
/// it with a taint.
fn note_owners(node: &Node, change: &mut NodeChange) {
    let leaves_taints = change.taints.as_ref().map_or(change.cordoned.is_some(), |taints| !taints.is_empty());
    if leaves_taints && let Some(owners) = node.taint_ownership.to_note() {
        change.annotations.insert(OWNERS_ANNOTATION.into(), Some(owners.to_string()));
    }
}

/// Whether the pod was bound after the fence because it tolerates it. Evicting it would only bring another.
pub(crate) fn was_let_through(pod: &Pod, node: &Node) -> bool {
    let Some(note) = &node.note else { return false };
    let mut barriers = node.taints.iter().filter(|taint| node.owns(taint) && taint.effect == "NoSchedule");
    // Binding times are in whole seconds and on another clock, so the note settles the close cases.
    pod.bound_at.as_second() >= note.since.as_second()
        && !note.residents.contains(&pod.meta.uid)
        && pod.tolerates(&Taint::no_schedule(CORDON_TAINT_KEY, ""))
        && barriers.all(|taint| pod.tolerates(taint))
}

/// The write that lifts davit's fence, if there is one. It goes by the node alone, so it lifts the same under any
/// settings.
pub(crate) fn lift(node: &Node) -> Option<DisruptionAction> {
    let mut note = node.last_note().cloned().unwrap_or_default();
    let mut change = NodeChange {
        taints: retaint(node, Vec::new(), &mut note),
        cordoned: (node.cordoned && note.cordoned).then_some(false),
        labels: relabel(node, BTreeMap::new(), &mut note),
        annotations: reannotate(node, false, &mut note),
        maintenance: node.maintenance.after_lift(node.boot_id.as_deref()).map(Box::new),
        note: None,
    };
    note_owners(node, &mut change);
    (node.note.is_some() || change != NodeChange::default())
        .then(|| DisruptionAction::Unfence { node: node.meta.clone(), change })
}

/// Gives the list of taints back to whoever had it, once davit has none there.
pub(crate) fn disown_taints(
    situation: Situation<'_>,
    node: &Node,
    plan: &mut Plan,
) -> Option<DisruptionAction> {
    let (ownership, history) = (&node.taint_ownership, situation.history);
    let has_marks =
        lift(node).is_some() || node.rollout_mark.is_some() || node.health_note.out_of_service.is_some();
    // In Kubernetes' place, davit is the taints' rightful manager.
    let is_controller = situation.jobs.manages_taints && !ownership.is_marked;
    if !ownership.is_borrowed() || has_marks || is_controller {
        return None;
    }
    // Kubernetes has yet to remove its taint for the cordon, and that write would take the list again.
    let lifted_at = history.last(Step::Unfence, &node.meta.uid).map_or(history.began, |attempt| attempt.at);
    let is_untainting = !node.cordoned
        && node.has_taint(CORDON_TAINT_KEY)
        && plan.timer.set(after(lifted_at, UNTAINT_TIME)).is_pending();
    plan.keeps_history |= is_untainting;
    (!is_untainting).then(|| DisruptionAction::Disown { kind: Borrowed::Taints, object: node.meta.clone() })
}
