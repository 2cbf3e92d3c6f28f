//! What a pod's containers ask for, and how far the kubelet has come with a change to that.

use std::{
    collections::BTreeMap,
    fmt,
    ops::{Index, IndexMut},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::kernel::{Labels, Name, Quantity, Selector, named_variants};

/// On a pod: a resize that is slow or has failed, as JSON. On a VPA: whose turn it is to be disrupted.
pub const RESIZE_ANNOTATION: &str = "davit.dev/resize-state";
/// With a container's name after it: the size that the container had before its start-up boost.
pub const BOOST_ANNOTATION: &str = "vpaCpuStartupBoost/";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Cpu,
    Memory,
}

impl Resource {
    pub const ALL: [Self; 2] = [Self::Cpu, Self::Memory];

    pub fn as_str(self) -> &'static str {
        ["cpu", "memory"][self as usize]
    }

    pub fn print(self, quantity: Quantity) -> String {
        if self == Self::Cpu { quantity.decimal() } else { quantity.binary() }
    }

    /// A millicore or a byte, in thousandths.
    pub fn unit(self) -> i128 {
        if self == Self::Cpu { 1 } else { 1000 }
    }
}

/// One value for each resource.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct PerResource<T> {
    pub cpu: T,
    pub memory: T,
}

/// Zero stands for none.
pub type Amounts = PerResource<Quantity>;

impl<T> PerResource<T> {
    pub fn of(mut value: impl FnMut(Resource) -> T) -> Self {
        Self { cpu: value(Resource::Cpu), memory: value(Resource::Memory) }
    }
}

impl<T> Index<Resource> for PerResource<T> {
    type Output = T;

    fn index(&self, resource: Resource) -> &T {
        if resource == Resource::Cpu { &self.cpu } else { &self.memory }
    }
}

impl<T> IndexMut<Resource> for PerResource<T> {
    fn index_mut(&mut self, resource: Resource) -> &mut T {
        if resource == Resource::Cpu { &mut self.cpu } else { &mut self.memory }
    }
}

impl Amounts {
    /// As Kubernetes writes them, less those that are not set.
    pub fn to_json(self) -> Value {
        let entry = |it: Resource| Some((it.as_str().to_owned(), it.print(self[it].if_set()?).into()));
        Value::Object(Resource::ALL.into_iter().filter_map(entry).collect())
    }
}

impl fmt::Display for Amounts {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |it: Resource| Some(format!("{} {}", it.as_str(), it.print(self[it].if_set()?)));
        let parts: Vec<_> = Resource::ALL.into_iter().filter_map(part).collect();
        out.write_str(&if parts.is_empty() { "none".into() } else { parts.join(", ") })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Size {
    pub requests: Amounts,
    pub limits: Amounts,
}

impl Size {
    pub fn to_json(self) -> Value {
        json!({"requests": self.requests.to_json(), "limits": self.limits.to_json()})
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Role {
    #[default]
    Main,
    Sidecar,
    Init,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Container {
    pub name: Name,
    pub role: Role,
    pub spec: Size,
    pub restarts_for: PerResource<bool>,
    /// `vpaObservedContainers` leaves it out, so the webhook that sized the pod did not see it.
    pub is_unobserved: bool,
    /// Most containers have none of this.
    pub extra: Option<Box<ContainerExtra>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ContainerExtra {
    /// The requests that the kubelet has admitted, and what the runtime reports, where they differ from the spec.
    pub allocated: Option<Amounts>,
    pub actual: Option<Size>,
    /// Its last run ended for want of memory: when that began and ended.
    pub killed: Option<(Timestamp, Timestamp)>,
    pub before_boost: Option<Size>,
    /// The request and the limit of each resource that davit does not size. They can still get a new pod refused.
    pub others: BTreeMap<Name, (Quantity, Quantity)>,
}

impl Container {
    pub fn allocated(&self) -> Amounts {
        self.extra.as_ref().and_then(|extra| extra.allocated).unwrap_or(self.spec.requests)
    }

    pub fn actual(&self) -> Size {
        self.extra.as_ref().and_then(|extra| extra.actual).unwrap_or(self.spec)
    }

    pub(crate) fn killed(&self) -> Option<(Timestamp, Timestamp)> {
        self.extra.as_ref()?.killed
    }

    pub(crate) fn other(&self, resource: &str) -> (Quantity, Quantity) {
        self.extra.as_ref().and_then(|extra| extra.others.get(resource).copied()).unwrap_or_default()
    }

    pub fn before_boost(&self) -> Option<Size> {
        self.extra.as_ref()?.before_boost
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Sizing {
    /// Init containers first, in the order of the spec.
    pub containers: Box<[Container]>,
    pub generation: i64,
    /// `None` once the kubelet has seen this generation, and has nothing left to do.
    pub open: Option<Box<OpenResize>>,
    pub note: Option<Box<ResizeNote>>,
    /// It has `vpaInPlaceUpdated`.
    pub is_marked: bool,
    /// Its kubelet reports no resources for a container that runs.
    pub is_unsupported: bool,
    pub overhead: Amounts,
    /// It has `resources` of its own, beside those of its containers.
    pub has_pod_resources: bool,
    /// The scopes of a ResourceQuota that hold for it, less those that depend on its size.
    pub quota_scopes: Labels,
    /// Its node selector and required affinity. A node must match one of these, if there are any.
    pub node_terms: Box<[NodeTerm]>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeTerm {
    pub labels: Selector,
    /// On `metadata.name`, the one field that a term can select by.
    pub fields: Selector,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OpenResize {
    pub stage: ResizeStage,
    pub message: String,
    /// On the kubelet's clock.
    pub since: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ResizeStage {
    /// Any condition is about an earlier generation.
    Unseen,
    Deferred,
    Infeasible,
    InProgress,
}

/// One attempt on one pod. This is a stored format: only add to it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct ResizeNote {
    /// The pod's generation while it held the attempt's values.
    pub generation: i64,
    /// The attempt's requests, summed over the containers.
    pub wanted: Amounts,
    /// When its time-out began to run, or when it failed.
    pub since: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<ResizeFailure>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct ResizeFailure {
    pub reason: FailureReason,
    pub message: String,
    /// A digest of the requests that the pod was left with.
    pub from: String,
}

named_variants!(FailureReason {
    #[default]
    Refused,
    Stuck,
    Deferred,
    Infeasible,
    Impossible,
    Foreseen
});

impl FailureReason {
    /// Whether a new pod could have what this one cannot.
    pub(crate) fn allows_eviction(self) -> bool {
        !matches!(self, Self::Refused | Self::Stuck)
    }
}
