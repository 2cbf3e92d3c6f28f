//! Drains that fit a budget of nodes together may still take too much of one app together.

use std::collections::BTreeMap;

use super::limit::Limit;
use crate::{
    cluster::{Node, Pod},
    disruption::{
        DisruptionView, Situation,
        record::{Rules, surge_rules},
    },
    kernel::{NodeName, WorkloadId},
};

/// The share of a workload's Ready pods that drains may take together where no policy's budget binds them. It is
/// what a Deployment's own rolling update takes by default:
///
/// <https://github.com/kubernetes/kubernetes/blob/a79f3c787d204848670cdf3e424107053ffcea3e/pkg/apis/apps/v1/defaults.go>
const DEFAULT_PERCENT: u32 = 25;

/// By workload, and then by node, how many Ready pods the drains under way have yet to take.
#[derive(Clone, Default)]
pub(super) struct Overlap(BTreeMap<WorkloadId, BTreeMap<NodeName, u32>>);

impl Overlap {
    /// Counts the pods of a node whose drain is under way, or has just been given a slot.
    pub fn add(&mut self, view: &DisruptionView, node: &Node) {
        for (workload, pods) in leaving(view, node) {
            self.0.entry(workload).or_default().insert(node.name(), count(&pods));
        }
    }

    /// Counts the node's pods no longer.
    pub fn remove(&mut self, node: &Node) {
        for nodes in self.0.values_mut() {
            nodes.remove(&node.name());
        }
    }

    /// Whether a drain of the node would take pods of a workload that the drain of `other` has yet to take pods of.
    pub fn is_shared(&self, view: &DisruptionView, node: &Node, other: &Node) -> bool {
        leaving(view, node)
            .keys()
            .filter_map(|id| self.0.get(id))
            .any(|nodes| nodes.contains_key(&other.name()))
    }

    /// What a drain of the node must wait for, in words that follow "Waiting for".
    pub fn obstacle(&self, situation: Situation<'_>, limits: &[Limit<'_>], node: &Node) -> Option<String> {
        let (view, rules) = (situation.view, Rules::of(situation, Some(node)));
        // The eviction API paces the pods that have a PodDisruptionBudget, and a surge replaces each pod first.
        let is_guarded = |pod: &Pod| {
            let is_surged = situation.settings.drain.surges
                && surge_rules::opted_in(view, &rules, pod)
                    .is_some_and(|it| surge_rules::objection(view, it, pod).is_none());
            is_surged || !view.pdbs_covering(pod).is_empty()
        };
        // Whoever writes a budget has chosen the pace, but not to have an app with no pod.
        let is_chosen = limits.iter().any(|limit| matches!(limit, Limit::Budget { .. }));
        leaving(view, node).into_iter().find_map(|(workload, pods)| {
            let others = self.0.get(&workload)?.iter().filter(|(other, _)| **other != node.name());
            let (other, _) = others.clone().next()?;
            let ready = view.serving_count(workload);
            let allowed = if is_chosen { ready.saturating_sub(1) } else { ready * DEFAULT_PERCENT / 100 };
            let together = count(&pods) + others.map(|(_, count)| count).sum::<u32>();
            let bare = pods.iter().find(|pod| together > allowed && !is_guarded(pod))?;
            Some(format!("the drain of {other}, as both nodes run pods of {}", bare.workload()?))
        })
    }
}

fn leaving<'a>(view: &'a DisruptionView, node: &Node) -> BTreeMap<WorkloadId, Vec<&'a Pod>> {
    let mut by_workload = BTreeMap::<_, Vec<_>>::new();
    for pod in view.pods_on(&node.name()).filter(|pod| pod.is_serving() && pod.is_replaced_when_lost()) {
        if let Some(id) = pod.workload_id() {
            by_workload.entry(id).or_default().push(pod);
        }
    }
    by_workload
}

fn count(pods: &[&Pod]) -> u32 {
    u32::try_from(pods.len()).unwrap_or(u32::MAX)
}
