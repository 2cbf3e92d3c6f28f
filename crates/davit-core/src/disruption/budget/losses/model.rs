//! What disruptions took, and has yet to come back. These are stored formats: only add to them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    cluster::{Baseline, Node},
    kernel::{InstanceId, Name, NodeName, Uid},
};

/// What disruptions took, as the ledger stores it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Losses {
    /// The workloads that lost Ready pods, or are about to.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub workloads: Vec<LostPods>,
    /// The nodes that are fenced, and the machines that have gone.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub machines: Vec<LostMachine>,
    /// More was lost than the ledger holds, or what it held is unreadable. Only a person can say that all is well.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub incomplete: bool,
    /// When a leader last wrote these. It had taken in every Node that was gone by then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reviewed_at: Option<Timestamp>,
}

impl Losses {
    /// Stands for the policies of a Node that went before they were noted. No policy's name has a bracket.
    pub(super) const ANY_POOL: &str = "(any)";

    pub(crate) fn is_empty(&self) -> bool {
        self.workloads.is_empty() && self.machines.is_empty() && !self.incomplete
    }

    pub(crate) fn is_pool_unknown(pools: &[Name]) -> bool {
        pools.iter().any(|pool| &**pool == Self::ANY_POOL)
    }

    /// Why voluntary work is halted, in one sentence for each cause.
    pub fn halts(&self) -> impl Iterator<Item = String> {
        let workloads = self.workloads.iter().filter(|lost| lost.halted).map(|lost| {
            let ready = match lost.baseline.ready {
                Baseline::ALL => "former".into(),
                count => count.to_string(),
            };
            format!(
                "{} is not back to its {ready} Ready pods, since {} was disrupted.",
                lost.baseline, lost.node
            )
        });
        let machines = self.machines.iter().filter(|lost| lost.halted);
        let unknown = "More was lost than davit's ledger can hold, or the ledger is damaged.";
        workloads
            .chain(machines.map(|lost| format!("Nothing has replaced the machine of {}.", lost.node)))
            .chain(self.incomplete.then(|| unknown.to_owned()))
    }

    /// What is left once a person has accepted all that is missing now. Drains under way are still followed.
    pub fn resumed(&self) -> Self {
        let mut rest = Self { incomplete: false, ..self.clone() };
        rest.workloads.retain(|lost| lost.short_since.is_none());
        rest.machines.retain(|lost| !lost.is_missing());
        rest
    }
}

/// A workload that lost a Ready pod with a node, or is about to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LostPods {
    /// The workload, and how many Ready pods it must get back to.
    #[serde(flatten)]
    pub baseline: Baseline,
    /// The last node to take one of its pods, or `pod/NAME` for a pod that a resize took.
    pub node: NodeName,
    /// When that pod was taken.
    pub taken_at: Timestamp,
    /// The policies that select any such node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pools: Vec<Name>,
    /// Set while it has fewer Ready pods than it had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub short_since: Option<Timestamp>,
    /// It has been short for longer than the settle time-out.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub halted: bool,
}

/// A node that davit has fenced, followed until it is given back or, if it goes, until nothing is owed for it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LostMachine {
    /// The Node's name.
    pub node: NodeName,
    /// The Node's UID, since another node may take its name.
    pub uid: Uid,
    /// When its disruption began. Only a later node can replace it.
    pub since: Timestamp,
    /// The policies that select it. They are stored because the Node may go.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pools: Vec<Name>,
    /// The labels that those policies' budgets go by, and those that mark a control-plane node.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Its EC2 instance, if it is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance: Option<InstanceId>,
    /// That instance's Auto Scaling group, once it is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<Name>,
    /// Its MachineDeployment, as namespace/name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deployment: Option<String>,
    /// Its fence leaves its pods running, so its workloads are not followed until a drain takes the fence over.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cordon_only: bool,
    /// Another machine is expected in its place.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub owed: bool,
    /// When its Node was seen to be gone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gone_at: Option<Timestamp>,
    /// The node that took its place. It is kept for a while, so that one new node does not stand in for two that
    /// were lost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaced_by: Option<NodeName>,
    /// It has been missing for longer than the settle time-out.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub halted: bool,
}

impl LostMachine {
    pub(crate) fn is_control_plane(&self) -> bool {
        Node::CONTROL_PLANE_LABELS.iter().any(|role| self.labels.contains_key(*role))
    }

    /// Whether the machine has gone, and is still owed.
    pub fn is_missing(&self) -> bool {
        self.owed && self.gone_at.is_some()
    }
}

/// The Auto Scaling group that an instance is or was in, for telling whether a lost machine is still owed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PoolSnapshot {
    /// The instance was in none, or its group has been deleted.
    NoGroup,
    /// The instance is or was in this group.
    Group {
        /// The group's name.
        name: Name,
        /// Its desired capacity.
        desired: u32,
        /// Its instances that are in service.
        in_service: Vec<InstanceId>,
    },
}
