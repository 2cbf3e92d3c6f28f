//! The commands for people. Each reads the cluster once, decides and renders with pure functions, and prints.

mod apps;
mod check;
mod drain;
mod explain;
#[cfg(test)]
mod fixtures;
mod html;
mod leader;
mod output;
mod placement;
mod plan;
mod reboot;
mod release;
mod report;
mod resizes;
mod resume;
mod rightsize;
mod rollouts;
mod session;
mod settings;
mod status;
mod summary;
mod targets;
mod words;

use std::{io::Write, process::ExitCode};

use anyhow::Result;
use clap_complete::Shell;
use session::Session;

use crate::args::{self, cluster::ClusterArgs};

/// The command worked, and found something that a person should look at. 1 is an error, and 2 is bad usage.
const NEEDS_ATTENTION: u8 = 3;

// The doc comments of the variants are their help.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Show whether the controller is alive, which apps are short of pods, and how far each disruption and rollout has come
    Status(status::Args),
    /// Say what is happening to a node, what holds its drain up, and what would unblock it; or what size a pod is to have, and why
    Explain(explain::Args),
    /// Show what would happen if these nodes went now. It writes nothing, and needs no controller or CRD
    Plan(plan::Args),
    /// Show what the cluster would not survive, and exit with 3 if there is any such thing. It only reads.
    ///
    /// It plays the loss of each node alone, or of the zones or nodes that are named, and looks for standing hazards
    /// on those nodes. Nodes that are named or selected are lost together. It needs no controller or CRD.
    Check(check::Args),
    /// Say what each container should request, from the history in Prometheus. It writes nothing, and needs no controller, VPA or CRD.
    ///
    /// It exits with 3 if some workload's history could not be read. Without --prometheus-address it shows what VPAs
    /// and their checkpoints have. It needs list on pods, deployments, replicasets, statefulsets, daemonsets, jobs and
    /// cronjobs. It also reads horizontalpodautoscalers, limitranges and VPAs, which -o vpa and -o patch cannot do without.
    Rightsize(Box<rightsize::Args>),
    /// Drain nodes, within the budgets. The controller does the work, so it goes on if this command is closed
    Drain(drain::Args),
    /// Cancel the voluntary drains of nodes, and give them back.
    ///
    /// This cancels Manual, Rebalance, Unhealthy and Rollout NodeDisruptions, whoever made them, and waits up to 20 s
    /// for the fence to be lifted.
    Undrain(drain::UndrainArgs),
    /// Reboot nodes, a canary first and within the budgets, and halt at the first sign of harm.
    ///
    /// It shows the plan, asks, and writes a NodeRollout. The controller and each node's agent do the work, so it goes
    /// on if this command is closed.
    Reboot(Box<reboot::Args>),
    /// Let halted rollouts and other voluntary work go on, once you have looked at why they halted
    Resume(resume::Args),
    /// Show which apps were down or short of pods, for how long, and because of which disruptions.
    ///
    /// It reads the NodeDisruptions, which davit may delete 24h after they end.
    Report(report::Args),
    /// Before uninstalling: cancel davit's drains and lift its marks. Machines that are going stay fenced.
    ///
    /// This needs list on leases and namespaces; get, list and patch on nodes, pods, deployments,
    /// horizontalpodautoscalers, verticalpodautoscalers, noderollouts, machinedeployments, machinesets and machines;
    /// get and list on nodedisruptions; delete on pods in davit's namespace; and patch on nodes/status, nodedisruptions/status and pods/resize. For labelled
    /// namespaces it needs list and delete on verticalpodautoscalers and their checkpoints. Once the
    /// CRD is gone, it opens every node.
    Release(release::Args),
    /// Print a shell's completion script.
    ///
    /// For example, put `source <(davit completion bash)` in your .bashrc.
    Completion {
        /// The shell
        #[arg(ignore_case = true)]
        shell: Shell,
    },
}

/// Runs one command, and returns the code to exit with.
pub async fn run(cluster: &ClusterArgs, command: Command) -> Result<ExitCode> {
    let open = async || Session::open(cluster).await;
    let needs_attention = match command {
        Command::Status(args) => status::run(&open().await?.with(&args.management).await?, args).await?,
        Command::Explain(args) => explain::run(&open().await?, args).await?,
        Command::Plan(args) => plan::run(&open().await?, args).await.map(|()| false)?,
        Command::Check(args) => check::run(&open().await?, args).await?,
        Command::Rightsize(args) => rightsize::run(&open().await?, *args).await?,
        Command::Drain(args) => drain::run(&open().await?, args).await?,
        Command::Undrain(args) => drain::undrain(&open().await?, args).await?,
        Command::Reboot(args) => reboot::run(&open().await?, *args).await?,
        Command::Resume(args) => {
            resume::run(&open().await?.with(&args.management).await?, args).await.map(|()| false)?
        }
        Command::Report(args) => report::run(&open().await?, args).await.map(|()| false)?,
        Command::Release(args) => release::run(&open().await?.with(&args.management).await?, args).await?,
        Command::Completion { shell } => print_completion(shell).map(|()| false)?,
    };
    Ok(if needs_attention { NEEDS_ATTENTION.into() } else { ExitCode::SUCCESS })
}

fn print_completion(shell: Shell) -> Result<()> {
    // The generator panics on a closed pipe, so it is given memory to write to.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut args::definition(), "davit", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}
