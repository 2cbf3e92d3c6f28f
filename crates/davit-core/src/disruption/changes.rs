//! Which plans of the shared steps each change outdates.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{
    budget::{GateAnswer, Ledger, PoolSnapshot},
    completion::ladder::RemediationState,
    policy::Policy,
    record::{Hook, HookDescription, Record},
    view::DisruptionView,
};
use crate::{
    cluster::{Attachment, Autoscaler, Deployment, Machine, Node, NodeClaim, Pdb, Pod, Service, VolumeClaim},
    kernel::{ANSWER_LIFETIME, CallId, Change, Held, InstanceId, Key, Name, NodeName, Subject},
};

impl DisruptionView {
    /// Takes in a change to a Node. Returns whether it is only a routine report of the kubelet's.
    pub(crate) fn node_changed(&mut self, change: &Change<Node>) -> bool {
        let Change { key, old } = change;
        let uid = self.nodes.get(key).map(|node| &node.meta.uid);
        if let Some(old) = old.as_ref().filter(|old| uid != Some(&old.meta.uid)) {
            self.follow_deleted(old);
        }
        let is_routine = self.cluster.index_node(change);
        if !is_routine {
            self.outdated.insert(Subject::Queue);
            self.outdate_surges_on(&key.node_name());
        }
        let machines = change.versions(&self.cluster.nodes).filter_map(Node::instance).map(Subject::Instance);
        self.outdated.extend(machines.filter(|subject| self.records_by_subject.count(subject) > 0));
        self.outdated.insert(Subject::Node(key.node_name()));
        is_routine
    }

    /// Takes in a change to a pod. With `is_taken_by_job`, a job has stopped the pod apart from any drain, and its
    /// workload is to get it back.
    pub(crate) fn pod_changed(&mut self, change: &Change<Pod>, is_taken_by_job: bool) {
        let new = self.pods.held(&change.key).cloned();
        self.follow_pod(change.old.as_ref(), new.as_ref().map(Held::get), is_taken_by_job);
        self.track_pod(change.old.as_ref(), new.as_ref().map(Held::get));
        self.cluster.index_pod(change);
        if self.index_placeholder(&change.key) {
            self.outdated.insert(Subject::Queue);
            // A drain may be waiting for the placeholder's room.
            if new.is_none() {
                self.outdate_drains();
            }
        }
        // The end of the first list outdates every plan, once.
        if !self.has_listed_pods() {
            return;
        }
        let versions = || change.old.iter().chain(new.as_ref().map(Held::get));
        self.outdated.extend(versions().filter_map(|pod| pod.node.clone()).map(Subject::Node));
        if versions().filter_map(Pod::workload_id).any(|id| self.is_followed(id)) {
            self.outdated.insert(Subject::Queue);
        }
        let deployments: BTreeSet<_> =
            versions().filter_map(|pod| self.deployment_of(pod)).map(|it| it.meta.key.clone()).collect();
        for deployment in deployments {
            self.outdate_surge(deployment);
        }
        let namespace = &change.key.namespace;
        let serves = |service: &&Service| versions().any(|pod| service.is_served_locally_by(pod));
        for service in self.local_services(namespace).filter(serves).cloned().collect::<Vec<_>>() {
            self.outdate_drains_of(namespace, |pod| service.is_served_locally_by(pod));
        }
    }

    pub(crate) fn pdb_changed(&mut self, change: &Change<Pdb>) {
        let versions: Vec<_> = change.versions(&self.pdbs).cloned().collect();
        self.outdate_drains_of(&change.key.namespace, |pod| versions.iter().any(|pdb| pdb.covers(pod)));
    }

    pub(crate) fn record_changed(&mut self, Change { key, old }: &Change<Record>) {
        let new = self.records.get(key);
        self.fence_seen = self.fence_seen.max(new.and_then(|record| record.status.fenced_at));
        let (was, is) = (old.as_ref().map(Record::subject), new.map(Record::subject));
        self.outdated.extend(was.iter().chain(&is).cloned().chain([Subject::Queue]));
        self.records_by_subject.shift(key, was.as_ref(), is);
        if let Some(Subject::Node(name) | Subject::Evictions(name)) = was {
            self.outdate_surges_on(&name);
            // The node's own plan takes the annotations off a pod that is no longer asked for.
            self.outdated.insert(Subject::Node(name));
        }
        let new = self.records.held(key).cloned();
        self.track_record(old.as_ref(), new.as_ref().map(Held::get));
    }

