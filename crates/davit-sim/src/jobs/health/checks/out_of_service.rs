//! Promise 8: `out-of-service` is set only on proof that the machine is off. So is a pod deleted with no grace.

use jiff::Timestamp;

use crate::{
    cluster::facts::{is_out_of_service, tolerates_fence},
    engine::{
        check::{Check, CheckResult, Observation, WINDOW, require},
        state::{Actor, State},
    },
    scenario::settings::HealthMode,
    server::{Kind, Object, text},
};

/// The taint is set, and a running pod deleted with no grace, only for a machine that is off, and only if a flag asks
/// for it. In the end, a machine that is off has the taint and no pods, and one that is back has lost it.
#[derive(Default)]
pub struct OutOfServiceHasProof;

fn is_off(state: &State, node: &Object) -> bool {
    let id = text(&node.spec()["providerID"]);
    state.cloud.terminated.contains(id)
        || state.cloud.off_until.get(id).is_some_and(|until| state.now() - WINDOW < *until)
}

impl Check for OutOfServiceHasProof {
    fn name(&self) -> &'static str {
        "out-of-service-has-proof"
    }

    fn observe(&mut self, state: &State, observation: &Observation) -> CheckResult {
        let Observation::Changed { actor: Actor::Davit(_), change } = observation else { return Ok(()) };
        let object = &change.object;
        if object.kind == Kind::Node
            && is_out_of_service(object)
            && !change.before.as_deref().is_some_and(is_out_of_service)
        {
            require!(
                state.settings.frees_volumes(),
                "{} is out of service, which nobody asked for",
                object.key
            );
            require!(
                is_off(state, object),
                "{} is out of service, and its machine runs or may run again",
                object.key
            );
        }
        if object.kind == Kind::Pod && change.removed && object.phase() == "Running" {
            let node = state.store().get(Kind::Node, object.node_name());
            require!(
                node.is_some_and(|node| is_off(state, node)),
                "davit force-deleted {} from a machine that runs",
                object.key
            );
        }
        Ok(())
    }

    fn at_rest(&self, state: &State) -> CheckResult {
        for node in state.store().all(Kind::Node) {
            let is_stopped =
                state.cloud.off_until.get(text(&node.spec()["providerID"])) == Some(&Timestamp::MAX);
            require!(!is_stopped || is_out_of_service(node), "{} is off, and not out of service", node.key);
            let pod = state.store().pods_on(&node.key).find(|pod| !tolerates_fence(pod));
            // The built-in controller, which this world lacks, takes such pods off a machine that is running again.
            let awaits_built_in = pod.is_some() && state.settings.health == HealthMode::Assist;
            require!(
                !node.is("Ready") || !is_out_of_service(node) || awaits_built_in,
                "{} is back, and still out of service",
                node.key
            );
            require!(
                !is_stopped || pod.is_none(),
                "{} is off, and still has {}",
                node.key,
                pod.map_or("", |pod| &pod.key)
            );
        }
        Ok(())
    }
}
