//! Scripts about reboots in place.

use crate::{
    cluster::apps::App,
    engine::faults::Fault,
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

scripts![a_restarted_agent_does_not_repeat_a_reboot, a_node_that_never_returns_halts_the_rollout,];

/// Two nodes that go one at a time, and whose first reboot may go wrong.
fn two_nodes(mishap: Option<Fault>) -> Scenario {
    let mishap = mishap.map(|fault| (0, fault));
    let setup = InPlaceSetup { size: 2, unavailable: 1, mishap, ..InPlaceSetup::default() };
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
    two_nodes(Some(Fault::AgentDiesWithOrder)).with_steps(async |sim| {
        ask_for_reboots(sim).await;
        sim.start_davit();
        sim.until(commands_were_run(1)).await;
        sim.expect_within(60, rollout_has_halted()).await;
        sim.wait(30.0).await;
        resume(&mut sim.state());
    })
}

/// The lost node stays fenced, and the other waits for a person.
fn a_node_that_never_returns_halts_the_rollout() -> Scenario {
    two_nodes(Some(Fault::NodeNeverReturns)).with_steps(async |sim| {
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
