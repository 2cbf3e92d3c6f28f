//! Development commands: `cargo xtask --help`.

mod bench;
mod cargo;
mod demo;
mod lab;
mod test;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// Development commands. Each installs the tools it needs, and talks only to loopback.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Command {
    /// Reclaim 100 spot nodes at once, on a real control plane
    Demo(demo::Arguments),
    /// Run every test
    Test(test::Arguments),
    /// Leave a cluster up until Ctrl-C, and print its kubeconfig
    Lab(lab::Arguments),
    /// Measure davit
    #[command(subcommand)]
    Bench(bench::Benchmark),
}

async fn run(command: Command) -> Result<()> {
    match command {
        Command::Demo(arguments) => demo::run(arguments).await,
        Command::Test(arguments) => test::run(arguments),
        Command::Lab(arguments) => lab::run(arguments).await,
        Command::Bench(benchmark) => bench::run(benchmark).await,
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    match run(Command::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
