//! The record of another tool's evictions from one node. `jobs/guard` writes it, and answers that tool from it.
//!
//! Such a record takes a slot like any other, but davit raises no fence and evicts nothing for it. It therefore has
//! a subject of its own, which keeps it out of the node's drain.

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{lifecycle::Standing, model::Record, rules::Rules, status::Phase};
use crate::{
    cluster::{Node, Pod},
    disruption::{DisruptionView, Situation},
    kernel::{
        NodeName, Subject, Timer, Uid, named_variants,
        time::{after, is_future, seconds, whole_seconds},
    },
};

/// A caller that has been silent for this long has stopped, and its open node takes no slot. Karpenter and
/// cluster-autoscaler ask every 10 s at the least, and an ask is stored within 10 s more.
const SILENCE: SignedDuration = seconds(60);
/// The replica that was asked may have seen the node's cordon or taint this much sooner than the leader.
const MARK_LAG: SignedDuration = seconds(2);
/// No `undoAfter` counts as less, or a surge could be undone between two tries of a caller that has not stopped.
const UNDO_AFTER_MIN: SignedDuration = seconds(30);
/// The most of a hold that is kept for the replacement, so that a long wait for a slot does not cost a pod its surge.
const REPLACEMENT_SHARE_MAX: SignedDuration = seconds(300);

/// Who is evicting pods from the node, and which of them davit has held.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EvictionOrigin {
    /// The users and service accounts that have asked: the first 8.
    #[schemars(length(max = 8), inner(length(max = 256)))]
    pub users: Vec<String>,
    /// The tool that asked last, as told by its marks on the node and on the eviction.
    pub tool: Tool,
    /// Why it evicts. Pods that read their annotations are told this.
    pub reason: EvictionReason,
    /// When it last asked, to within 10 s.
    pub asked_at: Timestamp,
    /// When the guard let the node go ahead with no slot.
    pub admitted_at: Option<Timestamp>,
    /// The pods whose eviction has been held, and is still asked for: the first 250.
    #[serde(default)]
    #[schemars(length(max = 250))]
    pub pods: Vec<HeldPod>,
}

/// A pod whose eviction has been held.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HeldPod {
    /// The pod, as namespace/name.
    #[schemars(length(max = 317))]
    pub pod: String,
    /// Its UID.
    #[schemars(length(max = 64))]
    pub uid: Uid,
    /// When it was first held. The bound on its hold counts from then.
    pub since: Timestamp,
    /// When it was last asked for.
    pub asked_at: Timestamp,
}

named_variants!(
    /// A caller of the eviction API, as far as davit tells them apart. `kubectl drain` and kured are `Other`.
    Tool {
        #[default]
        Other,
        Karpenter,
        ClusterAutoscaler,
        Descheduler
    }
);

named_variants!(
    /// Why another tool evicts a pod.
    EvictionReason {
        #[default]
        Unknown,
        Consolidation,
        Drift,
        ScaleDown,
        Drain
    }
);

impl EvictionOrigin {
    /// Whether the caller had cordoned or tainted the node, whatever it has done since.
    pub(crate) fn has_closed_node(&self) -> bool {
        self.tool == Tool::Karpenter || self.reason != EvictionReason::Unknown
    }

    /// Who has asked and why, as in "Karpenter (system:serviceaccount:karpenter:karpenter), for Drift".
    pub fn asker(&self) -> String {
        let users = self.users.join(", ");
        let who = if self.tool == Tool::Other { users } else { format!("{} ({users})", self.tool) };
        if self.reason == EvictionReason::Unknown { who } else { format!("{who}, for {}", self.reason) }
    }
}

/// How long one caller is held, and how long what was done for it outlasts its last try.
#[derive(Clone, Copy)]
pub(crate) struct Patience {
    hold_max: SignedDuration,
    pub undo_after: SignedDuration,
}

impl Patience {
    pub fn of(rules: &Rules<'_>, node: &Node, tool: Tool, reason: EvictionReason) -> Self {
        let is_spot = node.labels.get("karpenter.sh/capacity-type") == Some("spot");
        let hold_minutes = match tool {
            // Karpenter gives no reason when the cloud takes a machine back, which leaves two minutes.
            Tool::Karpenter if is_spot && reason == EvictionReason::Unknown => 1,
            // It would wait for ever, but its replacement node is paid for meanwhile. The other two give up at no
            // cost to anyone, and come back later.
            Tool::Karpenter | Tool::ClusterAutoscaler | Tool::Descheduler => 60,
            // This may be a managed upgrade, and the least patient of those fails after 15 minutes.
            Tool::Other => 12,
        };
        let undo_minutes = match tool {
            Tool::ClusterAutoscaler | Tool::Descheduler => 15,
            _ if node.is_closed_by_others() => 5,
            _ => 1,
        };
        let by_policy = rules.for_evictions(|it| it.max_hold.as_ref()?.get());
        let hold_max = match by_policy {
            Some(length) if hold_minutes == 1 => length.min(seconds(60)),
            length => length.unwrap_or(seconds(hold_minutes * 60)),
        };
        let undo_after = rules.for_evictions(|it| it.undo_after.as_ref()?.get());
        Self { hold_max, undo_after: undo_after.unwrap_or(seconds(undo_minutes * 60)).max(UNDO_AFTER_MIN) }
    }

