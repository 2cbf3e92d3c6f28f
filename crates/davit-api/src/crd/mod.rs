//! The CustomResourceDefinitions, made from the Rust types.

mod policy;
mod record;
mod rollout;

use serde_json::{Value, json};

const SPAN: &str = r"(?i)^\s*([0-9]+|([0-9]+([.][0-9]+)?\s*(d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?)\s*)+)\s*$";

pub fn definitions() -> Vec<Value> {
    vec![record::definition(), policy::definition(), rollout::definition()]
}

fn spec_schema(crd: &mut Value) -> &mut Value {
    &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
}

fn rule(rule: &str, message: &str) -> Value {
    json!({"rule": rule, "message": message})
}

fn span_rule() -> Value {
    rule(&format!("self.matches(r'{SPAN}')"), "a length of time must be written as 90s, 30m, 1h30m or 2d")
}
