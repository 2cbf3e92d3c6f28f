//! How a seed draws voluntary work.

use std::time::Duration;

use fastrand::Rng;

use crate::{
    cluster::world::ClusterStory,
    disruption::world::{DisruptionStory, RecordEdit},
    jobs::notices::world::NoticeStory,
    scenario::{
        NODES, Scenario,
        draw::{one_in, perhaps, spread},
        story::Story,
    },
};

/// One DisruptionPolicy over davit's pool.
#[derive(Clone, Debug)]
pub struct PolicySetup {
    pub nodes: usize,
    pub one_per_zone: bool,
    /// What follows a Manual drain.
    pub then: &'static str,
}

impl Scenario {
    /// More drains than the budgets allow, beside whatever else happens to the nodes, and often two leaders.
    pub(crate) fn add_voluntary_work(&mut self, rng: &mut Rng) {
        let settings = &mut self.settings;
        settings.drain_on_rebalance = true;
        settings.surges = rng.bool();
        if rng.u8(..5) > 0 {
            settings.policy = Some(PolicySetup {
                nodes: rng.usize(1..=3),
                one_per_zone: rng.u8(..3) == 0,
                then: ["KeepFenced", "GiveBack", "GiveBack", "Replace"][rng.usize(..4)],
            });
        }
        if rng.bool() {
            (settings.replicas, settings.leader_elect) = (2, false);
            (settings.has_agents, settings.notifies) = (false, false);
        }
        for app in self.apps.iter_mut().filter(|app| !app.is_stateful) {
            app.is_surged = settings.surges && rng.u8(..4) > 0;
            app.must_not_be_disrupted = rng.u8(..8) == 0;
        }
        for _ in 0..rng.usize(3..=8) {
            // Three nodes are always left for the pods.
            let (at, node, story) = (spread(rng, 20_000), rng.usize(..NODES - 3), draw_voluntary_story(rng));
            // The first node is always disrupted.
            let node = if matches!(story, Story::Disruption(DisruptionStory::SlowDetach)) { 0 } else { node };
            self.add_story(at, node, story);
        }
    }
}

/// A request for a drain that can wait, or something that gets in its way.
pub fn draw_voluntary_story(rng: &mut Rng) -> Story {
    let later = |rng: &mut Rng| perhaps(rng, |rng| spread(rng, 60_000));
    match rng.u8(..20) {
        0..=7 => DisruptionStory::Request {
            cause: ["Manual", "Manual", "Unhealthy", "Rollout"][rng.usize(..4)],
            cancelled_after: later(rng),
        }
        .into(),
        8..=10 => NoticeStory::Rebalance.into(),
        11 => DisruptionStory::ScaleDown { lifted_after: later(rng) }.into(),
        12 => ClusterStory::Cordon { lifted_after: later(rng) }.into(),
        13 => DisruptionStory::Pause { length: spread(rng, 90_000) }.into(),
        14 => DisruptionStory::Revert.into(),
        15 => DisruptionStory::SlowDetach.into(),
        _ => draw_manual_story(rng),
    }
}

/// A drain by hand, which may have a deadline and may be edited.
pub fn draw_manual_story(rng: &mut Rng) -> Story {
    let force_after = one_in(3, rng, |rng| Duration::from_secs(rng.u64(..=60)));
    let deadline = RecordEdit::SetDeadline(Duration::from_secs(rng.u64(..=60)));
    let edit = [None, Some(RecordEdit::Cancel), Some(RecordEdit::Delete), Some(deadline)][rng.usize(..4)];
    DisruptionStory::Manual {
        force_after,
        by_provider_id: rng.u8(..6) == 0,
        edit: edit.map(|edit| (spread(rng, 40_000), edit)),
    }
    .into()
}
