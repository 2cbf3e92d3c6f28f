//! The requests that give a borrowed field back, and that take davit's last marks off a Deployment.

use davit_core::{
    cluster::OWNERS_ANNOTATION,
    disruption::Borrowed,
    kernel::{Key, Meta},
};
use percent_encoding::utf8_percent_encode;
use serde_json::{Value, json};

use crate::kernel::{
    keys::{SURGE_ANNOTATION, SURGED_LABEL},
    kind::Kind,
    ownership,
    request::{MERGE_PATCH, RESERVED, Request, all},
};

/// Gives a borrowed field back. `read` is the request of a `DisruptionAction::Disown`, and `found` is its answer.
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

/// The objects of a kind that have davit's surge label, as a collection.
pub fn surged<T: Kind>() -> Request {
    all::<T>().with("labelSelector", SURGED_LABEL)
}
