//! `cargo xtask test`: installs the lab's programs, and then runs every test.

use std::env;

use anyhow::{Context, Result, ensure};
use davit_lab::tools;

use crate::cargo;

#[derive(clap::Args)]
pub struct Arguments {
    /// Passed to `cargo test`: part of a test's name, `--test e2e`, and so on
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    filter: Vec<String>,
}

pub fn run(arguments: Arguments) -> Result<()> {
    for tool in tools::ALL {
        tool.path()?;
    }
    let mut cargo = cargo::command();
    // End-to-end tests mostly wait, so one thread for each core would leave the cores idle.
    if env::var_os("RUST_TEST_THREADS").is_none() {
        cargo.env("RUST_TEST_THREADS", "8");
    }
    cargo.args(["test", "--workspace", "--no-fail-fast"]).args(arguments.filter);
    ensure!(cargo.status().context("starting cargo")?.success(), "the tests failed");
    Ok(())
}
