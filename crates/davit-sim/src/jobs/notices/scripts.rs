//! Scripts about notices and agents.

use std::time::Duration;

use davit_lab::notice;

use crate::{
    cluster::{apps::App, world::ClusterStory},
    engine::rules::Strike,
    jobs::notices::world::{
        NoticeStory,
        interruptions::{MachineEnding, whole_seconds},
    },
    runtime::world::RuntimeStory,
    scenario::{Scenario, settings::Settings},
    script::{
        points::{node_is_fenced, node_is_gone, records_exist},
        scripts,
    },
};

scripts![
    an_agent_learns_the_time_before_it_reads_a_notice,
    an_agent_that_wakes_from_a_pause_renews_no_term_that_has_run_out,
    a_node_that_flaps_under_its_hook_stays_fenced,
    a_machine_that_is_back_before_its_hook_is_read_is_left_alone,
    a_stop_notice_that_is_stored_after_the_machine_is_back_ends,
    a_copy_of_a_withdrawal_is_planned_again_when_the_first_lands,
];

/// A PDB holds the pod on node 0 until a deadline overrides it.
fn held_pod(grace: u64) -> Scenario {
    Scenario::default().with_app(App { min_available: Some(1), grace, ..App::new("web", &[0]) })
}

fn with_agents(settings: &mut Settings) {
    (settings.has_agents, settings.leader_elect) = (true, true);
}

/// By a clock that is two hours behind, the notice's true deadline would look wrong.
fn an_agent_learns_the_time_before_it_reads_a_notice() -> Scenario {
    held_pod(30).with_settings(with_agents).with_steps(async |sim| {
        sim.play(0, RuntimeStory::ClockSteps { seconds: -7_200 }).await;
        // The agent asks for the time by this call, and a refusal tells it none.
        sim.on("discover *", Strike::Fail(500)).once();
        sim.reclaim(0, 120);
        sim.until(node_is_gone(0)).await;
        sim.start_davit();
    })
}

/// The watch of the Lease ends its round while the agent is frozen, and a controller has taken over since.
fn an_agent_that_wakes_from_a_pause_renews_no_term_that_has_run_out() -> Scenario {
    held_pod(5).with_settings(with_agents).with_steps(async |sim| {
        sim.reclaim(0, 120);
        sim.until(node_is_fenced(0)).await;
        let agent = sim.newest_process();
        agent.freeze();
        sim.wait(12.0).await;
        sim.start_davit().on("patch Node node-0", Strike::Fail(500));
        sim.wait(55.0).await;
        // This gives the agent something to write.
        sim.node(0).overwrite(true, true);
        agent.on("watch Lease*", Strike::Hold);
        agent.on("get Lease*", Strike::Hold);
        agent.thaw();
        sim.wait(5.0).await;
    })
}

/// A node that became Ready long after its hook began looks like one that has come back, but the hook still holds it.
fn a_node_that_flaps_under_its_hook_stays_fenced() -> Scenario {
    held_pod(30).with_steps(async |sim| {
        sim.state().cloud.fleet.hook_timeout = Duration::from_secs(120);
        sim.begin(0, NoticeStory::ScaleIn { ending: MachineEnding::Stopped });
        sim.wait(33.0).await;
        sim.play(0, ClusterStory::Flicker { status: "False", length: Duration::from_secs(1) }).await;
        sim.start_davit();
        sim.expect_within(15, node_is_fenced(0)).await;
    })
}

/// The machine goes to a warm pool and returns, all while davit is down.
fn a_machine_that_is_back_before_its_hook_is_read_is_left_alone() -> Scenario {
    Scenario::default().with_steps(async |sim| {
        sim.play(0, NoticeStory::ScaleIn { ending: MachineEnding::Stopped }).await;
        sim.start_davit();
        sim.expect_throughout(20, !node_is_fenced(0)).await;
    })
}

/// The record never sees the old boot ID, so only the time of the node's readiness shows that it is back.
fn a_stop_notice_that_is_stored_after_the_machine_is_back_ends() -> Scenario {
    Scenario::default().with_steps(async |sim| {
        sim.play(0, NoticeStory::Shutdown { ending: MachineEnding::Stopped }).await;
        sim.start_davit();
        sim.until(records_exist(1)).await;
    })
}

/// Each copy plans the same write, and the later ones wait their turn with the record's old version.
fn a_copy_of_a_withdrawal_is_planned_again_when_the_first_lands() -> Scenario {
    Scenario::default().with_steps(async |sim| {
        let (node, issued) = (sim.node(0), whole_seconds(sim.state().now()));
        let announce = async |start| {
            let body = notice::health("event", &[&node.machine.instance_id], issued, start);
            node.send(body, issued, "ScheduledMaintenance").await;
        };
        sim.start_davit();
        announce(Some(issued + Duration::from_secs(3_600))).await;
        sim.wait(5.0).await;
        sim.on("patch NodeDisruption *", Strike::Delay(1));
        for _ in 0..3 {
            announce(None).await;
        }
        sim.wait(10.0).await;
    })
}
