//! Room, for the only pods that can lack it: large ones, each of which takes a whole node of one zone.

use std::{sync::Arc, time::Duration};

use davit_lab::{Machine, resize};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    cluster::{
        apps::bind,
        controllers::can_host,
        names::{AUTOSCALED, PLACEHOLDER, POOL, ZONE},
        node::SimNode,
    },
    engine::state::State,
    server::{Kind, Object, merge},
};

/// More than half of a node.
pub const LARGE_MILLICORES: u64 = resize::NODE_CORES * 600;
/// The nodes of the zone that large pods keep to.
pub const LARGE_NODES: [usize; 4] = [0, 3, 6, 9];

/// The zone that large pods keep to.
pub fn large_zone() -> String {
    Machine::new(POOL, LARGE_NODES[0]).zone
}

/// Whether the pod is a large app's, or stands for one.
pub fn is_large(pod: &Object) -> bool {
    let asks_for_zone = pod.spec()["nodeSelector"][ZONE].is_string() || is_placeholder(pod);
    asks_for_zone && resize::requested(&pod.value) == LARGE_MILLICORES
}

/// Whether davit made the pod to ask for room.
pub fn is_placeholder(pod: &Object) -> bool {
    pod.label(PLACEHOLDER).is_some()
}

/// The open nodes that could take a large pod, if only the large pods that `counts` picks took room.
pub fn free_nodes(state: &State, counts: impl Fn(&Object) -> bool) -> impl Iterator<Item = &Arc<Object>> {
    let zone = large_zone();
    state.store().all(Kind::Node).filter(move |node| {
        node.label(ZONE) == Some(&zone)
            && node.is("Ready")
            && !node.is_cordoned()
            && node.taints().is_empty()
            && !state.store().pods_on(&node.key).any(|pod| is_large(pod) && counts(pod))
    })
}

/// Binds each large pod that has room, the apps' first, and marks the rest Unschedulable. It never preempts.
pub fn schedule_large_pods(state: &mut State) {
    let waits = |pod: &&Arc<Object>| pod.node_name().is_empty() && is_large(pod);
    let mut waiting: Vec<_> = state.store().all(Kind::Pod).filter(waits).cloned().collect();
    waiting.sort_by_key(|pod| is_placeholder(pod));
    for pod in waiting {
        let node = free_nodes(state, |_| true).find(|node| can_host(node, &pod)).map(|node| node.key.clone());
        let now = state.now();
        state.edit("scheduler", Kind::Pod, &pod.key, |pod| match &node {
            Some(node) => bind(pod, node, now),
            None => {
                let condition = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
                merge(&mut pod["status"], &json!({"conditions": [condition]}), true);
            }
        });
    }
}

impl SimNode {
    /// Adds a node for one large pod that is Pending at a time, and `most` in all.
    pub async fn autoscale(self, most: usize) {
        for added in 0..most {
            let is_pending = |pod: &Arc<Object>| pod.node_name().is_empty() && is_large(pod);
            while !self.world.lock().store().all(Kind::Pod).any(is_pending) {
                sleep(Duration::from_secs(2)).await;
            }
            self.wait(2_000, 30_000).await;
            let mut machine = Machine::new(AUTOSCALED, added).in_zone(&large_zone());
            machine.labels.insert("pool".into(), POOL.into());
            self.boot(&machine).await;
            // The scheduler gets its chance before another node is added.
            sleep(Duration::from_secs(2)).await;
        }
    }
}
