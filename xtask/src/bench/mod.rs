//! `cargo xtask bench`

mod field;
mod peer;
mod storm;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub enum Benchmark {
    /// 100 nodes of 10 pods reclaimed at once, beside the same writes sent with no controller
    Storm(storm::Arguments),
}

pub async fn run(benchmark: Benchmark) -> Result<()> {
    match benchmark {
        Benchmark::Storm(arguments) => storm::run(arguments).await,
    }
}
