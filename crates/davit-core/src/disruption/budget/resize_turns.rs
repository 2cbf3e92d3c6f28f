//! Whose turn it is to be disrupted for a resize. It is stored on a VerticalPodAutoscaler or, failing that, in the ledger.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{
    cluster::Size,
    kernel::{Name, Uid},
};

/// What davit notes on a VPA before it disrupts a pod. This is a stored format: only add to it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TurnNote {
    /// The digest of the spec that it was written under.
    pub spec: String,
    pub turns: Vec<Turn>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evicted: Option<LastEviction>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Turn {
    pub pod: Name,
    pub uid: Uid,
    /// A digest of the pod's requests. Once they differ, the turn has been used.
    pub size: String,
    /// When it was first taken, and when it was last decided.
    pub since: Timestamp,
    pub at: Timestamp,
    pub evicts: bool,
    pub surges: bool,
    /// What its replacement is to ask for in all, which a quota must keep free.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reserves: Option<Size>,
    /// When the first of the Ready pods that go together got its turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Option<Timestamp>,
}

impl Turn {
    /// By then no call for it is still on its way, and any trusted view shows what it did.
    pub(crate) const LIFETIME: SignedDuration = SignedDuration::from_secs(60);
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LastEviction {
    pub uid: Uid,
    pub size: String,
    pub at: Timestamp,
    /// No pod that existed then was created later, on the server's clock.
    pub newest: Timestamp,
    /// A later pod was born with the same size.
    pub futile: bool,
}
