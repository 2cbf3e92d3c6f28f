//! A DisruptionPolicy: its budgets, and its rules for causes, drains and repair.
//!
//! `spec.rs` is the stored format, `model.rs` checks it, and `window.rs` is a budget's schedule. `record/rules.rs`
//! merges the policies that select one node.

mod model;
mod spec;
mod window;

pub use model::{NodeBudget, Policy};
pub use spec::{
    AfterDrain, BudgetStatus, CauseRule, DaemonSetRule, DrainRules, EvictionRules, Holder, HolderReason,
    PodRule, PolicyCondition, PolicySpec, PolicyStatus, RepairRule, Response,
};
