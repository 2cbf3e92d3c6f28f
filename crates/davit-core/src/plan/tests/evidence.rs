//! Voluntary work waits until what earlier disruptions took is back.

use serde_json::json;

use super::{pool::*, *};
use crate::view::Fact;

fn of(kind: &str, app: &str, name: &str, node: usize) -> Pod {
    Pod { owner: Some(Owner::new("app", kind, app).into()), ..replica(name, node) }
}

fn pending(pod: Pod) -> Pod {
    Pod { ready: false, phase: PodPhase::Pending, node: None, ..pod }
}

impl World {
    fn losses(&self) -> &Losses {
        &self.view.ledger().unwrap().losses
    }

    fn halts(&mut self) -> Vec<String> {
        self.pass(1);
        self.settle();
        self.losses().halts().collect()
    }

    fn owner_says(&mut self, kind: &str, look: OwnerLook) {
        let owner = of(kind, "web", "", 0).workload().unwrap();
        self.view.observe(Observation::Cloud(Fact::Owner { owner, look: look.into() }, self.now));
    }

    fn group_says(&mut self, instance: &str, pool: PoolLook) {
        self.view.observe(Observation::Cloud(Fact::Pool { instance: instance.into(), pool }, self.now));
    }

    fn join(&mut self, number: usize) {
        let (labels, created) = ([("pool", "web")].into_iter().collect(), self.now);
        let node = Node { labels, readiness: Readiness::Ready, was_ever_ready: true, ..Node::default() };
        self.put("", &format!("n{number}"), |meta| Node { meta: Meta { created, ..meta }, ..node });
    }

    /// A new process, which has only what the API server holds.
    fn restart(&mut self) {
        fn copy<T: crate::view::Observed>(view: &mut View, table: &crate::view::Table<T>) {
            table.iter().for_each(|item| view.observe(T::observed(Update::Changed(item.clone()))));
        }
        let old = std::mem::take(&mut self.view);
        self.history = History::new(self.now);
        copy(&mut self.view, old.nodes());
        copy(&mut self.view, old.records());
        copy(&mut self.view, old.pods().last_seen());
        copy(&mut self.view, old.policies().last_seen());
        copy(&mut self.view, old.ledgers().last_seen());
        self.pass(0);
    }

    fn resume(&mut self) {
        let ledger = self.view.ledger().unwrap().clone();
        self.put("davit", "davit-ledger", |meta| Ledger { meta, losses: ledger.losses.resumed(), ..ledger });
    }
}

fn wants(replicas: u32) -> OwnerLook {
    OwnerLook::Found(Workload { replicas: Some(replicas), ..Workload::default() })
}

/// `n0` is drained of one of an app's two pods, and `n1` is queued.
fn after_first_drain(kind: &str) -> World {
    let mut world = World::pool(4);
    world.put_pod(of(kind, "web", "a", 0));
    world.put_pod(of(kind, "web", "b", 3));
    (0..2).for_each(|number| world.ask(number, Cause::Manual, None));
    assert_eq!(world.fenced(), [0]);
    world
}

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
    for (policy, has_pdb, admitted) in [(None, false, 1), (Some(4), false, 3), (Some(4), true, 4)] {
        let mut world = World::pool(40);
        policy.into_iter().for_each(|nodes| world.put_policy("all", json!({"budgets": [{"nodes": nodes}]})));
        has_pdb.then(|| world.put_budget(budget("web", 1)));
        (0..4).for_each(|number| world.put_pod(replica(&format!("p{number}"), number)));
        (0..4).for_each(|number| world.ask(number, Cause::Manual, None));
        assert_eq!(world.fenced().len(), admitted);
    }
}

#[test]
fn the_time_out_halts_the_work_until_the_pods_are_back_or_a_person_resumes() {
    for is_resumed in [false, true] {
        let mut world = after_first_drain("Deployment");
        world.put_pod(pending(replica("c", 2)));
        assert!(world.told(1).contains("the pods of Deployment app/web from n0 to run again"));
        world.delete::<Node>("", "n0");
        assert_eq!(world.halts(), NOTHING);
        world.restart();
        world.advance_to(100_000);
        assert_eq!(
            world.halts(),
            ["Deployment app/web is not back to its 2 Ready pods, since n0 was disrupted."]
        );
        assert!(world.told(1).contains("davit resume"));
        assert_eq!((world.fenced(), world.plan_for(&Subject::Admission).summary.halts), (vec![], 1));
        if is_resumed {
            world.resume()
        } else {
            world.put_pod(replica("c", 2))
        }
        assert_eq!((world.fenced(), world.halts()), (vec![1], vec![]));
    }
}

