//! One version of one object. It never changes, so it is serialised at most once.

use std::sync::OnceLock;

use bytes::Bytes;
use jiff::Timestamp;
use serde_json::Value;

use super::Kind;

/// A stored object, as plain JSON. Its readers give a null or an empty value for what is missing.
#[derive(Debug)]
pub struct Object {
    pub kind: Kind,
    /// `namespace/name`, or the bare name in cluster scope.
    pub key: String,
    /// Its place in the order of all changes.
    pub revision: u64,
    /// Its resourceVersion, which is its revision until etcd is backed up.
    pub version: u64,
    pub value: Value,
    json: OnceLock<Bytes>,
}

impl Object {
    pub(super) fn new(kind: Kind, key: String, (revision, version): (u64, u64), mut value: Value) -> Self {
        value["metadata"]["resourceVersion"] = version.to_string().into();
        Self { kind, key, revision, version, value, json: OnceLock::new() }
    }

    /// The object as it is sent.
    pub fn json(&self) -> &Bytes {
        self.json.get_or_init(|| to_json(&self.value))
    }

    pub fn metadata(&self) -> &Value {
        &self.value["metadata"]
    }

    pub fn spec(&self) -> &Value {
        &self.value["spec"]
    }

    pub fn status(&self) -> &Value {
        &self.value["status"]
    }

    pub fn name(&self) -> &str {
        self.key.rsplit_once('/').map_or(&self.key, |(_, name)| name)
    }

    pub fn namespace(&self) -> &str {
        self.key.split_once('/').map_or("", |(namespace, _)| namespace)
    }

    pub fn uid(&self) -> &str {
        text(&self.metadata()["uid"])
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.metadata()["labels"][key].as_str()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata()["annotations"][key].as_str()
    }

    pub fn phase(&self) -> &str {
        text(&self.status()["phase"])
    }

    pub fn node_name(&self) -> &str {
        text(&self.spec()["nodeName"])
    }

    pub fn taints(&self) -> &[Value] {
        list(&self.spec()["taints"])
    }

    pub fn is_cordoned(&self) -> bool {
        self.spec()["unschedulable"] == true
    }

    pub fn is_terminating(&self) -> bool {
        !self.metadata()["deletionTimestamp"].is_null()
    }

    /// Whether the pod has Succeeded or Failed.
    pub fn has_finished(&self) -> bool {
        matches!(self.phase(), "Succeeded" | "Failed")
    }

    pub fn condition(&self, name: &str) -> Option<&Value> {
        list(&self.status()["conditions"]).iter().find(|condition| condition["type"] == name)
    }

    /// Whether the condition is True.
    pub fn is(&self, condition: &str) -> bool {
        self.condition(condition).is_some_and(|condition| condition["status"] == "True")
    }

    /// Whether this PDB or Deployment covers the pod. A null selector matches nothing, an empty one everything.
    pub fn selects(&self, pod: &Object) -> bool {
        let selector = &self.spec()["selector"];
        let has_labels = || {
            let mut wanted = selector["matchLabels"].as_object().into_iter().flatten();
            wanted.all(|(key, value)| pod.label(key) == value.as_str())
        };
        let meets = |expression: &Value| {
            let label = pod.label(text(&expression["key"]));
            let listed = list(&expression["values"]).iter().any(|value| value.as_str() == label);
            match text(&expression["operator"]) {
                "In" => listed,
                "NotIn" => !listed,
                "Exists" => label.is_some(),
                _ => label.is_none(),
            }
        };
        !selector.is_null()
            && has_labels()
            && self.namespace() == pod.namespace()
            && list(&selector["matchExpressions"]).iter().all(meets)
    }
}

/// Serialises a value.
pub fn to_json(value: &Value) -> Bytes {
    let mut json = Vec::with_capacity(1024);
    serde_json::to_writer(&mut json, value).expect("a Value always serialises");
    json.into()
}

/// The string, or an empty one.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The items, or none.
pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The time in a string.
pub fn time(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}

/// A time as Kubernetes stores it, in whole seconds.
pub fn stamp(at: Timestamp) -> Value {
    Timestamp::from_second(at.as_second()).unwrap_or(at).to_string().into()
}
