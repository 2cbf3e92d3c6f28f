//! Which nodes the rollout has in hand: it takes on those that are due, and lets go of those that are done or stuck.

use jiff::SignedDuration;

use super::{
    Maintainer,
    model::{Deferred, InPlaceState, NodeInHand},
};
use crate::{
    cluster::{Node, Work, WorkOrder},
    disruption::{Record, RolloutOrigin, is_stuck},
    jobs::{
        Plan,
        rollout::{brake::Signal, create_record, model::RolloutPhase, planner::Goal, verdict::Verdict},
    },
    kernel::{
        Amount, Cause, Timer,
        time::{after, is_future, seconds, whole_millis},
    },
};

/// The default of `maxUnavailable`, which is the default budget's.
const DEFAULT_PERCENT: usize = 10;
/// The most nodes in hand, which keeps the status small. The ledger has about as many slots.
const NODES_MAX: usize = 500;
/// How long a node waits in the queue for a reason of its own before another takes its place.
const QUEUE_PATIENCE: SignedDuration = seconds(20);
/// A node that was put off displaces no other for this long, so that two stuck nodes do not keep trading places.
const DEFERRAL_TIME: SignedDuration = seconds(600);

impl<'a> Maintainer<'a> {
    /// How many of `size` nodes may be in hand. `None` if the limit cannot be read.
    pub(super) fn limit(&self, size: usize) -> Option<usize> {
        let limit = match &self.rollout.spec.max_unavailable {
            None => (size * DEFAULT_PERCENT).div_ceil(100),
            written => {
                Goal::rolling(size as u32, Some(&Amount::Count(0)), written.as_ref())?.unavailable as usize
            }
        };
        Some(limit.min(NODES_MAX))
    }

    /// As [`Self::obstacle`], for a node that is not in hand.
    pub(super) fn obstacle_to_start(&self, node: &Node) -> Option<String> {
        self.obstacle(node).or_else(|| node.note.is_some().then(|| "is fenced for another cause".into()))
    }

