//! The actions of `--resize` and `--recommend`. Evictions are the drain's own action.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use serde_json::Value;

use super::{
    checkpoint::Snapshot,
    labelled::Written,
    model::{Recommendation, UpdateMode, VpaCondition},
};
use crate::{
    disruption::TurnNote,
    kernel::{CallId, Key, Lane, Lock, Meta, Name, ResizeStep, Uid},
};

/// A call that sizes a pod, or that stores what the recommender has learned.
#[derive(Clone, Debug, PartialEq)]
pub enum ResizeAction {
    /// Patches the pod's spec through `pods/resize`. A resize in place is made whole or not at all.
    Resize {
        /// The key of the call's attempts, which tells one wanted size from the next.
        attempt: CallId,
        /// The pod to resize.
        pod: Meta,
        /// A strategic merge patch of the pod's spec.
        spec: Value,
        /// Whether the patch puts the spec back to what the pod runs with.
        withdraws: bool,
    },
    /// Sets or removes annotations of a pod.
    Annotate {
        /// The pod to annotate.
        pod: Meta,
        /// A merge patch of the annotations, in which null removes one.
        annotations: Value,
        /// Words that complete "davit would ...".
        what: String,
        /// Whether no decision waits for the write, so that it can go last.
        is_cosmetic: bool,
    },
    /// Stores in the VPA's annotation which pods have a turn to be disrupted.
    NoteTurns {
        /// The key of the call's attempts.
        requester: CallId,
        /// The VPA, at the version that the write is conditional on.
        vpa: Meta,
        /// The whole new note.
        note: TurnNote,
        /// Whether the write is for a trial of less memory. It then gives no turn, and the rate limit lets it by.
        is_for_shrink: bool,
        /// Words that complete "davit would ...".
        what: String,
    },
    /// Stores the turns in the ledger, for a VPA that a webhook lets nobody annotate.
    NoteTurnsInLedger {
        /// The key of the call's attempts.
        requester: CallId,
        /// The ledger, at the version that the write is conditional on.
        ledger: Meta,
        /// The notes of all such VPAs, by UID.
        turns: BTreeMap<Uid, TurnNote>,
        /// As for `NoteTurns`.
        is_for_shrink: bool,
        /// Words that complete "davit would ...".
        what: String,
    },
    /// Gives a workload of a labelled namespace its VPA, or that VPA its spec.
    WriteVpa {
        /// The VPA. It has no UID if it must be created.
        vpa: Meta,
        /// The mode that the spec has.
        mode: UpdateMode,
        /// The whole spec.
        spec: Value,
        /// The note that goes with it.
        written: Written,
    },
    /// Deletes a VPA that davit has kept for a labelled namespace.
    DeleteVpa {
        /// The VPA, at the version that showed it to be davit's.
        vpa: Meta,
    },
    /// Writes a VPA's status.
    SetRecommendation {
        /// The VPA whose status it is.
        vpa: Meta,
        /// The generation of the spec that the status was made for.
        generation: i64,
        /// One recommendation for each container.
        containers: Vec<Recommendation>,
        /// All of the VPA's conditions.
        conditions: Vec<VpaCondition>,
    },
    /// Stores one container's history in its checkpoint.
    SaveCheckpoint {
        /// The key of the call's attempts.
        requester: CallId,
        /// The checkpoint. It has no UID if it must be created.
        checkpoint: Meta,
        /// The name of the VPA that the history belongs to.
        vpa: Name,
        /// The name of the container.
        container: Name,
        /// What the checkpoint holds now.
        old: Box<Snapshot>,
        /// What it is to hold.
        new: Box<Snapshot>,
    },
    /// Deletes a checkpoint whose VPA or container has long been gone.
    DeleteCheckpoint {
        /// The checkpoint to delete.
        checkpoint: Meta,
    },
    /// Reads the Lease which shows that a webhook sizes new pods.
    ReadAdmission {
        /// The key of the call's attempts.
        requester: CallId,
        /// The Lease's namespace and name.
        lease: Key,
    },
}

