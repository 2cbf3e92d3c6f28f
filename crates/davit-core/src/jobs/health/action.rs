//! The actions of `--node-health`.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;

use crate::{
    cluster::{HealthNote, Taint},
    kernel::{HealthStep, InstanceId, Lane, Lock, Meta, Name},
};

#[derive(Clone, Debug, PartialEq)]
pub enum HealthAction {
    /// A live read, before a node is called silent.
    ReadLease {
        node: Meta,
    },
    /// Sets these conditions to Unknown, each with whether the kubelet ever posted it.
    MarkSilent {
        node: Meta,
        conditions: Vec<(&'static str, bool)>,
    },
    Update {
        node: Meta,
        change: HealthChange,
    },
    /// Gives the node its first NoExecute taint, on its zone's turn. With no zone, it takes them off.
    Retaint {
        node: Meta,
        taints: Vec<Taint>,
        zone: Option<Name>,
    },
    MarkUnready {
        pod: Meta,
        since: Timestamp,
    },
    MarkTarget {
        pod: Meta,
        due: Timestamp,
    },
    /// No grace is for a machine that is proved off.
    Delete {
        pod: Meta,
        grace_seconds: i64,
        due: Timestamp,
    },
    ReadPower {
        node: Meta,
        instance: InstanceId,
    },
}

/// One write to a Node. `None` leaves a field alone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HealthChange {
    pub taints: Option<Vec<Taint>>,
    pub labels: BTreeMap<&'static str, String>,
    pub note: Option<HealthNote>,
    /// The word that the machine was off has been used, and must not serve again.
    pub clears_powered_off: bool,
    /// Who had the taints before davit, if that is to be noted.
    pub owners: Option<Name>,
}

impl HealthAction {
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

    /// `None` if it conflicts with nothing but itself.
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
