//! What a change to each kind does to the indexes, and which plans it outdates.

use std::collections::BTreeSet;

use super::{Subject, View, held::Held, table::Change};
use crate::model::{
    Attachment, Autoscaler, Deployment, Key, Ledger, Name, Node, NodeClaim, NodeLease, Pdb, Pod, Policy,
    Readiness, Record, Scale, Service, Taint, VolumeClaim,
};

impl View {
    pub(super) fn node_claim_changed(&mut self, Change { key, old }: Change<NodeClaim>) {
        let old_machine = old.as_ref().and_then(NodeClaim::owns);
        let machine = self.tables.node_claims.get(&key).and_then(NodeClaim::owns).cloned();
        for machine in old_machine.into_iter().chain(&machine) {
            let name = self.node_of(machine).map_or(machine, Node::name).clone();
            self.outdated.insert(Subject::Node(name));
        }
        self.claims_by_machine.shift(&key, old_machine, machine);
        self.outdated.insert(Subject::Queue);
    }

    pub(super) fn node_changed(&mut self, Change { key, old }: Change<Node>) {
        let old_instance = old.as_ref().and_then(Node::instance);
        let instance = self.tables.nodes.get(&key).and_then(Node::instance);
        let uid = self.tables.nodes.get(&key).map(|node| node.meta.uid.clone());
        if let Some(old) = old.as_ref().filter(|old| uid.as_ref() != Some(&old.meta.uid)) {
            self.follow_deleted(old);
        }
        let mut is_routine = false;
        self.tables.nodes.edit(&key, |node| {
            let Some(old) = old.as_ref().filter(|old| old.meta.uid == node.meta.uid) else { return };
            node.was_ever_ready |= old.was_ever_ready;
            // davit lifts its note and its taint in one write, so a taint without a note is another writer's doing.
            if node.note.is_none() && node.taints.iter().any(|taint| old.owns(taint)) {
                node.lost_note = old.last_note().cloned();
            }
            is_routine = standing_of(old) == standing_of(node);
        });
        self.heartbeats.node_changed(&key.name, old.as_ref(), self.tables.nodes.get(&key));
        if self.follows_health {
            self.outdated.insert(Subject::Health(key.name.clone()));
            // The plan of zones writes to unwell nodes, on condition of their version.
            let is_written = self.tables.nodes.get(&key).is_some_and(is_unwell);
            self.outdated.extend((!is_routine || is_written).then_some(Subject::Zones));
        }
        self.rollout_node_changed(&key, old.as_ref(), is_routine);
        if !is_routine {
            self.outdated.insert(Subject::Queue);
            self.outdate_surges_on(&key.name);
            self.outdate_sizes_on(&key.name);
        }
        for instance in old_instance.iter().chain(&instance) {
            self.outdated.extend(self.messages_by_instance.get(instance).cloned().map(Subject::Message));
            let subject = Subject::Instance(instance.clone());
            if self.records_by_subject.get(&subject).next().is_some() {
                self.outdated.insert(subject);
            }
        }
        self.nodes_by_instance.shift(&key, old_instance.as_ref(), instance);
        self.outdated.insert(Subject::Node(key.name));
    }

    /// Any other time counts, since a kubelet's clock may be set back.
    pub(super) fn node_lease_changed(&mut self, Change { key, old }: Change<NodeLease>) {
        let renewed_at = self.tables.node_leases.get(&key).and_then(|lease| lease.renewed_at);
        if self.tables.node_leases.current_as_of().is_none() {
            self.heartbeats.begin_listening(&key.name);
        } else if renewed_at.is_some() && old.and_then(|lease| lease.renewed_at) != renewed_at {
            self.heartbeats.hear(&key.name);
            self.outdate_health(&key.name);
        }
    }

    /// A node that is well has only its timer to keep, and that finds for itself that it has been put off.
    fn outdate_health(&mut self, name: &Name) {
        if self.follows_health && self.tables.nodes.named(name).is_some_and(is_unwell) {
            self.outdated.insert(Subject::Health(name.clone()));
        }
    }

    pub(super) fn pod_changed(&mut self, Change { key, old }: Change<Pod>) {
        self.notice_kills(&key, old.as_ref());
        let held = self.tables.pods.held(&key).cloned();
        self.follow_pod(old.as_ref(), held.as_ref().map(Held::get));
        let (old, new) = (old.as_ref(), held.as_ref());
        let on_node = new.and_then(|pod| Some((pod.get().node.clone()?, pod.clone())));
        self.pods_by_node.replace(&key, old.and_then(|pod| pod.node.as_ref()), on_node);
        let of_workload = new.and_then(|pod| Some((pod.get().workload_id()?, pod.clone())));
        self.pods_by_workload.replace(&key, old.and_then(Pod::workload_id).as_ref(), of_workload);
        // The end of the first list outdates every plan, once.
        if self.tables.pods.current_as_of().is_some() {
            self.outdate_for_pod(&key, old);
        }
    }

