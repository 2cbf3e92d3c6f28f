//! Everyone but davit: kubelets, Kubernetes' own controllers, the cloud and people.

mod apps;
mod capacity;
mod controllers;
mod failures;
mod machines;
mod outages;
mod people;
mod planned;
mod resizes;
mod rollouts;
mod story;
mod usage;
mod voluntary;

use std::{sync::Arc, time::Duration};

pub use apps::App;
pub use controllers::mistakes_a_namesake;
use davit_core::jobs::health::HealthMode;
use davit_lab::{KubeletOptions, Kubelets, Machine};
pub use machines::Fate;
pub use people::Edit;
use serde_json::json;
pub use story::{Plot, Story};

use crate::{
    cloud::Pool,
    names::POOL,
    network,
    scenario::{NODE_GRACE, NODES, Scenario},
    server::Kind,
    state::{Actor, World},
};

/// What a story works with.
#[derive(Clone)]
pub struct Stage {
    world: World,
    kubelets: Kubelets,
    machine: Machine,
}

/// Brings up the cluster, and returns a stage for each node.
pub async fn build(world: &World, scenario: &Scenario) -> Vec<Stage> {
    let options = KubeletOptions {
        start_time: world.lock().millis(100..=4_000),
        stop_time: Duration::ZERO,
        heartbeat: (scenario.settings.health == HealthMode::Replace).then_some(NODE_GRACE / 5),
    };
    let clock = world.clone();
    let client = network::client(world, Actor::Other("kubelet"));
    let kubelets = Kubelets::new(client, Arc::new(move || clock.now()), options);
    let mut machines = Machine::pool(POOL, NODES);
    if let Some(node) = scenario.settings.unselected_node {
        machines[node].labels.insert("pool".into(), "other".into());
    }
    kubelets.boot(&machines).await.expect("kubelets meet no faults");
    for machine in machines.iter().filter(|_| scenario.settings.has_claims) {
        let claim =
            json!({"metadata": {"name": machine.name}, "status": {"providerID": machine.provider_id()}});
        world.lock().insert("karpenter", Kind::Claim, &machine.name, claim);
    }
    if let Some(policy) = &scenario.settings.policy {
        voluntary::install_policy(&mut world.lock(), policy);
    }
    if scenario.settings.repairs {
        failures::install_repair_policy(&mut world.lock());
    }
    if let Some(rollout) = scenario.settings.rollout {
        rollouts::install(world, &kubelets, rollout, &machines[..rollout.size]).await;
    }
    let unrolled = &machines[scenario.settings.rollout.map_or(0, |it| it.size)..];
    let instances = unrolled.iter().map(|machine| machine.instance_id.clone()).collect();
    world.lock().cloud.pool = Pool { desired: unrolled.len(), instances };
    apps::install(&mut world.lock(), &scenario.apps, &machines);
    if let Some(resize) = scenario.settings.resize {
        resizes::install(&mut world.lock(), resize, &scenario.apps, &machines);
    }
    if scenario.settings.recommends {
        usage::install(&mut world.lock(), &scenario.apps);
    }
    world.spawn(kubelets.clone().run());
    world.spawn(controllers::run(world.clone(), scenario.apps.clone()));
    let stage = |machine| Stage { world: world.clone(), kubelets: kubelets.clone(), machine };
    let stages: Vec<_> = machines.into_iter().map(stage).collect();
    if scenario.settings.terminates_on_request {
        world.spawn(Stage::carry_out_replacements(stages.clone()));
    }
    stages
}
