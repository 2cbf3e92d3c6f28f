//! Worlds with a Deployment that gets a replacement first.

use super::*;
use crate::cluster::{Deployment, Scale};

/// The Deployment `web`, with a pod `old<i>` on each of these nodes.
pub(crate) fn surging(nodes: &[usize]) -> World {
    let mut world = World::pool(4);
    world.settings.disruption.drain.surges = true;
    let scale = Scale { value: nodes.len() as u32, ..Scale::default() };
    world.put("app", "web", |meta| Deployment {
        meta,
        scale,
        opts_in: Some(true),
        is_observed: true,
        ..Deployment::default()
    });
    for (index, node) in nodes.iter().enumerate() {
        world.put_pod(replica(&format!("old{index}"), *node));
    }
    world
}
