//! `davit plan`'s verdicts, judged by the real scheduler. `cargo xtask bench placement` tries many more seeds.

use anyhow::{Result, ensure};
use davit_lab::placement::Judge;

use crate::world::{MACHINE, binary};

#[tokio::test]
async fn the_real_scheduler_bears_out_the_verdicts_of_a_plan() -> Result<()> {
    let _share = MACHINE.read().await;
    let mut judge = Judge::start(binary()).await?;
    for seed in 0..8 {
        judge.try_seed(seed).await?;
    }
    let tally = &judge.tally;
    let report = format!("{}\n{tally}", tally.findings.join("\n"));
    ensure!(tally.wrong_does_not_fit.part + tally.wrong_contended.part == 0, "{report}");
    // The scheduler breaks ties by chance, so these few pods get looser bounds than the benchmark's thousand.
    ensure!(tally.wrong_fits.part <= 2 && tally.unknown.part * 2 < tally.unknown.whole, "{report}");
    ensure!(tally.wrong_does_not_fit.whole > 0 && tally.wrong_fits.whole > 0, "{report}");
    Ok(())
}
