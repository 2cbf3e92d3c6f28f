//! The command line: a file for each job's flags, which also builds that job's settings.
//!
//! [`run`] and [`agent`] put the jobs together. The commands for people keep their few flags in `commands/`.
//! A flag's doc comment is its help: `-h` prints the first paragraph, and `--help` and the reference print all of it.

pub mod admission;
pub mod agent;
pub mod cluster;
pub mod daemon;
mod disruption;
mod election;
pub mod gates;
mod health;
pub mod help;
mod hooks;
mod karpenter;
pub mod notices;
mod reboot;
mod rollout;
mod room;
pub mod run;
#[cfg(test)]
mod tests;
pub mod values;
pub mod vpa;
pub mod webhook;

use std::{ffi::OsString, path::Path};

use clap::{Arg, ArgAction, CommandFactory, FromArgMatches, Parser, Subcommand};

use self::values::{cleaned, switch};
use crate::{commands, nth::NthArgs};

/// One Kubernetes controller for everything that takes pods off their nodes.
#[derive(Parser)]
#[command(name = "davit", version, max_term_width = 110)]
pub struct Cli {
    #[command(flatten)]
    pub cluster: cluster::ClusterArgs,
    #[command(subcommand)]
    pub command: Command,
}

/// What to do: run one of the two daemons, or a command that ends.
#[derive(Subcommand)]
pub enum Command {
    /// Run the controller
    Run(Box<run::RunArgs>),
    /// Record the notices of one machine's metadata service, and reboot the machine when it is drained for that
    Agent(Box<agent::AgentArgs>),
    /// Run the controller or the agent, configured by aws-node-termination-handler's flags and variables
    Nth(NthArgs),
    /// Print the CustomResourceDefinitions, for `kubectl apply -f -`
    Crds,
    /// Run a command in the machine's own file system, for the agent
    #[command(hide = true)]
    OnHost(crate::agent::OnHostArgs),
    #[command(flatten)]
    ForPeople(commands::Command),
}

/// Parses the command line, or exits with its usage.
pub fn parse(arguments: impl IntoIterator<Item = OsString>) -> Cli {
    let mut command = definition();
    // kubectl runs a plugin by this file name, and usage should show what was typed.
    if std::env::args_os().next().is_some_and(|path| Path::new(&path).ends_with("kubectl-davit")) {
        command = command.bin_name("kubectl davit");
    }
    Cli::from_arg_matches(&command.get_matches_from(arguments)).unwrap_or_else(|error| error.exit())
}

/// Every command and flag, with the rules that they all share. Use this, and not `Cli::command()`, which lacks them.
pub fn definition() -> clap::Command {
    with_shared_rules(Cli::command()).mut_subcommands(help::shorten)
}

fn with_shared_rules(command: clap::Command) -> clap::Command {
    command
        .args_override_self(true)
        .mut_subcommands(with_shared_rules)
        .mut_args(with_variable)
        .mut_args(with_optional_value)
}

/// Gives a flag its `DAVIT_` variable.
fn with_variable(arg: Arg) -> Arg {
    let Some(long) = arg.get_long() else { return arg };
    let variable = format!("DAVIT_{}", long.to_ascii_uppercase().replace('-', "_"));
    // Templates often leave a variable empty, and mean it to be unset.
    let is_blank = std::env::var(&variable).is_ok_and(|value| value.trim().is_empty());
    if is_blank { arg } else { arg.env(variable).hide_env_values(true) }
}

/// Lets a switch be written `--switch` or `--switch=false`.
fn with_optional_value(arg: Arg) -> Arg {
    if !matches!(arg.get_action(), ArgAction::SetTrue) {
        return arg;
    }
    let is_on = arg.get_default_values().first().is_some_and(|value| value == "true");
    arg.action(ArgAction::Set)
        .value_name("BOOL")
        .value_parser(cleaned(switch))
        .num_args(0..=1)
        .require_equals(true)
        .default_value(is_on.to_string())
        .default_missing_value("true")
}
