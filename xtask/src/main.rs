//! Development commands: `cargo xtask --help`.

mod bench;
mod cargo;
mod demo;
mod image;
mod lab;
mod prove;
mod sim;
mod sim_planted;
mod test;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// Development commands. Each installs the tools it needs, and all but `prove` talk only to loopback.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Command {
    /// Watch davit at work, on a real control plane
    Demo(demo::Arguments),
    /// Run every test
    Test(test::Arguments),
    /// Leave a cluster up until Ctrl-C, and print its kubeconfig
    Lab(lab::Arguments),
    /// Make the container image, with no daemon
    Image(image::Arguments),
    /// Install the chart on a cluster that you name, drain one of its nodes, and clean up
    Prove(prove::Arguments),
    /// Run the controller under seeded faults, on a simulated clock
    Sim(sim::Arguments),
    /// Measure davit
    #[command(subcommand)]
    Bench(bench::Benchmark),
}

async fn run(command: Command) -> Result<()> {
    match command {
        Command::Demo(arguments) => demo::run(arguments).await,
        Command::Test(arguments) => test::run(arguments),
        Command::Lab(arguments) => lab::run(arguments).await,
        Command::Image(arguments) => image::run(arguments),
        Command::Prove(arguments) => prove::run(arguments).await,
        Command::Sim(arguments) => sim::run(arguments),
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
