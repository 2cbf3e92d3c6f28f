//! The most pods of a class that could be placed, if every choice and every order went their way.
//!
//! No rival takes any room here. A pod that leaves is gone where it is in the way, and still there where it would help,
//! as it does when it satisfies an affinity or keeps the emptiest domain of a spread from being emptier.

use std::{
    cell::RefCell,
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
    rc::Rc,
};

use super::{
    fleet::NodeId,
    room::Room,
    scene::{ClassId, Scene, TallyId},
    shape::Doubt,
    topology::{Counts, DomainId, Tally},
};
use crate::cluster::Spread;

/// How many pods of a class each node could take. A node that could take none is left out.
type Places = Vec<(NodeId, usize)>;

/// The room of this many kinds of pod is kept at a time, which is some 20 MB at 5,000 nodes.
const KEPT_MAX: usize = 256;

pub(super) struct Bound {
    pub most: usize,
    /// The nodes that a pod of the class could ever get.
    pub nodes: Vec<NodeId>,
}

/// Sees a scene at its best.
pub(super) struct Optimist<'s, 'f, 'a> {
    pub scene: &'s Scene<'f, 'a>,
    /// For each node on which a pod may preempt: the priority below which its pods may go, and its room without them.
    preemptions: Vec<Option<(i32, Rc<Room<'a>>)>>,
    /// By twin, the room on each node.
    places: RefCell<HashMap<ClassId, Places>>,
}

/// What could ever be in one domain of a spread.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Potential {
    /// Pods that are not of the class.
    others: usize,
    /// The old pods that the class replaces.
    old: usize,
    /// The room for its new ones.
    new: usize,
}

impl<'s, 'f, 'a> Optimist<'s, 'f, 'a> {
    /// `short` are the classes that may find no free room, and so may preempt. What one of them frees, any may use.
    pub fn new(scene: &'s Scene<'f, 'a>, short: impl Iterator<Item = ClassId>) -> Self {
        let fleet = scene.fleet;
        let mut shapes: Vec<_> = short.map(|it| &scene.classes[it].shape).collect();
        shapes.retain(|shape| !shape.constraints().never_preempts);
        shapes.sort_by_key(|shape| Reverse(shape.priority));
        let mut preemptions = vec![None; fleet.nodes.len()];
        for &node in &scene.open {
            let mut last: Option<(i32, Rc<Room<'a>>)> = None;
            for shape in shapes.iter().take_while(|shape| shape.priority > fleet.room(node).lowest_priority) {
                fleet.charge(1);
                if !shape.allows(fleet, node) || fleet.is_spent() {
                    continue;
                }
                let priority = shape.priority;
                let room = match last.take() {
                    Some((known, room)) if known == priority => room,
                    _ if scene.is_left(node) => fleet
                        .room_without(node, |pod| pod.sizing.priority < priority || !scene.stays(node, pod))
                        .into(),
                    _ => fleet.room_preempted(node, priority),
                };
                if room.fits(&shape.least) {
                    preemptions[node] = Some((priority, room));
                    break;
                }
                last = Some((priority, room));
            }
        }
        Self { scene, preemptions, places: RefCell::default() }
    }

    pub fn may_preempt(&self) -> bool {
        self.preemptions.iter().any(Option::is_some)
    }

    pub fn room(&self, node: NodeId) -> &Room<'a> {
        self.preemptions[node].as_ref().map_or_else(|| self.scene.room(node), |(_, room)| room)
    }

    /// The tally's members that are certain to be there throughout.
    fn certain(&self, tally: &Tally<'a>) -> Counts {
        self.scene.count(tally, |node, pod| {
            self.scene.stays(node, pod)
                && self.preemptions[node].as_ref().is_none_or(|(floor, _)| pod.sizing.priority >= *floor)
        })
    }

    /// The room for the class by each node's own labels, taints and resources.
    fn places(&self, id: ClassId) -> Places {
        let (scene, class) = (self.scene, &self.scene.classes[id]);
        if class.doubt.as_ref().is_some_and(Doubt::hides_nodes) {
            scene.fleet.charge(scene.open.len());
            return scene.open.iter().map(|node| (*node, class.count)).collect();
        }
        let mut kept = self.places.borrow_mut();
        if kept.len() >= KEPT_MAX && !kept.contains_key(&class.twin) {
            kept.clear();
        }
        let places = kept.entry(class.twin).or_insert_with(|| {
            scene.fleet.charge(2 * scene.open.len());
            let allowed = scene.open.iter().copied().filter(|node| class.shape.allows(scene.fleet, *node));
            let places = allowed.map(|node| (node, self.room(node).places_for(&class.shape.least)));
            places.filter(|(_, count)| *count > 0).collect()
        });
        scene.fleet.charge(places.len() / 4);
        places.iter().map(|(node, count)| (*node, class.count.min(*count))).collect()
    }

