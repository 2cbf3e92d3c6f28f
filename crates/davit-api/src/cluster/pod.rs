//! Pods: their owners, their volumes, and the markers by which they ask things of a drain.

use std::{collections::BTreeMap, sync::Arc};

use davit_core::{
    cluster::{
        Amounts, BOOST_ANNOTATION, KARPENTER_MARKER, Marker, Owner, Pod, PodPhase, Sizing, Template,
        Toleration, Warning,
    },
    kernel::{
        Labels, Name, NodeName, Reference, Share, clean,
        time::{after, duration},
    },
};
use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};

use super::{
    affinity::Affinity,
    constraints::{self, WireSpread},
    deferral,
    sizing::{self, ContainerStatus, Resources, WireContainer},
};
use crate::kernel::{
    keys::DELETION_REASON,
    kind::{Kind, List, Undecodable},
    lenient,
    metadata::{
        self, Annotations, Wire, WireCondition, annotations_under, holds, listed, or_default, span, switch,
    },
    reply::one_line,
    request::{Request, all},
};

/// The priority of `system-cluster-critical`; no user-defined class may reach it.
const CRITICAL_PRIORITY: i64 = 2_000_000_000;
const DEFAULT_GRACE_SECONDS: i64 = 30;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    pub node_name: Option<NodeName>,
    pub priority: i64,
    termination_grace_period_seconds: Option<i64>,
    #[serde(deserialize_with = "or_default")]
    tolerations: Vec<Toleration>,
    #[serde(deserialize_with = "or_default")]
    volumes: Vec<Volume>,
    #[serde(deserialize_with = "or_default")]
    pub init_containers: Vec<WireContainer>,
    #[serde(deserialize_with = "or_default")]
    pub containers: Vec<WireContainer>,
    pub overhead: Amounts,
    pub resources: Option<Resources>,
    pub priority_class_name: String,
    pub active_deadline_seconds: Option<i64>,
    pub node_selector: Labels,
    pub affinity: Option<Affinity>,
    #[serde(deserialize_with = "or_default")]
    pub topology_spread_constraints: Vec<WireSpread>,
    pub host_network: bool,
    pub scheduler_name: String,
    pub preemption_policy: String,
    #[serde(deserialize_with = "or_default")]
    pub resource_claims: Vec<IgnoredAny>,
    #[serde(deserialize_with = "or_default")]
    pub scheduling_gates: Vec<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    phase: String,
    pub start_time: Option<Timestamp>,
    #[serde(deserialize_with = "or_default")]
    pub conditions: Vec<WireCondition>,
    pub observed_generation: i64,
    pub nominated_node_name: Option<NodeName>,
    #[serde(deserialize_with = "or_default")]
    pub init_container_statuses: Vec<ContainerStatus>,
    #[serde(deserialize_with = "or_default")]
    pub container_statuses: Vec<ContainerStatus>,
}

