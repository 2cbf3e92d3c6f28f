//! How nodes take the budget in turn.

use super::*;

#[test]
fn with_no_budget_every_node_passes_from_memory_and_is_counted_against_davits_own_work() {
    let mut world = pool();
    for name in ["p0", "p1", "p2"] {
        assert_eq!(reason(&world.answer(&asking_for(name))), "Clear");
    }
    assert_eq!((world.store(), world.store()), (3, 0));
    world.ask(3, Cause::Rollout, None);
    assert!(world.told(3).contains("allows 1 down, and has n0"), "{}", world.told(3));
    let status = &world.evictions(0).status;
    assert_eq!((status.phase, status.exemption), (Some(Phase::Draining), Some(Exemption::Admitted)));
    world.pass(60);
    assert_eq!(world.fenced(), [3]);
    assert_eq!(world.evictions(0).status.phase, Some(Phase::Finished));
}

#[test]
fn a_caller_that_opens_its_node_again_takes_no_slot_and_gets_no_surge() {
    let mut world = surging(&[0]);
    world.put_policy("all", json!({"paused": true, "budgets": [{"nodes": 1}]}));
    world.change(0, |node| node.cordoned = true);
    assert_eq!(world.call("old0"), "Turn");
    assert_eq!(world.evictions(0).status.hold_ends_at, Some(at(8 * 60)));
    world.change(0, |node| node.cordoned = false);
    world.pass(3);
    world.put_policy("all", json!({"budgets": [{"nodes": 1}]}));
    world.settle();
    assert_eq!(
        (world.evictions(0).status.phase, world.replicas(), world.view.slots().len()),
        (Some(Phase::Noted), 1, 0)
    );
    assert_eq!((world.call("old0"), world.replicas()), ("Replacement", 2), "it may ask with the node open");
}

#[test]
fn a_turn_that_another_leader_has_ended_does_not_begin_again_on_its_old_slot() {
    let mut world = pool();
    world.put_policy("all", json!({"budgets": [{"nodes": 1}]}));
    world.close(0, "karpenter.sh/disrupted");
    assert_eq!(world.call("p0"), "Clear");
    // This view has yet to show that the node is open, and that the slot has been freed.
    let mut ended = world.evictions(0).clone();
    ended.status.phase = Some(Phase::Noted);
    ended.meta.version = world.next_version();
    world.view.observe(Observation::Record(Update::Changed(ended)));
    assert_eq!(reason(&world.answer(&asking_for("p0"))), "Turn");
    world.settle();
    assert_eq!(world.call("p0"), "Clear", "the ledger gives it a new slot");
}

#[test]
fn a_slot_is_not_freed_on_a_view_of_its_record_from_before_another_leader_began_its_turn() {
    let mut world = pool();
    world.put_policy("all", json!({"budgets": [{"nodes": 1}]}));
    world.change(0, |node| node.cordoned = true);
    assert_eq!(world.call("p0"), "Clear");
    let mut ledger = world.view.ledger().unwrap().clone();
    world.change(0, |node| node.cordoned = false);
    world.pass(3);
    world.settle();
    assert_eq!(world.view.slots(), []);
    ledger.slots[0].version = world.evictions(0).meta.version;
    world.put("davit", "davit-ledger", |meta| Ledger { meta, ..ledger });
    world.ask(1, Cause::Manual, None);
    assert_eq!(world.fenced(), NONE);
    world.pass(60);
    assert_eq!(world.fenced(), [1]);
}

#[test]
fn nodes_that_a_tool_closes_together_take_the_budget_in_turn() {
    let mut world = pool();
    world.put_policy("all", json!({"budgets": [{"nodes": 1}]}));
    world.close(0, "karpenter.sh/disrupted");
    world.close(1, "karpenter.sh/disrupted");
    assert_eq!(
        [world.call("p0"), world.call("p1"), world.call("p0"), world.call("p1")],
        ["Turn", "Turn", "Clear", "Turn"]
    );
    world.delete::<Pod>("app", "p0");
    world.delete::<crate::cluster::Node>("", "n0");
    world.settle();
    assert_eq!(world.call("p1"), "Clear");
}

#[test]
fn a_node_waits_for_the_pods_that_the_last_one_displaced() {
    let mut world = pool();
    world.put_pod(replica("web", 0));
    world.change(0, |node| node.cordoned = true);
    assert_eq!(world.call("web"), "Clear");
    world.delete::<Pod>("app", "web");
    world.put_pod(Pod { ready: false, ..replica("next", 2) });
    assert_eq!([world.call("p1"), world.call("p0")], ["Turn", "Clear"]);
    assert!(world.evictions(1).status.message.as_ref().unwrap().contains("Deployment app/web from n0"));
    world.put_pod(replica("next", 2));
    world.pass(2);
    assert_eq!(world.keep_calling("p1", 20), "Clear");
}

#[test]
fn another_apps_pending_pod_is_not_blamed_on_a_node_that_has_lost_none_unseen() {
    for (budgets, second) in [(json!([{"nodes": 1}]), 0), (json!([]), 100)] {
        let mut world = pool();
        world.put_policy("all", json!({"budgets": budgets}));
        world.advance_to(second);
        let mut stray = Pod { ready: false, node: None, ..replica("stray", 0) };
        stray.meta.created = world.now;
        world.put_pod(stray);
        world.change(0, |node| node.cordoned = true);
        assert_eq!(world.call("p0"), "Clear", "{budgets}");
        assert_eq!(world.view.ledger().map_or(0, |it| it.losses.workloads.len()), 0, "{budgets}");
    }
}

#[test]
fn two_drains_that_begin_together_do_not_each_take_a_pod_of_one_app() {
    let mut world = pool();
    for node in 0..2 {
        world.put_pod(replica(&format!("web{node}"), node));
        world.change(node, |node| node.cordoned = true);
    }
    let answers = ["web0", "web1"].map(|name| reason(&world.answer(&asking_for(name))));
    assert_eq!(answers, ["Clear", "WorkloadShort"]);
}
