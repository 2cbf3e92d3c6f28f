//! Create and patch.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Call, Kind, Object, Refusal, Reply, Store, Verb, list, ownership, patch, stamp, text};

/// Answers a POST.
pub fn create(store: &mut Store, call: &Call, now: Timestamp) -> Result<Reply, Refusal> {
    let (kind, key) = (call.kind, call.key.as_str());
    let name = text(&call.body["metadata"]["name"]);
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c);
    if name.is_empty() || (kind != Kind::Event && (name.len() > 253 || !name.chars().all(allowed))) {
        return Err(Refusal::invalid(kind, key, "metadata.name", "not a DNS subdomain"));
    }
    if store.get(kind, key).is_some() {
        return Err(Refusal::already_exists(kind, key));
    }
    let mut value = call.body.clone();
    match kind {
        Kind::Pod => value["status"] = json!({"phase": "Pending"}),
        Kind::Pdb => {
            value["status"] = json!({
                "currentHealthy": 0, "desiredHealthy": 0, "disruptionsAllowed": 0, "expectedPods": 0,
            });
        }
        _ if kind.is_custom() && kind.has_status() => drop(patch::remove(&mut value, "status")),
        _ => {}
    }
    Ok(Reply::object(201, &*insert(store, kind, key, value, true, now)?))
}

/// Stores a new object with the status that it brings.
pub fn insert(
    store: &mut Store,
    kind: Kind,
    key: &str,
    mut value: Value,
    is_davit: bool,
    now: Timestamp,
) -> Result<Arc<Object>, Refusal> {
    value["apiVersion"] = kind.shape().api_version.into();
    value["kind"] = kind.shape().name.into();
    let metadata = &mut value["metadata"];
    if let Some((namespace, _)) = key.split_once('/') {
        metadata["namespace"] = namespace.into();
    }
    metadata["uid"] = format!("{:08}-0000-4000-8000-000000000000", store.revision() + 1).into();
    metadata["creationTimestamp"] = stamp(now);
    if kind.has_generation() {
        metadata["generation"] = 1.into();
    }
    validate(kind, key, &mut value)?;
    ownership::track(kind, &Value::Null, &mut value, is_davit);
    Ok(store.put(kind, key, value, now))
}

/// Answers a PATCH.
pub fn patch(store: &mut Store, call: &Call, now: Timestamp) -> Result<Reply, Refusal> {
    let (kind, key) = (call.kind, call.key.as_str());
    let strategic = call.verb != Verb::MergePatch;
    if strategic && kind.is_custom() {
        return Err(Refusal::new(415, "UnsupportedMediaType", "no strategic merge for this kind"));
    }
    let old = store.get(kind, key).ok_or_else(|| Refusal::not_found(kind, key))?.clone();
    if call.expected_revision().is_some_and(|revision| revision != old.version) {
        return Err(Refusal::conflict(kind, key));
    }
    if call.body["metadata"]["uid"].as_str().is_some_and(|uid| uid != old.uid()) {
        return Err(Refusal::invalid(kind, key, "metadata.uid", "field is immutable"));
    }
    let mut value = old.value.clone();
    for (section, change) in call.body.as_object().into_iter().flatten() {
        let writable = match section.as_str() {
            _ if call.verb == Verb::Resize => section == "spec",
            "status" => call.on_status || !kind.has_status(),
            "metadata" => !(call.on_status && kind.is_custom()),
            _ => !call.on_status,
        };
        if writable {
            patch::merge(&mut value[section], change, strategic);
        }
    }
    Ok(Reply::object(200, &*update(store, &old, value, true, now)?))
}

pub fn update(
    store: &mut Store,
    old: &Arc<Object>,
    mut value: Value,
    is_davit: bool,
    now: Timestamp,
) -> Result<Arc<Object>, Refusal> {
    let (kind, key) = (old.kind, old.key.as_str());
    validate(kind, key, &mut value)?;
    ownership::track(kind, &old.value, &mut value, is_davit);
    if value == old.value {
        return Ok(old.clone());
    }
    // A Deployment's annotations are copied to its ReplicaSets, so they count as part of its spec.
    let is_reannotated =
        kind == Kind::Deployment && value["metadata"]["annotations"] != old.metadata()["annotations"];
    if kind.has_generation() && (value["spec"] != *old.spec() || is_reannotated) {
        next_generation(&mut value);
    }
    let metadata = &value["metadata"];
    if metadata["deletionGracePeriodSeconds"] == 0 && list(&metadata["finalizers"]).is_empty() {
        // The reply shows the update, though it was never stored.
        store.remove(old, now);
        return Ok(Arc::new(Object::new(kind, key.into(), (old.revision, old.version), value)));
    }
    Ok(store.put(kind, key, value, now))
}

pub fn next_generation(value: &mut Value) {
    let generation = &mut value["metadata"]["generation"];
    *generation = (generation.as_u64().unwrap_or(0) + 1).into();
}

fn validate(kind: Kind, key: &str, value: &mut Value) -> Result<(), Refusal> {
    if !kind.is_custom() {
        patch::omit_empty(value);
    }
    let taints = list(&value["spec"]["taints"]);
    for (index, taint) in taints.iter().enumerate() {
        let same = |other: &Value| other["key"] == taint["key"] && other["effect"] == taint["effect"];
        if taints[..index].iter().any(same) {
            return Err(Refusal::invalid(kind, key, "spec.taints", "must be unique by key and effect"));
        }
    }
    Ok(())
}
