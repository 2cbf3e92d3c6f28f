//! A rollout survives frozen replicas, a status from a backup and a kind that cannot be listed.

use super::*;

#[test]
fn a_call_that_a_frozen_replica_sends_after_the_rollout_has_ended_is_undone() {
    let kinds: [fn(&GroupCall) -> bool; 3] = [
        |call| matches!(call, GroupCall::Terminate { decrements: true, .. }),
        |call| matches!(call, GroupCall::Resize(_)),
        |call| *call == GroupCall::SetRebalancing { is_suspended: true },
    ];
    for kind in kinds {
        let mut rolling = Rolling { freezes: Some(kind), ..Rolling::new(1, 0) };
        rolling.pass(30);
        rolling.assert_rolled(5);
        rolling.world.edit_rollout(|rollout| {
            rollout.is_deleting = true;
            rollout.generation = 2;
        });
        rolling.pass(2);
        let late = rolling.frozen.take().unwrap();
        rolling.land(&late);
        rolling.pass(40);
        rolling.assert_rolled(5);
        assert!(rolling.world.rollout().finalizers.is_empty());
    }
}

#[test]
fn a_late_raise_that_undoes_the_owners_growth_is_undone() {
    let mut rolling =
        Rolling { freezes: Some(|call| matches!(call, GroupCall::Resize(_))), ..Rolling::new(1, 0) };
    while rolling.terminated() == 0 {
        rolling.pass(1);
    }
    rolling.group.desired += 4;
    rolling.pass(1);
    let late = rolling.frozen.take().unwrap();
    rolling.land(&late);
    rolling.pass(100);
    rolling.assert_rolled(9);
}

#[test]
fn no_surge_is_added_while_a_frozen_replica_may_yet_have_the_group_launch() {
    let is_replacing = |call: &GroupCall| matches!(call, GroupCall::Terminate { decrements: false, .. });
    let mut rolling = Rolling { freezes: Some(is_replacing), ..Rolling::new(0, 1) };
    rolling.pass(2);
    let late = rolling.frozen.take().unwrap();
    rolling.calls.clear();
    rolling.world.edit_rollout(|it| {
        it.spec =
            serde_json::from_value(json!({"groups": ["g"], "maxSurge": 2, "maxUnavailable": 1})).unwrap()
    });
    rolling.pass(12);
    assert_eq!(rolling.calls.first(), Some(&late));
}

#[test]
fn a_replica_looks_again_before_it_overwrites_what_another_has_seen() {
    let mut rolling = Rolling::new(1, 0);
    rolling.pass(30);
    let (other, writes) = (rolling.world.view.clone(), rolling.status_writes);
    rolling.group.desired += 1;
    rolling.pass(13);
    assert_eq!((rolling.progress().replicas, rolling.status_writes), (6, writes + 1));
    let (newer, node) =
        (rolling.world.rollout().clone(), rolling.world.numbered(rolling.launched - 1).clone());
    rolling.world.view = other;
    rolling.world.history = History::new(at(0));
    rolling.world.put_node(node);
    rolling.world.edit_rollout(|rollout| *rollout = newer);
    // Its clock is behind, so it takes its own snapshot for a current one.
    rolling.world.advance_to(150);
    rolling.settle();
    assert_eq!((rolling.progress().replicas, rolling.status_writes), (6, writes + 1));
}

#[test]
fn a_status_from_a_backup_wedges_nothing_and_shrinks_nothing() {
    let (mut rolling, far) = (Rolling::new(1, 0), at(1_000_000_000));
    let state = GroupState {
        name: "g".into(),
        progress: Progress { replicas: 5, ..Progress::default() },
        surge: 1,
        call: Some(GroupCallNote { from: 6, to: 7, at: far, ..GroupCallNote::default() }),
        taken_back: TakenBack { times: 1, at: Some(far), below_size: 0 },
        resized_at: Some(far),
        serial: i64::MAX,
        ..GroupState::default()
    };
    rolling.world.edit_rollout(|it| {
        it.status = RolloutStatus { observed_generation: 1, groups: vec![state], ..RolloutStatus::default() }
    });
    let mut orphan = record("orphan", Cause::Rollout, None);
    (orphan.spec.node_name, orphan.spec.node_uid) = (Some("n4".into()), Some("uid-n4".into()));
    orphan.spec.rollout = Some(RolloutOrigin {
        name: "r".into(),
        version: Some(u64::MAX.to_string()),
        ..RolloutOrigin::default()
    });
    rolling.world.put_record(orphan);
    rolling.pass(40);
    rolling.assert_rolled(5);
}

#[test]
fn a_rollout_that_cannot_be_listed_starts_nothing_and_says_so() {
    let mut rolling = Rolling::new(1, 0);
    rolling.pass(1);
    rolling.run(5, |it, _| it.world.view.observe(Observation::Rollout(Update::Failed("403".into()))));
    let Progress { phase, message, .. } = rolling.progress();
    assert!(*phase == RolloutPhase::Blocked && message.contains("NodeRollouts (403)"), "{message}");
    assert_eq!(rolling.world.view.records().count(), 0);
    rolling.world.heal();
    rolling.pass(30);
    rolling.assert_rolled(5);
}
