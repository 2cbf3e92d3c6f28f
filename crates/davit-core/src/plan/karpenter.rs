//! Nodes that Karpenter owns: it evicts, and davit tells the pods and keeps the deadline.

use super::{Plan, Situation};
use crate::{
    action::{Action, Step},
    model::{Cause, Claim, Node},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Karpenter {
    /// NodeClaims are not looked at.
    #[default]
    Off,
    /// Karpenter's own interruption handling deletes the NodeClaim.
    Assist,
    /// davit deletes it.
    Replace,
}

/// The node's claim, if Karpenter is to do the evicting. It would never act on a manual drain, so that stays davit's.
pub(super) fn evicting_claim<'a>(situation: Situation<'a>, node: &Node, cause: Cause) -> Option<&'a Claim> {
    let mode = situation.settings.karpenter;
    let is_interruption =
        matches!(cause, Cause::SpotInterruption | Cause::InstanceStopped | Cause::ScheduledMaintenance)
            || (cause == Cause::Rebalance && mode == Karpenter::Replace);
    situation
        .view
        .claim_of(node)
        .filter(|claim| mode != Karpenter::Off && (is_interruption || claim.is_deleting))
}

/// For once the pods have been told, since Karpenter starts evicting at once.
pub(super) fn hand_over(situation: Situation<'_>, claim: &Claim, plan: &mut Plan) {
    let is_done = claim.is_deleting || situation.history.was_applied(Step::DeleteClaim, &claim.meta.uid);
    if situation.settings.karpenter == Karpenter::Replace && !is_done {
        plan.actions.push(Action::DeleteClaim { claim: claim.meta.clone() });
    }
}
