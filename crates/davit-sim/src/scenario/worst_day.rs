//! Every job on and at work, while everything around them fails at once.

use std::time::Duration;

use davit_lab::sqs::Quirks;
use fastrand::Rng;

use crate::{
    cluster::{apps::App, world::ClusterStory},
    disruption::draws::PolicySetup,
    engine::faults::FaultRates,
    jobs::{
        health::world::HealthStory,
        notices::world::{NoticeStory, interruptions::MachineEnding},
        rollout::{draws::RolloutSetup, world::RolloutStory},
        vpa::{draws::ResizeSetup, world::VpaStory},
    },
    runtime::world::RuntimeStory,
    scenario::{
        Scenario,
        settings::{HealthMode, Settings},
        story::TimedStory,
    },
};

/// The first two or three nodes are rolled, and may be struck as well. Nothing happens to the last and the third last.
const RECLAIMED: [usize; 4] = [3, 4, 6, 0];
const SILENT_ZONE: [usize; 3] = [2, 5, 8];
const SPARED: usize = 7;

impl Scenario {
    /// A rollout and resizes are under way when a spot storm comes and a zone falls silent. The API server is
    /// restarted, the queue is unreachable for a while, and the leader is killed, all on top of the seed's own faults.
    pub fn worst_day(seed: u64) -> Self {
        let (rng, plain) = (&mut Rng::with_seed(seed).fork(), Self::for_crashes(2, None));
        let (fault_rates, faults_last) = (FaultRates::draw(rng), Duration::from_secs(rng.u64(15..=60)));
        Self {
            seed,
            settings: settings(rng, plain.settings),
            apps: apps(rng),
            stories: stories(rng, faults_last),
            quirks: if rng.bool() { Quirks::AWKWARD } else { Quirks::default() },
            fault_rates,
            faults_last,
            page_max: [8, 500][rng.usize(..2)],
            ..Self::default()
        }
    }
}

fn settings(rng: &mut Rng, plain: Settings) -> Settings {
    let surge = rng.usize(..=1);
    let unavailable = rng.usize(1 - surge..=1);
    let mut target = || [50, 333, 587, 40_000, 100_000][rng.usize(..5)];
    Settings {
        resize: Some(ResizeSetup {
            mode: "InPlaceOrRecreate",
            has_webhook: true,
            targets: [target(), target(), target()],
        }),
        rollout: Some(RolloutSetup {
            is_group: rng.bool(),
            size: rng.usize(2..=3),
            only_drains: false,
            growth: 0,
            is_autoscaled: false,
            surge,
            unavailable,
            was_rebalancing_suspended: false,
        }),
        policy: Some(PolicySetup { nodes: rng.usize(1..=3), one_per_zone: false, then: "KeepFenced" }),
        health: HealthMode::Replace,
        recommends: true,
        notifies: rng.u8(..4) == 0,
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

fn stories(rng: &mut Rng, faults_last: Duration) -> Vec<TimedStory> {
    let mut seconds = |from: u64, to: u64| Duration::from_millis(rng.u64(from * 1000..=to * 1000));
    let (storm, silence, back_after) = (seconds(0, 25), seconds(0, 15), Some(seconds(35, 70)));
    let mut stories = vec![
        TimedStory::new(Duration::ZERO, 0, RolloutStory::Roll { then_version: None }),
        TimedStory::new(Duration::ZERO, 0, VpaStory::Recommend),
        TimedStory::new(Duration::ZERO, 0, VpaStory::UseMemory { calm_after: faults_last }),
        TimedStory::new(storm, RECLAIMED[0], ClusterStory::Taint { times: 4 }),
        TimedStory::new(storm + seconds(0, 20), 0, RuntimeStory::ServerRestarts { length: seconds(2, 35) }),
        TimedStory::new(
            storm.saturating_sub(seconds(0, 3)),
            0,
            RuntimeStory::QueueUnreachable { length: seconds(0, 25) },
        ),
        TimedStory::new(storm + seconds(0, 30), 0, RuntimeStory::LeaderKilled),
    ];
    stories.extend(SILENT_ZONE.map(|node| {
        TimedStory::new(
            silence,
            node,
            HealthStory::Fail { reports_first: false, stopped_after: None, back_after },
        )
    }));
    let ending = MachineEnding::Terminated { is_replaced: false };
    let reclaim = NoticeStory::Reclaim { age: seconds(20, 60), ending, is_reserved: false };
    stories.extend(
        RECLAIMED[..rng.usize(3..=4)].iter().map(|node| TimedStory::new(storm, *node, reclaim.clone())),
    );
    stories
}
