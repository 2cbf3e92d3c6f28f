//! The rules that every flag shares: its `DAVIT_` variable, and how its value is read.

use std::{ffi::OsString, path::Path};

use clap::{Arg, ArgAction, Command, Parser};
pub use davit_core::kernel::time::duration;

/// Parses the command line, or exits with its usage.
pub fn parse<Cli: Parser>(arguments: impl IntoIterator<Item = OsString>) -> Cli {
    let mut command = with_variables(Cli::command());
    // kubectl runs a plugin by this file name, and usage should show what was typed.
    if std::env::args_os().next().is_some_and(|path| Path::new(&path).ends_with("kubectl-davit")) {
        command = command.bin_name("kubectl davit");
    }
    Cli::from_arg_matches(&command.get_matches_from(arguments)).unwrap_or_else(|error| error.exit())
}

/// Gives each flag its variable, and lets each switch be written `--switch` or `--switch=false`.
pub fn with_variables(command: Command) -> Command {
    command.args_override_self(true).mut_subcommands(with_variables).mut_args(|arg: Arg| {
        let Some(long) = arg.get_long() else { return arg };
        let variable = format!("DAVIT_{}", long.to_ascii_uppercase().replace('-', "_"));
        // Templates often leave a variable empty, and mean it to be unset.
        let is_blank = std::env::var(&variable).is_ok_and(|value| value.trim().is_empty());
        let arg = if is_blank { arg } else { arg.env(variable).hide_env_values(true) };
        if !matches!(arg.get_action(), ArgAction::SetTrue) {
            return arg;
        }
        let default = if arg.get_default_values().first().is_some_and(|value| value == "true") {
            "true"
        } else {
            "false"
        };
        let arg = arg
            .action(ArgAction::Set)
            .value_name("BOOL")
            .value_parser(switch)
            .num_args(0..=1)
            .require_equals(true);
        arg.default_value(default).default_missing_value("true")
    })
}

fn switch(value: &str) -> Result<bool, String> {
    davit_core::kernel::switch(value).ok_or_else(|| "write true or false".into())
}

/// A value from a file or a Secret often comes with a newline or a byte order mark.
pub fn trimmed(value: &str) -> &str {
    value.trim_start_matches('\u{feff}').trim()
}

/// How davit stands to another tool that does the same job.
pub fn stance<T>(value: &str, assist: T, replace: T, off: T) -> Result<T, &'static str> {
    match trimmed(value).to_ascii_lowercase().as_str() {
        "assist" => Ok(assist),
        "replace" => Ok(replace),
        "off" => Ok(off),
        _ => Err("write assist, replace or off"),
    }
}

pub fn parsed<T: std::str::FromStr>(value: &str) -> Result<T, T::Err> {
    trimmed(value).parse()
}

pub fn positive(value: &str) -> Result<jiff::SignedDuration, &'static str> {
    Some(duration(value)?).filter(|span| span.as_secs() >= 1).ok_or("write at least 1s")
}

pub fn rate(value: &str) -> Result<f64, &'static str> {
    let is_sane = |rate: &f64| rate.is_finite() && *rate >= 0.0;
    parsed(value).ok().filter(is_sane).ok_or("write a number from 0, such as 0.1")
}

pub fn share(value: &str) -> Result<f64, &'static str> {
    let share = match trimmed(value).strip_suffix('%') {
        Some(percent) => rate(percent).map(|percent| percent / 100.0),
        None => rate(value),
    };
    share.ok().filter(|share| *share <= 1.0).ok_or("write a share from 0 to 1, such as 0.55 or 55%")
}

pub fn url(value: &str) -> Result<String, String> {
    let text = trimmed(value);
    match text.parse::<http::Uri>() {
        Ok(uri) if uri.authority().is_some_and(|authority| authority.as_str().contains('@')) => {
            Err("a URL may not hold credentials".into())
        }
        Ok(uri) if matches!(uri.scheme_str(), Some("http" | "https")) => Ok(text.to_owned()),
        _ if text.starts_with("arn:") => {
            Err("this is an ARN; give the URL, as in https://sqs.REGION.amazonaws.com/ACCOUNT/NAME".into())
        }
        _ => Err("give a whole URL that begins with https:// or http://".into()),
    }
}

/// The name of a Kubernetes object or namespace, which is always in lower case.
pub fn object_name(value: &str) -> Result<String, String> {
    let name = trimmed(value).to_ascii_lowercase();
    let is_valid = (1..=253).contains(&name.len())
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte));
    if is_valid { Ok(name) } else { Err("a name has 1 to 253 letters, digits, dashes and dots".into()) }
}
