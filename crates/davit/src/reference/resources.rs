//! The fields of the custom resources, from their schemas.

use serde_json::Value;

use super::markdown::{code, entries, items, table, text};

pub fn page() -> String {
    davit_api::crd::definitions().iter().map(section).collect()
}

fn section(crd: &Value) -> String {
    let (spec, version) = (&crd["spec"], &crd["spec"]["versions"][0]);
    let schema = &version["schema"]["openAPIV3Schema"];
    let mut rows = Vec::new();
    add_fields(schema, "", &mut rows);
    let mut rules = Vec::new();
    add_rules(schema, &mut rules);
    format!(
        "\n## {}\n\n`{}/{}`. {}\n{}{}",
        text(&spec["names"]["kind"]),
        text(&spec["group"]),
        text(&version["name"]),
        text(&schema["description"]),
        table(&["Field", "Type", "Meaning"], rows),
        table(&["The API server enforces"], rules.into_iter().map(|rule| vec![rule])),
    )
}

fn add_rules(schema: &Value, messages: &mut Vec<String>) {
    for rule in items(&schema["x-kubernetes-validations"]) {
        let message = text(&rule["message"]);
        if !messages.contains(&message) {
            messages.push(message);
        }
    }
    for inner in entries(&schema["properties"]).into_values().chain(schema.get("items")) {
        add_rules(inner, messages);
    }
}

fn add_fields(schema: &Value, prefix: &str, rows: &mut Vec<Vec<String>>) {
    for (name, field) in entries(&schema["properties"]) {
        let (suffix, element) = field.get("items").map_or(("", field), |items| ("[]", items));
        let mut kind: Vec<_> = items(&element["enum"]).iter().filter_map(Value::as_str).map(code).collect();
        if kind.is_empty() {
            let named = element["type"].as_str().unwrap_or("integer or string");
            kind.push(if element["format"] == "date-time" { "time" } else { named }.into());
        }
        if items(&schema["required"]).iter().any(|field| field == name) {
            kind.push("required".into());
        }
        let path = format!("{prefix}{name}{suffix}");
        rows.push(vec![code(&path), kind.join(", "), text(&field["description"])]);
        add_fields(element, &format!("{path}."), rows);
    }
}
