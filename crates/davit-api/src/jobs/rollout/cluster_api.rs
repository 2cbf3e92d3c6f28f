use davit_core::{
    cluster::Machine,
    disruption::{Borrowed, DrainBehavior},
    jobs::rollout::{
        Cluster, Document, DrainRule, HOOK_ANNOTATION, MachineDeployment, MachineSet, NAMED_ANNOTATION,
        Namespace, OWN_VALUE, PAUSED_ANNOTATION, SKIP_DRAIN_ANNOTATION,
    },
    kernel::{LabelSelector, Meta, Name, Selector, Share},
};
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::kernel::{
    kind::Kind,
    lenient,
    metadata::{Metadata, Wire, span},
    ownership,
    reply::one_line,
    time,
};

/// The objects that a rollout sets fields in.
const PARENTS: [&str; 13] = [
    "/metadata/annotations",
    "/metadata/labels",
    "/spec",
    "/spec/selector",
    "/spec/selector/matchLabels",
    "/spec/template",
    "/spec/template/metadata",
    "/spec/template/metadata/annotations",
    "/spec/template/metadata/labels",
    "/spec/template/spec",
    "/status",
    "/status/deprecated",
    "/status/deprecated/v1beta1",
];

fn document(json: &str) -> serde_json::Result<Document> {
    let mut object: Value = lenient::read(json)?;
    object.get_mut("metadata").and_then(Value::as_object_mut).map(|it| it.remove("managedFields"));
    for parent in PARENTS {
        object.pointer_mut(parent).filter(|it| !it.is_object()).map(Value::take);
    }
    if let Some(Value::String(after)) = object.pointer_mut("/spec/rollout/after")
        && let (Err(_), Some(time)) = (after.parse::<Timestamp>(), time::parse(after))
    {
        *after = time.to_string();
    }
    Ok(Document(object.into()))
}

macro_rules! kind {
    ($kind:ty, $plural:literal, $decode:expr) => {
        impl Kind for $kind {
            const API: &'static str = "/apis/cluster.x-k8s.io/v1beta2";
            const PLURAL: &'static str = $plural;
            const IS_OPTIONAL: bool = true;
            const IS_CLUSTER_API: bool = true;

            fn decode(json: &str) -> serde_json::Result<Self> {
                let decode: fn(Meta, Metadata, Document, &str) -> Self = $decode;
                let Wire::<IgnoredAny, IgnoredAny> { metadata, .. } = lenient::read(json)?;
                Ok(decode(metadata.meta(), metadata, document(json)?, json))
            }
        }
    };
}

kind!(MachineDeployment, "machinedeployments", |meta, _, body, json| Self {
    meta,
    body,
    has_davits_fields: ownership::read(Borrowed::MachineDeployment, json, false).is_davits
});
kind!(MachineSet, "machinesets", |meta, _, body, json| Self {
    meta,
    body,
    has_davits_fields: ownership::read(Borrowed::MachineSet, json, false).is_davits
});
kind!(Machine, "machines", |meta, metadata, body, _| machine(meta, metadata, &body));
kind!(DrainRule, "machinedrainrules", |meta, _, body, _| drain_rule(meta, body.spec()));
kind!(Cluster, "clusters", |meta, metadata, body, _| {
    let is_paused = body.spec()["paused"] == true || body.annotation(PAUSED_ANNOTATION).is_some();
    Self { meta, labels: metadata.labels, is_paused, is_deleting: body.is_deleting() }
});

fn machine(meta: Meta, metadata: Metadata, body: &Document) -> Machine {
    let (spec, status) = (body.spec(), body.status());
    let holds = |kind: &str| {
        let condition = body.conditions().iter().find(|condition| condition["type"] == kind)?;
        (condition["status"] != "Unknown").then(|| condition["status"] == "True")
    };
    let message = |kind: &str| {
        let failing = body.conditions().iter().find(|it| it["type"] == kind && it["status"] != "True");
        Name::from(one_line(failing.and_then(|it| it["message"].as_str()).unwrap_or_default())).share()
    };
    let has_annotation = |test: fn(&str) -> bool| {
        body.metadata()["annotations"].as_object().is_some_and(|all| all.keys().any(|key| test(key)))
    };
    let set = body.owners().iter().find(|owner| owner["kind"] == "MachineSet");
    Machine {
        meta,
        labels: metadata.labels,
        cluster: spec["clusterName"].as_str().unwrap_or_default().into(),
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
        has_other_hook: has_annotation(|key| {
            key.starts_with("pre-drain.delete.hook.machine.cluster.x-k8s.io") && key != HOOK_ANNOTATION
        }),
        named: body.annotation(NAMED_ANNOTATION).map(|value| value == OWN_VALUE),
        skips_drain: body.annotation(SKIP_DRAIN_ANNOTATION).is_some(),
        is_moving: body.annotation("clusterctl.cluster.x-k8s.io/delete-for-move").is_some(),
        updates_in_place: has_annotation(|key| {
            key.starts_with("in-place-updates.internal.cluster.x-k8s.io/")
        }),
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
        let terms = spec[list].as_array().into_iter().flatten();
        terms.map(|term| (selector(&term["selector"]), selector(&term[parent]))).collect()
    };
    let (machines, pods) = (terms("machines", "clusterSelector"), terms("pods", "namespaceSelector"));
    let behavior = match spec["drain"]["behavior"].as_str().filter(|_| is_whole) {
        Some("Skip") => DrainBehavior::Skip,
        Some("Drain") => {
            DrainBehavior::Drain(lenient::note(&spec["drain"]["order"].to_string()).unwrap_or(0))
        }
        _ => DrainBehavior::WaitCompleted,
    };
    DrainRule { meta, machines, pods, behavior }
}

impl Kind for Namespace {
    const API: &'static str = "/api/v1";
    const PLURAL: &'static str = "namespaces";
    const MAY_LAG: bool = true;

    fn decode(json: &str) -> serde_json::Result<Self> {
        let Wire::<IgnoredAny, IgnoredAny> { metadata, .. } = lenient::read(json)?;
        Ok(Self { meta: metadata.meta(), labels: metadata.labels })
    }
}
