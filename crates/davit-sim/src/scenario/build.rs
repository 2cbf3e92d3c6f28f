//! Builds the cluster that a scenario describes, with what each of its jobs needs.

use std::{sync::Arc, time::Duration};

use davit_lab::{KubeletOptions, Kubelets, Machine};
use serde_json::json;

use crate::{
    cloud::Pool,
    cluster::{apps::install_apps, controllers::run_controllers, names::POOL, node::SimNode},
    disruption::world::install_policy,
    engine::{
        network::client_for,
        state::{Actor, World},
    },
    jobs::{
        health::{draws::NODE_GRACE, world::install_repair_policy},
        rollout::{
            brake::images::has_bad_image, in_place::world::install_maintenance, world::install_rollout,
        },
        vpa::world::{resizes::install_resizes, usage::install_recommender},
    },
    scenario::{NODES, Scenario, settings::HealthMode},
    server::Kind,
};

/// Brings up the cluster, and returns a handle on each node.
pub async fn build_cluster(world: &World, scenario: &Scenario) -> Vec<SimNode> {
    let options = KubeletOptions {
        start_time: world.lock().millis(100..=4_000),
        stop_time: Duration::ZERO,
        heartbeat: if scenario.settings.health == HealthMode::Replace { Some(NODE_GRACE / 5) } else { None },
    };
    let clock = world.clone();
    let client = client_for(world, Actor::Other("kubelet"));
    let kubelets = Kubelets::new(client, Arc::new(move || clock.now()), options);
    let mut machines = Machine::pool(POOL, NODES);
    if let Some(node) = scenario.settings.unselected_node {
        machines[node].labels.insert("pool".into(), "other".into());
    }
    kubelets.boot(&machines).await.expect("kubelets meet no faults");
    if scenario.settings.has_claims {
        for machine in &machines {
            let claim =
                json!({"metadata": {"name": machine.name}, "status": {"providerID": machine.provider_id()}});
            world.lock().insert("karpenter", Kind::NodeClaim, &machine.name, claim);
        }
    }
    if let Some(policy) = &scenario.settings.policy {
        install_policy(&mut world.lock(), policy);
    }
    if scenario.settings.repairs {
        install_repair_policy(&mut world.lock());
    }
    if let Some(rollout) = scenario.settings.rollout {
        install_rollout(world, &kubelets, rollout, &machines[..rollout.size]).await;
    }
    if let Some(setup) = scenario.settings.in_place {
        install_maintenance(&mut world.lock(), setup);
    }
    let images = world.clone();
    kubelets.crash_pods_where(move |node, _| has_bad_image(&images.lock(), node));
    let unrolled = &machines[scenario.settings.rollout.map_or(0, |it| it.size)..];
    let instances = unrolled.iter().map(|machine| machine.instance_id.clone()).collect();
    world.lock().cloud.pool = Pool { desired: unrolled.len(), instances };
    install_apps(&mut world.lock(), &scenario.apps, &machines);
    if let Some(resize) = scenario.settings.resize {
        install_resizes(&mut world.lock(), resize, &scenario.apps, &machines);
    }
    if scenario.settings.recommends {
        install_recommender(&mut world.lock(), &scenario.apps);
    }
    world.spawn(kubelets.clone().run());
    world.spawn(run_controllers(world.clone(), scenario.apps.clone()));
    let node = |machine| SimNode { world: world.clone(), kubelets: kubelets.clone(), machine };
    let nodes: Vec<_> = machines.into_iter().map(node).collect();
    world.spawn(nodes[0].clone().autoscale(scenario.settings.autoscaled_nodes));
    // A script answers its own halts.
    if scenario.settings.rolls_out() && scenario.steps.is_none() {
        world.spawn(nodes[0].clone().answer_halts());
    }
    if scenario.settings.terminates_on_request {
        world.spawn(SimNode::carry_out_replacements(nodes.clone()));
    }
    nodes
}
