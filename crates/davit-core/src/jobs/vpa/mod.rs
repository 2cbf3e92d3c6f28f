//! In place of the Vertical Pod Autoscaler: its recommender, its updater and its admission controller.

mod action;
mod checkpoint;
mod index;
mod model;
mod recommend;
mod recommender;
mod resize;
mod settings;
mod sizing;
mod usage;

pub use action::ResizeAction;
pub use checkpoint::{Checkpoint, KubeletEviction, PodUsage, Snapshot, StoredHistogram, WINDOWS_ANNOTATION};
pub(crate) use index::VpaIndex;
pub use model::{Boost, ContainerPolicy, EvictionRequirement, Recommendation, UpdateMode, Vpa};
pub use recommend::{LAST_BUCKET, RecommendSettings};
pub use recommender::RecommendationSummary;
pub(crate) use recommender::plan_vpa;
pub(crate) use resize::give_back_resizes;
pub use resize::{
    AdmissionSettings, Decision, InitialResources, PodOutlook, ResizeCounts, plan_resizes, size_new_pod,
};
pub use settings::{ResizeSettings, VpaScope, VpaSettings};
pub use sizing::{Ranges, advise};

use super::situation::SituationOf;

/// What this job's planners are given.
type Situation<'a> = SituationOf<'a, VpaSettings>;
