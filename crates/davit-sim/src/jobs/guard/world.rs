//! Other tools that evict pods: they mark a node, ask until their patience ends, and may come back.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{
    cluster::{
        facts::is_drainable,
        names::{AUTOSCALER_TAINT, KARPENTER_TAINT},
        node::SimNode,
    },
    engine::check::Observation,
    jobs::guard::{
        facts::{GUARDED, UNGUARDED},
        webhook::call_guard,
    },
    server::{Call, Kind, Object, Verb, list, text},
};

/// A caller of the eviction API.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    /// It cordons the node, and tries every 5 s.
    Kubectl,
    /// It taints the node, and backs off from 0.1 s to 10 s.
    Karpenter,
    /// It taints the node, and tries every 10 s.
    Autoscaler,
    /// It leaves the node open, and asks for one pod every 20 s.
    Descheduler,
}

/// Another tool empties the node, or tries to.
#[derive(Clone, Debug)]
pub struct EvictorStory {
    pub tool: Tool,
    /// How long it goes on asking.
    pub patience: Duration,
    /// Having given up and opened the node, it begins once more after this long.
    pub returns_after: Option<Duration>,
}

impl EvictorStory {
    /// A tool that outlasts every hold.
    pub fn patient(tool: Tool) -> Self {
        Self { tool, patience: Duration::from_secs(240), returns_after: None }
    }

    /// Plays the story to its end, at which the node is open again.
    pub async fn play(self, node: &SimNode) {
        if !self.attempt(node).await
            && let Some(pause) = self.returns_after
        {
            sleep(pause).await;
            self.attempt(node).await;
        }
    }

    /// Returns whether every pod has gone.
    async fn attempt(&self, node: &SimNode) -> bool {
        let ends = Instant::now() + self.patience;
        self.mark(node, true);
        node.wait(1, 200).await;
        let mut pods: Vec<_> = {
            let state = node.world.lock();
            state.store().pods_on(&node.machine.name).filter(|pod| is_drainable(pod)).cloned().collect()
        };
        if self.tool == Tool::Descheduler {
            pods.truncate(1);
        }
        let evicted = join_all(pods.iter().map(|pod| self.keep_asking(node, pod, ends))).await;
        // As for a reboot.
        node.wait(0, 20_000).await;
        self.mark(node, false);
        evicted.into_iter().all(|has_gone| has_gone)
    }

    fn mark(&self, node: &SimNode, is_on: bool) {
        let taint = |key| {
            node.set_taint("autoscaler", key, is_on.then(|| json!({"key": key, "effect": "NoSchedule"})))
        };
        match self.tool {
            Tool::Kubectl if is_on => node.cordon_now(),
            Tool::Kubectl => node.overwrite(false, true),
            Tool::Karpenter => taint(KARPENTER_TAINT),
            Tool::Autoscaler => taint(AUTOSCALER_TAINT),
            Tool::Descheduler => {}
        }
    }

    async fn keep_asking(&self, node: &SimNode, pod: &Arc<Object>, ends: Instant) -> bool {
        let mut backoff = Duration::from_millis(100);
        while !self.evict(node, pod).await {
            let pause = match self.tool {
                Tool::Kubectl => Duration::from_secs(5),
                Tool::Karpenter => backoff,
                Tool::Autoscaler => Duration::from_secs(10),
                Tool::Descheduler => Duration::from_secs(20),
            };
            backoff = (backoff * 2).min(Duration::from_secs(10));
            if Instant::now() + pause > ends {
                return false;
            }
            sleep(pause).await;
        }
        true
    }

    /// One call, which the API server puts to the guard and then to the pod's PDB. Returns whether the pod has gone.
    async fn evict(&self, node: &SimNode, pod: &Arc<Object>) -> bool {
        let world = &node.world;
        let is_away = |now| world.lock().restart.is_some_and(|restart| now < restart.ends);
        if is_away(world.now()) {
            return false;
        }
        let mut eviction =
            json!({"metadata": {"name": pod.name()}, "deleteOptions": {"preconditions": {"uid": pod.uid()}}});
        if self.tool == Tool::Descheduler {
            eviction["metadata"]["annotations"] = json!({"requested-by": "sigs.k8s.io/descheduler"});
        }
        let request = json!({
            "uid": "1", "subResource": "eviction", "namespace": pod.namespace(), "name": pod.name(),
            "userInfo": {"username": format!("{:?}", self.tool)}, "object": eviction,
        });
        let response = call_guard(world, json!({"request": request})).await;
        node.wait(1, 12).await;

        let (now, response) = (world.now(), response.as_ref());
        let state = &mut *world.lock();
        state.trace.say("guard", format_args!("{}: {}", pod.key, json!(response)));
        state.observe(&Observation::Reviewed { pod, response });
        if response.is_some_and(|it| it["allowed"] != true) {
            return false;
        }
        let is_unguarded =
            |warning| ["not guarded", "as long as it may"].iter().any(|it| text(warning).contains(it));
        let is_guarded = response.is_some_and(|it| !list(&it["warnings"]).iter().any(is_unguarded));
        let actor = if is_guarded { GUARDED } else { UNGUARDED };
        if !is_guarded {
            state.unguarded_at.insert(node.machine.name.clone(), now);
        }
        let reply = state.serve(actor, &Call::new(Verb::Evict, Kind::Pod, &pod.key, eviction), false);
        reply.is_success() || matches!(reply.code, 404 | 409)
    }
}
