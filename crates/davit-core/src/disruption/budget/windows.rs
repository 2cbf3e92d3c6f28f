//! When voluntary work may start: within a window of every policy that has some, and of the node's pods.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::wait::Wait;
use crate::{
    cluster::{Node, Pod},
    disruption::record::{QueueReason, Record, Rules},
    kernel::{Timer, WeeklyWindow, time::after},
};

impl<'a> Rules<'a> {
    /// The windows of each policy that has some.
    pub(crate) fn window_sets(&self) -> Vec<&'a [WeeklyWindow]> {
        self.policies.iter().map(|policy| &policy.windows[..]).filter(|set| !set.is_empty()).collect()
    }

    /// The window that voluntary work waits for, in words that follow "Waiting for".
    pub(crate) fn closed_window(&self, timer: &mut Timer) -> Option<String> {
        let now = self.situation.now;
        let (policy, opens) = self.policies.iter().find_map(|policy| {
            let opens = WeeklyWindow::next_of(&policy.windows, now)?.start;
            timer.set(opens).is_pending().then_some((&policy.meta.key, opens))
        })?;
        Some(match WeeklyWindow::next_overlap(&self.window_sets(), opens) {
            Some(time) => format!("a window of DisruptionPolicy {policy}, which opens next at {time}"),
            None => format!(
                "a window of DisruptionPolicy {policy}, but those of the node's policies never overlap"
            ),
        })
    }

    /// Each distinct set of windows that the node's Ready pods have, with the first pod that has it.
    pub(crate) fn pod_windows(&self, node: &Node) -> BTreeMap<&'a [WeeklyWindow], &'a Pod> {
        let mut sets = BTreeMap::new();
        for pod in self.situation.view.pods_on(&node.name()).filter(|it| it.is_serving() && it.is_drainable())
        {
            if let Some(Ok(windows)) = pod.template.deferral.as_ref().map(|it| &it.windows)
                && !windows.is_empty()
            {
                sets.entry(&windows[..]).or_insert(pod);
            }
        }
        sets
    }
}

/// The window that the record waits for. A scale-down takes only a machine that is one too many, and waits for none.
pub(super) fn obstacle(rules: &Rules<'_>, record: &Record, node: &Node, timer: &mut Timer) -> Option<Wait> {
    if record.spec.rollout.as_ref().is_some_and(|origin| origin.scale_down) {
        return None;
    }
    if let Some(what) = rules.closed_window(timer) {
        return Some(Wait::new(QueueReason::Window, what));
    }
    // Another tool's evictions are held pod by pod, since that tool has closed the node already.
    if record.spec.eviction.is_some() {
        return None;
    }
    let (pod, opens) = awaited_pod(rules, node)?;
    if !rules.heeds_deferrals(&[record], timer) {
        return None;
    }
    let now = rules.situation.now;
    // A pod that goes, or loses its annotation, outdates no plan of the queue.
    timer.set(opens.min(after(now, super::room::RECHECK)));
    let ends = rules.deferral_ends(record.status.deferred_since.unwrap_or(now));
    let when =
        if opens <= ends { format!("at {opens}") } else { format!("too late, so the wait ends at {ends}") };
    Some(Wait::new(QueueReason::Deferred, format!("the window of pod {}, which comes {when}", pod.meta.key)))
}

/// A pod whose window the node waits for, and when the wait ends. The node stays open until all its pods can go
/// together. If they never can, the drain starts with the first, and holds each of the others until its time.
fn awaited_pod<'a>(rules: &Rules<'a>, node: &Node) -> Option<(&'a Pod, Timestamp)> {
    let (now, pods) = (rules.situation.now, rules.pod_windows(node));
    let opening =
        |(set, pod): (&&[WeeklyWindow], &&'a Pod)| Some((*pod, WeeklyWindow::next_of(set, now)?.start));
    let (last, _) = pods.iter().filter_map(opening).max_by_key(|(_, opens)| *opens)?;
    let sets: Vec<_> = pods.keys().copied().chain(rules.window_sets()).collect();
    let awaited = match WeeklyWindow::next_overlap(&sets, now) {
        Some(time) => (last, time),
        None => pods.iter().filter_map(opening).min_by_key(|(_, opens)| *opens)?,
    };
    (now < awaited.1).then_some(awaited)
}
