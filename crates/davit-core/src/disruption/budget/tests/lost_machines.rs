//! A machine that has gone counts against its budgets until another has taken its place.

use jiff::SignedDuration;
use serde_json::json;

use super::after_reclaiming;
use crate::{
    cluster::{Machine, Node, Pod, Readiness, Taint},
    disruption::{
        action::DisruptionAction,
        budget::{ledger::Ledger, losses::PoolSnapshot},
        record::{NoticeOrigin, RolloutOrigin},
    },
    jobs::{Action, Observation, rollout::MachineDeployment},
    kernel::{Cause, Meta, Subject, Update},
    testing::*,
};

#[test]
fn a_machine_that_has_gone_fills_the_budget_until_one_of_its_own_has_joined() {
    let mut world = after_reclaiming(&[0, 1]);
    assert!(world.told(5).contains("n0 (Gone), n1 (Gone)"));
    assert_eq!(world.policy("all").down, Some(2));
    world.join(6);
    assert_eq!(world.fenced(), NONE);
    world.advance_to(1000);
    assert_eq!(world.halts(), ["Nothing has replaced the machine of n1."]);
    world.restart();
    assert_eq!(world.fenced(), NONE);
    world.join(7);
    assert_eq!((world.fenced(), world.halts()), (vec![5], vec![]));
}

#[test]
fn a_new_node_that_one_leader_has_yet_to_see_stands_in_only_once() {
    let mut world = after_reclaiming(&[0, 1]);
    world.join(6);
    assert_eq!(world.fenced(), NONE);
    let nodes: Vec<_> =
        world.view.nodes().iter().filter(|node| &*node.meta.key.name != "n6").cloned().collect();
    let version = world.next_version();
    world.view.observe(Observation::Node(Update::Listed { items: nodes, version }));
    world.pass(2);
    world.settle();
    world.join(6);
    assert_eq!(world.fenced(), NONE);
}

#[test]
fn a_node_that_joins_in_the_second_of_the_fence_stands_in_only_if_it_came_after_it() {
    for (joins_at, stands_in) in [(100, false), (900, true)] {
        let mut world = World::pool(6);
        world.put_policy("all", json!({"budgets": [{"nodes": 1}]}));
        let mut moments = [500, joins_at];
        moments.sort();
        for millis in moments {
            world.now = at(0) + SignedDuration::from_millis(millis);
            world.view.set_time(world.now, false);
            if millis == 500 {
                world.ask(0, Cause::SpotInterruption, Some(120));
            } else {
                world.now = at(0);
                world.join(6);
                world.now = at(0) + SignedDuration::from_millis(millis);
            }
            world.settle();
        }
        world.advance_to(2);
        world.settle();
        world.delete::<Node>("", "n0");
        world.ask(5, Cause::Manual, None);
        assert_eq!(world.fenced().contains(&5), stands_in, "{joins_at}");
    }
}

#[test]
fn a_machine_is_not_owed_once_its_group_has_all_that_it_wants() {
    let group = |desired| PoolSnapshot::Group {
        name: "g".into(),
        desired,
        in_service: (1..6).map(|it| format!("i-{it}").into()).collect(),
    };
    for (pool, goes) in [(group(6), false), (group(5), true), (PoolSnapshot::NoGroup, true)] {
        let mut world = after_reclaiming(&[0]);
        assert!(
            world
                .plan_for(&Subject::Queue)
                .actions
                .iter()
                .any(|it| matches!(it, Action::Disruption(DisruptionAction::ReadPool { .. })))
        );
        world.group_says("i-0", pool);
        assert_eq!(world.fenced() == [5], goes);
    }
}

#[test]
fn a_reclaimed_machine_is_owed_though_another_tool_was_rolling_it() {
    let mut world = World::pool(3);
    world.put_policy("all", json!({"budgets": [{"nodes": 1}]}));
    world.ask(0, Cause::Rollout, None);
    assert_eq!(world.fenced(), [0]);
    let mut notice = spot();
    (notice.spec.node_name, notice.spec.node_uid) = (Some("n0".into()), Some("uid-n0".into()));
    world.put_record(notice);
    world.settle();
    world.delete::<Node>("", "n0");
    world.ask(1, Cause::Manual, None);
    assert_eq!(world.fenced(), NONE);
}

#[test]
fn a_pool_that_its_owner_made_smaller_is_owed_nothing() {
    for (cause, taint) in [
        (Cause::ScaleIn, None),
        (Cause::Manual, None),
        (Cause::InstanceStopped, Some("ToBeDeletedByClusterAutoscaler")),
    ] {
        let mut world = World::pool(3);
        world.put_policy("all", json!({"budgets": [{"nodes": 1}]}));
        world.change(0, |node| node.taints.extend(taint.map(|key| Taint::no_schedule(key, ""))));
        world.ask(0, cause, None);
        world.settle();
        world.delete::<Node>("", "n0");
        world.ask(1, Cause::Manual, None);
        assert_eq!(world.fenced(), [1], "{cause}");
    }
}

#[test]
fn replace_takes_no_second_machine_before_the_first_has_a_successor() {
    for budgets in [json!([{"nodes": 1}]), json!([])] {
        let mut world = World::pool(4);
        world.put_policy(
            "all",
            json!({"budgets": budgets, "causes": [{"cause": "Manual", "then": "Replace"}]}),
        );
        (0..3).for_each(|number| world.ask(number, Cause::Manual, None));
        assert_eq!(world.fenced(), [0]);
        world.delete::<Node>("", "n0");
        assert_eq!(world.fenced(), NONE);
        world.advance_to(100_000);
        assert_eq!(world.fenced(), NONE);
        world.join(4);
        assert_eq!(world.fenced(), [1]);
    }
}

