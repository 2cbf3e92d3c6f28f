//! What a pod's containers ask for together, and whether a ResourceQuota has room for that.

use super::{
    qos::Qos,
    quota::{Counted, ResourceQuota},
    size::{Container, Resource, Role, Size, Sizing},
};
use crate::kernel::Quantity;

/// The request and the limit of one container.
pub(crate) fn asked(
    containers: &[Container],
    sizes: &[Size],
    index: usize,
    resource: &str,
) -> (Quantity, Quantity) {
    match Resource::ALL.into_iter().find(|it| it.as_str() == resource) {
        Some(it) => (sizes[index].requests[it], sizes[index].limits[it]),
        None => containers[index].other(resource),
    }
}

/// The most that a pod's containers have at one time, as init containers take turns beside the sidecars before them.
pub(crate) fn highest(containers: &[Container], amount: impl Fn(usize) -> Quantity) -> Quantity {
    let (mut running, mut peak) = (Quantity::ZERO, Quantity::ZERO);
    for (index, container) in containers.iter().enumerate() {
        peak = peak.max(running + amount(index));
        running = running + if container.role == Role::Init { Quantity::ZERO } else { amount(index) };
    }
    peak
}

/// New pods of one size, as a ResourceQuota counts them.
#[derive(Clone, Copy)]
pub(crate) struct Demand<'a> {
    pub sizing: &'a Sizing,
    pub sizes: &'a [Size],
    pub count: u32,
    /// The sizes of a pod that leaves for them. Its share is freed only once it has stopped, so a pod that needs
    /// more than that must fit beside it, or the webhook would find no room for the larger size.
    pub replaces: Option<&'a [Size]>,
    /// What the replacements of other pods are about to take.
    pub reserved: Size,
}

impl Demand<'_> {
    pub(crate) fn is_under(&self, quota: &ResourceQuota) -> bool {
        let is_best_effort = Qos::of(self.sizes) == Qos::BestEffort && !self.sizing.has_pod_resources;
        let class = if is_best_effort { "BestEffort" } else { "NotBestEffort" };
        quota.scopes.matches(&self.sizing.quota_scopes.iter().chain([(class, "")]).collect())
    }

    /// How much of what is counted one pod of these sizes takes, in thousandths.
    pub(crate) fn share(&self, sizes: &[Size], counts: &Counted) -> i128 {
        let Sizing { containers, overhead, .. } = self.sizing;
        let overhead = part_of(Size { requests: *overhead, limits: *overhead }, counts);
        let (Counted::Requests(resource) | Counted::Limits(resource)) = counts else { return 1000 };
        let side = |(request, limit): (Quantity, Quantity)| {
            if matches!(counts, Counted::Limits(_)) { limit } else { request }
        };
        let of_pod =
            self.sizing.constraints().pod_resources.get(resource).and_then(|pair| side(*pair).if_set());
        let of_containers = || highest(containers, |index| side(asked(containers, sizes, index, resource)));
        of_pod.unwrap_or_else(of_containers).millis() + overhead
    }

    /// The first quota that has no room for them, as a clause.
    pub fn refusal<'q>(&self, quotas: impl Iterator<Item = &'q ResourceQuota>) -> Option<String> {
        quotas.filter(|quota| self.is_under(quota)).find_map(|quota| {
            let short = quota.entries.iter().find(|entry| {
                let needed = self.share(self.sizes, &entry.counts);
                let freed =
                    self.replaces.map(|old| self.share(old, &entry.counts)).filter(|it| *it >= needed);
                let left =
                    entry.left - if freed.is_some() { 0 } else { part_of(self.reserved, &entry.counts) };
                // A quota on CPU or memory refuses a container that states none. A request may be stated as 0.
                let is_unstated = |size: &Size| counted_part(*size, &entry.counts) == Some(Quantity::ZERO);
                (needed > 0 && (needed - freed.unwrap_or(0)) * i128::from(self.count) > left)
                    || (matches!(entry.counts, Counted::Limits(_)) && self.sizes.iter().any(is_unstated))
            })?;
            Some(format!("ResourceQuota {} has no room for it in {}", quota.meta.key.name, short.counts))
        })
    }
}

/// The part of the size that is counted, or `None` unless that is CPU or memory.
fn counted_part(size: Size, counts: &Counted) -> Option<Quantity> {
    let (amounts, resource) = match counts {
        Counted::Pods => return None,
        Counted::Requests(resource) => (size.requests, resource),
        Counted::Limits(resource) => (size.limits, resource),
    };
    Resource::ALL.into_iter().find(|it| it.as_str() == &**resource).map(|it| amounts[it])
}

fn part_of(size: Size, counts: &Counted) -> i128 {
    counted_part(size, counts).map_or(0, Quantity::millis)
}
