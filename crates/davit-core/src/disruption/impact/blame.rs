//! What a change to a pod means for its workload: whether a disruption took the pod, which one, and when.

use jiff::{SignedDuration, Timestamp};

use crate::{
    cluster::{Node, Pdb, Pod, Readiness},
    disruption::{
        DisruptionView,
        record::{Phase, Record},
    },
    kernel::{
        Cause, NodeName, Reference, Subject, Uid, WorkloadId,
        time::{after, seconds, whole_millis},
    },
};

/// Kubernetes cuts its times to whole seconds, so the middle of that second is the best guess.
const HALF_SECOND: SignedDuration = SignedDuration::from_millis(500);
/// A change that is seen later than this after the pod's own time for it goes by that time. Any other goes by
/// davit's clock, which has milliseconds and cannot be a kubelet's wrong one.
const LATE: SignedDuration = SignedDuration::from_millis(1250);
/// An eviction may land this long after its drain has ended, which is the longest that a call takes.
pub(super) const EVICTION_FLIGHT: SignedDuration = seconds(20);
/// The pods of a deleted Node stay Ready until Kubernetes collects them. That takes a minute, or more under load.
const COLLECTION_TIME: SignedDuration = seconds(600);

/// A step in a workload's count of Ready pods.
#[derive(Clone, Debug)]
pub(super) struct Step {
    pub workload: WorkloadId,
    /// `None` for a pod that has gone, and left no time behind.
    pub at: Option<Timestamp>,
    /// 1, -1, or 0 for the removal of a pod that was not counted.
    pub by: i32,
    pub loss: Option<Loss>,
}

/// A pod that a disruption took.
#[derive(Clone, Debug)]
pub(super) struct Loss {
    pub workload: Reference,
    pub node: NodeName,
    /// `None` for a node that has died, or an eviction that the guard has let through, with no record yet.
    pub record: Option<Uid>,
    /// It is such an eviction.
    pub is_eviction: bool,
    pub pdb_overridden: bool,
    pub grace_cut: bool,
}

impl DisruptionView {
    /// The step that a pod's change from `old` makes, if it stops serving or is removed. `new` is the same pod.
    pub(super) fn step_down(&self, old: &Pod, new: Option<&Pod>) -> Option<Step> {
        let is_removed = old.is_active() && new.is_none_or(|pod| pod.grace_ends.is_some());
        let has_stopped = old.is_serving() && !new.is_some_and(Pod::is_serving);
        if !(is_removed || has_stopped) || !is_app(old) {
            return None;
        }
        let at = new.map(|pod| {
            let is_by_kubelet = has_stopped && stopped_at(pod) < deleted_at(pod);
            if is_by_kubelet { self.time_of(pod.ready_since) } else { self.server_time_of(deleted_at(pod)) }
        });
        let mut loss = self.blame(old, new, at.unwrap_or(self.now()));
        if is_removed && let Some(loss) = &mut loss {
            let pod = new.unwrap_or(old);
            loss.grace_cut = pod.is_grace_cut();
            loss.pdb_overridden = self.was_deleted_past_pdb(old, pod, &loss.node);
        }
        let by = -i32::from(has_stopped);
        match (old.workload_id(), loss) {
            (Some(workload), loss) => {
                let is_marked = loss.as_ref().is_some_and(|loss| loss.grace_cut || loss.pdb_overridden);
                (has_stopped || is_marked).then_some(Step { workload, at, by, loss })
            }
            // A pod with no owner may yet come back, until it is deleted.
            (None, Some(loss)) if is_removed => {
                Some(Step { workload: id_of(&loss.workload), at, by: 0, loss: Some(loss) })
            }
            (None, _) => None,
        }
    }

    fn blame(&self, old: &Pod, new: Option<&Pod>, at: Timestamp) -> Option<Loss> {
        let name = old.node.as_ref()?;
        let node = self.nodes.named(name);
        // The fence may have been lifted while the eviction was on its way.
        let is_evicted = new.unwrap_or(old).is_disruption_target;
        if node.is_some_and(|node| !self.is_taken_with(node, new)) && !is_evicted {
            return None;
        }
        let record = self.culprit_for(new.unwrap_or(old), name, at);
        let is_dead = node.is_none_or(|node| node.readiness != Readiness::Ready)
            || new.is_some_and(|pod| pod.is_marked_unready);
        // The guard answers from memory, so its record may come after the pod has gone.
        let is_eviction = !is_dead && self.impact.awaits_evictions && new.unwrap_or(old).is_evicted;
        (record.is_some() || is_dead || is_eviction)
            .then(|| Loss { is_eviction, ..Loss::of(old, name, record) })
    }

    /// As [`Self::culprit`], or else the record of the tool that evicted this pod.
    pub(super) fn culprit_for(&self, pod: &Pod, name: &NodeName, at: Timestamp) -> Option<&Record> {
        let could_be = |record: &&Record| {
            pod.is_evicted
                && is_about(record, self.nodes.named(name))
                && record.meta.created < after(at, EVICTION_FLIGHT)
                && record.status.ended_at.is_none_or(|time| at < after(time, seconds(1)))
        };
        self.culprit(name, at)
            .or_else(|| self.evictions_on(name).filter(could_be).max_by_key(|it| it.meta.created))
    }

