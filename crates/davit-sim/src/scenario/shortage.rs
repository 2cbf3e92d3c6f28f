//! A queue of voluntary drains, while the pods or machines that disruptions take do not come back.

use std::time::Duration;

use fastrand::Rng;

use super::{NODES, Policy, Scenario, spread};
use crate::{
    faults::Fault,
    world::{App, Fate, Plot, Story},
};

/// Longer than the policy's `settleTimeout` and the checks' allowance for faults together.
const LENGTH: Duration = Duration::from_secs(110);
/// The others are left for the pods.
const DISRUPTED: usize = NODES - 3;

impl Scenario {
    pub(super) fn turn_to_shortage(&mut self, rng: &mut Rng) {
        let settings = &mut self.settings;
        settings.policy = (rng.u8(..4) > 0).then(|| Policy {
            nodes: rng.usize(1..=2),
            one_per_zone: false,
            then: ["KeepFenced", "GiveBack", "Replace", "Replace"][rng.usize(..4)],
        });
        (settings.terminates_on_request, settings.has_agents, settings.surges) =
            (true, false, rng.u8(..4) == 0);
        if rng.u8(..4) == 0 {
            (settings.replicas, settings.leader_elect, settings.notifies) = (2, false, false);
        }
        let app = |number| {
            let mut app = App::new(&format!("app{number}"), &rng.choose_multiple(0..DISRUPTED, 4));
            (app.is_stateful, app.grace) = (rng.u8(..3) == 0, 5);
            app.is_surged = self.settings.surges && !app.is_stateful && rng.bool();
            app.min_available = (rng.u8(..6) == 0).then_some(2);
            app.must_not_be_disrupted = rng.u8(..12) == 0;
            app
        };
        self.apps = (0..2).map(app).collect();

        let of = [Fault::PodsNeverStart, Fault::NoRoom, Fault::LaunchesNothing][rng.usize(..3)];
        let plot = Plot::Shortage { of, length: LENGTH, ends: rng.bool() };
        self.stories = vec![Story { at: Duration::ZERO, node: 0, plot }];
        let reclaimed = [0, 0, 1, 2][rng.usize(..4)];
        for node in 0..reclaimed {
            let (age, fate) = (Duration::from_secs(100), Fate::Terminated { is_replaced: false });
            let plot = Plot::Reclaim { age, fate, is_reserved: false };
            self.stories.push(Story { at: spread(rng, 10_000), node, plot });
        }
        for node in reclaimed..rng.usize(4..=DISRUPTED) {
            let cause = ["Manual", "Manual", "Manual", "Rollout"][rng.usize(..4)];
            let plot = Plot::Request { cause, cancelled_after: None };
            self.stories.push(Story { at: spread(rng, 100_000), node, plot });
        }
        if rng.u8(..4) == 0 {
            let plot = Plot::AppScaledDown { app: "app0".into() };
            self.stories.push(Story { at: spread(rng, 60_000), node: 0, plot });
        }
    }
}