#[test]
fn what_is_no_outage_holds_nothing() {
    for (kind, look, is_starting, goes) in [
        ("Deployment", wants(1), false, true),
        ("Deployment", wants(2), false, false),
        ("Deployment", OwnerLook::Missing, true, true),
        ("StatefulSet", OwnerLook::Missing, false, true),
        ("StatefulSet", OwnerLook::Unreadable("forbidden".into()), false, false),
        ("Workflow", OwnerLook::NotScalable, false, true),
        ("Workflow", OwnerLook::NotScalable, true, false),
    ] {
        let mut world = after_first_drain(kind);
        is_starting.then(|| world.put_pod(pending(of(kind, "web", "c", 2))));
        world.pass(10);
        world.owner_says(kind, look.clone());
        assert_eq!(world.fenced().contains(&1), goes, "{kind} {look:?}");
    }
    let mut world = World::pool(3);
    world.put_pod(of("Job", "batch", "job", 0));
    world.put_pod(Pod { ready: false, ..replica("broken", 0) });
    world.put_pod(pod("bare"));
    (0..2).for_each(|number| world.ask(number, Cause::Manual, None));
    assert_eq!(world.fenced(), [0, 1]);
}

#[test]
fn every_workload_of_a_node_is_followed_even_if_davit_crashes_before_the_ledger_has_them() {
    let mut world = World::pool(3);
    let app =
        |number: usize, node| of("Deployment", &format!("app{number}"), &format!("p{number}-{node}"), node);
    (0..110).for_each(|number| world.put_pod(app(number, 0)));
    world.ask(0, Cause::ScaleIn, None);
    world.settle_with(failing(Step::WriteLedger, Outcome::Unknown("no answer".into())));
    world.restart();
    world.ask(1, Cause::Manual, None);
    (0..109).for_each(|number| world.put_pod(app(number, 2)));
    assert!(world.told(1).contains("Deployment app/app109 from n0"), "{}", world.told(1));
    world.put_pod(app(109, 2));
    assert_eq!(world.fenced(), [0, 1]);
}

#[test]
fn pods_that_went_with_no_record_of_davits_are_waited_for_too() {
    type Way = fn(&mut World);
    let ways: [Way; 3] = [
        |world| world.delete::<Node>("", "n0"),
        |world| world.put_pod(Pod { ready: false, is_marked_unready: true, ..replica("a", 0) }),
        |world| {
            world.change(0, |node| node.cordoned = true);
            world.delete::<Pod>("app", "a");
        },
    ];
    for take in ways {
        let mut world = World::pool(3);
        world.put_pod(replica("a", 0));
        take(&mut world);
        world.settle();
        world.restart();
        world.ask(1, Cause::Manual, None);
        assert_eq!(world.fenced(), NONE);
        world.put_pod(replica("b", 2));
        assert_eq!(world.fenced(), [1]);
    }
}

#[test]
fn a_pod_that_fails_its_probe_on_a_cordoned_node_is_no_loss() {
    let mut world = World::pool(3);
    world.put_pod(replica("a", 1));
    world.change(1, |node| node.cordoned = true);
    world.put_pod(Pod { ready: false, ..replica("a", 1) });
    world.ask(0, Cause::Manual, None);
    assert_eq!(world.fenced(), [0]);
}

#[test]
fn an_apps_last_ready_pod_stays_while_a_new_one_starts_but_not_for_one_that_is_broken() {
    for comes_up in [true, false] {
        let mut world = World::pool(2);
        let mut new = Pod { ready: false, ..replica("b", 1) };
        new.meta.created = at(0);
        world.put_pod(replica("a", 0));
        world.put_pod(new.clone());
        world.ask(0, Cause::Manual, None);
        assert_eq!(pod_steps(&world.settle()), NOTHING);
        world.put_pod(Pod { ready: comes_up, ..new });
        world.advance_to(if comes_up { 1 } else { 30 });
        assert_eq!(pod_steps(&world.settle()), ["evict a"]);
    }
}

