//! In place of the Vertical Pod Autoscaler: its recommender, its updater and its admission controller.
//!
//! Read `model.rs` for the VPA itself, and then follow a size from its samples to its pod:
//!
//! 1. `usage/` gathers samples and OOM kills into a history for each container. `checkpoint.rs` has its stored form,
//!    and `past/` makes one from what Prometheus has.
//! 2. `recommend/` turns a history into a recommendation, and `recommender.rs` plans the writes of both.
//! 3. `sizing/` turns a recommendation into requests and limits that the API server would admit.
//! 4. `resize/` gives that size to running pods, and to new ones for the admission webhook.
//!
//! `labelled/` writes the VPAs themselves, for the namespaces that ask for that.

mod action;
mod checkpoint;
mod index;
mod labelled;
mod model;
mod past;
mod recommend;
mod recommender;
mod resize;
mod settings;
mod sizing;
mod usage;

pub use action::ResizeAction;
pub use checkpoint::{
    Checkpoint, KubeletEviction, MemoryPeak, PEAKS_ANNOTATION, PodUsage, Snapshot, StoredHistogram,
    WINDOWS_ANNOTATION,
};
pub(super) use index::VpaIndex;
pub(crate) use labelled::{LabelledIndex, give_back_vpas, plan_labelled};
pub use labelled::{
    LabelledState, MANAGED_LABEL, MARKED_KINDS, Marked, MarkedAs, MarkedCronJob, MarkedDaemonSet,
    MarkedDeployment, MarkedNamespace, MarkedStatefulSet, Marks, WRITTEN_ANNOTATION, Written, is_own, seal,
};
pub use model::{Boost, ContainerPolicy, EvictionRequirement, Recommendation, UpdateMode, Vpa};
pub use past::{
    HistoryRequest, MEMORY_STEP, Owners, PLOT_CELLS, Past, PastKill, PastOfWorkload, Period, PlotCell,
    Replay, Series, Steps, UsageSummary,
};
pub use recommend::{Aggregate, LAST_BUCKET, RecommendSettings, Terms, recommend};
pub use recommender::RecommendationSummary;
pub(super) use recommender::plan_vpa;
pub(crate) use resize::give_back_resizes;
pub use resize::{
    AdmissionSettings, Decision, InitialResources, PodOutlook, ResizeCounts, plan_resizes, resume_shrinks,
    size_new_pod,
};
pub use settings::{ResizeSettings, VpaScope, VpaSettings};
pub use sizing::{Ranges, advise};

use super::situation::SituationOf;

/// What this job's planners are given.
type Situation<'a> = SituationOf<'a, VpaSettings>;
