//! One departure, laid out: the pods that need a node in classes, and the nodes as they are once the old pods have gone.

use std::{
    cell::Cell,
    collections::{BTreeSet, HashMap},
    rc::Rc,
};

use super::{
    Departure, Move,
    fleet::{Fleet, NodeId, POD_WORK},
    room::Room,
    shape::{Doubt, Newcomer, Shape, Shapes, Waiting, selects_by_identity},
    topology::{Counts, Tally},
};
use crate::{
    cluster::Pod,
    kernel::{Key, Labels, Name},
};

/// A class's position in its scene.
pub(super) type ClassId = usize;
/// A tally's position in its scene.
pub(super) type TallyId = usize;

/// New pods that are interchangeable.
pub(super) struct Class<'a> {
    pub shape: Rc<Shape>,
    /// One of the pods, and the labels that its replacement has.
    pub pod: &'a Pod,
    pub labels: Labels,
    pub count: usize,
    /// The first class that asks the same of a node's labels, taints and room. What is found for one holds for both.
    pub twin: ClassId,
    /// The positions of the moves that get a verdict. The other pods only compete.
    pub judged: Vec<usize>,
    pub doubt: Option<Doubt>,
    /// A tally for each of its terms of affinity, of anti-affinity and of spread.
    pub attracted: Vec<TallyId>,
    pub averse: Vec<TallyId>,
    pub spread: Vec<TallyId>,
    /// The tallies of the pods whose anti-affinity is about it.
    pub repelled: Vec<TallyId>,
    /// The tallies that count its pods.
    pub counted_in: Vec<TallyId>,
}

/// What the departure does to a node.
#[derive(Clone, Copy, Default)]
struct Fate {
    is_closed: bool,
    is_left: bool,
}

pub(super) struct Scene<'f, 'a> {
    pub fleet: &'f Fleet<'a>,
    pub classes: Vec<Class<'a>>,
    pub tallies: Vec<Tally<'a>>,
    pub closed: Vec<NodeId>,
    pub are_lost: bool,
    /// The nodes that are not closed. Those that a pod leaves come first, since most resized pods fit where they are.
    pub open: Vec<NodeId>,
    fates: Vec<Fate>,
    /// The pods that give up their room, each with the class of its replacement.
    leavers: HashMap<&'a Key, ClassId>,
    /// The room of each node where it differs from the fleet's.
    rooms: Vec<Option<Box<Room<'a>>>>,
    /// By twin, that no node has room at this point of the packing.
    is_full: Vec<Cell<bool>>,
    /// The pods that the current packing has placed, in order.
    landed: Vec<(ClassId, NodeId)>,
}

/// Some pods that need a node.
struct Entry<'a> {
    newcomer: Newcomer,
    pod: &'a Pod,
    count: usize,
    leaves: bool,
    position: Option<usize>,
}

