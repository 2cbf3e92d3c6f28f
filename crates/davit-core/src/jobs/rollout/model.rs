//! `NodeRollout`, and what both kinds of rollout store. The comments on stored fields are the CRD's descriptions.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    brake::{Brake, BrakeSpec},
    in_place::{InPlaceSpec, InPlaceState},
};
use crate::kernel::{Amount, InstanceId, LabelSelector, Meta, Name, Span, named_variants, objects};

/// davit's own kind, which keeps Auto Scaling groups up to date, or works on nodes in place.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeRollout {
    /// Its identity and version. Of two that name one group, the older has it.
    pub meta: Meta,
    /// `metadata.generation`, which rises with each change to the spec.
    pub generation: i64,
    /// It has a deletion timestamp, so davit only puts its groups back as they were.
    pub is_deleting: bool,
    /// All of its finalizers. davit's own stays while there is anything to undo.
    pub finalizers: Vec<String>,
    /// What its owner asks for.
    pub spec: RolloutSpec,
    /// Its progress, and all that the next leader must know.
    pub status: RolloutStatus,
}

/// Which nodes are kept up to date, how, and how fast.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutSpec {
    /// The names of the Auto Scaling groups. At most 20. Each is rolled by itself, within the limits. Give either this or inPlace.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 20), inner(length(min = 1, max = 255)))]
    pub groups: Vec<String>,
    /// The nodes that inPlace is for. An empty selector is for every node.
    pub node_selector: Option<LabelSelector>,
    /// What is done to each selected node that is due, in place of replacing its machine.
    pub in_place: Option<Box<InPlaceSpec>>,
    /// How many machines a group may have above its size: a count, or a percentage rounded up. By default 1.
    pub max_surge: Option<Amount>,
    /// How many of its size may be unavailable: a count, or a percentage rounded down. By default 0, or 1 with no surge. With inPlace it is how many nodes go at once: at least 1, and by default 10% rounded up.
    pub max_unavailable: Option<Amount>,
    /// A node that is older than this is outdated. At least 1h.
    pub max_age: Option<Span>,
    /// From this time on, a node that was created before it is outdated. Set it to now to replace every node. With inPlace, it asks for the work once on every node that is there by then.
    pub after: Option<Timestamp>,
    /// Start nothing more. A drain that has begun is finished, and its machine terminated or worked on.
    pub paused: Option<bool>,
    #[allow(missing_docs, reason = "a flattened field has no description in the CRD")]
    #[serde(flatten)]
    pub brake: BrakeSpec,
}

named_variants!(RolloutPhase {
    #[default]
    UpToDate,
    Paused,
    Rolling,
    Blocked,
    Refused,
    Halted
});

/// How far a rollout, or one group of it, has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Progress {
    /// Blocked, Refused and Halted need a person.
    pub phase: RolloutPhase,
    /// What is happening, or what it waits for.
    pub message: String,
    /// How many machines there should be.
    #[schemars(with = "i32")]
    pub replicas: u32,
    /// How many are up to date and available.
    #[schemars(with = "i32")]
    pub updated: u32,
}

/// How far the rollout has come, and what davit must undo.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RolloutStatus {
    /// The generation that this status describes.
    pub observed_generation: i64,
    #[allow(missing_docs, reason = "a flattened field has no description in the CRD")]
    #[serde(flatten)]
    pub progress: Progress,
    /// Each group that the rollout names, or has yet to put back as it was.
    pub groups: Vec<GroupState>,
    /// How far the work in place has come.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_place: Option<InPlaceState>,
}

impl RolloutStatus {
    /// Whether there is anything for davit to finish or undo.
    pub(crate) fn is_held(&self) -> bool {
        self.groups.iter().any(GroupState::is_held)
            || self.in_place.as_ref().is_some_and(|it| !it.nodes.is_empty())
    }

