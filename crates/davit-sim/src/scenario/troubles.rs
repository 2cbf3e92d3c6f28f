//! Lasting faults, laid over whatever else a seed is about.

use std::time::Duration;

use fastrand::Rng;

use super::{NODES, Scenario, spread};
use crate::{
    faults::Fault,
    server::Kind,
    troubles::Webhook,
    world::{Plot, Story},
};

impl Scenario {
    pub(super) fn add_troubles(&mut self, rng: &mut Rng) {
        let drains = self.settings.only_drains();
        if rng.u8(..8) == 0 {
            let seconds = [-7_200, -100, 100, 7_200][rng.usize(..4)];
            self.tell(spread(rng, 60_000), 0, Plot::ClockSteps { seconds });
        }
        if rng.u8(..6) == 0 {
            self.add_unlisted_kind(rng);
        }
        if drains && rng.u8(..6) == 0 {
            let denies = Webhook::Denies([400, 403, 429][rng.usize(..3)]);
            let webhook = [denies, Webhook::IsUnreachable, Webhook::Ignores][rng.usize(..3)];
            self.tell(Duration::ZERO, 0, Plot::EvictionWebhook { webhook, length: seconds(rng, 20, 140) });
        }
        if drains && self.stories.iter().any(|it| matches!(it.plot, Plot::Request { .. })) && rng.u8(..3) == 0
        {
            let (at, status) = (spread(rng, 40_000), ["False", "Unknown"][rng.usize(..2)]);
            let length = if rng.u8(..3) == 0 { seconds(rng, 60, 75) } else { spread(rng, 55_000) };
            for node in rng.choose_multiple(0..NODES - 3, 3) {
                self.tell(at, node, Plot::Flicker { status, length });
            }
        }
        self.add_rollout_trouble(rng);
        if drains && rng.u8(..16) == 0 {
            self.begin_with_restore(rng);
        }
    }

    fn tell(&mut self, at: Duration, node: usize, plot: Plot) {
        self.stories.push(Story { at, node, plot });
    }

    fn add_unlisted_kind(&mut self, rng: &mut Rng) {
        let (settings, mut kinds) =
            (&self.settings, vec![Kind::Budget, Kind::Budget, Kind::Policy, Kind::Policy]);
        kinds.extend([Kind::ConfigMap, Kind::Service, Kind::VolumeClaim, Kind::Attachment]);
        kinds.extend([Kind::Node, Kind::Pod, Kind::Record]);
        let optional = [
            (settings.surges, &[Kind::Deployment, Kind::Autoscaler][..]),
            (settings.has_claims, &[Kind::Claim]),
            (settings.rollout.is_some(), &[Kind::Rollout, Kind::Machine, Kind::MachineSet, Kind::DrainRule]),
            (settings.resize.is_some(), &[Kind::Vpa, Kind::LimitRange, Kind::ResourceQuota]),
        ];
        kinds.extend(optional.iter().filter(|(is_read, _)| *is_read).flat_map(|(_, kinds)| *kinds));
        let (kind, code) = (kinds[rng.usize(..kinds.len())], [403, 500, 503][rng.usize(..3)]);
        let at = if rng.bool() { Duration::ZERO } else { spread(rng, 15_000) };
        self.tell(at, 0, Plot::Unlisted { kind, code, length: seconds(rng, 20, 140) });
    }

    fn add_rollout_trouble(&mut self, rng: &mut Rng) {
        let Some(rollout) = self.settings.rollout else { return };
        let length = seconds(rng, 30, 90);
        if self.settings.policy.is_some() && rng.u8(..3) == 0 {
            self.tell(Duration::ZERO, 0, Plot::OnlyCordon { length });
        }
        let has_storm = self.stories.iter().any(|story| matches!(story.plot, Plot::Reclaim { .. }));
        let is_steady = !has_storm && rollout.growth == 0;
        let shortage = |of| Plot::Shortage { of, length, ends: true };
        let (at, plot) = match rng.u8(..6) {
            _ if !rollout.is_group => return,
            0..=2 if is_steady && rollout.surge > 0 => (Duration::ZERO, shortage(Fault::MachinesNeverJoin)),
            0..=4 if is_steady && rollout.size > 2 => (spread(rng, 30_000), Plot::GroupShrinks),
            0..=1 => (Duration::ZERO, shortage(Fault::LaunchesNothing)),
            _ => return,
        };
        self.tell(at, 0, plot);
    }

    /// Drains that a backup catches halfway or misses, and then the seed's own stories on the restored cluster.
    fn begin_with_restore(&mut self, rng: &mut Rng) {
        let (backup_at, backup_age, length) =
            (spread(rng, 10_000), seconds(rng, 12, 25), seconds(rng, 1, 15));
        let delay = backup_at + backup_age + length;
        self.stories.iter_mut().for_each(|story| story.at += delay);
        self.faults_last += backup_age;
        self.tell(backup_at, 0, Plot::EtcdRestored { backup_age, length });
        // A machine that has been terminated is in no backup.
        if self.settings.policy.as_ref().is_none_or(|policy| policy.then != "Replace") {
            let plot = Plot::Request { cause: "Manual", cancelled_after: None };
            self.tell(spread(rng, 12_000), rng.usize(..3), plot);
        }
    }
}

fn seconds(rng: &mut Rng, from: u64, to: u64) -> Duration {
    Duration::from_millis(rng.u64(from * 1000..=to * 1000))
}
