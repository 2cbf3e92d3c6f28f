//! Which nodes a pod's selector, tolerations and volumes allow. Many pods ask the same, so the answers are kept.

use std::{
    cell::Cell,
    collections::HashMap,
    hash::{Hash, Hasher},
    rc::Rc,
    sync::{Arc, LazyLock},
};

use super::fleet::{Fleet, NodeId};
use crate::{
    cluster::{
        CORDON_TAINT_KEY, Node, NodeTerm, Pod, Readiness, TAINT_KEY, Taint, Toleration, VolumeTopology,
    },
    kernel::NodeName,
};

static CORDON: LazyLock<Taint> = LazyLock::new(|| Taint::no_schedule(CORDON_TAINT_KEY, ""));
static FENCE: LazyLock<Taint> = LazyLock::new(|| Taint::no_schedule(TAINT_KEY, ""));
static NOT_READY: LazyLock<Taint> = LazyLock::new(|| Taint::no_schedule("node.kubernetes.io/not-ready", ""));

/// A question about a node whose answer no pod's coming or going changes.
pub(super) trait Rule: Clone + Eq + Hash {
    fn allows(&self, node: &Node) -> bool;

    /// The work of asking it once.
    fn work(&self) -> usize;
}

fn work_of(terms: &[NodeTerm]) -> usize {
    let requirements = terms.iter().flat_map(|term| term.labels.0.iter().chain(&term.fields.0));
    requirements.map(|it| 2 + it.values().len() / 4).sum()
}

/// What a pod's own spec says about nodes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct NodeRule {
    pub terms: Box<[NodeTerm]>,
    pub tolerations: Vec<Toleration>,
    /// The one node that it is made for.
    pub only: Option<NodeName>,
}

impl NodeRule {
    pub fn of(pod: &Pod, only: Option<NodeName>) -> Self {
        let no_execute = pod.template.no_execute_tolerations.iter().filter(|it| !it.effect.is_empty());
        let tolerations = pod.template.tolerations.iter().chain(no_execute).cloned().collect();
        Self { terms: pod.sizing.node_terms.clone(), tolerations, only }
    }

    /// Whether a toleration has an operator that davit does not know.
    pub fn is_guess(&self) -> bool {
        self.tolerations.iter().any(|it| !["", "Equal", "Exists", "Gt", "Lt"].contains(&&*it.operator))
    }

    fn tolerates(&self, taint: &Taint) -> bool {
        taint.effect == "PreferNoSchedule"
            || self.tolerations.iter().any(|it| it.matches(taint) == Some(true))
    }

    /// Whether the node has a PreferNoSchedule taint. Only a toleration of every effect is kept that could excuse it.
    pub fn shuns(&self, node: &Node) -> bool {
        let is_tolerated = |taint| self.tolerations.iter().any(|it| it.matches(taint) == Some(true));
        node.taints.iter().any(|taint| taint.effect == "PreferNoSchedule" && !is_tolerated(taint))
    }

    pub fn tolerates_fence(&self) -> bool {
        self.tolerates(&CORDON) && self.tolerates(&FENCE)
    }

    pub fn is_cordoned_off(&self, node: &Node) -> bool {
        node.cordoned && !self.tolerates(&CORDON)
    }

    /// The first taint that keeps the pod off. A node that is not Ready runs no new pod, whatever that tolerates.
    pub fn barring_taint<'n>(&self, node: &'n Node) -> Option<&'n Taint> {
        let unready = (node.readiness != Readiness::Ready).then_some(&*NOT_READY);
        node.taints.iter().find(|taint| !self.tolerates(taint)).or(unready)
    }

    /// Whether it tolerates the taints that the node has, and those that it is about to get.
    pub fn tolerates_all(&self, node: &Node) -> bool {
        !self.is_cordoned_off(node)
            && node.taints.iter().all(|taint| self.tolerates(taint))
            && (node.readiness == Readiness::Ready || self.tolerates(&NOT_READY))
    }

    pub fn selects(&self, node: &Node) -> bool {
        self.only.as_ref().is_none_or(|only| **only == *node.meta.key.name) && node.matches_any(&self.terms)
    }
}

impl Rule for NodeRule {
    fn allows(&self, node: &Node) -> bool {
        !self.is_cordoned_off(node) && self.barring_taint(node).is_none() && self.selects(node)
    }

    fn work(&self) -> usize {
        3 + self.tolerations.len() / 4 + work_of(&self.terms)
    }
}

/// Where a pod's volumes are.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct VolumeRule(pub Vec<Arc<VolumeTopology>>);

impl VolumeRule {
    pub fn matches_affinity(&self, node: &Node) -> bool {
        self.0.iter().all(|volume| node.matches_any(&volume.node_terms))
    }

    /// A node with no label for a zone or a region passes.
    ///
    /// <https://github.com/kubernetes/kubernetes/blob/master/pkg/scheduler/framework/plugins/volumezone/volume_zone.go>
    fn matches_zones(&self, node: &Node) -> bool {
        let is_in = |(label, values): &(&str, Vec<String>)| {
            let own =
                node.labels.get(label).or_else(|| node.labels.get(VolumeTopology::current_label(label)));
            own.is_some_and(|own| values.iter().any(|value| value == own))
        };
        self.0.iter().flat_map(|volume| &volume.zones).all(is_in)
            || VolumeTopology::ZONE_LABELS.iter().all(|(label, _)| node.labels.get(label).is_none())
    }
}

impl Rule for VolumeRule {
    fn allows(&self, node: &Node) -> bool {
        self.matches_affinity(node) && self.matches_zones(node)
    }

    fn work(&self) -> usize {
        self.0.iter().map(|volume| 1 + volume.zones.len() + work_of(&volume.node_terms)).sum()
    }
}

/// A rule with the answers that it has given. Equal rules share one, so sieves compare by address.
#[derive(Clone)]
pub(super) struct Sieve<R>(Rc<Answers<R>>);

struct Answers<R> {
    rule: R,
    work: usize,
    /// Two bits for each node: whether it has been asked about, and whether it is allowed.
    bits: Vec<Cell<u64>>,
}

impl<R: Rule> Sieve<R> {
    pub fn shared(rule: R, all: &mut HashMap<R, Self>, fleet: &Fleet<'_>) -> Self {
        let new = |rule: &R| {
            let bits = vec![Cell::new(0); fleet.nodes.len().div_ceil(32)];
            Self(Rc::new(Answers { rule: rule.clone(), work: rule.work(), bits }))
        };
        all.entry(rule).or_insert_with_key(new).clone()
    }

    pub fn rule(&self) -> &R {
        &self.0.rule
    }

    pub fn allows(&self, fleet: &Fleet<'_>, node: NodeId) -> bool {
        let (word, shift) = (&self.0.bits[node / 32], node % 32 * 2);
        if word.get() >> shift & 1 == 0 {
            fleet.charge(self.0.work);
            let is_allowed = self.0.rule.allows(fleet.nodes[node]);
            word.set(word.get() | (1 | u64::from(is_allowed) << 1) << shift);
        }
        word.get() >> shift & 2 != 0
    }
}

impl<R> PartialEq for Sieve<R> {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

impl<R> Eq for Sieve<R> {}

impl<R> Hash for Sieve<R> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Rc::as_ptr(&self.0).hash(state);
    }
}