    /// Takes in a change to a policy. Returns whether its spec has changed, which may change any plan.
    pub(crate) fn policy_changed(&mut self, Change { key, old }: &Change<Policy>) -> bool {
        self.outdated.insert(Subject::Queue);
        let identity = |policy: &Policy| (policy.meta.uid.clone(), policy.generation);
        old.as_ref().map(identity) != self.policies.get(key).map(identity)
    }

    pub(crate) fn ledger_changed(&mut self, Change { old, .. }: &Change<Ledger>) {
        let slots = old.iter().flat_map(|ledger| &ledger.slots).chain(self.slots());
        let nodes: Vec<_> = slots.map(|slot| Subject::Node(slot.node.clone())).collect();
        self.outdated.extend(nodes.into_iter().chain([Subject::Queue]));
        self.follow_ledger();
    }

    pub(crate) fn node_claim_changed(&mut self, change: &Change<NodeClaim>) {
        self.cluster.index_node_claim(change);
        let machines = change.versions(&self.cluster.node_claims).filter_map(NodeClaim::owns);
        let nodes =
            machines.map(|name| self.cluster.node_of(&name.clone().into()).map_or(name.into(), Node::name));
        self.outdated.extend(nodes.map(Subject::Node).chain([Subject::Queue]));
    }

    pub(crate) fn machine_changed(&mut self, change: &Change<Machine>) {
        self.cluster.index_machine(change);
        for machine in change.versions(&self.cluster.machines).filter(|machine| machine.is_deleting) {
            self.outdated.extend(machine.node.clone().map(Subject::Node).into_iter().chain([Subject::Queue]));
        }
    }

    pub(crate) fn deployment_changed(&mut self, change: &Change<Deployment>) {
        self.cluster.index_deployment(change);
        self.track_deployment(&change.key);
        if change.old.as_ref().is_some_and(|old| old.scale.is_surged()) {
            self.outdated.insert(Subject::Surge(change.key.clone()));
        }
        self.outdate_surge(change.key.clone());
    }

    pub(crate) fn autoscaler_changed(&mut self, change: &Change<Autoscaler>) {
        self.cluster.index_autoscaler(change);
        let surged = change.old.as_ref().filter(|old| old.scale.is_surged());
        self.outdated.extend(surged.and_then(Autoscaler::deployment).map(Subject::Surge));
        for deployment in
            change.versions(&self.autoscalers).filter_map(Autoscaler::deployment).collect::<Vec<_>>()
        {
            self.outdate_surge(deployment);
        }
    }

    pub(crate) fn service_changed(&mut self, change: &Change<Service>) {
        if self.cluster.index_service(change) {
            self.outdate_drains_of(&change.key.namespace, |_| true);
        }
    }

    pub(crate) fn volume_claim_changed(&mut self, Change { key, .. }: &Change<VolumeClaim>) {
        self.outdate_drains_of(&key.namespace, |pod| pod.template.claims.contains(&key.name));
    }

    pub(crate) fn attachment_changed(&mut self, change: &Change<Attachment>) {
        self.cluster.index_attachment(change);
        self.outdated
            .extend(change.versions(&self.cluster.attachments).map(|it| Subject::Node(it.node.clone())));
    }

    /// Stores a hook's description, and outdates the plan of every live record that has a hook.
    pub(crate) fn learn_hook(&mut self, hook: Hook, description: HookDescription, now: Timestamp) {
        let held = self.records.iter().filter(|record| record.spec.hook.is_some() && !record.has_ended());
        self.outdated.extend(held.map(Record::subject));
        self.hooks.put((hook.group, hook.name), description, now, ANSWER_LIFETIME);
    }

