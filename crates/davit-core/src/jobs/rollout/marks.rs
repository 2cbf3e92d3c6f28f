//! The marks that a rollout puts on nodes: a taint on outdated ones, and a shield against cluster-autoscaler on new ones.

use std::collections::BTreeSet;

use serde_json::json;

use super::{Situation, WRITES_AT_ONCE, action::patch, cluster_api::model::ROLLOUT_STATE_ANNOTATION};
use crate::{
    cluster::{Node, OWNERS_ANNOTATION, RolloutMark, SCALE_DOWN_DISABLED, Taint},
    jobs::{Action, Plan},
    kernel::{Key, Patched},
};

const OUTDATED_TAINT_KEY: &str = "davit.dev/outdated";

/// What a rollout does to one of its nodes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mark {
    /// The node repels new pods, so that a pod moves only once.
    Outdated,
    /// cluster-autoscaler may not remove the node, which is new and so still empty.
    Shielded,
}

/// A rollout's nodes, each with the mark that it should have.
pub(super) type Marks<'a> = Vec<(&'a Node, Option<Mark>)>;

/// Gives these nodes their marks, and takes the rollout's off every other.
pub(super) fn set_marks(situation: Situation<'_>, rollout: &Key, wanted: &Marks<'_>, plan: &mut Plan) {
    let name = rollout.to_string();
    let is_own = |node: &Node| node.rollout_mark.as_ref().is_some_and(|mark| mark.rollout == name);
    let mut strays = Vec::new();
    if wanted.iter().filter(|(node, _)| is_own(node)).count()
        < situation.view.nodes_marked_by(rollout).count()
    {
        let known: BTreeSet<_> = wanted.iter().map(|(node, _)| node.name()).collect();
        let others = situation.view.nodes_marked_by(rollout).filter(|name| !known.contains(name));
        strays.extend(others.filter_map(|name| Some((situation.view.nodes().named(&name)?, None))));
    }
    let is_free =
        |node: &Node| situation.disruption.selects(node) && (node.rollout_mark.is_none() || is_own(node));
    let free = wanted.iter().chain(&strays).filter(|(node, _)| is_free(node));
    plan.actions.extend(free.filter_map(|(node, mark)| change(node, &name, *mark)).take(WRITES_AT_ONCE));
}

/// The write that takes any rollout's marks off the node, if it has some.
pub(crate) fn unmark(node: &Node) -> Option<Action> {
    change(node, "", None)
}

/// The write that gives the node this mark or none, unless that is so already.
fn change(node: &Node, rollout: &str, mark: Option<Mark>) -> Option<Action> {
    // A node that has someone else's scale-down-disabled annotation keeps that, and gets no shield.
    let was_shielded = node.rollout_mark.as_ref().is_some_and(|mark| mark.shielded);
    let shielded = mark == Some(Mark::Shielded) && (was_shielded || !node.has_scale_down_setting);
    let is_outdated = mark == Some(Mark::Outdated);
    let is_noted =
        node.rollout_mark.as_ref().map(|note| note.shielded) == (shielded || is_outdated).then_some(shielded);
    if is_noted && node.has_taint(OUTDATED_TAINT_KEY) == is_outdated {
        return None;
    }
    let note = (shielded || is_outdated)
        .then(|| json!(RolloutMark { rollout: rollout.into(), shielded, suspect: false }).to_string());
    let own = Taint { effect: "PreferNoSchedule".into(), ..Taint::no_schedule(OUTDATED_TAINT_KEY, "") };
    let mut taints: Vec<_> = node.taints.iter().filter(|taint| taint.key != OUTDATED_TAINT_KEY).collect();
    if is_outdated {
        taints.push(&own);
    }
    let mut change =
        json!({"metadata": {"annotations": {ROLLOUT_STATE_ANNOTATION: note}}, "spec": {"taints": taints}});
    if taints.iter().copied().ne(&node.taints)
        && let Some(owners) = node.taint_ownership.to_note()
    {
        change["metadata"]["annotations"][OWNERS_ANNOTATION] = json!(owners);
    }
    if shielded != was_shielded {
        change["metadata"]["annotations"][SCALE_DOWN_DISABLED] = json!(shielded.then_some("true"));
    }
    let what = match mark {
        Some(Mark::Outdated) => format!("mark node {} as outdated", node.name()),
        Some(Mark::Shielded) => format!("keep cluster-autoscaler off node {}", node.name()),
        None => format!("take a rollout's marks off node {}", node.name()),
    };
    Some(patch(Patched::Node, &node.meta, change, what))
}
