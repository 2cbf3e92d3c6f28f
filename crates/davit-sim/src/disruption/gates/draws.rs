//! How a seed draws a gate.

use fastrand::Rng;

use crate::{
    disruption::{gates::world::Trouble, world::DisruptionStory},
    scenario::{
        Scenario,
        draw::{random_seconds, spread},
    },
};

impl Scenario {
    /// A gate that shuts about when the work comes, for long enough that the check can judge it.
    pub(crate) fn add_gate(&mut self, rng: &mut Rng) {
        self.settings.has_gate = true;
        let spell = |_| {
            let trouble = [Trouble::Series, Trouble::Error, Trouble::Silence][rng.usize(..3)];
            (trouble, random_seconds(rng, 2, 45))
        };
        let spells = (0..3).map(spell).collect();
        self.add_story(spread(rng, 30_000), 0, DisruptionStory::GateShuts { spells });
    }
}
