//! Readings of nodes, pods and workloads that several checks share.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use jiff::Timestamp;
use serde_json::Value;

use crate::{
    cluster::names::{AUTOSCALER_TAINT, KARPENTER_TAINT, LEADER_LEASE, OUT_OF_SERVICE},
    engine::state::State,
    server::{Change, Kind, Object, list, text, time},
};

/// The object's creation time, in whole seconds.
pub fn created(object: &Object) -> Timestamp {
    time(&object.metadata()["creationTimestamp"]).unwrap_or_default()
}

/// The most that any clock has been wrong by. A check on a time allows for it.
pub fn skew(state: &State) -> Duration {
    // A process whose clock was stepped has only the server's Date header, which is in whole seconds.
    let doubt = Duration::from_secs((state.lasting.clock_step.load(Relaxed) != 0).into());
    state.processes.iter().map(|process| process.skew.unsigned_abs()).fold(doubt, Duration::max)
}

/// The count that the Deployment's owner wants, whatever davit has added.
pub fn original_replicas(deployment: &Object) -> usize {
    deployment.label("replicas-in-git").and_then(|count| count.parse().ok()).unwrap_or_default()
}

/// The Deployment that selects the pod.
pub fn deployment_of<'a>(state: &'a State, pod: &Object) -> Option<&'a Arc<Object>> {
    state.store().all(Kind::Deployment).find(|deployment| deployment.selects(pod))
}

/// Whether a drain has anything to do with the pod.
pub fn is_drainable(pod: &Object) -> bool {
    let mut owners = list(&pod.metadata()["ownerReferences"]).iter();
    !pod.has_finished()
        && pod.annotation("kubernetes.io/config.mirror").is_none()
        && owners.all(|owner| owner["kind"] != "DaemonSet")
}

/// The longest that the node had been unready, at any moment from `since`. `None` if it was Ready throughout.
pub fn unready_for(state: &State, node: &Object, since: Timestamp) -> Option<Duration> {
    let (mut unready_since, mut longest) = (None, None);
    let changes = state.store().changes_after(0).iter();
    let changes =
        changes.filter(|change| change.object.kind == Kind::Node && change.object.uid() == node.uid());
    let steps = changes.map(|change| (change.at, change.object.is("Ready")));
    for (at, is_ready) in steps.chain([(state.now(), true)]) {
        if !is_ready {
            unready_since.get_or_insert(at);
        } else if let Some(began) = unready_since.take()
            && at >= since
        {
            longest = longest.max(Some(at.duration_since(began).unsigned_abs()));
        }
    }
    longest
}

/// Whether the pod is Ready and not terminating.
pub fn is_serving(pod: &Object) -> bool {
    pod.is("Ready") && !pod.is_terminating()
}

/// The pod's own grace period.
pub fn grace(pod: &Object) -> Duration {
    Duration::from_secs(pod.spec()["terminationGracePeriodSeconds"].as_u64().unwrap_or(30))
}

/// The PDBs that select the pod.
pub fn pdbs_of<'a>(state: &'a State, pod: &'a Object) -> impl Iterator<Item = &'a Arc<Object>> {
    state.store().all(Kind::Pdb).filter(|budget| budget.selects(pod))
}

/// Every version of the Node that was current at some moment from `since`.
pub fn versions_since<'a>(
    state: &'a State,
    node: &'a Object,
    since: Timestamp,
) -> impl Iterator<Item = &'a Arc<Object>> {
    state.store().held_since(Kind::Node, since).filter(|version| version.uid() == node.uid())
}

/// The app's Ready pods. With `on_ready_nodes`, those on any other node do not count.
pub fn ready_pods(state: &State, app: &str, on_ready_nodes: bool) -> usize {
    let is_up =
        |pod: &Object| state.store().get(Kind::Node, pod.node_name()).is_some_and(|it| it.is("Ready"));
    let pods = state.store().all(Kind::Pod).filter(|pod| pod.label("app") == Some(app) && is_serving(pod));
    pods.filter(|pod| !on_ready_nodes || is_up(pod)).count()
}

/// Each app that has an owner, with the number of pods that it wants.
pub fn apps(state: &State) -> impl Iterator<Item = (&str, usize)> {
    let sets = [Kind::ReplicaSet, Kind::StatefulSet].into_iter().flat_map(|kind| state.store().all(kind));
    sets.map(|set| {
        let wanted = set.spec()["replicas"].as_u64().unwrap_or_default();
        (text(&set.spec()["selector"]["matchLabels"]["app"]), wanted as usize)
    })
}

/// Whether the Node has the `out-of-service` taint.
pub fn is_out_of_service(node: &Object) -> bool {
    node.taints().iter().any(|taint| taint["key"] == OUT_OF_SERVICE)
}

/// Whether this is the Lease of davit's leader, and not a kubelet's.
pub fn is_leader_lease(object: &Object) -> bool {
    object.kind == Kind::Lease && object.key == LEADER_LEASE
}

/// The status of a Node's Ready condition.
pub fn readiness(node: &Object) -> &str {
    node.condition("Ready").map_or("", |ready| text(&ready["status"]))
}

/// Whether the change takes a pod that was serving out of service.
pub fn stops_serving(change: &Change) -> bool {
    change.before.as_deref().is_some_and(is_serving) && !change.after().is_some_and(|pod| is_serving(pod))
}

/// Whether the pod tolerates every taint, and so a fence too.
pub fn tolerates_fence(pod: &Object) -> bool {
    list(&pod.spec()["tolerations"]).iter().any(|toleration| text(&toleration["key"]).is_empty())
}

/// Whether the taint is that of an autoscaler which is removing the node.
pub fn is_autoscalers(taint: &Value) -> bool {
    taint["key"] == AUTOSCALER_TAINT || taint["key"] == KARPENTER_TAINT
}
