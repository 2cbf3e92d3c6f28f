//! What belongs to each rollout, and which changes outdate its plan.

use std::collections::{BTreeMap, btree_map::Entry};

use super::{Held, Index, Subject, View, table::Change};
use crate::model::{
    CLUSTER_ANNOTATION, Cluster, DrainRule, Key, Machine, MachineDeployment, MachineSet, Name, Namespace,
    Node, NodeRollout, Record,
};

/// A Machine with its Node, joined as either changes. Looking both up would be most of a large rollout's plan.
type Pair = (Held<Machine>, Option<Held<Node>>);

#[derive(Clone, Debug, Default)]
pub(super) struct Members {
    machines_by_deployment: BTreeMap<Key, BTreeMap<Key, Pair>>,
    machines_by_cluster: Index<Key, Key>,
    machines_by_node: Index<Name, Key>,
    marked_nodes: Index<Key, Key>,
    records: Index<Key, Key>,
}

impl View {
    pub(crate) fn machines_of<'a>(&'a self, deployment: &Key) -> impl Iterator<Item = &'a Machine> + use<'a> {
        self.machines_and_nodes_of(deployment).map(|(machine, _)| machine)
    }

    pub(crate) fn machines_and_nodes_of<'a>(
        &'a self,
        deployment: &Key,
    ) -> impl Iterator<Item = (&'a Machine, Option<&'a Node>)> + use<'a> {
        let pairs =
            self.members.machines_by_deployment.get(deployment).into_iter().flat_map(BTreeMap::values);
        pairs.map(|(machine, node)| (machine.get(), node.as_ref().map(Held::get)))
    }

    /// Brings the Machine's pair up to date, and outdates its rollout.
    fn pair_up(&mut self, key: &Key) {
        let Some(machine) = self.tables.machines.held(key) else { return };
        let Some(deployment) = machine.get().deployment() else { return };
        let node =
            self.node_of_machine(machine.get()).and_then(|node| self.tables.nodes.held(&node.meta.key));
        let pairs = self.members.machines_by_deployment.entry(deployment.clone()).or_default();
        pairs.insert(key.clone(), (machine.clone(), node.cloned()));
        self.outdated.insert(Subject::Rollout(deployment));
    }

    /// A management cluster holds other clusters' Machines too, whose nodes may have the same names.
    pub(crate) fn node_of_machine(&self, machine: &Machine) -> Option<&Node> {
        let node = self.tables.nodes.named(machine.node.as_ref()?)?;
        (machine.provider_id.is_some() && node.provider_id == machine.provider_id).then_some(node)
    }

    pub(crate) fn machine_of(&self, node: &Node) -> Option<&Machine> {
        let named = self.members.machines_by_node.get(node.name());
        named.filter_map(|key| self.tables.machines.get(key)).find(|it| self.node_of_machine(it).is_some())
    }

    /// Whether that Cluster is the one whose nodes davit sees.
    pub(crate) fn is_own_cluster(&self, cluster: &Key) -> bool {
        let mut machines =
            self.members.machines_by_cluster.get(cluster).filter_map(|key| self.tables.machines.get(key));
        machines.any(|machine| self.node_of_machine(machine).is_some())
    }

    pub(crate) fn cluster_id(&self) -> Option<&str> {
        self.tables.namespaces.named(&"kube-system".into()).map(|namespace| &*namespace.meta.uid)
    }

    pub(crate) fn is_own_deployment(&self, deployment: &MachineDeployment) -> bool {
        deployment.body.annotation(CLUSTER_ANNOTATION).is_some_and(|id| Some(id) == self.cluster_id())
            || self.is_own_cluster(&deployment.cluster_key())
    }

    pub(crate) fn nodes_marked_by<'a>(&'a self, rollout: &Key) -> impl Iterator<Item = &'a Name> + use<'a> {
        self.members.marked_nodes.get(rollout).map(|key| &key.name)
    }

    pub(crate) fn records_made_by<'a>(&'a self, rollout: &Key) -> impl Iterator<Item = &'a Record> + use<'a> {
        self.members.records.get(rollout).filter_map(|key| self.tables.records.get(key))
    }

    pub(super) fn outdate_rollouts(&mut self) {
        let Members { machines_by_deployment, marked_nodes, records, .. } = &self.members;
        let deployments = self.tables.machine_deployments.iter().map(|deployment| &deployment.meta.key);
        let keys =
            machines_by_deployment.keys().chain(marked_nodes.keys()).chain(records.keys()).chain(deployments);
        self.outdated.extend(keys.cloned().map(Subject::Rollout));
        self.outdate_node_rollouts();
    }

    pub(super) fn outdate_node_rollouts(&mut self) {
        self.outdated.extend(self.tables.rollouts.iter().map(|it| Subject::Rollout(it.meta.key.clone())));
    }

    pub(super) fn rollout_node_changed(&mut self, key: &Key, old: Option<&Node>, is_routine: bool) {
        let marker = |node: &Node| node.rollout_mark.as_ref().map(|mark| Key::parse(&mark.rollout));
        let (was, is) = (old.and_then(marker), self.tables.nodes.get(key).and_then(marker));
        self.members.marked_nodes.shift(key, was.as_ref(), is.clone());
        // A write that is waiting its turn needs the node's new version, however little has changed.
        let machines: Vec<_> = self.members.machines_by_node.get(&key.name).cloned().collect();
        machines.iter().for_each(|machine| self.pair_up(machine));
        self.outdated.extend(was.into_iter().chain(is).map(Subject::Rollout));
        if !is_routine {
            self.outdate_node_rollouts();
        }
    }

    pub(super) fn rollout_record_changed(&mut self, key: &Key, old: Option<&Record>) {
        let maker = |record: &Record| record.spec.rollout.as_ref().map(|origin| Key::parse(&origin.name));
        let (was, is) = (old.and_then(maker), self.tables.records.get(key).and_then(maker));
        self.members.records.shift(key, was.as_ref(), is.clone());
        self.outdated.extend(was.into_iter().chain(is).map(Subject::Rollout));
    }

    pub(super) fn rollout_changed(&mut self, Change { key, .. }: Change<NodeRollout>) {
        self.outdated.insert(Subject::Rollout(key));
        // Another may be waiting for one of its groups.
        self.outdate_node_rollouts();
    }

    pub(super) fn cluster_changed(&mut self, Change { key, old }: Change<Cluster>) {
        let state = |cluster: &Cluster| (cluster.is_paused, cluster.is_deleting);
        if old.as_ref().map(state) != self.tables.clusters.get(&key).map(state) {
            self.outdate_rollouts();
        }
    }

    pub(super) fn machine_deployment_changed(&mut self, Change { key, .. }: Change<MachineDeployment>) {
        self.outdated.insert(Subject::Rollout(key));
    }

    pub(super) fn machine_set_changed(&mut self, Change { key, old }: Change<MachineSet>) {
        let sets = old.iter().chain(self.tables.machine_sets.get(&key));
        let owners: Vec<_> = sets.map(|set| set.controller().map(|owner| &owner["name"])).collect();
        let may_own = |key: &&Key| owners.iter().any(|owner| owner.is_none_or(|name| *name == *key.name));
        let deployments = self.tables.machine_deployments.in_namespace(&key.namespace).map(|it| &it.meta.key);
        self.outdated.extend(deployments.filter(may_own).cloned().map(Subject::Rollout));
    }

    pub(super) fn machine_changed(&mut self, Change { key, old }: Change<Machine>) {
        let (old, new, members) = (old.as_ref(), self.tables.machines.get(&key), &mut self.members);
        if let Some(was) = old.and_then(Machine::deployment) {
            if let Entry::Occupied(mut pairs) = members.machines_by_deployment.entry(was.clone()) {
                pairs.get_mut().remove(&key);
                if pairs.get().is_empty() {
                    pairs.remove();
                }
            }
            self.outdated.insert(Subject::Rollout(was));
        }
        members.machines_by_cluster.shift(
            &key,
            old.map(Machine::cluster_key).as_ref(),
            new.map(Machine::cluster_key),
        );
        members.machines_by_node.shift(
            &key,
            old.and_then(|it| it.node.as_ref()),
            new.and_then(|it| it.node.clone()),
        );
        for machine in old.into_iter().chain(new).filter(|machine| machine.is_deleting) {
            self.outdated.extend(machine.node.clone().map(Subject::Node).into_iter().chain([Subject::Queue]));
        }
        self.pair_up(&key);
    }

    pub(super) fn drain_rule_changed(&mut self, _: Change<DrainRule>) {
        self.outdated.extend(self.records_by_subject.keys().cloned());
    }

    pub(super) fn namespace_changed(&mut self, Change { key, .. }: Change<Namespace>) {
        self.outdate_drains_of(&key.name, |_| true);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::Meta,
        view::{Observation, Update},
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
