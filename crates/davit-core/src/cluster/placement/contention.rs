//! Finds classes that certainly cannot all be placed, though each could be on its own.
//!
//! It takes a set of nodes and the classes that can go nowhere else, and compares what those need with what is there.

use std::{
    collections::{BTreeSet, HashSet},
    iter::repeat_n,
};

use super::{
    bound::{Bound, Optimist},
    fleet::NodeId,
    room::Stock,
    scene::{Class, ClassId},
};

/// A reason names this many rivals.
const RIVALS_NAMED_MAX: usize = 3;
/// For each resource, this many of the largest requests are tried as the unit that room is counted in.
const UNITS_MAX: usize = 8;
/// Each of a class's ports gives the same answer more often than not.
const PORTS_MAX: usize = 8;

/// After this much work, single classes' nodes are tried no more, and only the nodes of all together are.
const WORK_ENOUGH: usize = 3_000_000;

/// A class, with how many of its pods are not already known to be left out.
pub(super) struct Contender {
    class: ClassId,
    count: usize,
    nodes: NodeSet,
    /// It has a pod whose verdict is open.
    is_open: bool,
}

impl Contender {
    pub fn new(class: ClassId, count: usize, bound: &Bound, is_open: bool) -> Self {
        let mut words = vec![0; bound.nodes.iter().max().map_or(0, |last| last / 64 + 1)];
        for node in &bound.nodes {
            words[node / 64] |= 1 << (node % 64);
        }
        Self { class, count, nodes: NodeSet(words), is_open }
    }
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct NodeSet(Vec<u64>);

impl NodeSet {
    fn is_within(&self, other: &Self) -> bool {
        self.0.len() <= other.0.len() && self.0.iter().zip(&other.0).all(|(own, other)| own & !other == 0)
    }

    fn with(mut self, other: &Self) -> Self {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own |= other);
        self
    }

    fn nodes(&self) -> Vec<NodeId> {
        (0..self.0.len() * 64).filter(|node| self.0[node / 64] >> (node % 64) & 1 == 1).collect()
    }
}

/// Some classes, and the nodes that they are confined to.
struct Contest<'c, 's, 'f, 'a> {
    optimist: &'c Optimist<'s, 'f, 'a>,
    members: Vec<&'c Contender>,
    nodes: Vec<NodeId>,
}

/// For each class of the scene, why it is contended, if it is.
pub(super) fn find(optimist: &Optimist<'_, '_, '_>, contenders: &[Contender]) -> Vec<Option<String>> {
    let fleet = optimist.scene.fleet;
    let mut reasons = vec![None; optimist.scene.classes.len()];
    let mut open: Vec<_> = contenders.iter().filter(|it| it.is_open).collect();
    open.sort_by_cached_key(|it| it.nodes.0.iter().map(|word| word.count_ones()).sum::<u32>());
    let union = |all: &mut dyn Iterator<Item = &Contender>| {
        all.fold(NodeSet::default(), |set, it| set.with(&it.nodes))
    };
    let (of_open, of_all) = (union(&mut open.iter().copied()), union(&mut contenders.iter()));
    let (mut tried, enough) = (HashSet::new(), fleet.work() + WORK_ENOUGH);
    let sets = open.iter().map(|it| (Some(it.class), &it.nodes)).chain([(None, &of_open), (None, &of_all)]);
    for (class, set) in sets {
        if fleet.is_spent()
            || class.is_some_and(|it| reasons[it].is_some() || fleet.work() > enough)
            || !tried.insert(set)
        {
            continue;
        }
        fleet.charge(contenders.len() * (1 + set.0.len() / 16));
        let members: Vec<_> = contenders.iter().filter(|it| it.nodes.is_within(set)).collect();
        if members.len() > 1 {
            Contest { optimist, members, nodes: set.nodes() }.judge(&mut reasons);
        }
    }
    reasons
}

