//! Whose turn it is to be disrupted for a resize. It is stored on a VerticalPodAutoscaler or, failing that, in the ledger.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::resize_shrink::Shrink;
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
    /// The pods that may be disrupted now.
    pub turns: Vec<Turn>,
    /// The last eviction, kept to tell whether evicting changes a pod's size at all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evicted: Option<LastEviction>,
    /// The lower memory size that one pod tries first, or has tried.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shrink: Option<Box<Shrink>>,
}

/// Permission to disrupt one pod for a resize.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Turn {
    /// The pod's name, in the VPA's namespace.
    pub pod: Name,
    /// The pod's UID, so that a successor of the same name does not inherit the turn.
    pub uid: Uid,
    /// A digest of the pod's requests. Once they differ, the turn has been used.
    pub size: String,
    /// When the turn was first taken.
    pub since: Timestamp,
    /// When it was last decided.
    pub at: Timestamp,
    /// The pod is to be evicted, and not resized in place.
    pub evicts: bool,
    /// The pod is to get a replacement first.
    pub surges: bool,
    /// What its replacement is to ask for in all, which a quota must keep free.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reserves: Option<Size>,
    /// When the first of the Ready pods that go together got its turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Option<Timestamp>,
}

impl Turn {
    /// How long a turn counts after it was decided. By then no call for it is still on its way (20 s), and any
    /// trusted view (25 s) shows what it did. With less, the next pod could get a turn before this one is seen to
    /// be down.
    pub(crate) const LIFETIME: SignedDuration = SignedDuration::from_secs(60);
}

/// The last pod that was evicted for its size.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LastEviction {
    /// The evicted pod's UID.
    pub uid: Uid,
    /// A digest of the requests that it had.
    pub size: String,
    /// When its eviction was decided.
    pub at: Timestamp,
    /// No pod that existed then was created later, on the server's clock.
    pub newest: Timestamp,
    /// A later pod was created with the same size, so evicting changes nothing.
    pub futile: bool,
}
