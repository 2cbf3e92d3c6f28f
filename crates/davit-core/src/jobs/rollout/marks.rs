//! Outdated nodes repel new pods, so that a pod moves once, and new ones are kept from cluster-autoscaler.

use std::collections::BTreeSet;

use serde_json::json;

use super::{Situation, WRITES_AT_ONCE, cluster_api::STATE_ANNOTATION, patch};
use crate::{
    cluster::{Node, OWNERS_ANNOTATION, RolloutMark, SCALE_DOWN_DISABLED, Taint},
    jobs::{Action, Plan},
    kernel::{Key, Patched},
};

const OUTDATED_TAINT_KEY: &str = "davit.dev/outdated";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mark {
    Outdated,
    Shielded,
}

/// A rollout's nodes, each with the mark that it should have.
pub(crate) type Marks<'a> = Vec<(&'a Node, Option<Mark>)>;

/// Gives these nodes their marks, and takes the rollout's off every other.
pub(crate) fn set_marks(situation: Situation<'_>, rollout: &Key, wanted: &Marks<'_>, plan: &mut Plan) {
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

pub fn unmark(node: &Node) -> Option<Action> {
    change(node, "", None)
}

fn change(node: &Node, rollout: &str, mark: Option<Mark>) -> Option<Action> {
    let was_shielded = node.rollout_mark.as_ref().is_some_and(|mark| mark.shielded);
    let shielded = mark == Some(Mark::Shielded) && (was_shielded || !node.has_scale_down_setting);
    let is_outdated = mark == Some(Mark::Outdated);
    let is_noted =
        node.rollout_mark.as_ref().map(|note| note.shielded) == (shielded || is_outdated).then_some(shielded);
    if is_noted && node.has_taint(OUTDATED_TAINT_KEY) == is_outdated {
        return None;
    }
    let note = (shielded || is_outdated)
        .then(|| json!(RolloutMark { rollout: rollout.into(), shielded }).to_string());
    let own = Taint { effect: "PreferNoSchedule".into(), ..Taint::no_schedule(OUTDATED_TAINT_KEY, "") };
    let others = node.taints.iter().filter(|taint| taint.key != OUTDATED_TAINT_KEY);
    let taints: Vec<_> = others.chain(is_outdated.then_some(&own)).collect();
    let mut change =
        json!({"metadata": {"annotations": {STATE_ANNOTATION: note}}, "spec": {"taints": taints}});
    if let Some(owners) = node.taint_ownership.to_note().filter(|_| taints.iter().copied().ne(&node.taints)) {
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
