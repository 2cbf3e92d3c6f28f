//! The flags of `--recommend`, under the names that the Vertical Pod Autoscaler's recommender has for them.

use std::sync::Arc;

use anyhow::{Result, ensure};
use davit_controller::UsageHistory;
use davit_core::jobs::vpa::RecommendSettings;
use jiff::SignedDuration;

use super::{prometheus::PrometheusArgs, tuning::TuningArgs};
use crate::{
    args::values::{self, cleaned, positive},
    prometheus::history::InBackground,
};

/// Which VPAs get a recommendation, and from what.
#[derive(clap::Args)]
#[command(next_help_heading = "VPA: recommendations")]
pub struct RecommendArgs {
    /// Write the recommendations of VerticalPodAutoscalers, in place of their recommender.
    ///
    /// A checkpoint is deleted an hour after its VPA. One that davit cannot read is never written or deleted.
    #[arg(long)]
    recommend: bool,
    /// Serve the VPAs that name this recommender. Those that name none have the default
    #[arg(long, value_name = "NAME", default_value = "default", value_parser = cleaned(values::object_name))]
    recommender_name: String,
    /// How often the metrics API is read
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = cleaned(positive))]
    recommender_interval: SignedDuration,
    /// Where a container with no checkpoint gets its history: prometheus, or checkpoint for nowhere. By default Prometheus, if it has an address.
    ///
    /// Checkpoints are stored either way.
    #[arg(long, value_name = "SOURCE", default_value = "", hide_default_value = true, value_parser = cleaned(storage))]
    storage: Storage,
    /// Has no effect, since davit keeps history only for pods that a VPA selects
    #[arg(long)]
    memory_saver: bool,
    #[command(flatten)]
    tuning: TuningArgs,
    #[command(flatten)]
    prometheus: PrometheusArgs,
}

#[derive(Clone, Copy, PartialEq)]
enum Storage {
    Unsaid,
    Checkpoint,
    Prometheus,
}

fn storage(value: &str) -> Result<Storage, &'static str> {
    match value.to_ascii_lowercase().as_str() {
        "" => Ok(Storage::Unsaid),
        "checkpoint" => Ok(Storage::Checkpoint),
        "prometheus" => Ok(Storage::Prometheus),
        _ => Err("write prometheus or checkpoint"),
    }
}

impl RecommendArgs {
    /// `None` without `--recommend`.
    pub fn settings(&self) -> Option<RecommendSettings> {
        self.recommend.then(|| RecommendSettings {
            name: self.recommender_name.as_str().into(),
            interval: self.recommender_interval,
            seeds: self.prometheus.has_address() && self.storage != Storage::Checkpoint,
            ..self.tuning.settings()
        })
    }

    /// Checks the flags and makes the reader of history, if there is to be one. It sends nothing.
    pub fn connect(&self) -> Result<Option<Arc<dyn UsageHistory>>> {
        let settings = self.settings().filter(|it| it.seeds);
        ensure!(
            self.storage != Storage::Prometheus || settings.is_some(),
            "--storage=prometheus needs {}.",
            if self.recommend { "--prometheus-address" } else { "--recommend" }
        );
        let Some(settings) = settings else { return Ok(None) };
        Ok(self.prometheus.connect(settings)?.map(|reader| Arc::new(InBackground(reader.into())) as _))
    }
}
