//! How a seed draws maintenance in place, and what goes wrong with it.

use std::time::Duration;

use fastrand::Rng;

use crate::{
    cluster::{names::POOL, world::ClusterStory},
    disruption::{draws::PolicySetup, world::DisruptionStory},
    engine::faults::Fault,
    jobs::rollout::in_place::world::InPlaceStory,
    runtime::world::RuntimeStory,
    scenario::{
        Scenario,
        draw::{random_seconds, spread},
        story::Story,
    },
};

/// Seeds take these in turn, so that a short range meets them all.
const MISHAPS: [Option<Fault>; 6] = [
    None,
    Some(Fault::BadImage),
    Some(Fault::NodeNeverReturns),
    Some(Fault::RebootDoesNothing),
    Some(Fault::AgentDiesWithOrder),
    Some(Fault::RebootFails),
];

/// A NodeRollout in place selects the first nodes.
#[derive(Clone, Copy, Debug, Default)]
pub struct InPlaceSetup {
    pub size: usize,
    pub unavailable: usize,
    /// Another tool reboots the nodes, in place of their agents.
    pub is_external: bool,
    /// The first reboots are asked for by sentinels, and not by `spec.after`.
    pub has_sentinels: bool,
    /// No reboot clears a sentinel.
    pub keeps_sentinels: bool,
    /// The number of the reboot that goes wrong, counted from 0 over all nodes, and how it does.
    pub mishap: Option<(usize, Fault)>,
}

impl InPlaceSetup {
    /// The names of the nodes that are selected.
    pub fn members(self) -> impl Iterator<Item = String> {
        (0..self.size).map(|number| format!("{POOL}-{number}"))
    }
}

impl Scenario {
    /// Reboots that meet a mishap, a second request or people's own drains, and often two leaders.
    pub(crate) fn turn_to_maintenance(&mut self, rng: &mut Rng) {
        let (settings, size) = (&mut self.settings, rng.usize(2..=5));
        let fault = MISHAPS[(self.seed / 24) as usize % MISHAPS.len()];
        let needs_agent = !matches!(fault, None | Some(Fault::BadImage | Fault::NodeNeverReturns));
        settings.has_bad_image = fault == Some(Fault::BadImage);
        settings.in_place = Some(InPlaceSetup {
            size,
            unavailable: rng.usize(1..=3),
            is_external: !needs_agent && rng.u8(..4) == 0,
            has_sentinels: rng.u8(..3) == 0,
            keeps_sentinels: rng.u8(..3) == 0,
            mishap: fault.filter(|_| !settings.has_bad_image).map(|fault| (rng.usize(..size), fault)),
        });
        settings.policy =
            (rng.u8(..4) > 0).then_some(PolicySetup { nodes: 3, one_per_zone: false, then: "KeepFenced" });
        (settings.unselected_node, settings.admission_refuses_taint) = (None, false);
        (settings.has_agents, settings.has_claims) = (false, false);
        if rng.u8(..3) == 0 {
            (settings.replicas, settings.leader_elect) = (2, false);
            // Each leader posts, which `drains-are-told` allows only in a run with faults.
            settings.notifies &= !self.fault_rates.is_calm();
        }
        for app in &mut self.apps {
            (app.min_available, app.grace) = (None, app.grace.min(5));
            // Such a pod comes back to its drained node, and rightly holds the rollout for good.
            app.tolerates_all &= rng.u8(..4) == 0;
        }
        self.stories.clear();
        (0..size).for_each(|node| self.add_story(Duration::ZERO, node, InPlaceStory::RunMachine));
        self.add_story(spread(rng, 5_000), 0, InPlaceStory::Patch { asks_again: rng.u8(..4) == 0 });
        for _ in 0..rng.usize(..=2) {
            let story: Story = match rng.u8(..6) {
                0 => RuntimeStory::LeaderKilled.into(),
                // A pod with no owner that crashed would be waited for without end.
                1 if !self.settings.has_bad_image => ClusterStory::LatePod { tolerates_all: false }.into(),
                2 => ClusterStory::Taint { times: 4 }.into(),
                // A person who calls a lost order off has it given anew, which no check could tell from a repeat.
                3 | 4 if !needs_agent => InPlaceStory::CancelDrain.into(),
                _ => {
                    let cancelled_after = Some(random_seconds(rng, 5, 40));
                    DisruptionStory::Request { cause: "Manual", cancelled_after }.into()
                }
            };
            self.add_story(random_seconds(rng, 0, 60), rng.usize(..size), story);
        }
    }
}
