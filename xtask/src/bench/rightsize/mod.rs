//! `cargo xtask bench rightsize`: how good the advice of `davit rightsize` is, and how fast it comes.

mod advice;
mod speed;
mod stage;
mod upstream;

use std::{path::PathBuf, time::Duration};

use anyhow::Result;

use self::stage::Stage;
use crate::cargo::{DavitBinary, existing_file};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    davit: DavitBinary,
    /// Run only this part
    #[arg(long, value_enum)]
    only: Option<Part>,
    /// Leave that part's cluster and Prometheus up until Ctrl-C, for runs by hand
    #[arg(long, requires = "only")]
    keep: bool,
    /// How many traces of each shape to take advice on
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..))]
    seeds: u16,
    /// Also score another tool's advice on those traces, from a file in the form of `davit rightsize -o json`
    #[arg(long, value_name = "PATH", value_parser = existing_file)]
    peer_advice: Option<PathBuf>,
    #[command(flatten)]
    size: speed::Size,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    /// The waste and the time above target in the week after the advice, beside upstream's method
    Advice,
    /// The time and the memory for a large cluster, beside the same queries sent with no davit
    Speed,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let Arguments { davit, only, keep, seeds, peer_advice, size } = arguments;
    let binary = davit.or_build_in("release")?;
    for part in only.map_or(vec![Part::Advice, Part::Speed], |part| vec![part]) {
        let mut stage = Stage::start().await?;
        let outcome = match part {
            Part::Advice => advice::run(&binary, &stage, seeds, peer_advice.as_deref()).await,
            Part::Speed => speed::run(&binary, &mut stage, &size).await,
        };
        if keep {
            // A failure is when a run by hand is most wanted.
            outcome.unwrap_or_else(|error| eprintln!("error: {error:#}"));
            return keep_up(&stage).await;
        }
        outcome?;
    }
    Ok(())
}

async fn keep_up(stage: &Stage) -> Result<()> {
    println!("The cluster and Prometheus are up until Ctrl-C. In another terminal:");
    println!("  export KUBECONFIG={}", stage.cluster.kubeconfig().display());
    println!("  davit rightsize -A --prometheus-address {}", stage.prometheus.url());
    loop {
        stage.cluster.check_running()?;
        stage.prometheus.process.check_running()?;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
