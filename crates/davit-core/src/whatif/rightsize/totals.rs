//! The order in which containers are shown, and what they add up to.

use std::cmp::Reverse;

use super::{Advised, ContainerAdvice};
use crate::cluster::{Amounts, PerResource, Resource};

/// For ranking waste, a millicore counts as this many bytes. Clouds charge about as much for a core as for 8 GiB.
const BYTES_A_MILLICORE: i128 = (8 << 30) / 1000;

/// Every container: those at risk, the worst first, then by the largest waste, and last those with no advice.
pub fn ranked<'a>(apps: &'a [Advised<'a>]) -> Vec<(&'a Advised<'a>, &'a ContainerAdvice)> {
    let mut all: Vec<_> =
        apps.iter().flat_map(|app| app.containers.iter().map(move |it| (app, it))).collect();
    all.sort_by_key(|(_, it)| {
        let value = |sign: i64| {
            i128::from((it.freed.cpu * sign).max(0)) * BYTES_A_MILLICORE
                + i128::from((it.freed.memory * sign).max(0))
        };
        let size = value(if it.risks.is_empty() { 1 } else { -1 });
        (it.risks.is_empty(), it.risks.first().copied(), it.target == Amounts::default(), Reverse(size))
    });
    all
}

/// The sums over all containers, in millicores and bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    /// How many containers there are.
    pub containers: usize,
    /// How many have advice.
    pub advised: usize,
    /// How many are at risk.
    pub at_risk: usize,
    /// What those that request too much would give up.
    pub freed: PerResource<u64>,
    /// What those that request too little would take.
    pub needed: PerResource<u64>,
}

impl Totals {
    /// Adds up these workloads.
    pub fn of(apps: &[Advised<'_>]) -> Self {
        let mut totals = Self::default();
        for it in apps.iter().flat_map(|app| &app.containers) {
            totals.containers += 1;
            totals.advised += usize::from(it.target != Amounts::default());
            totals.at_risk += usize::from(!it.risks.is_empty());
            for resource in Resource::ALL {
                let sums = if it.freed[resource] > 0 { &mut totals.freed } else { &mut totals.needed };
                sums[resource] = sums[resource].saturating_add(it.freed[resource].unsigned_abs());
            }
        }
        totals
    }
}
