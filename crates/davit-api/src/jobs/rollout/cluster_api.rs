//! Decodes Cluster API's kinds at v1beta2, and the namespaces that its MachineDrainRules select by.
//!
//! Each field is read by itself, and a value of the wrong type reads as absent, so that no odd field hides an object.

use davit_core::{
    cluster::Machine,
    disruption::{Borrowed, DrainBehavior},
    jobs::rollout::{
        BRAKE_ANNOTATION, Cluster, DeploymentMetadata, DeploymentStatus, DrainRule, HOOK_ANNOTATION,
        MachineDeployment, MachineSet, MachineTemplate, NAMED_ANNOTATION, OWN_VALUE, Opaque, OwnerReference,
        PAUSED_ANNOTATION, PausedBy, REVISION_ANNOTATION, ROLLOUT_CLUSTER_ANNOTATION,
        ROLLOUT_MODE_ANNOTATION, ROLLOUT_PROGRESS_ANNOTATION, ROLLOUT_STATE_ANNOTATION, ReplicaCounts,
        RolloutMode, SKIP_DRAIN_ANNOTATION, SetSelector, SetStatus, StatusCondition, Stored, Strategy,
        TemplateRef, TextMap, V1Beta1Status, VersionCount,
    },
    kernel::{Amount, LabelSelector, Meta, Name, Selector, Share, clean},
};
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Map, Value, json};

use crate::kernel::{
    kind::Kind,
    lenient,
    metadata::{Metadata, Wire, span},
    ownership,
    reply::one_line,
    time,
};

/// A change to any of these fields of a machine template's spec needs new machines. A set's name is a hash of their
/// values, in this order. These lists follow Cluster API's:
/// <https://github.com/kubernetes-sigs/cluster-api/tree/ae7ff047db499ac3858ade268ba38db8c9f128bb/core/reconcilers/machinedeployment>
const ROLLED_FIELDS: [&str; 4] = ["version", "bootstrap", "infrastructureRef", "failureDomain"];
/// A change to any of these fields of a machine template's spec is copied to every set.
const IN_PLACE_FIELDS: [&str; 4] = ["minReadySeconds", "readinessGates", "taints", "deletion"];
/// These fields of a deployment's own spec are copied to every set.
const SET_OPTION_FIELDS: [&str; 2] = ["deletion", "machineNaming"];
/// Cluster API puts annotations with this prefix on the sets and Machines of an in-place update.
const IN_PLACE_UPDATE_PREFIX: &str = "in-place-updates.internal.cluster.x-k8s.io/";

/// One of Cluster API's objects, while it is being decoded.
struct Document(Value);

impl Document {
    fn metadata(&self) -> &Value {
        &self.0["metadata"]
    }

    fn spec(&self) -> &Value {
        &self.0["spec"]
    }

    fn status(&self) -> &Value {
        &self.0["status"]
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata()["annotations"][key].as_str()
    }

    fn has_annotation(&self, test: impl Fn(&str) -> bool) -> bool {
        fields(&self.metadata()["annotations"]).any(|(key, _)| test(key))
    }

    fn generation(&self) -> i64 {
        self.metadata()["generation"].as_i64().unwrap_or_default()
    }

    fn is_deleting(&self) -> bool {
        !self.metadata()["deletionTimestamp"].is_null()
    }

    fn updates_in_place(&self) -> bool {
        self.has_annotation(|key| key.starts_with(IN_PLACE_UPDATE_PREFIX))
    }

    fn cluster(&self) -> Name {
        self.spec()["clusterName"].as_str().unwrap_or_default().into()
    }

    fn replicas(&self) -> Option<u32> {
        self.spec()["replicas"].as_u64()?.try_into().ok()
    }

