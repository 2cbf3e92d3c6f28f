//! What a pod's containers ask for, and how far the kubelet has come with a change to that.

use std::{
    collections::BTreeMap,
    fmt,
    ops::{Index, IndexMut},
    sync::Arc,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::constraints::Constraints;
use crate::kernel::{Labels, Name, Quantity, Selector, named_variants};

/// On a pod: a resize that is slow or has failed, as JSON. On a VPA: whose turn it is to be disrupted.
pub const RESIZE_ANNOTATION: &str = "davit.dev/resize-state";
/// With a container's name after it: the size that the container had before its start-up boost.
pub const BOOST_ANNOTATION: &str = "vpaCpuStartupBoost/";

/// The resources that davit sizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    /// Processor time, in cores.
    Cpu,
    /// Memory, in bytes.
    Memory,
}

impl Resource {
    /// Both resources, CPU first.
    pub const ALL: [Self; 2] = [Self::Cpu, Self::Memory];

    /// The resource's name in a pod's spec.
    pub fn as_str(self) -> &'static str {
        ["cpu", "memory"][self as usize]
    }

    /// An amount of this resource, with the suffixes that people use for it.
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
    /// The value for CPU.
    pub cpu: T,
    /// The value for memory.
    pub memory: T,
}

/// An amount of CPU and one of memory. Zero stands for none.
pub type Amounts = PerResource<Quantity>;

impl<T> PerResource<T> {
    /// Works out the value for each resource, CPU first.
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
    /// The amounts as Kubernetes writes them, less those that are not set.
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

/// A container's `resources`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Size {
    /// What the scheduler sets aside for the container.
    pub requests: Amounts,
    /// The most that the container may use.
    pub limits: Amounts,
}

impl Size {
    /// The size as Kubernetes writes it.
    pub fn to_json(self) -> Value {
        json!({"requests": self.requests.to_json(), "limits": self.limits.to_json()})
    }
}

/// When in its pod's life a container runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Role {
    /// One of `spec.containers`.
    #[default]
    Main,
    /// An init container that keeps running beside the main ones.
    Sidecar,
    /// An init container that ends before the main ones start.
    Init,
}

/// One container of a pod, as far as its size goes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Container {
    /// The name that recommendations and policies know it by.
    pub name: Name,
    /// When it runs.
    pub role: Role,
    /// The size that the pod's spec asks for.
    pub spec: Size,
    /// Whether its `resizePolicy` has it restarted when that resource changes.
    pub restarts_for: PerResource<bool>,
    /// `vpaObservedContainers` leaves it out, so the webhook that sized the pod did not see it.
    pub is_unobserved: bool,
    /// The rarer facts, which are boxed because most containers have none.
    pub extra: Option<Box<ContainerExtra>>,
}

/// What only some containers have.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ContainerExtra {
    /// The requests that the kubelet has admitted, where they differ from the spec.
    pub allocated: Option<Amounts>,
    /// The size that the runtime reports, where it differs from the spec.
    pub actual: Option<Size>,
    /// The start and the end of a last run that ended for want of memory.
    pub killed: Option<(Timestamp, Timestamp)>,
    /// The size that the container had before its start-up boost.
    pub before_boost: Option<Size>,
    /// The request and the limit of each resource that davit does not size. They can still get a new pod refused.
    pub others: BTreeMap<Name, (Quantity, Quantity)>,
}

impl Container {
    /// The requests that the kubelet has admitted.
    pub fn allocated(&self) -> Amounts {
        self.extra.as_ref().and_then(|extra| extra.allocated).unwrap_or(self.spec.requests)
    }

    /// The size that the container runs with.
    pub fn actual(&self) -> Size {
        self.extra.as_ref().and_then(|extra| extra.actual).unwrap_or(self.spec)
    }

    pub(crate) fn killed(&self) -> Option<(Timestamp, Timestamp)> {
        self.extra.as_ref()?.killed
    }

    pub(crate) fn other(&self, resource: &str) -> (Quantity, Quantity) {
        self.extra.as_ref().and_then(|extra| extra.others.get(resource).copied()).unwrap_or_default()
    }

    /// The size to go back to, if the container has a start-up boost.
    pub fn before_boost(&self) -> Option<Size> {
        self.extra.as_ref()?.before_boost
    }
}

/// All of a pod that bears on its size, and on where a pod of another size could go.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Sizing {
    /// Init containers first, in the order of the spec.
    pub containers: Box<[Container]>,
    /// The pod's `metadata.generation`, which each resize raises.
    pub generation: i64,
    /// The resize that is under way. `None` once the kubelet has seen this generation, and has nothing left to do.
    pub open: Option<Box<OpenResize>>,
    /// What davit has noted about a resize that is slow or has failed.
    pub note: Option<Box<ResizeNote>>,
    /// The pod has the annotation `vpaInPlaceUpdated`.
    pub is_marked: bool,
    /// Its kubelet reports no resources for a container that runs.
    pub is_unsupported: bool,
    /// What the pod's runtime takes, on top of its containers.
    pub overhead: Amounts,
    /// The pod has `resources` of its own, beside those of its containers.
    pub has_pod_resources: bool,
    /// The scopes of a ResourceQuota that hold for it, less those that depend on its size.
    pub quota_scopes: Labels,
    /// Its node selector and required affinity. A node must match one of these, if there are any.
    pub node_terms: Box<[NodeTerm]>,
    /// `spec.priority`.
    pub priority: i32,
    /// A VPA's webhook has seen the pod, and would size its replacement too.
    pub is_sized_by_vpa: bool,
    /// Its controller, and not the scheduler, gave the pod its node.
    pub is_pinned: bool,
    /// What else it asks of the scheduler, if anything.
    pub constraints: Option<Arc<Constraints>>,
}

impl Sizing {
    /// What else the pod asks of the scheduler.
    pub fn constraints(&self) -> &Constraints {
        self.constraints.as_deref().unwrap_or(Constraints::NONE)
    }
}

/// One term of a pod's required node affinity, with its node selector added.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeTerm {
    /// What the node's labels must match.
    pub labels: Selector,
    /// What `metadata.name` must match, which is the one field that a term can select by.
    pub fields: Selector,
}

/// A resize that the kubelet has not finished.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OpenResize {
    /// How far the kubelet has come.
    pub stage: ResizeStage,
    /// The message of the kubelet's condition.
    pub message: String,
    /// When the stage began, on the kubelet's clock.
    pub since: Timestamp,
}

/// What the kubelet has said of a resize.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ResizeStage {
    /// The kubelet has yet to answer. Any condition is about an earlier generation.
    Unseen,
    /// The node has no room now, and may have later.
    Deferred,
    /// The node can never give the pod this size.
    Infeasible,
    /// The kubelet has admitted the size, and is applying it.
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
    /// Why the attempt was given up, if it was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<ResizeFailure>,
}

/// Why a resize was given up. This is a stored format: only add to it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct ResizeFailure {
    /// The kind of failure.
    pub reason: FailureReason,
    /// What the kubelet or the API server said, or what davit foresaw.
    pub message: String,
    /// A digest of the requests that the pod was left with.
    pub from: String,
}

named_variants!(
    /// Why a resize in place did not work, which decides when it is tried again and whether the pod may be evicted.
    FailureReason {
        #[default]
        Refused,
        Stuck,
        Deferred,
        Infeasible,
        Impossible,
        Foreseen
    }
);

impl FailureReason {
    /// Whether a new pod could have what this one cannot.
    pub(crate) fn allows_eviction(self) -> bool {
        !matches!(self, Self::Refused | Self::Stuck)
    }
}