    /// The record to blame for a pod that the node lost at this time. Of several, it is the one that left no choice.
    pub(super) fn culprit(&self, name: &NodeName, at: Timestamp) -> Option<&Record> {
        let node = self.nodes.named(name);
        let margin = if node.is_some() { EVICTION_FLIGHT } else { COLLECTION_TIME };
        let has_begun = |since: Timestamp| since <= after(at, seconds(1));
        // A record's status is written after its fence, and may be later than the first evictions.
        let is_emptied =
            |node: &Node| node.is_deleting || node.note.as_ref().is_some_and(|note| has_begun(note.since));
        let could_be = |record: &&Record| {
            let is_live = !record.has_ended() && has_begun(record.meta.created);
            is_about(record, node)
                && record.status.ended_at.is_none_or(|time| at < after(time, margin))
                && (takes_machine(record)
                    || record.status.fenced_at.is_some_and(has_begun)
                    || (is_live && node.is_some_and(is_emptied)))
        };
        self.records_of(&Subject::Node(name.clone())).filter(could_be).min_by_key(|record| {
            let is_idle = matches!(record.status.phase, Some(Phase::Noted | Phase::Scheduled));
            let is_over = record.status.ended_at.is_some_and(|time| time < at);
            let may_wait = record.spec.cause.may_be_voluntary();
            (is_over, may_wait, !record.has_started(), is_idle, record.meta.created)
        })
    }

    /// davit marks a pod before it deletes it, and so does the eviction API. The mark may have failed, though.
    pub(super) fn was_deleted_past_pdb(&self, old: &Pod, pod: &Pod, node: &NodeName) -> bool {
        if pod.is_disruption_target {
            return pod.is_deleted_by_davit && !self.pdbs_covering(pod).is_empty();
        }
        let is_pressed = |record: &Record| record.has_started() && record.spec.deadline.is_some();
        // A pod that was never seen terminating may have been evicted.
        pod.grace_ends.is_some()
            && self.records_of(&Subject::Node(node.clone())).any(is_pressed)
            && Pdb::would_refuse(&self.pdbs_covering(old), old)
    }

    /// When a change happened that has just been seen, and for which a kubelet gives this time. One from before the
    /// watch was last current is put down to the kubelet's clock, which at worst makes an outage look longer.
    pub(super) fn time_of(&self, stated: Timestamp) -> Timestamp {
        let is_credible = Some(after(stated, seconds(1))) >= self.pods.current_as_of();
        if is_credible { self.server_time_of(stated) } else { self.now() }
    }

    /// The same for a time that the API server has set, which is always believed. An overloaded server ends its
    /// watches on time, though it has yet to deliver what has happened.
    fn server_time_of(&self, stated: Timestamp) -> Timestamp {
        let guess = middle(stated);
        if after(guess, LATE) < self.now() { guess } else { self.now() }
    }

    pub(super) fn now(&self) -> Timestamp {
        whole_millis(self.cluster.heartbeats.now)
    }
}

impl Loss {
    pub fn of(pod: &Pod, node: &NodeName, record: Option<&Record>) -> Self {
        let key = &pod.meta.key;
        let bare = || Reference {
            namespace: key.namespace.clone(),
            kind: "Pod".into(),
            name: key.name.clone(),
            api_version: None,
        };
        Self {
            workload: pod.workload().unwrap_or_else(bare),
            node: node.clone(),
            record: record.map(|record| record.meta.uid.clone()),
            is_eviction: false,
            pdb_overridden: false,
            grace_cut: false,
        }
    }
}

/// Whether the pod is an app's, or has no owner. A DaemonSet's goes with its node, and a Job's may simply finish.
pub(super) fn is_app(pod: &Pod) -> bool {
    let is_bare = pod.owner.is_none() && !pod.belongs_to_node;
    (pod.is_replaced_when_lost() || is_bare) && !pod.is_placeholder()
}

/// Whether the record tells of a machine that goes or has failed, whatever davit does.
pub(super) fn takes_machine(record: &Record) -> bool {
    let cause = record.spec.cause;
    (!cause.may_be_voluntary() || cause == Cause::Unhealthy) && !record.spec.cancelled
}

/// Whether the record means this Node, and not an earlier one of the same name.
pub(super) fn is_about(record: &Record, node: Option<&Node>) -> bool {
    node.zip(record.node_uid()).is_none_or(|(node, uid)| node.meta.uid == *uid)
}

pub(super) fn id_of(workload: &Reference) -> WorkloadId {
    WorkloadId::of(&workload.namespace, &workload.kind, &workload.name)
}

/// The best guess at a time that Kubernetes has cut to whole seconds.
pub(super) fn middle(stated: Timestamp) -> Timestamp {
    after(stated, HALF_SECOND)
}

/// When a pod that served stopped to, by its own account.
pub(super) fn stopped_at(pod: &Pod) -> Timestamp {
    if pod.ready { deleted_at(pod) } else { deleted_at(pod).min(pod.ready_since) }
}

/// When the pod began to terminate, or the end of time if it has not.
pub(super) fn deleted_at(pod: &Pod) -> Timestamp {
    pod.grace_ends.map_or(Timestamp::MAX, |end| after(end, -seconds(pod.grace_given.into())))
}
