//! How a seed draws failing machines.

use std::time::Duration;

use fastrand::Rng;

use crate::{
    cluster::world::ClusterStory,
    jobs::health::world::HealthStory,
    scenario::{
        NODES, Scenario,
        draw::{perhaps, spread},
        settings::HealthMode,
        story::Story,
    },
};

/// How long a kubelet may be silent.
pub const NODE_GRACE: Duration = Duration::from_secs(30);

/// The least time between two NoExecute taints in one zone.
pub const TAINT_INTERVAL: Duration = Duration::from_secs(4);

impl Scenario {
    /// Machines that fail, alone, by zone or all at once, in place of the other stories.
    pub(crate) fn turn_to_node_health(&mut self, rng: &mut Rng) {
        let settings = &mut self.settings;
        settings.health = if rng.u8(..4) == 0 { HealthMode::Assist } else { HealthMode::Replace };
        settings.repairs = rng.bool();
        (settings.unselected_node, settings.admission_refuses_taint) = (None, false);
        (settings.has_agents, settings.has_claims) = (false, false);
        for app in &mut self.apps {
            app.toleration_seconds = Some([0, 5, 20][rng.usize(..3)]);
            (app.min_available, app.grace) = (None, app.grace.min(30));
        }
        let (failing, together): (Vec<_>, _) = match rng.u8(..6) {
            0 => ((0..NODES).collect(), true),
            1 => ((0..NODES).step_by(3).take(rng.usize(3..=4)).collect(), true),
            _ => ((0..rng.usize(1..=3)).collect(), false),
        };
        let (shared, start) = (draw_failure(rng), spread(rng, 20_000));
        self.stories.clear();
        for node in failing {
            let (at, story) =
                if together { (start, shared.clone()) } else { (spread(rng, 20_000), draw_failure(rng)) };
            self.add_story(at, node, story);
        }
        for _ in 0..rng.usize(..=3) {
            let story: Story = if rng.bool() {
                ClusterStory::Taint { times: rng.u32(1..=8) }.into()
            } else {
                HealthStory::NoExecute { length: spread(rng, 60_000), is_dated: rng.bool() }.into()
            };
            self.add_story(Duration::from_secs(rng.u64(..60)), rng.usize(..3), story);
        }
    }
}

/// A kubelet that falls silent, whose machine may stop and may come back.
pub fn draw_failure(rng: &mut Rng) -> HealthStory {
    let sometime = |rng: &mut Rng| perhaps(rng, |rng| Duration::from_millis(rng.u64(..90_000)));
    HealthStory::Fail {
        reports_first: rng.u8(..4) == 0,
        stopped_after: sometime(rng),
        back_after: sometime(rng),
    }
}
