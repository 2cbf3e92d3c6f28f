//! The steps that every disruption goes through, whatever its cause. This folder imports no job.
//!
//! A **job** is one thing that davit does, such as notices or rollouts. An **agent** is davit on one node, whose view
//! is **partial**: it holds that node alone.
//!
//! A disruption begins as a **record**: a NodeDisruption, which a job or a person creates. Start at `plan_node`, in
//! `node.rs`, which takes one node through the steps. Then read them in this order, each from its `mod.rs`. A step
//! imports only those before it, and `policy` holds the DisruptionPolicies that they all go by.
//!
//! 1. `record`: is the record live, what does it ask for, and by when?
//! 2. `budget`: may it start? **Voluntary** work, which nothing forces on davit, needs a **slot** in the ledger, and
//!    is Queued until it has one. `budget/mod.rs` lists every reason for which a record waits.
//! 3. `fence`: the node is closed to new pods, by a taint and a cordon in one write.
//! 4. `drain`: its pods are evicted in waves, with a replacement first where that is wanted.
//! 5. `completion`: its machine is released or replaced.
//! 6. `impact`: what all that did to the apps is kept, until they are back. It has plans of its own.
//!
//! A plan makes no call and remembers nothing. It returns actions, and is made again when their results show in the
//! view or its timer is due. So a node passes through `plan_node` many times, and each pass does what is lacking.
//! Slots are granted by another plan, in `budget/queue.rs`, because that must look at every node.
//!
//! The other files serve all the steps:
//!
//! - `situation.rs`, `view.rs` and `settings.rs` are what a plan is given, and `action` is what it asks for.
//! - `changes.rs` says which plans to make again when an object changes.
//! - `inputs.rs` is the data that jobs hand in. A job takes part only through that and through the record.
//! - `report.rs`, `node_records.rs` and `events.rs` tell people what is happening.
//! - `undo.rs` gives a node back.

mod action;
mod budget;
mod changes;
mod completion;
mod drain;
mod events;
pub(crate) mod fence;
mod impact;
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
pub use budget::{
    ASK_TIME, LastEviction, Ledger, Losses, MemoryChange, Placeholder, PoolSnapshot, Shrink, ShrinkKill,
    Slot, Turn, TurnNote, WORKLOAD_LABEL, disruption_of,
};
pub use budget::{AlertFilter, GATE_TIMEOUT, GateAnswer, GateSettings};
pub(crate) use budget::{
    collect_placeholders, count_queue, gate, grant_slots, is_in_force, is_stuck, is_withdrawn, outside,
    repair_halt, room, storm_hold,
};
pub use completion::ladder::RemediationState;
pub(crate) use completion::{Hold, ladder::removal::release_remediations, machine_release, work_order};
pub(crate) use drain::{
    ANNOTATION_PAUSE, Drain, Replacer, Staying, Surge, departure, has_sought_pods, plan_restore, pod_hold,
    restore_surges, shortage_from_elsewhere,
};
pub(crate) use events::{apply_event_settings, node_event};
pub(crate) use fence::proves_off;
pub use impact::{AppSummary, Culprit, Shortage, WorkloadTotal, short_now, workload_totals};
pub(crate) use impact::{plan_impact, plan_shortages, short_after};
pub use inputs::DrainBehavior;
pub(crate) use inputs::{
    Evictor, FenceMarks, Handed, JobsOn, Leavers, NodeInputs, PodDrainRule, PodRules, RecordLabels,
    RecordMarks, SurgeRequests, Trigger,
};
pub(crate) use node::plan_node;
pub(crate) use node_records::{plan_instance, plan_record};
pub use policy::{
    AfterDrain, Holder, HolderReason, Policy, PolicySpec, PolicyStatus, RepairRule, Response, TemplateRef,
};
pub use record::{
    Blocker, BlockerReason, Deadline, Disruption, DrainAccount, DrainEnd, DrainOutcome, EvictionOrigin,
    EvictionReason, Exemption, HeldPod, Hook, HookDescription, HookSettings, NoticeOrigin, Phase,
    QueueReason, Queueing, Record, RecordSpec, RecordStatus, RepairOrigin, Retry, RolloutOrigin,
    ShortWorkload, Span, Stage, Tool, WorkloadImpact,
};
pub(crate) use record::{
    LISTED_PODS_MAX, Patience, Rules, Standing, held_pods, hook, matching_since, opted_in, pod_deferral,
    progress, rules_in, surge_rules,
};
pub use settings::{
    CauseSettings, DisruptionSettings, DrainSettings, EventSettings, FenceSettings, RoomSettings,
};
pub(crate) use situation::Plan;
pub use situation::{DisruptionSummary, Situation};
pub(crate) use undo::lift_marks;
pub use view::DisruptionView;