/// A volume, or one source of a projected volume.
#[derive(Deserialize)]
struct Volume {
    #[serde(rename = "downwardAPI")]
    downward: Option<Downward>,
    projected: Option<Projected>,
    #[serde(rename = "emptyDir")]
    empty_dir: Option<IgnoredAny>,
    #[serde(default)]
    name: String,
    #[serde(rename = "persistentVolumeClaim")]
    claim: Option<ClaimSource>,
    ephemeral: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClaimSource {
    claim_name: Name,
}

#[derive(Deserialize)]
struct Projected {
    sources: Option<Vec<Volume>>,
}

#[derive(Deserialize)]
struct Downward {
    items: Option<Vec<DownwardItem>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DownwardItem {
    field_ref: Option<FieldRef>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FieldRef {
    field_path: String,
}

impl Volume {
    fn shows_davits_annotations(&self) -> bool {
        let items = self.downward.iter().flat_map(|downward| downward.items.iter().flatten());
        let mut paths =
            items.filter_map(|item| item.field_ref.as_ref()).map(|field| field.field_path.as_str());
        let mut sources = self.projected.iter().flat_map(|projected| projected.sources.iter().flatten());
        paths.any(|path| {
            path == "metadata.annotations" || path.starts_with("metadata.annotations['davit.dev/")
        }) || sources.any(Self::shows_davits_annotations)
    }
}

impl Kind for Pod {
    const API: &'static str = "/api/v1";
    const PLURAL: &'static str = "pods";

    fn decode(json: &str) -> serde_json::Result<Self> {
        let boosts = annotations_under(BOOST_ANNOTATION, json);
        Ok(lenient::read::<Wire<Spec, Status>>(json)?.into_pod(&boosts, has_pinned_pod(json)))
    }

    /// Reads the page in one pass where it can. Setting each pod apart first takes half as long again, and only a bad
    /// pod, a boosted one or a pinned one needs that.
    fn decode_list(json: &str) -> serde_json::Result<List<Result<Self, Undecodable>>> {
        if !json.contains(BOOST_ANNOTATION)
            && !has_pinned_pod(json)
            && let Ok(list) = serde_json::from_str::<List<Unboosted>>(json)
        {
            return Ok(list.map(|pod| Ok(pod.0)));
        }
        List::one_by_one(json)
    }
}

/// Whether `managedFields` show that a built-in controller set a pod's `nodeName`. The scheduler's binding leaves no
/// such entry.
fn has_pinned_pod(json: &str) -> bool {
    const FIELD: &str = r#""f:nodeName""#;
    let is_built_in = |before: &str| {
        before
            .rsplit_once(r#""manager":""#)
            .is_some_and(|(_, name)| name.starts_with("kube-controller-manager"))
    };
    json.contains(FIELD) && json.rsplit(FIELD).skip(1).any(is_built_in)
}

#[derive(Deserialize)]
#[serde(from = "Wire<Spec, Status>")]
struct Unboosted(Pod);

impl From<Wire<Spec, Status>> for Unboosted {
    fn from(wire: Wire<Spec, Status>) -> Self {
        Self(wire.into_pod(&BTreeMap::new(), false))
    }
}

impl Wire<Spec, Status> {
    fn into_pod(self, boosts: &BTreeMap<String, String>, is_pinned: bool) -> Pod {
        let Self { metadata, mut spec, status } = self;
        let meta = metadata.meta();
        let annotations = metadata.annotations.unwrap_or_default();
        let sizing = sizing::sizing(boosts, metadata.generation, &annotations, &spec, &status);
        let (node_terms, constraints) =
            constraints::read(&meta.key.namespace, &metadata.labels, &mut spec, &status);
        let sizing = Sizing { node_terms, constraints, is_pinned, ..sizing };
        let marker = marker(&annotations, &metadata.labels, status.start_time);
        let deferral = deferral::read(&annotations, &status.conditions);
        let is_safe_to_evict = switch(&annotations.safe_to_evict) == Some(true);
        let expendable = listed(annotations.safe_local_volumes.as_deref().unwrap_or_default());
        let is_expendable = |volume: &Volume| expendable.contains(&*volume.name);
        let local = || spec.volumes.iter().filter(|volume| volume.empty_dir.is_some());
        let (has_local_data, may_lose_local_data) =
            (local().next().is_some(), is_safe_to_evict || local().all(is_expendable));
        let warning = Warning { cause: annotations.cause, deadline: annotations.deadline };
        let controller = metadata.owner_references.iter().flatten().find(|owner| owner.controller);
        let is_daemon = controller.is_some_and(|owner| owner.kind == "DaemonSet");
        let owner =
            controller.map(|owner| Arc::new(workload(&meta.key.namespace, owner, &metadata.labels)).share());
        let ready = holds(&status.conditions, "Ready");
        let readiness = status.conditions.iter().find(|condition| condition.r#type == "Ready");
        let target = holds(&status.conditions, "DisruptionTarget");
        let unschedulable = status.conditions.iter().find(|condition| condition.reason == "Unschedulable");
        let ephemeral = spec.volumes.iter().filter(|volume| volume.ephemeral.is_some());
        let is_unexplained =
            |condition: &WireCondition| condition.r#type == "Ready" && condition.reason.is_empty();
        let tolerations = |effect: &str| {
            spec.tolerations
                .iter()
                .filter(|it| it.effect.is_empty() || it.effect == effect)
                .map(|it| Toleration {
                    toleration_seconds: it.toleration_seconds.map(|count| span(count).as_secs()),
                    ..it.clone()
                })
                .collect()
        };
        let template = Template {
            grace: span(spec.termination_grace_period_seconds.unwrap_or(DEFAULT_GRACE_SECONDS)),
            marker,
            deferral,
            accepts: annotations.accept,
            claims: spec
                .volumes
                .iter()
                .filter_map(|volume| Some(volume.claim.as_ref()?.claim_name.clone()))
                .collect(),
            own_claims: ephemeral.map(|volume| format!("{}-{}", meta.key.name, volume.name).into()).collect(),
            tolerations: tolerations("NoSchedule"),
            no_execute_tolerations: tolerations("NoExecute"),
        };
        Pod {
            node: spec.node_name.filter(|name| !name.is_empty()).map(Share::share),
            labels: metadata.labels.share(),
            phase: match status.phase.as_str() {
                "Pending" => PodPhase::Pending,
                "Succeeded" | "Failed" => PodPhase::Finished,
                _ => PodPhase::Running,
            },
            ready: ready.is_some(),
            ready_since: readiness.and_then(|ready| ready.last_transition_time).unwrap_or_default(),
            is_crashing: (status.init_container_statuses.iter().chain(&status.container_statuses))
                .any(ContainerStatus::is_crashing),
            owner,
            is_safe_to_evict,
            may_lose_local_data,
            stops_with_node: switch(&annotations.daemon_eviction),
            unschedulable: unschedulable.map(|condition| one_line(&condition.message).into()),
            belongs_to_node: annotations.mirror.is_some() || is_daemon,
            is_daemon,
            has_local_data,
            critical: spec.priority >= CRITICAL_PRIORITY,
            started: status.start_time,
            bound_at: holds(&status.conditions, "PodScheduled")
                .and_then(|bound| bound.last_transition_time)
                .unwrap_or(meta.created),
            grace_ends: metadata.deletion_timestamp,
            grace_given: metadata
                .deletion_grace_period_seconds
                .and_then(|count| count.try_into().ok())
                .unwrap_or(0),
            is_force_deleted: metadata.deletion_grace_period_seconds == Some(0),
            is_marked_unready: ready.is_none()
                && holds(&status.conditions, "ContainersReady").is_some()
                && status.conditions.iter().any(is_unexplained),
            reads_annotations: spec.volumes.iter().any(Volume::shows_davits_annotations),
            warning: (warning != Warning::default()).then(|| Box::new(warning)),
            is_disruption_target: target.is_some(),
            is_evicted: target.is_some_and(|target| target.reason == "EvictionByEvictionAPI"),
            is_deleted_by_davit: target.is_some_and(|target| target.reason == DELETION_REASON),
            sizing: Arc::new(sizing).share(),
            template: Arc::new(template).share(),
            meta,
        }
    }
}

/// The workload of a pod with this controller. A Deployment names each ReplicaSet after itself and the hash that it
/// labels the pods with, so the ReplicaSet need not be read.
fn workload(namespace: &Name, controller: &metadata::Owner, labels: &Labels) -> Owner {
    let hash = if controller.kind == "ReplicaSet" { labels.get("pod-template-hash") } else { None };
    match hash.and_then(|hash| controller.name.strip_suffix(hash)?.strip_suffix('-')) {
        Some(deployment) => Owner::new(namespace, "Deployment", deployment),
        None => Owner {
            api_version: Reference::new(namespace, &controller.api_version, &controller.kind, "").api_version,
            ..Owner::new(namespace, &controller.kind, &controller.name)
        },
    }
}

fn marker(annotations: &Annotations, labels: &Labels, started: Option<Timestamp>) -> Option<Marker> {
    let lasting = |key| Marker::DoNotDisrupt { key, until: None };
    let cluster_api = labels.get("cluster.x-k8s.io/drain").map(str::to_ascii_lowercase);
    let karpenter = &annotations.karpenter_do_not_disrupt;
    let for_a_time = || {
        let span = duration(clean(karpenter.as_deref()?)).ok().filter(|span| span.is_positive())?;
        Some(Marker::DoNotDisrupt { key: KARPENTER_MARKER, until: started.map(|time| after(time, span)) })
    };
    let keys = [
        annotations.own_marker(),
        (switch(karpenter) == Some(true)).then_some(KARPENTER_MARKER),
        (switch(&annotations.safe_to_evict) == Some(false))
            .then_some("cluster-autoscaler.kubernetes.io/safe-to-evict=false"),
        (cluster_api.as_deref() == Some("wait-completed")).then_some("cluster.x-k8s.io/drain=wait-completed"),
    ];
    let skip = (cluster_api.as_deref() == Some("skip")).then_some(Marker::Skip);
    keys.into_iter().flatten().next().map(lasting).or_else(for_a_time).or(skip)
}

/// The pods that are bound to one node, as a collection.
pub fn pods_on(node: &str) -> Request {
    all::<Pod>().with("fieldSelector", &format!("spec.nodeName={node}"))
}