    /// The most pods that the class's spreads over few domains allow, were there room on every node. It looks at no
    /// node, and settles most of what the loss of a zone leaves short.
    pub fn bound_by_skew(&self, id: ClassId) -> usize {
        let class = &self.scene.classes[id];
        if class.doubt.as_ref().is_some_and(Doubt::hides_room) {
            return class.count;
        }
        let limits =
            class.spread.iter().zip(&class.shape.constraints().spread).filter_map(|(tally, spread)| {
                let tally = &self.scene.tallies[*tally];
                let room = tally.closure.open.as_ref()?.iter().map(|domain| (*domain, class.count)).collect();
                Some(self.limit_by_skew(id, tally, spread, &room).0)
            });
        let most = limits.fold(class.count, usize::min);
        if self.scene.fleet.is_spent() { class.count } else { most }
    }

    /// The class's bound, unless the work has run out. One that was cut short may have missed a way in.
    pub fn bound(&self, id: ClassId) -> Option<Bound> {
        if self.scene.fleet.is_spent() {
            return None;
        }
        let bound = self.work_out(id);
        (!self.scene.fleet.is_spent()).then_some(bound)
    }

    fn work_out(&self, id: ClassId) -> Bound {
        let (scene, class) = (self.scene, &self.scene.classes[id]);
        if let Some(doubt) = class.doubt.as_ref().filter(|doubt| doubt.hides_room()) {
            let is_allowed = |node: &NodeId| class.shape.nodes.allows(scene.fleet, *node);
            let has_node = doubt.hides_nodes() || scene.open.iter().any(is_allowed);
            return Bound { most: if has_node { class.count } else { 0 }, nodes: Vec::new() };
        }
        let mut places = if class.shape.is_claim_taken { Places::new() } else { self.places(id) };
        let tallies = |ids: &'s [TallyId]| ids.iter().map(|id| &scene.tallies[*id]);
        for tally in tallies(&class.attracted).chain(tallies(&class.spread)) {
            places.retain(|(node, _)| tally.domains.of_node(*node).is_some());
        }
        for tally in tallies(&class.averse).chain(tallies(&class.repelled)) {
            let occupied = self.certain(tally);
            if occupied.is_empty() {
                continue;
            }
            scene.fleet.charge(places.len());
            places.retain(|(node, _)| {
                tally.domains.of_node(*node).is_none_or(|it| !occupied.contains_key(&it))
            });
        }
        let apart: Vec<_> = tallies(&class.averse).filter(|tally| tally.sources.contains(&id)).collect();
        for (node, count) in &mut places {
            if apart.iter().any(|tally| tally.domains.of_node(*node).is_some()) {
                *count = 1;
            }
        }
        let mut most = class.count.min(self.limit_by_affinity(id, &mut places));
        // One constraint can close a domain that another was counting on, so each is asked again after the others.
        for _ in 0..class.spread.len().min(2) {
            for (tally, spread) in tallies(&class.spread).zip(&class.shape.constraints().spread) {
                most = most.min(self.limit_by_spread(id, tally, spread, &mut places));
            }
        }
        for tally in apart {
            let unlabelled = places.iter().filter(|(node, _)| tally.domains.of_node(*node).is_none());
            most = most.min(
                self.by_domain(tally, &places).len() + unlabelled.map(|(_, count)| count).sum::<usize>(),
            );
        }
        most = most.min(places.iter().map(|(_, count)| count).sum());
        Bound { most, nodes: places.into_iter().map(|(node, _)| node).collect() }
    }

    fn by_domain(&self, tally: &Tally<'a>, places: &Places) -> Counts {
        self.scene.fleet.charge(2 * places.len());
        let mut sums = vec![0; tally.domains.values.len()];
        for (node, count) in places {
            if let Some(domain) = tally.domains.of_node(*node) {
                sums[domain as usize] += count;
            }
        }
        (0..).zip(sums).filter(|(_, sum)| *sum > 0).collect()
    }

    /// How many pods of other classes could land in each domain of the tally.
    fn arrivals(&self, id: ClassId, tally: &Tally<'a>) -> Counts {
        let mut sums = Counts::new();
        for source in tally.sources.iter().filter(|it| **it != id && !self.scene.fleet.is_spent()) {
            for (domain, count) in self.by_domain(tally, &self.places(*source)) {
                *sums.entry(domain).or_default() += count.min(self.scene.classes[*source].count);
            }
        }
        sums
    }