    /// The halt of the rollout, or of its first group that has one.
    pub fn halt(&self) -> Option<&super::Halt> {
        let brakes = self.groups.iter().map(|it| &it.brake).chain(self.in_place.iter().map(|it| &it.brake));
        brakes.flatten().find_map(|brake| brake.halt.as_ref())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupState {
    /// The Auto Scaling group.
    pub name: String,
    #[serde(flatten)]
    pub progress: Progress,
    /// How much of its desired capacity davit has added, and will take away.
    #[schemars(with = "i32")]
    pub surge: u32,
    /// How many machines davit has terminated whose replacements are not available yet.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "i32")]
    pub unreplaced: u32,
    /// How many machines someone else has added to its size that are not available yet.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "i32")]
    pub growth: u32,
    /// Capacity that davit asked for and someone else took back, as an autoscaler does when a machine never joins.
    #[serde(skip_serializing_if = "is_default")]
    pub taken_back: TakenBack,
    /// davit suspended AZRebalance, and will resume it.
    #[serde(rename = "suspendedAZRebalance")]
    pub suspended_rebalancing: bool,
    /// The instances that are replaced at the end, so that AZRebalance finds the zones even.
    pub unbalanced: Vec<InstanceId>,
    /// The instances whose drains were stuck, and were put off so that others could go first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub deferred: Vec<InstanceId>,
    /// When davit raised the desired capacity, unless it has lowered it since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub raised_at: Option<Timestamp>,
    /// The instances that are to be drained and terminated.
    pub leaving: Vec<Leaver>,
    /// The one call that may be on its way to AWS.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<GroupCallNote>,
    /// Calls that never showed. A replica that was frozen may still send one, and davit then undoes it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unconfirmed_calls: Vec<GroupCallNote>,
    /// When a call last took effect or, before any has, when the rollout began to wait.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resized_at: Option<Timestamp>,
    /// The canary, and any halt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub brake: Option<Box<Brake>>,
    /// Rises with every change to this entry. No look at the group from before that is used.
    pub serial: i64,
}

impl GroupState {
    /// Whether there is anything for davit to finish or undo.
    pub(crate) fn is_held(&self) -> bool {
        self.is_under_way()
            || self.suspended_rebalancing
            || self.call.is_some()
            || !self.unconfirmed_calls.is_empty()
    }

    /// Whether machines are being added or taken away.
    pub(crate) fn is_under_way(&self) -> bool {
        let is_resizing = self.call.as_ref().is_some_and(|call| call.suspends_rebalancing.is_none());
        self.surge > 0 || is_resizing || !self.leaving.is_empty()
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TakenBack {
    /// How often that has happened since davit last terminated a machine.
    #[schemars(with = "i32")]
    pub times: u32,
    /// When it last happened.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<Timestamp>,
    /// How far that has left the desired capacity below the group's size.
    #[schemars(with = "i32")]
    pub below_size: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Leaver {
    /// Its id.
    pub instance: InstanceId,
    /// The name of its NodeDisruption.
    pub disruption: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GroupCallNote {
    /// The instance to terminate. With neither this nor suspendsAZRebalance, the call sets the desired capacity.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance: Option<InstanceId>,
    /// The call suspends AZRebalance if this is true, and resumes it if this is false.
    #[serde(rename = "suspendsAZRebalance", skip_serializing_if = "Option::is_none")]
    pub suspends_rebalancing: Option<bool>,
    /// The desired capacity before the call.
    #[schemars(with = "i32")]
    pub from: u32,
    /// The desired capacity after it.
    #[schemars(with = "i32")]
    pub to: u32,
    /// When it was noted.
    pub at: Timestamp,
}

impl GroupCallNote {
    pub(crate) fn is_raise(&self) -> bool {
        self.to > self.from
    }

    /// The instance that it terminates with no decrement, so that the group launches another.
    pub(crate) fn replaces(&self) -> Option<&InstanceId> {
        if self.to == self.from { self.instance.as_ref() } else { None }
    }
}

objects!(NodeRollout);