#[test]
fn a_loss_in_another_pool_holds_only_the_nodes_that_run_the_same_app() {
    let mut world = World::pool(6);
    for zone in ["a", "b"] {
        world.put_policy(
            zone,
            json!({"nodeSelector": {"matchLabels": {"zone": zone}}, "budgets": [{"nodes": 2}]}),
        );
    }
    world.put_pod(replica("a", 0));
    world.put_pod(replica("b", 1));
    world.ask(0, Cause::ScaleIn, None);
    world.settle();
    (1..4).for_each(|number| world.ask(number, Cause::Manual, None));
    assert_eq!(world.fenced(), [0, 3]);
}

#[test]
fn a_drain_under_way_spares_an_app_that_a_storm_has_left_short() {
    let marked =
        with(replica("a", 0), |it| it.marker = Some(Marker::DoNotDisrupt { key: "marker", until: None }));
    let mut world = World::pool(3);
    world.put_pod(marked);
    world.put_pod(replica("b", 1));
    world.ask(0, Cause::Manual, None);
    world.settle();
    world.ask(1, Cause::SpotInterruption, Some(120));
    assert_eq!(pod_steps(&world.settle()), ["evict b"]);
    world.put_pod(replica("a", 0));
    assert_eq!(pod_steps(&world.settle()), NOTHING);
    world.told(0);
    let blockers = world.view.records().iter().flat_map(|record| record.status.blockers.iter().flatten());
    assert_eq!(blockers.map(|it| it.reason).collect::<Vec<_>>(), [BlockerReason::WorkloadShort]);
    world.put_pod(replica("c", 2));
    assert_eq!(pod_steps(&world.settle()), ["evict a"]);
}

/// The machines of these nodes were reclaimed, and `n5` is queued behind a budget of 1.
fn after_reclaiming(numbers: &[usize]) -> World {
    let mut world = World::pool(6);
    world.put_policy("all", json!({"budgets": [{"nodes": 1}]}));
    numbers.iter().for_each(|number| world.ask(*number, Cause::SpotInterruption, Some(120)));
    world.settle();
    world.pass(2);
    world.settle();
    numbers.iter().for_each(|number| world.delete::<Node>("", &format!("n{number}")));
    world.restart();
    world.ask(5, Cause::Manual, None);
    assert_eq!(world.fenced(), NONE);
    world
}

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
    let nodes: Vec<_> = world.view.nodes().iter().filter(|node| &**node.name() != "n6").cloned().collect();
    let version = world.next_version();
    world.view.observe(Observation::Node(Update::Listed { items: nodes, version }));
    world.pass(2);
    world.settle();
    world.join(6);
    assert_eq!(world.fenced(), NONE);
}

