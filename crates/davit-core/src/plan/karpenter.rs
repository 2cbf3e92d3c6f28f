//! Nodes that Karpenter owns: it evicts, and davit tells the pods and keeps the deadline.

use crate::timer::Timer;
use jiff::SignedDuration;

use super::{Disruption, Plan, Situation, completion, machine_release, rules::Rules};
use crate::{
    action::{Action, Step},
    history::Attempt,
    model::{Cause, Node, NodeClaim, Record},
    time::{after, seconds},
};

/// Karpenter answers an interruption within seconds, if it has heard of it at all.
const KARPENTER_WAIT: SignedDuration = seconds(60);
/// How long the watch gets to show a NodeClaim's deletion, before that is asked for again.
const DELETION_WAIT: SignedDuration = seconds(5);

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
pub(super) fn evicting_claim<'a>(
    situation: Situation<'a>,
    node: &Node,
    disruption: &Disruption<'_>,
    timer: &mut Timer,
) -> Option<&'a NodeClaim> {
    let mode = situation.settings.karpenter;
    // If NodeClaims are unknown, a drain that cannot wait is davit's own, and any other waits for them.
    let claim = situation.view.node_claim_of(node).filter(|_| mode != Karpenter::Off)?;
    // A deletion cannot be taken back, and Karpenter heeds no hold of davit's. So voluntary work is davit's to drain.
    let is_interruption =
        ends_machine(mode, disruption.cause()) && !(mode == Karpenter::Replace && disruption.is_voluntary);
    // With no deadline, no last call would end the wait.
    let is_unheeded = mode == Karpenter::Assist
        && disruption.deadline().is_none()
        && node.fence().is_some_and(|note| timer.set(after(note.since, KARPENTER_WAIT)).is_due());
    (claim.is_deleting || (is_interruption && !is_unheeded)).then_some(claim)
}

fn ends_machine(mode: Karpenter, cause: Cause) -> bool {
    matches!(cause, Cause::SpotInterruption | Cause::InstanceStopped | Cause::ScheduledMaintenance)
        || (cause == Cause::Rebalance && mode == Karpenter::Replace)
}

/// For a node that davit has drained itself.
pub(super) fn release(situation: Situation<'_>, node: &Node, disruption: &Disruption<'_>, plan: &mut Plan) {
    let Some(claim) =
        situation.view.node_claim_of(node).filter(|_| situation.settings.karpenter == Karpenter::Replace)
    else {
        return;
    };
    let is_due = |record: &&Record| {
        ends_machine(Karpenter::Replace, record.spec.cause)
            && situation.evicts_for(record)
            && machine_release::check(situation, node, record, &mut plan.timer).is_ok()
    };
    if disruption.is_voluntary
        && disruption.records.iter().any(is_due)
        && !completion::is_kept(&Rules::of(situation, Some(node)), &disruption.records)
        && disruption.halt(situation, node, &mut plan.timer).is_none()
    {
        hand_over(situation, claim, plan);
    }
}

fn deletion<'a>(situation: Situation<'a>, claim: &NodeClaim) -> Option<&'a Attempt> {
    situation.history.last(Step::DeleteClaim, &claim.meta.uid)
}

/// What the drain waits for, in words that follow "Waiting for".
pub(super) fn wait(situation: Situation<'_>, claim: &NodeClaim) -> String {
    let trouble = deletion(situation, claim).filter(|_| !claim.is_deleting).and_then(|attempt| {
        attempt
            .lasting_error()
            .or(attempt.was_ignored().then_some("the delete was accepted, and not carried out"))
    });
    match trouble {
        Some(error) => {
            format!("NodeClaim {} to be deleted ({})", claim.meta.key, error.trim_end_matches('.'))
        }
        None => "Karpenter to evict the pods".into(),
    }
}

/// For once the pods have been told, since Karpenter starts evicting at once.
pub(super) fn hand_over(situation: Situation<'_>, claim: &NodeClaim, plan: &mut Plan) {
    if situation.settings.karpenter != Karpenter::Replace || claim.is_deleting {
        return;
    }
    let accepted =
        deletion(situation, claim).filter(|attempt| attempt.was_applied() && !attempt.was_ignored());
    if accepted.is_none_or(|attempt| plan.timer.set(after(attempt.at, DELETION_WAIT)).is_due()) {
        plan.actions.push(Action::DeleteClaim { claim: claim.meta.clone() });
    }
}
