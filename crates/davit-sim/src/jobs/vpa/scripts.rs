//! Scripts about resizes that need a new pod, or that lower memory.

use davit_lab::resize::actual_mebibytes;

use crate::{
    cluster::{apps::App, world::ClusterStory},
    engine::{faults::Fault, rules::Strike},
    jobs::vpa::draws::ResizeSetup,
    scenario::Scenario,
    script::{
        points::{Point, app_is_surged, app_runs_on},
        scripts,
    },
    server::Kind,
};

scripts![
    a_second_leader_does_not_count_on_a_pod_that_the_first_has_evicted,
    a_target_that_returns_to_the_evicted_size_stops_no_evictions,
    a_pod_that_starts_before_an_eviction_does_not_make_it_futile,
    a_leader_that_may_not_list_vpas_leaves_their_surges_alone,
    a_second_leader_that_has_yet_to_see_a_turn_leaves_its_surge_alone,
    a_surge_ends_when_its_pod_is_resized_in_place,
    a_resize_waits_behind_a_replacement_that_finds_no_node,
    a_pod_that_is_killed_after_it_shrinks_gets_its_size_back_and_the_rest_stay,
    a_second_leader_that_has_yet_to_see_a_pod_shrink_lets_no_other_follow,
];

/// An app of 100 millicores with a VPA and its webhook. The checks require `last_target` of every pod in the end.
fn resizing(mode: &'static str, last_target: u64, app: App) -> Scenario {
    let resize = ResizeSetup { mode, has_webhook: true, targets: [last_target; 3] };
    let scenario =
        Scenario::default().with_settings(|it| (it.resize, it.surges) = (Some(resize), app.is_surged));
    scenario.with_app(App { restarts_to_resize: Some(false), grace: 5, ..app })
}

fn surged_pod() -> App {
    App { is_surged: true, ..App::new("web", &[0]) }
}

/// The replacement has the evicted pod's size, which would otherwise show that evictions are futile.
fn a_target_that_returns_to_the_evicted_size_stops_no_evictions() -> Scenario {
    resizing("Recreate", 587, App::new("web", &[0, 1])).with_steps(async |sim| {
        let eviction = sim.on("evict *", Strike::Delay(2)).once();
        sim.start_davit();
        sim.node(0).set_target(333);
        sim.until(eviction.has_struck()).await;
        sim.node(0).set_target(100);
        sim.wait(20.0).await;
        sim.node(0).set_target(587);
    })
}

/// The new pod has the old size, but it replaces no pod that davit has evicted.
fn a_pod_that_starts_before_an_eviction_does_not_make_it_futile() -> Scenario {
    resizing("Recreate", 333, App::new("web", &[0, 1])).with_steps(async |sim| {
        let set_webhook =
            |is_up| sim.state().settings.resize.iter_mut().for_each(|it| it.has_webhook = is_up);
        let eviction = sim.on("evict *", Strike::Fail(500));
        sim.start_davit();
        sim.node(0).set_target(333);
        sim.until(eviction.has_struck()).await;
        sim.wait(2.0).await;
        set_webhook(false);
        sim.state().edit("person", Kind::ReplicaSet, "apps/web", |set| set["spec"]["replicas"] = 3.into());
        sim.state().wake(Kind::Deployment);
        sim.wait(8.0).await;
        set_webhook(true);
    })
}

fn a_leader_that_may_not_list_vpas_leaves_their_surges_alone() -> Scenario {
    resizing("Recreate", 333, surged_pod()).with_steps(async |sim| {
        sim.begin_shortage(Fault::NoRoom);
        let first = sim.start_davit();
        sim.node(0).set_target(333);
        sim.until(app_is_surged("web")).await;
        first.crash();
        sim.start_davit().on("list VerticalPodAutoscaler", Strike::Fail(403));
        sim.expect_throughout(15, app_is_surged("web")).await;
        sim.end_shortages();
    })
}

fn a_second_leader_that_has_yet_to_see_a_turn_leaves_its_surge_alone() -> Scenario {
    resizing("Recreate", 333, surged_pod()).with_settings(|it| it.replicas = 2).with_steps(async |sim| {
        sim.begin_shortage(Fault::NoRoom);
        let (_, second) = (sim.start_davit(), sim.start_davit());
        sim.wait(2.0).await;
        second.lose_sight_of(Kind::Vpa);
        sim.node(0).set_target(333);
        sim.until(app_is_surged("web")).await;
        sim.expect_throughout(5, app_is_surged("web")).await;
        sim.end_shortages();
    })
}

