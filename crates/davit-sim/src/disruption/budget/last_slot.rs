//! Two leaders that disagree on who is next for a budget's only slot.
//!
//! The queue is fair, so leaders nearly always agree, and other seeds hardly put the ledger's conditional write to the test.

use std::time::Duration;

use fastrand::Rng;

use crate::{
    cluster::apps::App,
    disruption::{
        draws::PolicySetup,
        world::{DisruptionStory, RecordEdit},
    },
    engine::faults::{Fault, FaultRates},
    scenario::{Scenario, settings::Settings, story::TimedStory},
};

const ROUNDS: u32 = 8;
const ROUND: Duration = Duration::from_secs(6);
const HELD_FOR: Duration = Duration::from_secs(2);

impl Scenario {
    /// Each record is undone while its fence may be on its way, and another waits for the slot.
    pub(crate) fn race_with_late_fences(seed: u64) -> Self {
        let mut race = Self::race_for_last_slot(seed);
        for (number, story) in race.stories.iter_mut().enumerate() {
            let cancelled_after = Some(if number % 2 == 0 { HELD_FOR } else { 2 * ROUND });
            // No node comes twice in a row, or a later write to it would outdate the late one.
            (story.node, story.story) =
                (number % 7, DisruptionStory::Request { cause: "Manual", cancelled_after }.into());
            // A round is over before the next begins, so that each first record finds the slot free.
            story.at *= 3;
        }
        race.settings.leader_elect = seed % 144 < 72;
        Self {
            fault_rates: FaultRates::default().with(Fault::LateWrite, 0.15),
            faults_last: 3 * ROUND * ROUNDS,
            ..race
        }
    }

    /// In each round, two records arrive within milliseconds of each other.
    pub(crate) fn race_for_last_slot(seed: u64) -> Self {
        let (rng, plain) = (&mut Rng::with_seed(seed).fork(), Self::for_crashes(2, None));
        let first = DisruptionStory::Request { cause: "Manual", cancelled_after: Some(HELD_FOR) };
        // Its name sorts ahead, so a leader that has seen both takes this one.
        let second = DisruptionStory::Manual {
            force_after: None,
            by_provider_id: false,
            edit: Some((HELD_FOR, RecordEdit::Cancel)),
        };
        let round = |number: u32| {
            let (at, gap) = (ROUND * number, Duration::from_millis(rng.u64(1..=10)));
            [TimedStory::new(at, 0, first.clone()), TimedStory::new(at + gap, 1, second.clone())]
        };
        let policy = Some(PolicySetup { nodes: 1, one_per_zone: false, then: "KeepFenced" });
        Self {
            seed,
            settings: Settings {
                leader_elect: false,
                has_agents: false,
                notifies: false,
                policy,
                ..plain.settings
            },
            // The pods are on other nodes, so that no round waits for the last one's pods.
            apps: vec![App::new("web", &[8, 9])],
            stories: (0..ROUNDS).flat_map(round).collect(),
            ..plain
        }
    }
}
