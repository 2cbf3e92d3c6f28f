//! `cargo xtask lab`: keeps the tutorial's cluster up until Ctrl-C.

use std::{path::Path, time::Duration};

use anyhow::Result;
use davit_lab::Playground;

use crate::cargo::DavitBinary;

#[derive(clap::Args)]
pub struct Arguments {
    /// How many nodes to register
    #[arg(long, default_value_t = Playground::NODES, value_parser = clap::value_parser!(u16).range(1..=1000))]
    nodes: u16,
    #[command(flatten)]
    davit: DavitBinary,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let davit = arguments.davit.or_build()?;
    eprintln!("Starting a control plane");
    let playground = Playground::start(&davit, arguments.nodes).await?;
    playground.write_settings(&Path::new(env!("CARGO_MANIFEST_DIR")).join(".."))?;

    println!("The cluster is up until Ctrl-C. In another terminal, from the root of the checkout:");
    println!("  source {}", Playground::SETTINGS_FILE);
    loop {
        playground.cluster.check_running()?;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
