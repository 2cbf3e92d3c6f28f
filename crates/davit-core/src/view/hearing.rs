//! When each kubelet was last heard from, on this process's own clock.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{Observation, Update, View};
use crate::{
    model::{Name, Node, Readiness},
    time::is_future,
};

#[derive(Clone, Debug, Default)]
pub struct Hearing {
    /// The time of whatever is being observed.
    pub now: Timestamp,
    nodes: BTreeMap<Name, Heard>,
}

#[derive(Clone, Copy, Debug)]
struct Heard {
    first_seen: Timestamp,
    /// When this process saw the node's readiness change.
    changed_at: Option<Timestamp>,
    /// The last heartbeat that this process saw arrive.
    spoke_at: Option<Timestamp>,
    /// When kube-controller-manager was last seen doing the work that replace mode does.
    rival_at: Option<Timestamp>,
}

impl Heard {
    fn first(now: Timestamp) -> Self {
        Self { first_seen: now, changed_at: None, spoke_at: None, rival_at: None }
    }
}

impl View {
    /// After a restore of etcd, the table takes a live read of a Lease for an old one, and drops it. It counts all the same.
    pub(super) fn hear_live_read(&mut self, observation: &Observation) {
        if let Observation::NodeLease(Update::Fetched(read)) = observation
            && self.tables.node_leases.get(&read.meta.key).and_then(|held| held.renewed_at) != read.renewed_at
        {
            self.hearing.hear(&read.meta.key.name);
        }
    }
}

impl Hearing {
    /// Since when this process has followed the node without a gap. What the Node said before may be from a backup.
    pub(crate) fn listening_since(&self, node: &Node) -> Timestamp {
        self.nodes.get(node.name()).map_or(self.now, |heard| heard.first_seen)
    }

    /// The Ready condition's own time, unless a kubelet's clock has put that ahead of when this process saw it.
    pub(crate) fn readiness_since(&self, node: &Node) -> Timestamp {
        let changed_at = self.nodes.get(node.name()).and_then(|heard| heard.changed_at);
        let seen_at = changed_at.unwrap_or(self.listening_since(node));
        let stated = node.readiness_since.unwrap_or(node.meta.created);
        if is_future(stated, seen_at) { seen_at } else { stated }
    }

    pub(crate) fn quiet_since(&self, node: &Node) -> Timestamp {
        let heard = self.nodes.get(node.name());
        // A Lease alone does not make a node that has never posted its status.
        let spoke_at = heard.and_then(|heard| heard.spoke_at).filter(|_| node.report("Ready").is_some());
        spoke_at.max(heard.map(|heard| heard.first_seen)).unwrap_or(self.now)
    }

    pub(crate) fn spoke_at(&self, node: &Name) -> Option<Timestamp> {
        self.nodes.get(node)?.spoke_at
    }

    pub(crate) fn rival_at(&self, node: &Name) -> Option<Timestamp> {
        self.nodes.get(node)?.rival_at
    }

    /// No silence counts from before now: davit was not listening, or its clock has jumped.
    pub(super) fn start_over(&mut self) {
        for heard in self.nodes.values_mut() {
            *heard = Heard::first(self.now);
        }
    }

    /// The first list of Leases may come long after that of the nodes, and says nothing of when each was renewed.
    pub(super) fn begin_listening(&mut self, node: &Name) {
        self.nodes.get_mut(node).into_iter().for_each(|heard| heard.first_seen = self.now);
    }

    pub(super) fn hear(&mut self, node: &Name) {
        self.nodes.get_mut(node).into_iter().for_each(|heard| heard.spoke_at = Some(self.now));
    }

    pub(super) fn node_changed(&mut self, name: &Name, old: Option<&Node>, new: Option<&Node>) {
        let Some((old, new)) = old.zip(new).filter(|(old, new)| old.meta.uid == new.meta.uid) else {
            match new {
                Some(_) => self.nodes.insert(name.clone(), Heard::first(self.now)),
                None => self.nodes.remove(name),
            };
            return;
        };
        if (old.readiness, old.readiness_since) != (new.readiness, new.readiness_since) {
            self.nodes.get_mut(name).into_iter().for_each(|heard| heard.changed_at = Some(self.now));
        }
        let is_silent = new.readiness == Readiness::Unreachable;
        if !is_silent && (old.reported_at, old.readiness) != (new.reported_at, new.readiness) {
            self.hear(name);
        }
        let has_fallen_silent = is_silent && old.readiness != new.readiness;
        if (new.built_in_writes.taints && old.taints != new.taints)
            || (new.built_in_writes.readiness && has_fallen_silent)
        {
            self.nodes.get_mut(name).into_iter().for_each(|heard| heard.rival_at = Some(self.now));
        }
    }
}