impl<'f, 'a> Scene<'f, 'a> {
    /// Lays the departure out, with those of its moves whose replacements would be made.
    pub fn new<'m>(
        fleet: &'f Fleet<'a>,
        shapes: &mut Shapes<'a>,
        departure: &Departure<'a>,
        moves: impl Iterator<Item = (usize, &'m Move<'a>)>,
    ) -> Self
    where
        'a: 'm,
    {
        let mut entry = |moved: &Move<'a>, position| {
            let newcomer = shapes.of(fleet, moved);
            Entry { newcomer, pod: moved.pod, count: 1, leaves: !moved.is_surged, position }
        };
        let mut entries: Vec<_> = moves.map(|(position, moved)| entry(moved, Some(position))).collect();
        let judged: BTreeSet<_> = if departure.others.is_empty() {
            BTreeSet::new()
        } else {
            entries.iter().map(|it| &it.pod.meta.key).collect()
        };
        let others = departure
            .others
            .iter()
            .filter(|it| !it.pod.is_placeholder() && !judged.contains(&it.pod.meta.key));
        entries.extend(others.map(|moved| entry(moved, None)));

        let mut scene = Self::empty(fleet, departure, &entries);
        // A moved pod that has no node is among those that wait, and must not compete with itself.
        let unbound: BTreeSet<_> =
            entries.iter().filter(|it| it.pod.node.is_none()).map(|it| &it.pod.meta.key).collect();
        let frees_room = scene.open.first().is_some_and(|node| scene.fates[*node].is_left);
        let waiting = shapes.waiting(fleet);
        for group in waiting.iter().filter(|group| frees_room || !group.is_known_stuck()) {
            let count = group.pods.iter().filter(|pod| !unbound.contains(&pod.meta.key)).count();
            if count > 0 {
                let Waiting { newcomer, pods, .. } = group;
                entries.push(Entry {
                    newcomer: newcomer.clone(),
                    pod: pods[0],
                    count,
                    leaves: false,
                    position: None,
                });
            }
        }
        scene.group(entries);
        for node in scene.open.iter().copied().take_while(|node| scene.fates[*node].is_left) {
            scene.rooms[node] =
                Some(fleet.room_without(node, |pod| scene.leavers.contains_key(&pod.meta.key)).into());
        }
        scene.is_full = vec![Cell::new(false); scene.classes.len()];
        scene.relate();
        scene
    }

    fn empty(fleet: &'f Fleet<'a>, departure: &Departure<'a>, entries: &[Entry<'a>]) -> Self {
        let count = fleet.nodes.len();
        fleet.charge(count / 4);
        let closed: Vec<_> = departure.closed.iter().filter_map(|name| fleet.id_of(name)).collect();
        let mut fates = vec![Fate::default(); count];
        for node in &closed {
            fates[*node].is_closed = true;
        }
        for node in entries.iter().filter(|it| it.leaves).filter_map(|it| fleet.node_of(it.pod)) {
            fates[node].is_left = true;
        }
        let open = |is_left| {
            let fates = &fates;
            (0..count).filter(move |node| !fates[*node].is_closed && fates[*node].is_left == is_left)
        };
        Self {
            fleet,
            classes: Vec::new(),
            tallies: Vec::new(),
            closed,
            are_lost: departure.are_lost,
            open: open(true).chain(open(false)).collect(),
            fates,
            leavers: HashMap::new(),
            rooms: vec![None; count],
            is_full: Vec::new(),
            landed: Vec::new(),
        }
    }

    fn group(&mut self, entries: Vec<Entry<'a>>) {
        let namespaces = entries.iter().map(|it| it.newcomer.shape.namespace.clone());
        let namespaces: BTreeSet<_> = namespaces.chain([Name::default()]).collect();
        let tells_apart =
            entries.iter().any(|it| it.newcomer.shape.constraints().terms().any(selects_by_identity))
                || namespaces
                    .iter()
                    .any(|it| self.fleet.repellers(it).iter().any(|(term, _)| selects_by_identity(term)));
        let (mut ids, mut twins) = (HashMap::new(), HashMap::new());
        for Entry { newcomer: Newcomer { shape, labels }, pod, count, leaves, position } in entries {
            self.fleet.charge(POD_WORK);
            let id = *ids
                .entry((Rc::as_ptr(&shape), tells_apart.then(|| labels.clone())))
                .or_insert(self.classes.len());
            if id == self.classes.len() {
                let (attracted, averse, spread, repelled, counted_in, judged) = Default::default();
                let doubt = shape.doubt.clone();
                let asks = (
                    shape.nodes.clone(),
                    shape.volumes.clone(),
                    shape.needs.clone(),
                    shape.least.clone(),
                    shape.is_claim_taken,
                );
                let twin = *twins.entry(asks).or_insert(id);
                self.classes.push(Class {
                    shape,
                    pod,
                    labels,
                    count: 0,
                    twin,
                    judged,
                    doubt,
                    attracted,
                    averse,
                    spread,
                    repelled,
                    counted_in,
                });
            }
            self.classes[id].count += count;
            self.classes[id].judged.extend(position);
            if leaves {
                self.leavers.insert(&pod.meta.key, id);
            }
        }
    }

    pub fn is_closed(&self, node: NodeId) -> bool {
        self.fates[node].is_closed
    }

    /// Whether a pod gives up its room on the node.
    pub fn is_left(&self, node: NodeId) -> bool {
        self.fates[node].is_left
    }

    /// The class of the pod's replacement, if the pod leaves before that starts.
    pub fn leaves_for(&self, node: NodeId, pod: &Pod) -> Option<ClassId> {
        if self.is_left(node) { self.leavers.get(&pod.meta.key).copied() } else { None }
    }

    /// Whether a pod that is on this node is still there at the end.
    pub fn stays(&self, node: NodeId, pod: &Pod) -> bool {
        pod.is_active() && self.leaves_for(node, pod).is_none()
    }

    /// Counts by domain those of the tally's members that are meant, less any on nodes that are in no domain.
    pub fn count(&self, tally: &Tally<'a>, is_meant: impl Fn(NodeId, &Pod) -> bool) -> Counts {
        self.fleet.charge(3 * tally.members.len());
        let mut counts = Counts::new();
        for (node, pod) in tally.members.iter().copied() {
            if let Some(domain) = tally.domains.of_node(node)
                && !(tally.leaves_out_closed && self.is_closed(node))
                && is_meant(node, pod)
            {
                *counts.entry(domain).or_default() += 1;
            }
        }
        counts
    }

    /// What the node has left at this point of the packing.
    pub fn room(&self, node: NodeId) -> &Room<'a> {
        self.rooms[node].as_deref().unwrap_or_else(|| self.fleet.room(node))
    }

    fn has_room(&self, shape: &Shape, node: NodeId) -> bool {
        self.fleet.charge(1);
        shape.allows(self.fleet, node) && self.room(node).fits(&shape.needs) && !shape.is_claim_taken
    }

    /// Whether the scheduler would let a pod of the class onto this open node now.
    pub fn admits(&self, class: ClassId, node: NodeId) -> bool {
        self.has_room(&self.classes[class].shape, node) && self.refusal_by_pods(class, node).is_none()
    }

    /// The position of the first open node that admits a pod of the class, going round from `start`.
    pub fn search(&self, id: ClassId, start: usize) -> Option<usize> {
        let class = &self.classes[id];
        if self.is_full[class.twin].get() || self.is_too_skewed(id) {
            return None;
        }
        let mut is_full = true;
        for position in (start..self.open.len()).chain(0..start) {
            if self.has_room(&class.shape, self.open[position]) {
                if self.refusal_by_pods(id, self.open[position]).is_none() {
                    return Some(position);
                }
                is_full = false;
            }
        }
        self.is_full[class.twin].set(is_full);
        None
    }

    pub fn land(&mut self, class: ClassId, node: NodeId) {
        let Class { shape, counted_in, .. } = &self.classes[class];
        self.fleet.charge(2 + 8 * counted_in.len());
        self.rooms[node]
            .get_or_insert_with(|| Box::new(Room::clone(self.fleet.room(node))))
            .take(&shape.needs);
        for tally in counted_in {
            self.tallies[*tally].add(node, 1);
        }
        self.landed.push((class, node));
    }

    /// Takes back every pod that has landed.
    pub fn clear(&mut self) {
        if !self.landed.is_empty() {
            self.is_full.fill(Cell::new(false));
        }
        while let Some((class, node)) = self.landed.pop() {
            let Class { shape, counted_in, .. } = &self.classes[class];
            if let Some(room) = &mut self.rooms[node] {
                room.give_back(&shape.needs);
            }
            for tally in counted_in {
                self.tallies[*tally].add(node, -1);
            }
        }
    }
}
