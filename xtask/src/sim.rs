//! `cargo xtask sim`

use anyhow::{Context, Result};

use crate::{cargo, sim_planted};

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Arguments {
    /// Plant known faults in a copy of the source, and show that each is caught
    #[arg(long, exclusive = true)]
    planted: bool,
    /// Passed to the simulator, which has its own --help
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    rest: Vec<String>,
}

pub fn run(arguments: Arguments) -> Result<()> {
    if arguments.planted {
        return sim_planted::run();
    }
    // Selected alone, the simulator builds without the AWS SDK.
    let mut cargo = cargo::command();
    cargo.args(["run", "--profile=sim", "--package", "davit-sim", "--"]).args(arguments.rest);
    let status = cargo.status().context("starting cargo")?;
    std::process::exit(status.code().unwrap_or(1))
}
