//! Which pods are due, and what becomes of a resize in place.

use super::*;

#[test]
fn each_mode_does_its_own_thing_to_a_pod_that_is_due() {
    use UpdateMode::*;
    let steps = [Off, Initial, Recreate, Auto, InPlace, InPlaceOrRecreate]
        .map(|mode| sized(mode, [member("a", 100)]).resizes().concat());
    assert_eq!(steps, ["", "", "evict a", "evict a", "resize a", "resize a"]);
}

#[test]
fn a_pod_within_its_bounds_is_due_only_with_age_or_a_quick_oom_and_those_that_lack_go_first() {
    let mut killed = member("killed", 490);
    extra(&mut killed).killed = Some((at(-100), at(-50)));
    let mut unseen = member("unseen", 1);
    sizing(&mut unseen).containers[0].is_unobserved = true;
    let pods =
        [member("big", 5000), member("close", 480), killed, member("off", 420), member("small", 300), unseen];
    let mut world = sized(UpdateMode::InPlace, pods);
    assert_eq!(world.resizes(), ["resize small", "resize killed", "resize big"]);
    world.advance_to(12 * 3600);
    assert_eq!(world.resizes(), ["resize small", "resize off", "resize big"]);
}

#[test]
fn no_failed_call_evicts_unless_validation_keeps_saying_that_it_cannot_be_done() {
    let denied = |error: &str| Outcome::Refused(Refusal::Denied, error.into());
    let invalid = denied("Pod \"a\" is invalid: spec: Forbidden: memory limits cannot be decreased");
    for (outcome, times, expected) in [
        (Outcome::Unknown("500".into()), 99, "resize a"),
        (refused(Refusal::Forbidden), 99, "resize a"),
        (refused(Refusal::Throttled), 99, "resize a"),
        (Outcome::Applied, 99, "resize a"),
        (denied("pods \"a\" is forbidden: exceeded quota"), 99, ""),
        (invalid.clone(), 2, "resize a"),
        (invalid, 3, "evict a"),
        (denied("NodeCapacity: too big"), 3, "evict a"),
    ] {
        let mut world = sized(UpdateMode::InPlaceOrRecreate, [member("a", 100)]);
        world.resizes();
        world.fail_resize(outcome.clone(), times);
        assert_eq!(world.resizes().concat(), expected, "{outcome:?}");
    }
}

#[test]
fn a_deferred_resize_has_its_own_time_and_is_withdrawn_before_any_eviction() {
    let mut inherited = asking(ResizeStage::Deferred);
    sizing(&mut inherited).note =
        Some(Box::new(ResizeNote { generation: 1, wanted: cpu(500), since: at(-9999), failure: None }));
    let mut world = sized(UpdateMode::InPlaceOrRecreate, [inherited]);
    assert_eq!(world.resizes(), NOTHING);
    world.advance_to(300);
    assert_eq!(world.resizes(), NOTHING);
    world.advance_to(301);
    assert_eq!(world.resizes(), ["withdraw the resize of a"]);
    world.confirm_withdrawal();
    world.edit_member("a", |pod| sizing(pod).open = asking(ResizeStage::Unseen).sizing.open.clone());
    assert_eq!(world.resizes(), NOTHING);
    world.edit_member("a", |pod| sizing(pod).open = None);
    assert_eq!(world.resizes(), ["evict a"]);
    world.edit_node(|node| node.allocatable = cpu(499));
    assert_eq!(world.resizes(), NOTHING);
    world.edit_vpa(|vpa| vpa.recommendations[0].target = cpu(450));
    assert_eq!(world.resizes(), ["resize a"]);
}

#[test]
fn a_resize_that_works_after_it_was_given_up_on_is_kept_and_forgotten() {
    let mut world = sized(UpdateMode::InPlaceOrRecreate, [asking(ResizeStage::Infeasible)]);
    assert_eq!(world.resizes(), ["withdraw the resize of a"]);
    world.edit_member("a", |pod| {
        sizing(pod).open = None;
        sizing(pod).containers[0].extra = None;
    });
    world.edit_vpa(|vpa| {
        vpa.recommendations[0] =
            Recommendation { target: cpu(900), lower_bound: cpu(800), ..vpa.recommendations[0].clone() }
    });
    assert_eq!(world.resizes(), ["resize a"]);
}

#[test]
fn a_pending_resize_that_is_no_longer_wanted_is_withdrawn_and_an_error_is_outlasted() {
    let mut world = sized(UpdateMode::InPlaceOrRecreate, [asking(ResizeStage::Deferred)]);
    assert_eq!(world.resizes(), NOTHING);
    world.edit_vpa(|vpa| vpa.mode = UpdateMode::Off);
    assert_eq!(world.resizes(), ["withdraw the resize of a"]);

    let mut world = sized(UpdateMode::InPlaceOrRecreate, [asking(ResizeStage::InProgress)]);
    for second in [0, 10, 3610] {
        world.advance_to(second);
        assert_eq!(world.resizes(), NOTHING);
    }
    world.advance_to(3611);
    assert_eq!(world.resizes(), ["withdraw the resize of a"]);
    world.confirm_withdrawal();
    assert_eq!(world.resizes(), NOTHING);
}

#[test]
fn a_limit_that_the_runtime_rounded_does_not_change_a_guaranteed_pods_class() {
    let mut pod = member("a", 0);
    let pinned = Amounts { memory: Quantity::from_millis(1 << 40), ..cpu(101) };
    sizing(&mut pod).containers[0].spec = Size { requests: pinned, limits: pinned };
    extra(&mut pod).actual = Some(Size { requests: pinned, limits: Amounts { cpu: cpu(110).cpu, ..pinned } });
    let mut world = sized(UpdateMode::InPlaceOrRecreate, [pod]);
    assert_eq!(world.resizes(), ["resize a"]);
    let Action::Resize(ResizeAction::Resize { spec, .. }) = &world.plan().actions[0] else { panic!() };
    assert_eq!(
        spec["containers"][0]["resources"].to_string(),
        r#"{"limits":{"cpu":"500m"},"requests":{"cpu":"500m"}}"#
    );
}
