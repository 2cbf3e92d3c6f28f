//! Any two or more jobs at work together, on the worst day's cluster and without its outages.

use fastrand::Rng;

use crate::{
    disruption::world::DisruptionStory,
    jobs::vpa::world::VpaStory,
    scenario::{
        Scenario,
        draw::{random_seconds, spread},
        settings::HealthMode,
        story::Story,
    },
};

/// These nodes are never silent, and at most one of them is rolled.
const DRAINED_BY_HAND: [usize; 4] = [1, 3, 4, 6];

impl Scenario {
    /// Starts from a worst day, switches some of its jobs off, and adds drains by hand and repair.
    pub(crate) fn mixed(seed: u64) -> Self {
        let (rng, mut scenario) = (&mut Rng::with_seed(!seed).fork(), Self::worst_day(seed));
        let mut chosen = [true, true, rng.bool(), rng.bool(), rng.bool(), rng.bool()];
        rng.shuffle(&mut chosen);
        let [notices, requests, health, rollout, resizes, recommends] = chosen;

        let settings = &mut scenario.settings;
        (settings.recommends, settings.notifies, settings.has_agents) =
            (recommends, rng.bool(), rng.u8(..4) == 0);
        if !rollout {
            settings.rollout = None;
        }
        if !resizes {
            settings.resize = None;
        }
        settings.health = match rng.u8(..3) {
            _ if !health => HealthMode::Off,
            0 => HealthMode::Assist,
            _ => HealthMode::Replace,
        };
        settings.repairs = health && rng.bool();
        settings.terminates_on_request = settings.repairs;
        // Repair halts for a whole zone, and the simulated group does not hear of a repair of its machine, node 2.
        let first_silent = if settings.repairs { [5, 8][rng.usize(..2)] } else { 0 };

        scenario.stories.retain(|it| match it.story {
            Story::Notice(_) => notices,
            Story::Health(_) => health && it.node >= first_silent,
            Story::Rollout(_) | Story::InPlace(_) => rollout,
            Story::Vpa(VpaStory::Recommend) => resizes,
            Story::Vpa(VpaStory::UseMemory { .. } | VpaStory::Label { .. }) => recommends,
            Story::Runtime(_) => false,
            Story::Cluster(_) | Story::Disruption(_) | Story::Evictor(_) => true,
        });
        if requests {
            for node in rng.choose_multiple(DRAINED_BY_HAND, 2) {
                // A node that stayed fenced would rightly hold a rollout's slot for good.
                let cancelled_after = Some(random_seconds(rng, 5, 60));
                scenario.add_story(
                    spread(rng, 40_000),
                    node,
                    DisruptionStory::Request { cause: "Manual", cancelled_after },
                );
            }
        }
        scenario
    }
}
