//! The one function from a recommendation to the size of each container.
//!
//! `advise`, below, is that function, and both running and new pods use it. `due.rs` measures how far a pod is from
//! its advice, and `admission.rs` says whether the API server would admit a size.
//!
//! Upstream caps a recommendation in
//! <https://github.com/kubernetes/autoscaler/blob/master/vertical-pod-autoscaler/pkg/utils/vpa/capping.go>, and
//! scales limits in
//! <https://github.com/kubernetes/autoscaler/blob/master/vertical-pod-autoscaler/pkg/utils/vpa/limit_and_request_scaling.go>.

mod admission;
mod due;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use admission::Ranges;
pub(super) use admission::total;
pub(super) use due::{Need, meets_requirements};

use super::model::{Boost, ContainerPolicy, Recommendation, Vpa};
use crate::{
    cluster::{Amounts, Container, Qos, Resource, Role, Size},
    kernel::Quantity,
};

/// A mebibyte, in the thousandths that a `Quantity` counts.
const MEBIBYTE: i128 = (1 << 20) * 1000;

/// What one container should have. The amounts are zero for a resource that the VPA leaves alone.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Advice {
    /// The requests that the container should have, after all capping.
    pub target: Amounts,
    /// The lower bound, capped in the same way.
    pub lower: Amounts,
    /// The upper bound, capped in the same way.
    pub upper: Amounts,
    /// The container's whole new size, with its limits.
    pub size: Size,
}

impl Advice {
    /// Advises this memory in place of a lower target, and moves the bounds with it.
    pub(super) fn raise_memory(&mut self, request: Quantity, limit: Quantity) {
        if self.target.memory.if_set().is_some_and(|target| target < request) {
            (self.target.memory, self.lower.memory) = (request, request);
            self.upper.memory = self.upper.memory.if_set().map_or(Quantity::ZERO, |it| it.max(request));
            (self.size.requests.memory, self.size.limits.memory) = (request, limit);
        }
    }
}

/// The advice for each container. `sizes` are what the containers have now.
pub fn advise(vpa: &Vpa, ranges: &Ranges, containers: &[Container], sizes: &[Size]) -> Vec<Advice> {
    let mut advice: Vec<_> = sizes.iter().map(|size| Advice { size: *size, ..Advice::default() }).collect();
    let by_name = vpa.recommendations.iter().rev().map(|it| (&*it.container_name, it)).collect();
    let policies: Vec<_> = containers.iter().map(|it| vpa.policy(&it.name)).collect();
    for resource in Resource::ALL {
        let capping =
            Capping { recommendations: &by_name, policies: &policies, ranges, containers, sizes, resource };
        let [mut targets, lowers, uppers] = [
            capping.capped(|it| it.target),
            capping.capped(|it| it.lower_bound),
            capping.capped(|it| it.upper_bound),
        ];
        if vpa.lack_of_history().is_some() {
            for (target, size) in targets.iter_mut().zip(sizes).filter(|(it, _)| it.if_set().is_some()) {
                *target = size.requests[resource].max(*target);
            }
        }
        for (index, advice) in
            advice.iter_mut().enumerate().filter(|(index, _)| targets[*index].if_set().is_some())
        {
            advice.target[resource] = targets[index];
            advice.lower[resource] = lowers[index].min(targets[index]);
            advice.upper[resource] =
                uppers[index].if_set().map_or(Quantity::ZERO, |it| it.max(targets[index]));
            advice.size.requests[resource] = targets[index];
            if policies[index].controls_limits {
                advice.size.limits[resource] = capping.limit_for(index, targets[index]);
            }
        }
        // Where the rules leave no better size, such as under a ratio for the whole pod, the old one stays.
        if ranges.refusal(containers, &sizes_of(&advice), resource).is_some() {
            for (advice, size) in advice.iter_mut().zip(sizes) {
                (advice.target[resource], advice.lower[resource], advice.upper[resource]) =
                    Default::default();
                (advice.size.requests[resource], advice.size.limits[resource]) =
                    (size.requests[resource], size.limits[resource]);
            }
        }
    }
    if vpa.mode.resizes()
        && (Qos::of(sizes), Qos::of(&sizes_of(&advice))) == (Qos::Burstable, Qos::Guaranteed)
    {
        stay_burstable(sizes, &mut advice);
    }
    advice
}

pub fn sizes_of(advice: &[Advice]) -> Vec<Size> {
    advice.iter().map(|it| it.size).collect()
}

/// No resize in place may change a pod's QoS class, so one request that would reach its limit stops just short.
fn stay_burstable(sizes: &[Size], advice: &mut [Advice]) {
    for (resource, step) in [(Resource::Cpu, 1), (Resource::Memory, MEBIBYTE)] {
        let mut below =
            advice.iter_mut().zip(sizes).filter(|(_, old)| old.requests[resource] < old.limits[resource]);
        if let Some((advice, old)) = below.find(|(advice, _)| advice.target[resource].millis() > step) {
            let short = advice.target[resource] - Quantity::from_millis(step);
            // The request never moves back from where it is, or each resize would be followed by another.
            let target = if old.limits[resource] == advice.size.limits[resource] {
                short.max(old.requests[resource])
            } else {
                short
            };
            (advice.target[resource], advice.size.requests[resource]) = (target, target);
            advice.lower[resource] = advice.lower[resource].min(target);
            return;
        }
    }
}

