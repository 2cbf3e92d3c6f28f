//! The validation rules that more than one CRD is built with.

use serde_json::{Value, json};

const SPAN: &str = r"(?i)^\s*([0-9]+|([0-9]+([.][0-9]+)?\s*(d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?)\s*)+)\s*$";

/// The part of a CRD that describes its `spec`.
pub(crate) fn spec_schema(crd: &mut Value) -> &mut Value {
    &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
}

/// A validation rule in CEL, with what the server says when it fails.
pub(crate) fn rule(rule: &str, message: &str) -> Value {
    json!({"rule": rule, "message": message})
}

/// The rule for a field that holds a length of time.
pub(crate) fn span_rule() -> Value {
    rule(&format!("self.matches(r'{SPAN}')"), "a length of time must be written as 90s, 30m, 1h30m or 2d")
}
