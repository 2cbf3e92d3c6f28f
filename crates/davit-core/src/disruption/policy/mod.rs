//! A DisruptionPolicy: its budgets, and its rules for causes, drains and repair.
//!
//! `spec.rs` is the stored format, `model.rs` checks it, and `window.rs` is a budget's schedule. `record/rules.rs`
//! merges the policies that select one node.

mod model;
mod repair_steps;
mod spec;
mod window;

pub use model::{NodeBudget, Policy};
pub(crate) use repair_steps::step_timeout;
pub use repair_steps::{RepairAction, RepairStep, TemplateRef};
pub use spec::{
    AfterDrain, BudgetStatus, CauseRule, DaemonSetRule, DrainRules, EvictionRules, Holder, HolderReason,
    PodRule, PolicyCondition, PolicySpec, PolicyStatus, Repair, RepairRule, Response, StormStatus,
};
