//! What halts a rollout in place, and what lets it go on.

use super::*;

#[test]
fn a_node_that_does_not_return_is_named_halts_the_rollout_and_keeps_its_slot() {
    let mut fleet = Fleet::asked(3, json!({"nodeTimeout": "1m"}));
    fleet.comes_back = false;
    fleet.pass(5);
    assert_eq!(fleet.message(), "Node n0: Waiting for it to come back.");
    let conditions = &fleet.world.numbered(0).lifecycle_conditions;
    assert!(conditions.iter().any(|it| it.kind == ConditionType::MaintenanceInProgress && it.holds));
    fleet.pass(15);
    let failed = &fleet.world.rollout().status.halt().unwrap().nodes[0];
    assert_eq!(
        (fleet.phase(), &*failed.node, failed.reason),
        (RolloutPhase::Halted, "n0", NodeFault::NotBack)
    );
    assert_eq!((fleet.fenced(), fleet.world.view.slots().len()), (vec![0], 1));

    fleet.comes_back = true;
    fleet.resume();
    fleet.pass(20);
    assert_eq!(
        (&fleet.reboots[..], fleet.fenced(), fleet.phase()),
        (&[0, 1, 2][..], vec![0], RolloutPhase::Blocked)
    );
    fleet.boot(0);
    fleet.pass(10);
    assert_eq!(fleet.reboots.len(), 3);
    fleet.assert_no_trace();
}

/// One node, whose agent crashed after it had claimed the order.
fn with_lost_order() -> Fleet {
    let mut fleet = Fleet::asked(1, json!({"nodeTimeout": "1m"}));
    fleet.obeys = false;
    fleet.pass(3);
    fleet
        .world
        .change(0, |node| node.maintenance.order.as_mut().unwrap().claimed_by = Some("crashed".into()));
    fleet.obeys = true;
    fleet
}

#[test]
fn a_lost_order_is_given_again_only_on_a_persons_word() {
    let mut fleet = with_lost_order();
    fleet.pass(40);
    assert!(
        fleet.reboots.is_empty() && fleet.message().starts_with("Node n0 has not rebooted"),
        "{}",
        fleet.message()
    );
    fleet.resume();
    fleet.pass(15);
    assert_eq!(fleet.reboots, [0]);
    fleet.assert_no_trace();
}

#[test]
fn a_lost_order_that_is_given_again_for_a_new_revision_answers_that_revision() {
    let mut fleet = with_lost_order();
    fleet.pass(20);
    assert_eq!(fleet.phase(), RolloutPhase::Halted);
    fleet.world.edit_rollout(|it| it.spec.after = Some(at(100)));
    let is_order = |action: &Action| matches!(action.as_shared(), Some(DisruptionAction::Maintain { .. }));
    assert!(!fleet.world.plan().actions.iter().any(is_order), "the halt is still stored");
    fleet.pass(30);
    assert_eq!(fleet.reboots, [0]);
    fleet.assert_no_trace();
}

#[test]
fn a_node_stays_fenced_until_it_has_the_required_conditions() {
    let mut fleet = Fleet::asked(2, json!({"requiredConditions": [" gpuready = true"], "nodeTimeout": "2m"}));
    fleet.pass(10);
    assert_eq!((fleet.fenced(), fleet.phase()), (vec![0], RolloutPhase::Rolling));
    let condition = NodeCondition { kind: "GPUReady".into(), status: ConditionStatus::True, since: None };
    fleet.world.change(0, |node| node.conditions.push(condition));
    fleet.pass(40);
    let failed = &fleet.world.rollout().status.halt().unwrap().nodes[0];
    assert_eq!((fleet.fenced(), &*failed.node, failed.reason), (vec![1], "n1", NodeFault::ConditionMissing));
}

#[test]
fn pods_that_fail_on_the_canary_halt_the_rollout_and_the_node_that_exposed_it_is_given_back() {
    let mut fleet = Fleet::asked(4, json!({"maxUnavailable": 3}));
    fleet.world.put_pod(replica("web-1", 1));
    fleet.world.put_pod(replica("web-3", 3));
    while fleet.world.view.pods_on(&"n1".into()).next().is_some() {
        fleet.pass(1);
    }
    let bound_at = fleet.world.now;
    fleet.world.put_pod(Pod { ready: false, is_crashing: true, bound_at, ..replica("web-0", 0) });
    fleet.pass(14);
    let halt = fleet.world.rollout().status.halt().unwrap().clone();
    assert_eq!((&*halt.pods[0].pod, &*halt.pods[0].node, halt.pods[0].since), ("app/web-0", "n0", bound_at));
    assert!(halt.pods[0].crashing && halt.message.contains("has been crashing"), "{halt:?}");
    assert_eq!((&fleet.reboots[..], fleet.fenced()), (&[0][..], vec![]));
    assert_eq!(fleet.numbers(|node| !node.taints.is_empty()), [0]);
    assert_eq!(fleet.world.numbered(0).taints[0].effect, "NoSchedule");

    // The halt outlasts its evidence, and its leader.
    fleet.world.put_pod(replica("web-0", 2));
    fleet.world.history = History::new(fleet.world.now);
    fleet.pass(30);
    assert_eq!(
        (fleet.phase(), fleet.world.rollout().status.halt(), fleet.reboots.len()),
        (RolloutPhase::Halted, Some(&halt), 1)
    );

    // A new revision takes the suspect first.
    fleet.world.edit_rollout(|it| it.spec.after = Some(at(200)));
    fleet.pass(3);
    assert_eq!((fleet.phase(), &fleet.reboots[..2]), (RolloutPhase::Rolling, &[0, 0][..]));
    assert!(!fleet.world.numbered(0).is_suspect());
}

#[test]
fn a_rollout_is_blocked_while_voluntary_work_is_halted() {
    let mut fleet = Fleet::asked(2, json!({"canary": 0}));
    fleet.world.put_pod(replica("lost", 0));
    fleet.pass(10);
    assert_eq!(fleet.phase(), RolloutPhase::Rolling);
    fleet.pass(70);
    assert!(fleet.phase() == RolloutPhase::Blocked && fleet.message().contains("davit resume"));
}
