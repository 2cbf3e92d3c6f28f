//! Readings of API objects that tests, the demo and the benchmark share.

use serde_json::Value;

/// The key of the taint in davit's fence.
pub const TAINT: &str = "davit.dev/disruption";

/// The object's name, or an empty string if it has none.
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

/// The node's first taint with this key.
pub fn taint<'a>(node: &'a Value, key: &str) -> Option<&'a Value> {
    items(&node["spec"]["taints"]).iter().find(|taint| taint["key"] == key)
}

/// The object's status condition of this type.
pub fn condition<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    items(&object["status"]["conditions"]).iter().find(|condition| condition["type"] == kind)
}

/// Whether the node is marked unschedulable, by anyone.
pub fn is_cordoned(node: &Value) -> bool {
    node["spec"]["unschedulable"] == true
}

/// Whether the node has both the cordon and davit's taint.
pub fn is_fenced(node: &Value) -> bool {
    is_cordoned(node) && taint(node, TAINT).is_some()
}

/// Whether the object's deletion has begun.
pub fn is_terminating(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_string()
}

/// Whether the pod is Running and not terminating. It need not be Ready.
pub fn is_serving(pod: &Value) -> bool {
    phase(pod) == "Running" && !is_terminating(pod)
}

/// Whether the pod, node or Machine is Ready and not terminating.
pub fn is_ready(pod: &Value) -> bool {
    !is_terminating(pod) && condition(pod, "Ready").is_some_and(|ready| ready["status"] == "True")
}
