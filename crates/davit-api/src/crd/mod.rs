//! The CustomResourceDefinitions, made from the Rust types.

mod policy;
mod record;

use serde_json::{Value, json};

pub fn definitions() -> Vec<Value> {
    vec![record::definition(), policy::definition()]
}

fn spec_schema(crd: &mut Value) -> &mut Value {
    &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
}

fn rule(rule: &str, message: &str) -> Value {
    json!({"rule": rule, "message": message})
}
