//! A machine is released only on evidence that it is empty.

use serde_json::json;

use crate::{
    cluster::{Marker, Node, Pod, Readiness, Toleration},
    disruption::{
        action::DisruptionAction,
        fence,
        record::{Hook, Phase, Record},
    },
    jobs::{Action, Observation},
    kernel::{Cause, HookCall, Outcome, Update},
    testing::*,
};

fn hooked() -> Record {
    let mut record = record("in", Cause::ScaleIn, None);
    (record.spec.hook, record.spec.provider_id) = (Some(Hook::default()), Some("aws:///zone-a/i-1".into()));
    record
}

fn replacing(pods: impl IntoIterator<Item = Pod>) -> World {
    let mut world = World::with(manual(), pods);
    world.put_policy("p", json!({"causes": [{"cause": "Manual", "then": "Replace"}]}));
    world
}

fn tolerating(name: &str, bound_at: i64) -> Pod {
    let all = Toleration { operator: "Exists".into(), ..Toleration::default() };
    with(Pod { bound_at: at(bound_at), ..pod(name) }, |it| it.tolerations = vec![all])
}

fn is_release(action: &Action) -> bool {
    matches!(
        action,
        Action::Disruption(DisruptionAction::ReplaceMachine { .. })
            | Action::Disruption(DisruptionAction::Hook { call: HookCall::Complete, .. })
    )
}

fn releases_at(world: &mut World, second: i64) -> bool {
    world.advance_to(second);
    world.settle().iter().any(is_release)
}

/// Settles with every release failing, so that the node is Drained and its machine still there.
fn drain(world: &mut World) {
    world.settle_with(|action| is_release(action).then(|| Outcome::Unknown("lost".into())));
    assert!(world.plan().actions.iter().any(is_release));
}

fn message<'a>(world: &'a World, name: &str) -> &'a str {
    world.record(name).status.message.as_deref().unwrap()
}

#[test]
fn a_hook_under_a_fence_only_policy_is_held_until_the_pods_have_gone_and_says_so() {
    let mut world = World::with(hooked(), [pod("a")]);
    world.put_policy("p", json!({"causes": [{"cause": "ScaleIn", "action": "Cordon"}]}));
    assert!(!releases_at(&mut world, 0) && !releases_at(&mut world, 5));
    assert_eq!(world.phase("in"), Phase::Drained);
    assert!(message(&world, "in").contains("waits for pod app/a"), "{}", message(&world, "in"));
    world.delete::<Pod>("app", "a");
    assert!(releases_at(&mut world, 6));
}

#[test]
fn a_fence_only_hook_is_not_completed_because_its_node_was_deleted() {
    let mut world = World::with(hooked(), [pod("a")]);
    world.put_policy("p", json!({"causes": [{"cause": "ScaleIn", "action": "Cordon"}]}));
    assert!(!releases_at(&mut world, 0));
    world.delete::<Node>("", "n");
    assert!(!releases_at(&mut world, 5));
}

#[test]
fn a_pod_that_tolerates_the_fence_holds_a_replacement_but_not_a_machine_that_is_going_anyway() {
    let mut world = replacing([]);
    drain(&mut world);
    world.put_pod(tolerating("late", 1));
    assert!(!releases_at(&mut world, 5));
    assert!(message(&world, "manual").contains("app/late, which tolerates the fence"));
    world.put_pod(with(tolerating("late", 1), |it| it.marker = Some(Marker::Skip)));
    assert!(releases_at(&mut world, 6));

    let mut world = World::with(hooked(), []);
    drain(&mut world);
    world.put_pod(tolerating("late", 1));
    assert!(releases_at(&mut world, 5));
}

#[test]
fn a_pod_that_tolerates_the_fence_does_not_hold_a_machine_that_is_down() {
    let mut world = replacing([]);
    drain(&mut world);
    world.put_pod(tolerating("late", 1));
    world.edit_node(|node| (node.readiness, node.readiness_since) = (Readiness::Unreachable, Some(at(2))));
    assert_eq!([5, 62].map(|second| releases_at(&mut world, second)), [false, true]);
}

#[test]
fn no_machine_is_released_while_pods_cannot_be_listed() {
    for mut world in [replacing([]), World::with(hooked(), [])] {
        drain(&mut world);
        world.view.observe(Observation::Pod(Update::Failed("500".into())));
        assert!(!world.plan().actions.iter().any(is_release));
        world.heal();
        assert!(releases_at(&mut world, 5));
    }
}

#[test]
fn a_replacement_never_crosses_the_lifting_of_its_fence() {
    let mut world = replacing([]);
    drain(&mut world);
    let lift = fence::lift(world.node()).unwrap();
    assert_eq!(world.plan().actions.into_iter().find(is_release).unwrap().locks(), lift.locks());
    world.finish(&lift.into(), Outcome::Unknown("no answer".into()));
    assert_eq!([44, 45].map(|second| releases_at(&mut world, second)), [false, true]);
}
