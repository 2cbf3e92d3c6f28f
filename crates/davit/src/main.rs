//! The `davit` binary: the command line, the wiring to the real world, and terminal output.
//!
//! `args/` has the flags, and `commands/` the commands for people. Each other folder is one server or client.

mod admission;
mod agent;
mod args;
mod cluster;
mod commands;
mod controller;
mod daemon;
mod http_server;
mod net;
mod nth;
mod prometheus;
#[cfg(test)]
mod reference;
mod webhook;

use std::{
    io::{ErrorKind, Write},
    process::ExitCode,
};

use anyhow::Result;

use crate::{
    args::{Cli, Command},
    daemon::logging,
};

fn main() -> ExitCode {
    match execute(args::parse(std::env::args_os())) {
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
        Command::Run(args) => {
            runtime.block_on(controller::run(&cli.cluster, *args)).map(|()| ExitCode::SUCCESS)
        }
        Command::Agent(args) => runtime.block_on(agent::run(&cli.cluster, *args)).map(|()| ExitCode::SUCCESS),
        Command::Nth(_) => return nth::resolve()?.map_or(Ok(ExitCode::SUCCESS), execute),
        Command::OnHost(args) => agent::exec_on_host(args),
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
