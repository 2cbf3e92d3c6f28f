//! The flags of `--resize`, `--recommend` and `--admission`.

use jiff::SignedDuration;

use super::{recommend::RecommendSettings, resize::AdmissionSettings};
use crate::kernel::{Key, Name, time::seconds};

/// The three parts of the Vertical Pod Autoscaler. Each is `None` while it is off.
#[derive(Clone, Debug, Default)]
pub struct VpaSettings {
    /// `--resize`, in place of the updater.
    pub resize: Option<ResizeSettings>,
    /// `--recommend`, in place of the recommender.
    pub recommend: Option<RecommendSettings>,
    /// `--admission`, in place of the admission controller.
    pub admission: Option<AdmissionSettings>,
    /// The namespaces whose VPAs are used.
    pub scope: VpaScope,
    /// The process looks after VPAs alone, and so watches no node and no record.
    pub is_sizing_only: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ResizeSettings {
    pub min_replicas: u32,
    pub tolerance: f64,
    /// A pod that is within its bounds is due once it is this old, and this far from its target.
    pub lifetime: SignedDuration,
    pub threshold: f64,
    pub oom_threshold: SignedDuration,
    pub deferred_timeout: SignedDuration,
    pub in_progress_timeout: SignedDuration,
    /// The webhook's Lease, and how long a renewal counts. `None` takes the webhook on trust.
    pub admission: Option<(Key, SignedDuration)>,
    /// Disruptions a second, and at once. A rate of 0 is no limit.
    pub rate: f64,
    pub burst: u32,
}

impl Default for ResizeSettings {
    fn default() -> Self {
        Self {
            min_replicas: 2,
            tolerance: 0.5,
            lifetime: seconds(12 * 3600),
            threshold: 0.1,
            oom_threshold: seconds(600),
            deferred_timeout: seconds(300),
            in_progress_timeout: seconds(3600),
            admission: Some((Key::new("kube-system", "vpa-admission-controller"), seconds(60))),
            rate: 1.0,
            burst: 1,
        }
    }
}

/// The namespaces whose VPAs davit uses.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct VpaScope {
    /// `None` for every one.
    pub only: Option<Name>,
    pub ignored: Vec<Name>,
}

impl VpaScope {
    pub fn covers(&self, namespace: &Name) -> bool {
        self.only.as_ref().is_none_or(|only| only == namespace) && !self.ignored.contains(namespace)
    }
}
