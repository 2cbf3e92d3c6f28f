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
            | Self::ReadOwner { .. }
            | Self::Disown { .. }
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
