//! What a record's status says about each pod that holds its drain up.

use super::{
    Drain, late_pods,
    late_pods::Arrival,
    staying::Staying,
    surge::{Replacer, Surge},
};
use crate::{
    cluster::Pod,
    disruption::record::{Blocker, BlockerReason},
    kernel::{Attempt, Refusal, Step},
};

impl Drain<'_> {
    /// What keeps the pod, unless it is only waiting for its turn.
    pub(super) fn blocker(&self, staying: &Staying<'_>) -> Option<Blocker> {
        let awaiting = |message| blocker(staying.pod, BlockerReason::AwaitingReplacement, message);
        let deletion = self.situation.history.last(Step::DeletePod, &staying.pod.meta.uid);
        // Once the deadline has gone no delete is tried again, so its error would stand for ever.
        if staying.delete_due_since.is_some()
            && let Some(error) = deletion.and_then(Attempt::lasting_error)
        {
            let message = format!("Deleting it fails too: {error}");
            return Some(blocker(staying.pod, BlockerReason::EvictionRefused, message));
        }
        match (&staying.hold, &staying.surge) {
            (None, _) if staying.arrival == Arrival::Recreated && staying.delete_due_since.is_none() => {
                let workload = late_pods::workload(staying.pod);
                let message = format!("{workload} keeps being put back on this node, past the fence.");
                Some(blocker(staying.pod, BlockerReason::Recreated, message))
            }
            (Some((reason, message)), _) => Some(blocker(staying.pod, *reason, message.clone())),
            (_, Surge::Stalled(message)) => Some(awaiting(message.clone())),
            (_, Surge::Wanted) => Replacer(self.situation).failure(self.node, staying.pod).map(awaiting),
            (_, Surge::Starting) => None,
            (_, Surge::Clear | Surge::Unfit(_)) => staying.refusal(),
        }
    }
}

impl Staying<'_> {
    /// What the eviction API has against the pod. The server's answers are in
    ///
    /// <https://github.com/kubernetes/kubernetes/blob/277391ee713412cf75e4b46ad5d6e5ae9844abf1/pkg/registry/core/pod/storage/eviction.go>
    fn refusal(&self) -> Option<Blocker> {
        let pdbs =
            if self.lacks_room || self.pdb_refusal().is_some() { self.pdb_names() } else { Vec::new() };
        let (reason, message) = match pdbs.as_slice() {
            [pdb] => {
                (BlockerReason::DisruptionBudget, format!("PodDisruptionBudget {pdb} allows no disruption."))
            }
            [_, _, ..] => (
                BlockerReason::SeveralBudgets,
                format!(
                    "Kubernetes evicts no pod that several PodDisruptionBudgets select: {}.",
                    pdbs.join(", ")
                ),
            ),
            [] => {
                let attempt = self.eviction?;
                if attempt.was_ignored() {
                    let message = "Its eviction was accepted, and it is not terminating; check the admission webhooks on pods/eviction.";
                    return Some(blocker(self.pod, BlockerReason::EvictionFailing, message.into()));
                }
                let reason = if attempt.was_refused(Refusal::Pdb) {
                    BlockerReason::DisruptionBudget
                } else if attempt.was_rejected() {
                    BlockerReason::EvictionRefused
                } else {
                    BlockerReason::EvictionFailing
                };
                (reason, attempt.lasting_error()?.to_owned())
            }
        };
        Some(Blocker { pod: self.pod.meta.key.to_string(), reason, budgets: pdbs, message })
    }
}

pub(super) fn blocker(pod: &Pod, reason: BlockerReason, message: String) -> Blocker {
    Blocker { pod: pod.meta.key.to_string(), reason, budgets: Vec::new(), message }
}
