//! This replica's memory of what it was asked. It covers the time until the record has the same, and is never stored
//! anywhere else.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::{
    model::{Answer, Ask, HoldReason, PassReason, Verdict},
    waits::Case,
};
use crate::{
    cluster::{ClusterView, Node, Pod},
    disruption::{EvictionReason, Record, Tool},
    jobs::View,
    kernel::{
        Change, Key, Meta, NodeName, Timer, Uid, WorkloadId,
        time::{after, is_future, seconds, whole_millis},
    },
};

/// How long an ask is remembered. By then it is stored, or its hold has failed open.
const MEMORY: SignedDuration = seconds(60);
/// An eviction that was let through shows in the view within this time, unless the API server has refused it.
const FLIGHT: SignedDuration = seconds(2);
/// The most callers that a record names, and the longest name.
pub(super) const USERS_MAX: usize = 8;
const USER_CHARS_MAX: usize = 256;

/// What the guard keeps in the view.
#[derive(Clone, Debug, Default)]
pub(in crate::jobs) struct GuardIndex {
    pub(super) nodes: BTreeMap<NodeName, Asks>,
    /// The pod of each workload that was let through last, and when.
    passed: BTreeMap<WorkloadId, (Meta, Timestamp)>,
    swept_at: Timestamp,
}

/// What has been asked about one node.
#[derive(Clone, Debug, Default)]
pub(super) struct Asks {
    pub node_uid: Uid,
    pub users: Vec<String>,
    pub tool: Tool,
    pub reason: EvictionReason,
    pub asked_at: Timestamp,
    pub admitted_at: Option<Timestamp>,
    pub pods: BTreeMap<Uid, Asked>,
}

/// What has been asked about one pod.
#[derive(Clone, Debug, Default)]
pub(super) struct Asked {
    pub key: Key,
    pub asked_at: Timestamp,
    pub held_since: Option<Timestamp>,
    /// What it was held for, if the last answer was a hold.
    held_for: Option<HoldReason>,
    /// Since when it has waited for its annotation alone, and when that was seen to arrive.
    pub untold_since: Option<Timestamp>,
    pub told_at: Option<Timestamp>,
    /// Since when the view has been too poor for every answer about it.
    pub doubted_since: Option<Timestamp>,
}

impl Asked {
    /// Whether the last hold was one that has ended for lack of time.
    pub fn is_out_of_time(&self, case: &Case<'_>, timer: &mut Timer) -> bool {
        let is_timed =
            |it| !matches!(it, HoldReason::Replacement | HoldReason::Annotation | HoldReason::View);
        self.held_for.is_some_and(is_timed) && !case.has_time(timer)
    }
}

impl GuardIndex {
    fn asks(&self, node: &Node) -> Option<&Asks> {
        self.nodes.get(&node.name()).filter(|asks| asks.node_uid == node.meta.uid)
    }

    pub(super) fn asked(&self, node: &Node, pod: &Pod) -> Option<&Asked> {
        self.asks(node)?.pods.get(&pod.meta.uid)
    }

    pub(super) fn admitted_at(&self, node: &Node) -> Option<Timestamp> {
        self.asks(node)?.admitted_at
    }

    /// A pod of the same workload that was let through a moment ago, and that the view still shows as serving.
    pub(super) fn last_passed<'a>(
        &self,
        view: &'a ClusterView,
        pod: &Pod,
        now: Timestamp,
    ) -> Option<&'a Pod> {
        let (meta, time) = self.passed.get(&pod.workload_id().filter(|_| pod.is_replaced_when_lost())?)?;
        let other = view.pods().last_seen().get(&meta.key)?;
        (now < after(*time, FLIGHT) && other.meta.uid == meta.uid && other.is_serving()).then_some(other)
    }

    /// Forgets what is old, or from before a step of the clock.
    pub(in crate::jobs) fn sweep(&mut self, now: Timestamp) {
        if (self.swept_at..after(self.swept_at, FLIGHT)).contains(&now) {
            return;
        }
        self.swept_at = now;
        let is_within = |time: Timestamp, span| now < after(time, span) && !is_future(time, now);
        self.passed.retain(|_, (_, time)| is_within(*time, FLIGHT));
        self.nodes.retain(|_, asks| {
            asks.pods.retain(|_, asked| is_within(asked.asked_at, MEMORY));
            is_within(asks.asked_at, MEMORY)
        });
    }
}

