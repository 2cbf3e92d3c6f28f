//! The flags for VerticalPodAutoscalers: a file for each of upstream's three parts, and here those that they share.
//!
//! Upstream's flags are listed in <https://github.com/kubernetes/autoscaler/blob/master/vertical-pod-autoscaler/docs/flags.md>.

mod admission;
pub mod prometheus;
mod recommend;
mod resize;
pub mod tuning;

use davit_core::{
    jobs::vpa::{VpaScope, VpaSettings},
    kernel::Name,
};

use self::{admission::AdmissionArgs, recommend::RecommendArgs, resize::ResizeArgs};
use super::values::{self, cleaned};

const SHARED: &str = "VPA: scope";

/// The flags of the VPA job.
#[derive(clap::Args)]
pub struct VpaArgs {
    #[command(flatten)]
    pub resize: ResizeArgs,
    #[command(flatten)]
    pub recommend: RecommendArgs,
    #[command(flatten)]
    admission: AdmissionArgs,
    /// With --recommend, keep a VPA for each workload in the namespaces that are labelled davit.dev/vpa.
    ///
    /// Goldilocks' labels count too. Only the recommender named default does this. Turning it off leaves the VPAs that there are.
    #[arg(long, default_value = "true", help_heading = SHARED)]
    namespace_vpas: bool,
    /// Use only the VPAs of this namespace
    #[arg(long, value_name = "NAME", value_parser = cleaned(namespace), help_heading = SHARED)]
    vpa_object_namespace: Option<Name>,
    /// Use no VPA of these namespaces
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = cleaned(namespace), help_heading = SHARED)]
    ignored_vpa_object_namespaces: Vec<Name>,
    /// Run only --recommend and --admission, and drain nothing. The Lease's name gets -sizing added
    #[arg(long, help_heading = SHARED)]
    pub sizing_only: bool,
}

/// Upstream's manifests pass an empty name for none.
fn namespace(value: &str) -> Result<Name, String> {
    if value.is_empty() { Ok(Name::default()) } else { values::object_name(value).map(Name::from) }
}

impl VpaArgs {
    /// The namespaces whose VPAs count.
    pub fn scope(&self) -> VpaScope {
        let only = self.vpa_object_namespace.clone().filter(|name| !name.is_empty());
        VpaScope { only, ignored: self.ignored_vpa_object_namespaces.clone() }
    }

    /// The settings of each part that is turned on.
    pub fn settings(&self) -> VpaSettings {
        let recommend = self.recommend.settings();
        VpaSettings {
            resize: self.resize.settings(),
            namespace_vpas: self.namespace_vpas && recommend.is_some(),
            recommend,
            admission: self.admission.settings(),
            scope: self.scope(),
            is_sizing_only: self.sizing_only,
        }
    }
}
