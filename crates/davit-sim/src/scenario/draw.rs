//! How a seed becomes a scenario.

use std::time::Duration;

use davit_lab::sqs::Quirks;
use fastrand::Rng;

use crate::{
    cluster::{apps::App, names::OWN_APP},
    engine::faults::FaultRates,
    jobs::notices::draws::{draw_main_story, draw_side_story},
    scenario::{Scenario, settings::Settings, story::TimedStory},
};

impl Scenario {
    /// The scenario of a seed. Any change to the controller or the simulator may change how it goes, so a seed is never
    /// kept as a test.
    pub fn draw(seed: u64) -> Self {
        if seed % 72 == 23 {
            return Self::worst_day(seed);
        }
        if seed % 72 == 1 {
            return Self::race_for_last_slot(seed);
        }
        if seed % 72 == 37 {
            return Self::race_with_late_fences(seed);
        }
        if seed % 24 == 9 {
            return Self::mixed(seed);
        }
        // The scenario has a stream of its own, so that it does not depend on what the run draws.
        let rng = &mut Rng::with_seed(seed).fork();
        let victims = [1, 1, 1, 2, 2, 3, 3, 6][rng.usize(..8)];
        let leader_elect = rng.u8(..8) > 0;
        let is_nth = seed % 7 == 2;
        let settings = Settings {
            replicas: if leader_elect && rng.u8(..4) > 0 { 2 } else { 1 },
            leader_elect,
            exclude_from_load_balancers: rng.u8(..8) > 0,
            override_pdbs: rng.u8(..8) > 0 && !is_nth,
            drain_on_rebalance: rng.u8(..4) == 0,
            unselected_node: one_in(16, rng, |rng| rng.usize(..victims)),
            admission_refuses_taint: rng.u8(..16) == 0 && !is_nth,
            checks_tag: rng.u8(..8) == 0,
            has_small_iam_policy: rng.u8(..4) == 0,
            has_claims: rng.u8(..12) == 0,
            deletes_claims: rng.bool(),
            has_agents: seed % 4 == 3,
            notifies: rng.bool(),
            is_nth,
            ..Settings::default()
        };
        let mut apps: Vec<_> =
            (0..rng.usize(2..=4)).map(|n| App::draw(rng, format!("app{n}"), victims)).collect();
        if rng.u8(..4) == 0 {
            apps.push(App { is_stateful: true, ..App::new(OWN_APP, &[rng.usize(..victims)]) });
        }
        let mut stories = Vec::new();
        for node in 0..victims {
            let at = Duration::from_millis(rng.u64(..12_000));
            stories.push(TimedStory::new(at, node, draw_main_story(rng)));
            for _ in 0..rng.usize(..=3) {
                let at = at.saturating_sub(Duration::from_secs(1)) + spread(rng, 30_000);
                stories.push(TimedStory::new(at, node, draw_side_story(rng)));
            }
        }
        let fault_rates = FaultRates::draw(rng);
        let mut scenario = Self {
            seed,
            settings,
            apps,
            stories,
            quirks: if !fault_rates.is_calm() && rng.bool() { Quirks::AWKWARD } else { Quirks::default() },
            fault_rates,
            faults_last: Duration::from_secs(rng.u64(15..=90)),
            quiet: Duration::from_secs(if rng.u8(..32) == 0 { 150 } else { 12 }),

            page_max: [3, 8, 500, 500][rng.usize(..4)],
            ..Self::default()
        };
        if !is_nth && seed % 18 == 4 {
            scenario.turn_to_tight_room(rng);
        } else if !is_nth && seed % 3 == 1 {
            scenario.add_voluntary_work(rng);
            if seed % 9 == 7 {
                scenario.add_evictors(rng);
            }
        } else if !is_nth && seed % 6 == 2 {
            scenario.turn_to_node_health(rng);
        } else if !is_nth && seed % 12 == 5 {
            scenario.turn_to_rollout(rng);
        } else if !is_nth && matches!(seed % 48, 15 | 45) {
            scenario.turn_to_maintenance(rng);
        } else if !is_nth && seed % 36 == 35 {
            scenario.turn_to_recommendations();
        } else if !is_nth && seed % 12 == 11 {
            scenario.turn_to_resizes(rng);
        } else if !is_nth && seed.is_multiple_of(6) {
            scenario.turn_to_shortage(rng);
            if seed.is_multiple_of(24) {
                scenario.add_evictors(rng);
            }
        }
        scenario.add_lasting_faults(rng);
        if !is_nth && (seed % 9 == 1 || seed % 36 == 5) {
            scenario.add_gate(rng);
        }
        scenario
    }
}

/// Up to `max` milliseconds, and as often within the first 1% as in the last 90%: races are short.
pub fn spread(rng: &mut Rng, max: u64) -> Duration {
    let scale = [100, 10, 1][rng.usize(..3)];
    Duration::from_millis(rng.u64(..=max / scale))
}

/// A time between `from` and `to` seconds.
pub fn random_seconds(rng: &mut Rng, from: u64, to: u64) -> Duration {
    Duration::from_millis(rng.u64(from * 1000..=to * 1000))
}

/// Draws a value in one case of `odds`.
pub fn one_in<T>(odds: u8, rng: &mut Rng, draw: impl FnOnce(&mut Rng) -> T) -> Option<T> {
    if rng.u8(..odds) == 0 { Some(draw(rng)) } else { None }
}

/// Draws a value in every other case.
pub fn perhaps<T>(rng: &mut Rng, draw: impl FnOnce(&mut Rng) -> T) -> Option<T> {
    if rng.bool() { Some(draw(rng)) } else { None }
}
