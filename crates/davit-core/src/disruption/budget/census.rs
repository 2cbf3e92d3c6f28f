//! Which nodes are down, for any reason, and which records wait for a slot.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;

use super::{
    gate,
    limit::Limit,
    losses::{Losses, LostMachine},
};
use crate::{
    cluster::{AUTOSCALER_TAINT_KEY, KARPENTER_TAINT_KEY, Node, Readiness},
    disruption::{
        Situation,
        policy::{Holder, HolderReason},
        record::{Record, Standing, deadline},
    },
    kernel::{
        NodeName, Timer, Uid,
        time::{after, seconds},
    },
};

/// A node that has never been Ready is joining for this long, and is neither down nor part of its pool. After that
/// it has failed to join, and counts as down. A lower value lets slow boots fill a budget, and a higher one hides
/// failed machines from it for longer.
const JOINING_MAX: SignedDuration = seconds(900);

/// The count that budgets are checked against.
#[derive(Clone)]
pub(super) struct Census<'a> {
    situation: Situation<'a>,
    /// The nodes that are down, each with the first reason that applies.
    down: BTreeMap<NodeName, Down<'a>>,
    joining: BTreeSet<NodeName>,
    /// The machines that have gone and are still owed.
    owed: Vec<(LostMachine, Holder)>,
    /// The records that wait for a slot, in the order in which they became due.
    pub queue: Vec<(&'a Record, &'a Node)>,
    /// By UID, the records that have stepped back from their drain.
    pub withdrawn: BTreeSet<&'a Uid>,
    /// By a limit's name, the size of its pool, once that has been counted.
    sizes: BTreeMap<String, usize>,
    /// By a limit's name, the nodes of its pool that are down, once they have been counted.
    covered: BTreeMap<String, Vec<Down<'a>>>,
}

#[derive(Clone)]
struct Down<'a> {
    node: &'a Node,
    holder: Holder,
    /// It is only closed, by someone who is waiting for its turn to be drained.
    awaits_turn: bool,
    /// davit is draining it, or having it replaced.
    is_under_way: bool,
}

impl<'a> Census<'a> {
    /// Counts the nodes and the records. Slots and lost machines are added after, by `hold` and `count_owed`.
    pub fn take(situation: Situation<'a>, timer: &mut Timer) -> Self {
        let Situation { view, settings, .. } = situation;
        let (mut queue, mut withdrawn, mut draining) = (Vec::new(), BTreeSet::new(), Vec::new());
        for record in view.records().iter().filter(|record| !record.has_ended()) {
            let Some(node) = record.node_name().and_then(|name| view.nodes().named(name)) else { continue };
            match gate::standing(situation, record, Some(node), timer) {
                Standing::Draining => draining.push((record, node)),
                // The guard goes by the stored phase, so the node counts until that has changed.
                _ if record.spec.eviction.is_some() && record.has_started() => draining.push((record, node)),
                Standing::Queued if settings.selects(node) => queue.push((record, node)),
                Standing::Noted(_) | Standing::Scheduled(_) => {
                    withdrawn.insert(&record.meta.uid);
                }
                _ => {}
            }
        }
        // Creation times are in whole seconds, and the stored time settles the order within one.
        queue.sort_by_cached_key(|(record, node)| {
            let seen = record.status.queue.as_ref().map(|queue| queue.since);
            (deadline::due_at(situation, record, node), seen.is_none(), seen)
        });
        let mut census = Self {
            situation,
            down: BTreeMap::new(),
            joining: BTreeSet::new(),
            owed: Vec::new(),
            queue,
            withdrawn,
            sizes: BTreeMap::new(),
            covered: BTreeMap::new(),
        };
        census.count_nodes(timer);
        for (record, node) in draining {
            // Another installation may have its own reasons to leave a record alone.
            if settings.selects(node) || record.has_started() {
                census.hold(node, Some(record));
            }
        }
        census
    }

    fn count_nodes(&mut self, timer: &mut Timer) {
        let view = self.situation.view;
        let queued: BTreeSet<_> = self.queue.iter().map(|(_, node)| node.name()).collect();
        let guarded = self.queue.iter().filter(|(record, _)| record.spec.eviction.is_some());
        let guarded: BTreeSet<_> = guarded.map(|(_, node)| node.name()).collect();
        for node in view.nodes().iter() {
            if is_joining(node, timer) {
                self.joining.insert(node.name());
            }
            if let Some(reason) = self.reason(node) {
                let holder = Holder { node: node.name(), reason, disruption: None };
                let is_whole = reason != HolderReason::Disrupted && node.readiness == Readiness::Ready;
                let awaits_turn = (reason == HolderReason::Cordoned && queued.contains(&node.name()))
                    || (is_whole && guarded.contains(&node.name()));
                self.down.insert(node.name(), Down { node, holder, awaits_turn, is_under_way: false });
            }
        }
    }

