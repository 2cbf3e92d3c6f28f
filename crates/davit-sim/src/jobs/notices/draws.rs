//! How a seed draws notices, and what else happens to their nodes meanwhile.

use std::time::Duration;

use fastrand::Rng;

use crate::{
    cluster::world::ClusterStory,
    disruption::{draws::draw_manual_story, world::DisruptionStory},
    jobs::notices::world::{NoticeStory, interruptions::MachineEnding},
    scenario::{
        draw::{perhaps, spread},
        story::Story,
    },
};

/// A node has one of these: no two may switch the same machine.
pub fn draw_main_story(rng: &mut Rng) -> Story {
    let ending = match rng.u8(..4) {
        0 => MachineEnding::Stopped,
        n => MachineEnding::Terminated { is_replaced: n == 1 },
    };
    match rng.u8(..20) {
        0..=7 => {
            let age = Duration::from_secs([0, 0, 45, 45, 80, 80, 110, 125][rng.usize(..8)]);
            NoticeStory::Reclaim {
                age,
                ending,
                is_reserved: ending != MachineEnding::Stopped && rng.u8(..6) == 0,
            }
            .into()
        }
        8 => NoticeStory::Shutdown { ending }.into(),
        9 => NoticeStory::Joining { registers_after: spread(rng, 60_000) }.into(),
        16..=17 => NoticeStory::ScaleIn { ending }.into(),
        18..=19 => NoticeStory::Maintenance {
            starts_in: Duration::from_secs(rng.u64(20..=70)),
            withdrawn_after: perhaps(rng, |rng| spread(rng, 60_000)),
        }
        .into(),
        10 => DisruptionStory::NameReused { after: spread(rng, 20_000) }.into(),
        11 if rng.bool() => DisruptionStory::Hang { after: spread(rng, 10_000) }.into(),
        _ => draw_manual_story(rng),
    }
}

/// Something that may happen to a node beside its main story.
pub fn draw_side_story(rng: &mut Rng) -> Story {
    match rng.u8(..32) {
        0..=5 => ClusterStory::Taint { times: rng.u32(1..=8) }.into(),
        6..=7 => ClusterStory::RelaxPdb { deletes: rng.bool() }.into(),
        8..=10 => ClusterStory::Cordon { lifted_after: perhaps(rng, |rng| spread(rng, 30_000)) }.into(),
        11..=12 => ClusterStory::Exclude.into(),
        13..=15 => ClusterStory::Overwrite { drops_taint: rng.bool(), uncordons: rng.bool() }.into(),
        16..=18 => ClusterStory::LatePod { tolerates_all: rng.bool() }.into(),
        19..=22 => ClusterStory::KillPod.into(),
        23..=25 => NoticeStory::Rebalance.into(),
        26 if rng.bool() => NoticeStory::Stray.into(),
        26 => ClusterStory::Finalizer.into(),
        27 => NoticeStory::Garbage.into(),
        _ => draw_manual_story(rng),
    }
}
