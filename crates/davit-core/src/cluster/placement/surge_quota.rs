//! Whether a namespace's quotas admit a surged pod beside the one that it replaces.

use std::collections::HashMap;

use super::{
    Move,
    fleet::{Fleet, POD_WORK},
    replacement, shape,
};
use crate::{
    cluster::{Counted, Demand, Size},
    kernel::{Key, Unknown},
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
pub(super) struct Surges<'a>(HashMap<(&'a Key, usize), i128>);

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
                } else if needed > 0 && needed + self.0.get(&key).unwrap_or(&0) > entry.left {
                    possible = Some(say("has no room for all of the extra pods at once in"));
                } else if needed == 0
                    && matches!(&entry.counts, Counted::Limits(it) if ["cpu", "memory"].contains(&&**it))
                {
                    possible = Some(say("may refuse a new pod, which states no"));
                }
                shares.push((key, needed));
            }
        }
        for (key, needed) in shares {
            *self.0.entry(key).or_default() += needed;
        }
        possible.map(Shortage::Possible)
    }
}