impl View {
    /// Keeps what any eviction does to an app, so that the guard's record can take it over.
    pub fn follow_evictions(&mut self) {
        self.shared.await_evictions();
    }

    /// Remembers an answer. Returns the node whose record may now lack something.
    pub fn note_answer(&mut self, ask: &Ask, answer: &Answer, now: Timestamp) -> Option<NodeName> {
        let (trace, now) = (answer.trace.as_ref()?, whole_millis(now));
        let pod = self.shared.pods.get(&ask.pod)?;
        let name = trace.node.key.node_name();
        let asks = self.guard.nodes.entry(name.clone()).or_default();
        if asks.node_uid != trace.node.uid {
            *asks = Asks { node_uid: trace.node.uid.clone(), ..Asks::default() };
        }
        let user: String = ask.user.chars().filter(|it| !it.is_control()).take(USER_CHARS_MAX).collect();
        if !asks.users.contains(&user) && asks.users.len() < USERS_MAX {
            asks.users.push(user);
        }
        (asks.tool, asks.reason, asks.asked_at) = (answer.tool, trace.reason, now);
        if trace.admits {
            asks.admitted_at = Some(now);
        }
        let asked = asks.pods.entry(pod.meta.uid.clone()).or_default();
        (asked.key, asked.asked_at, asked.held_for) = (ask.pod.clone(), now, None);
        asked.doubted_since = match answer.verdict {
            Verdict::Hold { reason: HoldReason::View, .. } => asked.doubted_since.or(Some(now)),
            Verdict::Pass { reason: PassReason::FailedOpen, .. } => asked.doubted_since,
            _ => None,
        };
        if let Verdict::Hold { reason, .. } = answer.verdict {
            asked.held_for = Some(reason);
            asked.held_since.get_or_insert(now);
            if reason == HoldReason::Annotation {
                asked.untold_since.get_or_insert(now);
            }
        } else if let Some(id) = pod.workload_id() {
            self.guard.passed.insert(id, (pod.meta.clone(), now));
        }
        Some(name)
    }

    /// Forgets each hold that its record has let go of, so that a caller who comes back begins a new one. With the old
    /// one's time, the undoing of its surge would be taken for a reset by someone else.
    pub(in crate::jobs) fn guard_record_changed(&mut self, Change { key, old }: &Change<Record>) {
        let Some(old) = old.as_ref().filter(|old| !old.has_ended()) else { return };
        let asks = old.node_name().and_then(|name| self.guard.nodes.get_mut(name));
        let Some((asks, origin)) = asks.zip(old.spec.eviction.as_ref()) else { return };
        let kept = self
            .shared
            .records
            .get(key)
            .filter(|it| !it.has_ended())
            .and_then(|it| it.spec.eviction.as_ref());
        for held in &origin.pods {
            if kept.is_none_or(|it| it.pods.iter().all(|pod| pod.uid != held.uid)) {
                asks.pods.remove(&held.uid);
            }
        }
    }

    /// Notes when a pod that is asked for gets its annotation.
    pub(in crate::jobs) fn guard_pod_changed(&mut self, Change { key, old }: &Change<Pod>) {
        let Some(old) = old.as_ref().filter(|old| old.warning.is_none()) else { return };
        let asks = old.node.as_ref().and_then(|name| self.guard.nodes.get_mut(name));
        if let Some(asked) = asks.and_then(|asks| asks.pods.get_mut(&old.meta.uid))
            && self.shared.pods.get(key).is_some_and(|pod| pod.warning.is_some())
        {
            asked.told_at = Some(self.shared.heartbeats.now);
        }
    }
}
