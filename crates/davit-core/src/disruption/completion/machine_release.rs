//! The one place that decides whether a machine may be released: to its hook, its group, Cluster API or Azure.
//!
//! A Drained phase alone proves nothing. A fence-only record has it with every pod running, and a pod can come after it.

use jiff::SignedDuration;

use crate::{
    cluster::{ConditionType, Marker, Node, Pod, Readiness},
    disruption::{
        DrainBehavior, PodRules, Situation,
        budget::gate,
        fence,
        record::{Deadline, Phase, Record},
    },
    kernel::{
        Outcome, Step, Timer,
        time::{after, seconds},
    },
};

/// After being unready for this long, a machine may be released with pods that tolerate the fence. A node that has
/// been unready for less may only be restarting its kubelet, with those pods still serving.
const DOWN_TIME: SignedDuration = seconds(60);
/// How long a machine is held after a write to lift its fence got no answer. By then the write has landed and been
/// seen, or never will: a call takes at most 20 s, and a trusted view is at most 25 s old. With less, a machine
/// could be ended while its node is open to new pods.
const LIFT_TIME: SignedDuration = seconds(45);

/// Why a machine is not released yet.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Hold {
    /// The record's own status tells what the drain is doing.
    Drain,
    /// Something that davit must know is unknown or stale. The words follow "waits for".
    Evidence(String),
    /// A pod that davit will not remove. The words follow "waits for".
    Pod(String),
}

impl Hold {
    /// The reason as a sentence for a status, unless the drain's own message gives it.
    pub fn sentence(&self) -> Option<String> {
        Some(format!("Before its machine is released, it waits for {}.", self.what()?))
    }

    /// The same, in words that follow "waits for".
    pub fn what(&self) -> Option<&str> {
        match self {
            Self::Drain => None,
            Self::Evidence(what) | Self::Pod(what) => Some(what),
        }
    }
}

/// Whether the node's machine may be released for this record.
pub(crate) fn check(
    situation: Situation<'_>,
    node: &Node,
    record: &Record,
    pod_rules: &PodRules,
    timer: &mut Timer,
) -> Result<(), Hold> {
    decide(node, record, || {
        let Situation { view, now, .. } = situation;
        if Deadline::of(record, now).is_some_and(|deadline| timer.set(deadline.at).is_due()) {
            return Ok(());
        }
        if !timer.require_recent(&[view.nodes().current_as_of(), view.records().current_as_of()]) {
            return Err(Hold::Evidence("a current view of nodes and records".into()));
        }
        let lift = situation.history.last(Step::Unfence, &node.meta.uid);
        let unanswered = lift.filter(|it| matches!(it.outcome, Outcome::Unknown(_)));
        if unanswered.is_some_and(|it| timer.set(after(it.at, LIFT_TIME)).is_pending()) {
            return Err(Hold::Evidence("proof that its fence has not been lifted".into()));
        }
        if releases_with_pods_in_place(situation, record) {
            Ok(())
        } else {
            check_pods(situation, node, record, pod_rules, timer)
        }
    })
}

/// As [`check`], for an agent, which may not read pods. It takes the Node's `Drained` condition for them: whoever
/// drains sets that only on a node that it has emptied, and takes it back when a pod comes.
pub(crate) fn check_for_agent(node: &Node, record: &Record) -> Result<(), Hold> {
    let is_empty = node.lifecycle_conditions.iter().any(|it| it.kind == ConditionType::Drained && it.holds);
    decide(node, record, || if is_empty { Ok(()) } else { Err(Hold::Drain) })
}

/// As [`check`], for a record whose Node has been deleted. Deleting a Node does not stop its pods.
pub(super) fn check_without_node(
    situation: Situation<'_>,
    record: &Record,
    timer: &mut Timer,
) -> Result<(), Hold> {
    if record.status.drained_at.is_none() {
        return Err(Hold::Drain);
    }
    let name = record.node_name().ok_or(Hold::Drain)?;
    if releases_with_pods_in_place(situation, record) {
        return Ok(());
    }
    timer.require_current(situation.view.pods()).map_err(|unknown| Hold::Evidence(unknown.to_string()))?;
    let is_left = |pod: &&Pod| pod.is_drainable() && pod.is_active() && !is_named_as_tolerating(record, pod);
    situation
        .view
        .pods_on(name)
        .find(is_left)
        .map_or(Ok(()), |pod| Err(Hold::Pod(format!("pod {}", pod.meta.key))))
}

