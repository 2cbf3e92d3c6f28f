use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::{Meta, Name, Taint};
use crate::selector::Labels;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub meta: Meta,
    pub node: Option<Name>,
    pub labels: Labels,
    pub phase: PodPhase,
    pub ready: bool,
    /// A DaemonSet's or a mirror pod: it belongs to the node, and has nowhere else to go.
    pub belongs_to_node: bool,
    pub is_daemon: bool,
    /// It has an emptyDir volume.
    pub has_local_data: bool,
    pub critical: bool,
    pub grace: SignedDuration,
    pub bound_at: Timestamp,
    /// The `deletionTimestamp`: when the grace of a terminating pod runs out.
    pub grace_ends: Option<Timestamp>,
    /// Only those that can match a NoSchedule taint.
    pub tolerations: Vec<Toleration>,
    /// It mounts davit's annotations through the downward API.
    pub reads_annotations: bool,
    pub warning: Option<Box<Warning>>,
    pub is_disruption_target: bool,
}

impl Pod {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| toleration.matches(taint))
    }

    /// Whether a drain has anything to do with it. A finished pod runs nothing, and its logs may still be wanted.
    pub fn is_drainable(&self) -> bool {
        !self.belongs_to_node && self.phase != PodPhase::Finished
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PodPhase {
    Pending,
    #[default]
    Running,
    Finished,
}

/// The annotations that tell a pod why it is being stopped.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Warning {
    pub cause: Option<String>,
    pub deadline: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Toleration {
    pub key: String,
    pub operator: String,
    pub value: String,
    pub effect: String,
}

impl Toleration {
    fn matches(&self, taint: &Taint) -> bool {
        let value_matches = match self.operator.as_str() {
            "Exists" => true,
            "Equal" | "" => self.value == taint.value,
            _ => false,
        };
        value_matches
            && (self.key.is_empty() || self.key == taint.key)
            && (self.effect.is_empty() || self.effect == taint.effect)
    }
}
