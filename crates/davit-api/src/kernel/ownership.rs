//! `metadata.managedFields`: who owns what davit borrows, and the edit that gives it back.
//!
//! A write takes every field that it changes from its managers, even one that puts the old value back. Only a
//! write that changes no value can hand it over, so that comes last.

use davit_core::{
    cluster::{OWNERS_ANNOTATION, Ownership},
    disruption::Borrowed,
    kernel::{Name, Share},
};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{Map, Value, json};

use super::keys::SURGED_LABEL;

/// The field manager that all of davit's writes name.
pub(crate) const MANAGER: &str = "davit";
/// The node controller answers a cordon with a taint, and so takes the list of taints too.
const NODE_CONTROLLER: &str = "kube-controller-manager";
/// The name under which Cluster API applies a MachineSet.
const SET_CONTROLLER: &str = "capi-machinedeployment";

/// What tells one entry from another. This is a stored format: only add to it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Manager {
    manager: String,
    operation: String,
    api_version: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    subresource: String,
}

/// The field of the spec that davit borrows. `None` where it writes the whole object.
fn borrowed_field(kind: Borrowed) -> Option<&'static str> {
    match kind {
        Borrowed::Taints => Some("f:taints"),
        Borrowed::Replicas => Some("f:replicas"),
        Borrowed::MinReplicas => Some("f:minReplicas"),
        Borrowed::MachineSet | Borrowed::MachineDeployment => None,
    }
}

/// Who manages the borrowed field of the object in `json`.
pub(crate) fn read(kind: Borrowed, json: &str, is_marked: bool) -> Ownership {
    #[derive(Deserialize)]
    struct Object {
        metadata: Metadata,
    }
    #[derive(Deserialize)]
    struct Metadata {
        #[serde(default, rename = "managedFields")]
        entries: Vec<Entry>,
    }
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Entry {
        manager: String,
        operation: String,
        api_version: String,
        subresource: String,
        fields_v1: Fields,
    }
    #[derive(Default, Deserialize)]
    struct Fields {
        #[serde(default, rename = "f:spec")]
        spec: std::collections::BTreeMap<String, IgnoredAny>,
    }
    let field = borrowed_field(kind);
    // Most Nodes have no taints, and need no second reading.
    let object = if json.contains(field.unwrap_or(MANAGER)) {
        serde_json::from_str::<Object>(json).ok()
    } else {
        None
    };
    let entries = object.into_iter().flat_map(|object| object.metadata.entries);
    let managers = entries.filter(|it| field.is_none_or(|field| it.fields_v1.spec.contains_key(field))).map(
        |Entry { manager, operation, api_version, subresource, .. }| Manager {
            manager,
            operation,
            api_version,
            subresource,
        },
    );
    let (own, others): (Vec<_>, Vec<_>) = managers.partition(|it| it.manager == MANAGER);
    let others =
        (field.is_some() && !others.is_empty()).then(|| Name::from(json!(others).to_string()).share());
    Ownership { is_davits: !own.is_empty(), others, is_marked }
}

/// The merge patch that takes davit off the object's managers, and changes no value but davit's last marks.
pub fn giving_back(kind: Borrowed, object: &Value) -> Value {
    let metadata = &object["metadata"];
    let all = metadata["managedFields"].as_array().into_iter().flatten();
    let entries = all.map(|entry| (Manager::deserialize(entry).unwrap_or_default(), entry.clone()));
    // A Node's conditions are davit's for as long as they are there.
    let is_own = |(it, _): &(Manager, Value)| {
        it.manager == MANAGER && (kind != Borrowed::Taints || it.subresource.is_empty())
    };
    let (own, mut kept): (Vec<_>, Vec<_>) = entries.partition(is_own);
    if let Some(field) = borrowed_field(kind) {
        let noted = metadata["annotations"][OWNERS_ANNOTATION].as_str();
        let former_managers: Vec<Manager> =
            noted.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        let owns = |entry: &Value| entry["fieldsV1"]["f:spec"].get(field).is_some();
        let is_echo = |it: &Manager| {
            kind == Borrowed::Taints && it.manager == NODE_CONTROLLER && !former_managers.is_empty()
        };
        // Whoever has set the field since then keeps it.
        if own.iter().any(|(_, entry)| owns(entry))
            || kept.iter().any(|(it, entry)| is_echo(it) && owns(entry))
        {
            for (_, entry) in kept.iter_mut().filter(|(it, _)| is_echo(it)) {
                if let Some(spec) = entry.pointer_mut("/fieldsV1/f:spec").and_then(Value::as_object_mut) {
                    spec.remove(field);
                }
                if let Some(sections) = entry["fieldsV1"].as_object_mut() {
                    sections.retain(|_, it| *it != json!({}));
                }
            }
            for recipient in &former_managers {
                assign_fields(&mut kept, recipient, &json!({"f:spec": {field: {}}}));
            }
        }
    } else if kind == Borrowed::MachineSet {
        for (own, entry) in &own {
            let recipient =
                Manager { manager: SET_CONTROLLER.into(), operation: "Apply".into(), ..own.clone() };
            assign_fields(&mut kept, &recipient, &entry["fieldsV1"]);
        }
    }
    let mut entries: Vec<_> =
        kept.into_iter().map(|(_, entry)| entry).filter(|it| it["fieldsV1"] != json!({})).collect();
    // The server takes an empty list for no change.
    if entries.is_empty() {
        entries.push(json!({}));
    }
    let mut patch = json!({"metadata": {"managedFields": entries}});
    if !metadata["annotations"][OWNERS_ANNOTATION].is_null() {
        patch["metadata"]["annotations"] = json!({OWNERS_ANNOTATION: null});
    }
    if !metadata["labels"][SURGED_LABEL].is_null() && !is_being_copied(kind, object) {
        patch["metadata"]["labels"] = json!({SURGED_LABEL: null});
    }
    patch
}

/// Whether the Deployment still has an annotation of davit's that Kubernetes copies to its ReplicaSet. Kubernetes never
/// removes a copy, and davit can do so only once the Deployment has none left, so its label stays for one more round.
pub fn is_being_copied(kind: Borrowed, object: &Value) -> bool {
    kind == Borrowed::Replicas && !object["metadata"]["annotations"][OWNERS_ANNOTATION].is_null()
}

/// Adds the fields to the recipient's entry, which is made if there is none.
fn assign_fields(entries: &mut Vec<(Manager, Value)>, recipient: &Manager, fields: &Value) {
    // The server keeps one entry for each applier, whatever version it last applied.
    let is_same = |it: &Manager| {
        it == recipient
            || (recipient.operation == "Apply"
                && *it == Manager { api_version: it.api_version.clone(), ..recipient.clone() })
    };
    let place = entries.iter().position(|(it, _)| is_same(it)).unwrap_or(entries.len());
    if place == entries.len() {
        let mut entry = json!(recipient);
        entry["fieldsType"] = "FieldsV1".into();
        entries.push((recipient.clone(), entry));
    }
    merge_fields(&mut entries[place].1["fieldsV1"], fields);
}

fn merge_fields(set: &mut Value, more: &Value) {
    if !set.is_object() {
        *set = Map::new().into();
    }
    for (key, more) in more.as_object().into_iter().flatten() {
        merge_fields(&mut set[key], more);
    }
}

/// Adds to a patch the annotation that names who had a field before davit, if there is anyone to name.
pub(crate) fn note_owners(patch: &mut Value, owners: &Option<Name>) {
    if let Some(owners) = owners {
        patch["metadata"]["annotations"][OWNERS_ANNOTATION] = json!(owners);
    }
}
