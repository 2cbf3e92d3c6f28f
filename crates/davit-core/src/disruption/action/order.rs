//! Which actions go first, how long each may wait, and which must not be in flight together.

use jiff::{SignedDuration, Timestamp};

use super::DisruptionAction;
use crate::kernel::{HookCall, Lane, Lock};

impl DisruptionAction {
    /// The executor's lane for the action, which decides what goes first when calls must queue.
    pub fn lane(&self) -> Lane {
        match self {
            Self::CreateRecord { .. }
            | Self::ReviseRecord { .. }
            | Self::DeleteNodeClaim { .. }
            | Self::Hook { .. }
            | Self::Remediate { .. }
            | Self::WriteLedger { .. }
            | Self::ReplaceMachine { .. }
            | Self::Fence { .. }
            | Self::Unfence { .. }
            | Self::SetStatus { is_urgent: true, .. } => Lane::Urgent,
            Self::DeletePod { .. } => Lane::Delete,
            Self::Evict { patience: Some(_), .. }
            | Self::Annotate { is_delete_due: true, .. }
            | Self::MarkTarget { .. }
            | Self::ReadCause { .. }
            | Self::ListPods { is_pressing: true, .. } => Lane::Deadline,
            Self::Evict { grace, .. } => Lane::Drain(grace.deadline.unwrap_or(Timestamp::MAX)),
            Self::Annotate { deadline, .. } | Self::Scale { deadline, .. } => {
                Lane::Drain(deadline.unwrap_or(Timestamp::MAX))
            }

            Self::DeletePlaceholder { .. }
            | Self::Remediation { .. }
            | Self::ReadOwner { .. }
            | Self::Disown { .. }
            | Self::Maintain { .. }
            | Self::ReadPool { .. } => Lane::Drain(Timestamp::MAX),

            _ => Lane::Report,
        }
    }

    /// How long its plan can wait for an outcome, sent or not, before it must be told that there is none.
    pub fn patience(&self) -> Option<SignedDuration> {
        match self {
            Self::Evict { patience, .. } => *patience,
            Self::Annotate { is_delete_due: true, .. } | Self::MarkTarget { .. } => {
                Some(SignedDuration::from_secs(1))
            }
            _ => None,
        }
    }

    /// When its pod's machine goes, if it stops a pod whose delete time has come.
    pub fn pressing_deadline(&self) -> Option<Timestamp> {
        match self {
            Self::Evict { grace, patience: Some(_), .. } | Self::DeletePod { grace, .. } => {
                grace.next_deadline
            }
            _ => None,
        }
    }

    /// Whether it grants a slot or enters a phase that an earlier write to the same object did not.
    pub fn goes_beyond(&self, earlier: &Self) -> bool {
        match (self, earlier) {
            (Self::WriteLedger { slots, .. }, Self::WriteLedger { slots: held, .. }) => slots
                .iter()
                .any(|slot| !held.iter().any(|it| (&it.record, it.tries) == (&slot.record, slot.tries))),
            (Self::SetStatus { status, .. }, Self::SetStatus { status: old, .. }) => {
                status.phase != old.phase
            }
            _ => false,
        }
    }

    /// What the action holds while it is in flight. Two actions that share a lock are not sent together.
    pub fn locks(&self) -> Vec<Lock> {
        match self {
            // A call that cannot wait locks only itself, since an earlier call for the same pod or PDB may be
            // hanging.
            _ if matches!(self.lane(), Lane::Delete | Lane::Deadline) => vec![Lock::Call(self.key())],
            Self::CreateRecord { name, .. } => vec![Lock::Object(name.clone().into())],
            Self::ReviseRecord { record: object, .. } | Self::Scale { object, .. } => {
                vec![Lock::Object(object.uid.clone().into())]
            }
            Self::DeletePlaceholder { pod, .. } => vec![Lock::Object(pod.key.name.clone().into())],
            // A storm asks about the hook once.
            Self::Hook { call: HookCall::Describe, hook, .. } => {
                vec![Lock::Object(format!("{}/{}", hook.group, hook.name).into())]
            }
            Self::Hook { .. } | Self::ReadPool { .. } => {
                vec![Lock::Call(self.key())]
            }
            Self::Evict { pod, pdb: Some(pdb), .. } => {
                vec![Lock::Pdb(pdb.clone()), Lock::Object(pod.uid.clone().into())]
            }

            // Every other call locks its object. That includes the replacement of a machine, which must not cross
            // the lifting of its fence.
            _ => vec![Lock::Object(self.key().object)],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        disruption::{Losses, Phase, RecordStatus, Slot},
        kernel::Meta,
    };

    #[test]
    fn only_a_new_slot_or_phase_goes_beyond_an_earlier_write() {
        let ledger = |slots: &[(&str, i32)], second| DisruptionAction::WriteLedger {
            ledger: Meta::default(),
            slots: Vec::from_iter(slots.iter().map(|&(record, tries)| Slot {
                record: record.into(),
                tries,
                since: Timestamp::constant(second, 0),
                ..Slot::default()
            })),
            losses: Losses::default(),
        };
        let later = [&[("a", 0), ("b", 0)][..], &[("a", 1)], &[("a", 0)], &[]];
        let earlier = ledger(&[("a", 0)], 0);
        assert_eq!(later.map(|slots| ledger(slots, 1).goes_beyond(&earlier)), [true, true, false, false]);

        let status = |phase| DisruptionAction::SetStatus {
            record: Meta::default(),
            status: Box::new(RecordStatus { phase: Some(phase), ..RecordStatus::default() }),
            is_urgent: false,
        };
        let earlier = status(Phase::Queued);
        assert_eq!(
            [Phase::Draining, Phase::Queued].map(|it| status(it).goes_beyond(&earlier)),
            [true, false]
        );
    }
}
