//! A PodDisruptionBudget (PDB), and what the eviction API would say of it.

use super::pod::{Pod, PodPhase};
use crate::kernel::{Meta, Selector, objects};

/// A PodDisruptionBudget.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pdb {
    pub meta: Meta,
    /// `None` selects no pod.
    pub selector: Option<Selector>,
    pub allowed: i32,
    pub healthy: i32,
    pub required: i32,
    pub expected: i32,
    /// The status is older than the spec, and the server will charge nothing to it.
    pub outdated: bool,
    pub always_allows_unready: bool,
    /// What it requires rises with the scale of its workload.
    pub is_relative: bool,
    /// Why the disruption controller cannot work the budget out, if it cannot.
    pub sync_error: Option<String>,
}

impl Pdb {
    pub fn covers(&self, pod: &Pod) -> bool {
        self.meta.key.namespace == pod.meta.key.namespace
            && self.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
    }

    /// It requires every pod that there should be, so waiting never makes room.
    pub(crate) fn has_no_slack(&self) -> bool {
        self.required >= self.expected
    }

    /// Predicts the eviction API's answer for a pod that exactly these budgets cover.
    pub fn would_refuse(budgets: &[&Self], pod: &Pod) -> bool {
        if pod.phase != PodPhase::Running || pod.grace_ends.is_some() {
            return false;
        }
        let [budget] = budgets else { return !budgets.is_empty() };
        let is_satisfied = budget.required > 0 && budget.healthy >= budget.required;
        let goes_free = !pod.ready && (budget.always_allows_unready || is_satisfied);
        !goes_free && (budget.outdated || budget.allowed <= 0)
    }
}

objects!(Pdb);
