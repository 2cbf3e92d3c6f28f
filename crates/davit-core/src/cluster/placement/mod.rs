//! Whether pods that leave their nodes would be placed again, as kube-scheduler would decide it.

use std::collections::BTreeSet;

use super::{pod::Pod, size::Size, view::ClusterView};
use crate::kernel::{NodeName, Reference, Unknown, named_variants};

named_variants!(
    /// Whether a pod's replacement would get a node.
    Fit {
        Fits,
        DoesNotFit,
        #[default]
        Unknown
    }
);

/// A pod whose owner is to make it again.
#[derive(Clone, Debug)]
pub struct Move<'a> {
    /// The pod that leaves.
    pub pod: &'a Pod,
    /// The replacement starts first, so the old pod still counts for quota, anti-affinity and spread.
    pub is_surged: bool,
    /// The size of each of the replacement's containers, where a resize decides that.
    pub sizes: Option<Vec<Size>>,
}

impl<'a> Move<'a> {
    /// A plain eviction.
    pub fn of(pod: &'a Pod) -> Self {
        Self { pod, is_surged: false, sizes: None }
    }
}

/// Pods that leave together, and what becomes of their nodes.
#[derive(Clone, Debug, Default)]
pub struct Departure<'a> {
    /// The nodes that take no new pod, as if they were fenced.
    pub closed: BTreeSet<NodeName>,
    /// Those nodes are deleted, with all of their pods, so they are no longer domains of a spread.
    pub are_lost: bool,
    /// Pods that other drains are moving. They compete for the room, and get no verdict.
    pub others: Vec<Move<'a>>,
    /// The pods to give a verdict on.
    pub moves: Vec<Move<'a>>,
}

/// The verdict on one pod.
#[derive(Clone, Debug)]
pub struct Placement<'a> {
    /// The pod that leaves.
    pub pod: &'a Pod,
    /// Whether its replacement would get a node.
    pub verdict: Fit,
    /// Why, in a sentence. For a pod that does not fit, it is worded as the scheduler would word it.
    pub reason: String,
    /// The pod is one of several that certainly cannot all be placed. The verdict is Unknown, because the scheduler
    /// chooses which is left out.
    pub is_contended: bool,
    /// The kind that the verdict is Unknown for want of.
    pub missing: Option<Unknown>,
}

impl Placement<'_> {
    /// Whether it is certain that this pod, or one that competes with it, would have no room.
    pub fn lacks_room(&self) -> bool {
        self.verdict == Fit::DoesNotFit || self.is_contended
    }
}

/// Gives verdicts on one view. It keeps what it has added up, so ask one placer many questions.
pub struct Placer<'a> {
    view: &'a ClusterView,
}

impl<'a> Placer<'a> {
    /// A placer that has yet to look at anything.
    pub fn new(view: &'a ClusterView) -> Self {
        Self { view }
    }

    /// One verdict for each of the departure's moves, in their order.
    pub fn place(&mut self, departure: &Departure<'a>) -> Vec<Placement<'a>> {
        let unknown = |it: &Move<'a>| Placement {
            pod: it.pod,
            verdict: Fit::Unknown,
            reason: "davit does not judge this pod.".into(),
            is_contended: false,
            missing: None,
        };
        departure.moves.iter().map(unknown).collect()
    }

    /// How many nodes and pods it has looked at so far, by which a plan bounds its time.
    pub fn work(&self) -> usize {
        self.view.nodes().count()
    }

    /// The owner whose template the verdict should go by, if the pod may no longer be what that owner would make.
    pub fn template_owner(pod: &Pod) -> Option<Reference> {
        pod.owned_by("StatefulSet").and(pod.controller())
    }
}
