//! `--karpenter`: Karpenter evicts the pods of its own nodes, and davit tells the pods and keeps the deadline.
//!
//! This job has no plan of its own. [`evictor`] describes Karpenter to the shared drain, which does the rest.

use jiff::SignedDuration;

use crate::{
    cluster::{ClusterView, Node},
    disruption::{Evictor, Trigger},
    kernel::{Cause, time::seconds},
};

/// How long a drain waits for Karpenter to delete the NodeClaim. Karpenter answers an interruption within seconds, if
/// it has heard of it at all. A longer wait would use up a spot notice's 120 s, and with a shorter one both tools
/// might evict.
const KARPENTER_WAIT: SignedDuration = seconds(60);

/// Who deletes the NodeClaim of an interrupted node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KarpenterMode {
    /// NodeClaims are not looked at.
    #[default]
    Off,
    /// Karpenter's own interruption handling deletes the NodeClaim.
    Assist,
    /// davit deletes it.
    Replace,
}

/// Karpenter as the drain sees it, if the node is Karpenter's.
///
/// While NodeClaims are unknown, a drain that cannot wait is davit's own, and any other waits for them.
pub(super) fn evictor(mode: KarpenterMode, view: &ClusterView, node: &Node) -> Option<Evictor> {
    use Cause::{InstanceStopped, Rebalance, ScheduledMaintenance, SpotInterruption};
    let (trigger, causes): (_, &[_]) = match mode {
        KarpenterMode::Off => return None,
        KarpenterMode::Assist => {
            (Trigger::Itself(KARPENTER_WAIT), &[SpotInterruption, InstanceStopped, ScheduledMaintenance])
        }
        KarpenterMode::Replace => {
            (Trigger::Davit, &[SpotInterruption, InstanceStopped, ScheduledMaintenance, Rebalance])
        }
    };
    let node_claim = view.node_claim_of(node)?;
    Some(Evictor {
        tool: "Karpenter",
        claim: node_claim.meta.clone(),
        is_evicting: node_claim.is_deleting,
        causes,
        trigger,
    })
}
