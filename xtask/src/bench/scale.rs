//! `cargo xtask bench scale`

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
