//! How fast drains go where no budget, or a generous one, would hold them back.

use serde_json::json;

use crate::{cluster::Readiness, kernel::Cause, testing::*};

#[test]
fn with_no_policy_manual_drains_go_one_after_another_and_all_finish() {
    let mut world = World::pool(8);
    (0..4).for_each(|number| world.put_pod(replica(&format!("old{number}"), number)));
    (0..4).for_each(|number| world.ask(number, Cause::Manual, None));
    for done in 1..=4 {
        assert_eq!(world.fenced(), (0..done).collect::<Vec<_>>());
        world.put_pod(replica(&format!("new{done}"), 3 + done));
    }
    assert_eq!(world.halts(), NOTHING);
    assert_eq!((world.view.slots(), world.losses().workloads.len()), (&[][..], 0));
}

#[test]
fn a_node_that_is_down_for_good_holds_up_no_manual_drain_under_no_budget() {
    let mut world = World::pool(3);
    world.change(1, |node| node.cordoned = true);
    world.change(2, |node| node.readiness = Readiness::Unreachable);
    world.ask(0, Cause::Manual, None);
    assert_eq!(world.fenced(), [0]);
}

#[test]
fn drains_that_fit_the_budget_do_not_take_an_app_down_together() {
    for (policy, has_pdb, started) in [(None, false, 1), (Some(4), false, 3), (Some(4), true, 4)] {
        let mut world = World::pool(40);
        if let Some(nodes) = policy {
            world.put_policy("all", json!({"budgets": [{"nodes": nodes}]}));
        }
        if has_pdb {
            world.put_pdb(pdb("web", 1));
        }
        (0..4).for_each(|number| world.put_pod(replica(&format!("p{number}"), number)));
        (0..4).for_each(|number| world.ask(number, Cause::Manual, None));
        assert_eq!(world.fenced().len(), started);
    }
}

#[test]
fn davits_own_cordon_does_not_put_a_recovered_node_ahead_of_one_that_was_cordoned_by_hand() {
    let mut world = World::pool(3);
    world.put_policy("all", json!({"budgets": [{"nodes": 1}]}));
    (0..2).for_each(|number| world.put_pod(replica(&format!("p{number}"), number)));
    world.put_pdb(pdb("web", 0));
    world.change(0, |node| (node.readiness, node.readiness_since) = (Readiness::NotReady, Some(at(0))));
    world.change(1, |node| node.cordoned = true);
    (0..2).for_each(|number| world.ask(number, Cause::Manual, None));
    world.advance_to(61);
    assert_eq!(world.fenced(), [0]);
    world.change(0, |node| node.readiness = Readiness::Ready);
    assert_eq!(world.fenced(), [1]);
}
