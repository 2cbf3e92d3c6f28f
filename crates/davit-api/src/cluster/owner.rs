//! The owners of pods: a built-in one, or any other's `Scale`.

use davit_core::{
    cluster::{Placer, Pod, PodTemplate, REVISION_LABEL, Workload},
    kernel::{BUILT_IN_OWNERS, LabelSelector, Reference, Selector, clean},
};
use percent_encoding::utf8_percent_encode;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::kernel::{
    kind::{Kind, lossy},
    lenient::read,
    metadata::Wire,
    request::{RESERVED, Request},
};

/// Reads the reply about an owner, which is the object itself for a built-in kind and a `Scale` for any other.
pub fn decode_owner(owner: &Reference, body: &[u8]) -> serde_json::Result<Workload> {
    let Wire::<Value, Value> { metadata, spec, status } = read(&lossy(body))?;
    let structured = |selector: &Value| LabelSelector::deserialize(selector).ok().map(Selector::from);
    let plain = |labels: &Value| labels.as_object().and_then(|_| structured(&json!({"matchLabels": labels})));
    let count = |count: &Value| Some(count.as_u64().and_then(|it| it.try_into().ok()).unwrap_or(0));
    let (selector, replicas) = match &*owner.kind {
        _ if owner.api_version.is_some() => (
            status["selector"].as_str().filter(|it| !it.is_empty()).and_then(|it| clean(it).parse().ok()),
            count(&spec["replicas"]),
        ),
        // The pods of a CronJob's Jobs are known by their owner, so it needs no label.
        "CronJob" => (
            Some(plain(&spec["jobTemplate"]["spec"]["template"]["metadata"]["labels"]).unwrap_or_default()),
            None,
        ),
        "ReplicationController" => (plain(&spec["selector"]), count(&spec["replicas"])),
        "DaemonSet" => (structured(&spec["selector"]), count(&status["desiredNumberScheduled"])),
        "Job" => (structured(&spec["selector"]), None),
        _ => (structured(&spec["selector"]), count(&spec["replicas"])),
    };
    let parent = metadata.owner_references.iter().flatten().find(|it| it.controller);
    let parent = parent.map(|it| Reference::new(&owner.namespace, &it.api_version, &it.kind, &it.name));
    let created =
        count(&status[if &*owner.kind == "DaemonSet" { "currentNumberScheduled" } else { "replicas" }]);
    let uncreated = replicas.zip(created).map_or(0, |(wanted, created)| u32::saturating_sub(wanted, created));
    Ok(Workload { selector, replicas, uncreated, parent, template: pod_template(owner, &spec, &status) })
}

/// The template of an owner that replaces its pods.
fn pod_template(owner: &Reference, spec: &Value, status: &Value) -> Option<Box<PodTemplate>> {
    if !Placer::TEMPLATE_OWNERS.contains(&&*owner.kind) {
        return None;
    }
    let pod = pod_from(owner, spec.get("template")?, status.get("updateRevision"))?;
    let partition = spec["updateStrategy"]["rollingUpdate"]["partition"].as_u64().unwrap_or(0);
    Some(Box::new(PodTemplate { pod, partition: partition.try_into().unwrap_or(u32::MAX) }))
}

/// The pod that the owner would make from this template.
pub(super) fn pod_from(owner: &Reference, template: &Value, revision: Option<&Value>) -> Option<Pod> {
    let mut labels = template["metadata"]["labels"].as_object().cloned().unwrap_or_default();
    labels.extend(revision.map(|revision| (REVISION_LABEL.into(), revision.clone())));
    let metadata = json!({"namespace": owner.namespace, "resourceVersion": "0", "labels": labels});
    Pod::decode(&json!({"metadata": metadata, "spec": template["spec"]}).to_string()).ok()
}

/// From a group version's discovery document: the kind's plural, if it has `/scale`.
pub fn scalable_plural(kind: &str, body: &[u8]) -> serde_json::Result<Option<String>> {
    #[derive(Deserialize)]
    struct Document {
        resources: Vec<Entry>,
    }
    #[derive(Deserialize)]
    struct Entry {
        name: String,
        kind: String,
    }
    let Document { resources } = serde_json::from_slice(body)?;
    let has_scale = |plural: &str| resources.iter().any(|it| it.name.strip_suffix("/scale") == Some(plural));
    Ok(resources.iter().find(|it| it.kind == kind && has_scale(&it.name)).map(|it| it.name.clone()))
}

/// Reads a built-in owner. For any other, it asks which kinds the owner's API has, and [`scale`] comes next.
pub fn read_owner(owner: &Reference) -> Request {
    match BUILT_IN_OWNERS.iter().find(|(kind, ..)| owner.api_version.is_none() && **kind == *owner.kind) {
        Some((_, api, plural)) => Request::get(object(api, plural, owner)),
        None => Request::get(api_of(owner)),
    }
}

/// Reads the `/scale` of an owner that is not built in. `plural` comes from [`scalable_plural`].
pub fn scale(owner: &Reference, plural: &str) -> Request {
    Request::get(object(&api_of(owner), plural, owner) + "/scale")
}

fn api_of(owner: &Reference) -> String {
    let encode = |part| utf8_percent_encode(part, RESERVED);
    match owner.api_version.as_deref().unwrap_or_default().split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", encode(group), encode(version)),
        None => "/api/v1".into(),
    }
}

fn object(api: &str, plural: &str, owner: &Reference) -> String {
    let parts = ["namespaces", &owner.namespace, plural, &owner.name];
    parts.iter().fold(api.into(), |path, part| format!("{path}/{}", utf8_percent_encode(part, RESERVED)))
}
