//! A story is something that happens to a node or to the cluster. Each folder has its own, and this lists them.

use std::time::Duration;

use tokio::time::sleep;

use crate::{
    cluster::{node::SimNode, world::ClusterStory},
    disruption::world::DisruptionStory,
    jobs::{
        guard::world::EvictorStory,
        health::world::HealthStory,
        notices::world::NoticeStory,
        rollout::{in_place::world::InPlaceStory, world::RolloutStory},
        vpa::world::VpaStory,
    },
    runtime::world::RuntimeStory,
};

/// A story of any folder.
#[derive(Clone, Debug)]
pub enum Story {
    Cluster(ClusterStory),
    Runtime(RuntimeStory),
    Disruption(DisruptionStory),
    Notice(NoticeStory),
    Health(HealthStory),
    Rollout(RolloutStory),
    InPlace(InPlaceStory),
    Vpa(VpaStory),
    Evictor(EvictorStory),
}

macro_rules! story_from {
    ($($variant:ident($story:ty)),*) => {$(
        impl From<$story> for Story {
            fn from(story: $story) -> Self {
                Self::$variant(story)
            }
        }
    )*};
}

story_from!(
    Cluster(ClusterStory),
    Runtime(RuntimeStory),
    Disruption(DisruptionStory),
    Notice(NoticeStory),
    Health(HealthStory),
    Rollout(RolloutStory),
    InPlace(InPlaceStory),
    Vpa(VpaStory),
    Evictor(EvictorStory)
);

impl Story {
    /// Plays the story to its end.
    pub async fn play(self, node: &SimNode) {
        node.world.lock().trace.say("story", format_args!("{}: {self:?}", node.machine.name));
        match self {
            Self::Cluster(story) => story.play(node).await,
            Self::Runtime(story) => story.play(node).await,
            Self::Disruption(story) => story.play(node).await,
            Self::Notice(story) => story.play(node).await,
            Self::Health(story) => story.play(node).await,
            Self::Rollout(story) => story.play(node).await,
            Self::InPlace(story) => story.play(node).await,
            Self::Vpa(story) => story.play(node).await,
            Self::Evictor(story) => story.play(node).await,
        }
    }
}

/// A story, with when and where it begins.
#[derive(Clone, Debug)]
pub struct TimedStory {
    /// The time counts from davit's start.
    pub at: Duration,
    pub node: usize,
    pub story: Story,
}

impl TimedStory {
    /// Has the story begin on the node at this time.
    pub fn new(at: Duration, node: usize, story: impl Into<Story>) -> Self {
        Self { at, node, story: story.into() }
    }

    /// Waits for the story's time, and then plays it.
    pub async fn play(self, nodes: &[SimNode]) {
        // Even a sleep of no length would let davit's first calls go first.
        if !self.at.is_zero() {
            sleep(self.at).await;
        }
        self.story.play(&nodes[self.node]).await;
    }
}