    /// Drops the nodes on which the class's affinity can never hold, and returns the most pods that it allows.
    fn limit_by_affinity(&self, id: ClassId, places: &mut Places) -> usize {
        let tallies: Vec<_> =
            self.scene.classes[id].attracted.iter().map(|it| &self.scene.tallies[*it]).collect();
        let Some(first) = tallies.first() else { return usize::MAX };
        let (mut joined, mut has_arrivals) = (places.clone(), false);
        for tally in &tallies {
            let (present, arrivals) = (self.scene.count(tally, |_, _| true), self.arrivals(id, tally));
            let has_company =
                |domain: DomainId| present.contains_key(&domain) || arrivals.contains_key(&domain);
            joined.retain(|(node, _)| tally.domains.of_node(*node).is_some_and(has_company));
            has_arrivals |= !arrivals.is_empty();
        }
        if !first.sources.contains(&id) || tallies.iter().any(|tally| !self.certain(tally).is_empty()) {
            *places = joined;
            return usize::MAX;
        }
        // The first pod may go anywhere, and the rest must then follow it.
        let alone = self.by_domain(first, places).into_values().max().unwrap_or(0);
        if has_arrivals { usize::MAX } else { alone.max(joined.iter().map(|(_, count)| count).sum()) }
    }

    /// Drops the nodes that the spread can never allow, and returns the most pods that it allows.
    fn limit_by_spread(&self, id: ClassId, tally: &Tally<'a>, spread: &Spread, places: &mut Places) -> usize {
        let (most, domains) = self.limit_by_skew(id, tally, spread, &self.by_domain(tally, places));
        places.retain(|(node, _)| tally.domains.of_node(*node).is_some_and(|it| domains.contains(&it)));
        most
    }

    /// The most pods that the spread allows with this room in each domain, and the domains that it may allow.
    fn limit_by_skew(
        &self,
        id: ClassId,
        tally: &Tally<'a>,
        spread: &Spread,
        room: &Counts,
    ) -> (usize, BTreeSet<DomainId>) {
        let certain = self.certain(tally);
        let is_counted = tally.sources.contains(&id);
        let allowed = |domain: &DomainId, lowest: usize| {
            let (ceiling, count) =
                (lowest + spread.max_skew as usize, certain.get(domain).copied().unwrap_or(0));
            match ceiling.checked_sub(count) {
                Some(spare) if is_counted => spare.min(room[domain]),
                Some(_) => room[domain],
                None => 0,
            }
        };
        let lowest = self.lowest_counts(id, tally, spread, room);
        let (mut most, mut last) = (usize::MAX, None);
        for (earlier, level) in lowest.iter().enumerate() {
            if last.replace(level) != Some(level) {
                self.scene.fleet.charge(2 * room.len());
                most = most.min(earlier + room.keys().map(|domain| allowed(domain, *level)).sum::<usize>());
            }
        }
        let highest = lowest.first().copied().unwrap_or(0);
        (most, room.keys().copied().filter(|domain| allowed(domain, highest) > 0).collect())
    }

    /// For each number of the class's pods that have landed: the most that the emptiest domain can hold from then on.
    /// A replacement exists only once its old pod has begun to stop, and the spread no longer counts that one.
    fn lowest_counts(&self, id: ClassId, tally: &Tally<'a>, spread: &Spread, room: &Counts) -> Vec<usize> {
        let (scene, count) = (self.scene, self.scene.classes[id].count);
        let is_own = |node, pod: &_| scene.leaves_for(node, pod) == Some(id);
        let mut domains = BTreeMap::<DomainId, Potential>::new();
        let others = scene.count(tally, |node, pod| pod.is_active() && !is_own(node, pod));
        for (domain, pods) in others.into_iter().chain(self.arrivals(id, tally)) {
            domains.entry(domain).or_default().others += pods;
        }
        for (domain, pods) in scene.count(tally, |node, pod| pod.is_active() && is_own(node, pod)) {
            domains.entry(domain).or_default().old = pods;
        }
        if tally.sources.contains(&id) {
            for (domain, pods) in room {
                domains.entry(*domain).or_default().new = count.min(*pods);
            }
        }
        if domains.len() < tally.domain_count || tally.domain_count < spread.min_domains as usize {
            return vec![0];
        }
        let kinds: BTreeSet<_> = domains.into_values().collect();
        scene.fleet.charge(count * kinds.len());
        let mut lowest = vec![0; count + 1];
        for landed in (0..count).rev() {
            let holds = |it: &Potential| it.others + it.old.min(count - landed - 1) + it.new.min(landed);
            lowest[landed] = lowest[landed + 1].max(kinds.iter().map(holds).min().unwrap_or(0));
        }
        lowest.truncate(count);
        lowest
    }
}
