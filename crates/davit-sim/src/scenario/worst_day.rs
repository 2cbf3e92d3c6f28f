//! Every job on and at work, while everything around them fails at once.

use std::time::Duration;

use davit_core::jobs::health::HealthMode;
use davit_lab::sqs::Quirks;
use fastrand::Rng;

use super::{Policy, Resize, Rollout, Scenario, Settings};
use crate::{
    faults::Mix,
    world::{App, Fate, Plot, Story},
};

/// The first two or three nodes are rolled, and may be struck as well. Nothing befalls the last and the third last.
const RECLAIMED: [usize; 4] = [3, 4, 6, 0];
const SILENT_ZONE: [usize; 3] = [2, 5, 8];
const SPARED: usize = 7;

impl Scenario {
    pub fn worst_day(seed: u64) -> Self {
        let (rng, plain) = (&mut Rng::with_seed(seed).fork(), Self::for_crashes(2, None));
        let (mix, faults_last) = (Mix::draw(rng), Duration::from_secs(rng.u64(15..=60)));
        Self {
            seed,
            settings: settings(rng, plain.settings),
            apps: apps(rng),
            stories: stories(rng, faults_last),
            quirks: if rng.bool() { Quirks::AWKWARD } else { Quirks::default() },
            mix,
            faults_last,
            quiet: Duration::from_secs(12),
            crash: None,
            page_max: [8, 500][rng.usize(..2)],
        }
    }
}

fn settings(rng: &mut Rng, plain: Settings) -> Settings {
    let surge = rng.usize(..=1);
    let unavailable = rng.usize(1 - surge..=1);
    let mut target = || [50, 333, 587, 40_000, 100_000][rng.usize(..5)];
    Settings {
        resize: Some(Resize {
            mode: "InPlaceOrRecreate",
            has_webhook: true,
            targets: [target(), target(), target()],
        }),
        rollout: Some(Rollout {
            is_group: rng.bool(),
            size: rng.usize(2..=3),
            growth: 0,
            is_autoscaled: false,
            surge,
            unavailable,
            was_rebalancing_suspended: false,
        }),
        policy: Some(Policy { nodes: rng.usize(1..=3), one_per_zone: false, then: "KeepFenced" }),
        health: HealthMode::Replace,
        recommends: true,
        notifies: rng.u8(..4) == 0,
        is_worst_day: true,
        ..plain
    }
}

fn apps(rng: &mut Rng) -> Vec<App> {
    let app = |name, nodes| App { grace: 5, toleration_seconds: Some(5), ..App::new(name, nodes) };
    vec![
        App { is_stateful: true, ..app("app0", &[SPARED]) },
        App { restarts_to_resize: Some(rng.u8(..3) == 0), ..app("sized", &[1, 4, SPARED]) },
        App { min_available: Some(2), ..app("guarded", &[0, 3, 5]) },
        App { is_surged: true, ..app("single", &[[0, 1, 6][rng.usize(..3)]]) },
    ]
}

fn stories(rng: &mut Rng, faults_last: Duration) -> Vec<Story> {
    let mut seconds = |from: u64, to: u64| Duration::from_millis(rng.u64(from * 1000..=to * 1000));
    let (storm, silence, back_after) = (seconds(0, 25), seconds(0, 15), Some(seconds(35, 70)));
    let mut stories = vec![
        (Duration::ZERO, 0, Plot::Roll { then_version: None }),
        (Duration::ZERO, 0, Plot::Recommend),
        (Duration::ZERO, 0, Plot::UseMemory { calm_after: faults_last }),
        (storm, RECLAIMED[0], Plot::Taint { times: 4 }),
        (storm + seconds(0, 20), 0, Plot::ServerRestarts { length: seconds(2, 35) }),
        (storm.saturating_sub(seconds(0, 3)), 0, Plot::QueueUnreachable { length: seconds(0, 25) }),
        (storm + seconds(0, 30), 0, Plot::LeaderKilled),
    ];
    stories.extend(
        SILENT_ZONE.map(|node| {
            (silence, node, Plot::Fail { reports_first: false, stopped_after: None, back_after })
        }),
    );
    let fate = Fate::Terminated { is_replaced: false };
    let reclaim = Plot::Reclaim { age: seconds(20, 60), fate, is_reserved: false };
    stories.extend(RECLAIMED[..rng.usize(3..=4)].iter().map(|node| (storm, *node, reclaim.clone())));
    stories.into_iter().map(|(at, node, plot)| Story { at, node, plot }).collect()
}
