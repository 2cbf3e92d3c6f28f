//! What the pods of each node take, kept up to date in the view. Adding up a full cluster takes longer than a verdict may.

use std::collections::{BTreeMap, BTreeSet};

use super::{fleet::counts, room::Needs};
use crate::{
    cluster::Pod,
    kernel::{Held, NodeName},
};

/// The pods of one node, added up.
#[derive(Clone, Debug, Default)]
pub(super) struct Load {
    pub cpu: i128,
    pub memory: i128,
    /// How many pods have each priority.
    pub priorities: BTreeMap<i32, i64>,
    /// The pods that take more than CPU and memory.
    pub unusual: BTreeSet<Held<Pod>>,
}

/// The load of each node that has a pod.
#[derive(Clone, Debug, Default)]
pub(in crate::cluster) struct Loads(BTreeMap<NodeName, Load>);

impl Loads {
    pub(super) fn of(&self, node: &NodeName) -> Option<&Load> {
        self.0.get(node)
    }

    /// Follows a change of one pod.
    pub fn replace(&mut self, old: Option<&Pod>, new: Option<&Held<Pod>>) {
        if let Some(pod) = old.filter(|pod| counts(pod))
            && let Some(node) = &pod.node
            && let Some(load) = self.0.get_mut(node)
        {
            load.add(pod, &Needs::held_by(pod), -1);
            load.unusual.remove(&pod.meta.key);
            if load.priorities.is_empty() {
                self.0.remove(node);
            }
        }
        if let Some(held) = new.filter(|held| counts(held.get()))
            && let Some(node) = &held.get().node
        {
            let (pod, load) = (held.get(), self.0.entry(node.clone()).or_default());
            let (needs, template) = (Needs::held_by(pod), &pod.template);
            load.add(pod, &needs, 1);
            if needs.others.len() + needs.ports.len() + template.claims.len() + template.own_claims.len() > 0
            {
                load.unusual.insert(held.clone());
            }
        }
    }
}

impl Load {
    fn add(&mut self, pod: &Pod, needs: &Needs, sign: i64) {
        self.cpu += i128::from(sign * needs.cpu);
        self.memory += i128::from(sign * needs.memory);
        *self.priorities.entry(pod.sizing.priority).or_default() += sign;
        self.priorities.retain(|_, count| *count > 0);
    }
}
