//! The steps that every disruption goes through, whatever its cause. This folder imports no job.
//!
//! A disruption begins as a **record**: a NodeDisruption, which a job or a person creates. Read the steps in this order.
//! Each imports only those before it, and `policy` holds the DisruptionPolicies that they all go by.
//!
//! 1. `record`: is the record live, what does it ask for, and by when?
//! 2. `budget`: may it start? Voluntary work needs a **slot** in the ledger, and is Queued until it has one.
//! 3. `fence`: the node is closed to new pods, by a taint and a cordon in one write.
//! 4. `drain`: its pods are evicted in waves, with a replacement first where that is wanted.
//! 5. `completion`: its machine is released or replaced.
//!
//! `plan_node`, in `node.rs`, takes one node through them. Slots are granted by another plan, in `budget/queue.rs`,
//! because that must look at every node. `undo.rs` gives a node back, and `report.rs` tells people what is happening.
//! A job takes part only through the data in `inputs.rs` and in the record.

mod action;
mod budget;
mod changes;
mod completion;
mod drain;
mod events;
pub(crate) mod fence;
mod inputs;
mod node;
mod node_records;
mod policy;
mod record;
mod report;
mod settings;
mod situation;
#[cfg(test)]
mod tests;
mod undo;
mod view;

pub use action::{Borrowed, DisruptionAction, Grace, NodeChange, Revision, Scaled};
pub use budget::{LastEviction, Ledger, Losses, PoolLook, Slot, Turn, TurnNote, disruption_of};
pub(crate) use budget::{count_queue, gate, grant_slots, is_in_force, is_withdrawn, repair_halt};
pub(crate) use completion::{Hold, machine_release};
pub(crate) use drain::{
    Drain, Replacer, Staying, Surge, departure, has_sought_pods, plan_restore, pod_hold, restore_surges,
};
pub(crate) use events::{apply_event_settings, node_event};
pub(crate) use fence::proves_off;
pub use inputs::DrainBehavior;
pub(crate) use inputs::{
    Evictor, FenceMarks, Handed, JobsOn, Leavers, NodeInputs, PodDrainRule, PodRules, RecordLabels,
    RecordMarks, SurgeRequests, Trigger,
};
pub(crate) use node::plan_node;
pub(crate) use node_records::plan_instance;
pub use policy::{AfterDrain, Holder, HolderReason, Policy, PolicySpec, PolicyStatus, RepairRule, Response};
pub use record::{
    Blocker, BlockerReason, Deadline, Disruption, DrainAccount, DrainEnd, DrainOutcome, Hook, HookLook,
    HookSettings, NoticeOrigin, Phase, QueueReason, Queueing, Record, RecordSpec, RecordStatus, RepairOrigin,
    RolloutOrigin, Stage,
};
pub(crate) use record::{
    LISTED_PODS_MAX, Rules, Standing, hook, matching_since, progress, rules_in, surge_rules,
};
pub use settings::{CauseSettings, DisruptionSettings, DrainSettings, EventSettings, FenceSettings};
pub(crate) use situation::Plan;
pub use situation::{DisruptionSummary, Situation};
pub(crate) use undo::lift_marks;
pub use view::DisruptionView;
