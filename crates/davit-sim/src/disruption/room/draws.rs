//! Voluntary drains in a zone that is full, or nearly so.

use std::time::Duration;

use fastrand::Rng;

use crate::{
    cluster::{apps::App, capacity::LARGE_NODES, world::ClusterStory},
    disruption::{draws::PolicySetup, world::DisruptionStory},
    scenario::{
        Scenario,
        draw::{one_in, perhaps, spread},
    },
};

impl Scenario {
    /// Replaces the apps and the stories. Room may be added by an autoscaler, freed by a scale-down or taken by a
    /// cordon, and one drain may be stuck on a PDB.
    pub(crate) fn turn_to_tight_room(&mut self, rng: &mut Rng) {
        let settings = &mut self.settings;
        settings.policy = Some(PolicySetup {
            nodes: rng.usize(1..=3),
            one_per_zone: false,
            then: ["KeepFenced", "GiveBack", "GiveBack"][rng.usize(..3)],
        });
        (settings.has_agents, settings.has_claims, settings.unselected_node) = (false, false, None);
        (settings.gives_way_soon, settings.surges) = (true, rng.u8(..4) == 0);
        settings.autoscaled_nodes = [0, 0, 1, 4][rng.usize(..4)];
        if rng.u8(..4) == 0 {
            (settings.replicas, settings.leader_elect, settings.notifies) = (2, false, false);
        }

        let mut hosts = LARGE_NODES.to_vec();
        rng.shuffle(&mut hosts);
        hosts.truncate(rng.usize(3..=4));
        let (first, second) = hosts.split_at(rng.usize(1..=2));
        let large = |(number, nodes): (usize, &[usize])| {
            let mut app = App { is_large: true, grace: 5, ..App::new(&format!("app{number}"), nodes) };
            app.is_stateful = rng.u8(..3) == 0;
            app.is_surged = self.settings.surges && !app.is_stateful && rng.bool();
            app.min_available = one_in(3, rng, |_| nodes.len() - 1);
            app
        };
        self.apps = [first, second].into_iter().enumerate().map(large).collect();
        let mut small = App::new("app2", &rng.choose_multiple(0..7, 2));
        small.min_available = perhaps(rng, |rng| rng.usize(1..=2));
        self.apps.push(small);

        self.stories.clear();
        for node in rng.choose_multiple(0..7, 4).into_iter().chain([hosts[0]]) {
            let cancelled_after = one_in(5, rng, |rng| spread(rng, 60_000));
            self.add_story(
                spread(rng, 30_000),
                node,
                DisruptionStory::Request { cause: "Manual", cancelled_after },
            );
        }
        if rng.u8(..3) == 0 {
            let story = ClusterStory::AppScaledDown { app: "app1".into() };
            self.add_story(Duration::from_secs(rng.u64(..90)), 0, story);
        }
        if rng.u8(..3) == 0 {
            let (node, lifted_after) = (LARGE_NODES[rng.usize(..4)], perhaps(rng, |rng| spread(rng, 90_000)));
            self.add_story(spread(rng, 30_000), node, ClusterStory::Cordon { lifted_after });
        }
    }
}
