//! Keeps the cluster's indexes in step with its tables.

use std::collections::btree_map::Entry;

use super::{
    deployment::{Autoscaler, Deployment, Scale},
    heartbeats::NodeLease,
    machine::Machine,
    node::Node,
    node_claim::NodeClaim,
    pod::Pod,
    service::Service,
    view::ClusterView,
    volume::Attachment,
};
use crate::kernel::{Change, Key, Name, Update, VIEW_AGE_MAX, time::after};

impl ClusterView {
    /// Indexes a changed Node. Returns whether the change is only a report of the kubelet's, which no budget or zone
    /// depends on.
    pub(crate) fn index_node(&mut self, Change { key, old }: &Change<Node>) -> bool {
        let mut is_routine = false;
        self.nodes.edit(key, |node| {
            let Some(old) = old.as_ref().filter(|old| old.meta.uid == node.meta.uid) else { return };
            node.was_ever_ready |= old.was_ever_ready;
            // davit lifts its note and its taint in one write, so a taint without a note is another writer's doing.
            if node.note.is_none() && node.taints.iter().any(|taint| old.owns(taint)) {
                node.lost_note = old.last_note().cloned();
            }
            is_routine = fields_that_matter(old) == fields_that_matter(node);
        });
        self.heartbeats.node_changed(&key.node_name(), old.as_ref(), self.nodes.get(key));
        let instance = self.nodes.get(key).and_then(Node::instance);
        self.nodes_by_instance.shift(key, old.as_ref().and_then(Node::instance).as_ref(), instance);
        for machine in self.machines_by_node.get(&key.node_name()).cloned().collect::<Vec<_>>() {
            self.join_with_node(&machine);
        }
        is_routine
    }

    /// Notes a changed Lease, and returns whether the change is a heartbeat. Any new time is one, since a kubelet's
    /// clock may be set back.
    pub(crate) fn index_node_lease(&mut self, Change { key, old }: &Change<NodeLease>) -> bool {
        if self.node_leases.current_as_of().is_none() {
            self.heartbeats.begin_listening(&key.node_name());
            return false;
        }
        let renewed_at = self.node_leases.get(key).and_then(|lease| lease.renewed_at);
        let is_renewed =
            renewed_at.is_some() && old.as_ref().and_then(|lease| lease.renewed_at) != renewed_at;
        if is_renewed {
            self.heartbeats.hear(&key.node_name());
        }
        is_renewed
    }

    pub(crate) fn index_pod(&mut self, Change { key, old }: &Change<Pod>) {
        let (old, new) = (old.as_ref(), self.pods.held(key));
        let on_node = new.and_then(|pod| Some((pod.get().node.clone()?, pod.clone())));
        self.pods_by_node.replace(key, old.and_then(|pod| pod.node.as_ref()), on_node);
        let of_workload = new.and_then(|pod| Some((pod.get().workload_id()?, pod.clone())));
        self.pods_by_workload.replace(key, old.and_then(Pod::workload_id).as_ref(), of_workload);
        self.loads.replace(old, new);
        let unbound = |pod: &Pod| pod.node.is_none().then_some(());
        let is_unbound = new.and_then(|pod| Some((unbound(pod.get())?, pod.clone())));
        self.unbound_pods.replace(key, old.and_then(unbound).as_ref(), is_unbound);
        let repels = new.and_then(|pod| Some((repelled_namespace(pod.get())?, pod.clone())));
        self.repelling_pods.replace(key, old.and_then(repelled_namespace).as_ref(), repels);
    }

    pub(crate) fn index_node_claim(&mut self, Change { key, old }: &Change<NodeClaim>) {
        let machine = self.node_claims.get(key).and_then(NodeClaim::owns);
        self.node_claims_by_machine.shift(key, old.as_ref().and_then(NodeClaim::owns).as_ref(), machine);
    }

    pub(crate) fn index_machine(&mut self, Change { key, old }: &Change<Machine>) {
        let (old, new) = (old.as_ref(), self.machines.get(key));
        if let Some(was) = old.and_then(Machine::deployment)
            && let Entry::Occupied(mut machines) = self.machines_by_deployment.entry(was)
        {
            machines.get_mut().remove(key);
            if machines.get().is_empty() {
                machines.remove();
            }
        }
        self.machines_by_cluster.shift(
            key,
            old.map(Machine::cluster_key).as_ref(),
            new.map(Machine::cluster_key),
        );
        self.machines_by_node.shift(
            key,
            old.and_then(|it| it.node.as_ref()),
            new.and_then(|it| it.node.clone()),
        );
        self.join_with_node(key);
    }

