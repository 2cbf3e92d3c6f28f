//! Step 1: whether a record is live, what it asks for, and by when. Read the files in this order:
//!
//! 1. `model.rs`, `spec.rs`, `status.rs`, `repair_status.rs` and `workloads.rs` are the NodeDisruption itself.
//! 2. `lifecycle.rs` decides a record's `Standing`: waiting to be pinned to a Node, only noted, scheduled, due or
//!    over. It asks `came_back.rs` whether the machine has returned, and `recovery.rs` whether a repair is over.
//! 3. `rules.rs` merges the policies and the flags into what is done for the record's cause.
//! 4. `deadline.rs` says whether the deadline is enforced, whether the work is voluntary, and how late it may start.
//! 5. `disruption.rs` joins the records that are draining one node into the `Disruption` that later steps take.
//! 6. `progress.rs` writes the status.
//!
//! `eviction.rs` is the record of another tool's evictions, and `deferral.rs` a pod's own say in when it goes.
//! `hook.rs` (a record's lifecycle hook), `surge_rules.rs` (which pods get a replacement first) and
//! `drain_account.rs` (what the webhook is told) are here because several later steps, or the status, need them.

mod came_back;
pub(super) mod deadline;
mod deferral;
mod disruption;
mod drain_account;
mod eviction;
pub(crate) mod hook;
pub(super) mod lifecycle;
mod model;
pub(crate) mod progress;
pub(super) mod recovery;
mod repair_status;
mod rules;
mod spec;
mod status;
#[cfg(test)]
mod tests;
mod workloads;

pub(crate) mod surge_rules;
pub use deadline::Deadline;
pub(crate) use deadline::{can_wait, is_voluntary, known_since};
pub(crate) use deferral::pod_deferral;
pub use disruption::Disruption;
pub use drain_account::{DrainAccount, DrainEnd, DrainOutcome, ShortWorkload, Stage};
pub use eviction::{EvictionOrigin, EvictionReason, HeldPod, Tool};
pub(crate) use eviction::{Patience, held_pods};
pub(crate) use hook::LifecycleHook;
pub use hook::{HookDescription, HookSettings};
pub(crate) use lifecycle::Standing;
pub use model::Record;
pub(crate) use progress::{LISTED_PODS_MAX, status};
pub(crate) use recovery::{matching_since, rules_in};
pub use repair_status::{RepairStatus, StepStatus};
pub(crate) use rules::{Rules, is_kept};
pub use spec::{Hook, NoticeOrigin, RecordSpec, RepairOrigin, RolloutOrigin};
pub use status::{
    Blocker, BlockerReason, Exemption, LatePods, Phase, QueueReason, Queueing, RecordStatus, Retry,
};
pub(crate) use surge_rules::{objection, opted_in};
pub use workloads::{Span, WorkloadImpact};
