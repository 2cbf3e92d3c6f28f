//! Plays the scheduler several times, with the pods in different orders and with different tastes in nodes.

use super::{
    fleet::NodeId,
    scene::{ClassId, Scene},
    score::Replicas,
};

/// A small departure is packed this often, so that a pod which is left out one time in ten is nearly always seen to be.
const PACKINGS_MAX: usize = 48;
/// A large one is packed once with each taste, and again only while that has taken less than this much work.
const WORK_ENOUGH: usize = 60_000;
/// A pod that only harsh packings leave out still fits if it is placed in all but one in this many likely ones. A
/// verdict of Fits may be wrong one time in a hundred, and most pods that get it are never left out at all.
const MISSES_ONE_IN: usize = 16;
/// Up to this many pods all begin their search at the same node, where they get in each other's way. More go round the
/// nodes, as the scheduler's search does.
const CROWD_MAX: usize = 256;
/// How many nodes that admit it a pod chooses from, in a crowd and otherwise.
const CHOICES_IN_CROWD: usize = 32;
const CHOICES: usize = 3;
/// Once a pod has one node, it looks at no more than this many others for each further choice.
const LOOKS_PER_CHOICE: usize = 4;
/// The range of the luck that stands for the scores that davit does not work out, such as preferred affinity.
const UNREAD_SCORES: f64 = 1.0;

/// Which node a packing prefers.
#[derive(Clone, Copy)]
enum Taste {
    Emptiest,
    Any,
    Fullest,
    /// The one with the best score, give or take [`UNREAD_SCORES`].
    Likely,
}

/// The tastes of the harsh packings.
const TASTES: [Taste; 3] = [Taste::Emptiest, Taste::Any, Taste::Fullest];

/// The fewest and the most pods of a class that a packing has placed.
#[derive(Clone, Copy)]
pub(super) struct Placed {
    pub fewest: usize,
    pub most: usize,
    /// How many the scheduler can be expected to place, in all but rare cases.
    pub expected: usize,
}

/// Numbers that look random, and are the same for each question, since a plan is a pure function.
struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound
    }
}

struct Packer<'s, 'f, 'a> {
    scene: &'s mut Scene<'f, 'a>,
    dice: Dice,
    taste: Taste,
    is_crowd: bool,
    /// The position among the open nodes at which the next search begins.
    start: usize,
    /// By class, where its replicas are at this point of a likely packing.
    replicas: Vec<Option<Replicas<'a>>>,
}

impl Scene<'_, '_> {
    /// Whether the class is placed whatever happens, as more nodes admit it than there are pods to take them.
    pub fn is_sure(&self, id: ClassId) -> bool {
        let class = &self.classes[id];
        let mut tallies =
            [&class.attracted, &class.averse, &class.spread, &class.repelled].into_iter().flatten();
        if tallies.any(|tally| !self.tallies[*tally].sources.is_empty()) {
            return false;
        }
        let mut lacking: usize = self.classes.iter().map(|it| it.count).sum();
        let is_alone = self.classes.len() == 1;
        (is_alone || lacking <= self.open.len())
            && self.open.iter().filter(|node| self.admits(id, **node)).any(|node| {
                let places = if is_alone { self.room(*node).places_for(&class.shape.needs) } else { 1 };
                lacking = lacking.saturating_sub(places);
                lacking == 0
            })
    }

    /// How each class fares. It is `None` if the work ran out.
    pub fn pack(&mut self) -> Option<Vec<Placed>> {
        let (fleet, ids) = (self.fleet, 0..self.classes.len());
        let mut first_nodes = Vec::new();
        for class in ids.clone() {
            first_nodes.push(self.search(class, 0));
            if fleet.is_spent() {
                return None;
            }
        }
        let has_hope = |class: &ClassId| first_nodes[*class].is_some() || self.awaits_others(*class);
        let hopeful: Vec<_> = ids.filter(has_hope).collect();
        let mut pods: Vec<_> =
            hopeful.iter().flat_map(|it| std::iter::repeat_n(*it, self.classes[*it].count)).collect();
        // Each class that gets a verdict takes its turn to come last, the scarcest first.
        let mut victims: Vec<_> =
            hopeful.into_iter().filter(|it| !self.classes[*it].judged.is_empty()).collect();
        victims.sort_by_key(|it| std::cmp::Reverse(first_nodes[*it]));

        let mut all: Vec<_> =
            self.classes.iter().map(|it| Placed { fewest: it.count, most: 0, expected: 0 }).collect();
        let is_crowd = pods.len() <= CROWD_MAX;
        let mut packer = Packer {
            scene: self,
            dice: Dice(1),
            taste: Taste::Emptiest,
            is_crowd,
            start: 0,
            replicas: Vec::new(),
        };
        let began = fleet.work();
        for round in 0..PACKINGS_MAX {
            if round >= TASTES.len() && fleet.work() - began > WORK_ENOUGH {
                break;
            }
            packer.shuffle(&mut pods);
            let victim = victims.get(round / TASTES.len() % victims.len().max(1)).copied();
            pods.sort_by_key(|class| Some(*class) == victim);
            packer.taste = TASTES[round % TASTES.len()];
            packer.start = victim.and_then(|it| first_nodes[it]).unwrap_or(0);
            for (so_far, count) in all.iter_mut().zip(packer.pack_once(&pods)?) {
                (so_far.fewest, so_far.most) = (so_far.fewest.min(count), so_far.most.max(count));
                so_far.expected = so_far.fewest;
            }
        }
        if is_crowd && victims.iter().any(|it| all[*it].fewest < all[*it].most) {
            packer.raise_expected(&mut pods, &mut all)?;
        }
        Some(all)
    }

