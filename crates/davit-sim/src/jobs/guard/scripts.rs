//! Scripts in which another tool evicts pods.

use std::time::Duration;

use crate::{
    cluster::apps::App,
    engine::{faults::Fault, rules::Strike},
    jobs::guard::world::{EvictorStory, Tool},
    scenario::Scenario,
    script::{
        points::{app_is_surged, app_runs_on, node_is_fenced},
        scripts,
    },
};

scripts![
    a_new_leader_finishes_the_surge_for_an_eviction,
    a_surge_outlasts_a_pause_and_is_undone_once_its_caller_has_stopped,
    a_held_eviction_passes_at_its_bound,
    evictions_pass_when_no_leader_takes_them_up,
    a_watch_that_fails_for_a_moment_costs_no_app_its_surge,
    another_tools_drain_takes_the_only_slot,
    an_eviction_waits_for_the_pods_that_another_took,
    a_new_leader_waits_for_the_pods_that_another_tool_took,
];

fn guarded() -> Scenario {
    let app = App { is_surged: true, ..App::new("app0", &[0]) };
    let scenario = Scenario::default().with_policy(1, "GiveBack").with_app(app);
    scenario.with_settings(|it| (it.guards, it.surges) = (true, true))
}

fn brief(tool: Tool) -> EvictorStory {
    EvictorStory { patience: Duration::from_secs(12), ..EvictorStory::patient(tool) }
}

fn a_new_leader_finishes_the_surge_for_an_eviction() -> Scenario {
    guarded().with_settings(|it| (it.replicas, it.leader_elect) = (2, true)).with_steps(async |sim| {
        let first = sim.start_davit();
        sim.until(first.leads()).await;
        sim.start_davit();
        sim.begin_shortage(Fault::NoRoom);
        sim.wait(3.0).await;
        sim.begin(0, EvictorStory::patient(Tool::Kubectl));
        sim.until(app_is_surged("app0")).await;
        sim.wait(2.0).await;
        first.crash();
        sim.wait(20.0).await;
        sim.end_shortages();
        sim.expect_within(30, !app_runs_on("app0", 0)).await;
        sim.expect_within(30, !app_is_surged("app0")).await;
    })
}

fn a_surge_outlasts_a_pause_and_is_undone_once_its_caller_has_stopped() -> Scenario {
    guarded().with_steps(async |sim| {
        sim.start_davit();
        sim.begin_shortage(Fault::NoRoom);
        sim.wait(3.0).await;
        sim.begin(0, brief(Tool::Autoscaler));
        sim.until(app_is_surged("app0")).await;
        sim.expect_throughout(35, app_is_surged("app0")).await;
        sim.expect_within(30, !app_is_surged("app0")).await;
        sim.end_shortages();
    })
}

fn a_held_eviction_passes_at_its_bound() -> Scenario {
    guarded().with_steps(async |sim| {
        sim.start_davit();
        sim.begin_shortage(Fault::NoRoom);
        sim.wait(3.0).await;
        sim.begin(0, EvictorStory::patient(Tool::Karpenter));
        sim.expect_throughout(175, app_runs_on("app0", 0)).await;
        sim.expect_within(20, !app_runs_on("app0", 0)).await;
        sim.end_shortages();
    })
}

fn evictions_pass_when_no_leader_takes_them_up() -> Scenario {
    guarded().with_steps(async |sim| {
        sim.start_davit();
        sim.wait(3.0).await;
        sim.on("create NodeDisruption*", Strike::Fail(403));
        sim.begin(0, EvictorStory::patient(Tool::Kubectl));
        sim.expect_within(35, !app_runs_on("app0", 0)).await;
    })
}

fn a_watch_that_fails_for_a_moment_costs_no_app_its_surge() -> Scenario {
    guarded().with_steps(async |sim| {
        sim.start_davit();
        sim.wait(3.0).await;
        sim.on("list Pod*", Strike::Fail(500));
        sim.until(sim.on("watch Pod", Strike::Fail(500)).has_struck()).await;
        sim.wait(1.0).await;
        sim.begin(0, EvictorStory::patient(Tool::Kubectl));
        sim.expect_throughout(4, app_runs_on("app0", 0)).await;
        sim.lift_all();
        sim.expect_within(20, app_is_surged("app0")).await;
    })
}

fn another_tools_drain_takes_the_only_slot() -> Scenario {
    guarded().with_steps(async |sim| {
        sim.start_davit();
        sim.begin_shortage(Fault::NoRoom);
        sim.wait(3.0).await;
        sim.begin(0, EvictorStory::patient(Tool::Descheduler));
        sim.until(app_is_surged("app0")).await;
        sim.drain(1);
        sim.expect_throughout(60, !node_is_fenced(1)).await;
        sim.end_shortages();
    })
}

fn an_eviction_waits_for_the_pods_that_another_took() -> Scenario {
    let apps = guarded().with_app(App::new("app1", &[1])).with_app(App::new("app2", &[2]));
    apps.with_policy(3, "GiveBack").with_steps(async |sim| {
        sim.start_davit();
        sim.begin_shortage(Fault::NoRoom);
        sim.wait(3.0).await;
        sim.play(1, EvictorStory::patient(Tool::Kubectl)).await;
        sim.wait(70.0).await;
        sim.begin(2, EvictorStory::patient(Tool::Karpenter));
        sim.expect_throughout(60, app_runs_on("app2", 2)).await;
        sim.end_shortages();
        sim.expect_within(30, !app_runs_on("app2", 2)).await;
    })
}

fn a_new_leader_waits_for_the_pods_that_another_tool_took() -> Scenario {
    guarded().with_app(App::new("app1", &[1])).with_steps(async |sim| {
        let first = sim.start_davit();
        sim.begin_shortage(Fault::NoRoom);
        sim.wait(3.0).await;
        sim.begin(1, EvictorStory::patient(Tool::Kubectl));
        sim.until(!app_runs_on("app1", 1)).await;
        first.crash();
        sim.wait(70.0).await;
        sim.start_davit();
        sim.drain(2);
        sim.wait(90.0).await;
        sim.end_shortages();
    })
}
