//! Whether pods that leave their nodes would be placed again, as kube-scheduler would decide it.
//!
//! The scheduler may choose any node that passes its filters, and pods may reach it in any order. So the answer comes
//! from two sides:
//!
//! - `packing` plays the scheduler several times. A pod that is placed every time fits, and so does one that is left
//!   out only by rare bad luck.
//! - `bound` counts how many could be placed if everything went their way. A pod beyond that number does not fit.
//!
//! Anything between the two is unknown, and `contention` looks there for pods that cannot all be placed. Both sides
//! work on a `scene`, which groups the pods of one departure by their `shape`, over a `fleet` that outlives it.

mod bound;
mod contention;
mod fleet;
mod load;
mod packing;
mod refusal;
mod relations;
mod replacement;
mod residents;
mod room;
mod scene;
mod score;
mod shape;
mod sieve;
mod stand_in;
mod surge_quota;
mod topology;
mod verdict;
mod volumes;

use std::collections::BTreeSet;

use fleet::Fleet;
pub(super) use load::Loads;
use shape::Shapes;
pub use stand_in::StandIn;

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
    /// It found a node in every packing that was tried. If the verdict is Unknown even so, that is for something that
    /// davit does not model or cannot read.
    pub is_likely: bool,
}

impl Placement<'_> {
    /// Whether it is certain that this pod, or one that competes with it, would have no room.
    pub fn lacks_room(&self) -> bool {
        self.verdict == Fit::DoesNotFit || self.is_contended
    }
}

/// Gives verdicts on one view. It keeps what it has added up, so ask one placer many questions.
pub struct Placer<'a> {
    fleet: Fleet<'a>,
    shapes: Shapes<'a>,
}

impl<'a> Placer<'a> {
    /// The kinds of owner whose templates are read. A Deployment's pod is made again by its ReplicaSet.
    pub const TEMPLATE_OWNERS: [&'static str; 3] = ["StatefulSet", "ReplicaSet", "ReplicationController"];

    /// A placer that has yet to look at anything.
    pub fn new(view: &'a ClusterView) -> Self {
        Self { fleet: Fleet::new(view), shapes: Shapes::default() }
    }

    /// One verdict for each of the departure's moves, in their order.
    pub fn place(&mut self, departure: &Departure<'a>) -> Vec<Placement<'a>> {
        self.fleet.begin_question();
        verdict::judge(&self.fleet, &mut self.shapes, departure)
    }

    /// A pod that would ask an autoscaler for the room that this move needs. There is none if a new node would not
    /// help, or if a pod of another namespace cannot ask for the same.
    pub fn stand_in(&mut self, departure: &Departure<'a>, moved: &Move<'a>) -> Option<StandIn> {
        self.fleet.begin_question();
        stand_in::describe(&self.fleet, &mut self.shapes, departure, moved)
    }

    /// How many nodes and pods it has looked at so far, by which a plan bounds its time.
    pub fn work(&self) -> usize {
        self.fleet.work()
    }

    /// The owner whose template the verdict should go by, if the pod may no longer be what that owner would make. A
    /// StatefulSet's template changes under its pods, and any other pod differs only once it is edited or if it never
    /// met the scheduler.
    pub fn template_owner(pod: &Pod) -> Option<Reference> {
        let is_edited = pod.sizing.generation > 1 && !pod.sizing.is_sized_by_vpa;
        if pod.owned_by("StatefulSet").is_none() && !is_edited && !pod.sizing.is_pinned {
            return None;
        }
        pod.controller().filter(|it| it.api_version.is_none() && Self::TEMPLATE_OWNERS.contains(&&*it.kind))
    }
}
