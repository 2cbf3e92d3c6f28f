//! A DisruptionPolicy: its budgets, and its rules for causes, drains and repair.

mod model;
mod spec;
mod window;

pub use model::{NodeBudget, Policy};
pub use spec::{
    AfterDrain, BudgetStatus, CauseRule, DaemonSetRule, DrainRules, Holder, HolderReason, PodRule,
    PolicyCondition, PolicySpec, PolicyStatus, RepairRule, Response,
};
