//! The OOM kills of the past, from the pods that show them and from kube-state-metrics.

use std::ops::Range;

use jiff::Timestamp;

use super::{MEMORY_STEP, at_second};
use crate::{
    cluster::{Pod, Role, Size},
    kernel::Name,
};

/// An OOM kill in the past.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PastKill {
    /// The pod's name.
    pub pod: Name,
    /// The container's name.
    pub container: Name,
    /// When it was, or the end of the hour in which it was.
    pub at: Timestamp,
    /// The bytes that the container requested then, or 0 if that is not known.
    pub request: u64,
    /// The same for its limit.
    pub limit: u64,
}

impl PastKill {
    /// The last kill of each of the pod's containers.
    pub(super) fn shown_by(pod: &Pod) -> impl Iterator<Item = Self> {
        pod.sizing.containers.iter().filter(|it| it.role != Role::Init).filter_map(|container| {
            // A resize may have answered the kill. Were the new size taken for too small, each reading of the
            // history would raise it again.
            let size = if pod.sizing.generation <= 1 { container.spec } else { Size::default() };
            let [request, limit] = [size.requests, size.limits].map(|it| it.memory.in_units_of(1000));
            let (pod, at) = (pod.meta.key.name.clone(), container.killed()?.1);
            Some(Self { pod, container: container.name.clone(), at, request, limit })
        })
    }

    /// The request that was too small, for a container that has the size `now`.
    ///
    /// A limit keeps its ratio to the request. If that ratio has fallen since, a bump of the old request alone could
    /// leave the limit below the one that killed it.
    pub(super) fn had(&self, now: Size) -> u64 {
        let share =
            now.limits.memory.if_set().map(|it| now.requests.memory.millis() as f64 / it.millis() as f64);
        self.request.max((self.limit as f64 * share.unwrap_or(0.0)) as u64)
    }

    fn is_of_same_container(&self, other: &Self) -> bool {
        (&self.pod, &self.container) == (&other.pod, &other.container)
    }

    /// How many seconds later than the other this one is, beyond what the hours of a record explain.
    fn lag(&self, other: &Self) -> i64 {
        self.at.as_second() - other.at.as_second() - 2 * MEMORY_STEP
    }
}

/// The kills within `range`, the latest first. Of two reports of one kill, that with no size is left out.
pub(super) fn reconciled(shown: &[PastKill], mut all: Vec<PastKill>, range: &Range<i64>) -> Vec<PastKill> {
    // A record dates a kill by when it first shows, which is too late if Prometheus has dropped older data.
    all.retain(|kill| !shown.iter().any(|last| last.is_of_same_container(kill) && kill.lag(last) > 0));
    all.extend_from_slice(shown);
    let sized: Vec<_> = all.iter().filter(|kill| kill.request > 0).cloned().collect();
    let is_told_better = |kill: &PastKill| {
        sized
            .iter()
            .any(|other| other.is_of_same_container(kill) && kill.lag(other).max(other.lag(kill)) <= 0)
    };
    all.retain(|kill| kill.at.as_second() > range.start && (kill.request > 0 || !is_told_better(kill)));
    all.iter_mut().for_each(|kill| kill.at = kill.at.min(at_second(range.end)));
    all.sort_by_key(|kill| std::cmp::Reverse(kill.at));
    all
}
