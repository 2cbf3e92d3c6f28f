//! `davit nth`: reads aws-node-termination-handler's settings, and becomes `davit run` or `davit agent`.

mod differences;
mod given;
pub(crate) mod table;
mod translate;
mod values;

use std::{ffi::OsString, io::Write};

use anyhow::{Result, anyhow};

use self::{given::Given, table::FLAGS, translate::Native};
use crate::args::{self, Cli, Command};

/// How the arguments are read, for the help and the reference.
pub(crate) const SPELLING: &str = "As in Go, -flag is --flag, and flags end at the first word that is not one. Any flag that is \
not NTH's goes to davit run or davit agent, and wins. A DAVIT_ variable sets only what NTH's settings do not.";

/// The arguments of `davit nth`. clap only steps over them, because its spelling rules are not Go's.
#[derive(clap::Args)]
#[command(after_help = help())]
pub struct NthArgs {
    /// NTH's flags, --print-native, and any flag of the command that it becomes
    #[arg(value_name = "FLAGS", trailing_var_arg = true, allow_hyphen_values = true)]
    _flags: Vec<OsString>,
}

/// The command that `davit nth` stands for, or `None` if there was only something to print.
pub fn resolve() -> Result<Option<Cli>> {
    let mut arguments = std::env::args_os();
    let before: Vec<_> = arguments.by_ref().take_while(|argument| argument != "nth").collect();
    let after: Result<Vec<_>, _> = arguments.map(OsString::into_string).collect();
    let after = after.map_err(|_| anyhow!("An argument is not valid UTF-8."))?;
    let variable = |name: &str| Some(std::env::var_os(name)?.to_string_lossy().into_owned());
    let given = Given::read(&after, variable)?;
    if given.wants_help {
        write!(std::io::stdout(), "{}", help())?;
        return Ok(None);
    }
    let native = Native::of(&given)?;
    let mut arguments = native.arguments();
    // Values for the chart name no node, and the rest is still worth checking.
    if !native.is_queue_mode && !native.settings.contains_key("node-name") {
        arguments.push("--node-name=any".into());
    }
    let arguments = arguments.into_iter().chain(given.others.iter().cloned()).map(OsString::from);
    let mut cli = args::parse(before.into_iter().chain(arguments));
    if given.prints_native {
        match &cli.command {
            Command::Run(args) => args.check()?,
            Command::Agent(args) => args.check()?,
            _ => {}
        }
        write!(std::io::stdout(), "{}", values::render(&native, &given)?)?;
        return Ok(None);
    }
    match &mut cli.command {
        Command::Run(args) => args.daemon.remarks = native.remarks,
        Command::Agent(args) => args.daemon.remarks = native.remarks,
        _ => {}
    }
    Ok(Some(cli))
}

/// The text of `davit nth --help`.
fn help() -> String {
    let row = |flag: &table::Flag| format!("  --{:<41}{:<41}{}", flag.name, flag.variable(), flag.default);
    let rows: Vec<_> = FLAGS.iter().map(|flag| row(flag).trim_end().to_owned()).collect();
    format!(
        "--print-native prints the chart values that do the same, and what differs from NTH. It contacts nothing.\n\n\
         {SPELLING}\n\n\
         NTH's flags, their variables and their defaults:\n{}\n",
        rows.join("\n")
    )
}

#[cfg(test)]
mod tests;
