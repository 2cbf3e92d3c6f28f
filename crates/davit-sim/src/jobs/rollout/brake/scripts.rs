//! Scripts about bad images and halts.

use crate::{
    cluster::apps::App,
    jobs::rollout::{
        brake::{
            facts::stored_halt,
            images::{FIXED, NEXT, has_bad_image, version_of},
        },
        draws::RolloutSetup,
    },
    scenario::Scenario,
    script::{points::Point, scripts},
    server::Kind,
};

scripts![a_bad_image_halts_its_rollout_and_a_fixed_one_ends_it, a_halt_outlasts_its_evidence_and_its_leader];

/// An Auto Scaling group of four machines with an app on each, whose next image is bad.
fn group_with_bad_image() -> Scenario {
    let rollout = RolloutSetup { is_group: true, size: 4, surge: 2, ..RolloutSetup::default() };
    Scenario::default()
        .with_policy(3, "KeepFenced")
        .with_app(App::new("web", &[0, 1, 2, 3]))
        .with_settings(|it| (it.rollout, it.has_bad_image) = (Some(rollout), true))
}

/// The run's rollout has a halt stored.
pub fn rollout_has_halted() -> Point {
    Point::new("the rollout has halted", |state| stored_halt(state).is_some())
}

fn nodes_run(version: u32, count: usize) -> Point {
    Point::new(format!("{count} nodes run version {version}"), move |state| {
        state.store().all(Kind::Node).filter(|it| version_of(state, &it.key) == Some(version)).count()
            >= count
    })
}

/// The canary is all that the bad image gets.
fn a_bad_image_halts_its_rollout_and_a_fixed_one_ends_it() -> Scenario {
    group_with_bad_image().with_steps(async |sim| {
        sim.node(0).set_version(NEXT);
        sim.start_davit();
        sim.expect_within(120, rollout_has_halted()).await;
        sim.expect_throughout(90, !nodes_run(NEXT, 2)).await;
        sim.node(0).set_version(FIXED);
        sim.expect_within(300, nodes_run(FIXED, 4)).await;
    })
}

/// The crashing pod is deleted, so nothing but the stored halt tells the next leader of the harm.
fn a_halt_outlasts_its_evidence_and_its_leader() -> Scenario {
    group_with_bad_image().with_steps(async |sim| {
        sim.node(0).set_version(NEXT);
        let first = sim.start_davit();
        sim.until(rollout_has_halted()).await;
        sim.wait(10.0).await;
        first.crash();
        {
            let state = &mut *sim.state();
            let crashing = state.store().all(Kind::Pod).filter(|pod| has_bad_image(state, pod.node_name()));
            for pod in crashing.cloned().collect::<Vec<_>>() {
                state.remove("person", Kind::Pod, &pod.key);
            }
        }
        sim.wait(10.0).await;
        sim.start_davit();
        sim.wait(120.0).await;
        sim.node(0).set_version(FIXED);
    })
}
