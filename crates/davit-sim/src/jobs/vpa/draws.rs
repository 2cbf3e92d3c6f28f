//! How a seed draws recommendations and resizes.

use std::time::Duration;

use fastrand::Rng;

use crate::{
    disruption::world::DisruptionStory,
    jobs::vpa::world::VpaStory,
    scenario::{Scenario, draw::spread, story::TimedStory},
};

/// How long davit waits for a resize that the kubelet has deferred.
pub const DEFERRED_TIMEOUT: Duration = Duration::from_secs(25);

/// Every app has a VPA.
#[derive(Clone, Copy, Debug)]
pub struct ResizeSetup {
    pub mode: &'static str,
    /// Whether a new pod is given the recommended size.
    pub has_webhook: bool,
    /// The recommendations in turn, in millicores.
    pub targets: [u64; 3],
}

impl Scenario {
    /// Recommendations that fit, that must wait for room and that only the big node or none can take.
    pub(crate) fn turn_to_resizes(&mut self, rng: &mut Rng) {
        let settings = &mut self.settings;
        let mut target = || [50, 333, 587, 40_000, 40_000, 100_000, 300_000][rng.usize(..7)];
        let targets = [target(), target(), target()];
        let mode = ["InPlaceOrRecreate", "InPlaceOrRecreate", "InPlaceOrRecreate", "InPlace", "Recreate"]
            [rng.usize(..5)];
        // Recreate does not ask whether a pod would fit.
        let targets = targets.map(|it| if mode == "Recreate" { it.min(700) } else { it });
        settings.resize = Some(ResizeSetup { mode, has_webhook: rng.u8(..5) > 0, targets });
        (settings.unselected_node, settings.admission_refuses_taint, settings.surges) =
            (None, false, rng.bool());
        (settings.has_agents, settings.has_claims, settings.notifies) = (false, false, false);
        if rng.u8(..3) == 0 {
            (settings.replicas, settings.leader_elect) = (2, false);
        }
        self.apps.truncate(2);
        for app in &mut self.apps {
            (app.restarts_to_resize, app.has_second_pdb) = (Some(rng.u8(..3) == 0), false);
            (app.is_surged, app.grace) = (settings.surges && !app.is_stateful, app.grace.min(5));
            // A second leader's eviction of the same pod charges the PDB for its successor, which then waits two minutes.
            let is_slowed = app.is_stateful && !settings.leader_elect;
            app.min_available =
                if app.min_available.is_some() && !is_slowed { Some(app.nodes.len() - 1) } else { None };
        }
        self.stories = vec![TimedStory::new(Duration::ZERO, 0, VpaStory::Recommend)];
        if rng.u8(..4) == 0 {
            let story = DisruptionStory::Manual { force_after: None, by_provider_id: false, edit: None };
            self.add_story(spread(rng, 60_000), 0, story);
        }
    }

    /// Memory that rises and falls, a kill, an owner that goes missing, and labels that come and go. Every other seed
    /// has a Prometheus.
    pub(crate) fn turn_to_recommendations(&mut self) {
        (self.settings.recommends, self.settings.has_agents, self.page_max) = (true, false, 500);
        self.settings.has_history = self.seed % 2 == 1;
        self.apps.truncate(2);
        self.apps.iter_mut().for_each(|app| app.nodes.truncate(3));
        self.stories =
            vec![TimedStory::new(Duration::ZERO, 0, VpaStory::UseMemory { calm_after: self.faults_last })];
        self.add_story(Duration::ZERO, 0, VpaStory::Label { calm_after: self.faults_last });
    }
}
