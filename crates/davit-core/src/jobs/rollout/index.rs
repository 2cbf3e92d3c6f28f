//! What belongs to each rollout, and which changes outdate its plan.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    cluster_api::model::{Cluster, DrainRule, MachineDeployment, MachineSet},
    group::GroupSnapshot,
    in_place::JobState,
    model::NodeRollout,
};
use crate::{
    cluster::{Machine, Namespace, Node},
    disruption::{Leavers, Record},
    jobs::View,
    kernel::{ANSWER_LIFETIME, Cache, CallId, Change, Index, Key, Name, NodeName, Subject, Table, watched},
};

/// The kinds that only rollouts watch, and what leads from a rollout to its nodes and records.
#[derive(Clone, Debug, Default)]
pub(crate) struct RolloutIndex {
    pub rollouts: Table<NodeRollout>,
    pub clusters: Table<Cluster>,
    pub machine_deployments: Table<MachineDeployment>,
    pub machine_sets: Table<MachineSet>,
    pub drain_rules: Table<DrainRule>,
    /// The last snapshot of each Auto Scaling group, by whoever asked for it.
    pub groups: Cache<CallId, Arc<GroupSnapshot>>,
    /// How each maintenance Job stood, and when it was read.
    pub jobs: Cache<Name, (JobState, Timestamp)>,
    /// The halts that this process has told the webhook of.
    told_halts: Cache<String, ()>,
    /// The nodes that each rollout has marked.
    marked_nodes: Index<Key, Key>,
    /// The records that each rollout has made.
    records: Index<Key, Key>,
}

impl View {
    watched! {
        rollout.rollouts as rollouts: NodeRollout = "NodeRollouts";
        rollout.clusters as clusters: Cluster = "Clusters";
        rollout.machine_deployments as machine_deployments: MachineDeployment = "MachineDeployments";
        rollout.machine_sets as machine_sets: MachineSet = "MachineSets";
        rollout.drain_rules as drain_rules: DrainRule = "MachineDrainRules";
    }

    /// The last snapshot of a group. One from the future predates a clock that was set back, and is not used.
    pub(super) fn group_snapshot(&self, requester: &CallId, now: Timestamp) -> Option<Arc<GroupSnapshot>> {
        self.rollout.groups.get(requester, now).filter(|snapshot| snapshot.asked_at <= now)
    }

    pub(crate) fn learn_group(&mut self, requester: CallId, snapshot: Arc<GroupSnapshot>, now: Timestamp) {
        self.outdate_node_rollouts();
        self.rollout.groups.put(requester, snapshot, now, ANSWER_LIFETIME);
    }

    pub(super) fn job_state(&self, name: &Name, now: Timestamp) -> Option<(JobState, Timestamp)> {
        self.rollout.jobs.get(name, now).filter(|(_, asked_at)| *asked_at <= now)
    }

    pub(crate) fn learn_job(&mut self, name: Name, state: JobState, asked_at: Timestamp) {
        self.outdate_node_rollouts();
        self.rollout.jobs.put(name, (state, asked_at), asked_at, ANSWER_LIFETIME);
    }

    /// Notes that the webhook has been told of a halt, or given up on, so that the rollout stores that.
    pub fn note_halt_told(&mut self, id: String) {
        self.rollout.told_halts.put(id, (), self.shared.cluster.heartbeats.now, ANSWER_LIFETIME);
    }

    pub(super) fn was_halt_told(&self, id: &String, now: Timestamp) -> bool {
        self.rollout.told_halts.get(id, now).is_some()
    }

    /// Has every rollout planned again, even one that has gone and left something behind.
    pub(crate) fn outdate_rollouts(&mut self) {
        let RolloutIndex { machine_deployments, marked_nodes, records, .. } = &self.rollout;
        let deployments = machine_deployments.iter().map(|deployment| &deployment.meta.key);
        let keys = self
            .shared
            .deployments_with_machines()
            .chain(marked_nodes.keys())
            .chain(records.keys())
            .chain(deployments);
        let receipts = self.shared.nodes.iter().flat_map(rollouts_with_receipts);
        self.outdated.extend(keys.cloned().chain(receipts).map(Subject::Rollout));
        self.outdate_node_rollouts();
    }

    pub(crate) fn rollout_node_changed(&mut self, Change { key, old }: &Change<Node>, is_routine: bool) {
        let marker = |node: &Node| node.rollout_mark.as_ref().map(|mark| Key::parse(&mark.rollout));
        let (was, is) = (old.as_ref().and_then(marker), self.nodes.get(key).and_then(marker));
        self.rollout.marked_nodes.shift(key, was.as_ref(), is.clone());
        // A write that is waiting its turn needs the node's new version, however little has changed.
        let deployments = self.shared.machines_naming(&key.node_name()).filter_map(Machine::deployment);
        let receipts = self.shared.nodes.get(key).into_iter().flat_map(rollouts_with_receipts);
        self.outdated.extend(deployments.chain(was).chain(is).chain(receipts).map(Subject::Rollout));
        if !is_routine {
            self.outdate_node_rollouts();
        }
    }

    pub(crate) fn rollout_machine_changed(&mut self, change: &Change<Machine>) {
        let deployments = change.versions(&self.shared.machines).filter_map(Machine::deployment);
        self.outdated.extend(deployments.map(Subject::Rollout));
    }

    pub(crate) fn rollout_changed(&mut self, Change { key, .. }: Change<NodeRollout>) {
        let leavers = self.rollout.rollouts.get(&key).map(|rollout| {
            let leaving = rollout.status.groups.iter().flat_map(|state| &state.leaving);
            let in_hand = rollout.status.in_place.iter().flat_map(|state| &state.nodes);
            Leavers {
                version: rollout.meta.version,
                records: leaving
                    .map(|it| &it.disruption)
                    .chain(in_hand.map(|it| &it.disruption))
                    .cloned()
                    .collect(),
            }
        });
        self.shared.inputs.leavers.set(&key, leavers);
        self.outdated.insert(Subject::Rollout(key));
        // Another NodeRollout may be waiting for one of its groups.
        self.outdate_node_rollouts();
    }

