//! Every request that davit sends to the API server. Each write carries a UID or resourceVersion precondition.

mod health;
mod resize;
mod rollout;

use std::time::Duration;

use davit_core::{
    action::{Action, Borrowed, Grace, NodeChange, Revision, Scaled},
    event::Event,
    model::{
        Autoscaler, Claim, Condition, ConditionType, Deployment, Key, Ledger, MachineDeployment, MachineSet,
        Meta, Name, Node, OWNERS_ANNOTATION, Pod, Policy, Record, digest,
    },
    time::whole_seconds,
};
pub use health::{node_leases, remediate};
use http::Method;
use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
pub use resize::{METRICS_VERSIONS, core_resources, pod_metrics, read_plain, scale, write_plain};
pub use rollout::{adopt_template, api_group, template};
use serde_json::{Value, json};

use crate::{
    keys::{
        AGENT_LABEL, CAUSE_ANNOTATION, CONDITION_PREFIX, DEADLINE_ANNOTATION, FENCE_ANNOTATION, NAME_LABEL,
        NODE_LABEL, SURGE_ANNOTATION, SURGED_LABEL,
    },
    ownership::{self, MANAGER},
    wire::{Kind, Lease},
};

const JSON: &str = "application/json";
const MERGE_PATCH: &str = "application/merge-patch+json";
/// Merges conditions by type, where a plain merge patch would replace the list.
const STRATEGIC_PATCH: &str = "application/strategic-merge-patch+json";
/// About 2 MB of pods. A fence waits while a page is decoded, so it should be no more.
const PAGE_SIZE: u32 = 250;
const LABEL_BYTES_MAX: usize = 63;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

#[derive(Clone, Debug)]
pub struct Request {
    pub method: Method,
    pub path: String,
    query: String,
    body: Option<(&'static str, Value)>,
}

impl Request {
    fn get(path: String) -> Self {
        Self { method: Method::GET, path, query: String::new(), body: None }
    }

    fn post(path: String, body: Value) -> Self {
        Self { method: Method::POST, body: Some((JSON, body)), ..Self::get(path) }
            .with("fieldManager", MANAGER)
    }

    fn patch(path: String, content_type: &'static str, object: &Meta, mut body: Value) -> Self {
        body["metadata"]["resourceVersion"] = object.version.to_string().into();
        Self { method: Method::PATCH, body: Some((content_type, body)), ..Self::get(path) }
            .with("fieldManager", MANAGER)
    }

    fn delete(path: String, options: Value) -> Self {
        Self { method: Method::DELETE, body: Some((JSON, options)), ..Self::get(path) }
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        let separator = if self.query.is_empty() { '?' } else { '&' };
        self.query.push_str(&format!("{separator}{name}={}", utf8_percent_encode(value, RESERVED)));
        self
    }

    /// Asks the server to give up when davit does, which bounds how late an abandoned write can land.
    pub fn within(self, timeout: Duration) -> Self {
        self.with("timeout", &format!("{}s", timeout.as_secs().max(1)))
    }

    /// The request as an agent sends it.
    pub fn by_agent(mut self) -> Self {
        if let Some((_, body)) = self.body.as_mut().filter(|(_, body)| body["kind"] == "Eviction") {
            body["metadata"]["labels"] = json!({AGENT_LABEL: "true"});
        }
        self
    }

    /// For a Lease that is not a controller's, so that `davit status` does not take it for one.
    pub fn for_sizing(mut self) -> Self {
        if let Some((_, body)) = self.body.as_mut().filter(|(_, body)| body["kind"] == "Lease") {
            body["metadata"]["labels"][NAME_LABEL] = "davit-sizing".into();
        }
        self
    }

