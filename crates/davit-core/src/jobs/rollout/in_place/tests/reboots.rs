//! Each node is rebooted once, whatever is lost, cancelled or restarted on the way.

use super::*;

#[test]
fn each_node_is_rebooted_once_with_a_canary_first_and_no_trace_is_left() {
    let mut fleet = Fleet::asked(8, json!({"maxUnavailable": 3}));
    fleet.pass(4);
    assert_eq!((&fleet.reboots[..], fleet.most_fenced), (&[0][..], 1), "{}", fleet.message());
    fleet.pass(30);
    assert_eq!((&fleet.reboots[..], fleet.most_fenced), (&[0, 1, 2, 3, 4, 5, 6, 7][..], 3));
    fleet.assert_no_trace();
    assert!(fleet.world.view.records().iter().all(|record| record.status.phase == Some(Phase::Finished)));

    fleet.world.edit_rollout(|it| it.spec.after = Some(at(100)));
    fleet.pass(40);
    assert_eq!(fleet.reboots.len(), 16);
}

#[test]
fn a_new_leader_at_every_step_reboots_no_node_twice() {
    let mut fleet = Fleet::asked(4, json!({"maxUnavailable": 2}));
    for _ in 0..40 {
        fleet.world.history = History::new(fleet.world.now);
        fleet.pass(1);
    }
    assert_eq!(fleet.reboots, [0, 1, 2, 3]);
    fleet.assert_no_trace();
}

#[test]
fn a_node_that_is_deleted_frees_its_place() {
    let mut fleet = Fleet::asked(2, json!({}));
    fleet.comes_back = false;
    fleet.pass(5);
    fleet.comes_back = true;
    fleet.world.delete::<Node>("", "n0");
    fleet.pass(20);
    assert_eq!(fleet.reboots, [0, 1]);
    fleet.assert_no_trace();
}

#[test]
fn a_reboot_that_ends_after_its_drain_was_deleted_and_its_fence_lifted_still_counts() {
    let mut fleet = Fleet { comes_back: false, ..Fleet::asked(1, json!({"nodeTimeout": "30s"})) };
    while fleet.reboots.is_empty() {
        fleet.pass(1);
    }
    let name = fleet.world.rollout().status.in_place.as_ref().unwrap().nodes[0].disruption.clone();
    let mut record = fleet.world.view.records().named(&name).unwrap().clone();
    record.spec.cancelled = true;
    fleet.world.put_record(record);
    fleet.pass(10);
    assert_eq!(fleet.fenced(), NONE);
    fleet.world.delete::<Record>("", &name);
    fleet.pass(1);
    fleet.boot(0);
    fleet.pass(10);
    assert_eq!(fleet.reboots, [0]);
    fleet.assert_no_trace();
}

#[test]
fn a_restart_in_a_reboot_does_not_take_an_app_that_was_never_ready_for_a_loss() {
    let mut fleet = Fleet { comes_back: false, ..Fleet::asked(2, json!({"canary": 0})) };
    while fleet.reboots.is_empty() {
        fleet.pass(1);
    }
    let broken = Pod { ready: false, ..replica("broken", 1) };
    fleet.world.put_pod(Pod { meta: Meta { created: fleet.world.now, ..broken.meta.clone() }, ..broken });
    fleet.pass(1);
    fleet.world.pass(1);
    fleet.world.history = History::new(fleet.world.now);
    fleet.pass(1);
    fleet.boot(0);
    fleet.pass(6);
    assert_eq!(fleet.reboots, [0, 1], "{}", fleet.message());
}

#[test]
fn a_drain_that_is_cancelled_in_mid_reboot_leads_to_no_second_one() {
    let mut fleet = Fleet::asked(1, json!({}));
    fleet.comes_back = false;
    fleet.pass(3);
    let record = fleet.world.view.records().iter().next().unwrap().meta.key.name.clone();
    fleet.world.edit_record(&record, |spec| spec.cancelled = true);
    fleet.pass(3);
    assert_eq!(fleet.fenced(), [0]);
    fleet.boot(0);
    fleet.pass(15);
    assert_eq!(fleet.reboots, [0]);
    fleet.assert_no_trace();
}
