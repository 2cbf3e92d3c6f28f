//! `cargo xtask bench placement`: `davit plan`'s verdicts, beside what the real kube-scheduler does in the drain.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use davit_lab::placement::Judge;

use crate::cargo::DavitBinary;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    davit: DavitBinary,
    /// The first seed
    #[arg(long, value_name = "SEED", default_value_t = 0)]
    from: u32,
    /// How many clusters to try. Each has about six pods that leave
    #[arg(long, value_name = "COUNT", default_value_t = 200)]
    seeds: u32,
    /// Each cluster's apps ask for between 25% of its CPU and this much
    #[arg(long, value_name = "PERCENT", default_value_t = Judge::FILL_MAX, value_parser = clap::value_parser!(u8).range(25..=100))]
    fill: u8,
    /// Write each seed's objects, davit's plan and the pods after the drain to SEED.json in this directory
    #[arg(long, value_name = "DIRECTORY")]
    save: Option<PathBuf>,
}

pub async fn run(Arguments { davit, from, seeds, fill, save }: Arguments) -> Result<()> {
    if let Some(directory) = &save {
        std::fs::create_dir_all(directory).with_context(|| format!("making {}", directory.display()))?;
    }
    let mut judge = Judge::start(&davit.or_build()?).await?;
    (judge.fill_max, judge.save_to) = (fill, save);
    for done in 1..=seeds {
        let printed = judge.tally.findings.len();
        judge.try_seed(u64::from(from) + u64::from(done) - 1).await?;
        judge.tally.findings[printed..].iter().for_each(|finding| println!("{finding}"));
        if done.is_multiple_of(20) {
            eprintln!("{done} of {seeds} clusters, with {} pods so far", judge.tally.left_out.whole);
        }
    }
    println!("\n{}", judge.tally);
    let misses = judge.tally.misses();
    ensure!(misses.is_empty(), "{}", misses.join("; "));
    Ok(())
}
