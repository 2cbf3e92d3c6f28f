//! When each kubelet was last heard from, on this process's own clock.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{
    node::{Node, Readiness},
    view::ClusterView,
};
use crate::kernel::{Meta, NodeName, Update, objects, time::is_future};

/// What this process has seen of each kubelet's heartbeats. Kubelets' own clocks are not trusted for that.
#[derive(Clone, Debug, Default)]
pub struct Heartbeats {
    /// The time of whatever is being observed.
    pub now: Timestamp,
    nodes: BTreeMap<NodeName, NodeHeartbeats>,
}

#[derive(Clone, Copy, Debug)]
struct NodeHeartbeats {
    first_seen: Timestamp,
    /// When this process saw the node's readiness change.
    changed_at: Option<Timestamp>,
    /// The last heartbeat that this process saw arrive.
    last_heartbeat: Option<Timestamp>,
    /// When kube-controller-manager was last seen doing the work that replace mode does.
    built_in_write_at: Option<Timestamp>,
}

impl NodeHeartbeats {
    fn first(now: Timestamp) -> Self {
        Self { first_seen: now, changed_at: None, last_heartbeat: None, built_in_write_at: None }
    }
}

impl ClusterView {
    /// Counts a renewal that a live read of a Lease shows. After a restore of etcd the table drops such a read as old,
    /// and it is a heartbeat all the same.
    pub(crate) fn hear_live_read(&mut self, update: &Update<NodeLease>) {
        if let Update::Fetched(read) = update
            && self.node_leases.get(&read.meta.key).and_then(|held| held.renewed_at) != read.renewed_at
        {
            self.heartbeats.hear(&read.meta.key.node_name());
        }
    }
}

impl Heartbeats {
    /// Since when this process has followed the node without a gap. What the Node said before may be from a backup.
    pub(crate) fn listening_since(&self, node: &Node) -> Timestamp {
        self.nodes.get(&node.name()).map_or(self.now, |beats| beats.first_seen)
    }

    /// The Ready condition's own time, unless a kubelet's clock has put that ahead of when this process saw it.
    pub(crate) fn readiness_since(&self, node: &Node) -> Timestamp {
        let changed_at = self.nodes.get(&node.name()).and_then(|beats| beats.changed_at);
        let seen_at = changed_at.unwrap_or(self.listening_since(node));
        let stated = node.readiness_since.unwrap_or(node.meta.created);
        if is_future(stated, seen_at) { seen_at } else { stated }
    }

    /// The time from which the node's silence counts.
    pub(crate) fn quiet_since(&self, node: &Node) -> Timestamp {
        let beats = self.nodes.get(&node.name());
        // A Lease alone does not make a node that has never posted its status.
        let has_posted_status = node.condition("Ready").is_some();
        let last_heartbeat =
            if has_posted_status { beats.and_then(|beats| beats.last_heartbeat) } else { None };
        last_heartbeat.max(beats.map(|beats| beats.first_seen)).unwrap_or(self.now)
    }

    pub(crate) fn last_heartbeat(&self, node: &NodeName) -> Option<Timestamp> {
        self.nodes.get(node)?.last_heartbeat
    }

    pub(crate) fn built_in_write_at(&self, node: &NodeName) -> Option<Timestamp> {
        self.nodes.get(node)?.built_in_write_at
    }

    /// No silence counts from before now: davit was not listening, or its clock has jumped.
    pub(crate) fn start_over(&mut self) {
        for beats in self.nodes.values_mut() {
            *beats = NodeHeartbeats::first(self.now);
        }
    }

    /// Counts the node's silence from now. The first list of Leases may come long after that of the nodes, and says
    /// nothing of when each was renewed.
    pub(crate) fn begin_listening(&mut self, node: &NodeName) {
        if let Some(beats) = self.nodes.get_mut(node) {
            beats.first_seen = self.now;
        }
    }

    /// Notes a heartbeat that has just arrived.
    pub(crate) fn hear(&mut self, node: &NodeName) {
        if let Some(beats) = self.nodes.get_mut(node) {
            beats.last_heartbeat = Some(self.now);
        }
    }

    pub(crate) fn node_changed(&mut self, name: &NodeName, old: Option<&Node>, new: Option<&Node>) {
        let Some((old, new)) = old.zip(new).filter(|(old, new)| old.meta.uid == new.meta.uid) else {
            match new {
                Some(_) => self.nodes.insert(name.clone(), NodeHeartbeats::first(self.now)),
                None => self.nodes.remove(name),
            };
            return;
        };
        if (old.readiness, old.readiness_since) != (new.readiness, new.readiness_since)
            && let Some(beats) = self.nodes.get_mut(name)
        {
            beats.changed_at = Some(self.now);
        }
        let is_silent = new.readiness == Readiness::Unreachable;
        if !is_silent && (old.reported_at, old.readiness) != (new.reported_at, new.readiness) {
            self.hear(name);
        }
        let has_fallen_silent = is_silent && old.readiness != new.readiness;
        let is_built_in_write = (new.built_in_writes.taints && old.taints != new.taints)
            || (new.built_in_writes.readiness && has_fallen_silent);
        if is_built_in_write && let Some(beats) = self.nodes.get_mut(name) {
            beats.built_in_write_at = Some(self.now);
        }
    }
}

/// Where kubelets keep their Leases.
pub const NODE_LEASE_NAMESPACE: &str = "kube-node-lease";

/// The Lease that a kubelet renews, named as its node is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeLease {
    /// Which object this is, and which version of it.
    pub meta: Meta,
    /// The last renewal. It is on the kubelet's clock, so only a change in it means anything.
    pub renewed_at: Option<Timestamp>,
}

objects!(NodeLease => NodeName);
