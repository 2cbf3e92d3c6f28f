//! Whether the API server would admit a pod of some size, by its namespace's LimitRanges.
//!
//! The rules for LimitRanges are those of
//! <https://github.com/kubernetes/kubernetes/blob/master/plugin/pkg/admission/limitranger/admission.go>.

use std::collections::BTreeMap;

use crate::{
    cluster::{Amounts, Bounds, Container, LimitRange, Resource, Size, asked, highest},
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

/// The most of each resource that a pod's containers have at one time.
fn peak(containers: &[Container], amount: impl Fn(usize) -> Amounts) -> Amounts {
    Amounts::of(|it| highest(containers, |index| amount(index)[it]))
}

pub(crate) fn total(containers: &[Container], sizes: &[Size]) -> Size {
    Size {
        requests: peak(containers, |index| sizes[index].requests),
        limits: peak(containers, |index| sizes[index].limits),
    }
}
