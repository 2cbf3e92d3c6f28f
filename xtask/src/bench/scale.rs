//! `cargo xtask bench scale`: start-up, rest, one notice and a relist, on clusters of up to 5,000 nodes.
//!
//! The cluster is served by the simulator's API server over plain HTTP, with each Lease renewed every 10 s and each
//! node's status every 5 minutes. davit's peak memory misses its aim of 150 MiB partly because of about 12 MB of HTTP
//! read buffers (at 1,000 nodes), which kube's client cannot cap.

use anyhow::Result;

use crate::cargo::DavitBinary;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    davit: DavitBinary,
    /// The sizes to measure. 5,000 nodes take about 5 GiB
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_value = "500,1500,5000", value_parser = clap::value_parser!(u16).range(50..))]
    nodes: Vec<u16>,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let davit = format!("--scale={}", arguments.davit.or_build_in("release")?.display());
    crate::sim::hand_over(
        arguments.nodes.iter().map(|nodes| format!("--nodes={nodes}")).chain([davit]).collect(),
    )
}
