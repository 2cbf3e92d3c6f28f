//! Keeps a group's zones even. Otherwise AZRebalance evens them once it is resumed, and drains nothing that it terminates.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{Member, model::Group};
use crate::kernel::{InstanceId, Name};

/// How many instances stay in each zone.
pub(super) struct Zones(BTreeMap<Name, usize>);

impl Zones {
    pub fn of(group: &Group, members: &[Member<'_>]) -> Self {
        let mut counts: BTreeMap<_, _> = group.zones.iter().map(|zone| (zone.clone(), 0)).collect();
        for member in members.iter().filter(|it| !it.is_leaving) {
            *counts.entry(member.zone.clone()).or_default() += 1;
        }
        Self(counts)
    }

    /// Takes the next to leave out of `candidates`, which are in order of preference: one that is unavailable, or else
    /// one of the fullest zone.
    pub fn take<'m, 'a>(&mut self, candidates: &mut Vec<&'m Member<'a>>) -> Option<&'m Member<'a>> {
        let rank = |index: &usize| {
            (candidates[*index].is_available, Reverse(self.0.get(&candidates[*index].zone).copied()))
        };
        let member = candidates.remove((0..candidates.len()).min_by_key(rank)?);
        self.0.entry(member.zone.clone()).and_modify(|count| *count = count.saturating_sub(1));
        Some(member)
    }

    /// Counts a member that was taken as one that stays after all.
    pub fn put_back(&mut self, member: &Member<'_>) {
        self.0.entry(member.zone.clone()).and_modify(|count| *count += 1);
    }

    /// The instances whose replacement evens the zones, as a group launches into its emptiest.
    pub fn surplus(mut self, members: &[Member<'_>]) -> Vec<InstanceId> {
        let mut candidates: Vec<_> = members.iter().filter(|it| it.obstacle.is_none()).collect();
        let mut chosen = Vec::new();
        while let Some((emptiest, least)) =
            self.0.iter().min_by_key(|(_, count)| **count).map(|(zone, count)| (zone.clone(), *count))
        {
            candidates.retain(|it| self.0[&it.zone] > least + 1);
            let Some(member) = self.take(&mut candidates) else { break };
            chosen.push(member.id.clone());
            self.0.insert(emptiest, least + 1);
        }
        chosen
    }
}
