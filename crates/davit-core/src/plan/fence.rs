//! Closing a node to new pods, and undoing exactly that.

use super::{Disruption, Plan, Situation};
use crate::{
    action::{Action, FencePart, NodeChange, Step},
    history::{Attempt, Refusal},
    model::{CORDON_TAINT_KEY, EXCLUSION_LABEL, EXCLUSION_VALUE, FenceNote, Node, Pod, TAINT_KEY, Taint},
    time::whole_millis,
};

/// Plans the fence, and returns what is wrong with it if that has lasted.
pub(super) fn raise(
    situation: Situation<'_>,
    node: &Node,
    disruption: &Disruption<'_>,
    plan: &mut Plan,
) -> Option<String> {
    let taint = Taint::no_schedule(TAINT_KEY, disruption.cause().as_str());
    let lacks_taint = node.own_taint().is_none_or(|own| own.value != taint.value);
    let lacks_cordon = !node.cordoned || node.note.is_none();
    let lacks_exclusion =
        situation.settings.exclude_from_load_balancers && node.labels.get(EXCLUSION_LABEL).is_none();
    let last = |part| situation.history.last(Step::Fence(part), &node.meta.uid);

    // Twice, so that one stray answer does not split the fence.
    let whole = last(FencePart::Whole);
    let is_split = whole.is_some_and(|attempt| attempt.was_refused(Refusal::Denied) && attempt.repeats >= 2);
    let parts: &[_] = if is_split {
        &[
            (FencePart::Cordon, lacks_cordon),
            (FencePart::Taint, lacks_taint),
            (FencePart::Exclusion, lacks_exclusion),
        ]
    } else {
        &[(FencePart::Whole, lacks_cordon || lacks_taint || lacks_exclusion)]
    };

    let mut trouble = None;
    for &(part, _) in parts.iter().filter(|(_, is_lacking)| *is_lacking) {
        let includes = |piece| part == FencePart::Whole || part == piece;
        let cordons = includes(FencePart::Cordon) && !node.cordoned;
        let mut note = node
            .note
            .clone()
            .or_else(|| node.lost_note.clone())
            .unwrap_or_else(|| first_note(situation, node));
        note.cordoned |= cordons;
        let change = NodeChange {
            taints: (includes(FencePart::Taint) && lacks_taint)
                .then(|| foreign_taints(node).chain([taint.clone()]).collect()),
            cordoned: cordons.then_some(true),
            excluded: (includes(FencePart::Exclusion) && lacks_exclusion).then_some(true),
            note: Some(note),
        };
        let action = Action::Fence { node: node.meta.clone(), part, change };
        if trouble.is_none() {
            trouble = last(part).and_then(complaint).map(|error| format!("Could not {action}: {error}"));
        }
        plan.actions.push(action);
    }
    trouble
}

fn complaint(attempt: &Attempt) -> Option<&str> {
    let is_undone = attempt.was_applied() && attempt.repeats >= 3;
    attempt.lasting_error().or(is_undone.then_some("something keeps undoing the write"))
}

fn first_note(situation: Situation<'_>, node: &Node) -> FenceNote {
    // Any cause may lead the drain later on, so the taint's value is left out of this.
    let cordon = Taint::no_schedule(CORDON_TAINT_KEY, "");
    let residents =
        situation.view.pods_on(node.name()).filter(|pod| pod.is_drainable() && pod.tolerates(&cordon));
    FenceNote {
        since: whole_millis(situation.now),
        cordoned: false,
        residents: residents.map(|pod| pod.meta.uid.clone()).collect(),
    }
}

/// Whether the pod was bound after the fence because it tolerates it. Evicting it would only bring another.
pub(super) fn was_let_through(pod: &Pod, node: &Node) -> bool {
    let Some(note) = &node.note else { return false };
    // Binding times are in whole seconds and on another clock, so the note settles the close cases.
    pod.bound_at.as_second() >= note.since.as_second()
        && !note.residents.contains(&pod.meta.uid)
        && pod.tolerates(&Taint::no_schedule(CORDON_TAINT_KEY, ""))
        && node.own_taint().is_none_or(|taint| pod.tolerates(taint))
}

pub(super) fn lift(node: &Node) -> Option<Action> {
    let note = node.note.as_ref().or(node.lost_note.as_ref());
    let change = NodeChange {
        taints: node.own_taint().map(|_| foreign_taints(node).collect()),
        cordoned: (node.cordoned && note.is_some_and(|note| note.cordoned)).then_some(false),
        excluded: (node.labels.get(EXCLUSION_LABEL) == Some(EXCLUSION_VALUE)).then_some(false),
        note: None,
    };
    (node.note.is_some() || change != NodeChange::default())
        .then(|| Action::Unfence { node: node.meta.clone(), change })
}

fn foreign_taints(node: &Node) -> impl Iterator<Item = Taint> {
    node.taints.iter().filter(|taint| !taint.is_own()).cloned()
}
