//! JSON merge patch, and as much of strategic merge as conditions need.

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
            merge_by_type(&mut target[name], list(value));
        } else {
            merge(&mut target[name], value, strategic);
        }
    }
}

fn merge_by_type(target: &mut Value, patches: &[Value]) {
    let mut conditions = match target.take() {
        Value::Array(conditions) => conditions,
        _ => Vec::new(),
    };
    for patch in patches {
        if patch["$patch"] == "delete" {
            conditions.retain(|condition| condition["type"] != patch["type"]);
        } else if let Some(known) = conditions.iter_mut().find(|c| c["type"] == patch["type"]) {
            merge(known, patch, true);
        } else {
            let mut added = Value::Null;
            merge(&mut added, patch, true);
            conditions.insert(0, added);
        }
    }
    *target = conditions.into();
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
