//! The pods that a voluntary drain waits for, and does not evict.

use jiff::SignedDuration;

use crate::{
    cluster::{Marker, Node, Pod, Readiness},
    disruption::{Situation, policy::PodRule, record::Rules},
    kernel::{
        NodeName, Timer,
        time::{after, seconds, whole_seconds},
    },
};

/// How long a new pod gets to become Ready. No disruption took such a pod, so no loss is waited for. One that is
/// not Ready by this age is broken, and a drain goes on without it.
const START_TIME: SignedDuration = seconds(30);

/// Why the pod stays, in a sentence.
pub(crate) fn pod_hold(
    situation: Situation<'_>,
    rules: &Rules<'_>,
    node: &Node,
    pod: &Pod,
    timer: &mut Timer,
) -> Option<String> {
    marker_hold(pod, timer).or_else(|| policy_hold(situation, rules, node, pod, timer))
}

/// The pod's do-not-disrupt marker, in a sentence, while that lasts.
fn marker_hold(pod: &Pod, timer: &mut Timer) -> Option<String> {
    match pod.template.marker? {
        Marker::DoNotDisrupt { key, until: None } => Some(format!("It has {key}.")),
        Marker::DoNotDisrupt { key, until: Some(until) } if timer.set(until).is_pending() => {
            Some(format!("It has {key}, until {}.", whole_seconds(until)))
        }
        _ => None,
    }
}

/// Why a policy has the pod stay, in a sentence.
pub(super) fn policy_hold(
    situation: Situation<'_>,
    rules: &Rules<'_>,
    node: &Node,
    pod: &Pod,
    timer: &mut Timer,
) -> Option<String> {
    let now = situation.now;
    let patience = rules.for_drain(|drain| drain.wait_for_jobs.as_ref()?.get());
    if let Some((job, patience)) = pod.owned_by("Job").zip(patience) {
        let until = after(node.note.as_ref().map_or(now, |note| note.since), patience);
        if timer.set(until).is_pending() {
            return Some(format!("Its Job {job} has until {} to finish.", whole_seconds(until)));
        }
    }
    if pod.owner.is_none()
        && !pod.is_safe_to_evict
        && rules.for_drain(|drain| drain.bare_pods) == Some(PodRule::Wait)
    {
        return Some("No controller would replace it, and the policy says barePods: Wait.".into());
    }
    let has_data = pod.has_local_data && !pod.may_lose_local_data && !pod.belongs_to_node;
    (has_data && rules.for_drain(|drain| drain.empty_dir) == Some(PodRule::Wait))
        .then(|| "It has an emptyDir volume, and the policy says emptyDir: Wait.".into())
}

/// Why the pod stays for its workload's sake, in a sentence.
pub(crate) fn shortage(
    situation: Situation<'_>,
    node: &Node,
    pod: &Pod,
    timer: &mut Timer,
) -> Option<String> {
    if !pod.is_serving() || node.readiness != Readiness::Ready {
        return None;
    }
    let why = match shortage_from_elsewhere(situation, node, pod) {
        Some(why) => why,
        None => {
            let starting = starting_sibling(situation, node, pod, timer)?;
            format!("It is its workload's last Ready pod, and {} is starting.", starting.meta.key.name)
        }
    };
    // A change to another node's pods outdates no plan of this one.
    timer.awaits_view = true;
    Some(why)
}

/// Why the pod stays, if another node has left its workload short. Drains that have slots were allowed to run
/// together. Any other disruption came on top of them, and this drain must not add to what it took.
pub(crate) fn shortage_from_elsewhere(situation: Situation<'_>, node: &Node, pod: &Pod) -> Option<String> {
    let has_slot = |name: &NodeName| situation.view.slots().iter().any(|slot| slot.node == *name);
    let other = situation.view.short_because_of(pod).filter(|it| **it != node.name() && !has_slot(it))?;
    Some(format!("Its workload has yet to get back the pods that it lost with {other}."))
}

/// A new pod on another node, as in a rolling update, if this one is all that serves meanwhile.
fn starting_sibling<'a>(
    situation: Situation<'a>,
    node: &Node,
    pod: &Pod,
    timer: &mut Timer,
) -> Option<&'a Pod> {
    let Situation { view, now, .. } = situation;
    let id = pod.workload_id().filter(|id| pod.is_replaced_when_lost() && view.serving_count(*id) == 1)?;
    let fenced_at = node.note.as_ref().map_or(now, |note| note.since);
    view.pods_of(id).find(|other| {
        other.is_active()
            && other.node.as_ref().is_some_and(|name| *name != node.name())
            && timer.set(after(other.meta.created.min(fenced_at), START_TIME)).is_pending()
    })
}
