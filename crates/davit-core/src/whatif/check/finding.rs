//! One thing that `davit check` has found, and how bad it is.

use std::{cmp::Reverse, collections::BTreeSet};

use serde::{Serialize, Serializer};

use super::apps::{App, Member};
use crate::kernel::{Name, NodeName};

/// How bad a finding is, from the worst to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Severity {
    /// The cluster would not survive it: an app is down, a pod has no room, or a drain never ends.
    Critical,
    /// It would hurt, and the cluster would recover.
    Warning,
    /// It is expected, or could not be judged.
    Info,
}

macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident = $name:literal,)*) => {
        /// What a finding is about. Among findings of one severity, this is their order.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum FindingKind { $($(#[$doc])* $kind),* }

        impl FindingKind {
            /// Every kind.
            pub const ALL: &[Self] = &[$(Self::$kind),*];

            /// The name that begins a finding's id. People keep it in their accepts, so it never changes.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$kind => $name),* }
            }
        }
    };
}

kinds! {
    /// A kind of object could not be listed.
    Unlisted = "unlisted",
    /// A pod would have no room on any node that is left.
    NoRoom = "no-room",
    /// No controller would make the pod again.
    BarePod = "bare-pod",
    /// All of an app's replicas are on one node.
    OneNode = "one-node",
    /// An app would have no Ready pod, for a reason that no other kind names.
    Down = "down",
    /// All of an app's replicas are in one zone, of several.
    OneZone = "one-zone",
    /// An app has one replica.
    SingleReplica = "single-replica",
    /// A pod's data is on its node's own disk.
    LocalVolume = "local-volume",
    /// A PDB allows no eviction even when all of its pods are Ready.
    PdbNeverAllows = "pdb-never-allows",
    /// Several PDBs select one pod.
    TwoPdbs = "two-pdbs",
    /// A PDB allows no eviction until more of its pods are Ready.
    PdbExhausted = "pdb-exhausted",
    /// A deadline would take more pods than a PDB allows.
    PdbBroken = "pdb-broken",
    /// A spread would keep a pod Pending for as long as the lost Nodes exist.
    StrictSpread = "strict-spread",
    /// A pod on a spot node needs longer to stop than the notice gives it.
    LongGrace = "long-grace",
    /// A marker or a setting keeps a voluntary drain from ever emptying a node.
    PinnedNode = "pinned-node",
    /// The windows of a node's pods and policies are never all open.
    WindowsNeverOverlap = "windows-never-overlap",
    /// An app's window cannot be read.
    UnreadableWindow = "unreadable-window",
    /// An app would have fewer Ready pods for a time.
    Short = "short",
    /// The model of placement cannot say whether a pod would have room.
    RoomUnknown = "room-unknown",
}

impl Serialize for FindingKind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

/// A workload, as `-o json` names it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct WorkloadName {
    /// The kind of the pods' owner, or `Pod` for a pod that has none.
    pub kind: Name,
    /// The owner's namespace and name.
    pub name: String,
}

/// One thing that is wrong. Its fields are public through `-o json`, and never change.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    /// The kind and what it is about, as in `no-room:deployment/shop/web`. It outlasts pods and nodes.
    pub id: String,
    /// What is wrong.
    pub kind: FindingKind,
    /// How bad it is.
    pub severity: Severity,
    /// The workload that it hurts. Of a PDB's several, it is the one with the most pods.
    pub workload: Option<WorkloadName>,
    /// What would happen.
    pub message: String,
    /// The change that would fix it.
    pub fix: String,
    /// The what-ifs that show it. A standing hazard has none.
    pub what_ifs: Vec<Name>,
    /// The pods that it is about: those of the worst what-if, if there are several.
    pub pods: Vec<String>,
    /// The nodes of those pods.
    pub nodes: Vec<NodeName>,
    /// The PDBs that have a part in it.
    pub pod_disruption_budgets: Vec<String>,
    /// The flag or the annotated object that accepts it.
    pub accepted_by: Option<String>,
    /// Whose annotations may accept it.
    #[serde(skip)]
    pub(super) owner: Owner,
}

/// What a finding belongs to, by its place in [`Apps`](super::apps::Apps).
#[derive(Clone, Copy, Debug)]
pub(super) enum Owner {
    Cluster,
    App(usize),
    Pdb(usize),
}

impl Finding {
    pub(super) fn new(
        kind: FindingKind,
        subject: &str,
        severity: Severity,
        message: String,
        fix: String,
    ) -> Self {
        Self {
            id: format!("{}:{subject}", kind.as_str()).to_lowercase(),
            kind,
            severity,
            workload: None,
            message,
            fix,
            what_ifs: Vec::new(),
            pods: Vec::new(),
            nodes: Vec::new(),
            pod_disruption_budgets: Vec::new(),
            accepted_by: None,
            owner: Owner::Cluster,
        }
    }

    /// A finding about an app. What hurts only a task is never Critical, since a task may simply run again.
    pub(super) fn about(
        app: &App<'_>,
        kind: FindingKind,
        severity: Severity,
        message: String,
        fix: String,
    ) -> Self {
        let name = app.name();
        let severity = if app.is_task { severity.max(Severity::Warning) } else { severity };
        let finding = Self::new(kind, &format!("{}/{}", name.kind, name.name), severity, message, fix);
        Self { workload: Some(name), owner: Owner::App(app.place), ..finding }
    }

    pub(super) fn with_pods<'a>(self, members: impl IntoIterator<Item = &'a Member<'a>> + Clone) -> Self {
        let pods = members.clone().into_iter().map(|member| member.pod.meta.key.to_string()).collect();
        Self { pods, nodes: nodes_of(members), ..self }
    }

    /// Whether it is at least this bad, and nobody has accepted it.
    pub fn counts_as(&self, severity: Severity) -> bool {
        self.severity <= severity && self.accepted_by.is_none()
    }

    pub(super) fn rank(&self) -> impl Ord {
        (self.accepted_by.is_some(), self.severity, self.kind, Reverse(self.pods.len()), &self.id)
    }
}

/// The nodes that these pods are on, each once.
pub(super) fn nodes_of<'a>(members: impl IntoIterator<Item = &'a Member<'a>>) -> Vec<NodeName> {
    let nodes: BTreeSet<_> = members.into_iter().filter_map(|member| member.pod.node.as_ref()).collect();
    nodes.into_iter().cloned().collect()
}
