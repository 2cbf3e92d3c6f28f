//! `cargo xtask bench verdicts`: the time that verdicts on placement and `davit check` take in a large cluster.

use anyhow::{Result, ensure};

use crate::cargo;

pub fn run() -> Result<()> {
    let status =
        cargo::command().args(["bench", "--quiet", "--package=davit-core", "--bench=placement"]).status()?;
    ensure!(status.success(), "an aim was missed, or the benchmark did not run");
    Ok(())
}