    fn outdate_for_pod(&mut self, key: &Key, old: Option<&Pod>) {
        let versions = || old.into_iter().chain(self.tables.pods.get(key));
        let nodes: BTreeSet<_> = versions().filter_map(|pod| pod.node.clone()).collect();
        let resizes: Vec<_> = versions().filter_map(|pod| self.resize_of(pod)).collect();
        let is_awaited = versions().filter_map(Pod::workload_id).any(|id| self.is_followed(id));
        let deployments: BTreeSet<_> =
            versions().filter_map(|pod| self.deployment_of(pod)).map(|it| it.meta.key.clone()).collect();
        let serves = |service: &&Service| versions().any(|pod| service.is_served_locally_by(pod));
        let served: Vec<_> = self.local_services(&key.namespace).filter(serves).cloned().collect();

        self.outdated.extend(resizes.into_iter().chain(is_awaited.then_some(Subject::Queue)));
        for node in nodes {
            self.outdate_health(&node);
            self.outdated.insert(Subject::Node(node));
        }
        deployments.into_iter().for_each(|deployment| self.outdate_surge(deployment));
        for service in served {
            self.outdate_drains_of(&key.namespace, |pod| service.is_served_locally_by(pod));
        }
    }

    pub(super) fn pdb_changed(&mut self, Change { key, old }: Change<Pdb>) {
        let versions = [old, self.tables.pdbs.get(&key).cloned()];
        let is_covered = |pod: &Pod| versions.iter().flatten().any(|budget| budget.covers(pod));
        self.outdate_drains_of(&key.namespace, is_covered);
        if self.has_vpas(&key.namespace) {
            self.outdate_sizes_in(&key.namespace, is_covered);
        }
    }

    pub(super) fn policy_changed(&mut self, Change { key, old }: Change<Policy>) {
        let identity = |policy: &Policy| (policy.meta.uid.clone(), policy.generation);
        if old.as_ref().map(identity) != self.tables.policies.get(&key).map(identity) {
            self.outdate_all();
        }
        self.outdated.insert(Subject::Queue);
    }

    pub(super) fn ledger_changed(&mut self, Change { old, .. }: Change<Ledger>) {
        self.ledger_turns_changed(old.as_ref());
        let old = old.map(|ledger| ledger.slots).unwrap_or_default();
        let nodes = old.iter().chain(self.slots()).map(|slot| Subject::Node(slot.node.clone()));
        let nodes: Vec<_> = nodes.collect();
        self.outdated.extend(nodes.into_iter().chain([Subject::Queue]));
        self.follow_ledger();
    }

    pub(super) fn deployment_changed(&mut self, Change { key, old }: Change<Deployment>) {
        let had_note = old.as_ref().is_some_and(|old| old.scale.note.is_some() || old.scale.is_owed_back());
        self.tables.deployments.edit(&key, |new| {
            remember_note(old.filter(|old| old.meta.precedes(&new.meta)).map(|old| old.scale), &mut new.scale)
        });
        self.outdated.extend(had_note.then(|| Subject::Surge(key.clone())));
        self.outdate_surge(key);
    }

    pub(super) fn autoscaler_changed(&mut self, Change { key, old }: Change<Autoscaler>) {
        let name = |it: &Autoscaler| Key::new(key.namespace.clone(), it.scales.1.clone());
        self.autoscalers_by_name.shift(
            &key,
            old.as_ref().map(name).as_ref(),
            self.tables.autoscalers.get(&key).map(name),
        );
        let target =
            |autoscaler: &Autoscaler| Some(Key::new(key.namespace.clone(), autoscaler.target.clone()?));
        let (old_target, new_target) =
            (old.as_ref().and_then(target), self.tables.autoscalers.get(&key).and_then(target));
        let had_note = old.as_ref().is_some_and(|old| old.scale.note.is_some() || old.scale.is_owed_back());
        self.tables.autoscalers.edit(&key, |new| {
            remember_note(old.filter(|old| old.meta.precedes(&new.meta)).map(|old| old.scale), &mut new.scale)
        });
        self.autoscalers_by_target.shift(&key, old_target.as_ref(), new_target.clone());
        self.outdated.extend(old_target.clone().filter(|_| had_note).map(Subject::Surge));
        old_target.into_iter().chain(new_target).for_each(|target| self.outdate_surge(target));
    }

