//! How a seed draws other tools' evictions.

use fastrand::Rng;

use crate::{
    disruption::world::DisruptionStory,
    jobs::guard::world::{EvictorStory, Tool},
    scenario::{
        NODES, Scenario,
        draw::{perhaps, random_seconds, spread},
        story::Story,
    },
};

impl Scenario {
    /// Turns the guard on, and has other tools empty nodes that davit may be draining too.
    pub(crate) fn add_evictors(&mut self, rng: &mut Rng) {
        (self.settings.guards, self.settings.surges) = (true, true);
        for app in self.apps.iter_mut().filter(|app| !app.is_stateful) {
            app.is_surged = rng.u8(..4) > 0;
            // Some pods are on nodes that nothing else happens to.
            app.nodes.iter_mut().skip(1).for_each(|node| *node = rng.usize(..NODES - 3));
        }
        // In half of the runs, davit has little work of its own.
        if rng.bool() {
            self.stories.retain(|_| rng.u8(..4) == 0);
        }
        // With no policy, what was done for cluster-autoscaler or the descheduler is kept for longer than a run lasts.
        if self.settings.policy.is_none() {
            self.stories
                .retain(|it| !matches!(it.story, Story::Disruption(DisruptionStory::ScaleDown { .. })));
        }
        let tools = [Tool::Kubectl, Tool::Karpenter, Tool::Autoscaler, Tool::Descheduler];
        let tools = &tools[..if self.settings.policy.is_some() { 4 } else { 2 }];
        let hosts: Vec<_> = self.apps.iter().flat_map(|app| &app.nodes).copied().collect();
        for _ in 0..rng.usize(2..=5) {
            let longest = [5, 60, 240][rng.usize(..3)];
            let story = EvictorStory {
                tool: tools[rng.usize(..tools.len())],
                patience: random_seconds(rng, 0, longest),
                returns_after: perhaps(rng, |rng| random_seconds(rng, 1, 90)),
            };
            let at = random_seconds(rng, 1, 3) + spread(rng, 40_000);
            self.add_story(at, hosts[rng.usize(..hosts.len())], story);
        }
    }
}
