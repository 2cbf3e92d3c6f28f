//! A `VerticalPodAutoscaler`, and what sizing its pods needs of other kinds.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{
    cluster::{Amounts, PerResource, Resource},
    disruption::{Turn, TurnNote},
    kernel::{Meta, Name, Quantity, Reference, Uid, named_variants, objects},
};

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
    pub(crate) fn surging_turn(&self, pod: &Uid) -> Option<&Turn> {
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

objects!(Vpa);
