//! Which pods count against the updated nodes: those that fail there, when their like run well on the others.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::{
    Pool,
    model::{Brake, Excuse, FailedPod, Pace},
    past,
};
use crate::{
    cluster::{Node, Pod, REVISION_LABEL, Readiness},
    disruption::{Record, Rules},
    jobs::rollout::Situation,
    kernel::{
        Key, NodeName, Reference, Timer,
        time::{after, before, seconds},
    },
};

/// How long a pod that keeps crashing is borne. The kubelet has started it three times by then. With less, a pod that
/// crashes once or twice until its node's network is up would halt the rollout.
const CRASH_TIME: SignedDuration = seconds(60);

/// A pod on an old node that is not Ready after this long is failing too, and not just starting. It must be less than
/// [`CRASH_TIME`], or an app that fails everywhere would be blamed on the image first.
const START_TIME: SignedDuration = seconds(30);

/// The pod that stands in for an evicted one is made within this time, even by a StatefulSet that waits out its grace.
const REPLACEMENT_TIME: SignedDuration = seconds(600);

/// Kubernetes' times are in whole seconds, and on several clocks.
const ROUNDING: SignedDuration = seconds(2);

/// This keeps the status small. Workloads beyond it are still cleared by failing on an old node.
const EXCUSED_MAX: usize = 200;

/// A pod that is not Ready on an updated node, for no reason that davit knows but that node.
pub(super) struct Doubt {
    pub evidence: FailedPod,
    /// It is crashing or slow, and not just starting.
    pub is_serious: bool,
    /// It has had its time.
    pub is_overdue: bool,
}

/// Whether the pod is meant to keep running, so that its not being Ready is a fault.
fn is_judged(pod: &Pod) -> bool {
    pod.is_active() && !pod.is_placeholder() && pod.owner.is_some() && pod.owned_by("Job").is_none()
}

fn name_of_workload(pod: &Pod) -> String {
    pod.workload().map(|it| it.to_string()).unwrap_or_default()
}

/// The reverse of [`name_of_workload`].
fn workload_named(text: &str) -> Option<Reference> {
    let (kind, key) = text.split_once(' ')?;
    let Key { namespace, name } = Key::parse(key);
    Some(Reference { namespace, kind: kind.into(), name, api_version: None })
}

fn revision(pod: &Pod) -> Option<&str> {
    pod.revision().or_else(|| pod.labels.get(REVISION_LABEL))
}

fn unready_since(pod: &Pod) -> Timestamp {
    pod.bound_at.max(pod.ready_since)
}

/// Whether the node has a pod that is not Ready, and should be.
pub(super) fn fail_on(situation: Situation<'_>, node: &NodeName) -> bool {
    situation.view.pods_on(node).any(|pod| !pod.ready && is_judged(pod))
}

/// Notes the workloads that have a failing pod on a node that is about to be drained. That pod's replacement would
/// fail anywhere, and nothing would show this once the pod has gone.
pub(super) fn review_excuses(situation: Situation<'_>, pool: &Pool<'_>, excused: &mut Vec<Excuse>) {
    let view = situation.view;
    excused.retain(|excuse| {
        let Some((ready, workload)) = excuse.ready.zip(workload_named(&excuse.workload)) else { return true };
        let mut pods = view.pods_of_workload(&workload).filter(|pod| pod.is_active());
        pods.try_fold(0, |count, pod| pod.ready.then_some(count + 1)).is_none_or(|count: u32| count <= ready)
    });
    let nodes = pool.leaving.iter().filter(|node| node.readiness == Readiness::Ready && !node.is_suspect());
    for pod in nodes.flat_map(|node| view.pods_on(&node.name())).filter(|pod| !pod.ready && is_judged(pod)) {
        let workload = name_of_workload(pod);
        if excused.len() < EXCUSED_MAX && excused.iter().all(|it| it.workload != workload) {
            excused.push(Excuse { workload, ready: pod.workload_id().map(|id| view.serving_count(id)) });
        }
    }
}

