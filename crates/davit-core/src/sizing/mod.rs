//! The one function from a recommendation to the size of each container.

mod due;
mod qos;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use due::Need;
pub(crate) use due::meets_requirements;
pub use qos::Qos;

use crate::model::{
    Amounts, Boost, Container, ContainerPolicy, LimitRange, Quantity, RangeLimit, Recommendation, Resource,
    Role, Size, Vpa,
};

/// A namespace's LimitRanges, as one.
#[derive(Clone, Debug, Default)]
pub struct Ranges {
    pod: RangeLimit,
    container: RangeLimit,
}

impl Ranges {
    pub fn of<'a>(ranges: impl Iterator<Item = &'a LimitRange>) -> Self {
        let mut all = Self::default();
        for limit in ranges.flat_map(|range| &range.limits) {
            let joined = match limit.r#type.as_str() {
                "Pod" => &mut all.pod,
                "Container" => &mut all.container,
                _ => continue,
            };
            for it in Resource::ALL {
                joined.min[it] = joined.min[it].max(limit.min[it]);
                joined.max[it] = at_most(joined.max[it].if_set().unwrap_or(limit.max[it]), limit.max[it]);
                joined.default[it] = limit.default[it].if_set().unwrap_or(joined.default[it]);
            }
        }
        all
    }

    pub(crate) fn admit_cpu_of(&self, sizes: &[Size]) -> bool {
        self.pod
            .max
            .cpu
            .if_set()
            .is_none_or(|max| sizes.iter().map(|size| size.limits.cpu).sum::<Quantity>() <= max)
    }
}

/// What one container should have. The amounts are zero for a resource that the VPA leaves alone.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Advice {
    pub target: Amounts,
    pub lower: Amounts,
    pub upper: Amounts,
    /// Its whole new size.
    pub size: Size,
}

/// One for each container. `sizes` are what they have now.
pub fn advise(vpa: &Vpa, ranges: &Ranges, containers: &[Container], sizes: &[Size]) -> Vec<Advice> {
    let mut advice: Vec<_> = sizes.iter().map(|size| Advice { size: *size, ..Advice::default() }).collect();
    let by_name = vpa.recommendations.iter().rev().map(|it| (&*it.container_name, it)).collect();
    let policies: Vec<_> = containers.iter().map(|it| vpa.policy(&it.name)).collect();
    for resource in Resource::ALL {
        let capping =
            Capping { recommendations: &by_name, policies: &policies, ranges, containers, sizes, resource };
        let [targets, lowers, uppers] = [
            capping.capped(|it| it.target),
            capping.capped(|it| it.lower_bound),
            capping.capped(|it| it.upper_bound),
        ];
        for (index, advice) in
            advice.iter_mut().enumerate().filter(|(index, _)| targets[*index].if_set().is_some())
        {
            (advice.target[resource], advice.lower[resource], advice.upper[resource]) =
                (targets[index], lowers[index], uppers[index]);
            advice.size.requests[resource] = targets[index];
            if policies[index].controls_limits {
                advice.size.limits[resource] = capping.limit_for(index, targets[index]);
            }
        }
    }
    advice
}

/// The size with its start-up boost, as far as its limit and the LimitRanges allow. One with no request has none.
pub fn boosted(size: Size, boost: Boost, policy: &ContainerPolicy, ranges: &Ranges, max: Quantity) -> Size {
    let (request, limit, cpu) = (size.requests.cpu, size.limits.cpu.if_set(), Resource::Cpu);
    let mut wanted =
        at_most(Quantity::from_millis(request.millis() * i128::from(boost.factor)) + boost.extra, max);
    wanted = match (limit, ranges.container.max.cpu.if_set()) {
        // Equal to it, the pod could turn Guaranteed, and never be resized back.
        (Some(limit), _) if !policy.controls_limits => wanted.min(limit - Quantity::from_millis(1)),
        (Some(limit), Some(max)) => wanted.min(scaled(cpu, request, max, limit, false)),
        _ => wanted,
    };
    let mut size = size;
    if request.if_set().is_some() && wanted > request {
        size.requests.cpu = wanted;
        let raised =
            limit.filter(|_| policy.controls_limits).map(|limit| scaled(cpu, limit, wanted, request, false));
        size.limits.cpu = raised.unwrap_or(size.limits.cpu);
    }
    size
}

