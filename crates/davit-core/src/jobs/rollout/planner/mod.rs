//! The one rollout planner: from counts of machines to the size that each set should have.
//!
//! The planner assumes the worst of whoever removes machines, but for one thing: a machine that is named, or too new to
//! have been seen, goes before any that is available.
//!
//! No step takes the available machines below `replicas - maxUnavailable` or the total above `replicas + maxSurge`, or
//! worsens a breach. A removal that has been ordered counts once, and is assumed to take an available machine.
//!
//! The limits mean what they do in Cluster API, whose own planner is in
//! <https://github.com/kubernetes-sigs/cluster-api/tree/ae7ff047db499ac3858ade268ba38db8c9f128bb/core/reconcilers/machinedeployment>

#[cfg(test)]
mod tests;

use crate::kernel::Amount;

/// The size that a rollout aims for, and its limits as counts of machines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Goal {
    /// How many machines there are to be in the end.
    pub replicas: u32,
    /// How many machines there may be above `replicas`.
    pub surge: u32,
    /// How many of `replicas` may be unavailable.
    pub unavailable: u32,
    /// Old machines go only when someone else deletes them.
    pub is_on_delete: bool,
}

impl Goal {
    /// The goal of a rolling update. `None` if a limit is negative or no number.
    ///
    /// A percentage of surge rounds up, and one of unavailable down. If both come to 0, one machine may be unavailable.
    pub fn rolling(replicas: u32, surge: Option<&Amount>, unavailable: Option<&Amount>) -> Option<Self> {
        let resolve = |amount: &Amount, rounding: u64| match amount {
            Amount::Count(count) => u32::try_from(*count).ok(),
            Amount::Text(text) => match text.trim().strip_suffix('%') {
                Some(share) => {
                    let share = u64::from(share.trim().parse::<u32>().ok()?);
                    u32::try_from((u64::from(replicas) * share + rounding) / 100).ok()
                }
                None => text.trim().parse().ok(),
            },
        };
        let surge = surge.map_or(Some(1), |amount| resolve(amount, 99))?;
        let unavailable = unavailable.map_or(Some(0), |amount| resolve(amount, 0))?;
        let unavailable = unavailable.max(u32::from(surge == 0)).min(replicas);
        Some(Self { replicas, surge, unavailable, is_on_delete: false })
    }

    /// The goal of Cluster API's OnDelete strategy, which has no surge.
    pub fn on_delete(replicas: u32) -> Self {
        Self { replicas, is_on_delete: true, ..Self::default() }
    }

    /// The fewest machines that must stay available.
    pub fn floor(self) -> u32 {
        self.replicas.saturating_sub(self.unavailable)
    }

    /// The most machines that may exist, leaving ones included.
    pub fn ceiling(self) -> u32 {
        self.replicas.saturating_add(self.surge)
    }
}

/// The counts of the machines of one template: a MachineSet, or the old or the new instances of a group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Set {
    /// The size that has been ordered.
    pub size: u32,
    /// The most machines that it may have now, leaving ones included.
    pub most: u32,
    /// Its machines that are not leaving.
    pub live: u32,
    /// Its live machines that are available.
    pub available: u32,
    /// Live machines that are unavailable, and are sure to be the first to go.
    pub named: u32,
}

impl Set {
    /// The available machines that are sure to be left once it has shrunk to its size.
    pub fn kept(self) -> u32 {
        self.available.saturating_sub(self.live.saturating_sub(self.size).saturating_sub(self.named))
    }

    fn room_taken(self) -> u32 {
        self.most.max(self.size)
    }

    fn is_shrinking(self) -> bool {
        self.live > self.size
    }

    /// How far it can shrink, and cost no more than `slack` available machines.
    fn reach(self, slack: u32) -> u32 {
        let free = self.size.saturating_add(self.named).saturating_sub(self.live);
        if self.kept() <= slack { self.size } else { free.saturating_add(slack).min(self.size) }
    }
}

/// What the planner decides for one set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Order {
    /// The size that the set is to have.
    pub size: u32,
    /// How many more of its unavailable machines to name, so that a later plan can remove them at no cost.
    pub to_name: u32,
}

/// One order for each set. `sets` are oldest first, and `new` is the index of the one that stays.
pub fn plan_sizes(goal: Goal, sets: &[Set], new: usize) -> Vec<Order> {
    let mut planned = sets.to_vec();
    let mut to_name = vec![0; sets.len()];
    let old = || (0..sets.len()).filter(|index| *index != new);
    if goal.is_on_delete {
        for index in old() {
            planned[index].size = sets[index].size.min(sets[index].most);
        }
    }
    // Removals that are ordered but not seen would be taken for machines that stay, were the set to grow again.
    if let Some(set) = planned.get(new).copied().filter(|set| !set.is_shrinking()) {
        let others = sum(old().map(|index| planned[index].room_taken()));
        let room = goal.ceiling().saturating_sub(others).min(goal.replicas);
        planned[new].size = set.size.max(room);
    }

    let old_size = sum(old().map(|index| planned[index].size));
    let stays = planned.get(new).copied().unwrap_or_default();
    let mut slack = sum(planned.iter().map(|set| set.kept())).saturating_sub(goal.floor());
    // Even broken old machines stay while too few new ones have come up.
    let allowance = if goal.is_on_delete {
        old_size.saturating_add(stays.size).saturating_sub(goal.replicas)
    } else {
        old_size.saturating_add(stays.kept()).saturating_sub(goal.floor())
    };
    let mut allowances = [allowance, stays.size.saturating_sub(goal.replicas)];
    let in_turn = || old().chain((new < sets.len()).then_some(new));
    // The first pass makes the cuts that cost no available machine, and the second spends the slack.
    for may_pay in [false, true] {
        for index in in_turn() {
            let (set, allowance) = (&mut planned[index], &mut allowances[usize::from(index == new)]);
            let (kept, cut) = (set.kept(), set.reach(if may_pay { slack } else { 0 }).min(*allowance));
            set.size -= cut;
            *allowance -= cut;
            slack -= kept - set.kept();
        }
    }
    // A set that is shrinking may have chosen its victims already.
    for index in in_turn().filter(|index| !planned[*index].is_shrinking()) {
        let (set, allowance) = (planned[index], &mut allowances[usize::from(index == new)]);
        to_name[index] = set.live.saturating_sub(set.available).saturating_sub(set.named).min(*allowance);
        *allowance -= to_name[index];
    }
    planned.into_iter().zip(to_name).map(|(set, to_name)| Order { size: set.size, to_name }).collect()
}

/// A sum that saturates, since the counts come from objects that anyone may have written.
pub(super) fn sum(counts: impl Iterator<Item = u32>) -> u32 {
    counts.fold(0, u32::saturating_add)
}
