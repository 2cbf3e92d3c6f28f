//! What a disruption did to each workload. It is a stored format, and its comments are the CRD's descriptions.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::kernel::{Name, Reference};

/// What the disruption did to one workload, or to one pod that has no owner.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadImpact {
    /// The workload's kind, such as Deployment. It is Pod for a pod that has no owner, which is gone for good.
    pub kind: Name,
    /// Its namespace.
    pub namespace: Name,
    /// Its name.
    pub name: Name,
    /// Its API version, unless the kind is built in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_version: Option<Name>,
    /// When the disruption last took one of its pods.
    pub taken_at: Timestamp,
    /// How many Ready pods it must have to be back: as many as before the disruption, or fewer if it wants fewer.
    #[schemars(with = "i32")]
    pub wanted: u32,
    /// How many it had at workloadsObservedAt. A change of this alone is not written.
    #[schemars(with = "i32")]
    pub ready: u32,
    /// How many of those were on the node. A change of this alone is not written either.
    #[schemars(with = "i32")]
    pub ready_on_node: u32,
    /// When it had fewer Ready pods than wanted, or none. Beyond 16 spans, the two that are closest are joined.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub degraded: Vec<Span>,
    /// When it had no Ready pod. The same limit applies.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub down: Vec<Span>,
    /// One of its pods was deleted past a PodDisruptionBudget.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub pdb_overridden: bool,
    /// One of its pods got less than its terminationGracePeriodSeconds.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub grace_cut: bool,
}

/// A stretch of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Span {
    /// When it began.
    pub start: Timestamp,
    /// When it ended. It has no end while it lasts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<Timestamp>,
}

impl WorkloadImpact {
    /// The workload, or the pod that has no owner.
    pub fn workload(&self) -> Reference {
        let Self { namespace, kind, name, api_version, .. } = self;
        Reference {
            namespace: namespace.clone(),
            kind: kind.clone(),
            name: name.clone(),
            api_version: api_version.clone(),
        }
    }

    /// Whether this is a pod that had no owner, so that nothing makes it again. It has no spans.
    pub fn is_gone_for_good(&self) -> bool {
        &*self.kind == "Pod" && self.api_version.is_none()
    }

    /// Since when the workload has had too few Ready pods, if it still has.
    pub fn short_since(&self) -> Option<Timestamp> {
        open_since(&self.degraded)
    }

    /// Since when the workload has had no Ready pod, if it still has none.
    pub fn down_since(&self) -> Option<Timestamp> {
        open_since(&self.down)
    }
}

fn open_since(spans: &[Span]) -> Option<Timestamp> {
    spans.last().filter(|span| span.end.is_none()).map(|span| span.start)
}