    /// The nodes that could start, the best first. A suspect is mended first, and the control plane is touched last.
    fn candidates(&self, due: &[&'a Node], state: &InPlaceState) -> impl Iterator<Item = &'a Node> {
        let deferred_at =
            |node: &Node| state.deferred.iter().find(|it| it.node == node.name()).map(|it| it.at);
        let mut nodes: Vec<_> =
            due.iter().copied().filter(|node| state.nodes.iter().all(|it| it.node != node.name())).collect();
        nodes.sort_by_cached_key(|node| (deferred_at(node), !node.is_suspect(), node.is_control_plane()));
        nodes.into_iter().filter(|node| self.obstacle_to_start(node).is_none())
    }

    /// Takes on as many nodes as the limits allow. They get their records once that is stored.
    pub(super) fn choose(
        &self,
        members: &[&'a Node],
        due: &[&'a Node],
        signal: &Signal,
        state: &mut InPlaceState,
    ) {
        let view = self.situation.view;
        let counted = || state.nodes.iter().filter(|entry| !entry.accepted);
        // A node that has been let go of is unavailable until its fence is lifted.
        let is_closing = |node: &&&Node| {
            node.own_taint().is_some_and(|taint| taint.value == Cause::Rollout.as_str())
                && state.nodes.iter().all(|entry| entry.node != node.name())
        };
        let under_way = counted().count() + members.iter().filter(is_closing).count();
        let room =
            signal.room(under_way).min(self.limit(members.len()).unwrap_or(0).saturating_sub(under_way));
        if room == 0 {
            return;
        }
        // A second control-plane node would only wait in the queue.
        let mut has_control_plane =
            counted().any(|entry| view.nodes().named(&entry.node).is_some_and(Node::is_control_plane));
        let is_free =
            |node: &&Node| !node.is_control_plane() || !std::mem::replace(&mut has_control_plane, true);
        let meta = &self.rollout.meta;
        let entry = |node: &Node| NodeInHand {
            node: node.name(),
            uid: node.meta.uid.clone(),
            disruption: node
                .record_name("rollout", &format!("{}/{}/{}", meta.uid, meta.version, node.meta.uid)),
            boot_id: node.boot_id.clone().unwrap_or_default(),
            after: state.after,
            sentinel: self.has_sentinel(node),
            ..NodeInHand::default()
        };
        let chosen: Vec<_> = self.candidates(due, state).filter(is_free).take(room).map(entry).collect();
        state.nodes.extend(chosen);
    }

    /// Plans each node in hand, and lets go of those that need no more. Returns what the drained ones wait for.
    pub(super) fn follow(
        &self,
        due: &[&'a Node],
        signal: &Signal,
        state: &mut InPlaceState,
        plan: &mut Plan,
    ) -> Vec<Verdict> {
        let (view, now) = (self.situation.view, self.situation.now);
        let is_recent = |it: &Deferred| !is_future(it.at, now) && now < after(it.at, DEFERRAL_TIME);
        state.deferred.retain(|it| due.iter().any(|node| node.name() == it.node));
        let is_rested =
            |node: &&Node| !state.deferred.iter().any(|it| it.node == node.name() && is_recent(it));
        let mut spares = self.candidates(due, state).filter(is_rested);
        let (mut kept, mut put_off, mut waits) = (Vec::new(), Vec::new(), Vec::new());
        for entry in &state.nodes {
            let record = view.records().named(&entry.disruption);
            let node = view.nodes().named(&entry.node).filter(|node| node.meta.uid == entry.uid);
            // The record ends by itself when its node has gone or is done. Letting go sooner would cancel it.
            let Some(node) = node.filter(|node| !node.maintenance.is_done_for(&entry.disruption)) else {
                kept.extend(record.filter(|record| !record.has_ended()).map(|_| entry.clone()));
                continue;
            };
            let is_due = due.iter().any(|it| it.meta.uid == entry.uid);
            let is_unwanted = !is_due || signal.hold.is_some() || self.obstacle(node).is_some();
            let is_kept = match (record, self.visit(entry)) {
                (_, Some(visit)) if visit.is_committed() => {
                    // A claimed reboot keeps its fence with no record, but only this plan sees a Job end.
                    let is_running = |order: &&WorkOrder| !order.is_overdue(now, &mut plan.timer);
                    let has_job = visit
                        .order()
                        .filter(is_running)
                        .is_some_and(|it| it.work == Work::Job && it.error.is_none());
                    !self.rollout.is_deleting || has_job
                }
                (Some(record), Some(_))
                    if self.gives_way(node, record, &mut plan.timer) && spares.next().is_some() =>
                {
                    put_off.push(node.name());
                    false
                }
                (Some(record), Some(_)) if record.has_started() => is_due && !signal.is_halted,
                (_, Some(_)) => !is_unwanted,
                (Some(record), None) => {
                    let why = format!(
                        "NodeDisruption {} has ended with its node not done. Delete it to go on.",
                        record.meta.key
                    );
                    waits.extend(is_due.then_some((RolloutPhase::Blocked, why)));
                    is_due
                }
                (None, None) => {
                    let is_wanted =
                        !is_unwanted || (is_due && node.maintenance.order_for(&entry.disruption).is_some());
                    let (name, version) =
                        (self.rollout.meta.key.to_string(), self.rollout.meta.version.to_string());
                    let hands_over = self.spec.method == Work::External;
                    let origin =
                        RolloutOrigin { name, scale_down: false, version: Some(version), hands_over };
                    plan.actions
                        .extend(is_wanted.then(|| create_record(node, entry.disruption.clone(), origin)));
                    is_wanted
                }
            };
            if !is_kept {
                continue;
            }
            if let Some(what) = self.visit(entry).and_then(|visit| visit.plan(!signal.keeps_drained, plan)) {
                let phase = if entry.accepted { RolloutPhase::Blocked } else { RolloutPhase::Rolling };
                waits.push((phase, format!("Node {}: Waiting for {what}.", node.name())));
            }
            kept.push(entry.clone());
        }
        drop(spares);
        state.nodes = kept;
        state.deferred.retain(|it| !put_off.contains(&it.node));
        state.deferred.extend(put_off.into_iter().map(|node| Deferred { node, at: whole_millis(now) }));
        state.deferred.drain(..state.deferred.len().saturating_sub(NODES_MAX));
        waits
    }

    /// Whether the node holds a place that another could use: its drain is stuck, or waits for something of its own.
    fn gives_way(&self, node: &'a Node, record: &Record, timer: &mut Timer) -> bool {
        let waits = record.status.queue.as_ref().is_some_and(|queue| {
            queue.reason.is_about_the_node() && timer.set(after(queue.since, QUEUE_PATIENCE)).is_due()
        });
        waits || is_stuck(self.situation.shared(), node, timer)
    }
}
