//! Scripts about davit's election and its watches.

use crate::{
    cluster::{apps::App, names::LEADER_LEASE},
    engine::rules::Strike,
    scenario::Scenario,
    script::{
        points::{node_is_drained, node_is_fenced},
        scripts,
    },
    server::Kind,
};

scripts![
    a_leader_stops_when_its_lease_is_gone,
    a_lease_that_a_restore_hands_back_is_waited_out,
    a_restore_between_a_list_and_its_watch_is_noticed,
    a_restore_during_the_first_list_leaves_none_of_its_pages,
    a_page_that_fails_is_no_sign_of_a_restore,
];

/// A new process takes a missing Lease at once, so the leader must not write on for the rest of its term.
fn a_leader_stops_when_its_lease_is_gone() -> Scenario {
    Scenario::default().with_settings(|it| it.leader_elect = true).with_steps(async |sim| {
        let davit = sim.start_davit();
        sim.until(davit.leads()).await;
        let creation = sim.on("create Lease*", Strike::Fail(500));
        sim.state().remove("person", Kind::Lease, LEADER_LEASE);
        sim.on("watch Lease*", Strike::Stall);
        sim.wait(2.5).await;
        sim.drain(0);
        sim.until(creation.has_struck()).await;
        sim.wait(5.0).await;
    })
}

/// The backup names the standby as the holder, while the true leader is still within its term.
fn a_lease_that_a_restore_hands_back_is_waited_out() -> Scenario {
    Scenario::default().with_settings(|it| (it.replicas, it.leader_elect) = (2, true)).with_steps(
        async |sim| {
            let first = sim.start_davit();
            sim.until(first.leads()).await;
            let (second, backup) = (sim.start_davit(), sim.back_up());
            first.freeze();
            sim.until(second.leads()).await;
            first.thaw();
            sim.wait(5.0).await;
            second.on("* Lease*", Strike::Lose);
            sim.restore(&backup, 0.1).await;
            for node in 0..5 {
                sim.wait(1.0).await;
                sim.drain(node);
            }
        },
    )
}

/// The watch asks for a version in the restored server's future, and so is silent.
fn a_restore_between_a_list_and_its_watch_is_noticed() -> Scenario {
    Scenario::default().with_steps(async |sim| {
        let backup = sim.back_up();
        sim.node(0).exclude();
        let list = sim.on("list Node", Strike::Freeze).once();
        let davit = sim.start_davit();
        sim.until(list.has_struck()).await;
        sim.wait(0.1).await;
        sim.restore(&backup, 3.0).await;
        davit.thaw();
        sim.wait(30.0).await;
        sim.drain(0);
        sim.expect_within(30, node_is_fenced(0)).await;
    })
}

/// The first page holds a version of a Node that the restore takes back. Every write from it would conflict.
fn a_restore_during_the_first_list_leaves_none_of_its_pages() -> Scenario {
    Scenario { page_max: 3, ..Scenario::default() }.with_steps(async |sim| {
        let backup = sim.back_up();
        sim.node(0).exclude();
        let third_page = sim.on("list Node", Strike::Hold).after(2);
        sim.start_davit();
        sim.until(third_page.has_struck()).await;
        sim.restore(&backup, 3.0).await;
        third_page.lift();
        sim.wait(30.0).await;
        sim.drain(0);
        sim.expect_within(30, node_is_fenced(0)).await;
    })
}

/// The list goes on after the failure, and its last page shows a pod that davit has since seen go.
fn a_page_that_fails_is_no_sign_of_a_restore() -> Scenario {
    let scenario = Scenario { page_max: 3, ..Scenario::default() }.with_app(App::new("api", &[1, 2, 3]));
    scenario.with_app(App { stop_seconds: 1, ..App::new("web", &[0]) }).with_steps(async |sim| {
        let second_page = sim.on("list Pod", Strike::Hold).after(1);
        sim.start_davit();
        sim.drain_within(0, 8);
        sim.until(node_is_drained(0)).await;
        let third_page = sim.on("list Pod", Strike::Fail(500)).once();
        second_page.lift();
        sim.until(third_page.has_struck()).await;
        // A restore has every kind listed again.
        let relist = sim.on("list PodDisruptionBudget", Strike::Pass);
        sim.expect_throughout(3, !relist.has_struck()).await;
    })
}
