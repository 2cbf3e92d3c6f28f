//! A queue of voluntary drains, while the pods or machines that disruptions take do not come back.

use std::time::Duration;

use fastrand::Rng;

use crate::{
    cluster::{apps::App, world::ClusterStory},
    disruption::{draws::PolicySetup, world::DisruptionStory},
    engine::faults::Fault,
    jobs::notices::world::{NoticeStory, interruptions::MachineEnding},
    scenario::{
        NODES, Scenario,
        draw::{one_in, spread},
        story::TimedStory,
    },
};

/// Longer than the policy's `settleTimeout` and the checks' allowance for faults together.
const LENGTH: Duration = Duration::from_secs(110);
/// The others are left for the pods.
const DISRUPTED: usize = NODES - 3;

impl Scenario {
    /// Replaces the apps and the stories. The shortage may last for good, and an app may be scaled down meanwhile.
    pub(crate) fn turn_to_shortage(&mut self, rng: &mut Rng) {
        let settings = &mut self.settings;
        if rng.u8(..4) > 0 {
            settings.policy = Some(PolicySetup {
                nodes: rng.usize(1..=2),
                one_per_zone: false,
                then: ["KeepFenced", "GiveBack", "Replace", "Replace"][rng.usize(..4)],
            });
        }
        (settings.terminates_on_request, settings.has_agents, settings.surges) =
            (true, false, rng.u8(..4) == 0);
        if rng.u8(..4) == 0 {
            (settings.replicas, settings.leader_elect, settings.notifies) = (2, false, false);
        }
        let app = |number| {
            let mut app = App::new(&format!("app{number}"), &rng.choose_multiple(0..DISRUPTED, 4));
            (app.is_stateful, app.grace) = (rng.u8(..3) == 0, 5);
            app.is_surged = self.settings.surges && !app.is_stateful && rng.bool();
            app.min_available = one_in(6, rng, |_| 2);
            app.must_not_be_disrupted = rng.u8(..12) == 0;
            app
        };
        self.apps = (0..2).map(app).collect();

        let of = [Fault::PodsNeverStart, Fault::NoRoom, Fault::LaunchesNothing][rng.usize(..3)];
        let story = ClusterStory::Shortage { of, length: LENGTH, ends: rng.bool() };
        self.stories = vec![TimedStory::new(Duration::ZERO, 0, story)];
        let reclaimed = [0, 0, 1, 2][rng.usize(..4)];
        for node in 0..reclaimed {
            let (age, ending) = (Duration::from_secs(100), MachineEnding::Terminated { is_replaced: false });
            let story = NoticeStory::Reclaim { age, ending, is_reserved: false };
            self.add_story(spread(rng, 10_000), node, story);
        }
        for node in reclaimed..rng.usize(4..=DISRUPTED) {
            let cause = ["Manual", "Manual", "Manual", "Rollout"][rng.usize(..4)];
            let story = DisruptionStory::Request { cause, cancelled_after: None };
            self.add_story(spread(rng, 100_000), node, story);
        }
        if rng.u8(..4) == 0 {
            let story = ClusterStory::AppScaledDown { app: "app0".into() };
            self.add_story(spread(rng, 60_000), 0, story);
        }
    }
}
