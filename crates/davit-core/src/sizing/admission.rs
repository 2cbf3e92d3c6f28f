//! Whether the API server would admit a pod of some size, by its namespace's LimitRanges and ResourceQuotas.

use super::Qos;
use crate::model::{
    Amounts, Container, Counted, LimitRange, Quantity, RangeLimit, Resource, ResourceQuota, Role, Size,
    Sizing,
};

/// A namespace's LimitRanges, as one.
#[derive(Clone, Debug, Default)]
pub struct Ranges {
    pub(super) pod: RangeLimit,
    pub(super) container: RangeLimit,
}

impl Ranges {
    pub fn of<'a>(ranges: impl Iterator<Item = &'a LimitRange>) -> Self {
        let least = |one: Quantity, other: Quantity| one.if_set().into_iter().chain(other.if_set()).min();
        let mut all = Self::default();
        for limit in ranges.flat_map(|range| &range.limits) {
            let joined = match limit.r#type.as_str() {
                "Pod" => &mut all.pod,
                "Container" => &mut all.container,
                _ => continue,
            };
            for it in Resource::ALL {
                joined.min[it] = joined.min[it].max(limit.min[it]);
                joined.max[it] = least(joined.max[it], limit.max[it]).unwrap_or_default();
                joined.max_limit_request_ratio[it] =
                    least(joined.max_limit_request_ratio[it], limit.max_limit_request_ratio[it])
                        .unwrap_or_default();
                joined.default[it] = limit.default[it].if_set().unwrap_or(joined.default[it]);
            }
        }
        all
    }

    pub(crate) fn bounds_pods(&self) -> bool {
        self.pod != RangeLimit::default()
    }

    /// The first rule that these sizes break for this resource, as a clause.
    pub fn refusal(&self, containers: &[Container], sizes: &[Size], resource: Resource) -> Option<String> {
        let of_container = sizes.iter().find_map(|size| broken_rule(&self.container, *size, resource));
        let (rule, scope) = match of_container {
            Some(rule) => (rule, "Container"),
            None => (broken_rule(&self.pod, total(containers, sizes), resource)?, "Pod"),
        };
        Some(format!("it breaks a LimitRange's {rule} for the {} of a {scope}", resource.as_str()))
    }
}

fn broken_rule(rules: &RangeLimit, size: Size, it: Resource) -> Option<&'static str> {
    let (request, limit) = (size.requests[it], size.limits[it].if_set());
    let is_too_loose =
        |ratio: Quantity| limit.is_none_or(|limit| limit.millis() * 1000 > ratio.millis() * request.millis());
    if request < rules.min[it] || limit.is_some_and(|limit| limit < rules.min[it]) {
        Some("min")
    } else if rules.max[it].if_set().is_some_and(|max| limit.is_none_or(|limit| limit.max(request) > max)) {
        Some("max")
    } else {
        rules.max_limit_request_ratio[it].if_set().is_some_and(is_too_loose).then_some("maxLimitRequestRatio")
    }
}

/// The most that a pod's containers have at one time, as init containers take turns beside the sidecars before them.
pub fn peak(containers: &[Container], amount: impl Fn(usize) -> Amounts) -> Amounts {
    Amounts::of(|it| {
        let (mut running, mut peak) = (Quantity::ZERO, Quantity::ZERO);
        for (index, container) in containers.iter().enumerate() {
            peak = peak.max(running + amount(index)[it]);
            running = running + if container.role == Role::Init { Quantity::ZERO } else { amount(index)[it] };
        }
        peak
    })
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
}

impl Demand<'_> {
    pub(crate) fn is_under(&self, quota: &ResourceQuota) -> bool {
        let class = if Qos::of(self.sizes) == Qos::BestEffort { "BestEffort" } else { "NotBestEffort" };
        quota.scopes.matches(&self.sizing.quota_scopes.iter().chain([(class, "")]).collect())
    }

    /// In thousandths.
    fn share(&self, sizes: &[Size], counts: Counted) -> i128 {
        let Size { requests, limits } = total(&self.sizing.containers, sizes);
        match counts {
            Counted::Pods => 1000,
            Counted::Requests(it) => (requests[it] + self.sizing.overhead[it]).millis(),
            Counted::Limits(it) => (limits[it] + self.sizing.overhead[it]).millis(),
        }
    }

    /// The first quota that has no room for them, as a clause.
    pub fn refusal<'q>(&self, quotas: impl Iterator<Item = &'q ResourceQuota>) -> Option<String> {
        quotas.filter(|quota| self.is_under(quota)).find_map(|quota| {
            let short = quota.entries.iter().find(|entry| {
                let needed = self.share(self.sizes, entry.counts);
                let freed = self.replaces.map(|old| self.share(old, entry.counts)).filter(|it| *it >= needed);
                // A quota on limits refuses a container that has none.
                let is_unstated = |it| self.sizes.iter().any(|size| size.limits[it].if_set().is_none());
                (needed > 0 && (needed - freed.unwrap_or(0)) * i128::from(self.count) > entry.left)
                    || matches!(entry.counts, Counted::Limits(it) if is_unstated(it))
            })?;
            let what = match short.counts {
                Counted::Pods => "pods".into(),
                Counted::Requests(it) => format!("requests.{}", it.as_str()),
                Counted::Limits(it) => format!("limits.{}", it.as_str()),
            };
            Some(format!("ResourceQuota {} has no room for it in {what}", quota.meta.key.name))
        })
    }
}
