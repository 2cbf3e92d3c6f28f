//! Makes `docs/reference.md` from the code, and fails when the file is behind it.

use clap::{Arg, Command, CommandFactory};
use davit_controller::Telemetry;
use serde_json::Value;

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference.md");
const REWRITE: &str = "UPDATE_REFERENCE=1 cargo test --workspace --bin davit reference";

#[test]
fn the_reference_matches_the_code() {
    let wanted = format!(
        "# Reference\n\nThis page is made from the code. To rewrite it, run `{REWRITE}`.\n{}{}{}",
        commands(),
        resources(),
        metrics()
    );
    if std::env::var_os("UPDATE_REFERENCE").is_some() {
        std::fs::write(PATH, &wanted).unwrap();
    }
    let stored = std::fs::read_to_string(PATH).unwrap_or_default().replace("\r\n", "\n");
    assert!(stored == wanted, "docs/reference.md is stale; run `{REWRITE}`");
}

fn table(titles: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let line = |cells: Vec<String>| {
        let cells: Vec<_> = cells
            .iter()
            .map(|cell| cell.replace('|', "\\|").replace('<', "\\<").replace('\n', " "))
            .collect();
        format!("| {} |\n", cells.join(" | "))
    };
    let body: String = rows.into_iter().map(line).collect();
    if body.is_empty() {
        return body;
    }
    format!("\n| {} |\n|{}\n{body}", titles.join(" | "), "---|".repeat(titles.len()))
}

fn code(text: &str) -> String {
    if text.is_empty() { String::new() } else { format!("`{text}`") }
}

fn commands() -> String {
    let root = crate::flags::with_variables(crate::Cli::command());
    let flags = |command: &Command| {
        let shown = command.get_arguments().filter(|arg| !arg.is_hide_set());
        table(&["Argument", "Variable", "Default", "Meaning"], shown.map(argument))
    };
    let sections = root.get_subcommands().map(|command| {
        let about = command.get_about().map(ToString::to_string).unwrap_or_default();
        format!("\n### davit {}\n\n{about}.\n{}", command.get_name(), flags(command))
    });
    format!(
        "\n## Commands\n\nA flag wins over its variable. Turn a switch off with `--switch=false`. Every command takes these:\n{}{}",
        flags(&root),
        sections.collect::<String>()
    )
}

fn argument(arg: &Arg) -> Vec<String> {
    let value = arg
        .get_value_names()
        .map_or_else(|| arg.get_id().as_str().to_uppercase(), |names| names[0].to_string());
    let short = arg.get_short().map(|letter| format!("-{letter}, ")).unwrap_or_default();
    let usage = match arg.get_long() {
        None => value,
        Some(long) if value == "BOOL" => format!("{short}--{long}"),
        Some(long) => format!("{short}--{long} {value}"),
    };
    let choices: Vec<_> = arg.get_possible_values().iter().map(|choice| code(choice.get_name())).collect();
    let mut help = arg.get_help().map(ToString::to_string).unwrap_or_default();
    if !choices.is_empty() {
        help += &format!(": {}", choices.join(", "));
    }
    let default = arg.get_default_values().first().map(|value| value.to_string_lossy()).unwrap_or_default();
    vec![code(&usage), code(&arg.get_env().unwrap_or_default().to_string_lossy()), code(&default), help]
}

fn resources() -> String {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let section = |crd: Value| {
        let (spec, version) = (&crd["spec"], &crd["spec"]["versions"][0]);
        let schema = &version["schema"]["openAPIV3Schema"];
        let mut rows = Vec::new();
        fields(schema, "", &mut rows);
        let mut rules = Vec::new();
        enforced(schema, &mut rules);
        format!(
            "\n## {}\n\n`{}/{}`. {}\n{}{}",
            text(&spec["names"]["kind"]),
            text(&spec["group"]),
            text(&version["name"]),
            text(&schema["description"]),
            table(&["Field", "Type", "Meaning"], rows),
            table(&["The API server enforces"], rules.into_iter().map(|rule| vec![rule])),
        )
    };
    davit_api::crd::definitions().into_iter().map(section).collect()
}

