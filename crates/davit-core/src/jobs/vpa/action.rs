//! The actions of `--resize` and `--recommend`. Evictions are the drain's own action.

use std::{collections::BTreeMap, fmt};

use serde_json::Value;

use super::{
    checkpoint::Snapshot,
    model::{Recommendation, VpaCondition},
};
use crate::{
    disruption::TurnNote,
    kernel::{CallId, Key, Lane, Lock, Meta, Name, ResizeStep, Uid},
};

#[derive(Clone, Debug, PartialEq)]
pub enum ResizeAction {
    /// A patch of the pod's spec through `pods/resize`. `attempt` tells one wanted size from the next.
    Resize {
        attempt: CallId,
        pod: Meta,
        spec: Value,
        withdraws: bool,
    },
    /// `what` completes "davit would ...", here and below.
    Annotate {
        pod: Meta,
        annotations: Value,
        what: String,
        is_cosmetic: bool,
    },
    NoteTurns {
        requester: CallId,
        vpa: Meta,
        note: TurnNote,
        what: String,
    },
    /// For a VPA that a webhook lets nobody annotate. `turns` has the notes of all such VPAs.
    NoteTurnsInLedger {
        requester: CallId,
        ledger: Meta,
        turns: BTreeMap<Uid, TurnNote>,
        what: String,
    },
    SetRecommendation {
        vpa: Meta,
        generation: i64,
        containers: Vec<Recommendation>,
        conditions: Vec<VpaCondition>,
    },
    /// With no UID, it creates the checkpoint. `old` is what that holds now.
    SaveCheckpoint {
        requester: CallId,
        checkpoint: Meta,
        vpa: Name,
        container: Name,
        old: Box<Snapshot>,
        new: Box<Snapshot>,
    },
    DeleteCheckpoint {
        checkpoint: Meta,
    },

    /// The Lease that shows that a webhook sizes new pods.
    ReadAdmission {
        requester: CallId,
        lease: Key,
    },
}

impl ResizeAction {
    pub fn target(&self) -> (ResizeStep, CallId) {
        match self {
            Self::Resize { attempt, withdraws: false, .. } => (ResizeStep::Resize, attempt.clone()),
            Self::Resize { attempt, .. } => (ResizeStep::Withdraw, attempt.clone()),
            Self::Annotate { pod, .. } => (ResizeStep::Annotate, pod.uid.clone().into()),
            Self::NoteTurns { requester, .. } | Self::NoteTurnsInLedger { requester, .. } => {
                (ResizeStep::NoteTurns, requester.clone())
            }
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
            | Self::SetRecommendation { .. }
            | Self::SaveCheckpoint { .. }
            | Self::DeleteCheckpoint { .. } => Lane::Report,
            _ => Lane::Drain(jiff::Timestamp::MAX),
        }
    }

    pub(crate) fn lock(&self) -> Lock {
        Lock::Object(match self {
            Self::Resize { pod: object, .. }
            | Self::NoteTurns { vpa: object, .. }
            | Self::NoteTurnsInLedger { ledger: object, .. } => object.uid.clone().into(),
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
