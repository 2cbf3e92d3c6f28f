//! The flags of `--admission`. Those that the Vertical Pod Autoscaler's admission controller has keep its names.

use davit_core::{jobs::vpa::AdmissionSettings, kernel::Quantity};

use crate::args::values::{self, cleaned};

/// Whether new pods are sized, and within which limit.
#[derive(clap::Args)]
#[command(next_help_heading = "VPA: admission webhook")]
pub struct AdmissionArgs {
    /// Serve the webhook that sizes new pods and checks VerticalPodAutoscalers, in place of their admission controller.
    ///
    /// The webhook denies a VPA where upstream's would. A pod of over 1.5 MiB, 256 containers or 1,024 labels passes
    /// unsized, and a review of over 5 MiB is refused.
    #[arg(long)]
    admission: bool,
    /// The most CPU that a start-up boost may request.
    ///
    /// --resize, or upstream's updater, takes a boost off again.
    #[arg(long, value_name = "QUANTITY", value_parser = cleaned(values::parsed::<Quantity>))]
    max_allowed_cpu_boost: Option<Quantity>,
}

impl AdmissionArgs {
    /// `None` without `--admission`.
    pub fn settings(&self) -> Option<AdmissionSettings> {
        self.admission
            .then(|| AdmissionSettings { boost_max: self.max_allowed_cpu_boost.unwrap_or_default() })
    }
}
