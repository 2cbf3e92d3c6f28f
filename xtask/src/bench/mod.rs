//! `cargo xtask bench`: the benchmarks, one to a file.

mod agent;
mod drain;
mod field;
mod guard;
mod memory;
mod outage;
mod peer;
mod placement;
mod reaction;
mod reboot;
mod recommend;
mod resize;
mod rightsize;
mod rollout;
mod scale;
mod soak;
mod storm;
mod verdicts;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub enum Benchmark {
    /// Many nodes reclaimed at once, beside the same writes sent with no controller
    Storm(storm::Arguments),
    /// All jobs on up to 5,000 nodes and 150,000 pods, served from memory: start-up, rest, one notice and a relist
    Scale(scale::Arguments),
    /// The same kind of cluster on a real API server, under davit and under kube-controller-manager
    Memory(memory::Arguments),
    /// One worst day after another, with what each leaves in memory, in metrics and in the cluster
    Soak(soak::Arguments),
    /// 20 nodes of one-replica Deployments emptied by davit, with and without --surge, and by kubectl drain, with and without the guard
    Drain(crate::cargo::DavitBinary),
    /// kubectl drain of 1,000 pods that need no protection, with and without the guard; and its answers among 150,000 pods
    Guard(crate::cargo::DavitBinary),
    /// davit plan's verdicts on made-up clusters, beside what the real kube-scheduler does when they are drained
    Placement(placement::Arguments),
    /// The time of a node's verdicts, a zone's and davit check, at 5,000 nodes and 150,000 pods in memory
    Verdicts,
    /// A zone of 30 nodes falls silent, under davit and under kube-controller-manager; and a StatefulSet's machine stops
    Outage(crate::cargo::DavitBinary),
    /// The time to fence one node: alone, behind other clusters' notices, and across a change of leader
    Reaction(crate::cargo::DavitBinary),
    /// From a change to a managed MachineDeployment until davit has acted on it
    Rollout(crate::cargo::DavitBinary),
    /// 30 nodes rebooted by davit, and by a loop of kubectl drain, reboot and uncordon
    Reboot(reboot::Arguments),
    /// From a recommendation to its first pod, and 1,000 pods beside the same patches sent with no controller
    Resize(crate::cargo::DavitBinary),
    /// A recommender's pass over 10,000 containers, and the time that the webhook takes to answer
    Recommend(crate::cargo::DavitBinary),
    /// davit rightsize's advice on four kinds of trace, beside upstream's method; and its time for 1,000 containers
    Rightsize(rightsize::Arguments),
    /// From the poll that sees a notice to the fence, and the agent's peak memory
    Agent(crate::cargo::DavitBinary),
}

pub async fn run(benchmark: Benchmark) -> Result<()> {
    match benchmark {
        Benchmark::Storm(arguments) => storm::run(arguments).await,
        Benchmark::Scale(arguments) => scale::run(arguments),
        Benchmark::Memory(arguments) => memory::run(arguments).await,
        Benchmark::Soak(arguments) => soak::run(arguments).await,
        Benchmark::Drain(davit) => drain::run(davit).await,
        Benchmark::Guard(davit) => guard::run(davit).await,
        Benchmark::Placement(arguments) => placement::run(arguments).await,
        Benchmark::Verdicts => verdicts::run(),
        Benchmark::Outage(davit) => outage::run(davit).await,
        Benchmark::Reaction(davit) => reaction::run(davit).await,
        Benchmark::Rollout(davit) => rollout::run(davit).await,
        Benchmark::Reboot(arguments) => reboot::run(arguments).await,
        Benchmark::Resize(davit) => resize::run(davit).await,
        Benchmark::Recommend(davit) => recommend::run(davit).await,
        Benchmark::Rightsize(arguments) => rightsize::run(arguments).await,
        Benchmark::Agent(davit) => agent::run(davit).await,
    }
}
