//! Every state of a small rollout, under the real planner and the worst set controller.
//!
//! Machines start, fail and leave in the same step as davit sees that. The planner cannot tell an earlier moment
//! from this one, and is not to blame for what it has yet to see. What a set's controller does stays unseen for any
//! length of time.
//!
//! The cases are three sets, every size up to a limit, every pair of limits up to that size, and OnDelete. In the
//! smallest, the size and the template may also change at any moment. No plan may cause or worsen a breach, planning
//! twice must change nothing, and a finish must be reachable from every state. `tests/interleavings.rs` plants the two
//! faults of Cluster API's PR 12812, and one with two old sets, to show that the search finds them.

use std::{
    collections::HashMap,
    hash::{BuildHasherDefault, Hasher},
};

use davit_core::{
    jobs::rollout::{Goal, Order, Set},
    kernel::Amount,
};

/// The real planner, or one with a fault planted.
pub type Planner = fn(Goal, &[Set], usize) -> Vec<Order>;

const SETS: usize = 3;
/// A count has three bits.
pub const REPLICAS_MAX: u8 = 7;
/// With changes, a larger case takes over 10 GB.
const CHANGING_REPLICAS_MAX: u8 = 2;
// The classes of machine.
const AVAILABLE: usize = 0;
const UNAVAILABLE: usize = 1;
const NAMED: usize = 2;
const LEAVING: usize = 3;

/// One rollout's size and limits.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    /// The size that the owner wants.
    pub replicas: u8,
    /// Surge and unavailable. `None` for OnDelete.
    pub limits: Option<(u8, u8)>,
    /// Whether the size and the template may change at any moment.
    pub has_changes: bool,
}

