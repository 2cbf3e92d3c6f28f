//! The chart's values and alerts, from its own files.

use serde_json::Value;

use super::{
    markdown::{code, items, table, text},
    read,
};

/// A YAML parser drops the comments, which are what explains each value, so the file is read line by line.
pub fn values() -> String {
    let file = read("charts/davit/values.yaml");
    let mut lines = file.lines().peekable();
    let mut preface = String::new();
    let mut comment = String::new();
    let mut rows = Vec::new();
    let mut parents: Vec<&str> = Vec::new();
    while let Some(line) = lines.next() {
        let content = line.trim_start();
        // A value that must be absent by default is shown in a comment.
        let unset = content.strip_prefix("# ").and_then(|rest| rest.strip_suffix(": {}"));
        if let Some(key) = unset {
            rows.push(vec![code(key), String::new(), std::mem::take(&mut comment)]);
        } else if let Some(words) = content.strip_prefix("# ") {
            comment += &format!("{words} ");
        } else if content.is_empty() {
            preface += &std::mem::take(&mut comment);
        } else if let Some((key, rest)) = content.split_once(':') {
            let depth = indentation(line) / 2;
            parents.truncate(depth);
            parents.push(key);
            let mut default = code(rest.trim());
            // A list, or one of Kubernetes' own structures, is too long for a cell.
            let is_list = lines.peek().is_some_and(|next| next.trim_start().starts_with("- "));
            if rest.is_empty() && (is_list || key == "affinity" || key.ends_with("Context")) {
                let is_inside = |next: &&str| {
                    indentation(next) > indentation(line) || next.trim_start().starts_with("- ")
                };
                while lines.next_if(is_inside).is_some() {}
                default = "See the file".into();
            }
            rows.push(vec![code(&parents.join(".")), default, std::mem::take(&mut comment)]);
        }
    }
    format!(
        "\n{}\nThe file is [`values.yaml`](../../charts/davit/values.yaml). \
         A value with no explanation here is Kubernetes' own field, or [the flag](commands.md#davit-run) of the same name.\n{}",
        preface.trim_end(),
        table(&["Value", "Default", "Meaning"], rows)
    )
}

fn indentation(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

pub fn alerts() -> String {
    let file: Value = serde_saphyr::from_str(&read("charts/davit/files/alerts.yaml")).unwrap();
    let row = |rule: &Value| {
        vec![
            code(&text(&rule["alert"])),
            text(&rule["labels"]["severity"]),
            rule["for"].as_str().unwrap_or("At once").into(),
            text(&rule["annotations"]["summary"]),
            text(&rule["annotations"]["description"]),
        ]
    };
    let rules = items(&file["groups"]).iter().flat_map(|group| items(&group["rules"]));
    format!(
        "\nThe expressions are in [`alerts.yaml`](../../charts/davit/files/alerts.yaml).\n{}",
        table(&["Alert", "Severity", "Fires after", "Meaning", "What to do"], rules.map(row))
    )
}
