//! Commands and flags, from the definitions that `--help` is made of.

use clap::{Arg, Command};

use super::markdown::{code, table};

pub fn page() -> String {
    let root = crate::args::definition();
    let mut page = format!(
        "\nA flag wins over its variable. Turn a switch off with `--switch=false`. Every command takes these:\n{}{}",
        flags(&root),
        epilogue(&root)
    );
    for command in root.get_subcommands().filter(|command| !command.is_hide_set()) {
        let about = command.get_long_about().or(command.get_about()).map(ToString::to_string);
        let about = about.unwrap_or_default();
        page += &format!("\n## davit {}\n\n{}.\n", command.get_name(), about.trim_end_matches('.'));
        page += &flags(command);
        page += &epilogue(command);
    }
    page
}

/// One table for each heading of `--help`, in the same order. Flags under no heading come first.
fn flags(command: &Command) -> String {
    let shown: Vec<&Arg> = command.get_arguments().filter(|arg| !arg.is_hide_set()).collect();
    let mut headings = vec![None];
    for arg in &shown {
        if !headings.contains(&arg.get_help_heading()) {
            headings.push(arg.get_help_heading());
        }
    }
    let mut tables = String::new();
    for heading in headings {
        if let Some(heading) = heading {
            tables += &format!("\n### {heading}\n");
        }
        let rows = shown.iter().filter(|arg| arg.get_help_heading() == heading).map(|arg| argument(arg));
        tables += &table(&["Argument", "Variable", "Default", "Meaning"], rows);
    }
    tables
}

/// What `--help` prints below the flags, and `-h` does not. It is laid out for a terminal.
fn epilogue(command: &Command) -> String {
    match command.get_after_long_help() {
        Some(text) if !text.to_string().is_empty() => {
            format!("\n```text\n{}\n```\n", text.to_string().trim_end())
        }
        _ => String::new(),
    }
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
    let mut help = arg.get_long_help().or(arg.get_help()).map(ToString::to_string).unwrap_or_default();
    if !choices.is_empty() {
        help += &format!(": {}", choices.join(", "));
    }
    let default = arg.get_default_values().first().map(|value| value.to_string_lossy()).unwrap_or_default();
    vec![code(&usage), code(&arg.get_env().unwrap_or_default().to_string_lossy()), code(&default), help]
}
