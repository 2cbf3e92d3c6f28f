//! The scores by which kube-scheduler's default profile chooses among the nodes that admit a pod, as far as davit can
//! tell them. One point here is one plug-in's whole range.
//!
//! <https://github.com/kubernetes/kubernetes/blob/master/pkg/scheduler/framework/plugins/podtopologyspread/scoring.go>

use std::collections::BTreeMap;

use super::{
    fleet::{NodeId, POD_WORK},
    scene::{ClassId, Scene},
};

/// The plug-ins' weights, where that of free room is 1.
const SPREAD_WEIGHT: f64 = 2.0;
const TAINT_WEIGHT: f64 = 3.0;
/// What the default spread adds to every node's crowding: a `maxSkew` of 3 over nodes and one of 5 over zones, less 1 each.
const CROWDING_BASE: f64 = 6.0;

/// Where the replicas of one class's workload are. Without a spread of its own, a pod prefers to be away from them.
#[derive(Clone, Default)]
pub(super) struct Replicas<'a> {
    by_node: BTreeMap<NodeId, usize>,
    by_zone: BTreeMap<Option<&'a str>, usize>,
}

impl<'a> Replicas<'a> {
    /// Those that stay. It is `None` if the default spread does not apply to the class.
    pub fn of(scene: &Scene<'_, 'a>, id: ClassId) -> Option<Self> {
        let (fleet, class) = (scene.fleet, &scene.classes[id]);
        let is_spread = class.pod.is_replaced_when_lost() && class.shape.constraints().spread.is_empty();
        let mut replicas = Self::default();
        for pod in fleet.view.pods_of(class.pod.workload_id().filter(|_| is_spread)?) {
            fleet.charge(POD_WORK);
            if let Some(node) = fleet.node_of(pod).filter(|node| scene.stays(*node, pod)) {
                replicas.add(scene, node);
            }
        }
        Some(replicas)
    }

    pub fn add(&mut self, scene: &Scene<'_, 'a>, node: NodeId) {
        *self.by_node.entry(node).or_default() += 1;
        *self.by_zone.entry(scene.fleet.nodes[node].zone()).or_default() += 1;
    }

    /// A replica counts for more where there are more domains to choose from, and three zones are taken as usual.
    fn crowding(&self, scene: &Scene<'_, 'a>, node: NodeId, choices: usize) -> f64 {
        let weigh = |count: Option<&usize>, domains: usize| {
            count.map_or(0.0, |count| *count as f64 * (domains as f64 + 2.0).ln())
        };
        CROWDING_BASE
            + weigh(self.by_node.get(&node), choices)
            + weigh(self.by_zone.get(&scene.fleet.nodes[node].zone()), choices.min(3))
    }
}

impl<'a> Scene<'_, 'a> {
    /// The mean share of the node's CPU and memory that a pod of the class would leave free.
    pub(super) fn free_share(&self, class: ClassId, node: NodeId) -> f64 {
        self.room(node).share_left(&self.classes[class].shape.needs, self.fleet.nodes[node]) / 2.0
    }

    /// The score of each of these nodes for a pod of the class.
    pub(super) fn scores(
        &self,
        class: ClassId,
        nodes: &[NodeId],
        replicas: Option<&Replicas<'a>>,
    ) -> Vec<f64> {
        let crowding = |node: &NodeId| replicas.map_or(0.0, |it| it.crowding(self, *node, nodes.len()));
        let crowdings: Vec<_> = nodes.iter().map(crowding).collect();
        let most = crowdings.iter().copied().fold(CROWDING_BASE, f64::max);
        let score = |(node, crowding): (&NodeId, f64)| {
            let is_shunned = self.classes[class].shape.nodes.rule().shuns(self.fleet.nodes[*node]);
            self.free_share(class, *node)
                - SPREAD_WEIGHT * crowding / most
                - TAINT_WEIGHT * f64::from(u8::from(is_shunned))
        };
        nodes.iter().zip(crowdings).map(score).collect()
    }
}
