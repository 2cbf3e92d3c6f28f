//! How repair starts again after it has halted.

use serde_json::{Value, json};

use super::*;

/// Five of ten nodes fall silent at second 0. Two are back at second 100, which ends the halt.
fn after_a_storm(mut repair: Value, after: &str) -> World {
    let mut world = repairing(10, "KeepFenced");
    repair["maxUnhealthy"] = json!(3);
    repair["rules"] = json!([{"condition": "Ready", "status": "Unknown", "after": after}]);
    world.put_policy("all", json!({"repair": repair}));
    for number in 0..5 {
        world.report(number, "Ready", ConditionStatus::Unknown);
    }
    assert_eq!(fenced_at(&mut world, 100), NONE);
    for number in 3..5 {
        world.report(number, "Ready", ConditionStatus::True);
    }
    world.settle();
    world
}

/// A new leader takes over each time, so only what is stored can keep the pace.
fn fenced_at(world: &mut World, second: i64) -> Vec<usize> {
    world.advance_to(second);
    world.history = History::new(world.now);
    world.fenced()
}

fn reason(world: &World) -> &str {
    &world.policy("all").conditions.as_ref().unwrap()[1].reason
}

#[test]
fn repair_cools_down_and_then_starts_one_node_a_minute_until_none_waits() {
    let mut world = after_a_storm(json!({}), "1m");
    assert_eq!((fenced_at(&mut world, 399), reason(&world)), (vec![], "CoolingDown"));
    assert_eq!((fenced_at(&mut world, 400), reason(&world)), (vec![0], "Resuming"));
    assert_eq!(fenced_at(&mut world, 459), [0]);
    assert_eq!(fenced_at(&mut world, 460), [0, 1]);
    assert_eq!(fenced_at(&mut world, 520), [0, 1, 2]);
    fenced_at(&mut world, 580);
    assert_eq!((reason(&world), &world.policy("all").storm), ("WithinLimit", &None));
}

#[test]
fn turns_are_not_saved_up_while_no_leader_lives_or_no_node_is_due() {
    let mut world = after_a_storm(json!({}), "1m");
    assert_eq!(fenced_at(&mut world, 5000), [0]);

    let mut world = after_a_storm(json!({}), "30m");
    for second in [400, 460, 520, 580] {
        assert_eq!(fenced_at(&mut world, second), NONE);
    }
    assert_eq!(fenced_at(&mut world, 1800), [0]);
}

#[test]
fn a_node_that_is_back_during_the_cool_down_is_never_touched() {
    let mut world = after_a_storm(json!({}), "1m");
    world.advance_to(300);
    world.report(0, "Ready", ConditionStatus::True);
    assert_eq!((fenced_at(&mut world, 400), world.view.records().iter().count()), (vec![1], 1));
}

#[test]
fn a_second_storm_starts_the_cool_down_again() {
    let mut world = after_a_storm(json!({}), "1m");
    world.report(3, "Ready", ConditionStatus::Unknown);
    assert_eq!((fenced_at(&mut world, 300), reason(&world)), (vec![], "TooManyUnhealthy"));
    world.report(3, "Ready", ConditionStatus::True);
    world.settle();
    assert_eq!(fenced_at(&mut world, 599), NONE);
    assert_eq!(fenced_at(&mut world, 600), [0]);
}

#[test]
fn the_cool_down_and_the_pace_can_each_be_turned_off() {
    let mut world = after_a_storm(json!({"stormCooldown": "0s", "stormInterval": "0s"}), "1m");
    assert_eq!(world.fenced(), [0, 1, 2]);
    let mut world = after_a_storm(json!({"stormCooldown": "0s"}), "1m");
    assert_eq!(world.fenced(), [0]);
    let mut world = after_a_storm(json!({"stormInterval": "0s"}), "1m");
    assert_eq!(fenced_at(&mut world, 399), NONE);
    assert_eq!(fenced_at(&mut world, 400), [0, 1, 2]);
}