impl<'a> Contest<'_, '_, '_, 'a> {
    fn class(&self, member: &Contender) -> &Class<'a> {
        &self.optimist.scene.classes[member.class]
    }

    fn judge(&self, reasons: &mut [Option<String>]) {
        let scene = self.optimist.scene;
        let open: Vec<_> = self.members.iter().filter(|it| it.is_open).map(|it| self.class(it)).collect();
        let stocks: BTreeSet<_> =
            open.iter().flat_map(|it| it.shape.least.amounts()).map(|(it, _)| it).collect();
        for stock in stocks {
            self.judge_stock(stock, reasons);
        }
        let mut seen = HashSet::new();
        let ports = open.iter().flat_map(|it| it.shape.least.ports.iter().take(PORTS_MAX));
        for port in ports.filter(|port| seen.insert(*port)) {
            let takes = |class: &Class<'_>| class.shape.least.ports.contains(port).into();
            self.compare(takes, self.nodes.len() as i128, &format!("host port {}", port.port), reasons);
        }
        // Pods that share a term of anti-affinity, and all match it, need a domain each.
        let terms = open.iter().flat_map(|it| it.averse.iter().zip(&it.shape.constraints().anti_affinity));
        let mut seen = HashSet::new();
        for (tally, term) in
            terms.filter(|(tally, _)| seen.insert(*tally) && scene.tallies[**tally].sources.len() > 1)
        {
            scene.fleet.charge(2 * self.nodes.len());
            let domains = self.nodes.iter().map(|node| scene.tallies[*tally].domains.of_node(*node));
            let Some(domains) = domains.collect::<Option<BTreeSet<_>>>() else { continue };
            let takes =
                |class: &Class<'_>| (class.averse.contains(tally) && class.counted_in.contains(tally)).into();
            let what = format!("a {} that their anti-affinity allows", term.topology_key);
            self.compare(takes, domains.len() as i128, &what, reasons);
        }
    }

    /// Counts the stock in thousandths, and then in units of the larger requests, of which a node may have room for
    /// fewer than its share of the sum.
    fn judge_stock(&self, stock: &Stock, reasons: &mut [Option<String>]) {
        let amount = |class: &Class<'_>| class.shape.least.amount(stock);
        let requests: BTreeSet<_> =
            self.members.iter().map(|it| amount(self.class(it))).filter(|it| *it > 0).collect();
        let (Some(&smallest), fleet) = (requests.first(), self.optimist.scene.fleet) else { return };
        let left: Vec<_> = self.nodes.iter().map(|node| self.optimist.room(*node).left(stock)).collect();
        for unit in requests.iter().rev().take(UNITS_MAX).copied().chain([smallest, 1]) {
            fleet.charge(left.len());
            let room =
                left.iter().filter(|left| **left >= smallest).map(|left| i128::from(left / unit)).sum();
            self.compare(|class| (amount(class) / unit).into(), room, &stock.name(), reasons);
            // No node takes more of the pods of this size and up than the smallest of them fill it with.
            let takes = |class: &Class<'_>| (amount(class) >= unit).into();
            self.compare(takes, self.places_for_smallest(stock, unit, &left), &stock.name(), reasons);
        }
    }

    /// How many pods the nodes would hold if each had the smallest of those that ask for at least `least`.
    fn places_for_smallest(&self, stock: &Stock, least: i64, left: &[i64]) -> i128 {
        let each = |it: &&Contender| repeat_n(self.class(it).shape.least.amount(stock), it.count);
        let mut sums: Vec<_> = self.members.iter().flat_map(each).filter(|it| *it >= least).collect();
        self.optimist.scene.fleet.charge(2 * (sums.len() + left.len()));
        sums.sort_unstable();
        for end in 1..sums.len() {
            sums[end] = sums[end].saturating_add(sums[end - 1]);
        }
        left.iter().map(|left| sums.partition_point(|sum| sum <= left) as i128).sum()
    }

    /// Marks the members that take some of what they need more of, together, than there is.
    fn compare(
        &self,
        takes: impl Fn(&Class<'a>) -> i128,
        room: i128,
        what: &str,
        reasons: &mut [Option<String>],
    ) {
        self.optimist.scene.fleet.charge(self.members.len());
        let rivals: Vec<_> = self.members.iter().filter(|it| takes(self.class(it)) > 0).collect();
        if rivals.len() < 2
            || rivals.iter().map(|it| takes(self.class(it)) * it.count as i128).sum::<i128>() <= room
        {
            return;
        }
        // No packing preempts, so one that was placed in all of them may yet lose its place to a higher priority.
        let open = rivals.iter().filter(|it| it.is_open).map(|it| &self.class(it).shape);
        let highest = open.filter(|it| !it.constraints().never_preempts).map(|it| it.priority).max();
        for member in rivals.iter().filter(|it| it.is_open || Some(self.class(it).shape.priority) < highest) {
            reasons[member.class].get_or_insert_with(|| {
                let others = rivals.iter().filter(|it| it.class != member.class).take(RIVALS_NAMED_MAX);
                let names: Vec<_> = others.map(|it| self.class(it).pod.meta.key.to_string()).collect();
                let more = match rivals.len() - 1 - names.len() {
                    0 => String::new(),
                    count => format!(" and {count} more"),
                };
                format!(
                    "It competes with {}{more} for {what}, and there is not room for them all.",
                    names.join(", ")
                )
            });
        }
    }
}
