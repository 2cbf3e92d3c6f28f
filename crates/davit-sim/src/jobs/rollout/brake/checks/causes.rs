//! A rollout halts only for harm that is real.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    cluster::facts::skew,
    engine::{
        check::{Check, CheckResult, Observation, WINDOW, require},
        state::{Actor, State},
    },
    jobs::rollout::{
        brake::{facts::halt_of, images::has_bad_image},
        in_place::facts::awaits_reboot,
    },
    scenario::Scenario,
    server::{Kind, list, text, time},
};

/// How old a sight may be in a run with no faults.
const CALM_DELAY: Duration = Duration::from_secs(2);
/// A kubelet that runs has started a pod by then.
const START_MAX: Duration = Duration::from_secs(6);

/// A new halt has evidence, and all of that was true within the window: each pod was unready on its node, and each node
/// was unready or had an order that no reboot had answered.
///
/// With no faults, the world must also have done the harm. The pod's node has a bad image or is off, and a node that
/// was to reboot has met a mishap.
pub struct HaltsHaveACause {
    is_undisturbed: bool,
}

impl HaltsHaveACause {
    /// A check that has seen nothing of the run yet.
    pub fn new(scenario: &Scenario) -> Self {
        Self { is_undisturbed: scenario.is_undisturbed() }
    }

    fn pod_has_failed(&self, state: &State, key: &str, node: &str, since: Timestamp) -> bool {
        let mut versions = state.store().held_since(Kind::Pod, since);
        versions.any(|pod| pod.key == key && pod.node_name() == node && !pod.is("Ready"))
            && (!self.is_undisturbed || has_bad_image(state, node) || is_off(state, node))
    }

    fn node_has_failed(&self, state: &State, name: &str, since: Timestamp) -> bool {
        let mut versions = state.store().held_since(Kind::Node, since);
        let is_spared = state.settings.in_place.is_some() && !state.hosts.unlucky.contains(name);
        versions.any(|node| node.key == name && (!node.is("Ready") || awaits_reboot(node)))
            && !(self.is_undisturbed && is_spared)
    }
}

/// A machine is off for a while before Kubernetes notices. No pod that is bound to it starts meanwhile.
fn is_off(state: &State, node: &str) -> bool {
    state.store().pods_on(node).filter(|pod| pod.phase() == "Pending").any(|pod| {
        let bound_at = pod.condition("PodScheduled").and_then(|it| time(&it["lastTransitionTime"]));
        bound_at.is_some_and(|at| at + START_MAX < state.now())
    })
}

impl Check for HaltsHaveACause {
    fn name(&self) -> &'static str {
        "halts-have-a-cause"
    }

    fn observe(&mut self, state: &State, observation: &Observation) -> CheckResult {
        let Observation::Changed { actor: Actor::Davit(_), change } = observation else { return Ok(()) };
        let (Some(halt), None) = (halt_of(&change.object), change.before.as_deref().and_then(halt_of)) else {
            return Ok(());
        };
        let since = state.now() - skew(state) - if self.is_undisturbed { CALM_DELAY } else { WINDOW };
        let (pods, nodes) = (list(&halt["pods"]), list(&halt["nodes"]));
        require!(!pods.is_empty() || !nodes.is_empty(), "{} has halted with no evidence", change.object.key);
        for pod in pods {
            let (key, node) = (text(&pod["pod"]), text(&pod["node"]));
            require!(
                self.pod_has_failed(state, key, node, since),
                "the rollout has halted for {key}, which nothing harmed on {node}"
            );
        }
        for name in nodes.iter().map(|node| text(&node["node"])) {
            require!(
                self.node_has_failed(state, name, since),
                "the rollout has halted for {name}, which nothing harmed"
            );
        }
        Ok(())
    }
}