    /// Whether the landing of another class can open a node to this one.
    fn awaits_others(&self, id: ClassId) -> bool {
        let class = &self.classes[id];
        class
            .attracted
            .iter()
            .chain(&class.spread)
            .any(|it| self.tallies[*it].sources.iter().any(|it| *it != id))
    }
}

impl Packer<'_, '_, '_> {
    fn shuffle(&mut self, pods: &mut [ClassId]) {
        self.scene.fleet.charge(pods.len() + self.scene.classes.len());
        for end in 1..pods.len() {
            pods.swap(end, self.dice.below(end + 1));
        }
    }

    /// Packs as the scheduler is likely to, with no class held back, to tell bad luck that is rare from the usual.
    fn raise_expected(&mut self, pods: &mut [ClassId], all: &mut [Placed]) -> Option<()> {
        let staying: Vec<_> = (0..all.len()).map(|class| Replicas::of(self.scene, class)).collect();
        let (began, mut packings) = (self.scene.fleet.work(), Vec::new());
        self.taste = Taste::Likely;
        while packings.len() < PACKINGS_MAX && self.scene.fleet.work() - began <= WORK_ENOUGH {
            self.shuffle(pods);
            self.replicas.clone_from(&staying);
            packings.push(self.pack_once(pods)?);
        }
        for (class, placed) in all.iter_mut().enumerate() {
            let mut counts: Vec<_> = packings.iter().map(|it| it[class]).collect();
            counts.sort_unstable();
            placed.fewest = counts.iter().copied().fold(placed.fewest, usize::min);
            placed.most = counts.iter().copied().fold(placed.most, usize::max);
            // So few packings would not show what is rare.
            let is_enough = counts.len() >= 2 * MISSES_ONE_IN;
            placed.expected = if is_enough { counts[counts.len() / MISSES_ONE_IN] } else { placed.fewest };
        }
        // Bad luck that is rare for each of many pods can still be certain for one of them.
        if !packings.iter().any(|counts| counts.iter().zip(&*all).all(|(count, it)| *count >= it.expected)) {
            all.iter_mut().for_each(|placed| placed.expected = placed.fewest);
        }
        Some(())
    }

    /// Returns how many of each class were placed, and leaves the scene as it was.
    fn pack_once(&mut self, pods: &[ClassId]) -> Option<Vec<usize>> {
        let placed = self.land_all(pods);
        self.scene.clear();
        placed
    }

    /// Places the pods in this order, and tries those that failed again while that helps.
    fn land_all(&mut self, pods: &[ClassId]) -> Option<Vec<usize>> {
        let mut placed = vec![0; self.scene.classes.len()];
        let mut queue = pods.to_vec();
        queue.retain(|class| {
            let has_landed = self.land_as_nominated(*class);
            placed[*class] += usize::from(has_landed);
            !has_landed
        });
        loop {
            let (mut has_failed, mut has_placed, mut again) = (vec![false; placed.len()], false, Vec::new());
            for class in queue {
                if self.scene.fleet.is_spent() {
                    return None;
                }
                match if has_failed[class] { None } else { self.choose(class) } {
                    Some(node) => {
                        self.scene.land(class, node);
                        if let Some(Some(replicas)) = self.replicas.get_mut(class) {
                            replicas.add(self.scene, node);
                        }
                        (placed[class], has_placed) = (placed[class] + 1, true);
                    }
                    None => {
                        has_failed[class] = true;
                        again.extend(self.scene.awaits_others(class).then_some(class));
                    }
                }
            }
            if !has_placed || again.is_empty() {
                return Some(placed);
            }
            queue = again;
        }
    }

    /// The scheduler keeps a nominated pod's room for it.
    fn land_as_nominated(&mut self, class: ClassId) -> bool {
        let scene = &mut *self.scene;
        let nominated = scene.classes[class].shape.constraints().nominated_node.as_ref();
        let node = nominated.and_then(|name| scene.fleet.id_of(name));
        let Some(node) = node.filter(|node| !scene.is_closed(*node) && scene.admits(class, *node)) else {
            return false;
        };
        scene.land(class, node);
        true
    }

    fn choose(&mut self, class: ClassId) -> Option<NodeId> {
        let (nodes, scene) = (self.candidates(class)?, &*self.scene);
        let by_room = |sign: f64| nodes.iter().map(|node| sign * scene.free_share(class, *node)).collect();
        // A hair's breadth of luck breaks ties.
        let (scores, luck): (Vec<_>, _) = match self.taste {
            Taste::Emptiest => (by_room(1.0), 1e-6),
            Taste::Any => (vec![0.0; nodes.len()], 1.0),
            Taste::Fullest => (by_room(-1.0), 1e-6),
            Taste::Likely => (scene.scores(class, &nodes, self.replicas[class].as_ref()), UNREAD_SCORES),
        };
        let mut throw = || luck * self.dice.below(1 << 20) as f64 / f64::from(1 << 20);
        let all = nodes.iter().zip(scores).map(|(node, score)| (*node, score + throw()));
        all.max_by(|one, other| one.1.total_cmp(&other.1)).map(|(node, _)| node)
    }

    /// The next few nodes that admit a pod of the class.
    fn candidates(&mut self, class: ClassId) -> Option<Vec<NodeId>> {
        let scene = &*self.scene;
        let choices = if self.is_crowd { CHOICES_IN_CROWD } else { CHOICES };
        let first = scene.search(class, self.start)?;
        let mut nodes = Vec::with_capacity(choices);
        for position in (first..scene.open.len()).chain(0..first).take(choices * LOOKS_PER_CHOICE) {
            if nodes.len() < choices && scene.admits(class, scene.open[position]) {
                nodes.push(scene.open[position]);
                if !self.is_crowd {
                    self.start = position + 1;
                }
            }
        }
        Some(nodes)
    }
}
