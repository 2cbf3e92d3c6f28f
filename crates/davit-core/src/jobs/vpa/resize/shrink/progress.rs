//! How a stored trial moves on: it starts to run, passes, halts or is dropped.

use jiff::Timestamp;

use super::{Trial, is_above, kill_of, lowered};
use crate::{
    cluster::Pod,
    disruption::{Shrink, ShrinkKill, Turn},
    jobs::vpa::{
        resize::{state, turns::is_within},
        sizing::{Ranges, advise},
    },
    kernel::{
        Timer,
        time::{after, is_future, whole_seconds},
    },
};

/// A change to the stored trial.
pub(in crate::jobs::vpa::resize) struct Update {
    /// The trial as it should be.
    pub shrink: Option<Shrink>,
    /// Words that complete "davit would ...".
    pub what: String,
}

impl Trial<'_> {
    /// What must be stored next, if anything. `has_pods` says whether the workload has any, of whatever template.
    pub fn update(&self, ranges: &Ranges, has_pods: bool, timer: &mut Timer) -> Option<Update> {
        let key = &self.vpa.meta.key;
        let forget =
            || Update { shrink: None, what: format!("forget the shrink of VerticalPodAutoscaler {key}") };
        let Some(shrink) = self.shrink else { return self.vpa.note.shrink.as_ref().map(|_| forget()) };
        if let Some(kill) = &shrink.killed {
            let has_new_template = has_pods && self.pods.is_empty();
            // The pod gets its memory back first. If it cannot, the new recommendation is its best hope.
            let is_outdated = self.is_more_recommended(shrink, kill, ranges)
                && (self.shrunk.is_empty() || !is_within(kill.at, Turn::LIFETIME, self.now, timer));
            return (has_new_template || is_outdated).then(forget);
        }
        if shrink.passed {
            return (!self.pods.iter().any(|pod| self.is_proof(shrink, pod))).then(forget);
        }
        for pod in &self.shrunk {
            if let Some(container) =
                lowered(shrink, pod).find(|it| kill_of(it, shrink.since, self.now).is_some())
            {
                let (name, container) = (pod.meta.key.name.clone(), container.name.clone());
                let killed = Some(ShrinkKill { pod: name, container, at: whole_seconds(self.now) });
                return Some(Update {
                    shrink: Some(Shrink { killed, ..as_tried_by(shrink, pod) }),
                    what: format!("halt the shrink of VerticalPodAutoscaler {key}"),
                });
            }
        }
        let Some(running_since) = shrink.running_since.filter(|time| !is_future(*time, self.now)) else {
            let pod = self.shrunk.iter().find(|pod| state::has_taken_effect(pod));
            return match pod {
                Some(pod) => Some(Update {
                    shrink: Some(Shrink { running_since: Some(self.now), ..shrink.clone() }),
                    what: format!("note that pod {} runs with less memory", pod.meta.key),
                }),
                None => shrink.running_since.map(|_| forget()),
            };
        };
        if self.shrunk.is_empty() {
            // Another leader may have seen the pod shrink before this one's watch has.
            return (!is_within(running_since, Turn::LIFETIME, self.now, timer)).then(forget);
        }
        let mut has_passed = |pod| self.soak_end(shrink, pod).is_some_and(|end| timer.set(end).is_due());
        let pod = self.shrunk.iter().find(|pod| has_passed(pod))?;
        Some(Update {
            shrink: Some(Shrink { passed: true, ..as_tried_by(shrink, pod) }),
            what: format!("let the other pods follow pod {} to less memory", pod.meta.key),
        })
    }

    /// When the pod will have run well for long enough. The time starts again whenever it turns Ready.
    pub(super) fn soak_end(&self, shrink: &Shrink, pod: &Pod) -> Option<Timestamp> {
        let past = [pod.ready_since, pod.meta.created].into_iter().filter(|time| !is_future(*time, self.now));
        let start = past.fold(shrink.running_since?, Timestamp::max);
        (pod.ready && state::has_taken_effect(pod)).then(|| after(start, self.soak))
    }

    /// Whether the killed container would now get more than the size that failed.
    fn is_more_recommended(&self, shrink: &Shrink, kill: &ShrinkKill, ranges: &Ranges) -> bool {
        let (Some(pod), Some(failed)) = (self.pods.first(), shrink.containers.get(&kill.container)) else {
            return false;
        };
        let containers = &pod.sizing.containers;
        let advice = advise(self.vpa, ranges, containers, &state::specs(pod));
        containers.iter().zip(advice).any(|(container, advice)| {
            let target = advice.target.memory;
            container.name == kill.container && (is_above(target, failed.to) || target >= failed.from)
        })
    }
}

/// The trial with the sizes that the pod really has, since the recommendation may have moved after it was chosen.
fn as_tried_by(shrink: &Shrink, pod: &Pod) -> Shrink {
    let mut shrink = shrink.clone();
    for container in &pod.sizing.containers {
        if let Some(change) = shrink.containers.get_mut(&container.name) {
            change.to = container.spec.requests.memory.min(container.allocated().memory);
        }
    }
    shrink
}