/// The checks of the record that every release shares. `pods` is asked only once those allow the release.
fn decide(node: &Node, record: &Record, pods: impl FnOnce() -> Result<(), Hold>) -> Result<(), Hold> {
    let is_live = !record.spec.cancelled && record.node_uid() == Some(&node.meta.uid);
    // The status is only as new as the last leader, and the node may have been opened since.
    let is_under_fence = node.fence().is_some_and(|note| record.status.fenced_at == Some(note.since));
    if is_live && is_under_fence && record.status.phase == Some(Phase::Drained) {
        pods()
    } else {
        Err(Hold::Drain)
    }
}

/// aws-node-termination-handler's `cordon-only` completes a hook with the pods in place.
fn releases_with_pods_in_place(situation: Situation<'_>, record: &Record) -> bool {
    situation.settings.causes.cordon_only
        && !situation.settings.heeds_policies
        && !situation.evicts_for(record)
}

/// Passes only if each pod that is left can no longer be stopped, would only be put back, or is to be skipped.
fn check_pods(
    situation: Situation<'_>,
    node: &Node,
    record: &Record,
    pod_rules: &PodRules,
    timer: &mut Timer,
) -> Result<(), Hold> {
    let Situation { view, now, .. } = situation;
    let evicts = situation.evicts_for(record);
    let pods = timer.require_current(view.pods()).map_err(|unknown| Hold::Evidence(unknown.to_string()))?;
    // A drain proves that it has seen every pod before it says Drained. A fence alone does not.
    if !evicts && pods.current_as_of() < record.status.fenced_at.filter(|time| *time <= now) {
        timer.awaits_view = true;
        return Err(Hold::Evidence("a view of its pods from after the fence".into()));
    }
    let is_unready = node.readiness != Readiness::Ready;
    let is_written_off = gate::is_written_off(situation, node, timer);
    let is_down = situation.has_been_unready_for(node, DOWN_TIME, timer);
    for pod in view.pods_on(&node.name()).filter(|pod| pod.is_drainable()) {
        let cannot_be_stopped =
            is_unready && pod.grace_ends.is_some_and(|time| is_written_off || timer.set(time).is_due());
        let comes_back = fence::was_let_through(pod, node) || is_named_as_tolerating(record, pod);
        if cannot_be_stopped || (comes_back && (is_down || is_going_anyway(situation, node, record))) {
            continue;
        }
        if is_skipped(pod_rules, pod, timer)? {
            continue;
        }
        let key = &pod.meta.key;
        return Err(match (evicts, comes_back) {
            (false, _) => Hold::Pod(format!("pod {key}, which davit is set to leave running")),
            (true, true) => Hold::Pod(format!(
                "pod {key}, which tolerates the fence; move it, or label it cluster.x-k8s.io/drain=skip"
            )),
            (true, false) => Hold::Drain,
        });
    }
    Ok(())
}

fn is_named_as_tolerating(record: &Record, pod: &Pod) -> bool {
    record.status.tolerating_pods.as_ref().is_some_and(|names| names.contains(&pod.meta.key.to_string()))
}

/// Whether the machine goes whatever davit does. Holding it then cannot save a pod that would be put back on it
/// each time.
fn is_going_anyway(situation: Situation<'_>, node: &Node, record: &Record) -> bool {
    !record.spec.cause.may_be_voluntary()
        || record.spec.hook.is_some()
        || record.spec.deadline.is_some()
        || situation.view.machine_of(node).is_some_and(|machine| machine.is_deleting)
}

/// Whether the user has said that the pod may go down with its machine.
fn is_skipped(pod_rules: &PodRules, pod: &Pod, timer: &mut Timer) -> Result<bool, Hold> {
    if pod.template.marker == Some(Marker::Skip) {
        return Ok(true);
    }
    let rule = pod_rules.of(pod).inspect_err(|_| timer.awaits_view = true);
    let rule = rule.map_err(|unknown| Hold::Evidence(unknown.to_string()))?;
    Ok(rule.is_some_and(|rule| rule.behavior == DrainBehavior::Skip))
}
