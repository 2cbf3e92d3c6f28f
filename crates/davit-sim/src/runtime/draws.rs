//! Lasting faults, laid over whatever else a seed is about.
//!
//! Eviction webhooks and restores of etcd are drawn only where no job but notices is on. The other jobs' stand-ins do
//! not go back with a backup.

use std::time::Duration;

use fastrand::Rng;

use crate::{
    cluster::world::ClusterStory,
    disruption::world::DisruptionStory,
    engine::lasting_faults::EvictionWebhook,
    runtime::world::RuntimeStory,
    scenario::{
        NODES, Scenario,
        draw::{random_seconds, spread},
        story::Story,
    },
    server::Kind,
};

impl Scenario {
    /// Perhaps adds a stepped clock, an unlisted kind, an eviction webhook, unready nodes or a restore of etcd.
    pub(crate) fn add_lasting_faults(&mut self, rng: &mut Rng) {
        let drains = self.settings.only_drains();
        if rng.u8(..8) == 0 {
            let seconds = [-7_200, -100, 100, 7_200][rng.usize(..4)];
            self.add_story(spread(rng, 60_000), 0, RuntimeStory::ClockSteps { seconds });
        }
        if rng.u8(..6) == 0 {
            self.add_unlisted_kind(rng);
        }
        if drains && rng.u8(..6) == 0 {
            let denies = EvictionWebhook::Denies([400, 403, 429][rng.usize(..3)]);
            let webhook = [denies, EvictionWebhook::IsUnreachable, EvictionWebhook::Ignores][rng.usize(..3)];
            self.add_story(
                Duration::ZERO,
                0,
                RuntimeStory::EvictionWebhook { webhook, length: random_seconds(rng, 20, 140) },
            );
        }
        if drains
            && self
                .stories
                .iter()
                .any(|it| matches!(it.story, Story::Disruption(DisruptionStory::Request { .. })))
            && rng.u8(..3) == 0
        {
            let (at, status) = (spread(rng, 40_000), ["False", "Unknown"][rng.usize(..2)]);
            let length = if rng.u8(..3) == 0 { random_seconds(rng, 60, 75) } else { spread(rng, 55_000) };
            for node in rng.choose_multiple(0..NODES - 3, 3) {
                self.add_story(at, node, ClusterStory::Flicker { status, length });
            }
        }
        self.add_rollout_fault(rng);
        if drains && rng.u8(..16) == 0 {
            self.begin_with_restore(rng);
        }
    }

    fn add_unlisted_kind(&mut self, rng: &mut Rng) {
        let (settings, mut kinds) = (&self.settings, vec![Kind::Pdb, Kind::Pdb, Kind::Policy, Kind::Policy]);
        kinds.extend([Kind::ConfigMap, Kind::Service, Kind::VolumeClaim, Kind::Attachment]);
        kinds.extend([Kind::Node, Kind::Pod, Kind::Record]);
        let optional = [
            (settings.surges, &[Kind::Deployment, Kind::Autoscaler][..]),
            (settings.has_claims, &[Kind::NodeClaim]),
            (settings.rollout.is_some(), &[Kind::Rollout, Kind::Machine, Kind::MachineSet, Kind::DrainRule]),
            (settings.in_place.is_some(), &[Kind::Rollout]),
            (settings.resize.is_some(), &[Kind::Vpa, Kind::LimitRange, Kind::ResourceQuota]),
            (settings.recommends, &[Kind::Namespace, Kind::Namespace, Kind::DaemonSet, Kind::CronJob]),
        ];
        kinds.extend(optional.iter().filter(|(is_read, _)| *is_read).flat_map(|(_, kinds)| *kinds));
        let (kind, code) = (kinds[rng.usize(..kinds.len())], [403, 500, 503][rng.usize(..3)]);
        let at = if rng.bool() { Duration::ZERO } else { spread(rng, 15_000) };
        self.add_story(at, 0, RuntimeStory::Unlisted { kind, code, length: random_seconds(rng, 20, 140) });
    }

    /// Drains that a backup catches halfway or misses, and then the seed's own stories on the restored cluster.
    fn begin_with_restore(&mut self, rng: &mut Rng) {
        let (backup_at, backup_age, length) =
            (spread(rng, 10_000), random_seconds(rng, 12, 25), random_seconds(rng, 1, 15));
        let delay = backup_at + backup_age + length;
        self.stories.iter_mut().for_each(|story| story.at += delay);
        self.faults_last += backup_age;
        self.add_story(backup_at, 0, RuntimeStory::EtcdRestored { backup_age, length });
        // A machine that has been terminated is in no backup.
        if self.settings.policy.as_ref().is_none_or(|policy| policy.then != "Replace") {
            let story = DisruptionStory::Request { cause: "Manual", cancelled_after: None };
            self.add_story(spread(rng, 12_000), rng.usize(..3), story);
        }
    }
}
