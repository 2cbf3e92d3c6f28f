//! The built-in taints and labels that follow from a node's state.
//!
//! Upstream's are `doNoScheduleTaintingPass` and `reconcileNodeLabels`:
//! <https://github.com/kubernetes/kubernetes/blob/master/pkg/controller/nodelifecycle/node_lifecycle_controller.go>

use jiff::Timestamp;

use super::{NodeMonitor, action::HealthChange, eviction};
use crate::{
    cluster::{CORDON_TAINT_KEY, ConditionStatus, Node, Taint},
    kernel::time::{is_future, whole_millis, whole_seconds},
};

const NOT_READY: &str = "node.kubernetes.io/not-ready";
const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
/// Each taint's key, with the condition and status that call for it. The first two also come as NoExecute.
const BY_CONDITION: [(&str, &str, ConditionStatus); 6] = [
    (NOT_READY, "Ready", ConditionStatus::False),
    (UNREACHABLE, "Ready", ConditionStatus::Unknown),
    ("node.kubernetes.io/memory-pressure", "MemoryPressure", ConditionStatus::True),
    ("node.kubernetes.io/disk-pressure", "DiskPressure", ConditionStatus::True),
    ("node.kubernetes.io/pid-pressure", "PIDPressure", ConditionStatus::True),
    ("node.kubernetes.io/network-unavailable", "NetworkUnavailable", ConditionStatus::True),
];
/// Each stable label, with the deprecated one that is kept equal to it.
const COPIED_LABELS: [(&str, &str); 2] =
    [("kubernetes.io/os", "beta.kubernetes.io/os"), ("kubernetes.io/arch", "beta.kubernetes.io/arch")];

pub(super) fn is_built_in_no_execute(taint: &Taint) -> bool {
    taint.is_no_execute() && [NOT_READY, UNREACHABLE].contains(&taint.key.as_str())
}

/// The key of the NoExecute taint that the node's state calls for.
pub(super) fn no_execute_key(node: &Node) -> Option<&'static str> {
    BY_CONDITION[..2].iter().find(|(_, kind, status)| node.has_condition(kind, *status)).map(|(key, ..)| *key)
}

/// A taint whose `timeAdded` is `now`.
pub(super) fn stamped(key: &str, effect: &str, now: Timestamp) -> Taint {
    Taint {
        effect: effect.into(),
        time_added: Some(whole_seconds(now).to_string()),
        ..Taint::no_schedule(key, "")
    }
}

impl NodeMonitor<'_> {
    /// Adds to `change` whatever makes the node's taints and labels match its state. The first NoExecute taint is
    /// left to the plan for zones.
    pub(super) fn sync_taints_and_labels(&self, change: &mut HealthChange) {
        let (node, now) = (self.node, self.situation.now);
        let mut taints = change.taints.take().unwrap_or_else(|| node.taints.clone());
        let by_condition = BY_CONDITION.map(|(key, kind, status)| (key, node.has_condition(kind, status)));
        for (key, is_wanted) in by_condition.into_iter().chain([(CORDON_TAINT_KEY, node.cordoned)]) {
            let is_it = |taint: &Taint| taint.key == key && taint.effect == "NoSchedule";
            if !is_wanted {
                taints.retain(|taint| !is_it(taint));
            } else if !taints.iter().any(is_it) {
                taints.push(stamped(key, "NoSchedule", now));
            }
        }
        // One write swaps `not-ready` and `unreachable`. The new taint keeps the old one's time, so that no pod's
        // wait starts again.
        let wanted = no_execute_key(node);
        let is_stale =
            |taint: &mut Taint| is_built_in_no_execute(taint) && Some(taint.key.as_str()) != wanted;
        let stale = taints.extract_if(.., is_stale).last();
        if let Some((stale, key)) = stale.zip(wanted)
            && !taints.iter().any(is_built_in_no_execute)
        {
            let since = eviction::taint_since(node, &stale, now).unwrap_or(now);
            taints.push(stamped(key, "NoExecute", since));
        }

        let mut note = change.note.take().unwrap_or_else(|| node.health_note.clone());
        let undated = taints.iter().filter(|taint| {
            taint.is_no_execute() && taint.added_at().is_none_or(|time| is_future(time, now))
        });
        let sighting = |taint| {
            (
                eviction::sighting_key(taint),
                eviction::taint_since(node, taint, now).unwrap_or(whole_millis(now)),
            )
        };
        note.taints_seen = undated.map(sighting).collect();
        change.note = Some(note).filter(|note| *note != node.health_note);
        change.taints = Some(taints).filter(|taints| *taints != node.taints);
        for (stable, beta) in COPIED_LABELS {
            if let Some(value) = node.labels.get(stable).filter(|value| node.labels.get(beta) != Some(value))
            {
                change.labels.insert(beta, value.to_owned());
            }
        }
    }
}