/// The first target fits only on another node. The second fits in place, so the pod need not go after all.
fn a_surge_ends_when_its_pod_is_resized_in_place() -> Scenario {
    resizing("InPlaceOrRecreate", 333, surged_pod()).with_steps(async |sim| {
        sim.begin_shortage(Fault::PodsNeverStart);
        sim.start_davit();
        sim.node(0).set_target(100_000);
        sim.until(app_is_surged("web")).await;
        // The resize lands, and the write that gives up the pod's turn does not.
        let turns = sim.on("patch VerticalPodAutoscaler *", Strike::Fail(500));
        sim.node(0).set_target(333);
        sim.wait(20.0).await;
        turns.lift();
        sim.end_shortages();
    })
}

/// The second leader sees the first pod's replacement, and not that the first pod has gone.
fn a_second_leader_does_not_count_on_a_pod_that_the_first_has_evicted() -> Scenario {
    let app = App { is_surged: true, stop_seconds: 0, ..App::new("web", &[0, 1]) };
    resizing("Recreate", 333, app).with_settings(|it| it.replicas = 2).with_steps(async |sim| {
        let (first, second) = (sim.start_davit(), sim.start_davit());
        second.on("evict Pod apps/web-0", Strike::Lose);
        let eviction = first.on("evict Pod apps/web-0", Strike::Hold);
        sim.node(0).set_target(333);
        sim.until(eviction.has_struck()).await;
        second.await_new_watch(sim, Kind::Pod).await;
        second.lose_sight_of(Kind::Pod);
        sim.begin_shortage(Fault::NoRoom);
        eviction.lift();
        sim.wait(10.0).await;
        sim.end_shortages();
    })
}

/// The only node that is big enough is cordoned after the surge, so the old pod and the extra one both stay.
fn a_resize_waits_behind_a_replacement_that_finds_no_node() -> Scenario {
    resizing("InPlaceOrRecreate", 100_000, surged_pod()).with_steps(async |sim| {
        sim.begin_shortage(Fault::NoRoom);
        sim.start_davit();
        sim.node(0).set_target(100_000);
        sim.until(app_is_surged("web")).await;
        sim.play(9, ClusterStory::Cordon { lifted_after: None }).await;
        sim.end_shortages();
        sim.expect_throughout(60, app_runs_on("web", 0)).await;
    })
}

/// Three pods of 1000Mi, which are resized in place.
fn shrinking() -> Scenario {
    resizing("InPlace", 100, App { mebibytes: Some(1000), ..App::new("web", &[0, 1, 2]) })
}

fn pods_with_all_their_memory(count: usize) -> Point {
    Point::new(format!("{count} pods run with 1000Mi"), move |state| {
        state.store().all(Kind::Pod).filter(|pod| actual_mebibytes(&pod.value) == 1000).count() == count
    })
}

/// The kill comes while no davit runs, and the halt must outlast another crash and several soak times.
fn a_pod_that_is_killed_after_it_shrinks_gets_its_size_back_and_the_rest_stay() -> Scenario {
    shrinking().with_steps(async |sim| {
        sim.until(pods_with_all_their_memory(3)).await;
        let first = sim.start_davit();
        sim.node(0).set_memory_target("web", 400);
        sim.until(pods_with_all_their_memory(2)).await;
        sim.expect_throughout(10, pods_with_all_their_memory(2)).await;
        first.crash();
        sim.node(0).kill_pods_with(400);
        let second = sim.start_davit();
        sim.expect_within(25, pods_with_all_their_memory(3)).await;
        second.crash();
        sim.start_davit();
        sim.expect_throughout(150, pods_with_all_their_memory(3)).await;
    })
}

/// The second leader reads on the VPA that a pod runs with less memory, and sees no such pod.
fn a_second_leader_that_has_yet_to_see_a_pod_shrink_lets_no_other_follow() -> Scenario {
    shrinking().with_settings(|it| it.replicas = 2).with_steps(async |sim| {
        sim.until(pods_with_all_their_memory(3)).await;
        let (_, second) = (sim.start_davit(), sim.start_davit());
        sim.wait(2.0).await;
        second.on("resize Pod *", Strike::Lose);
        second.await_new_watch(sim, Kind::Pod).await;
        second.lose_sight_of(Kind::Pod);
        sim.node(0).set_memory_target("web", 400);
        sim.until(pods_with_all_their_memory(2)).await;
        sim.expect_throughout(30, pods_with_all_their_memory(2)).await;
        sim.lift_all();
        sim.expect_within(60, pods_with_all_their_memory(0)).await;
    })
}
