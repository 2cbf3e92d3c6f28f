//! Scripts about silent nodes and their repair.

use std::time::Duration;

use crate::{
    cluster::{apps::App, facts::is_out_of_service},
    engine::rules::Strike,
    jobs::health::world::HealthStory,
    scenario::{Scenario, settings::HealthMode},
    script::{
        points::{node_is, node_is_fenced, records_exist},
        scripts,
    },
    server::Kind,
};

scripts![
    silence_counts_from_the_first_list_of_leases,
    an_old_look_at_a_node_is_no_recovery,
    a_node_that_recovers_as_it_is_terminated_stays_fenced,
    a_machine_that_is_back_before_its_pods_are_gone_stays_out_of_service,
];

fn repairing() -> Scenario {
    Scenario::default().with_settings(|it| (it.health, it.repairs) = (HealthMode::Assist, true))
}

/// The nodes have been listed for longer than the grace period by the time that their Leases are.
fn silence_counts_from_the_first_list_of_leases() -> Scenario {
    Scenario::default().with_settings(|it| it.health = HealthMode::Replace).with_steps(async |sim| {
        let leases = sim.on("list Lease*", Strike::Fail(500));
        sim.start_davit();
        sim.wait(40.0).await;
        leases.lift();
        sim.wait(15.0).await;
    })
}

/// The second leader sees the repair's record, and the node as it was before it failed.
fn an_old_look_at_a_node_is_no_recovery() -> Scenario {
    repairing().with_settings(|it| it.replicas = 2).with_steps(async |sim| {
        let (_, second) = (sim.start_davit(), sim.start_davit());
        sim.wait(2.0).await;
        second.lose_sight_of(Kind::Node);
        // No later write hides the second leader's.
        sim.on("patch Node node-5", Strike::Delay(2));
        sim.silence(5);
        sim.until(records_exist(1)).await;
        sim.wait(3.0).await;
    })
}

/// davit cannot know whether its order to replace the machine has arrived.
fn a_node_that_recovers_as_it_is_terminated_stays_fenced() -> Scenario {
    repairing().with_steps(async |sim| {
        let order = sim.on("replace a machine", Strike::LoseReply);
        sim.start_davit();
        sim.silence(5);
        sim.until(order.has_struck()).await;
        sim.node(5).restart().await;
        sim.expect_throughout(20, node_is_fenced(5)).await;
    })
}

/// Lifting the taint would let the old pod run on beside its replacement.
fn a_machine_that_is_back_before_its_pods_are_gone_stays_out_of_service() -> Scenario {
    let scenario = Scenario::default().with_settings(|it| it.health = HealthMode::Assist);
    scenario.with_app(App::new("web", &[5])).with_steps(async |sim| {
        let out_of_service = || node_is(5, "out of service", is_out_of_service);
        sim.on("delete Pod *", Strike::Fail(500));
        sim.start_davit();
        let (stopped_after, back_after) = (Some(Duration::ZERO), Some(Duration::from_secs(20)));
        sim.begin(5, HealthStory::Fail { reports_first: false, stopped_after, back_after });
        sim.until(out_of_service()).await;
        sim.until(node_is(5, "Ready", |node| node.is("Ready"))).await;
        sim.expect_throughout(10, out_of_service()).await;
    })
}
