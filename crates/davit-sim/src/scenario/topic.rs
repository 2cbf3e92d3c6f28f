//! What a scenario has in it, so that a search can skip the seeds that cannot show a fault.

use crate::{
    cluster::world::ClusterStory,
    scenario::{Scenario, settings::HealthMode, story::Story},
};

/// Something that a scenario may have in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Topic {
    /// Every seed
    Any,
    /// Notices from the cloud
    Notices,
    /// Node health
    Health,
    /// A rollout
    Rollout,
    /// Reboots in place
    InPlace,
    /// A rollout of any kind whose image is bad
    BadImage,
    /// Resizes
    Resizes,
    /// Recommendations
    Recommendations,
    /// Notifications
    Notifications,
    /// Deployments that get a replacement pod first
    Surges,
    /// Pods or machines that do not come back
    Shortage,
    /// Pods that may have no room
    Room,
    /// A gate on Prometheus
    Gates,
    /// Other tools' evictions
    Guard,
    /// Two replicas with no election
    TwoLeaders,
    /// Two or more of notices, node health, a rollout, resizes and recommendations
    Mix,
}

impl Scenario {
    /// Whether the scenario has this in it.
    pub fn has(&self, topic: Topic) -> bool {
        let (settings, mut stories) = (&self.settings, self.stories.iter().map(|it| &it.story));
        match topic {
            Topic::Any => true,
            Topic::Notices => stories.any(|it| matches!(it, Story::Notice(_))),
            Topic::Health => settings.health != HealthMode::Off,
            Topic::Rollout => settings.rollout.is_some(),
            Topic::InPlace => settings.in_place.is_some(),
            Topic::BadImage => settings.has_bad_image,
            Topic::Resizes => settings.resize.is_some(),
            Topic::Recommendations => settings.recommends,
            Topic::Notifications => settings.notifies,
            Topic::Surges => self.apps.iter().any(|app| app.is_surged),
            Topic::Shortage => stories.any(|it| matches!(it, Story::Cluster(ClusterStory::Shortage { .. }))),
            Topic::Room => self.apps.iter().any(|app| app.is_large),
            Topic::Gates => settings.has_gate,
            Topic::Guard => settings.guards,
            Topic::TwoLeaders => settings.replicas > 1 && !settings.leader_elect,
            Topic::Mix => {
                let jobs =
                    [Topic::Notices, Topic::Health, Topic::Rollout, Topic::Resizes, Topic::Recommendations];
                jobs.into_iter().filter(|job| self.has(*job)).count() >= 2
            }
        }
    }
}
