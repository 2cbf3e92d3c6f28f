//! A `VerticalPodAutoscaler`, as davit reads it.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::labelled::Written;
use crate::{
    cluster::{Amounts, PerResource, Resource},
    disruption::{Shrink, Turn, TurnNote},
    kernel::{Meta, Name, Quantity, Reference, Uid, named_variants, objects},
};

/// The condition of a VPA whose recommendation rests on too little history to lower a request by.
pub(super) const LOW_CONFIDENCE: &str = "LowConfidence";
/// The condition of a VPA whose history has yet to come from Prometheus.
pub(super) const FETCHING_HISTORY: &str = "FetchingHistory";

const NOTHING: Amounts = Amounts { cpu: Quantity::ZERO, memory: Quantity::ZERO };
/// The policy of a container that no policy names.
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
    /// Whether running pods are resized in place.
    pub fn resizes(self) -> bool {
        matches!(self, Self::InPlaceOrRecreate | Self::InPlace)
    }

    /// Whether a pod may be evicted for its size.
    pub fn evicts(self) -> bool {
        matches!(self, Self::Recreate | Self::Auto | Self::InPlaceOrRecreate)
    }
}

/// A `VerticalPodAutoscaler`'s spec and status, with davit's note on it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Vpa {
    /// The VPA's identity and version.
    pub meta: Meta,
    /// A digest that changes with the spec, and with nothing else.
    pub spec_digest: String,
    /// `metadata.generation`.
    pub generation: i64,
    /// Why the VPA cannot be used. The fields that follow are then empty.
    pub error: Option<String>,
    /// The first value that makes no sense, and how it is read.
    pub flaw: Option<String>,
    /// The workload whose pods it sizes.
    pub target: Reference,
    /// How running pods get their size.
    pub mode: UpdateMode,
    /// How many live pods a controller needs before one is disrupted. It replaces `--min-replicas`.
    pub min_replicas: Option<u32>,
    /// How soon after its start an OOM kill makes a pod due. It replaces `--evict-after-oom-threshold`.
    pub oom_threshold: Option<SignedDuration>,
    /// What a change must do to be worth an eviction. All must be met.
    pub requirements: Vec<EvictionRequirement>,
    /// The policies for containers, in the order of the spec.
    pub policies: Vec<ContainerPolicy>,
    /// The start-up boost of each container whose policy gives none.
    pub boost: Option<Boost>,
    /// The recommenders that it names. It is empty for the default one.
    pub recommenders: Vec<Name>,
    /// The containers whose CPU is to be in whole cores.
    pub whole_cores: Vec<Name>,
    /// The recommendation in its status, for each container.
    pub recommendations: Vec<Recommendation>,
    /// The conditions in its status.
    pub conditions: Vec<VpaCondition>,
    /// The generation that the status was made for, or 0 if it does not say.
    pub observed_generation: i64,
    /// Which pods have a turn to be disrupted, and the last eviction.
    pub note: TurnNote,
    /// Whether the note is kept in the ledger, because a webhook denies every write to a VPA with this spec.
    pub is_noted_in_ledger: bool,
    /// What davit last wrote, if it keeps this VPA for a labelled namespace.
    pub written: Option<Box<Written>>,
}

impl Vpa {
    /// Whether davit keeps this VPA for a labelled namespace.
    pub fn is_own(&self) -> bool {
        self.written.is_some()
    }

    /// The container's policy: the first that names it, or else the last for all containers. Policies are never
    /// merged.
    ///
    /// Upstream's is `GetContainerResourcePolicy`:
    /// <https://github.com/kubernetes/autoscaler/blob/master/vertical-pod-autoscaler/pkg/utils/vpa/api.go>
    pub fn policy(&self, container: &str) -> &ContainerPolicy {
        let own = self.policies.iter().find(|policy| &*policy.name == container);
        own.or_else(|| self.policies.iter().rfind(|policy| policy.name == "*")).unwrap_or(&NO_POLICY)
    }

    pub(super) fn boost_of(&self, container: &str) -> Option<Boost> {
        let policy = self.policy(container);
        if policy.is_off { None } else { policy.boost.or(self.boost) }
    }

    /// Whether the VPA has any say in the size of a pod.
    pub fn sizes_pods(&self) -> bool {
        let boosts = self.boost.is_some() || self.policies.iter().any(|policy| policy.boost.is_some());
        self.error.is_none() && (self.mode != UpdateMode::Off || boosts)
    }