#[test]
fn pods_that_left_before_all_were_listed_are_waited_for() {
    let mut world = World::pool(4);
    let nodes: Vec<_> = world.view.nodes().iter().cloned().collect();
    world.view = View::default();
    world.view.set_time(world.now, false);
    nodes.into_iter().for_each(|node| world.put_node(node));
    world.change(0, |node| node.cordoned = true);
    world.put_pod(of("ReplicaSet", "web", "a", 0));
    world.delete::<Pod>("app", "a");
    world.put_pod(of("ReplicaSet", "web", "b", 3));
    world.pass(1);
    world.owner_says("ReplicaSet", wants(2));
    world.ask(1, Cause::Manual, None);
    assert_eq!(world.fenced(), NONE);
    world.put_pod(of("ReplicaSet", "web", "c", 3));
    assert_eq!(world.fenced(), [1]);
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
    let group = |desired| PoolLook::Group {
        name: "g".into(),
        desired,
        in_service: (1..6).map(|it| format!("i-{it}").into()).collect(),
    };
    for (pool, goes) in [(group(6), false), (group(5), true), (PoolLook::NoGroup, true)] {
        let mut world = after_reclaiming(&[0]);
        assert!(
            world
                .plan_for(&Subject::Admission)
                .actions
                .iter()
                .any(|it| matches!(it, Action::ReadPool { .. }))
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
fn a_reclaimed_machine_that_davit_was_rolling_is_owed_unless_its_group_is_shrinking() {
    for (scale_down, fenced) in [(false, &[][..]), (true, &[1])] {
        let mut world = World::pool(3);
        world.put_policy("all", json!({"budgets": [{"nodes": 1}]}));
        world.ask(0, Cause::Rollout, None);
        let origin = crate::model::RolloutOrigin { name: "ns/workers".into(), scale_down, version: None };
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

/// `n0` has a marked pod, and is queued in a freeze.
fn frozen() -> World {
    let mut world = World::pool(2);
    world.put_policy("all", json!({"budgets": [{"nodes": 0}]}));
    world.put_pod(with(replica("a", 0), |it| {
        it.marker = Some(Marker::DoNotDisrupt { key: "marker", until: None })
    }));
    world.ask(0, Cause::Manual, None);
    world
}

#[test]
fn an_unready_node_is_exempt_only_after_a_minute_and_only_until_it_recovers() {
    let mut world = frozen();
    world.change(0, |node| (node.readiness, node.readiness_since) = (Readiness::Unreachable, Some(at(0))));
    world.advance_to(59);
    assert_eq!(world.fenced(), NONE);
    world.advance_to(60);
    assert_eq!(pod_steps(&world.settle()), NOTHING);
    assert_eq!((world.fenced(), world.record("r0").status.exemption), (vec![0], Some(Exemption::NotReady)));
    world.restart();
    world.change(0, |node| (node.readiness, node.readiness_since) = (Readiness::Ready, Some(at(60))));
    assert_eq!((world.fenced(), world.phase("r0")), (vec![], Phase::Queued));
    world.change(0, |node| node.readiness = Readiness::Unreachable);
    world.advance_to(360);
    assert_eq!(pod_steps(&world.settle()), ["evict a"]);
}

#[test]
fn a_kubelet_whose_clock_is_ahead_puts_no_exemption_off() {
    let mut world = frozen();
    world.change(0, |node| (node.readiness, node.readiness_since) = (Readiness::NotReady, Some(at(86_400))));
    world.pass(50);
    assert!(world.fenced().is_empty());
    world.pass(11);
    assert_eq!(world.fenced(), [0]);
}

#[test]
fn a_record_that_rode_on_another_drain_queues_again_when_that_is_undone() {
    let mut world = frozen();
    world.put_budget(budget("web", 0));
    let spec = RecordSpec { cause: Cause::ScaleIn, ..world.record("r0").spec.clone() };
    world.put_record(Record { spec, ..record("scale-in", Cause::ScaleIn, None) });
    assert_eq!((world.fenced(), world.phase("r0")), (vec![0], Phase::Draining));
    world.edit_record("scale-in", |spec| spec.cancelled = true);
    assert_eq!((world.fenced(), world.phase("r0")), (vec![], Phase::Queued));
}

#[test]
fn an_undone_records_slot_is_kept_for_a_late_fence_though_its_node_has_changed() {
    let mut world = World::pool(2);
    (0..2).for_each(|number| world.ask(number, Cause::Manual, None));
    world.settle_with(|action| {
        matches!(action, Action::Fence { .. }).then(|| Outcome::Unknown("no answer".into()))
    });
    world.change(0, |node| node.boot_id = Some("another".into()));
    world.delete::<Record>("", "r0");
    assert_eq!(world.fenced(), NONE);
    world.pass(60);
    assert_eq!(world.fenced(), [1]);
}

#[test]
fn a_slot_that_holds_its_workloads_by_id_is_still_waited_on() {
    let id = Owner::id("app", "Deployment", "web");
    let stored = json!([{"node": "n0", "record": "gone", "version": 1, "nodeVersion": 1, "since": at(-60), "endedAt": at(-50),
        "pools": ["(default)"], "settleSeconds": 300, "workloads": [[id, 1]]}]);
    let mut world = World::pool(3);
    world.put_pod(pending(replica("b", 2)));
    world.put("davit", "davit-ledger", |meta| Ledger {
        meta,
        slots: serde_json::from_value(stored).unwrap(),
        ..Ledger::default()
    });
    world.ask(1, Cause::Manual, None);
    assert!(world.told(1).contains("Deployment app/web from n0"));
    world.put_pod(replica("b", 2));
    assert_eq!(world.fenced(), [1]);
}

#[test]
fn more_losses_than_the_ledger_holds_halt_the_work_and_still_fit_it() {
    let mut world = World::pool(2);
    (0..4000).for_each(|number| {
        world.put_pod(of("StatefulSet", &format!("{number:063}"), &format!("p{number}"), 0))
    });
    world.delete::<Node>("", "n0");
    let Action::WriteLedger { losses, .. } = world.plan_for(&Subject::Admission).actions.remove(0) else {
        panic!()
    };
    assert!(losses.incomplete && losses.workloads.len() > 2000);
    assert!(json!(losses).to_string().len() < 800_000);
}

#[test]
fn a_kind_that_cannot_be_listed_holds_the_queue_by_name() {
    let failed: [(Observation, _); 3] = [
        (Observation::Policy(Update::Failed("500".into())), "DisruptionPolicies (500)"),
        (Observation::Pod(Update::Failed("500".into())), "pods (500)"),
        (Observation::Node(Update::Failed("500".into())), "nodes (500)"),
    ];
    for (failure, words) in failed {
        let mut world = World::pool(2);
        world.view.observe(failure);
        world.ask(0, Cause::Manual, None);
        assert_eq!(world.fenced(), NONE);
        assert!(world.record("r0").status.message.as_ref().unwrap().contains(words));
        world.heal();
        assert_eq!(world.fenced(), [0]);
    }
}

#[test]
fn a_drain_that_was_undone_does_not_begin_again_before_its_pods_are_back() {
    let mut world = World::pool(4);
    world.put_pod(replica("a", 0));
    world.ask(0, Cause::Manual, None);
    world.settle();
    world.put_pod(pending(replica("b", 1)));
    world.delete::<Record>("", "r0");
    world.pass(2);
    assert_eq!(world.fenced(), NONE);
    world.ask(0, Cause::Manual, None);
    assert_eq!(world.fenced(), NONE);
    world.put_pod(replica("b", 1));
    assert_eq!(world.fenced(), [0]);
}

#[test]
fn a_node_that_has_broken_its_own_pod_may_be_drained() {
    let mut world = World::pool(4);
    world.put_pod(replica("a", 0));
    world.change(0, |node| node.readiness = Readiness::NotReady);
    world.put_pod(Pod { ready: false, ..replica("a", 0) });
    world.settle();
    world.change(0, |node| node.readiness = Readiness::Ready);
    [1, 0].into_iter().for_each(|number| world.ask(number, Cause::Manual, None));
    assert_eq!(world.fenced(), [0]);
}

fn born(second: i64, pod: Pod) -> Pod {
    Pod { meta: Meta { created: at(second), ..pod.meta.clone() }, ..pod }
}

#[test]
fn pods_that_left_before_they_were_listed_are_waited_for_after_a_crash() {
    let mut world = World::pool(3);
    world.put_pod(pending(of("Deployment", "broken", "old", 2)));
    world.view.observe(Observation::Pod(Update::Failed("403".into())));
    world.ask(0, Cause::ScaleIn, None);
    assert_eq!(world.fenced(), [0]);
    world.put_pod(born(0, pending(replica("b", 2))));
    world.restart();
    world.ask(1, Cause::Manual, None);
    assert!(world.told(1).contains("Deployment app/web from n0"), "{}", world.told(1));
    world.put_pod(replica("b", 2));
    assert_eq!(world.fenced(), [0, 1]);
}

#[test]
fn a_node_that_went_before_the_ledger_had_it_is_known_by_its_record_and_only_once() {
    let mut world = World::pool(6);
    world.put_policy("all", json!({"budgets": [{"nodes": 1, "per": "zone"}]}));
    world.put_pod(replica("a", 0));
    world.ask(0, Cause::SpotInterruption, Some(120));
    let unwritable = || failing(Step::WriteLedger, Outcome::Unknown("no answer".into()));
    world.settle_with(unwritable());
    world.put_pod(born(0, pending(replica("b", 2))));
    world.pass(120);
    world.delete::<Node>("", "n0");
    // A later record, which comes first by name, says nothing of when the pods left.
    let mut later = world.view.records().iter().next().unwrap().clone();
    later.meta = Meta { created: world.now, ..meta("", "a") };
    later.status =
        RecordStatus { phase: Some(Phase::Finished), ended_at: Some(world.now), ..RecordStatus::default() };
    world.put_record(later);
    world.settle_with(unwritable());
    world.pass(1);
    world.restart();
    world.ask(5, Cause::Manual, None);
    assert!(world.told(5).contains("n0 (Gone)"), "{}", world.told(5));
    world.advance_to(1000);
    assert_eq!(
        world.halts(),
        [
            "Deployment app/web is not back to its 1 Ready pods, since n0 was disrupted.",
            "Nothing has replaced the machine of n0."
        ]
    );
    world.resume();
    world.pass(1);
    world.restart();
    assert_eq!((world.fenced(), world.halts()), (vec![5], vec![]));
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
fn davits_own_cordon_does_not_put_a_recovered_node_ahead_of_one_that_was_cordoned_by_hand() {
    let mut world = World::pool(3);
    world.put_policy("all", json!({"budgets": [{"nodes": 1}]}));
    (0..2).for_each(|number| world.put_pod(replica(&format!("p{number}"), number)));
    world.put_budget(budget("web", 0));
    world.change(0, |node| (node.readiness, node.readiness_since) = (Readiness::NotReady, Some(at(0))));
    world.change(1, |node| node.cordoned = true);
    (0..2).for_each(|number| world.ask(number, Cause::Manual, None));
    world.advance_to(61);
    assert_eq!(world.fenced(), [0]);
    world.change(0, |node| node.readiness = Readiness::Ready);
    assert_eq!(world.fenced(), [1]);
}

#[test]
fn a_drain_that_was_undone_before_the_ledger_had_it_is_known_by_its_record() {
    let mut world = World::pool(3);
    world.put_pod(replica("a", 0));
    world.ask(0, Cause::ScaleIn, None);
    let unwritable = || failing(Step::WriteLedger, Outcome::Unknown("no answer".into()));
    world.settle_with(unwritable());
    world.put_pod(born(0, pending(replica("b", 2))));
    world.cancel(0);
    world.settle_with(unwritable());
    world.pass(1);
    world.restart();
    world.ask(1, Cause::Manual, None);
    assert!(world.told(1).contains("Deployment app/web from n0"), "{}", world.told(1));
    world.put_pod(replica("b", 2));
    assert_eq!(world.fenced(), [1]);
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
fn the_record_of_a_node_that_may_have_been_another_installations_holds_nothing() {
    let mut world = World::pool(3);
    world.settings.node_selector = "pool=web".parse().unwrap();
    world.ask(9, Cause::SpotInterruption, Some(120));
    world.ask(0, Cause::Manual, None);
    assert_eq!(world.fenced(), [0]);
}

#[test]
fn a_node_that_has_replaced_one_machine_does_not_replace_another_that_was_fenced_before_it_joined() {
    let mut world = World::pool(6);
    world.put_policy(
        "all",
        json!({"budgets": [{"nodes": 2}], "causes": [{"cause": "Manual", "then": "Replace"}]}),
    );
    world.put_pod(replica("held", 1));
    world.put_budget(budget("web", 0));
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
fn a_deadline_that_has_passed_begins_no_drain_on_an_old_view_of_its_record() {
    let mut world = World::pool(2);
    world.ask(0, Cause::Manual, Some(60));
    world.now = at(90);
    assert_eq!(world.fenced(), NONE);
    world.advance_to(90);
    assert_eq!(world.fenced(), [0]);
}

#[test]
fn a_drain_that_is_undone_is_followed_until_its_last_eviction_would_have_shown() {
    let mut world = World::pool(2);
    world.put_pod(replica("a", 0));
    world.ask(0, Cause::Manual, None);
    world.settle_with(failing(Step::Evict, Outcome::Unknown("no answer".into())));
    let name = world.view.records().iter().next().unwrap().meta.key.name.clone();
    world.edit_record(&name, |spec| spec.cancelled = true);
    for (second, followed) in [(19, 1), (21, 0)] {
        world.advance_to(second);
        assert_eq!((world.fenced().len(), world.losses().workloads.len()), (0, followed));
    }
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
fn a_loss_that_the_ledger_lacks_outlasts_a_restore_but_not_a_late_handover() {
    for (is_handover, expected) in [(false, vec!["n0"]), (true, vec![])] {
        let mut world = World::pool(4);
        // With a selector, a record alone does not show that its node was this installation's.
        world.settings.node_selector = "pool=web".parse().unwrap();
        world.ask(0, Cause::SpotInterruption, Some(120));
        world.settle_with(failing(Step::WriteLedger, Outcome::Unknown("lost".into())));
        world.delete::<Node>("", "n0");
        world.settle_with(failing(Step::WriteLedger, Outcome::Unknown("lost".into())));
        world.pass(70);
        world.history = if is_handover { History::new(world.now) } else { world.history };
        world.history.began = world.now;
        world.ask(1, Cause::Manual, None);
        world.settle();
        let gone = world.losses().machines.iter().filter(|it| it.gone_at.is_some());
        let owed: Vec<_> = gone.map(|it| &*it.node).collect();
        assert_eq!(owed, expected);
    }
}