    pub(super) fn service_changed(&mut self, Change { key, old }: Change<Service>) {
        let namespace = |service: &Service| service.local_pods.as_ref().map(|_| key.namespace.clone());
        let (was, is) =
            (old.as_ref().and_then(namespace), self.tables.services.get(&key).and_then(namespace));
        if was.is_some() || is.is_some() {
            self.outdate_drains_of(&key.namespace, |_| true);
        }
        self.local_services.shift(&key, was.as_ref(), is);
    }

    pub(super) fn volume_claim_changed(&mut self, Change { key, .. }: Change<VolumeClaim>) {
        self.outdate_drains_of(&key.namespace, |pod| pod.template.claims.contains(&key.name));
    }

    pub(super) fn attachment_changed(&mut self, Change { key, old }: Change<Attachment>) {
        let old_node = old.map(|attachment| attachment.node);
        let node = self.tables.attachments.get(&key).map(|attachment| attachment.node.clone());
        self.outdated.extend(old_node.iter().chain(&node).cloned().map(Subject::Node));
        self.attachments_by_node.shift(&key, old_node.as_ref(), node);
        old_node.into_iter().for_each(|node| self.outdate_health(&node));
    }

    /// The nodes that have a record and such a pod.
    pub(super) fn outdate_drains_of(&mut self, namespace: &Name, is_meant: impl Fn(&Pod) -> bool) {
        let is_affected = |subject: &&Subject| {
            let Subject::Node(name) = subject else { return false };
            self.pods_on(name).any(|pod| pod.meta.key.namespace == *namespace && is_meant(pod))
        };
        let affected: Vec<_> = self.records_by_subject.keys().filter(is_affected).cloned().collect();
        self.outdated.extend(affected);
    }

    pub(super) fn has_surge(&self, key: &Key) -> bool {
        let has = |scale: &Scale| scale.note.is_some() || scale.is_owed_back();
        self.tables.deployments.get(key).is_some_and(|deployment| has(&deployment.scale))
            || self.autoscaler_of(key).is_some_and(|autoscaler| has(&autoscaler.scale))
    }

    /// The Deployment's surge, and the drains that may be waiting for it.
    fn outdate_surge(&mut self, key: Key) {
        let nodes = self.pods_of_deployment(&key).filter_map(|pod| pod.node.clone()).map(Subject::Node);
        let drains: Vec<_> =
            nodes.filter(|node| self.records_by_subject.get(node).next().is_some()).collect();
        let (is_surged, resize) =
            (self.has_surge(&key), self.pods_of_deployment(&key).next().and_then(|pod| self.resize_of(pod)));
        self.outdated
            .extend(drains.into_iter().chain(resize).chain(is_surged.then_some(Subject::Surge(key))));
    }

    fn outdate_surges_on(&mut self, node: &Name) {
        let deployments = self.pods_on(node).filter_map(|pod| self.deployment_of(pod));
        let keys = deployments.map(|deployment| &deployment.meta.key).filter(|key| self.has_surge(key));
        for key in keys.cloned().collect::<Vec<_>>() {
            self.outdate_surge(key);
        }
    }

    pub(super) fn record_changed(&mut self, Change { key, old }: Change<Record>) {
        self.fence_seen =
            self.fence_seen.max(self.tables.records.get(&key).and_then(|record| record.status.fenced_at));
        // A copy of the notice may be waiting its turn with a write that was planned from the old version.
        if let Some(instance) = self.tables.records.get(&key).or(old.as_ref()).and_then(Record::instance) {
            self.outdated.extend(self.messages_by_instance.get(&instance).cloned().map(Subject::Message));
        }
        self.rollout_record_changed(&key, old.as_ref());
        let old_subject = old.as_ref().map(Subject::of);
        let subject = self.tables.records.get(&key).map(Subject::of);
        self.outdated.extend(old_subject.iter().chain(&subject).cloned());
        if let Some(Subject::Node(name)) = &subject {
            self.outdate_health(name);
        }
        self.records_by_subject.shift(&key, old_subject.as_ref(), subject);
        self.outdated.insert(Subject::Queue);
        if let Some(Subject::Node(name)) = old_subject {
            self.outdate_surges_on(&name);
            self.outdate_sizes_on(&name);
        }
    }
}

fn is_unwell(node: &Node) -> bool {
    node.readiness != Readiness::Ready || node.taints.iter().any(Taint::is_no_execute)
}

/// All of a node that budgets, repair and zones depend on. Most changes are only the kubelet's reports.
fn standing_of(node: &Node) -> impl PartialEq + use<'_> {
    let flags = (node.cordoned, node.is_deleting, node.is_rebooting, node.do_not_disrupt);
    (&node.labels, &node.taints, &node.note, node.readiness, &node.reports, flags)
}

fn remember_note(old: Option<Scale>, new: &mut Scale) {
    new.lost_note = old.and_then(|old| old.note.or(old.lost_note)).filter(|_| new.note.is_none());
}