    fn join_with_node(&mut self, key: &Key) {
        let Some(machine) = self.machines.held(key) else { return };
        let Some(deployment) = machine.get().deployment() else { return };
        let node = self.node_of_machine(machine.get()).and_then(|node| self.nodes.held(&node.meta.key));
        let joined = (machine.clone(), node.cloned());
        self.machines_by_deployment.entry(deployment).or_default().insert(key.clone(), joined);
    }

    pub(crate) fn index_deployment(&mut self, Change { key, old }: &Change<Deployment>) {
        self.deployments.edit(key, |new| {
            let earlier = old.as_ref().filter(|old| old.meta.precedes(&new.meta));
            remember_note(earlier.map(|old| &old.scale), &mut new.scale);
        });
    }

    pub(crate) fn index_autoscaler(&mut self, Change { key, old }: &Change<Autoscaler>) {
        self.autoscalers.edit(key, |new| {
            let earlier = old.as_ref().filter(|old| old.meta.precedes(&new.meta));
            remember_note(earlier.map(|old| &old.scale), &mut new.scale);
        });
        let (old, new) = (old.as_ref(), self.autoscalers.get(key));
        let name = |it: &Autoscaler| Key::new(key.namespace.clone(), it.scales.1.clone());
        self.autoscalers_by_name.shift(key, old.map(name).as_ref(), new.map(name));
        self.autoscalers_by_target.shift(
            key,
            old.and_then(Autoscaler::deployment).as_ref(),
            new.and_then(Autoscaler::deployment),
        );
    }

    /// Returns whether the Service has, or had, `externalTrafficPolicy: Local`.
    pub(crate) fn index_service(&mut self, Change { key, old }: &Change<Service>) -> bool {
        let namespace = |service: &Service| service.local_pods.as_ref().map(|_| key.namespace.clone());
        let (was, is) = (old.as_ref().and_then(namespace), self.services.get(key).and_then(namespace));
        let is_local = was.is_some() || is.is_some();
        self.local_services.shift(key, was.as_ref(), is);
        is_local
    }

    pub(crate) fn index_attachment(&mut self, Change { key, old }: &Change<Attachment>) {
        let node = self.attachments.get(key).map(|attachment| attachment.node.clone());
        self.attachments_by_node.shift(key, old.as_ref().map(|attachment| &attachment.node), node);
    }

    /// Starts every node's silence over after a long gap in the node watch. The API server may have been away, and
    /// kubelets could not renew meanwhile.
    pub(crate) fn notice_gap(&mut self, update: &Update<Node>) {
        if let Update::Current(time) = update
            && self.nodes.current_as_of().is_some_and(|last| after(last, VIEW_AGE_MAX) < *time)
        {
            self.heartbeats.start_over();
        }
    }
}

/// The pod's key in [`ClusterView::repelling_pods`].
fn repelled_namespace(pod: &Pod) -> Option<Name> {
    let (terms, own) = (&pod.sizing.constraints().anti_affinity, &pod.meta.key.namespace);
    if terms.is_empty() {
        return None;
    }
    let is_local = terms
        .iter()
        .all(|term| term.namespace_selector.is_none() && term.namespaces.iter().all(|it| it == own));
    Some(if is_local { own.clone() } else { Name::default() })
}

/// All of a node that budgets, repair and zones depend on. Most changes are only the kubelet's reports.
fn fields_that_matter(node: &Node) -> impl PartialEq + use<'_> {
    let flags = (node.cordoned, node.is_deleting, node.is_rebooting, node.do_not_disrupt);
    (
        &node.labels,
        &node.taints,
        &node.note,
        node.readiness,
        &node.conditions,
        &node.maintenance,
        &node.boot_id,
        flags,
    )
}

/// A note that has gone without davit's doing is kept, which tells a reset from a fresh start.
fn remember_note(old: Option<&Scale>, new: &mut Scale) {
    new.lost_note = match old {
        Some(old) if new.note.is_none() => old.note.clone().or_else(|| old.lost_note.clone()),
        _ => None,
    };
}
