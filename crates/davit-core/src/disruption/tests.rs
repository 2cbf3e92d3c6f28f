//! Properties of all the steps together, on random nodes.

use fastrand::Rng;

use super::{action::DisruptionAction, record::Phase};
use crate::{
    cluster::{EXCLUSION_LABEL, Node, Pod, Taint, Template},
    jobs::Action,
    kernel::{Cause, time::seconds},
    testing::*,
};

const SEEDS: u64 = 300;

fn random_world(rng: &mut Rng) -> World {
    let mut world = World::new();
    world.settings.disruption.fence.exclude_from_load_balancers = rng.bool();
    world.edit_node(|node| {
        node.cordoned = rng.bool();
        node.taints =
            (0..rng.u8(..3)).map(|index| Taint::no_schedule(&format!("other-{index}"), "x")).collect();
        node.labels = rng.bool().then_some((EXCLUSION_LABEL, "theirs")).into_iter().collect();
    });
    for index in 0..rng.u8(..8) {
        let name = format!("p{index}");
        let (critical, reads_annotations, belongs_to_node) = (rng.bool(), rng.bool(), rng.u8(..5) == 0);
        world.put_pod(Pod {
            critical,
            reads_annotations,
            belongs_to_node,
            template: Template { grace: seconds(rng.i64(0..400)), ..template() }.into(),
            ..pod(&name)
        });
        if rng.bool() {
            world.put_pdb(pdb(&name, rng.i32(0..2)));
        }
    }
    world
}

#[test]
fn undoing_a_drain_leaves_the_node_and_its_remaining_pods_as_they_were() {
    for seed in 0..SEEDS {
        let mut world = random_world(&mut Rng::with_seed(seed));
        let before = world.node().clone();
        world.put_record(manual());
        world.settle();
        assert!(world.node().fence().is_some(), "seed {seed}");
        world.edit_record("manual", |spec| spec.cancelled = true);
        world.settle();
        assert_eq!(Node { meta: before.meta.clone(), ..world.node().clone() }, before, "seed {seed}");
        assert!(world.view.pods().last_seen().iter().all(|pod| pod.warning.is_none()), "seed {seed}");
        assert!(world.plan().is_idle(), "seed {seed}");
    }
}

#[test]
fn waking_only_when_the_plan_asks_drains_the_node_before_any_deadline() {
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let (mut world, deadline) = (random_world(&mut rng), 2 * rng.i64(2..200));
        world.put_record(record("spot", Cause::SpotInterruption, Some(deadline)));
        loop {
            for action in world.settle() {
                let is_early = matches!(action, Action::Disruption(DisruptionAction::DeletePod { .. }))
                    && world.now < at(deadline / 2);
                assert!(!is_early && world.now < at(deadline), "seed {seed}: {action} at {}", world.now);
            }
            if world.phase("spot") == Phase::Drained {
                break;
            }
            world.advance_to(
                world
                    .plan()
                    .timer
                    .wake_at
                    .expect("an unfinished drain has a timer")
                    .duration_since(at(0))
                    .as_secs(),
            );
        }
        assert!(world.view.pods().last_seen().iter().all(|pod| pod.belongs_to_node), "seed {seed}");
    }
}
