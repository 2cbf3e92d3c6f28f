//! Whether a pod's replacement would find room on a node.
//!
//! Affinity between pods, topology spread and volumes are not judged. Nor are Pod Security and other admission
//! policies, what other workloads will ask of the same nodes, or nodes that an autoscaler could add. Those can cost
//! one pod.

use super::state::footprint;
use crate::{
    cluster::{Amounts, Node, NodeTerm, Pod, Readiness, Resource, Size},
    jobs::View,
};

/// Whether the nodes have room for `count` pods like this one, of these sizes, once those that `leaves` picks have gone.
pub(super) fn fits(
    view: &View,
    pod: &Pod,
    sizes: &[Size],
    count: usize,
    leaves: impl Fn(&Pod) -> bool,
) -> bool {
    let needed = footprint(pod, |index| sizes[index].requests);
    let places_in = |left: Amounts| {
        let places = |it| Some(left[it].millis() / needed[it].if_set()?.millis());
        Resource::ALL
            .into_iter()
            .filter_map(places)
            .min()
            .map_or(count, |it| usize::try_from(it).unwrap_or(count))
    };
    let own = pod.node.as_ref().and_then(|name| view.nodes().named(name));
    let others = view.nodes().iter().filter(|node| !pod.belongs_to_node && Some(node.name()) != pod.node);
    // Each of a DaemonSet's pods has its own node to fit.
    let mut lacking = if pod.belongs_to_node { 1 } else { count };
    // Most pods fit where they are, and then no other node's pods are added up.
    own.into_iter().chain(others).filter(|node| places_in(node.allocatable) > 0 && admits(node, pod)).any(
        |node| {
            let staying = view.pods_on(&node.name()).filter(|it| it.is_active() && !leaves(it));
            let taken = staying.map(|it| footprint(it, |index| it.sizing.containers[index].allocated()));
            let left = taken.fold(node.allocatable, |left, taken| Amounts::of(|it| left[it] - taken[it]));
            lacking = lacking.saturating_sub(places_in(left));
            lacking == 0
        },
    )
}

/// Whether the pod's node selector and affinity allow the node.
pub(super) fn is_asked_for(node: &Node, pod: &Pod) -> bool {
    let matches = |term: &NodeTerm| {
        term.labels.matches(&node.labels)
            && (term.fields.0.is_empty()
                || term.fields.matches(&[("metadata.name", &*node.meta.key.name)].into_iter().collect()))
    };
    pod.sizing.node_terms.is_empty() || pod.sizing.node_terms.iter().any(matches)
}

fn admits(node: &Node, pod: &Pod) -> bool {
    let tolerations = &pod.template.no_execute_tolerations;
    node.readiness == Readiness::Ready
        && (!node.cordoned || pod.is_daemon)
        && is_asked_for(node, pod)
        && node.taints.iter().all(|taint| match taint.effect.as_str() {
            "NoSchedule" => pod.tolerates(taint),
            "NoExecute" => tolerations.iter().any(|toleration| toleration.matches(taint) == Some(true)),
            _ => true,
        })
}
