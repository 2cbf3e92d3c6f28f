//! Which nodes are due, and when they may start.

use super::*;

#[test]
fn a_node_that_joins_later_is_not_due() {
    let mut fleet = Fleet::asked(2, json!({}));
    fleet.pass(1);
    let late = Node { meta: Meta { created: at(6), ..meta("", "n9") }, ..fleet.world.numbered(1).clone() };
    fleet.world.put_node(late);
    fleet.pass(30);
    assert_eq!(fleet.reboots, [0, 1]);
}

#[test]
fn control_plane_nodes_go_last_and_one_at_a_time() {
    let mut fleet = Fleet::asked(4, json!({"maxUnavailable": 4, "canary": 0}));
    for number in 0..3 {
        fleet
            .world
            .change(number, |node| node.labels = [(Node::CONTROL_PLANE_LABELS[0], "")].into_iter().collect());
    }
    fleet.pass(20);
    assert_eq!((fleet.reboots.len(), fleet.most_fenced), (4, 2));
}

#[test]
fn a_sentinel_asks_once_for_each_time_that_it_appears_and_not_for_ever() {
    let mut fleet = Fleet::new(2, json!({}));
    fleet.see_sentinel(1, true);
    fleet.pass(30);
    assert_eq!(fleet.reboots, [1]);
    assert!(
        fleet.message().contains("The sentinel of node n1 has outlasted a reboot"),
        "{}",
        fleet.message()
    );
    for _ in 0..5 {
        fleet.see_sentinel(1, true);
        fleet.pass(15);
    }
    assert_eq!(fleet.reboots, [1, 1, 1]);
    assert!(fleet.message().contains("keeps coming back"), "{}", fleet.message());
    fleet.see_sentinel(1, false);
    fleet.world.pass(12 * 3600);
    fleet.pass(2);
    fleet.assert_no_trace();
}

#[test]
fn a_node_with_no_agent_or_a_blocking_pod_is_not_drained_and_is_named() {
    let mut fleet =
        Fleet::asked(3, json!({"inPlace": {"method": "Reboot", "blockingPodSelector": ["app=backup"]}}));
    fleet.world.change(0, |node| node.maintenance.agent = AgentReport::default());
    fleet.world.put_pod(Pod { node: Some("n1".into()), ..pod("backup") });
    fleet.pass(20);
    assert_eq!((&fleet.reboots[..], fleet.phase()), (&[2][..], RolloutPhase::Blocked));
    assert!(fleet.message().starts_with("Node n0 is due, but has no agent"), "{}", fleet.message());
}

#[test]
fn a_node_whose_drain_is_stuck_gives_way() {
    let mut fleet = Fleet::asked(2, json!({}));
    fleet.world.put_pod(Pod { node: Some("n0".into()), ..pod("held") });
    fleet.world.put_pdb(pdb("held", 0));
    fleet.world.put_pod(Pod { node: Some("n1".into()), ..with(pod("free"), |_| ()) });
    for _ in 0..40 {
        fleet.world.pass(5);
        // The refused eviction would be planned for ever.
        for _ in 0..30 {
            let mut actions = fleet.world.plan().actions;
            actions.extend(fleet.world.other_actions());
            actions.iter().take(3).for_each(|action| fleet.perform(action));
        }
        if fleet.fenced() == [1] {
            return assert_eq!(fleet.most_fenced, 1);
        }
    }
    panic!("n1 never got its turn: {}", fleet.message());
}

#[test]
fn nothing_starts_outside_the_window_or_in_the_pause_between_nodes() {
    // The tests begin on a Friday, at 08:00.
    let mut fleet = Fleet::asked(
        2,
        json!({"nodeInterval": "5m", "inPlace": {"method": "Reboot", "rebootDays": ["fr"], "startTime": "8:10am"}}),
    );
    fleet.pass(100);
    assert_eq!((fleet.phase(), fleet.most_fenced), (RolloutPhase::Paused, 0), "{}", fleet.message());
    fleet.pass(70);
    assert_eq!(fleet.reboots, [0]);
    assert!(fleet.message().starts_with("Pausing between nodes until"), "{}", fleet.message());
    fleet.pass(20);
    assert_eq!(fleet.reboots, [0, 1]);
}

#[test]
fn a_limit_of_zero_is_refused() {
    for zero in [json!(0), json!("0%")] {
        let mut fleet = Fleet::asked(2, json!({"maxUnavailable": zero}));
        fleet.pass(5);
        assert_eq!((fleet.phase(), fleet.most_fenced), (RolloutPhase::Refused, 0));
    }
}

#[test]
fn deleting_the_rollout_withdraws_an_order_that_no_agent_has_taken() {
    let mut fleet = Fleet::asked(2, json!({}));
    fleet.obeys = false;
    fleet.pass(3);
    assert!(fleet.world.numbered(0).maintenance.order.is_some());
    fleet.world.edit_rollout(|it| it.is_deleting = true);
    fleet.pass(2);
    assert_eq!(fleet.world.rollout().finalizers, NOTHING);
    fleet.assert_no_trace();
}

#[test]
fn a_selector_that_matches_nothing_is_remarked_on() {
    let mut fleet = Fleet::new(1, json!({}));
    fleet.pass(1);
    assert!(!has_remark(&fleet.world.rollout().status.progress));
    fleet.world.delete::<Node>("", "n0");
    fleet.pass(1);
    assert!(
        has_remark(&fleet.world.rollout().status.progress) && fleet.message().contains("matches no node")
    );
}
