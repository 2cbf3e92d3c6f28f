//! A pod's containers, and what its status says of a resize.

use std::{collections::BTreeMap, fmt};

use davit_core::{
    cluster::{
        Amounts, Container, ContainerExtra, OpenResize, PerResource, ResizeStage, Resource, Role, Size,
        Sizing,
    },
    kernel::{Labels, Name, Quantity, Share},
};
use jiff::Timestamp;
use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};

use super::{
    affinity::Affinity,
    constraints::WirePort,
    pod::{Spec, Status},
};
use crate::kernel::{
    lenient,
    metadata::{Annotations, WireCondition, holds, listed, or_default},
    reply::one_line,
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct WireContainer {
    name: Name,
    resources: Resources,
    restart_policy: String,
    #[serde(deserialize_with = "or_default")]
    resize_policy: Vec<ResizePolicy>,
    #[serde(deserialize_with = "or_default")]
    pub ports: Vec<WirePort>,
}

impl WireContainer {
    /// Whether it keeps running, if it is an init container.
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Resources {
    requests: ResourceList,
    limits: ResourceList,
}

/// CPU and memory, and then any other resources. The first two cost no allocation, and most containers name nothing
/// else.
#[derive(Default)]
pub(super) struct ResourceList(pub Amounts, pub BTreeMap<Name, Quantity>);

impl<'de> Deserialize<'de> for ResourceList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for ResourceList {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("quantities by the names of resources")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
        #[derive(Deserialize)]
        #[serde(field_identifier, rename_all = "lowercase")]
        enum Key {
            Cpu,
            Memory,
            Other(String),
        }
        while let Some((key, quantity)) = map.next_entry()? {
            match key {
                Key::Cpu => self.0.cpu = quantity,
                Key::Memory => self.0.memory = quantity,
                Key::Other(name) => {
                    self.1.insert(name.into(), quantity);
                }
            }
        }
        Ok(self)
    }
}

impl Resources {
    /// The request and the limit of each resource that has either.
    pub fn all(&self) -> BTreeMap<Name, (Quantity, Quantity)> {
        let mut all = self.others();
        all.extend(Resource::ALL.map(|it| (it.as_str().into(), (self.requests.0[it], self.limits.0[it]))));
        all.retain(|_, pair| *pair != Default::default());
        all
    }

    fn others(&self) -> BTreeMap<Name, (Quantity, Quantity)> {
        let (requests, limits) = (&self.requests.1, &self.limits.1);
        let pair =
            |name: &Name| [requests, limits].map(|all| all.get(name).copied().unwrap_or_default()).into();
        requests.keys().chain(limits.keys()).map(|name| (name.clone(), pair(name))).collect()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ResizePolicy {
    resource_name: String,
    restart_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ContainerStatus {
    name: String,
    allocated_resources: Option<Amounts>,
    resources: Option<Size>,
    state: State,
    last_state: State,
}

#[derive(Default, Deserialize)]
struct State {
    running: Option<IgnoredAny>,
    terminated: Option<Terminated>,
    waiting: Option<Waiting>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Waiting {
    reason: String,
}

impl ContainerStatus {
    /// Whether the kubelet has tried to start the container and failed, as with CrashLoopBackOff, ErrImagePull or
    /// CreateContainerError.
    pub fn is_crashing(&self) -> bool {
        let is_failure = |it: &Waiting| it.reason.contains("Err") || it.reason.ends_with("BackOff");
        self.state.waiting.as_ref().is_some_and(is_failure)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Terminated {
    reason: String,
    started_at: Option<Timestamp>,
    finished_at: Option<Timestamp>,
}

pub(super) fn sizing(
    boosts: &BTreeMap<String, String>,
    generation: i64,
    annotations: &Annotations,
    spec: &Spec,
    status: &Status,
) -> Sizing {
    let statuses = status.init_container_statuses.iter().chain(&status.container_statuses);
    let statuses: BTreeMap<_, _> = statuses.map(|status| (&*status.name, status)).collect();
    let observed = annotations.observed_containers.as_deref().map(listed);
    let boosts: BTreeMap<_, Size> =
        boosts.iter().filter_map(|(name, size)| Some((&**name, serde_json::from_str(size).ok()?))).collect();
    // While a resize is pending, what runs stands in for an allocation that the kubelet does not report.
    let is_pending = holds(&status.conditions, "PodResizePending").is_some();
    let container = |wire: &WireContainer, role: Role| {
        let status = if role == Role::Init { None } else { statuses.get(&*wire.name).copied() };
        let actual = status.and_then(|status| status.resources);
        let ends = status.into_iter().flat_map(|status| [&status.state, &status.last_state]);
        let killed = ends.filter_map(|state| state.terminated.as_ref()).find(|end| end.reason == "OOMKilled");
        let spec = Size { requests: wire.resources.requests.0, limits: wire.resources.limits.0 };
        let extra = ContainerExtra {
            others: wire.resources.others(),
            allocated: status
                .and_then(|status| status.allocated_resources)
                .or(if is_pending { actual.map(|it| it.requests) } else { None })
                .filter(|it| *it != spec.requests),
            actual: actual.filter(|it| *it != spec),
            killed: killed.and_then(|end| end.started_at.zip(end.finished_at)),
            before_boost: boosts.get(&*wire.name).copied(),
        };
        let restarts = |resource: &str| {
            wire.resize_policy
                .iter()
                .any(|it| it.resource_name == resource && it.restart_policy == "RestartContainer")
        };
        Container {
            name: wire.name.clone(),
            role,
            spec,
            restarts_for: PerResource::of(|it| restarts(it.as_str())),
            is_unobserved: observed.as_ref().is_some_and(|names| !names.contains(&*wire.name)),
            extra: (extra != ContainerExtra::default()).then(|| Box::new(extra)),
        }
    };
    let role = |wire: &WireContainer| if wire.is_sidecar() { Role::Sidecar } else { Role::Init };
    let first = spec.init_containers.iter().map(|wire| container(wire, role(wire)));
    let containers: Box<[_]> =
        first.chain(spec.containers.iter().map(|wire| container(wire, Role::Main))).collect();
    let running = status.container_statuses.iter().find(|status| status.state.running.is_some());
    Sizing {
        open: open_resize(generation, &containers, status).map(Box::new),
        containers,
        generation,
        note: annotations.resize_state.as_ref().and_then(|note| lenient::note(note)),
        is_marked: annotations.updated_in_place.is_some(),
        is_unsupported: running.is_some_and(|status| status.resources.is_none()),
        overhead: spec.overhead,
        has_pod_resources: spec.resources.as_ref().is_some_and(|it| !it.all().is_empty()),
        quota_scopes: quota_scopes(spec),
        priority: spec.priority.clamp(i32::MIN.into(), i32::MAX.into()) as i32,
        is_sized_by_vpa: observed.is_some() || annotations.updated_in_place.is_some(),
        ..Sizing::default()
    }
}

/// The resize that the kubelet has not finished, if any. Kubernetes 1.33 reports no generations, and there only the
/// allocation tells that the kubelet has yet to look.
fn open_resize(generation: i64, containers: &[Container], status: &Status) -> Option<OpenResize> {
    let is_old = |observed: i64| observed > 0 && observed < generation;
    let is_admitted = containers.iter().all(|it| it.allocated() == it.spec.requests);
    let reports_allocation = status.container_statuses.iter().any(|it| it.allocated_resources.is_some());
    let (pending, progress) =
        (holds(&status.conditions, "PodResizePending"), holds(&status.conditions, "PodResizeInProgress"));
    let is_current =
        |it: &&WireCondition| !is_old(it.observed_generation) && !is_old(status.observed_generation);
    let (stage, condition) = match (pending.filter(is_current), progress) {
        (Some(_), _) if is_admitted && reports_allocation => (ResizeStage::Unseen, None),
        (Some(it), _) if it.reason == "Infeasible" => (ResizeStage::Infeasible, pending),
        (Some(_), _) => (ResizeStage::Deferred, pending),
        (None, Some(it)) if pending.is_none() && is_admitted && is_current(&it) => {
            (ResizeStage::InProgress, progress)
        }
        (None, None) if pending.is_none() && is_admitted && !is_old(status.observed_generation) => {
            return None;
        }
        _ => (ResizeStage::Unseen, None),
    };
    Some(OpenResize {
        stage,
        message: condition.map(|it| one_line(&it.message)).unwrap_or_default(),
        since: condition.and_then(|it| it.last_transition_time).unwrap_or_default(),
    })
}

fn quota_scopes(spec: &Spec) -> Labels {
    let lifetime = if spec.active_deadline_seconds.is_some() { "Terminating" } else { "NotTerminating" };
    let class = Some(("PriorityClass", &*spec.priority_class_name)).filter(|(_, name)| !name.is_empty());
    let crosses = spec.affinity.as_ref().is_some_and(Affinity::crosses_namespaces);
    let scopes = [Some((lifetime, "")), class, crosses.then_some(("CrossNamespacePodAffinity", ""))];
    scopes.into_iter().flatten().collect::<Labels>().share()
}