#[test]
fn a_new_node_with_the_name_of_a_lost_one_replaces_that_one() {
    let mut world = after_reclaiming(&[0, 1]);
    let created = world.now;
    world.put("", "n1", |meta| Node {
        meta: Meta { created, uid: "new".into(), ..meta },
        readiness: Readiness::Ready,
        ..Node::default()
    });
    assert!(world.told(5).ends_with("has n0 (Gone)."), "{}", world.told(5));
}

#[test]
fn a_node_that_lets_a_drain_begin_does_not_also_replace_that_drains_machine() {
    let mut world = after_reclaiming(&[0]);
    world.join(6);
    assert_eq!(world.fenced(), [5]);
    world.pass(60);
    world.settle();
    assert!(world.losses().machines.iter().any(|lost| lost.replaced_by == Some("n6".into())));
}

#[test]
fn a_node_that_has_replaced_one_machine_does_not_replace_another_that_was_fenced_before_it_joined() {
    let mut world = World::pool(6);
    world.put_policy(
        "all",
        json!({"budgets": [{"nodes": 2}], "causes": [{"cause": "Manual", "then": "Replace"}]}),
    );
    world.put_pod(replica("held", 1));
    world.put_pdb(pdb("web", 0));
    (0..2).for_each(|number| world.ask(number, Cause::Manual, None));
    world.settle();
    world.delete::<Node>("", "n0");
    world.pass(5);
    world.join(6);
    for _ in 0..2 {
        world.settle();
        world.pass(60);
    }
    world.delete::<Pod>("app", "held");
    world.settle();
    world.delete::<Node>("", "n1");
    assert_eq!(world.halts(), NOTHING);
    assert!(world.losses().machines.iter().any(|lost| &*lost.node == "n1" && lost.is_missing()));
}

#[test]
fn a_machine_stays_owed_for_a_leader_that_has_yet_to_see_why() {
    let mut world = World::pool(3);
    world.ask(0, Cause::Manual, None);
    world.pass(2);
    world.settle();
    let mut ledger = world.view.ledger().unwrap().clone();
    ledger.losses.machines[0].owed = true;
    world.put("davit", "davit-ledger", |meta| Ledger { meta, ..ledger });
    world.delete::<Node>("", "n0");
    assert_eq!(world.halts(), NOTHING);
    assert!(world.losses().machines[0].is_missing());
}

#[test]
fn a_machine_is_overdue_by_when_it_was_terminated_and_not_by_when_davit_saw_its_node_go() {
    let mut world = World::pool(3);
    world.ask(0, Cause::SpotInterruption, Some(120));
    let name = world.view.records().iter().next().unwrap().meta.key.name.clone();
    let notice = NoticeOrigin { time: at(0), action: Some("terminate".into()), ..NoticeOrigin::default() };
    world.edit_record(&name, |spec| spec.notice = Some(notice));
    world.settle();
    world.advance_to(500);
    world.delete::<Node>("", "n0");
    assert_eq!(world.halts(), ["Nothing has replaced the machine of n0."]);
}

#[test]
fn a_reclaimed_machine_that_davit_was_rolling_is_owed_unless_its_group_is_shrinking() {
    for (scale_down, fenced) in [(false, &[][..]), (true, &[1])] {
        let mut world = World::pool(3);
        world.put_policy("all", json!({"budgets": [{"nodes": 1}]}));
        world.ask(0, Cause::Rollout, None);
        let origin = RolloutOrigin { name: "ns/workers".into(), scale_down, ..RolloutOrigin::default() };
        world.edit_record("r0", |spec| spec.rollout = Some(origin));
        assert_eq!(world.fenced(), [0]);
        let mut notice = spot();
        (notice.spec.node_name, notice.spec.node_uid) = (Some("n0".into()), Some("uid-n0".into()));
        world.put_record(notice);
        world.settle();
        world.delete::<Node>("", "n0");
        world.ask(1, Cause::Manual, None);
        assert_eq!(world.fenced(), fenced, "{scale_down}");
    }
}

#[test]
fn a_machine_keeps_its_deployment_when_its_node_goes() {
    let mut world = World::pool(3);
    world.put_policy("all", json!({"budgets": [{"nodes": 1}]}));
    let provider_id = Some("aws:///a/i-0".to_owned());
    world.change(0, |node| node.provider_id.clone_from(&provider_id));
    let labels = [("cluster.x-k8s.io/deployment-name", "workers")].into_iter().collect();
    world.put("ns", "m0", |meta| Machine {
        meta,
        labels,
        node: Some("n0".into()),
        provider_id,
        ..Machine::default()
    });
    world.put("ns", "workers", |meta| MachineDeployment {
        meta,
        replicas: Some(1),
        ..MachineDeployment::default()
    });
    world.ask(0, Cause::SpotInterruption, None);
    world.settle();
    world.delete::<Node>("", "n0");
    world.pass(5);
    world.settle();
    let machines = &world.view.ledger().unwrap().losses.machines;
    let missing: Vec<_> =
        machines.iter().filter(|lost| lost.is_missing()).map(|lost| lost.deployment.as_deref()).collect();
    assert_eq!(missing, [Some("ns/workers")]);
}
