//! `cargo xtask sim`

use std::process::Command;

use anyhow::{Context, Result};

use crate::{cargo, sim_planted};

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Arguments {
    /// Plant known faults in a copy of the source, and show that each is caught [default: all of them]
    #[arg(long, exclusive = true, value_name = "PART_OF_NAME", num_args = 0..=1, default_missing_value = "")]
    planted: Option<String>,
    /// Passed to the simulator, which has its own --help
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    rest: Vec<String>,
}

pub fn run(arguments: Arguments) -> Result<()> {
    if let Some(filter) = &arguments.planted {
        return sim_planted::run(filter);
    }
    hand_over(arguments.rest)
}

/// Ends this process as the simulator ends.
pub fn hand_over(arguments: Vec<String>) -> Result<()> {
    let [simulator] = cargo::build("sim", ["davit-sim"])?;
    let status = Command::new(simulator).args(arguments).status().context("starting the simulator")?;
    std::process::exit(status.code().unwrap_or(1))
}
