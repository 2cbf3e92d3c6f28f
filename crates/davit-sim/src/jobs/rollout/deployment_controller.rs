//! A small imitation of Cluster API's MachineDeployment controller, for a deployment that davit only drains.

use std::{sync::Arc, time::Duration};

use serde_json::json;
use tokio::time::sleep;

use crate::{
    engine::state::{State, World},
    jobs::rollout::{
        checks::{available, count},
        draws::RolloutSetup,
    },
    server::{Kind, Object},
};

const WHO: &str = "deployments";
const PERIOD: Duration = Duration::from_secs(1);

/// Never returns. It knows nothing of halts, so only davit's hooks can hold it up.
pub async fn run_deployment_controller(world: World, setup: RolloutSetup) {
    loop {
        sleep(PERIOD).await;
        let state = &mut *world.lock();
        let Some(deployment) = state.store().all(Kind::MachineDeployment).next().cloned() else { continue };
        let ready = available(state);
        state.edit(WHO, Kind::MachineDeployment, &deployment.key, |it| {
            it["status"]["availableReplicas"] = ready.into();
        });
        let is_new = |set: &Arc<Object>| set.spec()["template"] == deployment.spec()["template"];
        let (new, old): (Vec<_>, Vec<_>) = state.store().all(Kind::MachineSet).cloned().partition(is_new);
        match new.first() {
            Some(new) => take_step(state, setup, count(&deployment.spec()["replicas"]), new, &old),
            None => add_set(state, &deployment),
        }
    }
}

fn add_set(state: &mut State, deployment: &Object) {
    let name = format!("set-{}", state.store().revision());
    let owner = json!({
        "apiVersion": deployment.value["apiVersion"], "kind": "MachineDeployment",
        "name": deployment.name(), "uid": deployment.uid(), "controller": true,
    });
    let spec = deployment.spec();
    let set = json!({
        "metadata": {"name": name, "namespace": deployment.namespace(), "ownerReferences": [owner]},
        "spec": {
            "clusterName": spec["clusterName"], "replicas": 0,
            "selector": spec["selector"], "template": spec["template"],
        },
    });
    state.insert(WHO, Kind::MachineSet, &format!("{}/{name}", deployment.namespace()), set);
}

fn size(set: &Object) -> usize {
    count(&set.spec()["replicas"])
}

fn machines_of<'a>(state: &'a State, set: &'a Object) -> impl Iterator<Item = &'a Arc<Object>> {
    state.store().all(Kind::Machine).filter(|it| it.metadata()["ownerReferences"][0]["name"] == set.name())
}

/// Adds or takes one machine, or deletes an old set that is empty.
fn take_step(state: &mut State, setup: RolloutSetup, replicas: usize, new: &Object, old: &[Arc<Object>]) {
    let sets = || old.iter().map(|set| &**set).chain([new]);
    let total: usize = sets().map(|set| size(set).max(machines_of(state, set).count())).sum();
    let is_shrinking =
        sets().any(|set| machines_of(state, set).filter(|it| !it.is_terminating()).count() > size(set));
    let has_spare = !is_shrinking && available(state) + setup.unavailable > replicas;
    let resize = |state: &mut State, set: &Object, size: usize| {
        state.edit(WHO, Kind::MachineSet, &set.key, |it| it["spec"]["replicas"] = size.into());
    };
    if size(new) < replicas && total < replicas + setup.surge {
        resize(state, new, size(new) + 1);
    } else if let Some(set) = old.iter().find(|set| has_spare && size(set) > 0) {
        resize(state, set, size(set) - 1);
    } else if let Some(set) = old.iter().find(|set| size(set) + machines_of(state, set).count() == 0) {
        state.remove(WHO, Kind::MachineSet, &set.key);
    }
}