    /// When a pod that has been held since this time is let through, whatever it waits for.
    pub fn hold_ends(self, since: Timestamp) -> Timestamp {
        after(since, self.hold_max)
    }

    /// When it stops waiting for anything but its replacement.
    pub fn turn_ends(self, since: Timestamp) -> Timestamp {
        after(since, self.hold_max - (self.hold_max / 3).min(REPLACEMENT_SHARE_MAX))
    }
}

impl DisruptionView {
    /// The records of other tools' evictions from the node, ended ones included.
    pub fn evictions_on<'a>(&'a self, node: &NodeName) -> impl Iterator<Item = &'a Record> + use<'a> {
        self.records_of(&Subject::Evictions(node.clone()))
    }

    /// The live record that lists the pod as held, and its entry there.
    pub(crate) fn hold_of(&self, pod: &Pod) -> Option<(&Record, &HeldPod)> {
        let mut live =
            self.evictions_on(pod.node.as_ref()?).filter(|it| !it.has_ended() && !it.spec.cancelled);
        live.find_map(|record| {
            let pods = &record.spec.eviction.as_ref()?.pods;
            Some((record, pods.iter().find(|held| held.uid == pod.meta.uid)?))
        })
    }
}

/// Each pod that the record lists as held, and that has yet to be evicted.
pub(crate) fn held_pods<'a>(
    view: &'a DisruptionView,
    origin: &'a EvictionOrigin,
    node: &Node,
) -> impl Iterator<Item = (&'a Pod, &'a HeldPod)> + use<'a> {
    let entry = |pod: &'a Pod| Some((pod, origin.pods.iter().find(|held| held.uid == pod.meta.uid)?));
    view.pods_on(&node.name()).filter(|pod| pod.is_active()).filter_map(entry)
}

/// When the first of the record's held pods stops waiting: for its node's turn while that is `Queued`, or at all.
pub(super) fn hold_ends_at(
    situation: Situation<'_>,
    origin: &EvictionOrigin,
    node: &Node,
    phase: Phase,
) -> Option<Timestamp> {
    let since = held_pods(situation.view, origin, node).map(|(_, held)| held.since).min()?;
    let patience = Patience::of(&Rules::of(situation, Some(node)), node, origin.tool, origin.reason);
    match phase {
        Phase::Queued => Some(whole_seconds(patience.turn_ends(since))),
        Phase::Draining => Some(whole_seconds(patience.hold_ends(since))),
        _ => None,
    }
}

/// Where the record stands by itself. It is `Draining` for as long as its caller is at work.
pub(super) fn standing(
    situation: Situation<'_>,
    record: &Record,
    origin: &EvictionOrigin,
    node: &Node,
    timer: &mut Timer,
) -> Standing {
    let Situation { view, history, now, .. } = situation;
    let is_closed = node.is_closed_by_others();
    let drainable = || view.pods_on(&node.name()).filter(|pod| pod.is_drainable());
    // On an old view the caller would only seem to have stopped.
    if situation.current_nodes_and_records(timer).is_err() || timer.require_current(view.pods()).is_err() {
        return if record.status.phase == Some(Phase::Noted) {
            Standing::Noted(SILENT)
        } else {
            Standing::Draining
        };
    }
    if is_closed && drainable().next().is_none() {
        return Standing::Ending(Phase::Finished, "Every pod has left the node.");
    }
    let patience = Patience::of(&Rules::of(situation, Some(node)), node, origin.tool, origin.reason);
    let asked_at = if is_future(origin.asked_at, now) { history.began } else { origin.asked_at };
    // A caller that opens the node again has given up, and must not take a slot that it will not use.
    let silence =
        if origin.has_closed_node() && !is_closed { MARK_LAG } else { SILENCE.min(patience.undo_after) };
    if timer.set(after(asked_at, silence)).is_pending() {
        return Standing::Draining;
    }
    // A caller is also silent while it waits for pods to stop.
    let is_under_way = is_closed && record.has_started();
    let has_held_pods = held_pods(view, origin, node).next().is_some();
    let is_kept =
        (is_under_way || has_held_pods) && timer.set(after(asked_at, patience.undo_after)).is_pending();
    match (is_kept, is_under_way) {
        (true, true) => Standing::Draining,
        (true, false) => Standing::Noted(SILENT),
        (false, true) if !has_held_pods && drainable().any(|pod| is_stopping(pod, timer)) => {
            Standing::Draining
        }
        (false, _) => Standing::Ending(Phase::Finished, "The caller has stopped asking."),
    }
}

const SILENT: &str =
    "The caller has stopped asking. What was done for it is kept for a while, in case it comes back.";

fn is_stopping(pod: &Pod, timer: &mut Timer) -> bool {
    pod.grace_ends.is_some_and(|time| timer.set(after(time, SILENCE)).is_pending())
}