fn at_most(value: Quantity, ceiling: Quantity) -> Quantity {
    ceiling.if_set().map_or(value, |ceiling| value.min(ceiling))
}

/// `value * by / of`, in whole millicores or bytes.
pub fn scaled(resource: Resource, value: Quantity, by: Quantity, of: Quantity, rounds_up: bool) -> Quantity {
    let (product, divisor) = (value.millis() * by.millis(), of.millis().max(1) * resource.unit());
    let units = product / divisor + i128::from(rounds_up && product % divisor > 0);
    Quantity::from_millis(units.max(1).saturating_mul(resource.unit()))
}

struct Capping<'a> {
    /// By the container's name.
    recommendations: &'a BTreeMap<&'a str, &'a Recommendation>,
    /// One for each container.
    policies: &'a [&'a ContainerPolicy],
    ranges: &'a Ranges,
    containers: &'a [Container],
    sizes: &'a [Size],
    resource: Resource,
}

impl Capping<'_> {
    /// The VPA's policy comes after the LimitRanges, and so overrides them.
    fn capped(&self, field: fn(&Recommendation) -> Amounts) -> Vec<Quantity> {
        let (resource, range) = (self.resource, &self.ranges.container);
        let recommended = |(container, policy): (&Container, &&ContainerPolicy)| {
            let is_controlled = container.role != Role::Init && policy.controls[resource];
            let own = self.recommendations.get(&*container.name);
            own.filter(|_| is_controlled).map_or(Quantity::ZERO, |own| field(own)[resource])
        };
        let mut values: Vec<_> = self.containers.iter().zip(self.policies).map(recommended).collect();
        self.fit_pod_range(&mut values);
        for (index, value) in values.iter_mut().enumerate().filter(|(_, value)| value.if_set().is_some()) {
            let (policy, size) = (self.policies[index], self.sizes[index]);
            let ceiling =
                match (range.max[resource].if_set(), self.limit(index), size.requests[resource].if_set()) {
                    (Some(max), Some(limit), Some(request)) => scaled(resource, request, max, limit, false),
                    (Some(max), Some(_), None) => max,
                    _ => Quantity::ZERO,
                };
            *value = at_most((*value).max(range.min[resource]), ceiling);
            *value = at_most((*value).max(policy.min[resource]), policy.max[resource]);
            if !policy.controls_limits {
                *value = at_most(*value, size.limits[resource]);
            }
        }
        values
    }

    /// Containers with no value keep their size, so the others make up the whole difference.
    fn fit_pod_range(&self, values: &mut [Quantity]) {
        let (resource, range) = (self.resource, &self.ranges.pod);
        let (mut requests, mut limits) = ([Quantity::ZERO; 2], [Quantity::ZERO; 2]);
        for (index, value) in
            values.iter().enumerate().filter(|(index, _)| self.containers[*index].role != Role::Init)
        {
            let (request, is_fixed) =
                (value.if_set().unwrap_or(self.sizes[index].requests[resource]), value.if_set().is_none());
            let part = usize::from(is_fixed);
            (requests[part], limits[part]) =
                (requests[part] + request, limits[part] + self.limit_for(index, request));
        }
        let (min, max) = (range.min[resource], range.max[resource]);
        let (by, of, rounds_up) = if limits[0] + limits[1] == Quantity::ZERO {
            return;
        } else if requests[0] + requests[1] < min {
            (min - requests[1], requests[0], resource == Resource::Cpu)
        } else if limits[0] + limits[1] > max && max > limits[1] {
            (max - limits[1], limits[0], false)
        } else {
            return;
        };
        for value in values.iter_mut().filter(|value| value.if_set().is_some()) {
            *value = scaled(resource, *value, by, of, rounds_up);
        }
    }

    fn limit(&self, index: usize) -> Option<Quantity> {
        self.sizes[index].limits[self.resource]
            .if_set()
            .or(self.ranges.container.default[self.resource].if_set())
    }

    /// The limit keeps its ratio to the request.
    fn limit_for(&self, index: usize, request: Quantity) -> Quantity {
        match (self.limit(index), self.sizes[index].requests[self.resource].if_set()) {
            (None, _) => Quantity::ZERO,
            (Some(limit), Some(old)) if old != limit => {
                scaled(self.resource, limit, request, old, false).max(request)
            }
            _ => request,
        }
    }
}
