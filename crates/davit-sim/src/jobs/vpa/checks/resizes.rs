//! Promise 6: a resize that worked never becomes an eviction. One that is pending is withdrawn first.

use std::collections::BTreeMap;
use std::time::Duration;

use davit_lab::resize::{PENDING, actual, is_settled, millicores, requested};
use jiff::Timestamp;

use crate::cluster::facts::{original_replicas, skew};
use crate::disruption::facts::has_fence_note;
use crate::disruption::world::DisruptionStory;
use crate::engine::check::{Check, CheckResult, Observation, require};
use crate::engine::state::{Actor, State};
use crate::jobs::notices::world::NoticeStory;
use crate::jobs::vpa::draws::{DEFERRED_TIMEOUT, ResizeSetup};
use crate::scenario::Scenario;
use crate::scenario::story::Story;
use crate::server::{Call, Kind, Object, Verb};

/// The last size that davit asked of a pod.
struct Attempt {
    cpu: u64,
    at: Timestamp,
    /// The reason that the kubelet last gave for not applying it.
    refusal: String,
    was_withdrawn: bool,
}

pub struct ResizesAreNotEvictions {
    settings: ResizeSetup,
    /// Each app's replicas.
    replicas: BTreeMap<String, usize>,
    has_drains: bool,
    attempts: BTreeMap<String, Attempt>,
    evictions: BTreeMap<String, usize>,
}

/// Its kubelet deferred this size, which davit tries again only after an hour.
fn had_no_room(state: &State, pod: &Object, cpu: u64) -> bool {
    let mut versions = state.store().changes_after(0).iter().map(|change| &change.object);
    versions.any(|it| {
        it.uid() == pod.uid()
            && it.is(PENDING)
            && requested(&it.value) == cpu
            && it
                .condition(PENDING)
                .is_some_and(|pending| pending["observedGeneration"] == it.metadata()["generation"])
    })
}

fn app(pod: &Object) -> &str {
    pod.label("app").unwrap_or_default()
}

impl ResizesAreNotEvictions {
    pub fn new(settings: ResizeSetup, scenario: &Scenario) -> Self {
        let replicas = scenario
            .apps
            .iter()
            .filter(|app| app.restarts_to_resize.is_some())
            .map(|app| (app.name.clone(), app.nodes.len()))
            .collect();
        Self {
            settings,
            replicas,
            has_drains: scenario.stories.iter().any(|story| {
                matches!(
                    story.story,
                    Story::Disruption(DisruptionStory::Manual { .. })
                        | Story::Notice(NoticeStory::Reclaim { .. })
                )
            }),
            attempts: BTreeMap::new(),
            evictions: BTreeMap::new(),
        }
    }

    fn resized(&mut self, state: &State, before: &Object, after: &Object) -> CheckResult {
        require!(self.settings.mode != "Recreate", "davit resized {} under Recreate", after.key);
        let (cpu, allocated) = (
            requested(&after.value),
            millicores(&before.status()["containerStatuses"][0]["allocatedResources"]),
        );
        if let Some(attempt) = self.attempts.get_mut(after.uid()).filter(|_| !is_settled(&before.value)) {
            attempt.was_withdrawn = true;
            require!(
                cpu == allocated || cpu == actual(&before.value),
                "davit moved the open resize of {} to {cpu}m",
                after.key
            );
            return Ok(());
        }
        self.attempts.insert(
            after.uid().into(),
            Attempt { cpu, at: state.now(), refusal: String::new(), was_withdrawn: false },
        );
        let restarts = before.spec()["containers"][0]["resizePolicy"].is_array();
        if restarts { self.keeps_tolerance(state, before) } else { Ok(()) }
    }

