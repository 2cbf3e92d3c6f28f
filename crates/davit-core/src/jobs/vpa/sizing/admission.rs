//! Whether the API server would admit a pod of some size, by its namespace's LimitRanges and ResourceQuotas.
//!
//! The rules for LimitRanges are those of
//! <https://github.com/kubernetes/kubernetes/blob/master/plugin/pkg/admission/limitranger/admission.go>.

use std::collections::BTreeMap;

use super::qos::Qos;
use crate::{
    cluster::{Amounts, Bounds, Container, Counted, LimitRange, Resource, ResourceQuota, Role, Size, Sizing},
    kernel::{Name, Quantity},
};

/// A namespace's LimitRanges, as one.
#[derive(Clone, Debug, Default)]
pub struct Ranges {
    pod: BTreeMap<Name, Bounds>,
    container: BTreeMap<Name, Bounds>,
}

impl Ranges {
    /// Joins the LimitRanges of one namespace, since a pod must keep to all of them.
    pub fn of<'a>(ranges: impl Iterator<Item = &'a LimitRange>) -> Self {
        let mut all = Self::default();
        for range in ranges {
            for (joined, more) in [(&mut all.pod, &range.pod), (&mut all.container, &range.container)] {
                for (resource, bounds) in more {
                    let joined = joined.entry(resource.clone()).or_default();
                    *joined = joined.and(*bounds);
                }
            }
        }
        all
    }

    pub(crate) fn pod(&self, resource: &str) -> Bounds {
        self.pod.get(resource).copied().unwrap_or_default()
    }

    pub(crate) fn container(&self, resource: &str) -> Bounds {
        self.container.get(resource).copied().unwrap_or_default()
    }

    pub(crate) fn bounds_pods(&self) -> bool {
        !self.pod.is_empty()
    }

    /// What the webhook would be shown of a new pod, as one that runs may be older than the defaults.
    pub(crate) fn with_defaults(&self, sizes: &[Size]) -> Vec<Size> {
        let fill = |size: &Size| {
            let pair =
                |it: Resource| defaulted(self.container(it.as_str()), (size.requests[it], size.limits[it]));
            Size { requests: Amounts::of(|it| pair(it).0), limits: Amounts::of(|it| pair(it).1) }
        };
        sizes.iter().map(fill).collect()
    }

    /// The first rule that these sizes break for this resource, as a clause.
    pub fn refusal(&self, containers: &[Container], sizes: &[Size], resource: Resource) -> Option<String> {
        self.refusal_of(containers, resource.as_str(), |index| {
            asked(containers, sizes, index, resource.as_str())
        })
    }

    /// The first rule that a new pod of these sizes would break, for any resource, once it has its defaults.
    pub(crate) fn refusal_of_new(&self, containers: &[Container], sizes: &[Size]) -> Option<String> {
        self.container.keys().chain(self.pod.keys()).find_map(|resource| {
            let pair = |index| defaulted(self.container(resource), asked(containers, sizes, index, resource));
            self.refusal_of(containers, resource, pair)
        })
    }

    fn refusal_of(
        &self,
        containers: &[Container],
        resource: &str,
        pair: impl Fn(usize) -> (Quantity, Quantity),
    ) -> Option<String> {
        let of_pod =
            || (highest(containers, |index| pair(index).0), highest(containers, |index| pair(index).1));
        let is_inverted =
            |(request, limit): (Quantity, Quantity)| limit.if_set().is_some_and(|limit| request > limit);
        let of_container = |index| {
            broken_rule(self.container(resource), pair(index))
                .or(is_inverted(pair(index)).then_some("default limit"))
        };
        let (rule, scope) = match (0..containers.len()).find_map(of_container) {
            Some(rule) => (rule, "Container"),
            None => (broken_rule(self.pod(resource), of_pod())?, "Pod"),
        };
        Some(format!("it breaks a LimitRange's {rule} for the {resource} of a {scope}"))
    }
}

/// The request and the limit of one container.
fn asked(containers: &[Container], sizes: &[Size], index: usize, resource: &str) -> (Quantity, Quantity) {
    match Resource::ALL.into_iter().find(|it| it.as_str() == resource) {
        Some(it) => (sizes[index].requests[it], sizes[index].limits[it]),
        None => containers[index].other(resource),
    }
}

fn defaulted(bounds: Bounds, (request, limit): (Quantity, Quantity)) -> (Quantity, Quantity) {
    (request.if_set().unwrap_or(bounds.default_request), limit.if_set().unwrap_or(bounds.default))
}

fn broken_rule(bounds: Bounds, (request, limit): (Quantity, Quantity)) -> Option<&'static str> {
    let limit = limit.if_set();
    let is_too_loose =
        |ratio: Quantity| limit.is_none_or(|limit| limit.millis() * 1000 > ratio.millis() * request.millis());
    if request < bounds.min || limit.is_some_and(|limit| limit < bounds.min) {
        Some("min")
    } else if bounds.max.if_set().is_some_and(|max| limit.is_none_or(|limit| limit.max(request) > max)) {
        Some("max")
    } else {
        bounds.max_limit_request_ratio.if_set().is_some_and(is_too_loose).then_some("maxLimitRequestRatio")
    }
}

/// The most that a pod's containers have at one time, as init containers take turns beside the sidecars before them.
fn highest(containers: &[Container], amount: impl Fn(usize) -> Quantity) -> Quantity {
    let (mut running, mut peak) = (Quantity::ZERO, Quantity::ZERO);
    for (index, container) in containers.iter().enumerate() {
        peak = peak.max(running + amount(index));
        running = running + if container.role == Role::Init { Quantity::ZERO } else { amount(index) };
    }
    peak
}

/// The most of each resource that a pod's containers have at one time.
pub fn peak(containers: &[Container], amount: impl Fn(usize) -> Amounts) -> Amounts {
    Amounts::of(|it| highest(containers, |index| amount(index)[it]))
}

pub(crate) fn total(containers: &[Container], sizes: &[Size]) -> Size {
    Size {
        requests: peak(containers, |index| sizes[index].requests),
        limits: peak(containers, |index| sizes[index].limits),
    }
}

/// New pods of one size, as a ResourceQuota counts them.
#[derive(Clone, Copy)]
pub struct Demand<'a> {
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
        let class = if Qos::of(self.sizes) == Qos::BestEffort { "BestEffort" } else { "NotBestEffort" };
        quota.scopes.matches(&self.sizing.quota_scopes.iter().chain([(class, "")]).collect())
    }

    /// How much of what is counted one pod of these sizes takes, in thousandths.
    fn share(&self, sizes: &[Size], counts: &Counted) -> i128 {
        let Sizing { containers, overhead, .. } = self.sizing;
        let overhead = part_of(Size { requests: *overhead, limits: *overhead }, counts);
        let amount = |index| match counts {
            Counted::Pods => Quantity::ZERO,
            Counted::Requests(resource) => asked(containers, sizes, index, resource).0,
            Counted::Limits(resource) => asked(containers, sizes, index, resource).1,
        };
        if *counts == Counted::Pods { 1000 } else { highest(containers, amount).millis() + overhead }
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
            let what = match &short.counts {
                Counted::Pods => "pods".into(),
                Counted::Requests(resource) => format!("requests.{resource}"),
                Counted::Limits(resource) => format!("limits.{resource}"),
            };
            Some(format!("ResourceQuota {} has no room for it in {what}", quota.meta.key.name))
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
