//! The flags of `--resize`. Those that the Vertical Pod Autoscaler's updater has keep its names.

use davit_core::{jobs::vpa::ResizeSettings, kernel::Key};
use jiff::SignedDuration;

use crate::args::values::{self, cleaned};

/// When a running pod is resized or evicted, and how fast.
#[derive(clap::Args)]
#[command(next_help_heading = "VPA: resizes")]
pub struct ResizeArgs {
    /// Bring running pods to the size that their VerticalPodAutoscaler recommends, in place of its updater.
    ///
    /// An unknown updateMode is read as Initial, an unknown container mode as Off, and unknown controlledValues as
    /// RequestsOnly. A resource with an unusable bound is left alone, and maxAllowed wins over minAllowed.
    #[arg(long)]
    resize: bool,
    /// No pod is evicted or restarted while its controller has fewer. A VPA's minReplicas overrides it
    #[arg(long, value_name = "PODS", default_value = "2", value_parser = cleaned(values::parsed::<u32>))]
    min_replicas: u32,
    /// The share of a controller's pods that may be down at once. One always may
    #[arg(long, value_name = "SHARE", default_value = "0.5", value_parser = cleaned(values::share))]
    eviction_tolerance: f64,
    /// How far from its target a long-lived pod must be, as a share of its requests
    #[arg(long, value_name = "SHARE", default_value = "0.1", value_parser = cleaned(values::share))]
    pod_update_threshold: f64,
    /// How old a pod must be to be updated while it is within its bounds
    #[arg(long, value_name = "DURATION", default_value = "12h", value_parser = cleaned(values::duration))]
    in_recommendation_bounds_eviction_lifetime_threshold: SignedDuration,
    /// A container that runs out of memory sooner than this after it starts makes its pod due
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = cleaned(values::duration))]
    evict_after_oom_threshold: SignedDuration,
    /// How long the kubelet may defer a resize before it is withdrawn
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = cleaned(values::duration))]
    in_place_deferred_timeout: SignedDuration,
    /// How long the kubelet may take to apply a resize before it is withdrawn
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = cleaned(values::duration))]
    in_place_in_progress_timeout: SignedDuration,
    /// How long one pod must be Ready with less memory before the rest of its workload follows. 0 lets all shrink at once
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = cleaned(values::duration))]
    shrink_soak_time: SignedDuration,
    /// Evictions, and resizes that restart a container, a second in the whole cluster. 0 or less is no limit
    #[arg(long, value_name = "RATE", default_value = "1", allow_negative_numbers = true, value_parser = cleaned(rate))]
    eviction_rate_limit: f64,
    /// How many evictions, and resizes that restart a container, may go at once
    #[arg(long, value_name = "PODS", default_value = "1", value_parser = cleaned(values::parsed::<u32>))]
    eviction_rate_burst: u32,
    /// Evict only while a webhook renews its Lease, and so will give new pods their size
    #[arg(long, default_value = "true")]
    use_admission_controller_status: bool,
    /// The name of the webhook's Lease
    #[arg(long, alias = "status-lease-name", value_name = "NAME", default_value = "vpa-admission-controller", value_parser = cleaned(values::object_name))]
    admission_controller_status_lease_name: String,
    /// The namespace of the webhook's Lease
    #[arg(long, alias = "status-lease-namespace", value_name = "NAME", default_value = "kube-system", value_parser = cleaned(values::object_name))]
    admission_controller_status_lease_namespace: String,
    /// How long a renewal of the webhook's Lease counts
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = cleaned(values::duration))]
    admission_controller_status_lease_timeout: SignedDuration,
    /// Has no effect, since davit acts on each change
    #[arg(long, value_name = "DURATION", value_parser = cleaned(values::duration))]
    updater_interval: Option<SignedDuration>,
    /// Has no effect, since no disruption budget holds a resize that restarts nothing
    #[arg(long)]
    in_place_skip_disruption_budget: bool,
}

fn rate(value: &str) -> Result<f64, &'static str> {
    values::parsed::<f64>(value).ok().filter(|rate| rate.is_finite()).ok_or("write a number, such as 0.5")
}

impl ResizeArgs {
    /// The Lease that the admission webhook renews, and that `--resize` reads.
    pub fn lease(&self) -> Key {
        Key::new(
            &*self.admission_controller_status_lease_namespace,
            &*self.admission_controller_status_lease_name,
        )
    }

    /// `None` without `--resize`.
    pub fn settings(&self) -> Option<ResizeSettings> {
        let lease = self.lease();
        self.resize.then(|| ResizeSettings {
            min_replicas: self.min_replicas,
            tolerance: self.eviction_tolerance,
            lifetime: self.in_recommendation_bounds_eviction_lifetime_threshold,
            threshold: self.pod_update_threshold,
            oom_threshold: self.evict_after_oom_threshold,
            deferred_timeout: self.in_place_deferred_timeout,
            in_progress_timeout: self.in_place_in_progress_timeout,
            shrink_soak: self.shrink_soak_time,
            admission: self
                .use_admission_controller_status
                .then_some((lease, self.admission_controller_status_lease_timeout)),
            rate: self.eviction_rate_limit,
            burst: self.eviction_rate_burst,
        })
    }
}
