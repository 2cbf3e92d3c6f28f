//! Keeps `-h` short for the commands that have many flags. `--help` still lists every flag, grouped by job.

use clap::{Arg, Command};

/// The heading of the few flags that most people need.
///
/// clap orders headings by their first flag, so a command that uses this one declares such a flag first.
pub const COMMON: &str = "Common flags";

/// The flags that turn a job on. `-h` shows them too, so that it names every job.
const JOB_SWITCHES: [&str; 7] =
    ["karpenter", "node-health", "rollouts", "resize", "recommend", "prometheus-address", "admission"];

/// Leaves the finer flags out of the `-h` of a command that has common flags, and says where they are.
pub fn shorten(command: Command) -> Command {
    let is_common = |arg: &Arg| arg.get_help_heading() == Some(COMMON);
    if !command.get_arguments().any(is_common) {
        return command;
    }
    let is_shown =
        |arg: &Arg| is_common(arg) || arg.get_long().is_some_and(|long| JOB_SWITCHES.contains(&long));
    let hidden = command.get_arguments().filter(|arg| !is_shown(arg)).count();
    command
        .mut_args(|arg| if is_shown(&arg) { arg } else { arg.hide_short_help(true) })
        .after_help(format!("--help lists {hidden} more flags, grouped by job."))
        // Without a text of its own, `--help` would end with the line above too.
        .after_long_help("")
}