    pub fn into_http(self) -> http::Result<http::Request<Vec<u8>>> {
        let builder = http::Request::builder()
            .method(self.method)
            .uri(self.path + &self.query)
            .header(http::header::ACCEPT, JSON);
        match self.body {
            Some((content_type, body)) => {
                builder.header(http::header::CONTENT_TYPE, content_type).body(body.to_string().into_bytes())
            }
            None => builder.body(Vec::new()),
        }
    }
}

fn collection<T: Kind>(namespace: &str) -> String {
    match namespace {
        "" => format!("{}/{}", T::API, T::PLURAL),
        _ => format!("{}/namespaces/{}/{}", T::API, utf8_percent_encode(namespace, RESERVED), T::PLURAL),
    }
}

fn path<T: Kind>(key: &Key) -> String {
    format!("{}/{}", collection::<T>(&key.namespace), utf8_percent_encode(&key.name, RESERVED))
}

pub fn read<T: Kind>(key: &Key) -> Request {
    Request::get(path::<T>(key))
}

/// Every object of a kind: the base of a list or a watch.
pub fn all<T: Kind>() -> Request {
    Request::get(collection::<T>(""))
}

/// Anyone may ask this, and it is found only if the kind's group and version are served.
pub fn discovery<T: Kind>() -> Request {
    Request::get(T::API.into())
}

/// With an empty namespace, every one.
pub fn all_in<T: Kind>(namespace: &str) -> Request {
    Request::get(collection::<T>(namespace))
}

/// One object, as a collection that can be listed and watched.
pub fn only<T: Kind>(key: &Key) -> Request {
    Request::get(collection::<T>(&key.namespace))
        .with("fieldSelector", &format!("metadata.name={}", key.name))
}

pub fn pods_on(node: &str) -> Request {
    all::<Pod>().with("fieldSelector", &format!("spec.nodeName={node}"))
}

pub fn records_naming(node: &str) -> Request {
    all::<Record>().with("fieldSelector", &format!("spec.nodeName={node}"))
}

/// Misses hand-written records, but works where [`records_naming`] does not.
pub fn records_labelled(node: &str) -> Request {
    all::<Record>().with("labelSelector", &format!("{NODE_LABEL}={}", node_label(node)))
}

fn node_label(node: &str) -> String {
    let fits = node.len() <= LABEL_BYTES_MAX && node.ends_with(|last: char| last.is_ascii_alphanumeric());
    if fits { node.to_owned() } else { digest(node) }
}

fn record_metadata(name: &str, node: Option<&str>) -> Value {
    node.map_or(json!({"name": name}), |node| json!({"name": name, "labels": {NODE_LABEL: node_label(node)}}))
}

pub fn page(collection: &Request, next: Option<&str>) -> Request {
    let request = collection.clone().with("limit", &PAGE_SIZE.to_string());
    next.into_iter().fold(request, |request, token| request.with("continue", token))
}

pub fn watch(collection: &Request, version: u64, length: Duration) -> Request {
    let request = collection.clone().with("watch", "true").with("allowWatchBookmarks", "true");
    request
        .with("resourceVersion", &version.to_string())
        .with("timeoutSeconds", &length.as_secs().to_string())
}

/// `None` for an action that is not addressed to Kubernetes.
pub fn of_action(action: &Action, now: Timestamp) -> Option<Request> {
    let subresource = |object: String, name| format!("{object}/{name}");
    Some(match action {
        Action::CreateRecord { name, spec, .. } => Request::post(
            collection::<Record>(""),
            json!({"apiVersion": "davit.dev/v1alpha1", "kind": "NodeDisruption", "metadata": record_metadata(name, spec.node_name.as_deref()), "spec": spec}),
        ),
        Action::SetStatus { record, status, .. } => Request::patch(
            subresource(path::<Record>(&record.key), "status"),
            MERGE_PATCH,
            record,
            json!({"status": status}),
        ),
        Action::DeleteRecord { record } => {
            // A later version may say that the machine is terminating, and deleting that would open its node.
            let preconditions = json!({"uid": record.uid, "resourceVersion": record.version.to_string()});
            Request::delete(path::<Record>(&record.key), json!({"preconditions": preconditions}))
        }
        Action::ReviseRecord { record, revision, .. } => {
            let spec = match revision {
                Revision::Cancel => json!({"cancelled": true}),
                Revision::Limit { deadline, give_up_at } => {
                    json!({"deadline": deadline, "force": deadline.map(|_| true), "giveUpAt": give_up_at})
                }
                Revision::Move { deadline, window_end, as_of } => {
                    json!({"deadline": deadline, "windowEnd": window_end, "revisedAt": as_of})
                }
            };
            Request::patch(path::<Record>(&record.key), MERGE_PATCH, record, json!({"spec": spec}))
        }
        Action::DeleteClaim { claim } => {
            Request::delete(path::<Claim>(&claim.key), json!({"preconditions": {"uid": claim.uid}}))
        }
        Action::WriteLedger { ledger, slots, losses } => write_ledger(
            ledger,
            json!({"slots": json!(slots).to_string(), "losses": json!(losses).to_string()}),
        ),
        Action::SetPolicyStatus { policy, status } => Request::patch(
            subresource(path::<Policy>(&policy.key), "status"),
            MERGE_PATCH,
            policy,
            json!({"status": status}),
        ),
        Action::Disown { kind, object } => Request::get(match kind {
            Borrowed::Taints => path::<Node>(&object.key),
            Borrowed::Replicas => path::<Deployment>(&object.key),
            Borrowed::MinReplicas => path::<Autoscaler>(&object.key),
            Borrowed::MachineSet => path::<MachineSet>(&object.key),
            Borrowed::MachineDeployment => path::<MachineDeployment>(&object.key),
        }),
        Action::Scale { kind, object, value, note, owners, label, .. } => {
            let (path, field) = match kind {
                Scaled::Deployment => (path::<Deployment>(&object.key), "replicas"),
                Scaled::Autoscaler => (path::<Autoscaler>(&object.key), "minReplicas"),
            };
            // The label stays until the field is given back, so that a davit which watches only that finds it.
            let note = note.as_ref().map(|note| json!(note).to_string());
            let mut patch = json!({"metadata": {"labels": {SURGED_LABEL: label}, "annotations": {SURGE_ANNOTATION: note}}});
            note_owners(&mut patch, owners);
            if let Some(value) = value {
                patch["spec"][field] = json!(value);
            }
            Request::patch(path, MERGE_PATCH, object, patch)
        }
        Action::DeleteMessage { .. }
        | Action::Hook { .. }
        | Action::ReadTags { .. }
        | Action::ReadPool { .. }
        | Action::ReplaceMachine { .. } => return None,
        Action::Fence { node, change, .. } | Action::Unfence { node, change } => {
            Request::patch(path::<Node>(&node.key), MERGE_PATCH, node, node_patch(change))
        }
        Action::SetConditions { node, set, remove } => Request::patch(
            subresource(path::<Node>(&node.key), "status"),
            STRATEGIC_PATCH,
            node,
            conditions_patch(set, remove),
        ),
        Action::Annotate { pod, warning, .. } => {
            let annotations = json!({CAUSE_ANNOTATION: warning.cause, DEADLINE_ANNOTATION: warning.deadline});
            Request::patch(
                path::<Pod>(&pod.key),
                MERGE_PATCH,
                pod,
                json!({"metadata": {"annotations": annotations}}),
            )
        }
        Action::Evict { pod, grace, is_pinned, .. } => {
            let mut options = delete_options(pod, *grace, now);
            if *is_pinned {
                options["preconditions"]["resourceVersion"] = pod.version.to_string().into();
            }
            Request::post(
                subresource(path::<Pod>(&pod.key), "eviction"),
                json!({
                    "apiVersion": "policy/v1",
                    "kind": "Eviction",
                    "metadata": {"name": pod.key.name, "namespace": pod.key.namespace},
                    "deleteOptions": options,
                }),
            )
        }
        Action::MarkTarget { pod, cause, deadline } => {
            let condition = json!({
                "type": "DisruptionTarget",
                "status": "True",
                "reason": "DeletionByDavit",
                "message": format!("{cause}: the node goes at {}", whole_seconds(*deadline)),
                "lastTransitionTime": whole_seconds(now),
            });
            Request::patch(
                subresource(path::<Pod>(&pod.key), "status"),
                STRATEGIC_PATCH,
                pod,
                json!({"status": {"conditions": [condition]}}),
            )
        }
        Action::DeletePod { pod, grace } => {
            Request::delete(path::<Pod>(&pod.key), delete_options(pod, *grace, now))
        }
        Action::ReadNode { name, .. } => read::<Node>(&Key::cluster(name.clone())),
        Action::ReadCause { record, .. } => read::<Record>(&record.key),
        Action::ListPods { node, .. } => pods_on(node),
        Action::Health(action) => return health::of_action(action, now),
        Action::Rollout(action) => return rollout::of_action(action),
        Action::Resize(action) => resize::of_action(action),
        Action::Announce(event) => create_event(event),
    })
}

/// `read` is the request of an [`Action::Disown`], and `found` its answer.
pub fn disown(read: Request, kind: Borrowed, object: &Meta, found: &Value) -> Request {
    Request::patch(read.path, MERGE_PATCH, object, ownership::giving_back(kind, found))
}

/// The ReplicaSets that may be the Deployment's.
pub fn replica_sets(key: &Key, deployment: &Value) -> Request {
    let labels = deployment["spec"]["selector"]["matchLabels"].as_object().into_iter().flatten();
    let terms: Vec<_> =
        labels.map(|(key, value)| format!("{key}={}", value.as_str().unwrap_or_default())).collect();
    let namespace = utf8_percent_encode(&key.namespace, RESERVED);
    Request::get(format!("/apis/apps/v1/namespaces/{namespace}/replicasets"))
        .with("labelSelector", &terms.join(","))
}

/// Takes the copies of davit's annotations off the sets that `list` has `found`.
pub fn remove_copies(list: &Request, deployment: &Key, found: &Value) -> Vec<Request> {
    let removal = |metadata: &Value| {
        let mut owners = metadata["ownerReferences"].as_array()?.iter();
        let is_its = owners.any(|owner| owner["kind"] == "Deployment" && owner["name"] == *deployment.name);
        let has_copy =
            [SURGE_ANNOTATION, OWNERS_ANNOTATION].iter().any(|key| !metadata["annotations"][key].is_null());
        let path = format!("{}/{}", list.path, utf8_percent_encode(metadata["name"].as_str()?, RESERVED));
        let set = Meta { version: metadata["resourceVersion"].as_str()?.parse().ok()?, ..Meta::default() };
        let patch = json!({"metadata": {"annotations": {SURGE_ANNOTATION: null, OWNERS_ANNOTATION: null}}});
        (is_its && has_copy).then(|| Request::patch(path, MERGE_PATCH, &set, patch))
    };
    found["items"].as_array().into_iter().flatten().filter_map(|set| removal(&set["metadata"])).collect()
}

pub fn surged<T: Kind>() -> Request {
    all::<T>().with("labelSelector", SURGED_LABEL)
}

fn note_owners(patch: &mut Value, owners: &Option<Name>) {
    if let Some(owners) = owners {
        patch["metadata"]["annotations"][OWNERS_ANNOTATION] = json!(owners);
    }
}

/// Both forms are conditional: a create on the name, and a patch on the version.
fn write_ledger(ledger: &Meta, data: Value) -> Request {
    let key = &ledger.key;
    if !ledger.uid.is_empty() {
        return Request::patch(path::<Ledger>(key), MERGE_PATCH, ledger, json!({"data": data}));
    }
    let metadata = json!({"name": key.name, "namespace": key.namespace, "labels": {NAME_LABEL: "davit"}});
    let body = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
    Request::post(collection::<Ledger>(&key.namespace), body)
}

fn delete_options(pod: &Meta, grace: Grace, now: Timestamp) -> Value {
    json!({"preconditions": {"uid": pod.uid}, "gracePeriodSeconds": grace.seconds_at(now)})
}

fn node_patch(change: &NodeChange) -> Value {
    let note = change.note.as_ref().map(|note| json!(note).to_string());
    let mut patch = json!({"metadata": {"annotations": {FENCE_ANNOTATION: note}}});
    for (key, value) in &change.annotations {
        patch["metadata"]["annotations"][key] = json!(value);
    }
    if !change.labels.is_empty() {
        patch["metadata"]["labels"] = json!(change.labels);
    }
    if let Some(taints) = &change.taints {
        patch["spec"]["taints"] = json!(taints);
    }
    if let Some(cordoned) = change.cordoned {
        patch["spec"]["unschedulable"] = json!(cordoned.then_some(true));
    }
    patch
}

fn conditions_patch(set: &[Condition], remove: &[ConditionType]) -> Value {
    let set = set.iter().map(|condition| {
        json!({
            "type": condition.kind.as_str(),
            "status": if condition.holds { "True" } else { "False" },
            "reason": condition.cause,
            "message": format!("{CONDITION_PREFIX}{}", condition.message),
            "lastHeartbeatTime": condition.since,
            "lastTransitionTime": condition.since,
        })
    });
    let remove = remove.iter().map(|kind| json!({"type": kind.as_str(), "$patch": "delete"}));
    json!({"status": {"conditions": set.chain(remove).collect::<Vec<_>>()}})
}

fn create_event(event: &Event) -> Request {
    let Meta { key, uid, .. } = &event.about;
    let (version, kind) = event.subject_kind();
    let mut about = json!({"apiVersion": version, "kind": kind, "name": key.name, "uid": uid});
    let namespace = if key.namespace.is_empty() { "default" } else { &key.namespace };
    if !key.namespace.is_empty() {
        about["namespace"] = namespace.into();
    }
    let body = json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": event.name(), "namespace": namespace, "annotations": event.posting.annotations},
        "involvedObject": about,
        "type": if event.is_warning() { "Warning" } else { "Normal" },
        "reason": event.reason(),
        "message": event.message,
        "source": {"component": event.component()},
        "reportingComponent": event.component(),
        "firstTimestamp": whole_seconds(event.at),
        "lastTimestamp": whole_seconds(event.at),
        "count": 1,
    });
    Request::post(format!("/api/v1/namespaces/{namespace}/events"), body)
}

