//! Whether a pod's replacement would find room. Affinity between pods, topology spread and volumes are not judged.

use super::state::footprint;
use crate::{
    model::{Amounts, Node, Pod, Readiness, Resource, Size},
    view::View,
};

/// Each node that takes pods, with what it has left.
pub(super) struct Room<'a>(Vec<(&'a Node, Amounts)>);

fn taken_by(pod: &Pod) -> Amounts {
    footprint(pod, |index| pod.sizing.containers[index].allocated())
}

impl<'a> Room<'a> {
    pub fn of(view: &'a View) -> Self {
        let open = view.nodes().iter().filter(|node| node.readiness == Readiness::Ready && !node.cordoned);
        let left = |node: &'a Node| {
            let pods = view.pods_on(node.name()).filter(|pod| pod.is_active()).map(taken_by);
            (node, pods.fold(node.allocatable, |left, taken| Amounts::of(|it| left[it] - taken[it])))
        };
        Self(open.map(left).collect())
    }

    /// With `leaves_first`, the pod's own room counts too.
    pub fn fits(&self, pod: &Pod, sizes: &[Size], leaves_first: bool) -> bool {
        let (needed, own) = (footprint(pod, |index| sizes[index].requests), taken_by(pod));
        self.0.iter().any(|(node, left)| {
            let is_own = pod.node.as_ref() == Some(node.name());
            let left = if is_own && leaves_first { Amounts::of(|it| left[it] + own[it]) } else { *left };
            Resource::ALL.into_iter().all(|it| needed[it] <= left[it].min(node.allocatable[it]))
                && (is_own || !pod.belongs_to_node)
                && admits(node, pod)
        })
    }
}

/// By the pod's node selector and affinity.
pub(super) fn is_asked_for(node: &Node, pod: &Pod) -> bool {
    let terms = &pod.sizing.node_terms;
    terms.is_empty() || terms.iter().any(|term| term.matches(&node.labels))
}

fn admits(node: &Node, pod: &Pod) -> bool {
    is_asked_for(node, pod)
        && node.taints.iter().all(|taint| match taint.effect.as_str() {
            "NoSchedule" => pod.tolerates(taint),
            "NoExecute" => {
                pod.template.no_execute_tolerations.iter().any(|toleration| toleration.matches(taint))
            }
            _ => true,
        })
}
