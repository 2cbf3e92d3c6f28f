//! How far a pod is from its advice.
//!
//! Upstream:
//! <https://github.com/kubernetes/autoscaler/blob/master/vertical-pod-autoscaler/pkg/updater/priority/priority_processor.go>

use std::ops::Range;

use jiff::{SignedDuration, Timestamp};

use super::Advice;
use crate::{
    cluster::{Container, Resource, Size},
    jobs::vpa::model::EvictionRequirement,
    kernel::Quantity,
};

/// How much a pod needs its new size.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Need {
    /// The first request that is absent or out of its bounds, in a sentence.
    pub outside: Option<String>,
    /// Whether any request is below its target.
    pub grows: bool,
    /// Over both resources, the sum of how far the total is off, as a share of the requests.
    pub difference: f64,
    /// How long the shortest run lasted that has lately ended for want of memory.
    pub killed_after: Option<SignedDuration>,
}

impl Need {
    /// The need of these containers. Only an OOM kill that falls within `lately` counts.
    pub fn of<'a>(
        containers: impl Iterator<Item = (&'a Container, (&'a Size, &'a Advice))> + Clone,
        lately: &Range<Timestamp>,
    ) -> Self {
        let mut need = Self::default();
        for resource in Resource::ALL {
            let (mut requests, mut targets) = (0, 0);
            for (container, (size, advice)) in containers.clone() {
                let Some(target) = advice.target[resource].if_set() else { continue };
                let (request, lower, upper) =
                    (size.requests[resource], advice.lower[resource], advice.upper[resource]);
                let say = |side: &str, bound| {
                    let (request, bound) = (resource.print(request), resource.print(bound));
                    format!(
                        "The {} request of {} is {request}, {side} bound of {bound}.",
                        resource.as_str(),
                        container.name
                    )
                };
                need.outside = need.outside.or_else(|| match request.if_set() {
                    None => {
                        Some(format!("Container {} has no {} request.", container.name, resource.as_str()))
                    }
                    Some(_) if request < lower => Some(say("below the lower", lower)),
                    Some(_) if upper.if_set().is_some() && request > upper => {
                        Some(say("above the upper", upper))
                    }
                    Some(_) => None,
                });
                need.grows |= request < target;
                requests += request.millis();
                targets += target.millis();
                let run = container
                    .killed()
                    .filter(|(_, to)| lately.contains(to))
                    .map(|(from, to)| to.duration_since(from));
                need.killed_after = need.killed_after.into_iter().chain(run).min();
            }
            need.difference += (requests - targets).abs() as f64 / requests.max(1) as f64;
        }
        need
    }
}

/// Whether the change meets the VPA's `evictionRequirements`. One container with advice must meet them all, or lack a
/// request.
///
/// Upstream:
/// <https://github.com/kubernetes/autoscaler/blob/master/vertical-pod-autoscaler/pkg/updater/priority/scaling_direction_pod_eviction_admission.go>
pub(crate) fn meets_requirements(
    requirements: &[EvictionRequirement],
    sizes: &[Size],
    advice: &[Advice],
) -> bool {
    let meets = |(size, advice): (&Size, &Advice)| {
        let holds = |requirement: &EvictionRequirement| {
            requirement.resources.iter().any(|it| {
                advice.target[*it].if_set().is_some_and(|target| match requirement.wants_higher {
                    true => target > size.requests[*it],
                    false => target < size.requests[*it],
                })
            })
        };
        Resource::ALL.iter().any(|it| size.requests[*it] == Quantity::ZERO) || requirements.iter().all(holds)
    };
    sizes.iter().zip(advice).filter(|(_, advice)| advice.target != Default::default()).any(meets)
}
