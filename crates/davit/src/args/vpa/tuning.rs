//! The flags that turn usage into a size, which `davit run --recommend` and `davit rightsize` share. Those that the
//! Vertical Pod Autoscaler's recommender has keep its names.

use davit_core::{cluster::PerResource, jobs::vpa::RecommendSettings, kernel::Quantity};
use jiff::SignedDuration;

use crate::args::values::{self, cleaned, positive};

/// How usage is turned into a recommendation.
#[derive(clap::Args)]
#[command(next_help_heading = "VPA: recommendations")]
pub struct TuningArgs {
    /// How much history is read from Prometheus, and for how long a peak of memory is covered
    #[arg(long, value_name = "DURATION", default_value = "8d", value_parser = cleaned(history_length))]
    history_length: SignedDuration,
    /// Lower no request until a container's samples span this time, and cover half as much
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = cleaned(values::duration))]
    min_history: SignedDuration,
    /// Keep a memory target above the highest peak of --history-length. With false, only the percentile counts, as upstream has it
    #[arg(long, default_value = "true")]
    cover_memory_peaks: bool,
    /// The share that is added to each figure
    #[arg(long, value_name = "SHARE", default_value = "0.15", value_parser = cleaned(values::rate))]
    recommendation_margin_fraction: f64,
    /// The percentile of CPU for the lower bound
    #[arg(long, value_name = "SHARE", default_value = "0.5", value_parser = cleaned(values::share))]
    recommendation_lower_bound_cpu_percentile: f64,
    /// The percentile of CPU for the target
    #[arg(long, value_name = "SHARE", default_value = "0.9", value_parser = cleaned(values::share))]
    target_cpu_percentile: f64,
    /// The percentile of CPU for the upper bound
    #[arg(long, value_name = "SHARE", default_value = "0.95", value_parser = cleaned(values::share))]
    recommendation_upper_bound_cpu_percentile: f64,
    /// How much history halves the doubt in the bounds of CPU
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = cleaned(positive))]
    confidence_interval_cpu: SignedDuration,
    /// The age at which a sample of CPU weighs half
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = cleaned(positive))]
    cpu_histogram_decay_half_life: SignedDuration,
    /// The most CPU for a container whose policy has no maximum
    #[arg(long, value_name = "QUANTITY", value_parser = cleaned(values::parsed::<Quantity>))]
    container_recommendation_max_allowed_cpu: Option<Quantity>,
    /// The percentile of memory for the lower bound
    #[arg(long, value_name = "SHARE", default_value = "0.5", value_parser = cleaned(values::share))]
    recommendation_lower_bound_memory_percentile: f64,
    /// The percentile of memory for the target
    #[arg(long, value_name = "SHARE", default_value = "0.9", value_parser = cleaned(values::share))]
    target_memory_percentile: f64,
    /// The percentile of memory for the upper bound
    #[arg(long, value_name = "SHARE", default_value = "0.95", value_parser = cleaned(values::share))]
    recommendation_upper_bound_memory_percentile: f64,
    /// How much history halves the doubt in the bounds of memory
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = cleaned(positive))]
    confidence_interval_memory: SignedDuration,
    /// The age at which a sample of memory weighs half
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = cleaned(positive))]
    memory_histogram_decay_half_life: SignedDuration,
    /// The most memory for a container whose policy has no maximum
    #[arg(long, value_name = "QUANTITY", value_parser = cleaned(values::parsed::<Quantity>))]
    container_recommendation_max_allowed_memory: Option<Quantity>,
    /// The least CPU for a pod, shared among its containers
    #[arg(long, value_name = "MILLICORES", default_value = "25", value_parser = cleaned(values::rate))]
    pod_recommendation_min_cpu_millicores: f64,
    /// The least memory for a pod, shared among its containers
    #[arg(long, value_name = "MIB", default_value = "250", value_parser = cleaned(values::rate))]
    pod_recommendation_min_memory_mb: f64,
    /// Round CPU up to a multiple of this
    #[arg(long, value_name = "MILLICORES", default_value = "1", value_parser = cleaned(values::parsed::<u32>))]
    round_cpu_millicores: u32,
    /// Round memory up to a multiple of this
    #[arg(long, value_name = "BYTES", default_value = "1", value_parser = cleaned(values::parsed::<Quantity>))]
    round_memory_bytes: Quantity,
    /// Each container adds one peak of memory in this time
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = cleaned(positive))]
    memory_aggregation_interval: SignedDuration,
    /// For how many aggregation intervals a container that no pod has keeps its history
    #[arg(long, value_name = "COUNT", default_value = "8", value_parser = cleaned(values::parsed::<u32>))]
    memory_aggregation_interval_count: u32,
    /// A container that is killed for memory counts as having used this many times as much
    #[arg(long, value_name = "RATIO", default_value = "1.2", value_parser = cleaned(values::rate))]
    oom_bump_up_ratio: f64,
    /// A container that is killed for memory counts as having used at least this much more
    #[arg(long, value_name = "BYTES", default_value = "100Mi", value_parser = cleaned(values::parsed::<Quantity>))]
    oom_min_bump_up_bytes: Quantity,
    /// Round CPU up to whole cores for the containers that a VPA's annotations name
    #[arg(long)]
    cpu_integer_post_processor_enabled: bool,
}

/// A bare number is seconds, which is never what is meant here.
fn history_length(value: &str) -> Result<SignedDuration, &'static str> {
    Some(values::duration(value)?)
        .filter(|it| it.as_hours() >= 1)
        .ok_or("write at least 1h, with its unit, such as 14d")
}

impl TuningArgs {
    /// The settings, with the defaults for what only a controller has.
    pub fn settings(&self) -> RecommendSettings {
        RecommendSettings {
            history_length: self.history_length,
            min_history: self.min_history,
            covers_peaks: self.cover_memory_peaks,
            margin: self.recommendation_margin_fraction,
            percentiles: PerResource {
                cpu: [
                    self.recommendation_lower_bound_cpu_percentile,
                    self.target_cpu_percentile,
                    self.recommendation_upper_bound_cpu_percentile,
                ],
                memory: [
                    self.recommendation_lower_bound_memory_percentile,
                    self.target_memory_percentile,
                    self.recommendation_upper_bound_memory_percentile,
                ],
            },
            confidence_interval: PerResource {
                cpu: self.confidence_interval_cpu,
                memory: self.confidence_interval_memory,
            },
            half_life: PerResource {
                cpu: self.cpu_histogram_decay_half_life,
                memory: self.memory_histogram_decay_half_life,
            },
            pod_least: PerResource {
                cpu: self.pod_recommendation_min_cpu_millicores,
                memory: self.pod_recommendation_min_memory_mb * 1_048_576.0,
            },
            rounding: PerResource {
                cpu: self.round_cpu_millicores.into(),
                memory: self.round_memory_bytes.in_units_of(1000),
            },
            max: PerResource {
                cpu: self.container_recommendation_max_allowed_cpu.unwrap_or_default(),
                memory: self.container_recommendation_max_allowed_memory.unwrap_or_default(),
            },
            rounds_to_cores: self.cpu_integer_post_processor_enabled,
            memory_interval: self.memory_aggregation_interval,
            memory_intervals: self.memory_aggregation_interval_count,
            oom_ratio: self.oom_bump_up_ratio,
            oom_least: self.oom_min_bump_up_bytes.in_units_of(1000),
            ..RecommendSettings::default()
        }
    }
}
