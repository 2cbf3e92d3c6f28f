//! The flags of `--resize`, `--recommend` and `--admission`.

use jiff::SignedDuration;

use super::{model::Vpa, recommend::RecommendSettings, resize::AdmissionSettings};
use crate::kernel::{Key, Name, time::seconds};

/// The three parts of the Vertical Pod Autoscaler. Each is `None` while it is off.
#[derive(Clone, Debug, Default)]
pub struct VpaSettings {
    /// `--resize`, in place of the updater.
    pub resize: Option<ResizeSettings>,
    /// `--recommend`, in place of the recommender.
    pub recommend: Option<RecommendSettings>,
    /// `--namespace-vpas`, which is a part of `--recommend`.
    pub namespace_vpas: bool,
    /// `--admission`, in place of the admission controller.
    pub admission: Option<AdmissionSettings>,
    /// The namespaces whose VPAs are used.
    pub scope: VpaScope,
    /// Whether the process looks after VPAs alone, and so watches no node and no record.
    pub is_sizing_only: bool,
}

impl VpaSettings {
    /// Whether labelled namespaces get VPAs. Those name no recommender, so only the default one keeps them.
    pub fn keeps_namespace_vpas(&self) -> bool {
        self.namespace_vpas && self.recommend.as_ref().is_some_and(|it| it.serves(&Vpa::default()))
    }
}

/// The settings of `--resize`. The flags keep the names of upstream's updater:
/// <https://github.com/kubernetes/autoscaler/blob/master/vertical-pod-autoscaler/pkg/updater/config/config.go>
#[derive(Clone, Debug, PartialEq)]
pub struct ResizeSettings {
    /// How many live pods a controller needs before one of them is disrupted.
    pub min_replicas: u32,
    /// The share of a controller's pods that may be down at once.
    pub tolerance: f64,
    /// A pod that is within its bounds is due once it is this old, and `threshold` from its target.
    pub lifetime: SignedDuration,
    /// How far such a pod must be from its target, as a share of its requests.
    pub threshold: f64,
    /// A pod is due if a container was killed for memory within this time of its start.
    pub oom_threshold: SignedDuration,
    /// How long the kubelet may defer a resize before it is withdrawn.
    pub deferred_timeout: SignedDuration,
    /// How long the kubelet may take to apply a resize before it is withdrawn.
    pub in_progress_timeout: SignedDuration,
    /// How long one pod must run well with less memory before the others follow. Zero lets all go at once.
    pub shrink_soak: SignedDuration,
    /// The webhook's Lease, and how long a renewal counts. `None` takes the webhook on trust.
    pub admission: Option<(Key, SignedDuration)>,
    /// How many pods may be disrupted in a second, in the whole cluster. 0 is no limit.
    pub rate: f64,
    /// How many may be disrupted at once before `rate` applies.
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
            shrink_soak: seconds(600),
            admission: Some((Key::new("kube-system", "vpa-admission-controller"), seconds(60))),
            rate: 1.0,
            burst: 1,
        }
    }
}

/// The namespaces whose VPAs davit uses.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct VpaScope {
    /// The one namespace that is used, or `None` for all.
    pub only: Option<Name>,
    /// The namespaces that are left out.
    pub ignored: Vec<Name>,
}

impl VpaScope {
    /// Whether davit uses the VPAs in this namespace.
    pub fn covers(&self, namespace: &Name) -> bool {
        self.only.as_ref().is_none_or(|only| only == namespace) && !self.ignored.contains(namespace)
    }
}
