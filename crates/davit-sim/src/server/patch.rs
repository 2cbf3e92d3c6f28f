//! JSON merge patch, and as much of strategic merge as conditions and containers need.

use serde_json::{Map, Value};

use super::list;

pub fn merge(target: &mut Value, patch: &Value, strategic: bool) {
    let Value::Object(fields) = patch else {
        *target = patch.clone();
        return;
    };
    if !target.is_object() {
        *target = Value::Object(Map::new());
    }
    for (name, value) in fields {
        if value.is_null() {
            remove(target, name);
        } else if strategic && name == "conditions" {
            merge_by("type", &mut target[name], list(value));
        } else if strategic && name == "containers" {
            merge_by("name", &mut target[name], list(value));
        } else {
            merge(&mut target[name], value, strategic);
        }
    }
}

fn merge_by(key: &str, target: &mut Value, patches: &[Value]) {
    let mut entries = match target.take() {
        Value::Array(entries) => entries,
        _ => Vec::new(),
    };
    for patch in patches {
        if patch["$patch"] == "delete" {
            entries.retain(|entry| entry[key] != patch[key]);
        } else if let Some(known) = entries.iter_mut().find(|entry| entry[key] == patch[key]) {
            merge(known, patch, true);
        } else {
            let mut added = Value::Null;
            merge(&mut added, patch, true);
            entries.insert(0, added);
        }
    }
    *target = entries.into();
}

pub fn remove(object: &mut Value, field: &str) -> Option<Value> {
    object.as_object_mut()?.remove(field)
}

/// Built-in kinds pass through Go structs, which leave out these fields when they are empty.
pub fn omit_empty(value: &mut Value) {
    let sections: [(&str, &[&str]); 3] = [
        ("metadata", &["labels", "annotations", "finalizers"]),
        ("spec", &["taints", "unschedulable"]),
        ("status", &["conditions", "disruptedPods"]),
    ];
    for (section, fields) in sections {
        let Some(section) = value.get_mut(section) else { continue };
        for field in fields {
            let empty = match section.get(field) {
                Some(Value::Array(items)) => items.is_empty(),
                Some(Value::Object(entries)) => entries.is_empty(),
                Some(Value::Bool(set)) => !set,
                _ => false,
            };
            if empty {
                remove(section, field);
            }
        }
    }
}
