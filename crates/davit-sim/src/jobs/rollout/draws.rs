//! How a seed draws a rollout, and what goes wrong with its group.

use std::time::Duration;

use fastrand::Rng;

use crate::{
    cluster::world::ClusterStory,
    disruption::draws::PolicySetup,
    engine::faults::Fault,
    jobs::{
        notices::world::{NoticeStory, interruptions::MachineEnding},
        rollout::world::RolloutStory,
    },
    scenario::{
        Scenario,
        draw::{perhaps, random_seconds, spread},
        story::{Story, TimedStory},
    },
};

/// The first nodes are an Auto Scaling group's, or a MachineDeployment's.
#[derive(Clone, Copy, Debug, Default)]
pub struct RolloutSetup {
    pub is_group: bool,
    /// Cluster API rolls the MachineDeployment itself, and davit only drains its nodes.
    pub only_drains: bool,
    pub size: usize,
    /// What someone else adds to that in mid-rollout.
    pub growth: usize,
    pub surge: usize,
    pub unavailable: usize,
    pub was_rebalancing_suspended: bool,
    /// cluster-autoscaler makes the first part of the growth, from a size that it has cached.
    pub is_autoscaled: bool,
}

impl Scenario {
    /// A rollout that meets a second change, a resize or a spot storm, and often two leaders.
    pub(crate) fn turn_to_rollout(&mut self, rng: &mut Rng) {
        let (settings, size, surge) = (&mut self.settings, rng.usize(2..=4), rng.usize(..=2));
        settings.rollout = Some(RolloutSetup {
            is_group: rng.bool(),
            only_drains: self.seed % 84 < 30,
            size,
            growth: [0, 0, 3][rng.usize(..3)],
            surge,
            unavailable: rng.usize(usize::from(surge == 0)..=1),
            is_autoscaled: (self.seed / 72).is_multiple_of(2),
            was_rebalancing_suspended: rng.u8(..4) == 0,
        });
        settings.policy = perhaps(rng, |_| PolicySetup { nodes: 3, one_per_zone: false, then: "KeepFenced" });
        (settings.unselected_node, settings.admission_refuses_taint, settings.checks_tag) =
            (None, false, false);
        (settings.has_agents, settings.has_claims, settings.notifies) = (false, false, false);
        if rng.u8(..3) == 0 {
            (settings.replicas, settings.leader_elect) = (2, false);
        }
        if self.seed % 36 == 29 {
            // AWS has no conditional resize, so a late one would undo anyone else's growth until davit restores it.
            // A planner test covers that.
            settings.rollout = settings.rollout.map(|it| RolloutSetup { is_group: true, growth: 0, ..it });
            (settings.replicas, settings.leader_elect) = (2, false);
            self.fault_rates = self.fault_rates.clone().with(Fault::FrozenBeforeGroupCall, 0.3);
        }
        if self.seed % 72 == 17 {
            let autoscaled = |it| RolloutSetup { is_group: true, growth: 3, is_autoscaled: true, ..it };
            settings.rollout = settings.rollout.map(autoscaled);
        }
        settings.has_bad_image = self.seed % 60 == 5 || self.seed % 60 == 53;
        for app in &mut self.apps {
            (app.min_available, app.grace) = (None, app.grace.min(5));
        }
        let then_version = [None, None, Some(1), Some(3)][rng.usize(..4)];
        // A bad image that is replaced at once would seldom be tried.
        let then_version = then_version.filter(|_| !self.settings.has_bad_image || rng.u8(..3) == 0);
        self.stories = vec![TimedStory::new(Duration::ZERO, 0, RolloutStory::Roll { then_version })];
        let at = Duration::from_millis(rng.u64(..30_000));
        for node in 0..[0, 0, 1, size][rng.usize(..4)] {
            let ending = MachineEnding::Terminated { is_replaced: false };
            let story = NoticeStory::Reclaim { age: Duration::from_secs(60), ending, is_reserved: false };
            self.add_story(at, node, story);
        }
    }

    /// Perhaps adds a policy that only cordons, a shortage of machines, or an autoscaler that shrinks the group.
    pub(crate) fn add_rollout_fault(&mut self, rng: &mut Rng) {
        let Some(rollout) = self.settings.rollout else { return };
        let length = random_seconds(rng, 30, 90);
        if self.settings.policy.is_some() && rng.u8(..3) == 0 {
            self.add_story(Duration::ZERO, 0, RolloutStory::OnlyCordon { length });
        }
        let has_storm = self
            .stories
            .iter()
            .any(|story| matches!(story.story, Story::Notice(NoticeStory::Reclaim { .. })));
        let is_steady = !has_storm && rollout.growth == 0;
        let shortage = |of| Story::from(ClusterStory::Shortage { of, length, ends: true });
        let (at, story) = match rng.u8(..6) {
            _ if !rollout.is_group => return,
            0..=2 if is_steady && rollout.surge > 0 => (Duration::ZERO, shortage(Fault::MachinesNeverJoin)),
            0..=4 if is_steady && rollout.size > 2 => {
                (spread(rng, 30_000), RolloutStory::GroupShrinks.into())
            }
            0..=1 => (Duration::ZERO, shortage(Fault::LaunchesNothing)),
            _ => return,
        };
        self.add_story(at, 0, story);
    }
}
