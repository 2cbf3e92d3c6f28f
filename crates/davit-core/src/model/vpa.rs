//! A `VerticalPodAutoscaler`, and what sizing its pods needs of other kinds.

use std::fmt;

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Amounts, Meta, Name, PerResource, Quantity, Resource, Size, named_variants};
use crate::selector::Selector;

/// The kinds that are read whole, each with its API and plural. Any other is read through `/scale`.
pub const BUILT_IN_OWNERS: [(&str, &str, &str); 7] = [
    ("Deployment", "/apis/apps/v1", "deployments"),
    ("ReplicaSet", "/apis/apps/v1", "replicasets"),
    ("StatefulSet", "/apis/apps/v1", "statefulsets"),
    ("DaemonSet", "/apis/apps/v1", "daemonsets"),
    ("Job", "/apis/batch/v1", "jobs"),
    ("CronJob", "/apis/batch/v1", "cronjobs"),
    ("ReplicationController", "/api/v1", "replicationcontrollers"),
];

/// An object that may own pods.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reference {
    pub namespace: Name,
    pub kind: Name,
    pub name: Name,
    /// `None` for a built-in owner.
    pub api_version: Option<Name>,
}

impl Reference {
    /// Old manifests name groups that these kinds have left. Only a group with a dot is another project's.
    pub fn new(namespace: &Name, api_version: &str, kind: &str, name: &str) -> Self {
        let is_custom = api_version.contains('.');
        let known = BUILT_IN_OWNERS.iter().find(|(known, ..)| !is_custom && known.eq_ignore_ascii_case(kind));
        Self {
            namespace: namespace.clone(),
            kind: known.map_or(kind, |(known, ..)| known).into(),
            name: name.into(),
            api_version: known.is_none().then(|| api_version.into()),
        }
    }

    /// Whether its pods may be those of any workload in its namespace.
    pub(crate) fn may_own_workloads(&self) -> bool {
        self.api_version.is_some() || &*self.kind == "CronJob"
    }

    pub fn names(&self, other: &Self) -> bool {
        (&self.name, &self.kind, &self.namespace) == (&other.name, &other.kind, &other.namespace)
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}

/// What a read of an owner found.
#[derive(Clone, Debug, PartialEq)]
pub enum OwnerLook {
    Found(Workload),
    Missing,
    /// Its kind is not served, or has no `/scale`.
    NotScalable,
    Unreadable(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Workload {
    pub selector: Option<Selector>,
    /// `None` where only the live pods tell.
    pub replicas: Option<u32>,
    /// How many of those it has yet to create.
    pub uncreated: u32,
    pub parent: Option<Reference>,
}

named_variants!(UpdateMode {
    #[default]
    Recreate,
    Auto,
    InPlaceOrRecreate,
    InPlace,
    Initial,
    Off
});

impl UpdateMode {
    pub fn resizes(self) -> bool {
        matches!(self, Self::InPlaceOrRecreate | Self::InPlace)
    }

    pub fn evicts(self) -> bool {
        matches!(self, Self::Recreate | Self::Auto | Self::InPlaceOrRecreate)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Vpa {
    pub meta: Meta,
    /// Changes with the spec, and with nothing else.
    pub spec_digest: String,
    pub generation: i64,
    /// Why it cannot be used. All that follows is then empty.
    pub error: Option<String>,
    /// The first value that makes no sense, and how it is read.
    pub flaw: Option<String>,
    pub target: Reference,
    pub mode: UpdateMode,
    pub min_replicas: Option<u32>,
    pub oom_threshold: Option<SignedDuration>,
    pub requirements: Vec<EvictionRequirement>,
    pub policies: Vec<ContainerPolicy>,
    pub boost: Option<Boost>,
    /// Empty for the default one.
    pub recommenders: Vec<Name>,
    /// The containers whose CPU is to be in whole cores.
    pub whole_cores: Vec<Name>,
    pub recommendations: Vec<Recommendation>,
    pub conditions: Vec<VpaCondition>,
    pub observed_generation: i64,
    pub note: TurnNote,
    /// A webhook denies every write to this spec, so the note is the ledger's.
    pub is_noted_in_ledger: bool,
}

impl Vpa {
    /// The first for the container by name, or else the last for all. They are never merged.
    pub fn policy(&self, container: &str) -> &ContainerPolicy {
        let own = self.policies.iter().find(|policy| &*policy.name == container);
        own.or_else(|| self.policies.iter().rfind(|policy| policy.name == "*")).unwrap_or(&NO_POLICY)
    }

    pub(crate) fn boost_of(&self, container: &str) -> Option<Boost> {
        let policy = self.policy(container);
        policy.boost.or(self.boost).filter(|_| !policy.is_off)
    }

    /// Whether it has any say in the size of a pod.
    pub fn sizes_pods(&self) -> bool {
        let boosts = self.boost.is_some() || self.policies.iter().any(|policy| policy.boost.is_some());
        self.error.is_none() && (self.mode != UpdateMode::Off || boosts)
    }

    /// The turn that keeps a replacement up for the pod.
    pub(crate) fn surging_turn(&self, pod: &Name) -> Option<&Turn> {
        self.note
            .turns
            .iter()
            .find(|turn| turn.uid == *pod && turn.surges && self.note.spec == self.spec_digest)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct EvictionRequirement {
    pub resources: Vec<Resource>,
    pub wants_higher: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ContainerPolicy {
    pub name: String,
    pub min: Amounts,
    pub max: Amounts,
    /// Neither, under `mode: Off`.
    pub controls: PerResource<bool>,
    pub is_off: bool,
    pub controls_limits: bool,
    pub boost: Option<Boost>,
    /// These replace the recommender's flags.
    pub oom_ratio: Option<Quantity>,
    pub oom_least: Option<Quantity>,
    pub memory_interval: Option<SignedDuration>,
    pub memory_intervals: Option<u32>,
}

const NOTHING: Amounts = Amounts { cpu: Quantity::ZERO, memory: Quantity::ZERO };
static NO_POLICY: ContainerPolicy = ContainerPolicy {
    name: String::new(),
    min: NOTHING,
    max: NOTHING,
    controls: PerResource { cpu: true, memory: true },
    is_off: false,
    controls_limits: true,
    boost: None,
    oom_ratio: None,
    oom_least: None,
    memory_interval: None,
    memory_intervals: None,
};

/// The CPU request of a starting container is multiplied by `factor`, and then raised by `extra`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Boost {
    pub factor: u32,
    pub extra: Quantity,
    /// How long it lasts once the pod is Ready.
    pub duration: SignedDuration,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Recommendation {
    pub container_name: String,
    pub target: Amounts,
    pub lower_bound: Amounts,
    pub upper_bound: Amounts,
    pub uncapped_target: Amounts,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VpaCondition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Option<Timestamp>,
}

/// The namespaces whose VPAs davit uses.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct VpaScope {
    /// `None` for every one.
    pub only: Option<Name>,
    pub ignored: Vec<Name>,
}

impl VpaScope {
    pub fn covers(&self, namespace: &Name) -> bool {
        self.only.as_ref().is_none_or(|only| only == namespace) && !self.ignored.contains(namespace)
    }
}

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
    pub uid: Name,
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
    pub uid: Name,
    pub size: String,
    pub at: Timestamp,
    /// No pod that existed then was created later, on the server's clock.
    pub newest: Timestamp,
    /// A later pod was born with the same size.
    pub futile: bool,
}