    pub(crate) fn learn_pool(&mut self, instance: InstanceId, pool: PoolSnapshot, asked_at: Timestamp) {
        self.outdated.insert(Subject::Queue);
        self.pools.put(instance, (pool, asked_at), asked_at, ANSWER_LIFETIME);
    }

    pub(crate) fn learn_gate(&mut self, query: Name, answer: GateAnswer, asked_at: Timestamp) {
        self.outdated.insert(Subject::Queue);
        // A dry run writes no slot, so nothing else would have it forecast the drains again.
        if self.gate_answers.put(query, answer, asked_at) {
            self.outdate_drains();
        }
    }

    /// Outdates nothing, since the plan that asked is made again when its call ends.
    pub(crate) fn learn_remediation(&mut self, requester: CallId, state: RemediationState, now: Timestamp) {
        self.remediations.put(requester, state, now, ANSWER_LIFETIME);
    }

    pub(crate) fn forget_answers(&mut self) {
        self.hooks = Default::default();
        self.pools = Default::default();
        self.gate_answers = Default::default();
        self.remediations = Default::default();
        self.cluster.forget_answers();
    }

    pub(crate) fn outdate_all(&mut self) {
        self.outdated.extend(self.cluster.nodes.iter().map(|node| Subject::Node(node.name())));
        self.outdate_drains();
        let deployments = self.deployments.iter().map(|deployment| &deployment.meta.key);
        let surged = deployments.chain(self.autoscaled_deployments()).filter(|key| self.has_surge(key));
        let surged: Vec<_> = surged.cloned().map(Subject::Surge).collect();
        self.outdated.extend(surged.into_iter().chain([Subject::Queue, Subject::Shortages]));
        self.outdate_accounts();
    }

    /// The subjects whose plans have become out of date. What outdates a node outdates the evictions from it too.
    pub(crate) fn take_outdated(&mut self) -> BTreeSet<Subject> {
        let mut all = std::mem::take(&mut self.outdated);
        let evictions = all.iter().filter_map(|subject| match subject {
            Subject::Node(name) => Some(Subject::Evictions(name.clone())),
            _ => None,
        });
        all.extend(evictions.filter(|it| self.records_by_subject.count(it) > 0).collect::<Vec<_>>());
        all
    }

    /// Outdates every node and machine that has a record.
    pub(crate) fn outdate_drains(&mut self) {
        self.outdated.extend(self.records_by_subject.keys().cloned());
    }

    /// Outdates the Deployment's surge, and the drains that may be waiting for it.
    fn outdate_surge(&mut self, key: Key) {
        let nodes = self.cluster.pods_of_deployment(&key).filter_map(|pod| pod.node.clone());
        let subjects = nodes.flat_map(|name| [Subject::Node(name.clone()), Subject::Evictions(name)]);
        self.outdated.extend(subjects.filter(|subject| self.records_by_subject.count(subject) > 0));
        if self.has_surge(&key) {
            self.outdated.insert(Subject::Surge(key.clone()));
        }
        self.touched_surges.push(key);
    }

    /// Outdates each node that has a record and a pod of the namespace that `is_meant`.
    pub(crate) fn outdate_drains_of(&mut self, namespace: &Name, is_meant: impl Fn(&Pod) -> bool) {
        let is_affected = |subject: &&Subject| {
            let Subject::Node(name) = subject else { return false };
            self.pods_on(name).any(|pod| pod.meta.key.namespace == *namespace && is_meant(pod))
        };
        let affected: Vec<_> = self.records_by_subject.keys().filter(is_affected).cloned().collect();
        self.outdated.extend(affected);
    }

    fn has_surge(&self, key: &Key) -> bool {
        self.cluster.deployments.get(key).is_some_and(|deployment| deployment.scale.is_surged())
            || self.autoscaler_of(key).is_some_and(|autoscaler| autoscaler.scale.is_surged())
    }

    fn outdate_surges_on(&mut self, node: &NodeName) {
        let deployments = self.pods_on(node).filter_map(|pod| self.deployment_of(pod));
        let keys = deployments.map(|deployment| &deployment.meta.key).filter(|key| self.has_surge(key));
        for key in keys.cloned().collect::<Vec<_>>() {
            self.outdate_surge(key);
        }
    }
}
