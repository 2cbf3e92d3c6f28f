//! The real kube-scheduler as the judge of `davit plan`'s verdicts on placement.
//!
//! A seed gives a small, tight cluster. The scheduler places its pods, davit predicts a drain, and the drain is then
//! carried out. The scheduler breaks ties by chance, so a seed repeats its nodes and apps, but not where each pod is.

mod app;
mod constraint;
mod layout;
mod rules;
mod stage;
mod tally;
mod trial;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use self::stage::Stage;
pub use self::tally::{Share, Tally};

/// A control plane that tries one seed after another.
pub struct Judge {
    /// The results so far.
    pub tally: Tally,
    /// A directory that gets a file for each seed, with its objects, davit's plan and the pods after the drain.
    pub save_to: Option<PathBuf>,
    /// The most that a cluster's apps ask for, in percent of its CPU. The least is 25.
    pub fill_max: u8,
    davit: PathBuf,
    stage: Stage,
}

impl Judge {
    /// The default of [`Self::fill_max`]. With it, about two in five of the pods that leave get no node.
    pub const FILL_MAX: u8 = 80;

    /// Starts a control plane, on which to judge this davit.
    pub async fn start(davit: &Path) -> Result<Self> {
        Ok(Self {
            tally: Tally::default(),
            save_to: None,
            fill_max: Self::FILL_MAX,
            davit: davit.into(),
            stage: Stage::start().await?,
        })
    }

    /// Builds, predicts, drains and removes the seed's cluster, and adds the outcome to the tally.
    pub async fn try_seed(&mut self, seed: u64) -> Result<()> {
        let file = self.save_to.as_ref().map(|directory| directory.join(format!("{seed}.json")));
        let groups = trial::run(&self.stage, &self.davit, seed, self.fill_max, file.as_deref()).await;
        self.tally.add(seed, &groups.with_context(|| format!("in seed {seed}"))?);
        self.stage.clear().await
    }
}
