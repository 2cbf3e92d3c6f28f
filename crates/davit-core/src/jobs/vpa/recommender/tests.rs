//! A VPA that has little history, or that waits for Prometheus'.

use std::{collections::BTreeMap, sync::Arc};

use super::*;
use crate::{
    cluster::{Amounts, OwnerSnapshot, Workload},
    jobs::{
        Action, Fact, Observation,
        vpa::{MEMORY_STEP, PodUsage, Ranges, Recommendation, Replay, Series, Steps, advise},
    },
    kernel::{Quantity, Selector, Subject, Update},
    testing::{World, at, cpu, member, meta, sized, workload},
};

/// One pod that requests 1000m, under a VPA with these recommendations, after one sample of its use.
fn sampled(seeds: bool, shown: Vec<Recommendation>, millicores: i128) -> World {
    let mut world = sized(UpdateMode::InPlace, [member("a", 1000)]);
    world.settings.vpa.recommend = Some(RecommendSettings { seeds, ..RecommendSettings::default() });
    world.view.follow_usage();
    let vpa = Vpa { meta: Meta { version: 9, ..meta("app", "db") }, recommendations: shown, ..vpa(&world) };
    world.subject = Subject::Vpa(vpa.meta.key.clone());
    world.view.observe(Observation::Vpa(Update::Changed(vpa)));
    let look = Arc::new(OwnerSnapshot::Found(Workload {
        selector: Some(Selector::default()),
        ..Workload::default()
    }));
    world.view.observe(Observation::Cloud(Fact::Owner { owner: workload(), look }, at(0)));
    let usage = PodUsage { at: at(0), containers: [("main".into(), cpu(millicores))].into() };
    world.view.take_samples(Some(BTreeMap::from([(Key::new("app", "a"), usage)])));
    world.view.digest_usage(&settings(&world), at(0));
    world
}

fn settings(world: &World) -> RecommendSettings {
    world.settings.vpa.recommend.clone().unwrap()
}

fn vpa(world: &World) -> Vpa {
    world.view.vpas().last_seen().iter().next().unwrap().clone()
}

/// Stores any checkpoint, and returns its count of samples, and then the VPA with the status that follows.
fn settle(world: &mut World) -> (Option<u64>, Option<Vpa>) {
    let mut samples = None;
    for action in world.plan().actions {
        if let Action::Resize(ResizeAction::SaveCheckpoint { checkpoint, vpa, container, new, .. }) = action {
            samples = Some(new.samples);
            let meta = Meta { version: world.next_version(), uid: "stored".into(), ..checkpoint };
            let stored = crate::jobs::vpa::Checkpoint { meta, vpa, container, state: Ok(*new) };
            world.view.observe(Observation::Checkpoint(Update::Changed(stored)));
        }
    }
    let status = world.plan().actions.into_iter().find_map(|action| match action {
        Action::Resize(ResizeAction::SetRecommendation { containers, conditions, .. }) => {
            Some(Vpa { recommendations: containers, conditions, ..vpa(world) })
        }
        _ => None,
    });
    (samples, status)
}

/// The CPU in the status, the CPU that the pod would get, and the condition that holds it.
fn outcome(vpa: &Vpa) -> (i128, i128, Option<&str>) {
    let containers = &member("a", 1000).sizing.containers;
    let advice = advise(vpa, &Ranges::default(), containers, &[containers[0].spec]);
    let shown = vpa.recommendations.first().map_or(Quantity::ZERO, |it| it.target.cpu);
    (shown.millis(), advice[0].size.requests.cpu.millis(), vpa.lack_of_history().map(|it| &*it.r#type))
}

fn answer(world: &mut World, cores: Option<f64>) {
    let (settings, key) = (settings(world), Key::new("app", "db"));
    let request = world.view.history_requests(&settings, &[&key]).remove(0);
    let steps = Steps { start: at(-3 * 86_400).as_second(), end: at(0).as_second(), step: MEMORY_STEP };
    let series = |value| {
        let points = (0..=72).map(|hour| (steps.start + hour * MEMORY_STEP, value)).collect();
        Series { pod: "a".into(), container: "main".into(), points }
    };
    let past = cores.map(|cores| {
        let mut replay = Replay::new(&settings, &request, Vec::new(), steps.start..steps.end);
        replay.add_cpu(steps, &[series(cores)]);
        replay.add_memory(&series(5e8));
        replay.finish()
    });
    world.view.take_history(&settings, &request, past.ok_or("It is away.".into()), at(0));
}

#[test]
fn a_new_vpa_shows_its_target_and_lets_pods_grow_but_not_shrink() {
    let outcomes = [500, 2000].map(|used| settle(&mut sampled(false, Vec::new(), used)).1.unwrap());
    assert_eq!(outcome(&outcomes[0]), (587, 1000, Some("LowConfidence")));
    assert_eq!(outcome(&outcomes[1]), (2406, 2406, Some("LowConfidence")));
}

#[test]
fn a_new_vpa_of_davits_own_shows_no_target_that_another_updater_could_shrink_to() {
    let mut world = sampled(false, Vec::new(), 500);
    let meta = Meta { version: 10, ..meta("app", "db") };
    world.view.observe(Observation::Vpa(Update::Changed(Vpa {
        meta,
        written: Some(Default::default()),
        ..vpa(&world)
    })));
    let vpa = settle(&mut world).1.unwrap();
    assert_eq!((outcome(&vpa).0, vpa.recommendations[0].uncapped_target.cpu.millis()), (1000, 587));
}

#[test]
fn while_prometheus_is_away_nothing_is_stored_or_lowered_and_growth_goes_on() {
    let row = |target: Amounts| {
        vec![Recommendation { container_name: "main".into(), target, ..Default::default() }]
    };
    for (shown, used, target) in
        [(Vec::new(), 500, 0), (row(cpu(800)), 500, 800), (row(cpu(800)), 2000, 2406)]
    {
        let mut world = sampled(true, shown, used);
        assert_eq!(settle(&mut world), (None, None));
        answer(&mut world, None);
        let (stored, vpa) = settle(&mut world);
        let vpa = vpa.unwrap();
        assert_eq!((stored, outcome(&vpa).0, outcome(&vpa).1), (None, target, target.max(1000)));
        assert!(
            vpa.conditions
                .iter()
                .any(|it| it.r#type == "FetchingHistory" && it.message.ends_with("It is away."))
        );
        assert_eq!(world.view.usage().unseeded().len(), 1);
    }
}

#[test]
fn a_history_from_prometheus_is_stored_with_the_live_samples_and_is_not_asked_for_again() {
    let mut world = sampled(true, Vec::new(), 100);
    answer(&mut world, None);
    answer(&mut world, Some(0.5));
    let (stored, vpa) = settle(&mut world);
    assert_eq!((stored, outcome(&vpa.unwrap())), (Some(73 * 60 + 1), (587, 587, None)));
    world.view.forget_usage();
    world.view.take_samples(Some(BTreeMap::new()));
    world.view.digest_usage(&settings(&world), at(0));
    assert!(world.view.usage().unseeded().is_empty());
}
