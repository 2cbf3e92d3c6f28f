//! Scripts in which a drain lacks room, or cannot finish.

use crate::{
    cluster::{apps::App, capacity::is_placeholder, world::ClusterStory},
    engine::rules::Strike,
    scenario::Scenario,
    script::{
        points::{Point, app_runs_on, node_is_drained, node_is_fenced},
        scripts,
    },
    server::Kind,
};

scripts![
    a_drain_with_no_room_takes_no_slot,
    room_that_goes_after_the_slot_stops_the_eviction,
    placeholders_bring_the_node_that_a_drain_needs,
    placeholders_go_with_a_record_that_is_deleted_between_leaders,
    a_stuck_drain_gives_way,
    a_second_leader_leaves_open_a_node_that_was_given_back,
];

fn large(nodes: &[usize]) -> Scenario {
    Scenario::default().with_policy(1, "GiveBack").with_app(App { is_large: true, ..App::new("app0", nodes) })
}

fn a_placeholder_exists() -> Point {
    Point::new("a placeholder exists", |state| state.store().all(Kind::Pod).any(|pod| is_placeholder(pod)))
}

fn a_drain_with_no_room_takes_no_slot() -> Scenario {
    large(&[0, 3, 6, 9]).with_steps(async |sim| {
        sim.start_davit();
        sim.drain(0);
        sim.wait(10.0).await;
        sim.drain(1);
        sim.expect_within(10, node_is_drained(1)).await;
    })
}

fn room_that_goes_after_the_slot_stops_the_eviction() -> Scenario {
    large(&[0, 3, 6]).with_steps(async |sim| {
        let fence = sim.on("patch Node node-0", Strike::Hold);
        let first = sim.start_davit();
        sim.drain(0);
        sim.until(fence.has_struck()).await;
        fence.lift();
        sim.on("evict*", Strike::Fail(500));
        sim.until(node_is_fenced(0)).await;
        sim.wait(3.0).await;
        first.crash();
        sim.lift_all();
        sim.play(9, ClusterStory::Cordon { lifted_after: None }).await;
        sim.wait(60.0).await;
        sim.start_davit();
        sim.expect_throughout(30, app_runs_on("app0", 0)).await;
    })
}

fn placeholders_bring_the_node_that_a_drain_needs() -> Scenario {
    large(&[0, 3, 6, 9]).with_settings(|it| it.autoscaled_nodes = 1).with_steps(async |sim| {
        sim.start_davit();
        sim.drain(0);
        sim.wait(60.0).await;
    })
}

fn placeholders_go_with_a_record_that_is_deleted_between_leaders() -> Scenario {
    Scenario::default().with_app(App { is_large: true, ..App::new("app0", &[0, 3, 6, 9]) }).with_steps(
        async |sim| {
            let first = sim.start_davit();
            let record = sim.drain(0);
            sim.until(a_placeholder_exists()).await;
            first.crash();
            sim.state().remove("person", Kind::Record, &record);
            sim.start_davit();
            sim.expect_within(20, !a_placeholder_exists()).await;
        },
    )
}

fn pinned() -> Scenario {
    let app = App { min_available: Some(1), ..App::new("app0", &[0]) };
    Scenario::default().with_policy(1, "GiveBack").with_app(app)
}

fn a_stuck_drain_gives_way() -> Scenario {
    pinned().with_steps(async |sim| {
        sim.start_davit();
        sim.drain(0);
        sim.until(node_is_fenced(0)).await;
        sim.drain(1);
        sim.wait(20.0).await;
    })
}

fn a_second_leader_leaves_open_a_node_that_was_given_back() -> Scenario {
    pinned().with_settings(|it| it.gives_way_soon = true).with_steps(async |sim| {
        let (first, second) = (sim.start_davit(), sim.start_davit());
        sim.drain(0);
        sim.until(Point::new("a drain is stuck", |state| {
            state.store().all(Kind::Record).any(|record| !record.status()["stuckSince"].is_null())
        }))
        .await;
        // As with the default time-out, the slot is by then too old to fence on.
        sim.wait(20.0).await;
        second.lose_sight_of(Kind::Record);
        second.on("get NodeDisruption*", Strike::Lose);
        second.on("patch Node node-0", Strike::Delay(2)).once();
        // Any other write to the Node would make the late fence conflict.
        sim.on("patch Node node-0 status", Strike::Lose);
        sim.drain(1);
        sim.until(node_is_fenced(1)).await;
        first.freeze();
        sim.expect_throughout(3, !node_is_fenced(0)).await;
        sim.lift_all();
        first.thaw();
    })
}
