//! Promise 6: a resize that worked never becomes an eviction. One that is pending is withdrawn first.

use std::{collections::BTreeMap, time::Duration};

use davit_lab::resize::{PENDING, actual, is_settled, millicores, requested};
use jiff::Timestamp;

use crate::{
    cluster::facts::{original_replicas, skew, stops_serving},
    disruption::{budget::voluntary::news_window, facts::has_fence_note},
    engine::{
        check::{Check, CheckResult, Observation, require},
        state::{Actor, State},
    },
    jobs::vpa::draws::{DEFERRED_TIMEOUT, ResizeSetup},
    scenario::Scenario,
    server::{Call, Change, Kind, Object, Verb, text},
};

/// The last size that davit asked of a pod.
struct Attempt {
    cpu: u64,
    at: Timestamp,
    /// The reason that the kubelet last gave for not applying it.
    refusal: String,
    was_withdrawn: bool,
}

/// A pod is evicted for its size only in a mode that evicts. Where it can be resized, the kubelet must first have
/// refused that and confirmed its withdrawal. Evictions and restarts keep to the tolerance, and do not go on for ever.
/// In the end, no resize is open, and each pod has a target that its node had room for.
///
/// A pod that a drain or a failure took does not count against the tolerance while that may be news to davit.
pub struct ResizesAreNotEvictions {
    /// Each app's replicas.
    replicas: BTreeMap<String, usize>,
    /// For how long the loss of a pod to another cause may be news to davit.
    window: Duration,
    /// The app of each Ready pod that anything but a resize has taken, and when it did.
    other_losses: Vec<(String, Timestamp)>,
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
    /// A check that has seen nothing of the run yet.
    pub fn new(scenario: &Scenario) -> Self {
        let replicas = scenario
            .apps
            .iter()
            .filter(|app| app.restarts_to_resize.is_some())
            .map(|app| (app.name.clone(), app.nodes.len()))
            .collect();
        Self {
            replicas,
            window: news_window(scenario),
            other_losses: Vec::new(),
            attempts: BTreeMap::new(),
            evictions: BTreeMap::new(),
        }
    }

    fn resized(&mut self, state: &State, before: &Object, after: &Object) -> CheckResult {
        let mode = update_mode(state, after);
        require!(mode.starts_with("InPlace"), "davit resized {} under {mode}", after.key);
        let (cpu, allocated) = (
            requested(&after.value),
            millicores(&before.status()["containerStatuses"][0]["allocatedResources"]),
        );
        if !is_settled(&before.value)
            && let Some(attempt) = self.attempts.get_mut(after.uid())
        {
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
        let (key, mode) = (&pod.key, update_mode(state, pod));
        require!(mode.ends_with("Recreate"), "davit evicted {key} under {mode}");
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
        let since = state.now() - self.window;
        let unseen = self.other_losses.iter().filter(|(name, at)| name == app(pod) && *at >= since).count();
        let is_within = others + unseen + (replicas / 2).max(1) >= replicas;
        require!(
            is_within || !pod.is("Ready"),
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
                if is_lost_with_node(state, change) {
                    self.other_losses.push((app(pod).into(), change.at));
                }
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
        let Some(ResizeSetup { mode, has_webhook, targets: [.., target] }) = state.settings.resize else {
            return Ok(());
        };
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

/// The mode of the pod's VPA. A pod with none must be left alone, as under `Off`.
fn update_mode<'a>(state: &'a State, pod: &Object) -> &'a str {
    let vpa = state.store().get(Kind::Vpa, &format!("{}/{}", pod.namespace(), app(pod)));
    vpa.map_or("Off", |vpa| text(&vpa.spec()["updatePolicy"]["updateMode"]))
}

/// Whether a pod has stopped serving on a node that is fenced, unready or gone. Drains and failures take no turn on a VPA.
fn is_lost_with_node(state: &State, change: &Change) -> bool {
    let node = state.store().get(Kind::Node, change.object.node_name());
    stops_serving(change) && node.is_none_or(|node| has_fence_note(node) || !node.is("Ready"))
}