    /// Of several VPAs with one target, that with the lowest rank has it.
    pub(crate) fn rank(&self) -> (bool, Timestamp) {
        (!self.sizes_pods(), self.meta.created)
    }

    /// The condition that forbids lowering any request, if there is one.
    pub(crate) fn lack_of_history(&self) -> Option<&VpaCondition> {
        self.conditions
            .iter()
            .find(|it| it.status == "True" && [LOW_CONFIDENCE, FETCHING_HISTORY].contains(&&*it.r#type))
    }

    /// The trial of less memory, unless the spec has changed since it was stored.
    pub(super) fn shrink(&self) -> Option<&Shrink> {
        self.note.shrink.as_deref().filter(|_| self.note.spec == self.spec_digest)
    }

    /// Why no pod's memory is lowered, in a sentence, if a kill has halted that.
    pub fn halt(&self) -> Option<String> {
        let shrink = self.shrink()?;
        let kill = shrink.killed.as_ref()?;
        let change = shrink.containers.get(&kill.container).copied().unwrap_or_default();
        let (from, to) = (change.from.binary(), change.to.binary());
        Some(format!(
            "The memory of {} is not lowered since {}, as pod {} was killed for memory after its container {} went from {from} to {to}.",
            self.target, kill.at, kill.pod, kill.container
        ))
    }

    /// The turn that keeps a replacement up for the pod.
    pub(super) fn surging_turn(&self, pod: &Uid) -> Option<&Turn> {
        self.note
            .turns
            .iter()
            .find(|turn| turn.uid == *pod && turn.surges && self.note.spec == self.spec_digest)
    }
}

/// One of a VPA's `evictionRequirements`.
#[derive(Clone, Debug, PartialEq)]
pub struct EvictionRequirement {
    /// The resources of which at least one must change in the wanted direction.
    pub resources: Vec<Resource>,
    /// Whether the target must be higher than the request. If not, it must be lower.
    pub wants_higher: bool,
}

/// One of a VPA's `containerPolicies`.
#[derive(Clone, Debug, PartialEq)]
pub struct ContainerPolicy {
    /// The container's name, or `*` for all.
    pub name: String,
    /// `minAllowed`, or zero for no bound.
    pub min: Amounts,
    /// `maxAllowed`, or zero for no bound. It wins over `min`.
    pub max: Amounts,
    /// Which resources the VPA sizes. Under `mode: Off` it sizes neither.
    pub controls: PerResource<bool>,
    /// Whether the policy says `mode: Off`.
    pub is_off: bool,
    /// Whether limits keep their ratio to the requests. It is false under `RequestsOnly`.
    pub controls_limits: bool,
    /// The container's own start-up boost.
    pub boost: Option<Boost>,
    /// Replaces `--oom-bump-up-ratio`.
    pub oom_ratio: Option<Quantity>,
    /// Replaces `--oom-min-bump-up-bytes`.
    pub oom_least: Option<Quantity>,
    /// Replaces `--memory-aggregation-interval`.
    pub memory_interval: Option<SignedDuration>,
    /// Replaces `--memory-aggregation-interval-count`.
    pub memory_intervals: Option<u32>,
}

/// A start-up boost: more CPU for a container while it starts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Boost {
    /// What the CPU request is multiplied by.
    pub factor: u32,
    /// What is added to the request after that.
    pub extra: Quantity,
    /// How long the boost lasts once the pod is Ready.
    pub duration: SignedDuration,
}

/// One container's recommendation, as a VPA's status holds it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Recommendation {
    /// The container that it is for.
    pub container_name: String,
    /// The requests that the container should have.
    pub target: Amounts,
    /// A request below this makes the pod due for a resize.
    pub lower_bound: Amounts,
    /// A request above this makes the pod due too.
    pub upper_bound: Amounts,
    /// The target before the policy's bounds were applied.
    pub uncapped_target: Amounts,
}

/// One condition in a VPA's status.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VpaCondition {
    /// What the condition is about, such as `RecommendationProvided`.
    pub r#type: String,
    /// `True` or `False`.
    pub status: String,
    /// Why, in one word.
    pub reason: String,
    /// Why, in a sentence.
    pub message: String,
    /// When the status last changed.
    pub last_transition_time: Option<Timestamp>,
}

objects!(Vpa);
