//! Which tool is evicting from a node, and why. Users name their service accounts as they like, so this goes by marks.

use crate::{
    cluster::{AUTOSCALER_TAINT_KEY, ClusterView, KARPENTER_TAINT_KEY, Node},
    disruption::{EvictionReason, Tool},
};

/// The tool whose marks the node has. Karpenter's reasons are those of
///
/// <https://github.com/kubernetes-sigs/karpenter/blob/main/pkg/apis/v1/nodepool.go>
pub(super) fn by_marks(view: &ClusterView, node: &Node) -> (Tool, EvictionReason) {
    let claim = view.node_claim_of(node);
    if node.has_taint(KARPENTER_TAINT_KEY) || claim.is_some_and(|claim| claim.is_deleting) {
        let reason = match claim.and_then(|claim| claim.disruption_reason.as_deref()) {
            Some("Underutilized" | "Empty") => EvictionReason::Consolidation,
            Some("Drifted") => EvictionReason::Drift,
            _ => EvictionReason::Unknown,
        };
        (Tool::Karpenter, reason)
    } else if node.has_taint(AUTOSCALER_TAINT_KEY) {
        (Tool::ClusterAutoscaler, EvictionReason::ScaleDown)
    } else if node.cordoned || node.is_drained_by_others() {
        (Tool::Other, EvictionReason::Drain)
    } else {
        (Tool::Other, EvictionReason::Unknown)
    }
}
