//! Readings of API objects that tests, the demo and the benchmark share.

use serde_json::Value;

pub const TAINT: &str = "davit.dev/disruption";

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

/// The phase of a pod or a record.
pub fn phase(object: &Value) -> &str {
    object["status"]["phase"].as_str().unwrap_or_default()
}

/// The elements of a list that may be absent.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn taint<'a>(node: &'a Value, key: &str) -> Option<&'a Value> {
    items(&node["spec"]["taints"]).iter().find(|taint| taint["key"] == key)
}

pub fn condition<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    items(&object["status"]["conditions"]).iter().find(|condition| condition["type"] == kind)
}

pub fn is_cordoned(node: &Value) -> bool {
    node["spec"]["unschedulable"] == true
}

pub fn is_fenced(node: &Value) -> bool {
    is_cordoned(node) && taint(node, TAINT).is_some()
}

pub fn is_terminating(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_string()
}

pub fn is_serving(pod: &Value) -> bool {
    phase(pod) == "Running" && !is_terminating(pod)
}

pub fn is_ready(pod: &Value) -> bool {
    !is_terminating(pod) && condition(pod, "Ready").is_some_and(|ready| ready["status"] == "True")
}
