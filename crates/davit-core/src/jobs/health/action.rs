//! The actions of `--node-health`.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;

use crate::{
    cluster::{HealthNote, Taint},
    kernel::{HealthStep, InstanceId, Lane, Lock, Meta, Name},
};

/// A call about one node's health, or about a pod on that node.
#[derive(Clone, Debug, PartialEq)]
pub enum HealthAction {
    /// Reads the node's Lease live, before the node is called silent.
    ReadLease {
        /// The node whose Lease it is.
        node: Meta,
    },
    /// Sets the conditions of a silent node to Unknown.
    MarkSilent {
        /// The node, at the version that the write is conditional on.
        node: Meta,
        /// Each condition's type, with whether the kubelet ever posted it.
        conditions: Vec<(&'static str, bool)>,
    },
    /// Brings a node's taints, labels and health note up to date.
    Update {
        /// The node, at the version that the write is conditional on.
        node: Meta,
        /// What to write.
        change: HealthChange,
    },
    /// Gives the node its first built-in NoExecute taint, on its zone's turn, or takes such taints off.
    Retaint {
        /// The node, at the version that the write is conditional on.
        node: Meta,
        /// All the taints that the node is to have.
        taints: Vec<Taint>,
        /// The zone whose turn this uses, or `None` when the taints are taken off.
        zone: Option<Name>,
    },
    /// Sets a pod's Ready condition to False, which takes it out of its Services.
    MarkUnready {
        /// A pod on a silent node.
        pod: Meta,
        /// When the node fell silent. The earliest goes first.
        since: Timestamp,
    },
    /// Gives a pod the DisruptionTarget condition, before it is deleted.
    MarkTarget {
        /// The pod that is about to go.
        pod: Meta,
        /// When the pod became due to go. The earliest goes first.
        due: Timestamp,
    },
    /// Deletes a pod that a NoExecute taint evicts.
    Delete {
        /// The pod, which is deleted by its UID.
        pod: Meta,
        /// The pod's grace period. It is 0 only if the machine is proved off.
        grace_seconds: i64,
        /// When the pod became due to go. The earliest goes first.
        due: Timestamp,
    },
    /// Asks EC2 whether an unready node's machine is off.
    ReadPower {
        /// The node that is not Ready.
        node: Meta,
        /// The node's EC2 instance.
        instance: InstanceId,
    },
}

/// One write to a Node. `None` leaves a field alone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HealthChange {
    /// All the taints that the node is to have.
    pub taints: Option<Vec<Taint>>,
    /// The labels to set. Others are left alone.
    pub labels: BTreeMap<&'static str, String>,
    /// What davit must remember about the node's health.
    pub note: Option<HealthNote>,
    /// Whether to remove `davit.dev/powered-off`, which has been used and must not serve as proof again.
    pub clears_powered_off: bool,
    /// Who had the taints before davit, if that is to be noted.
    pub owners: Option<Name>,
}

impl HealthAction {
    /// The step and the object under which the history keeps this action's attempts.
    pub fn target(&self) -> (HealthStep, &Meta) {
        match self {
            Self::ReadLease { node } => (HealthStep::ReadLease, node),
            Self::MarkSilent { node, .. } => (HealthStep::MarkSilent, node),
            Self::Update { node, .. } => (HealthStep::Update, node),
            Self::Retaint { node, .. } => (HealthStep::Retaint, node),
            Self::MarkUnready { pod, .. } => (HealthStep::MarkUnready, pod),
            Self::MarkTarget { pod, .. } => (HealthStep::MarkTarget, pod),
            Self::Delete { pod, .. } => (HealthStep::Delete, pod),
            Self::ReadPower { node, .. } => (HealthStep::ReadPower, node),
        }
    }

    pub(crate) fn lane(&self) -> Lane {
        match self {
            Self::MarkUnready { since: time, .. }
            | Self::MarkTarget { due: time, .. }
            | Self::Delete { due: time, .. } => Lane::Drain(*time),
            _ => Lane::Urgent,
        }
    }

    /// What the action must have to itself, or `None` if it conflicts with nothing but itself.
    pub(crate) fn locks(&self) -> Option<Vec<Lock>> {
        let object = Lock::Object(self.target().1.uid.clone().into());
        match self {
            Self::ReadLease { .. } | Self::ReadPower { .. } => None,
            Self::Retaint { zone: Some(zone), .. } => Some(vec![object, Lock::Zone(zone.clone())]),
            _ => Some(vec![object]),
        }
    }
}

impl fmt::Display for HealthAction {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = &self.target().1.key;
        match self {
            Self::ReadLease { .. } => write!(out, "read the Lease of node {key}"),
            Self::MarkSilent { .. } => write!(out, "set the conditions of node {key} to Unknown"),
            Self::Update {
                change: HealthChange { note: Some(HealthNote { out_of_service: Some(_), .. }), .. },
                ..
            } => {
                write!(out, "put node {key} out of service")
            }
            Self::Update { .. } => write!(out, "bring the taints and labels of node {key} up to date"),
            Self::Retaint { zone: Some(_), .. } => write!(out, "taint node {key} NoExecute"),
            Self::Retaint { .. } => write!(out, "lift NoExecute from node {key}, as no node is Ready"),
            Self::MarkUnready { .. } => write!(out, "mark pod {key} not Ready"),
            Self::MarkTarget { .. } => write!(out, "set DisruptionTarget on pod {key}"),
            Self::Delete { grace_seconds: 0, .. } => {
                write!(out, "force-delete pod {key}, whose machine is off")
            }
            Self::Delete { .. } => write!(out, "delete pod {key} for a NoExecute taint"),
            Self::ReadPower { instance, .. } => write!(out, "look up the state of {instance}"),
        }
    }
}