    fn evicted(&mut self, state: &State, call: &Call, pod: &Object) -> CheckResult {
        let (key, mode) = (&pod.key, self.settings.mode);
        require!(mode != "InPlace", "davit evicted {key} under InPlace");
        require!(
            call.delete_options()["preconditions"]["uid"] == pod.uid(),
            "davit evicted {key} with no UID"
        );
        if mode == "InPlaceOrRecreate" {
            let Some(attempt) = self.attempts.get(pod.uid()) else {
                return Err(format!("davit evicted {key} and had tried no resize"));
            };
            require!(
                requested(&pod.value) != attempt.cpu,
                "davit evicted {key} with its resize to {}m in its spec",
                attempt.cpu
            );
            let is_seen = pod.status()["observedGeneration"] == pod.metadata()["generation"];
            require!(
                attempt.was_withdrawn && is_seen && is_settled(&pod.value),
                "davit evicted {key} before the withdrawal was confirmed"
            );
            let has_timed_out =
                attempt.at + DEFERRED_TIMEOUT <= state.now() + skew(state) * 2 + Duration::from_secs(1);
            let has_failed =
                attempt.refusal == "Infeasible" || (attempt.refusal == "Deferred" && has_timed_out);
            require!(
                has_failed,
                "davit evicted {key}, whose resize was {:?} since {}",
                attempt.refusal,
                attempt.at
            );
        }
        let count = self.evictions.entry(app(pod).into()).or_default();
        *count += 1;
        // A round for each recommendation, and one to find out.
        require!(*count <= 4 * self.replicas[app(pod)], "davit has evicted {count} pods of {}", app(pod));
        self.keeps_tolerance(state, pod)
    }

    fn keeps_tolerance(&self, state: &State, pod: &Object) -> CheckResult {
        let deployment = state.store().get(Kind::Deployment, &format!("{}/{}", pod.namespace(), app(pod)));
        let replicas = deployment.map_or(self.replicas[app(pod)], |it| original_replicas(it));
        let is_up = |other: &Object| app(other) == app(pod) && other.is("Ready") && !other.is_terminating();
        let others =
            state.store().all(Kind::Pod).filter(|other| other.uid() != pod.uid() && is_up(other)).count();
        let is_within = others + (replicas / 2).max(1) >= replicas;
        require!(
            is_within || self.has_drains || !pod.is("Ready"),
            "davit disrupted {} with {others} of {replicas} pods Ready",
            pod.key
        );
        Ok(())
    }
}

impl Check for ResizesAreNotEvictions {
    fn name(&self) -> &'static str {
        "resizes-are-not-evictions"
    }

    fn observe(&mut self, state: &State, observation: &Observation) -> CheckResult {
        match observation {
            Observation::Changed { change, .. } if change.object.kind == Kind::Pod => {
                let pod = &change.object;
                let pending = pod
                    .condition(PENDING)
                    .filter(|it| it["observedGeneration"] == pod.metadata()["generation"]);
                if let Some((attempt, pending)) = self.attempts.get_mut(pod.uid()).zip(pending) {
                    attempt.refusal = pending["reason"].as_str().unwrap_or_default().into();
                }
                Ok(())
            }
            Observation::Arrived { actor: Actor::Davit(_), call, changes, .. } => {
                let change = changes.iter().find(|change| change.object.kind == Kind::Pod);
                match change.and_then(|change| Some((change.before.as_ref()?, &change.object))) {
                    Some((before, after)) if call.verb == Verb::Resize => self.resized(state, before, after),
                    Some((before, _)) if call.evicts_for_size() => self.evicted(state, call, before),
                    _ => Ok(()),
                }
            }
            _ => Ok(()),
        }
    }

    fn at_rest(&self, state: &State) -> CheckResult {
        let ResizeSetup { mode, has_webhook, targets: [.., target] } = self.settings;
        let is_open = |pod: &Object| {
            state.store().get(Kind::Node, pod.node_name()).is_some_and(|node| !has_fence_note(node))
        };
        let pods: Vec<_> =
            state.store().all(Kind::Pod).filter(|pod| self.replicas.contains_key(app(pod))).collect();
        // A pod that was born too big for any node holds its neighbours back.
        let is_whole = pods.iter().all(|pod| is_open(pod));
        for pod in pods.iter().filter(|pod| is_open(pod)) {
            require!(is_settled(&pod.value), "{} is left with a resize open", pod.key);
            let must_have_it = target < 1000 && is_whole && (mode != "Recreate" || has_webhook);
            require!(
                !must_have_it || actual(&pod.value) == target || had_no_room(state, pod, target),
                "{} has {}m, and not {target}m",
                pod.key,
                actual(&pod.value)
            );
        }
        Ok(())
    }
}