/// Every case up to that size. The smallest also meet changes.
pub fn cases(replicas_max: u8) -> Vec<Case> {
    let changing_max = CHANGING_REPLICAS_MAX.min(replicas_max / 2);
    let of_size = |replicas: u8| {
        let pairs =
            (0..=replicas).flat_map(move |surge| (0..=replicas).map(move |unavailable| (surge, unavailable)));
        let limits = pairs.skip(1).map(Some).chain([None]);
        limits.map(move |limits| Case { replicas, limits, has_changes: replicas <= changing_max })
    };
    (1..=replicas_max).flat_map(of_size).collect()
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Machines {
    size: u8,
    /// The most that davit has ordered since it last saw the set, if that is more than it would assume anyway.
    peak: u8,
    seen: [u8; 4],
    real: [u8; 4],
    /// Made since davit last saw the set.
    unseen: u8,
}

impl Machines {
    fn total(&self) -> u8 {
        self.real.iter().sum::<u8>() + self.unseen
    }

    /// What its controller does: named and brand-new machines go first, and then available ones.
    fn reconciled(mut self, may_create: bool) -> Self {
        if may_create {
            self.unseen += self.size.saturating_sub(self.total());
        }
        let mut excess = (self.total() - self.real[LEAVING]).saturating_sub(self.size);
        let [available, unavailable, named, leaving] = &mut self.real;
        for class in [named, &mut self.unseen, available, unavailable] {
            let taken = excess.min(*class);
            (*class, *leaving, excess) = (*class - taken, *leaving + taken, excess - taken);
        }
        self
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct State {
    replicas: u8,
    new: usize,
    sets: [Machines; SETS],
}

/// A packed state. Unaligned, an entry of the search takes 17 bytes and not 32.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(C, packed)]
struct Key(u128);

impl State {
    fn pack(&self) -> Key {
        let of_set = |set: &Machines| {
            let classes = u32::from_le_bytes(set.seen) | u32::from_le_bytes(set.real) << 4;
            [set.size, set.peak, set.unseen]
                .into_iter()
                .fold(u64::from(classes), |bits, count| bits << 3 | u64::from(count))
        };
        let head = u128::from(self.replicas) << 2 | self.new as u128;
        Key(self.sets.iter().fold(head, |bits, set| bits << 41 | u128::from(of_set(set))))
    }

    fn refreshed(mut self) -> Self {
        for set in &mut self.sets {
            set.real[UNAVAILABLE] += set.unseen;
            (set.seen, set.unseen, set.peak) = (set.real, 0, 0);
        }
        self
    }

    /// One machine changes its class or, with none, is gone.
    fn moved(mut self, set: usize, from: usize, to: Option<usize>) -> Option<Self> {
        self.sets[set].real[from] = self.sets[set].real[from].checked_sub(1)?;
        to.into_iter().for_each(|to| self.sets[set].real[to] += 1);
        Some(self.refreshed())
    }

    /// The available machines that will be left when every controller has acted.
    fn worst_available(&self) -> u32 {
        self.sets.iter().map(|set| u32::from(set.reconciled(false).real[AVAILABLE])).sum()
    }

    fn is_finished(&self) -> bool {
        (0..SETS).all(|index| {
            let (set, wanted) = (&self.sets[index], if index == self.new { self.replicas } else { 0 });
            [set.size, set.real[AVAILABLE], set.total()] == [wanted; 3]
        })
    }
}

#[derive(Default)]
struct Mixer(u64);

impl Hasher for Mixer {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|byte| self.write_u128((*byte).into()));
    }

    fn write_u128(&mut self, bits: u128) {
        const ODD: u128 = 0x9e37_79b9_7f4a_7c15;
        for half in [bits as u64, (bits >> 64) as u64] {
            let product = u128::from(self.0 ^ half) * ODD;
            self.0 = product as u64 ^ (product >> 64) as u64;
        }
    }
}

struct Search {
    case: Case,
    planner: Planner,
    /// With whether a finish is known to be within reach.
    states: HashMap<Key, bool, BuildHasherDefault<Mixer>>,
}

/// Returns how many states there are, or the first fault.
pub fn explore(case: Case, planner: Planner) -> Result<usize, String> {
    let (mut search, mut open) = (Search { case, planner, states: HashMap::default() }, Vec::new());
    let whole = |size| Machines { size, seen: [size, 0, 0, 0], real: [size, 0, 0, 0], ..Machines::default() };
    let Case { replicas, .. } = case;
    let mut found: Vec<_> = (0..=replicas)
        .flat_map(|first| {
            (0..=replicas - first).map(move |second| [first, second, replicas - first - second])
        })
        .map(|sizes| State { replicas, new: SETS - 1, sets: sizes.map(whole) })
        .collect();
    loop {
        for state in found.drain(..) {
            search.states.entry(state.pack()).or_insert_with(|| {
                open.push(state);
                false
            });
        }
        let Some(state) = open.pop() else { return Ok(search.states.len()) };
        let checked = search.steps(state, &mut found).and_then(|()| search.finish(state));
        checked.map_err(|fault| format!("{fault}, in {case:?} from {state:?}"))?;
    }
}

impl Search {
    fn goal(&self, state: &State) -> Goal {
        let rolling = |(surge, unavailable): (u8, u8)| {
            let [surge, unavailable] = [surge, unavailable].map(|count| Amount::Count(count.into()));
            Goal::rolling(state.replicas.into(), Some(&surge), Some(&unavailable))
        };
        self.case.limits.and_then(rolling).unwrap_or(Goal::on_delete(state.replicas.into()))
    }

    /// Under OnDelete a set that has become old makes no more machines.
    fn may_create(&self, state: &State, set: usize) -> bool {
        self.case.limits.is_some() || set == state.new
    }

    fn orders(&self, state: &State) -> Vec<Order> {
        let sets: [_; SETS] = std::array::from_fn(|index| {
            let Machines { size, peak, seen, .. } = state.sets[index];
            let total = seen.iter().sum::<u8>();
            let most = total.max(peak).max(if self.may_create(state, index) { size } else { 0 });
            let [size, most, live, available, named] =
                [size, most, total - seen[LEAVING], seen[AVAILABLE], seen[NAMED]].map(u32::from);
            Set { size, most, live, available, named }
        });
        (self.planner)(self.goal(state), &sets, state.new)
    }

    /// The orders for the sets in `which` land.
    fn obey(
        &self,
        before: State,
        orders: &[Order],
        which: std::ops::Range<usize>,
    ) -> Result<State, &'static str> {
        let mut state = before;
        for index in which {
            let (set, size, named) =
                (&mut state.sets[index], orders[index].size as u8, orders[index].to_name as u8);
            if size > set.size && index != before.new {
                return Err("an old set grows");
            }
            let peak = set.peak.max(if self.may_create(&before, index) { set.size } else { 0 });
            (set.size, set.peak) = (size, if peak > size.max(set.seen.iter().sum()) { peak } else { 0 });
            for classes in [&mut set.seen, &mut set.real] {
                classes[UNAVAILABLE] =
                    classes[UNAVAILABLE].checked_sub(named).ok_or("a machine that is leaving is named")?;
                classes[NAMED] += named;
            }
        }
        let room = |state: &State| {
            let of = |index: usize| state.sets[index].reconciled(self.may_create(state, index)).total();
            (0..SETS).map(|index| u32::from(of(index))).sum::<u32>()
        };
        let goal = self.goal(&state);
        if state.worst_available() < before.worst_available().min(goal.replicas - goal.unavailable) {
            Err("availability falls below the floor")
        } else if room(&state) > room(&before).max(goal.replicas + goal.surge) {
            Err("machines rise above the ceiling")
        } else {
            Ok(state)
        }
    }

    fn reconcile(&self, mut state: State, set: usize) -> State {
        state.sets[set] = state.sets[set].reconciled(self.may_create(&state, set));
        state
    }

    fn steps(&self, state: State, found: &mut Vec<State>) -> Result<(), &'static str> {
        let (orders, fresh) = (self.orders(&state), state.refreshed());
        let is_news = |set: &usize| orders[*set] != Order { size: state.sets[*set].size.into(), to_name: 0 };
        found.push(fresh);
        if (0..SETS).filter(is_news).count() > 1 {
            found.push(self.obey(state, &orders, 0..SETS)?);
        }
        for set in 0..SETS {
            if is_news(&set) {
                found.push(self.obey(state, &orders, set..set + 1)?);
            }
            found.push(self.reconcile(state, set));
            let moves = [
                (UNAVAILABLE, AVAILABLE),
                (NAMED, AVAILABLE),
                (AVAILABLE, UNAVAILABLE),
                (AVAILABLE, LEAVING),
                (UNAVAILABLE, LEAVING),
                (NAMED, LEAVING),
            ];
            if state == fresh {
                found.extend(moves.into_iter().filter_map(|(from, to)| state.moved(set, from, Some(to))));
                found.extend(state.moved(set, LEAVING, None));
            }
        }
        if self.case.has_changes {
            // Under OnDelete, davit waits to see the set stop before it plans again.
            let (replicas, new) = (state.replicas, state.new);
            let sets = if self.case.limits.is_some() { state.sets } else { fresh.sets };
            found.extend((0..SETS).map(|new| State { replicas, new, sets }));
            let sets = state.sets;
            found.extend((0..=self.case.replicas).map(|replicas| State { replicas, new, sets }));
        }
        found.retain(|next| *next != state);
        Ok(())
    }

    /// Follows one kind course from here, in which every new machine comes up and no old one mends.
    fn finish(&mut self, mut state: State) -> Result<(), &'static str> {
        let mut course = Vec::new();
        while !state.is_finished() && self.states.get(&state.pack()) != Some(&true) {
            if course.contains(&state.pack()) {
                return Err("no finish is within reach");
            }
            course.push(state.pack());
            let changed = |next: State| if next == state { None } else { Some(next) };
            let starting = || {
                [UNAVAILABLE, NAMED]
                    .into_iter()
                    .find_map(|from| state.moved(state.new, from, Some(AVAILABLE)))
            };
            let next = changed(state.refreshed())
                .or_else(|| {
                    (0..SETS).find_map(|set| {
                        changed(self.reconcile(state, set)).or(state.moved(set, LEAVING, None))
                    })
                })
                .or_else(starting);
            let deleted = || {
                let old = (0..SETS).filter(|set| *set != state.new && self.case.limits.is_none());
                old.flat_map(|set| (0..LEAVING).map(move |from| (set, from)))
                    .find_map(|(set, from)| state.moved(set, from, Some(LEAVING)))
            };
            state = match next {
                Some(next) => next,
                None => changed(self.obey(state, &self.orders(&state), 0..SETS)?)
                    .or_else(deleted)
                    .unwrap_or(state),
            };
        }
        course
            .iter()
            .for_each(|key| self.states.get_mut(key).into_iter().for_each(|is_sure| *is_sure = true));
        Ok(())
    }
}
