//! Worlds in which nodes have a size, and pods ask for some of it.

use super::*;
use crate::cluster::{Amounts, Container, Owner, Size, Sizing};

fn cores(count: u32) -> Amounts {
    Amounts { cpu: count.to_string().parse().unwrap(), ..Amounts::default() }
}

impl World {
    /// Gives the node this many cores.
    pub(crate) fn resize_node(&mut self, number: usize, count: u32) {
        self.change(number, |node| {
            node.allocatable = cores(count);
            node.other_allocatable = [("pods".into(), "110".parse().unwrap())].into();
        });
    }
}

/// A pool whose nodes have these numbers of cores.
pub(crate) fn tight(sizes: &[u32]) -> World {
    let mut world = World::pool(sizes.len());
    for (number, count) in sizes.iter().enumerate() {
        world.resize_node(number, *count);
    }
    world
}

/// A Ready pod of the Deployment `app` that asks for this many cores.
pub(crate) fn needing(count: u32, app: &str, name: &str, node: usize) -> Pod {
    let container =
        Container { spec: Size { requests: cores(count), ..Size::default() }, ..Container::default() };
    Pod {
        labels: [("app", app)].into_iter().collect(),
        owner: Some(Owner::new("app", "Deployment", app).into()),
        sizing: Sizing { containers: [container].into(), ..Sizing::default() }.into(),
        ..replica(name, node)
    }
}
