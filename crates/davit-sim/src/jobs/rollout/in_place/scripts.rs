//! Scripts about reboots in place.

use std::time::Duration;

use crate::{
    cluster::apps::App,
    disruption::world::DisruptionStory,
    engine::{faults::Fault, rules::Strike},
    jobs::rollout::{
        brake::{images::NEXT, person::resume, scripts::rollout_has_halted},
        in_place::{draws::InPlaceSetup, world::InPlaceStory},
    },
    scenario::Scenario,
    script::{
        director::Director,
        points::{Point, node_is_fenced},
        scripts,
    },
};

scripts![
    a_restarted_agent_does_not_repeat_a_reboot,
    a_node_that_never_returns_halts_the_rollout,
    nothing_starts_in_a_halt_when_a_pause_ends,
    another_tool_waits_for_the_hand_over,
];

/// Two nodes, of which one goes first as the canary and meets this mishap.
fn two_nodes(fault: Fault) -> Scenario {
    web_under(InPlaceSetup { size: 2, unavailable: 2, mishap: Some((0, fault)), ..InPlaceSetup::default() })
}

/// This rollout, with an app on its first two nodes.
fn web_under(setup: InPlaceSetup) -> Scenario {
    Scenario::default()
        .with_policy(3, "KeepFenced")
        .with_app(App::new("web", &[0, 1]))
        .with_settings(|it| it.in_place = Some(setup))
}

async fn ask_for_reboots(sim: &Director) {
    for node in 0..2 {
        sim.play(node, InPlaceStory::RunMachine).await;
    }
    sim.node(0).set_version(NEXT);
}

fn commands_were_run(count: usize) -> Point {
    Point::new(format!("{count} reboot commands were run"), move |state| state.hosts.commands >= count)
}

/// The next agent cannot know whether the last one ran the command before it died.
fn a_restarted_agent_does_not_repeat_a_reboot() -> Scenario {
    two_nodes(Fault::AgentDiesWithOrder).with_steps(async |sim| {
        ask_for_reboots(sim).await;
        sim.start_davit();
        sim.until(commands_were_run(1)).await;
        sim.expect_within(60, rollout_has_halted()).await;
        sim.wait(30.0).await;
        resume(&mut sim.state());
    })
}

/// The pause holds the second node until the halt is too old to be news to any leader.
fn nothing_starts_in_a_halt_when_a_pause_ends() -> Scenario {
    two_nodes(Fault::RebootDoesNothing).with_steps(async |sim| {
        ask_for_reboots(sim).await;
        sim.start_davit();
        sim.until(commands_were_run(1)).await;
        sim.play(0, DisruptionStory::Pause { length: Duration::from_secs(120) }).await;
        sim.wait(20.0).await;
        resume(&mut sim.state());
    })
}

/// A reboot that davit had not noted would leave a node on the new image that nobody judges.
fn another_tool_waits_for_the_hand_over() -> Scenario {
    let setup = InPlaceSetup { size: 2, unavailable: 1, is_external: true, ..InPlaceSetup::default() };
    web_under(setup).with_steps(async |sim| {
        ask_for_reboots(sim).await;
        sim.start_davit();
        sim.until(node_is_fenced(0)).await;
        let order = sim.on("patch Node node-0", Strike::Fail(500));
        sim.until(order.has_struck()).await;
        sim.expect_throughout(10, !commands_were_run(1)).await;
        order.lift();
        sim.expect_within(30, commands_were_run(1)).await;
    })
}

/// The lost node stays fenced, and the other waits for a person.
fn a_node_that_never_returns_halts_the_rollout() -> Scenario {
    two_nodes(Fault::NodeNeverReturns).with_steps(async |sim| {
        ask_for_reboots(sim).await;
        sim.start_davit();
        sim.until(commands_were_run(1)).await;
        sim.expect_within(50, rollout_has_halted()).await;
        let lost = usize::from(sim.state().hosts.down.contains("node-1"));
        sim.expect_throughout(10, node_is_fenced(lost)).await;
        sim.expect_throughout(70, !node_is_fenced(1 - lost)).await;
        resume(&mut sim.state());
    })
}