impl ResizeAction {
    /// The step and the name under which the history keeps this action's attempts.
    pub fn target(&self) -> (ResizeStep, CallId) {
        match self {
            Self::Resize { attempt, withdraws: false, .. } => (ResizeStep::Resize, attempt.clone()),
            Self::Resize { attempt, .. } => (ResizeStep::Withdraw, attempt.clone()),
            Self::Annotate { pod, .. } => (ResizeStep::Annotate, pod.uid.clone().into()),
            Self::NoteTurns { requester, is_for_shrink, .. }
            | Self::NoteTurnsInLedger { requester, is_for_shrink, .. } => (
                if *is_for_shrink { ResizeStep::NoteShrink } else { ResizeStep::NoteTurns },
                requester.clone(),
            ),
            Self::WriteVpa { vpa, written, .. } => {
                (ResizeStep::WriteVpa, format!("{}/{}", vpa.key, written.spec).into())
            }
            Self::DeleteVpa { vpa } => (ResizeStep::DeleteVpa, vpa.uid.clone().into()),
            Self::SetRecommendation { vpa, .. } => (ResizeStep::SetRecommendation, vpa.uid.clone().into()),
            Self::SaveCheckpoint { requester, .. } => (ResizeStep::SaveCheckpoint, requester.clone()),
            Self::DeleteCheckpoint { checkpoint } => {
                (ResizeStep::DeleteCheckpoint, checkpoint.uid.clone().into())
            }
            Self::ReadAdmission { requester, .. } => (ResizeStep::ReadAdmission, requester.clone()),
        }
    }

    pub(crate) fn lane(&self) -> Lane {
        match self {
            Self::Annotate { is_cosmetic: true, .. }
            | Self::WriteVpa { .. }
            | Self::DeleteVpa { .. }
            | Self::SetRecommendation { .. }
            | Self::SaveCheckpoint { .. }
            | Self::DeleteCheckpoint { .. } => Lane::Report,
            _ => Lane::Drain(Timestamp::MAX),
        }
    }

    pub(crate) fn lock(&self) -> Lock {
        Lock::Object(match self {
            Self::Resize { pod: object, .. }
            | Self::NoteTurns { vpa: object, .. }
            | Self::NoteTurnsInLedger { ledger: object, .. } => object.uid.clone().into(),
            Self::WriteVpa { vpa, .. } if vpa.uid.is_empty() => vpa.key.to_string().into(),
            Self::WriteVpa { vpa, .. } => vpa.uid.clone().into(),
            _ => self.target().1,
        })
    }
}

impl fmt::Display for ResizeAction {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Resize { pod, withdraws: false, .. } => write!(out, "resize pod {}", pod.key),
            Self::Resize { pod, .. } => write!(out, "withdraw the resize of pod {}", pod.key),
            Self::Annotate { what, .. }
            | Self::NoteTurns { what, .. }
            | Self::NoteTurnsInLedger { what, .. } => out.write_str(what),
            Self::WriteVpa { vpa, mode, .. } => {
                let verb = if vpa.uid.is_empty() { "create" } else { "update" };
                write!(out, "{verb} VerticalPodAutoscaler {} in the mode {mode}", vpa.key)
            }
            Self::DeleteVpa { vpa } => write!(out, "delete VerticalPodAutoscaler {}", vpa.key),
            Self::SetRecommendation { vpa, containers, .. } => {
                write!(out, "set the status of VerticalPodAutoscaler {}", vpa.key)?;
                containers.iter().try_for_each(|it| write!(out, "; {} to {}", it.container_name, it.target))
            }
            Self::SaveCheckpoint { checkpoint, .. } => write!(out, "save the checkpoint {}", checkpoint.key),
            Self::DeleteCheckpoint { checkpoint } => write!(out, "delete the checkpoint {}", checkpoint.key),
            Self::ReadAdmission { lease, .. } => write!(out, "read the Lease {lease}"),
        }
    }
}
