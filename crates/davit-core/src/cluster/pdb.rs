//! A PodDisruptionBudget (PDB), and what the eviction API would say of it.

use super::pod::{Pod, PodPhase};
use crate::kernel::{Amount, Meta, Name, Selector, objects};

/// A PodDisruptionBudget.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pdb {
    /// Which object this is, and which version of it.
    pub meta: Meta,
    /// The pods that the PDB covers. `None` selects no pod.
    pub selector: Option<Selector>,
    /// `spec.minAvailable`.
    pub min_available: Option<Amount>,
    /// `spec.maxUnavailable`.
    pub max_unavailable: Option<Amount>,
    /// The findings of `davit check` that `davit.dev/accept` accepts.
    pub accepts: Option<Name>,
    /// `status.disruptionsAllowed`.
    pub allowed: i32,
    /// `status.currentHealthy`.
    pub healthy: i32,
    /// `status.desiredHealthy`.
    pub required: i32,
    /// `status.expectedPods`.
    pub expected: i32,
    /// The status is older than the spec, and the server will charge nothing to it.
    pub outdated: bool,
    /// The `unhealthyPodEvictionPolicy` is AlwaysAllow.
    pub always_allows_unready: bool,
    /// What the PDB requires rises with the scale of its workload.
    pub is_relative: bool,
    /// Why the disruption controller cannot work the status out, if it cannot.
    pub sync_error: Option<String>,
}

impl Pdb {
    /// Whether the pod is in the PDB's namespace and matches its selector.
    pub fn covers(&self, pod: &Pod) -> bool {
        self.meta.key.namespace == pod.meta.key.namespace
            && self.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
    }

    /// Whether the PDB requires every pod that there should be, so that waiting never makes room.
    pub(crate) fn has_no_slack(&self) -> bool {
        self.required >= self.expected
    }

    /// How many of `expected` pods the spec requires to be Ready. `None` if it sets no limit that can be read.
    pub(crate) fn required_of(&self, expected: usize) -> Option<usize> {
        match &self.max_unavailable {
            Some(most) => Some(expected.saturating_sub(most.of(expected)?)),
            None => self.min_available.as_ref()?.of(expected),
        }
    }

    /// Predicts the eviction API's answer for a pod that exactly these PDBs cover.
    ///
    /// <https://github.com/kubernetes/kubernetes/blob/master/pkg/registry/core/pod/storage/eviction.go>
    pub fn would_refuse(pdbs: &[&Self], pod: &Pod) -> bool {
        if pod.phase != PodPhase::Running || pod.grace_ends.is_some() {
            return false;
        }
        let [pdb] = pdbs else { return !pdbs.is_empty() };
        let is_satisfied = pdb.required > 0 && pdb.healthy >= pdb.required;
        let goes_free = !pod.ready && (pdb.always_allows_unready || is_satisfied);
        !goes_free && (pdb.outdated || pdb.allowed <= 0)
    }
}

objects!(Pdb);