    /// Why the node counts as down, if it does.
    fn reason(&self, node: &Node) -> Option<HolderReason> {
        let is_node_claim_deleting = self.situation.view.node_claim_of(node).is_some_and(|it| it.is_deleting);
        // A Machine that davit holds at its hook has yet to get its turn, and so is not down.
        let is_machine_going = self
            .situation
            .view
            .machine_of(node)
            .is_some_and(|it| it.is_deleting && !it.is_hooked && !it.is_moving);
        let reasons = [
            (node.note.is_some() || node.own_taint().is_some(), HolderReason::Disrupted),
            (node.has_taint(AUTOSCALER_TAINT_KEY), HolderReason::ClusterAutoscaler),
            (node.has_taint(KARPENTER_TAINT_KEY) || is_node_claim_deleting, HolderReason::Karpenter),
            (node.is_rebooting, HolderReason::Kured),
            (node.is_drained_by_others(), HolderReason::OtherTool),
            (node.is_deleting || is_machine_going, HolderReason::Deleting),
            (node.readiness != Readiness::Ready, HolderReason::NotReady),
            (node.cordoned, HolderReason::Cordoned),
        ];
        reasons.into_iter().find_map(|(holds, reason)| holds.then_some(reason))
    }

    /// Counts the node as one that davit takes out.
    pub fn hold(&mut self, node: &'a Node, record: Option<&Record>) {
        let known = self.down.get(&node.name()).and_then(|down| down.holder.disruption.clone());
        let disruption = known.or(record.map(|record| record.meta.key.name.clone()));
        let holder = Holder { node: node.name(), reason: HolderReason::Disrupted, disruption };
        let is_under_way = record.is_none_or(|record| {
            record.empties(node) && (record.status.drained_at.is_none() || record.is_replaced_by_davit())
        }) || self.down.get(&node.name()).is_some_and(|down| down.is_under_way);
        self.down.insert(node.name(), Down { node, holder, awaits_turn: false, is_under_way });
        self.covered.clear();
    }

    /// Counts a fenced node as if it were given back, and its record queued.
    pub fn give_back(&mut self, node: &'a Node) {
        self.down.remove(&node.name());
        if node.cordoned && node.note.as_ref().is_some_and(|note| !note.cordoned) {
            let holder = Holder { node: node.name(), reason: HolderReason::Cordoned, disruption: None };
            self.down.insert(node.name(), Down { node, holder, awaits_turn: true, is_under_way: false });
        }
        self.covered.clear();
    }

    /// Counts the machines that have gone and are still owed. A budget that has room only because machines have
    /// vanished has no room.
    pub fn count_owed(&mut self, losses: &Losses) {
        let holder = |lost: &LostMachine| Holder {
            node: lost.node.clone(),
            reason: HolderReason::Gone,
            disruption: None,
        };
        self.owed = losses
            .machines
            .iter()
            .filter(|lost| lost.is_missing())
            .map(|lost| (lost.clone(), holder(lost)))
            .collect();
    }

    pub fn owed(&self) -> impl Iterator<Item = (&LostMachine, &Holder)> {
        self.owed.iter().map(|(lost, holder)| (lost, holder))
    }

    pub fn under_way(&self) -> impl Iterator<Item = &'a Node> {
        self.down.values().filter(|down| down.is_under_way).map(|down| down.node)
    }

    pub fn has_joined(&self, node: &Node) -> bool {
        !self.joining.contains(&node.name())
    }

    pub fn holder(&self, node: &Node) -> Option<&Holder> {
        self.down.get(&node.name()).map(|down| &down.holder)
    }

    /// How many nodes the limit allows to be down.
    pub fn allowed(&mut self, limit: Limit<'_>) -> usize {
        let Situation { view, settings, .. } = self.situation;
        let counts = |node: &&Node| limit.covers(settings, node) && !self.joining.contains(&node.name());
        let size =
            self.sizes.entry(limit.to_string()).or_insert_with(|| view.nodes().iter().filter(counts).count());
        limit.allowed(*size)
    }

    /// The nodes that count against the limit when `candidate` asks for a slot.
    pub fn holders(&mut self, limit: Limit<'_>, candidate: &Node) -> Vec<&Holder> {
        // A control plane has no member to spare for one that is still joining.
        let counts = |down: &&Down<'_>| {
            limit.covers(self.situation.settings, down.node)
                && (down.is_under_way || !matches!(limit, Limit::ManualPace))
                && (matches!(limit, Limit::ControlPlane) || !self.joining.contains(&down.node.name()))
        };
        let covered = self.covered.entry(limit.to_string());
        let covered = covered.or_insert_with(|| self.down.values().filter(counts).cloned().collect());
        // Queued nodes that a person or another tool has closed do not count against each other, or a pool that was
        // closed at once would block itself for ever. They go one budget at a time, as open nodes would.
        let is_closed = candidate.is_closed_by_others();
        let is_other =
            |down: &&Down<'_>| down.node.name() != candidate.name() && !(down.awaits_turn && is_closed);
        let owed = self.owed.iter().filter(|(lost, _)| limit.covers_lost(lost)).map(|(_, holder)| holder);
        covered.iter().filter(is_other).map(|down| &down.holder).chain(owed).collect()
    }
}

/// Whether the node is new, and has yet to be Ready for the first time.
pub(super) fn is_joining(node: &Node, timer: &mut Timer) -> bool {
    node.readiness == Readiness::NotReady
        && !node.was_ever_ready
        && timer.set(after(node.meta.created, JOINING_MAX)).is_pending()
}
