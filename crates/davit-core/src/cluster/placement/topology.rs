//! The domains that a node label divides the nodes into, and how many of some pods each domain has.

use std::{
    collections::{BTreeMap, HashMap},
    rc::Rc,
};

use super::{
    fleet::{Fleet, NodeId},
    residents::Members,
    scene::ClassId,
    sieve::{NodeRule, Rule, Sieve},
};
use crate::{cluster::Spread, kernel::Name};

/// A domain's position in [`Domains::values`].
pub(super) type DomainId = u32;

/// How many pods each domain has. A domain with none is left out.
pub(super) type Counts = BTreeMap<DomainId, usize>;

/// A way to divide the nodes.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Division {
    key: Name,
    /// A node is in no domain unless it has these labels too.
    other_keys: Vec<Name>,
    /// Nor unless this pod's selector and affinity allow it.
    selected_by: Option<Sieve<NodeRule>>,
    /// Nor unless this pod tolerates its taints.
    tolerated_by: Option<Sieve<NodeRule>>,
}

impl Division {
    /// By one label, as affinity divides them.
    pub fn by(key: &Name) -> Self {
        Self { key: key.clone(), ..Self::default() }
    }

    /// As one of a pod's spread constraints divides them.
    ///
    /// <https://github.com/kubernetes/kubernetes/blob/master/pkg/scheduler/framework/plugins/podtopologyspread/common.go>
    pub fn for_spread(spread: &Spread, all: &[Spread], nodes: &Sieve<NodeRule>) -> Self {
        let key = spread.term.topology_key.clone();
        let is_selective = !nodes.rule().terms.is_empty() || nodes.rule().only.is_some();
        Self {
            other_keys: all.iter().map(|it| it.term.topology_key.clone()).filter(|it| *it != key).collect(),
            key,
            selected_by: (is_selective && !spread.ignores_node_affinity).then(|| nodes.clone()),
            tolerated_by: spread.honors_taints.then(|| nodes.clone()),
        }
    }

    /// Whether a fence takes a node out of its domain.
    pub fn leaves_out_fenced(&self) -> bool {
        self.tolerated_by.as_ref().is_some_and(|it| !it.rule().tolerates_fence())
    }
}

/// The nodes, divided.
pub(super) struct Domains<'a> {
    pub key: Name,
    of_node: Vec<Option<DomainId>>,
    /// The label's value in each domain, and how many nodes have it.
    pub values: Vec<(&'a str, usize)>,
}

impl<'a> Domains<'a> {
    pub fn of(fleet: &Fleet<'a>, division: &Division) -> Self {
        let (mut ids, mut values, mut of_node) = (HashMap::new(), Vec::new(), Vec::new());
        let rules = division.selected_by.iter().chain(&division.tolerated_by);
        fleet.charge(
            fleet.nodes.len()
                * (8 + division.other_keys.len() + rules.map(|it| it.rule().work()).sum::<usize>()),
        );
        for &node in &fleet.nodes {
            let is_included = division.other_keys.iter().all(|key| node.labels.get(key).is_some())
                && division.selected_by.as_ref().is_none_or(|it| it.rule().selects(node))
                && division.tolerated_by.as_ref().is_none_or(|it| it.rule().tolerates_all(node));
            let value = if is_included { node.labels.get(&division.key) } else { None };
            of_node.push(value.map(|value| {
                let id = *ids.entry(value).or_insert(values.len());
                if id == values.len() {
                    values.push((value, 0));
                }
                values[id].1 += 1;
                id as DomainId
            }));
        }
        Self { key: division.key.clone(), of_node, values }
    }

    pub fn of_node(&self, node: NodeId) -> Option<DomainId> {
        self.of_node[node]
    }

    /// What is left of the domains when these nodes are closed.
    pub fn closure(&self, nodes: &[NodeId]) -> Closure {
        let mut gone = Counts::new();
        for domain in nodes.iter().filter_map(|node| self.of_node(*node)) {
            *gone.entry(domain).or_default() += 1;
        }
        gone.retain(|id, count| self.values[*id as usize].1 == *count);
        let open = || (0..self.values.len() as DomainId).filter(|id| !gone.contains_key(id)).collect();
        Closure { closed: gone.len(), open: (self.values.len() <= FEW_DOMAINS).then(open) }
    }
}

/// Up to this many domains, it pays to rule a pod out by domain before looking at any node.
const FEW_DOMAINS: usize = 32;

/// What a departure does to some domains.
pub(super) struct Closure {
    /// How many have only closed nodes.
    closed: usize,
    /// The others, if they are few.
    pub open: Option<Vec<DomainId>>,
}

/// Some pods, counted by domain as a packing goes on.
pub(super) struct Tally<'a> {
    pub domains: Rc<Domains<'a>>,
    pub closure: Rc<Closure>,
    /// How many domains the departure leaves.
    pub domain_count: usize,
    /// The closed nodes are in no domain.
    pub leaves_out_closed: bool,
    /// Those of the pods that have a node now, whether or not they stay.
    pub members: Members<'a>,
    /// The classes whose pods are counted once they land.
    pub sources: Vec<ClassId>,
    pub counts: Counts,
    /// How many domains have each count above zero.
    levels: BTreeMap<usize, usize>,
}

impl<'a> Tally<'a> {
    pub fn new(
        domains: Rc<Domains<'a>>,
        closure: Rc<Closure>,
        leaves_out_closed: bool,
        members: Members<'a>,
        sources: Vec<ClassId>,
    ) -> Self {
        let domain_count = domains.values.len() - if leaves_out_closed { closure.closed } else { 0 };
        let (counts, levels) = Default::default();
        Self { domains, closure, domain_count, leaves_out_closed, members, sources, counts, levels }
    }

    pub fn start_with(&mut self, counts: Counts) {
        for count in counts.values() {
            *self.levels.entry(*count).or_default() += 1;
        }
        self.counts = counts;
    }

    /// The count in the node's domain, or `None` if it is in none.
    pub fn at(&self, node: NodeId) -> Option<usize> {
        Some(self.counts.get(&self.domains.of_node(node)?).copied().unwrap_or(0))
    }

    /// The count that the spread's skew is measured from.
    pub fn lowest(&self, spread: &Spread) -> usize {
        if self.counts.len() < self.domain_count || self.domain_count < spread.min_domains as usize {
            return 0;
        }
        self.levels.keys().next().copied().unwrap_or(0)
    }

    /// Counts a pod on the node, or with -1 takes one back.
    pub fn add(&mut self, node: NodeId, step: isize) {
        let Some(domain) = self.domains.of_node(node) else { return };
        let count = shift(&mut self.counts, domain, step);
        for (level, step) in [(count.saturating_add_signed(-step), -1), (count, 1)] {
            if level > 0 {
                shift(&mut self.levels, level, step);
            }
        }
    }
}

/// Changes one count, and returns it.
fn shift<K: Ord + Copy>(counts: &mut BTreeMap<K, usize>, key: K, step: isize) -> usize {
    let entry = counts.entry(key).or_default();
    *entry = entry.saturating_add_signed(step);
    let count = *entry;
    if count == 0 {
        counts.remove(&key);
    }
    count
}
