//! How long a workload would go without the pods that a drain takes, judged by how long its pods took to start.

use crate::{
    cluster::{Placement, Pod},
    jobs::View,
};

/// A pod that turned Ready later than this after it was scheduled has more likely recovered than started.
const START_SECONDS_MAX: i64 = 3600;

/// The seconds for which a workload would lack pods. `None` stands for no end that can be foreseen.
pub(super) struct Downtime {
    /// With no Ready pod.
    pub down: Option<i64>,
    /// With fewer Ready pods than now.
    pub degraded: Option<i64>,
}

/// The downtime of the workload whose Ready pods these are, when they leave together and `staying` others do not.
/// `at_once` is how many of them its PDB lets go at a time, if it has one that keeps any pod.
pub(super) fn downtime(
    view: &View,
    leaving: &[&Placement<'_>],
    staying: usize,
    at_once: Option<usize>,
) -> Downtime {
    let Some(pod) = leaving.first().map(|it| it.pod) else {
        return Downtime { down: Some(0), degraded: Some(0) };
    };
    let gap = gap_seconds(view, pod);
    let placed = leaving.iter().filter(|it| pod.is_replaced_when_lost() && !it.lacks_room()).count();
    let rounds = at_once.map_or(1, |count| leaving.len().div_ceil(count.max(1)));
    let down = match placed {
        _ if staying > 0 || rounds > 1 => Some(0),
        0 => None,
        _ => gap,
    };
    let rounds = i64::try_from(rounds).unwrap_or(i64::MAX);
    let degraded = if placed < leaving.len() { None } else { gap.map(|gap| gap.saturating_mul(rounds)) };
    Downtime { down, degraded }
}

/// The time from a pod's eviction until its replacement is Ready: the median of the starts of its workload's pods.
fn gap_seconds(view: &View, pod: &Pod) -> Option<i64> {
    let peers = view.pods_of(pod.workload_id()?).filter(|peer| peer.is_serving());
    let starts = peers.map(|peer| peer.ready_since.duration_since(peer.bound_at).as_secs());
    let mut starts: Vec<_> = starts.filter(|seconds| (0..=START_SECONDS_MAX).contains(seconds)).collect();
    starts.sort_unstable();
    // The times are in whole seconds, and no start takes none.
    let start = (*starts.get(starts.len() / 2)?).max(1);
    // A StatefulSet makes the next pod only once this one has stopped, which may take all of its grace.
    let stop = if pod.owned_by("StatefulSet").is_some() { pod.template.grace.as_secs() } else { 0 };
    Some(start.saturating_add(stop))
}