    pub(crate) fn machine_deployment_changed(&mut self, Change { key, .. }: Change<MachineDeployment>) {
        // Cluster API's default size is 1.
        let size = self.rollout.machine_deployments.get(&key).map(|it| u64::from(it.replicas.unwrap_or(1)));
        self.shared.inputs.pool_sizes.set(&key, size);
        self.outdated.insert(Subject::Rollout(key));
    }

    pub(crate) fn drain_rule_changed(&mut self, _: Change<DrainRule>) {
        self.shared.outdate_drains();
    }

    /// The UID of `kube-system`, which identifies the cluster that davit runs for.
    pub(crate) fn cluster_id(&self) -> Option<&str> {
        self.namespaces.named(&"kube-system".into()).map(|namespace| &*namespace.meta.uid)
    }

    /// Whether the deployment's machines are this cluster's, since a management cluster holds those of others too.
    pub(crate) fn is_own_deployment(&self, deployment: &MachineDeployment) -> bool {
        deployment.metadata.cluster_id.as_deref().is_some_and(|id| Some(id) == self.cluster_id())
            || self.is_own_cluster(&deployment.cluster_key())
    }

    pub(crate) fn nodes_marked_by<'a>(&'a self, rollout: &Key) -> impl Iterator<Item = NodeName> + use<'a> {
        self.rollout.marked_nodes.get(rollout).map(Key::node_name)
    }

    pub(crate) fn records_made_by<'a>(&'a self, rollout: &Key) -> impl Iterator<Item = &'a Record> + use<'a> {
        self.rollout.records.get(rollout).filter_map(|key| self.shared.records.get(key))
    }

    pub(crate) fn outdate_node_rollouts(&mut self) {
        self.outdated.extend(self.rollout.rollouts.iter().map(|it| Subject::Rollout(it.meta.key.clone())));
    }

    pub(crate) fn rollout_record_changed(&mut self, key: &Key, old: Option<&Record>) {
        let maker = |record: &Record| record.spec.rollout.as_ref().map(|origin| Key::parse(&origin.name));
        let (was, is) = (old.and_then(maker), self.shared.records.get(key).and_then(maker));
        self.rollout.records.shift(key, was.as_ref(), is.clone());
        self.outdated.extend(was.into_iter().chain(is).map(Subject::Rollout));
    }

    pub(crate) fn cluster_changed(&mut self, Change { key, old }: Change<Cluster>) {
        let state = |cluster: &Cluster| (cluster.is_paused, cluster.is_deleting);
        if old.as_ref().map(state) != self.rollout.clusters.get(&key).map(state) {
            self.outdate_rollouts();
        }
    }

    pub(crate) fn machine_set_changed(&mut self, Change { key, old }: Change<MachineSet>) {
        let sets = old.iter().chain(self.rollout.machine_sets.get(&key));
        let owners: Vec<_> = sets.map(|set| set.controller().map(|owner| owner.name.as_str())).collect();
        let may_own = |key: &&Key| owners.iter().any(|owner| owner.is_none_or(|name| *name == *key.name));
        let deployments =
            self.rollout.machine_deployments.in_namespace(&key.namespace).map(|it| &it.meta.key);
        self.outdated.extend(deployments.filter(may_own).cloned().map(Subject::Rollout));
    }

    pub(crate) fn namespace_changed(&mut self, Change { key, .. }: Change<Namespace>) {
        self.shared.outdate_drains_of(&key.name, |_| true);
    }
}

fn rollouts_with_receipts(node: &Node) -> impl Iterator<Item = Key> {
    node.maintenance.receipts.iter().map(|receipt| Key::cluster(receipt.rollout.clone()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        jobs::Observation,
        kernel::{Meta, Update},
    };

    #[test]
    fn pairs_are_what_looking_up_would_give() {
        for seed in 0..100 {
            let (mut rng, mut view) = (fastrand::Rng::with_seed(seed), View::default());
            for version in 1..100 {
                let [name, other, id] = [(); 3].map(|()| rng.u8(..3).to_string());
                let meta = Meta { key: Key::cluster(&*name), uid: name.into(), version, ..Meta::default() };
                let node = Node { meta: meta.clone(), provider_id: Some(id.clone()), ..Node::default() };
                let machine = Machine {
                    meta: meta.clone(),
                    labels: [("cluster.x-k8s.io/deployment-name", ["a", "b"][rng.usize(..2)])]
                        .into_iter()
                        .collect(),
                    node: Some(other.into()),
                    provider_id: Some(id),
                    ..Machine::default()
                };
                view.observe(match rng.u8(..10) {
                    0 => Observation::Node(Update::Deleted(meta)),
                    1 => Observation::Machine(Update::Deleted(meta)),
                    2 => Observation::Node(Update::Listed { items: vec![node], version }),
                    3 => Observation::Machine(Update::Listed { items: vec![machine], version }),
                    4..7 => Observation::Node(Update::Changed(node)),
                    _ => Observation::Machine(Update::Changed(machine)),
                });
                for key in ["a", "b"].map(Key::cluster) {
                    let own = view
                        .machines()
                        .last_seen()
                        .iter()
                        .filter(|it| it.deployment().as_ref() == Some(&key));
                    let looked_up = own.map(|it| (it, view.node_of_machine(it)));
                    assert!(view.machines_and_nodes_of(&key).eq(looked_up), "seed {seed}");
                }
            }
        }
    }
}
