//! The nodes by number, and what has been added up about them. It holds nothing that a departure changes.

use std::{
    cell::{Cell, OnceCell, RefCell},
    collections::HashMap,
    rc::Rc,
};

use super::{
    residents::Residents,
    room::{Needs, Room},
    topology::{Division, Domains},
    volumes::{Attached, CLAIM_WORK},
};
use crate::{
    cluster::{ClusterView, Node, Pod},
    kernel::Held,
};

/// One question gets this much work, which is some seconds. What is not settled by then is Unknown. It is meant to
/// be enough for a zone of a full cluster of 5,000 nodes.
pub(super) const WORK_MAX: usize = 200_000_000;
/// A pod is seldom in the processor's cache, so a look at one costs as much as this many looks at a node's room.
pub(super) const POD_WORK: usize = 16;
/// Searching by name costs about as much for this many nodes as a map of all names does for one.
const SEARCHES_BEFORE_MAP: usize = 200;

/// A node's position in the fleet.
pub(super) type NodeId = usize;

/// Whether the pod takes room, or will once it has a node.
pub(super) fn counts(pod: &Pod) -> bool {
    pod.is_active() && !pod.is_placeholder()
}

pub(super) struct Fleet<'a> {
    pub view: &'a ClusterView,
    /// In the order of their names.
    pub nodes: Vec<&'a Node>,
    pub residents: Residents<'a>,
    ids: OnceCell<HashMap<&'a str, NodeId>>,
    searches: Cell<usize>,
    rooms: Vec<OnceCell<Rc<Room<'a>>>>,
    /// The room that a node would have without its pods below some priority.
    preempted_rooms: RefCell<HashMap<(NodeId, i32), Rc<Room<'a>>>>,
    domains: RefCell<HashMap<Division, Rc<Domains<'a>>>>,
    work: Cell<usize>,
    work_max: Cell<usize>,
}

impl<'a> Fleet<'a> {
    pub fn new(view: &'a ClusterView) -> Self {
        let nodes: Vec<_> = view.nodes().iter().collect();
        Self {
            view,
            residents: Residents::default(),
            ids: OnceCell::new(),
            searches: Cell::new(0),
            rooms: vec![OnceCell::new(); nodes.len()],
            preempted_rooms: RefCell::default(),
            domains: RefCell::default(),
            work: Cell::new(nodes.len()),
            work_max: Cell::new(0),
            nodes,
        }
    }

    pub fn work(&self) -> usize {
        self.work.get()
    }

    pub fn charge(&self, work: usize) {
        self.work.set(self.work().saturating_add(work));
    }

    pub fn begin_question(&self) {
        self.work_max.set(self.work().saturating_add(WORK_MAX));
    }

    /// Whether the question has had all the work that it gets.
    pub fn is_spent(&self) -> bool {
        self.work() > self.work_max.get()
    }

    pub fn id_of(&self, name: &str) -> Option<NodeId> {
        self.charge(2);
        if self.searches.replace(self.searches.get() + 1) < SEARCHES_BEFORE_MAP {
            return self.nodes.binary_search_by(|node| (*node.meta.key.name).cmp(name)).ok();
        }
        let map = || self.nodes.iter().enumerate().map(|(id, node)| (&*node.meta.key.name, id)).collect();
        self.ids.get_or_init(map).get(name).copied()
    }

    pub fn node_of(&self, pod: &Pod) -> Option<NodeId> {
        self.id_of(pod.node.as_ref()?)
    }

    /// What the node has left while all of its pods stay.
    pub fn room(&self, node: NodeId) -> &Rc<Room<'a>> {
        self.rooms[node].get_or_init(|| {
            let load = self.view.loads.of(&self.nodes[node].name());
            let unusual = load.iter().flat_map(|load| &load.unusual).map(Held::get);
            let mut room = self.room_beside(node, unusual, |room, pod| room.take_rest(&Needs::held_by(pod)));
            if let Some(load) = load {
                room.take_load(load);
            }
            Rc::new(room)
        })
    }

    /// What the node would have left if a pod of this priority preempted all that it may.
    pub fn room_preempted(&self, node: NodeId, priority: i32) -> Rc<Room<'a>> {
        let room = || Rc::new(self.room_without(node, |pod| pod.sizing.priority < priority));
        self.preempted_rooms.borrow_mut().entry((node, priority)).or_insert_with(room).clone()
    }

    pub fn room_without(&self, node: NodeId, is_gone: impl Fn(&Pod) -> bool) -> Room<'a> {
        let staying = self.view.pods_on(&self.nodes[node].name()).filter(|pod| counts(pod) && !is_gone(pod));
        self.room_beside(node, staying, |room, pod| {
            room.take(&Needs::held_by(pod));
            room.lowest_priority = room.lowest_priority.min(pod.sizing.priority);
        })
    }

    /// The node's room once these pods have their volumes, and what `take` takes for each.
    fn room_beside(
        &self,
        node: NodeId,
        pods: impl Iterator<Item = &'a Pod>,
        take: fn(&mut Room<'a>, &Pod),
    ) -> Room<'a> {
        let node = self.nodes[node];
        let limits = self.view.csi_nodes.get(&node.meta.key).map_or(&[][..], |it| &it.limits);
        let (mut room, mut mounting) = (Room::empty(node, limits), Vec::new());
        self.charge(4 * POD_WORK);
        for pod in pods {
            self.charge(POD_WORK + pod.sizing.containers.len());
            take(&mut room, pod);
            let claims = pod.template.claims.len() + pod.template.own_claims.len();
            if claims > 0 && !limits.is_empty() {
                self.charge(claims * CLAIM_WORK);
                mounting.push(pod);
            }
        }
        room.attached = (!mounting.is_empty()).then(|| Attached::new(self.view, mounting).into());
        room
    }

    pub fn domains(&self, division: &Division) -> Rc<Domains<'a>> {
        let mut all = self.domains.borrow_mut();
        all.entry(division.clone()).or_insert_with(|| Rc::new(Domains::of(self, division))).clone()
    }
}
