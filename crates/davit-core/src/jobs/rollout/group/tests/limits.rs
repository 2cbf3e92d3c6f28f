//! A rollout keeps its limits, whoever else resizes the group.

use super::*;
use crate::kernel::Amount;

fn take_back_what_never_joined(rolling: &mut Rolling, step: i64) {
    rolling.take(if step % 3 == 2 { usize::MAX } else { 0 }, |instance| !instance.has_drifted);
}

#[test]
fn capacity_that_an_autoscaler_takes_back_costs_no_more_than_max_unavailable_and_the_rollout_says_so() {
    for (surge, unavailable) in [(1, 0), (2, 0), (0, 1), (1, 1), (2, 2)] {
        let mut rolling = Rolling { joins: false, ..Rolling::new(surge, unavailable) };
        rolling.world.edit_rollout(|rollout| rollout.spec.brake.canary = Some(Amount::Count(0)));
        rolling.run(120, take_back_what_never_joined);
        assert_eq!(rolling.terminated(), unavailable as usize, "{surge} {unavailable}");
        let Progress { phase, message, replicas, .. } = rolling.progress();
        assert!(
            (*phase, *replicas) == (RolloutPhase::Blocked, 5) && message.contains("taken back"),
            "{message}"
        );
        let raises = rolling.calls.iter().filter(|call| matches!(call, GroupCall::Resize(_))).count();
        assert!(raises <= 8, "it fights the autoscaler, with {raises} raises");
        rolling.joins = true;
        rolling.pass(200);
        rolling.assert_rolled(5);
    }
}

#[test]
fn a_group_that_its_owner_resizes_ends_at_the_new_size() {
    for size in [2, 8] {
        let mut rolling = Rolling::new(1, 0);
        rolling.surge();
        rolling.launch();
        match size {
            2 => rolling.take(4, |instance| instance.has_drifted),
            _ => rolling.group.desired += 3,
        }
        rolling.pass(30);
        rolling.assert_rolled(size);
    }
}

#[test]
fn an_autoscaler_that_keeps_changing_its_mind_ratchets_nothing_up() {
    let mut rolling = Rolling { joins: false, ..Rolling::new(1, 0) };
    rolling.pass(2);
    rolling.run(200, |rolling, step| match step % 2 {
        0 => rolling.group.desired += 1,
        _ => rolling.take(1, |instance| !instance.has_drifted),
    });
    assert_eq!((rolling.group.desired, rolling.progress().replicas, rolling.terminated()), (6, 5, 0));
}

#[test]
fn a_new_spec_accepts_a_size_that_was_lowered_in_place_of_a_replacement() {
    let mut rolling = Rolling { joins: false, ..Rolling::new(0, 1) };
    rolling.run(30, take_back_what_never_joined);
    assert_eq!((rolling.group.desired, rolling.progress().replicas), (4, 5));
    rolling.world.edit_rollout(|rollout| rollout.generation += 1);
    rolling.joins = true;
    rolling.pass(30);
    rolling.assert_rolled(4);
}

#[test]
fn no_node_goes_while_the_group_is_about_to_pick_a_victim_of_its_own() {
    let mut rolling = Rolling::new(1, 0);
    rolling.surge();
    rolling.launch();
    rolling.group.desired = 5;
    rolling.pass(10);
    assert_eq!((rolling.terminated(), rolling.world.view.records().count()), (0, 0));
}

#[test]
fn a_drain_is_undone_when_the_surge_that_made_room_for_it_is_taken_away() {
    let mut rolling = Rolling::new(1, 0);
    rolling.world.edit_rollout(|rollout| rollout.spec.brake.canary = Some(Amount::Count(0)));
    rolling.world.put_pdb(pdb("p0", 0));
    rolling.surge();
    rolling.pass(2);
    assert!(rolling.world.numbered(0).cordoned);
    rolling.joins = false;
    rolling.take(1, |instance| !instance.has_drifted);
    rolling.pass(2);
    assert!(!rolling.world.numbered(0).cordoned);
}

#[test]
fn an_instance_that_was_only_fenced_is_terminated_once_its_pods_have_gone() {
    let mut rolling = Rolling::new(1, 0);
    rolling.world.settings.disruption.heeds_policies = true;
    rolling.world.put_policy("p", json!({"causes": [{"cause": "Rollout", "action": "Cordon"}]}));
    rolling.pass(10);
    let Progress { phase, message, .. } = rolling.progress();
    assert!(*phase == RolloutPhase::Blocked && message.contains("pod app/p0"), "{message}");
    assert_eq!(rolling.terminated(), 0);
    rolling.world.delete::<Pod>("app", "p0");
    rolling.pass(1);
    assert_eq!(rolling.terminated(), 1);
}