/// serde_json's own order depends on which features the build happens to unify.
fn properties(schema: &Value) -> std::collections::BTreeMap<&String, &Value> {
    schema["properties"].as_object().into_iter().flatten().collect()
}

fn enforced(schema: &Value, messages: &mut Vec<String>) {
    for rule in schema["x-kubernetes-validations"].as_array().into_iter().flatten() {
        let message = rule["message"].as_str().unwrap().to_owned();
        if !messages.contains(&message) {
            messages.push(message);
        }
    }
    properties(schema).into_values().chain(schema.get("items")).for_each(|inner| enforced(inner, messages));
}

fn fields(schema: &Value, prefix: &str, rows: &mut Vec<Vec<String>>) {
    for (name, field) in properties(schema) {
        let (suffix, element) = field.get("items").map_or(("", field), |items| ("[]", items));
        let choices = element["enum"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let mut kind: Vec<_> = choices.map(code).collect();
        if kind.is_empty() {
            let named = element["type"].as_str().unwrap_or("integer or string");
            kind.push(if element["format"] == "date-time" { "time" } else { named }.into());
        }
        if schema["required"].as_array().is_some_and(|required| required.iter().any(|field| field == name)) {
            kind.push("required".into());
        }
        let path = format!("{prefix}{name}{suffix}");
        rows.push(vec![
            code(&path),
            kind.join(", "),
            field["description"].as_str().unwrap_or_default().into(),
        ]);
        fields(element, &format!("{path}."), rows);
    }
}

fn metrics() -> String {
    let (own, built_in) = (registered("metrics.rs", "davit_"), registered("node_health.rs", ""));
    for scraped in
        Telemetry::default().render_metrics().lines().filter_map(|line| line.strip_prefix("# TYPE "))
    {
        assert!(
            own.iter().any(|[name, kind, _]| scraped == format!("{name} {kind}")),
            "{scraped} was not found"
        );
    }
    let [own, built_in] = [own, built_in].map(|metrics| {
        let rows = metrics.into_iter().map(|[name, kind, help]| {
            vec![code(&if kind == "counter" { name + "_total" } else { name }), kind, help]
        });
        table(&["Name", "Type", "Meaning"], rows)
    });
    format!(
        "\n## Metrics\n\n`davit run` serves these on `/metrics`.\n{own}\nWith `--node-health=replace`, it adds these.\n{built_in}\nWith `--resize`, it adds [the Vertical Pod Autoscaler's](resizes.md#events-and-metrics), and with `--recommend` or `--admission` [more](recommendations.md#events-and-metrics).\n"
    )
}

/// A scrape leaves out each family that has no sample yet, so the list comes from where they are registered.
fn registered(file: &str, prefix: &str) -> Vec<[String; 3]> {
    let path = format!("{}/../davit-controller/src/telemetry/{file}", env!("CARGO_MANIFEST_DIR"));
    let source = std::fs::read_to_string(path).unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
    let row = |(at, _)| {
        let (before, call) = source.split_at(at);
        let mut literals = call.split('"').skip(1).step_by(2);
        let (name, help) = (literals.next().unwrap(), literals.next().unwrap());
        let variable = before.rsplit_once(": ").map_or(before, |(head, _)| head).rsplit(' ').next().unwrap();
        let variable = before.strip_suffix(':').map_or(variable, |head| head.rsplit(' ').next().unwrap());
        let (_, declared) = source.split_once(&format!(" {variable}: ")).unwrap();
        let kind = ["Counter", "Gauge", "Histogram"]
            .into_iter()
            .min_by_key(|kind| declared.find(kind).unwrap_or(usize::MAX));
        [format!("{prefix}{name}"), kind.unwrap().to_lowercase(), help.to_owned()]
    };
    source.match_indices(" add(").map(row).collect()
}
