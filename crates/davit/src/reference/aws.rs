//! The CloudFormation template's parameters, events and permissions.
//!
//! The YAML parser drops tags, so `!If [Condition, Then, Else]` arrives as a plain list of three.

use serde_json::Value;

use super::{
    markdown::{code, entries, items, table, text},
    read,
};

pub fn page() -> String {
    let template: Value = serde_saphyr::from_str(&read("deploy/aws/davit.yaml")).unwrap();
    let parameters = entries(&template["Parameters"]).into_iter().map(|(name, parameter)| {
        vec![code(name), code(&text(&parameter["Default"])), text(&parameter["Description"])]
    });
    let outputs = entries(&template["Outputs"])
        .into_iter()
        .map(|(name, output)| vec![code(name), text(&output["Description"])]);
    format!(
        "\n{} The template is [`deploy/aws/davit.yaml`](../../deploy/aws/davit.yaml).\n\
         \n## Parameters\n{}\n## Outputs\n{}\n## Events that reach the queue\n{}\n## IAM permissions\n{}",
        text(&template["Description"]),
        table(&["Parameter", "Default", "Meaning"], parameters),
        table(&["Output", "Meaning"], outputs),
        table(&["Event", "Sent when"], events(&template)),
        table(&["Action", "Resource", "Granted when"], permissions(&template)),
    )
}

fn events(template: &Value) -> Vec<Vec<String>> {
    let mut rows = Vec::new();
    for resource in entries(&template["Resources"]).into_values() {
        for kind in items(&resource["Properties"]["EventPattern"]["detail-type"]) {
            rows.push(vec![text(kind), in_words(template, resource["Condition"].as_str())]);
        }
    }
    rows
}

fn permissions(template: &Value) -> Vec<Vec<String>> {
    let mut rows = Vec::new();
    for statement in items(&template["Resources"]["Policy"]["Properties"]["PolicyDocument"]["Statement"]) {
        let (outer, statement) = conditional(statement);
        let actions = match &statement["Action"] {
            Value::Array(several) => several.as_slice(),
            one => std::slice::from_ref(one),
        };
        for action in actions {
            let (inner, action) = conditional(action);
            let when = in_words(template, inner.or(outer));
            rows.push(vec![code(&text(action)), code(&text(&statement["Resource"])), when]);
        }
    }
    rows
}

/// Splits an `!If` into the name of its condition and the value that it guards.
fn conditional(value: &Value) -> (Option<&str>, &Value) {
    match items(value) {
        [condition, then, _] => (condition.as_str(), then),
        _ => (None, value),
    }
}

fn in_words(template: &Value, condition: Option<&str>) -> String {
    match condition {
        Some(name) => requirements(template, &template["Conditions"][name]).join(", and "),
        None => "Always".into(),
    }
}

/// The template joins conditions only with `!And`, and negates only a comparison with the empty string.
fn requirements(template: &Value, condition: &Value) -> Vec<String> {
    if let Some(name) = condition.as_str() {
        return requirements(template, &template["Conditions"][name]);
    }
    match items(condition) {
        [Value::String(name), value] if template["Parameters"].get(name).is_some() => {
            let wanted = if value == "" { "set".into() } else { code(&text(value)) };
            vec![format!("`{name}` is {wanted}")]
        }
        parts => parts.iter().flat_map(|part| requirements(template, part)).collect(),
    }
}