/// The pods that put the updated nodes in doubt.
pub(super) fn doubts(
    situation: Situation<'_>,
    pool: &Pool<'_>,
    pace: &Pace,
    brake: &Brake,
    timer: &mut Timer,
) -> Vec<Doubt> {
    let updated: BTreeSet<_> = pool.updated.iter().map(|node| node.name()).collect();
    let (mut doubts, mut others) = (Vec::new(), BTreeMap::new());
    for node in pool.updated.iter().filter(|node| node.readiness == Readiness::Ready && node.note.is_none()) {
        let is_new = |pod: &Pod| unready_since(pod) >= before(brake.since, ROUNDING);
        for pod in
            situation.view.pods_on(&node.name()).filter(|pod| !pod.ready && is_judged(pod) && is_new(pod))
        {
            let workload = name_of_workload(pod);
            if brake.excused.iter().any(|it| it.workload == workload) {
                continue;
            }
            let siblings = (others.entry((pod.workload_id(), revision(pod))))
                .or_insert_with(|| Siblings::of(situation, pod, &updated, timer));
            let has_run =
                siblings.run_elsewhere || (!siblings.are_changing && was_moved(situation, pool, pod));
            if !has_run || siblings.fail_elsewhere || siblings.ready_on.contains(&node.name()) {
                continue;
            }
            let since = unready_since(pod).max(node.readiness_since.unwrap_or_default());
            let since = past(situation, since);
            let timeout = pod_timeout(situation, pace, node);
            let is_slow = timer.set(after(since, CRASH_TIME)).is_due();
            let is_overdue = (is_slow && pod.is_crashing) || timer.set(after(since, timeout)).is_due();
            doubts.push(Doubt {
                evidence: FailedPod {
                    pod: pod.meta.key.to_string(),
                    workload,
                    node: node.name(),
                    since,
                    crashing: pod.is_crashing,
                },
                is_serious: is_slow || is_overdue || pod.is_crashing,
                is_overdue: is_overdue && !siblings.start_elsewhere,
            });
        }
    }
    doubts
}

fn pod_timeout(situation: Situation<'_>, pace: &Pace, node: &Node) -> SignedDuration {
    pace.pod_timeout.unwrap_or_else(|| Rules::of(situation.shared(), Some(node)).settle_timeout())
}

/// How the other pods of one revision of a workload fare.
#[derive(Default)]
struct Siblings {
    /// One is Ready on a node that has not been updated.
    run_elsewhere: bool,
    /// One is failing on such a node.
    fail_elsewhere: bool,
    /// One is starting on such a node, and may yet fail.
    start_elsewhere: bool,
    /// The workload has pods of another revision, so it is being changed itself.
    are_changing: bool,
    /// The updated nodes on which one is Ready.
    ready_on: BTreeSet<NodeName>,
}

impl Siblings {
    fn of(situation: Situation<'_>, pod: &Pod, updated: &BTreeSet<NodeName>, timer: &mut Timer) -> Self {
        let (view, mut siblings) = (situation.view, Self::default());
        for other in pod.workload_id().into_iter().flat_map(|id| view.pods_of(id)).filter(|it| it.is_active())
        {
            if revision(other) != revision(pod) {
                siblings.are_changing = true;
                continue;
            }
            let Some(node) = other.node.as_ref().and_then(|name| view.nodes().named(name)) else { continue };
            if updated.contains(&node.name()) {
                siblings.ready_on.extend(other.ready.then(|| node.name()));
            } else if other.ready {
                siblings.run_elsewhere = true;
            } else if node.readiness == Readiness::Ready && node.note.is_none() && !node.is_suspect() {
                let has_had_time =
                    timer.set(after(past(situation, unready_since(other)), START_TIME)).is_due();
                siblings.fail_elsewhere |= has_had_time || other.is_crashing;
                siblings.start_elsewhere = true;
            }
        }
        siblings
    }
}

/// Whether the pod stands in for a Ready one that a drain took. That is all the proof that a single replica can have.
fn was_moved(situation: Situation<'_>, pool: &Pool<'_>, pod: &Pod) -> bool {
    let took_it = |record: &Record| {
        record.status.workloads.iter().any(|impact| {
            impact.namespace == pod.meta.key.namespace
                && pod.owned_by(&impact.kind) == Some(&impact.name)
                && (before(record.meta.created, ROUNDING)..after(impact.taken_at, REPLACEMENT_TIME))
                    .contains(&pod.meta.created)
        })
    };
    situation.view.short_because_of(pod).is_some()
        || situation.view.records_made_by(pool.rollout).any(took_it)
}

/// Whether the updated nodes have been tried: an app's pod is Ready on one, or the old nodes have no such pod to move.
pub(super) fn have_run(situation: Situation<'_>, pool: &Pool<'_>) -> bool {
    let hosts_app = |node: &&Node| {
        situation.view.pods_on(&node.name()).any(|pod| pod.ready && is_judged(pod) && !pod.belongs_to_node)
    };
    pool.updated.iter().any(hosts_app) || !pool.outdated.iter().any(hosts_app)
}
