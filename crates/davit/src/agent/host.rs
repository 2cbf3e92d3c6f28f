//! The machine that the agent runs on: its reboot sentinel, and commands in its own file system.

use std::{
    os::unix::{fs::chroot, process::CommandExt},
    path::PathBuf,
    process::{ExitStatus, Stdio},
};

use anyhow::{Context, Result};
use davit_controller::agent::Host;
use futures::{FutureExt, future::BoxFuture};
use tokio::process::Command;

/// The exit code of `davit on-host` when it could not start its command, as in a shell.
const NOT_STARTED: i32 = 127;

/// How the agent learns that its machine needs a reboot.
pub enum Sentinel {
    /// This file exists.
    File(PathBuf),
    /// This command exits with 0.
    Command(Vec<String>),
}

/// A real machine.
pub struct Machine {
    pub sentinel: Sentinel,
    pub reboot_command: Vec<String>,
    /// The directory that commands take for `/`, if it is not the agent's own.
    pub root: Option<PathBuf>,
}

impl Machine {
    /// Runs the command with no shell. Its output goes to the agent's log.
    async fn run(&self, words: &[String], is_killed_on_drop: bool) -> Result<ExitStatus, String> {
        let (program, arguments) = words.split_first().ok_or("the command is empty")?;
        let mut command = Command::new(program);
        if let Some(root) = &self.root {
            // A change of root binds the whole process, so a second one makes it. The image has no chroot or nsenter.
            command = Command::new(std::env::current_exe().map_err(|error| error.to_string())?);
            command.arg("on-host").arg(root).arg("--").arg(program);
        }
        let status =
            command.args(arguments).stdin(Stdio::null()).kill_on_drop(is_killed_on_drop).status().await;
        match status.map_err(|error| format!("cannot run {program}: {error}"))? {
            status if status.code() == Some(NOT_STARTED) => {
                Err(format!("cannot run {program}; see the agent's log"))
            }
            status => Ok(status),
        }
    }
}

impl Host for Machine {
    fn has_sentinel(&self) -> BoxFuture<'_, Result<bool, String>> {
        async move {
            match &self.sentinel {
                Sentinel::File(path) => {
                    path.try_exists().map_err(|error| format!("{}: {error}", path.display()))
                }
                Sentinel::Command(words) => Ok(self.run(words, true).await?.success()),
            }
        }
        .boxed()
    }

    fn reboot(&self) -> BoxFuture<'_, Result<(), String>> {
        async move {
            match self.run(&self.reboot_command, false).await?.code() {
                // A machine that is going down ends the command with a signal.
                None | Some(0) => Ok(()),
                Some(code) => Err(format!("the reboot command exited with {code}")),
            }
        }
        .boxed()
    }
}

/// The arguments of `davit on-host`, which only the agent runs.
#[derive(clap::Args)]
pub struct OnHostArgs {
    root: PathBuf,
    #[arg(required = true, last = true)]
    command: Vec<String>,
}

/// Becomes the command, with `root` for its `/`.
pub fn exec_on_host(OnHostArgs { root, command }: OnHostArgs) -> ! {
    let exec = || -> Result<()> {
        let entered = chroot(&root).and_then(|()| std::env::set_current_dir("/"));
        entered.with_context(|| format!("Cannot enter {}", root.display()))?;
        let (program, arguments) = command.split_first().context("No command is given")?;
        Err(std::process::Command::new(program).args(arguments).exec())
            .with_context(|| format!("Cannot run {program}"))
    };
    if let Err(error) = exec() {
        eprintln!("{error:#}");
    }
    std::process::exit(NOT_STARTED)
}
