//! Notices containers that were killed for want of memory, from a pod's status or the kubelet's Event.
//!
//! Upstream: <https://github.com/kubernetes/autoscaler/blob/master/vertical-pod-autoscaler/pkg/recommender/input/oom/observer.go>

use jiff::Timestamp;

use super::{KILL_LIFETIME, Kill};
use crate::{
    cluster::Pod,
    jobs::{View, vpa::checkpoint::KubeletEviction},
    kernel::{
        Change, Key, Name,
        time::{after, is_future, whole_seconds},
    },
};

/// Bounds the memory that kills take. The oldest are dropped first.
const KILLS_MAX: usize = 10_000;

impl View {
    /// Keeps each kill that the pod shows and its old version did not.
    pub(crate) fn notice_kills(&mut self, key: &Key, old: Option<&Pod>) {
        if !self.vpa.usage.is_followed {
            return;
        }
        let Some(pod) = self.shared.pods.get(key) else { return };
        let ended =
            |pod: &Pod, index: usize| Some(pod.sizing.containers.get(index)?.extra.as_ref()?.killed?.1);
        let kills = pod.sizing.containers.iter().enumerate().filter_map(|(index, container)| {
            let at = ended(pod, index).filter(|at| old.and_then(|old| ended(old, index)) != Some(*at))?;
            Some((container.name.clone(), at, container.allocated().memory.in_units_of(1000)))
        });
        self.add_kills(key, kills.collect());
    }

    pub(crate) fn kubelet_eviction_changed(&mut self, Change { key, .. }: Change<KubeletEviction>) {
        let Some(event) = self.vpa.kubelet_evictions.get(&key) else { return };
        let kills = event
            .containers
            .iter()
            .map(|(name, used)| (name.clone(), event.meta.created, used.in_units_of(1000)));
        self.add_kills(&event.pod.clone(), kills.collect());
    }

    fn add_kills(&mut self, pod: &Key, kills: Vec<(Name, Timestamp, u64)>) {
        let Some(pod) = self.shared.pods.get(pod) else { return };
        let now = self.shared.heartbeats.now;
        for (container, at, bytes) in kills.into_iter().filter(|(_, at, _)| after(*at, KILL_LIFETIME) > now) {
            let namespace = pod.meta.key.namespace.clone();
            let labels = pod.labels.clone();
            let job = pod.owned_by("Job").cloned();
            let usage = &mut self.vpa.usage;
            let its = self.vpa.vpas.in_namespace(&namespace).map(|vpa| &vpa.meta.key);
            usage.due.extend(
                its.filter(|key| usage.by_vpa.get(key).is_some_and(|it| it.selects(&labels, job.as_ref())))
                    .cloned(),
            );
            usage.kills.truncate(KILLS_MAX - 1);
            usage.kills.push_front(Kill {
                namespace,
                pod: pod.meta.uid.clone(),
                job,
                labels,
                container,
                // A kill in the future would outweigh all history, and hide the later ones.
                at: if is_future(at, now) { whole_seconds(now) } else { at },
                bytes,
            });
        }
    }
}
