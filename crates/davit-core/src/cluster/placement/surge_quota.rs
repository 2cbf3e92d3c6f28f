//! Whether a namespace's quotas admit a surged pod beside the one that it replaces.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{
    Move,
    fleet::{Fleet, POD_WORK},
    replacement, shape,
};
use crate::{
    cluster::{Counted, Demand, Size},
    kernel::{Key, Unknown, WorkloadId},
};

/// Why a quota may keep a surged pod from being made.
pub(super) enum Shortage {
    /// It has no room for this one pod.
    Certain(String),
    /// It depends on the other surges, or on a LimitRange's defaults.
    Possible(String),
    Missing(Unknown),
}

/// What the surges so far take of each entry of each quota.
#[derive(Default)]
pub(super) struct Surges<'a> {
    taken: HashMap<Entry<'a>, i128>,
    /// The workloads that take some of each entry.
    takers: HashMap<Entry<'a>, HashSet<Option<WorkloadId>>>,
    /// The entries that the surges overdraw together, and the sentence that says so.
    overdrawn: BTreeMap<Entry<'a>, String>,
}

/// A quota, and the position of one of its entries.
type Entry<'a> = (&'a Key, usize);

impl<'a> Surges<'a> {
    /// Adds the move, and returns what stands in its way.
    pub fn add(&mut self, fleet: &Fleet<'a>, moved: &Move<'_>) -> Option<Shortage> {
        if !moved.is_surged {
            return None;
        }
        let quotas = match fleet.view.quotas().known() {
            Ok(quotas) => quotas.in_namespace(&moved.pod.meta.key.namespace),
            Err(kind) => return Some(Shortage::Missing(kind)),
        };
        let (pod, _) = replacement::of(fleet.view, moved.pod);
        let sizes = &shape::sizes(&pod, moved);
        let demand =
            Demand { sizing: &pod.sizing, sizes, count: 1, replaces: None, reserved: Size::default() };
        let (mut shares, mut possible) = (Vec::new(), None);
        for quota in quotas.filter(|quota| demand.is_under(quota)) {
            for (position, entry) in quota.entries.iter().enumerate() {
                fleet.charge(POD_WORK);
                let (key, needed) = ((&quota.meta.key, position), demand.share(sizes, &entry.counts));
                let say =
                    |what: &str| format!("ResourceQuota {} {what} {}.", quota.meta.key.name, entry.counts);
                if needed > 0 && needed > entry.left {
                    return Some(Shortage::Certain(say("has no room for one more pod in")));
                } else if needed > 0 && needed + self.taken.get(&key).unwrap_or(&0) > entry.left {
                    let why = say("has no room for all of the extra pods at once in");
                    self.overdrawn.insert(key, why.clone());
                    possible = Some(why);
                } else if needed == 0
                    && matches!(&entry.counts, Counted::Limits(it) if ["cpu", "memory"].contains(&&**it))
                {
                    possible = Some(say("may refuse a new pod, which states no"));
                }
                shares.push((key, needed));
            }
        }
        for (key, needed) in shares {
            *self.taken.entry(key).or_default() += needed;
            if needed > 0 {
                self.takers.entry(key).or_default().insert(moved.pod.workload_id());
            }
        }
        possible.map(Shortage::Possible)
    }

    /// Once every move is added: whether another workload may beat this one to the last of a quota. Only the replicas
    /// of one workload are interchangeable.
    pub fn race(&self, moved: &Move<'_>) -> Option<Shortage> {
        let is_raced = |entry: &Entry<'a>| {
            self.takers.get(entry).is_some_and(|all| all.len() > 1 && all.contains(&moved.pod.workload_id()))
        };
        let (_, why) = self.overdrawn.iter().find(|(entry, _)| moved.is_surged && is_raced(entry))?;
        Some(Shortage::Possible(why.clone()))
    }
}