    fn owners(&self) -> Vec<OwnerReference> {
        let owner = |owner: &Value| OwnerReference {
            api_version: text(&owner["apiVersion"]).unwrap_or_default(),
            kind: text(&owner["kind"]).unwrap_or_default(),
            name: text(&owner["name"]).unwrap_or_default(),
            uid: text(&owner["uid"]).unwrap_or_default(),
            controller: owner["controller"].as_bool(),
            block_owner_deletion: owner["blockOwnerDeletion"].as_bool(),
        };
        items(&self.metadata()["ownerReferences"]).map(owner).collect()
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn fields(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

fn text_map(object: &Value) -> TextMap {
    fields(object).filter_map(|(key, value)| Some((key.clone(), text(value)?))).collect()
}

fn counter(value: &Value) -> Option<u32> {
    value.as_u64().map(|count| count.try_into().unwrap_or(u32::MAX))
}

macro_rules! kind {
    ($kind:ty, $plural:literal, $decode:expr) => {
        impl Kind for $kind {
            const API: &'static str = "/apis/cluster.x-k8s.io/v1beta2";
            const PLURAL: &'static str = $plural;
            const IS_OPTIONAL: bool = true;
            const IS_CLUSTER_API: bool = true;

            fn decode(json: &str) -> serde_json::Result<Self> {
                let decode: fn(Meta, Metadata, &Document, &str) -> Self = $decode;
                let Wire::<IgnoredAny, IgnoredAny> { metadata, .. } = lenient::read(json)?;
                Ok(decode(metadata.meta(), metadata, &Document(lenient::read(json)?), json))
            }
        }
    };
}

kind!(MachineDeployment, "machinedeployments", |meta, _, body, json| deployment(meta, body, json));
kind!(MachineSet, "machinesets", |meta, _, body, json| set(meta, body, json));
kind!(Machine, "machines", |meta, metadata, body, _| machine(meta, metadata, body));
kind!(DrainRule, "machinedrainrules", |meta, _, body, _| drain_rule(meta, body.spec()));
kind!(Cluster, "clusters", |meta, metadata, body, _| {
    let is_paused = body.spec()["paused"] == true || body.annotation(PAUSED_ANNOTATION).is_some();
    Self { meta, labels: metadata.labels, is_paused, is_deleting: body.is_deleting() }
});

fn deployment(meta: Meta, body: &Document, json: &str) -> MachineDeployment {
    let spec = body.spec();
    let machine = &spec["template"]["spec"];
    let mode = |word: &str| match clean(word).to_ascii_lowercase().as_str() {
        "drain" => RolloutMode::Drain,
        "managed" => RolloutMode::Managed,
        _ => RolloutMode::Unknown,
    };
    let paused_by = |value: &str| if value == OWN_VALUE { PausedBy::Davit } else { PausedBy::Other };
    let reference = |it: &Value| {
        Some(TemplateRef {
            group: text(&it["apiGroup"])?,
            kind: text(&it["kind"])?,
            name: text(&it["name"])?,
        })
    };
    let references = [&machine["infrastructureRef"], &machine["bootstrap"]["configRef"]];
    MachineDeployment {
        meta,
        generation: body.generation(),
        is_deleting: body.is_deleting(),
        mode: body.annotation(ROLLOUT_MODE_ANNOTATION).map(mode),
        is_owned_by_class: !body.metadata()["labels"]["topology.cluster.x-k8s.io/owned"].is_null(),
        metadata: DeploymentMetadata {
            paused_by: body.annotation(PAUSED_ANNOTATION).map(paused_by),
            state: stored(body.annotation(ROLLOUT_STATE_ANNOTATION)),
            brake: stored(body.annotation(BRAKE_ANNOTATION)),
            progress: stored(body.annotation(ROLLOUT_PROGRESS_ANNOTATION)),
            cluster_id: body.annotation(ROLLOUT_CLUSTER_ANNOTATION).map(str::to_owned),
            revision: body.annotation(REVISION_ANNOTATION).map(str::to_owned),
            owners: body.owners(),
        },
        annotations: text_map(&body.metadata()["annotations"]),
        cluster: body.cluster(),
        replicas: body.replicas(),
        is_paused: spec["paused"] == true,
        rollout_after: spec["rollout"]["after"]
            .as_str()
            .and_then(|it| it.parse().ok().or_else(|| time::parse(it))),
        strategy: strategy(&spec["rollout"]["strategy"]),
        selector: LabelSelector::deserialize(&spec["selector"]).map(Selector::from).unwrap_or_default(),
        set_selector: set_selector(&spec["selector"]),
        template: template(&spec["template"], has_content),
        template_refs: references.into_iter().filter_map(reference).collect(),
        set_options: pick(spec, &SET_OPTION_FIELDS, has_content),
        status: body.status().is_object().then(|| deployment_status(body.status())),
        has_davits_fields: ownership::read(Borrowed::MachineDeployment, json, false).is_davits,
    }
}

/// The reading is strict, since half of an order is worse than none.
fn stored<T: DeserializeOwned + Serialize>(annotation: Option<&str>) -> Stored<T> {
    let value: Option<T> = annotation.and_then(|text| serde_json::from_str(text).ok());
    let regular = value.as_ref().map(|value| json!(value).to_string());
    Stored { value, is_irregular: regular.as_deref() != annotation }
}

fn strategy(strategy: &Value) -> Strategy {
    let limit = |name: &str| Amount::deserialize(&strategy["rollingUpdate"][name]).ok();
    match strategy["type"].as_str() {
        Some("RollingUpdate") | None => {
            Strategy::RollingUpdate { max_surge: limit("maxSurge"), max_unavailable: limit("maxUnavailable") }
        }
        Some("OnDelete") => Strategy::OnDelete,
        Some(_) => Strategy::Unknown,
    }
}

fn deployment_status(status: &Value) -> DeploymentStatus {
    let old = &status["deprecated"]["v1beta1"];
    DeploymentStatus {
        observed_generation: status["observedGeneration"].as_i64(),
        counts: counts(status),
        phase: text(&status["phase"]),
        selector: text(&status["selector"]),
        versions: status["versions"].is_array().then(|| versions(status)),
        conditions: conditions(status).collect(),
        v1beta1: V1Beta1Status {
            updated: counter(&old["updatedReplicas"]),
            ready: counter(&old["readyReplicas"]),
            available: counter(&old["availableReplicas"]),
            unavailable: counter(&old["unavailableReplicas"]),
            conditions: conditions(old).collect(),
        },
    }
}

fn set(meta: Meta, body: &Document, json: &str) -> MachineSet {
    let (spec, status) = (body.spec(), body.status());
    MachineSet {
        meta,
        generation: body.generation(),
        is_deleting: body.is_deleting(),
        updates_in_place: body.updates_in_place(),
        labels: text_map(&body.metadata()["labels"]),
        annotations: text_map(&body.metadata()["annotations"]),
        owners: body.owners(),
        cluster: body.cluster(),
        replicas: body.replicas(),
        selector: set_selector(&spec["selector"]),
        template: template(&spec["template"], is_present),
        options: pick(spec, &SET_OPTION_FIELDS, is_present),
        status: SetStatus {
            observed_generation: status["observedGeneration"].as_i64(),
            counts: counts(status),
            versions: versions(status),
            v1beta1_ready: conditions(&status["deprecated"]["v1beta1"]).find(|it| it.kind == "Ready"),
        },
        has_davits_fields: ownership::read(Borrowed::MachineSet, json, false).is_davits,
    }
}

fn set_selector(selector: &Value) -> SetSelector {
    SetSelector {
        labels: text_map(&selector["matchLabels"]),
        expressions: selector["matchExpressions"].clone().into(),
    }
}

/// `counts` says which values of the inherited fields count as being there.
fn template(template: &Value, counts: fn(&Value) -> bool) -> MachineTemplate {
    let (annotations, spec) = (&template["metadata"]["annotations"], &template["spec"]);
    let mut fixed = spec.as_object().cloned().unwrap_or_default();
    fixed.retain(|key, _| !IN_PLACE_FIELDS.contains(&key.as_str()));
    MachineTemplate {
        labels: text_map(&template["metadata"]["labels"]),
        annotations: if annotations.is_object() && counts(annotations) {
            without_nulls(annotations).into()
        } else {
            Opaque::default()
        },
        in_place_spec: pick(spec, &IN_PLACE_FIELDS, counts),
        fixed_spec: Value::Object(fixed).into(),
        identity: json!(ROLLED_FIELDS.map(|field| &spec[field])).into(),
    }
}

/// A set's field is there even if it is empty, so that davit takes it off.
fn is_present(value: &Value) -> bool {
    !value.is_null()
}

/// A deployment's empty map or list is not handed on to its sets, as Cluster API's own types leave those out.
fn has_content(value: &Value) -> bool {
    is_present(value) && *value != json!({}) && *value != json!([])
}

/// An object with those of the named fields that count.
fn pick(object: &Value, names: &[&str], counts: fn(&Value) -> bool) -> Opaque {
    let picked = fields(object).filter(|(key, value)| names.contains(&key.as_str()) && counts(value));
    Value::Object(picked.map(|(key, value)| (key.clone(), without_nulls(value))).collect()).into()
}

/// A merge patch cannot write a null field, so a set that was to inherit one would never be up to date.
fn without_nulls(value: &Value) -> Value {
    if !value.is_object() {
        return value.clone();
    }
    let present = fields(value).filter(|(_, value)| is_present(value));
    present.map(|(key, value)| (key.clone(), without_nulls(value))).collect::<Map<_, _>>().into()
}

fn counts(status: &Value) -> ReplicaCounts {
    ReplicaCounts {
        replicas: counter(&status["replicas"]),
        ready: counter(&status["readyReplicas"]),
        available: counter(&status["availableReplicas"]),
        up_to_date: counter(&status["upToDateReplicas"]),
    }
}

fn versions(status: &Value) -> Vec<VersionCount> {
    let entry = |it: &Value| VersionCount {
        version: text(&it["version"]),
        replicas: it["replicas"].as_u64().unwrap_or(0),
    };
    items(&status["versions"]).map(entry).collect()
}

fn conditions(status: &Value) -> impl Iterator<Item = StatusCondition> {
    items(&status["conditions"]).map(|it| StatusCondition {
        kind: text(&it["type"]).unwrap_or_default(),
        holds: (it["status"] != "Unknown").then(|| it["status"] == "True"),
        reason: text(&it["reason"]),
        message: text(&it["message"]),
        severity: text(&it["severity"]),
        observed_generation: it["observedGeneration"].as_i64(),
        last_transition_time: text(&it["lastTransitionTime"]),
    })
}

fn machine(meta: Meta, metadata: Metadata, body: &Document) -> Machine {
    let (spec, status) = (body.spec(), body.status());
    let conditions: Vec<_> = conditions(status).collect();
    let holds = |kind: &str| conditions.iter().find(|it| it.kind == kind)?.holds;
    let message = |kind: &str| {
        let failing = conditions.iter().find(|it| it.kind == kind && it.holds != Some(true));
        Name::from(one_line(failing.and_then(|it| it.message.as_deref()).unwrap_or_default())).share()
    };
    let set = items(&body.metadata()["ownerReferences"]).find(|owner| owner["kind"] == "MachineSet");
    Machine {
        meta,
        labels: metadata.labels,
        cluster: body.cluster(),
        set: set.and_then(|owner| owner["name"].as_str()).map(Into::into),
        node: status["nodeRef"]["name"].as_str().map(Into::into),
        provider_id: spec["providerID"].as_str().map(Into::into),
        drain_timeout: spec["deletion"]["nodeDrainTimeoutSeconds"].as_i64().filter(|it| *it > 0).map(span),
        is_deleting: body.is_deleting(),
        deleted_at: metadata.deletion_timestamp,
        is_ready: holds("Ready"),
        why_unready: message("Ready"),
        why_outdated: message("UpToDate"),
        is_unhealthy: holds("HealthCheckSucceeded") == Some(false),
        limits_volume_wait: spec["deletion"]["nodeVolumeDetachTimeoutSeconds"].as_i64() > Some(0)
            || body.annotation("machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach").is_some(),
        is_available: holds("Available") == Some(true),
        is_up_to_date: holds("UpToDate"),
        awaits_remediation: holds("HealthCheckSucceeded") == Some(false)
            && holds("OwnerRemediated") == Some(false),
        is_hooked: body.annotation(HOOK_ANNOTATION).is_some(),
        has_other_hook: body.has_annotation(|key| {
            key.starts_with("pre-drain.delete.hook.machine.cluster.x-k8s.io") && key != HOOK_ANNOTATION
        }),
        named: body.annotation(NAMED_ANNOTATION).map(|value| value == OWN_VALUE),
        skips_drain: body.annotation(SKIP_DRAIN_ANNOTATION).is_some(),
        is_moving: body.annotation("clusterctl.cluster.x-k8s.io/delete-for-move").is_some(),
        updates_in_place: body.updates_in_place(),
    }
}

/// Cluster API's CRD takes any word for an operator. A rule that cannot be read in full might have meant any behaviour
/// for more pods, so the pods that the rest of it selects are neither evicted nor left behind.
fn drain_rule(meta: Meta, spec: &Value) -> DrainRule {
    let mut is_whole = true;
    let mut selector = |value: &Value| {
        let reading = lenient::read_without::<Option<LabelSelector>>(&value.to_string(), &[]).ok();
        is_whole &= reading.as_ref().is_some_and(|reading| reading.flaws.is_empty());
        Selector::from(reading.and_then(|reading| reading.value).unwrap_or_default())
    };
    let mut terms = |list: &str, parent: &str| {
        items(&spec[list]).map(|term| (selector(&term["selector"]), selector(&term[parent]))).collect()
    };
    let (machines, pods) = (terms("machines", "clusterSelector"), terms("pods", "namespaceSelector"));
    let behavior = match spec["drain"]["behavior"].as_str() {
        Some("Skip") if is_whole => DrainBehavior::Skip,
        Some("Drain") if is_whole => {
            DrainBehavior::Drain(lenient::note(&spec["drain"]["order"].to_string()).unwrap_or(0))
        }
        _ => DrainBehavior::WaitCompleted,
    };
    DrainRule { meta, machines, pods, behavior }
}
