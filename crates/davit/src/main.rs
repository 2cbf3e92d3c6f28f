//! The `davit` binary: arguments, wiring and terminal output.

mod admission;
mod agent;
mod aws_args;
mod cluster;
mod commands;
mod daemon;
mod drain_args;
mod flags;
mod health_args;
mod http_server;
mod listener;
mod logging;
mod nth;
mod proxy;
mod recommend_args;
#[cfg(test)]
mod reference;
mod resize_args;
mod restraint_args;
mod run;
mod webhook;

use std::{
    io::{ErrorKind, Write},
    process::ExitCode,
};

use anyhow::Result;
use clap::{Parser, Subcommand};

/// One Kubernetes controller for everything that takes pods off their nodes.
#[derive(Parser)]
#[command(name = "davit", version, max_term_width = 110)]
struct Cli {
    #[command(flatten)]
    cluster: cluster::ClusterArgs,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the controller
    Run(Box<run::RunArgs>),
    /// Watch one machine's metadata service, and record its notices
    Agent(Box<agent::AgentArgs>),
    /// Run either of those, configured by aws-node-termination-handler's flags and variables
    Nth(nth::NthArgs),
    /// Print the CustomResourceDefinitions, for `kubectl apply -f -`
    Crds,
    #[command(flatten)]
    ForPeople(commands::Command),
}

fn main() -> ExitCode {
    match execute(flags::parse(std::env::args_os())) {
        Ok(code) => code,
        // The reader, such as `head`, has had all that it wants.
        Err(error)
            if error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            logging::fatal(&error);
            ExitCode::FAILURE
        }
    }
}

fn execute(cli: Cli) -> Result<ExitCode> {
    // The controller is one loop, and waits on the API server far more than it computes. Only its servers have other threads.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = match cli.command {
        Command::Run(args) => runtime.block_on(run::run(&cli.cluster, *args)).map(|()| ExitCode::SUCCESS),
        Command::Agent(args) => runtime.block_on(agent::run(&cli.cluster, *args)).map(|()| ExitCode::SUCCESS),
        Command::Nth(_) => return nth::resolve()?.map_or(Ok(ExitCode::SUCCESS), execute),
        Command::Crds => print_crds().map(|()| ExitCode::SUCCESS),
        Command::ForPeople(command) => runtime.block_on(commands::run(&cli.cluster, command)),
    };
    // A name look-up that hangs must not keep the process alive.
    runtime.shutdown_background();
    result
}

fn print_crds() -> Result<()> {
    for crd in davit_api::crd::definitions() {
        write!(std::io::stdout(), "---\n{}", serde_saphyr::to_string(&crd)?)?;
    }
    Ok(())
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but is davit's one TLS provider")]
fn tls_provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}
