//! Step 1: a node's records, and what each of them asks for.

mod came_back;
pub(super) mod deadline;
mod disruption;
mod drain_account;
pub(crate) mod hook;
pub(super) mod lifecycle;
mod model;
pub(crate) mod progress;
mod recovery;
mod rules;
mod spec;
mod status;
#[cfg(test)]
mod tests;

pub(crate) mod surge_rules;
pub use deadline::Deadline;
pub(crate) use deadline::{can_wait, is_voluntary, known_since};
pub use disruption::Disruption;
pub use drain_account::{DrainAccount, DrainEnd, DrainOutcome, Stage};
pub(crate) use hook::LifecycleHook;
pub use hook::{HookLook, HookSettings};
pub(crate) use lifecycle::Standing;
pub use model::Record;
pub(crate) use progress::{LISTED_PODS_MAX, status};
pub(crate) use recovery::{matching_since, rules_in};
pub(crate) use rules::{Rules, is_kept};
pub use spec::{Hook, NoticeOrigin, RecordSpec, RepairOrigin, RolloutOrigin};
pub use status::{Blocker, BlockerReason, Exemption, LatePods, Phase, QueueReason, Queueing, RecordStatus};
pub(crate) use surge_rules::{objection, opted_in};