/// The size with its start-up boost, as far as its limit and the LimitRanges allow. A container with no CPU request
/// gets no boost.
pub fn boosted(size: Size, boost: Boost, policy: &ContainerPolicy, ranges: &Ranges, max: Quantity) -> Size {
    let (request, limit, cpu) = (size.requests.cpu, size.limits.cpu.if_set(), Resource::Cpu);
    let mut wanted =
        at_most(Quantity::from_millis(request.millis() * i128::from(boost.factor)) + boost.extra, max);
    wanted = match (limit, ranges.container("cpu").max.if_set()) {
        // With a request equal to its limit, the pod could turn Guaranteed, and never be resized back.
        (Some(limit), _) if !policy.controls_limits => wanted.min(limit - Quantity::from_millis(1)),
        (Some(limit), Some(max)) => wanted.min(scaled(cpu, request, max, limit, false)),
        _ => wanted,
    };
    let mut size = size;
    if request.if_set().is_some() && wanted > request {
        size.requests.cpu = wanted;
        if let Some(limit) = limit
            && policy.controls_limits
        {
            size.limits.cpu = scaled(cpu, limit, wanted, request, false);
        }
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

/// What caps one resource of one pod's recommendations.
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
    /// One field of each container's recommendation, capped. The LimitRanges have the last word, as the API server
    /// refuses a pod that breaks them.
    fn capped(&self, field: fn(&Recommendation) -> Amounts) -> Vec<Quantity> {
        let resource = self.resource;
        let recommended = |(container, policy): (&Container, &&ContainerPolicy)| {
            let is_controlled = container.role != Role::Init && policy.controls[resource];
            match self.recommendations.get(&*container.name) {
                Some(own) if is_controlled => field(own)[resource],
                _ => Quantity::ZERO,
            }
        };
        let mut values: Vec<_> = self.containers.iter().zip(self.policies).map(recommended).collect();
        self.fit_pod_range(&mut values);
        for (value, policy) in
            values.iter_mut().zip(self.policies).filter(|(value, _)| value.if_set().is_some())
        {
            *value = at_most((*value).max(policy.min[resource]), policy.max[resource]);
        }
        self.fit_pod_range(&mut values);
        for (index, value) in values.iter_mut().enumerate().filter(|(_, value)| value.if_set().is_some()) {
            *value = self.fit_container_range(index, *value);
        }
        values
    }

    fn fit_container_range(&self, index: usize, value: Quantity) -> Quantity {
        let (resource, range, size) =
            (self.resource, self.ranges.container(self.resource.as_str()), self.sizes[index]);
        let value = value.max(range.min);
        if !self.policies[index].controls_limits {
            let (limit, one) = (size.limits[resource], Quantity::from_millis(1000));
            let ratio = range.max_limit_request_ratio.if_set();
            let floor = ratio.map_or(Quantity::ZERO, |ratio| scaled(resource, limit, one, ratio, true));
            return at_most(value.max(floor), limit);
        }
        let ceiling = match (range.max.if_set(), self.limit(index), size.requests[resource].if_set()) {
            (Some(max), Some(limit), Some(request)) => scaled(resource, request, max, limit, false),
            (Some(max), Some(_), None) => max,
            _ => Quantity::ZERO,
        };
        at_most(value, ceiling)
    }

    /// Scales the values into the LimitRanges' bounds for a whole pod. Containers with no value keep their size, so
    /// the others make up the whole difference.
    fn fit_pod_range(&self, values: &mut [Quantity]) {
        let (resource, range) = (self.resource, self.ranges.pod(self.resource.as_str()));
        // Of each pair of sums, the first is for the containers that can change, and the second for the rest.
        let (mut requests, mut limits) = ([Quantity::ZERO; 2], [Quantity::ZERO; 2]);
        for (index, value) in
            values.iter().enumerate().filter(|(index, _)| self.containers[*index].role != Role::Init)
        {
            let request = value.if_set().unwrap_or(self.sizes[index].requests[resource]);
            let part = usize::from(value.if_set().is_none());
            requests[part] = requests[part] + request;
            limits[part] = limits[part] + self.limit_for(index, request);
        }
        let (min, max) = (range.min, range.max);
        let (by, of, rounds_up) = if requests[0] + requests[1] < min {
            (min - requests[1], requests[0], true)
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
        self.sizes[index].limits[self.resource].if_set().or(self
            .ranges
            .container(self.resource.as_str())
            .default
            .if_set())
    }

    /// A limit that the VPA controls keeps its ratio to the request.
    fn limit_for(&self, index: usize, request: Quantity) -> Quantity {
        match (self.limit(index), self.sizes[index].requests[self.resource].if_set()) {
            (None, _) => Quantity::ZERO,
            (Some(limit), _) if !self.policies[index].controls_limits => limit,
            (Some(limit), Some(old)) if old != limit => {
                scaled(self.resource, limit, request, old, false).max(request)
            }
            // A request of zero gives no ratio, and so no ground to lower the container's own limit.
            (_, None) => request.max(self.sizes[index].limits[self.resource]),
            _ => request,
        }
    }
}