/// Creates the Lease, takes it over or renews it, whichever `seen` calls for.
pub fn hold_lease(
    key: &Key,
    seen: Option<&Lease>,
    holder: &str,
    duration: Duration,
    now: Timestamp,
) -> Request {
    let now = format!("{now:.6}");
    let mut spec =
        json!({"holderIdentity": holder, "leaseDurationSeconds": duration.as_secs(), "renewTime": now});
    if seen.is_none_or(|lease| lease.holder.as_deref() != Some(holder)) {
        spec["acquireTime"] = now.into();
        spec["leaseTransitions"] = seen.map_or(0, |lease| lease.transitions.saturating_add(1)).into();
    }
    match seen {
        Some(lease) => Request::patch(path::<Lease>(key), MERGE_PATCH, &lease.meta, json!({"spec": spec})),
        None => {
            let metadata =
                json!({"name": key.name, "namespace": key.namespace, "labels": {NAME_LABEL: "davit"}});
            let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec});
            Request::post(collection::<Lease>(&key.namespace), lease)
        }
    }
}

pub fn release_lease(lease: &Lease) -> Request {
    Request::patch(
        path::<Lease>(&lease.meta.key),
        MERGE_PATCH,
        &lease.meta,
        json!({"spec": {"holderIdentity": null}}),
    )
}

/// Asks whether davit may do something, without doing it. `resource` may name a subresource after a slash.
pub fn review_access(verb: &str, group: &str, resource: &str) -> Request {
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    let attributes = json!({"verb": verb, "group": group, "resource": resource, "subresource": subresource});
    let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview", "spec": {"resourceAttributes": attributes}});
    Request::post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews".into(), review)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_is_deleted_only_in_the_version_that_was_planned_from() {
        let record = Meta { uid: "u".into(), version: 7, ..Meta::default() };
        let request = of_action(&Action::DeleteRecord { record }, Timestamp::UNIX_EPOCH).unwrap();
        assert_eq!(request.body.unwrap().1["preconditions"], json!({"uid": "u", "resourceVersion": "7"}));
    }
}
