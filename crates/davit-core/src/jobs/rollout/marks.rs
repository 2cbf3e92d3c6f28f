//! The marks that a rollout puts on nodes: a taint on outdated and on suspect ones, and a
//! shield against cluster-autoscaler on new ones.

use std::collections::BTreeSet;

use serde_json::json;

use super::{Situation, WRITES_AT_ONCE, action::patch, cluster_api::model::ROLLOUT_STATE_ANNOTATION};
use crate::{
    cluster::{Node, OWNERS_ANNOTATION, RolloutMark, SCALE_DOWN_DISABLED, Taint},
    jobs::{Action, Plan},
    kernel::{Key, Patched},
};

const OUTDATED_TAINT_KEY: &str = "davit.dev/outdated";
const SUSPECT_TAINT_KEY: &str = "davit.dev/suspect";

/// What a rollout does to one of its nodes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mark {
    /// The node repels new pods, so that a pod moves only once.
    Outdated,
    /// cluster-autoscaler may not remove the node, which is new and so still empty.
    Shielded,
    /// The rollout has halted for harm on this node, which takes no new pods.
    Suspect,
    /// The rollout has halted, and the node has the same revision. It takes new pods only for want of another.
    Avoided,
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
    // A halt matters more than whatever another rollout has to say of the node.
    let is_free = |(node, mark): &&(&Node, Option<Mark>)| {
        situation.disruption.selects(node)
            && (node.rollout_mark.is_none()
                || is_own(node)
                || (*mark == Some(Mark::Suspect) && !node.is_suspect()))
    };
    let free = wanted.iter().chain(&strays).filter(is_free);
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
    let soft = |key| Taint { effect: "PreferNoSchedule".into(), ..Taint::no_schedule(key, "") };
    let own = match mark {
        Some(Mark::Outdated) => Some(soft(OUTDATED_TAINT_KEY)),
        Some(Mark::Avoided) => Some(soft(SUSPECT_TAINT_KEY)),
        Some(Mark::Suspect) => Some(Taint::no_schedule(SUSPECT_TAINT_KEY, "")),
        Some(Mark::Shielded) | None => None,
    };
    let suspect = mark == Some(Mark::Suspect);
    let note =
        (shielded || own.is_some()).then(|| RolloutMark { rollout: rollout.into(), shielded, suspect });
    let (set, mut taints): (Vec<_>, Vec<_>) =
        node.taints.iter().partition(|taint| [OUTDATED_TAINT_KEY, SUSPECT_TAINT_KEY].contains(&&*taint.key));
    let is_tainted = set.len() == own.iter().len() && set.iter().zip(&own).all(|(set, own)| set.is(own));
    if is_tainted && node.rollout_mark == note {
        return None;
    }
    let note = note.map(|note| json!(note).to_string());
    taints.extend(&own);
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
        Some(Mark::Suspect | Mark::Avoided) => format!("mark node {} as suspect", node.name()),
        None => format!("take a rollout's marks off node {}", node.name()),
    };
    Some(patch(Patched::Node, &node.meta, change, what))
}
