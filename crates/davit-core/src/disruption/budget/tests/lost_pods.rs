//! Voluntary work waits until the pods that earlier disruptions took are back.

use serde_json::json;

use super::{after_first_drain, of, pending, wants};
use crate::{
    cluster::{Marker, Node, OwnerSnapshot, Pod, Readiness},
    disruption::record::{BlockerReason, Record},
    kernel::{Cause, Outcome, Step, Subject},
    testing::*,
};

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
        assert_eq!((world.fenced(), world.plan_for(&Subject::Queue).summary.disruption.halts), (vec![], 1));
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
        ("Deployment", OwnerSnapshot::Missing, true, true),
        ("StatefulSet", OwnerSnapshot::Missing, false, true),
        ("StatefulSet", OwnerSnapshot::Unreadable("forbidden".into()), false, false),
        ("Workflow", OwnerSnapshot::NotScalable, false, true),
        ("Workflow", OwnerSnapshot::NotScalable, true, false),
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
fn a_replacement_that_waited_and_now_starts_on_the_same_node_is_not_stuck_there() {
    let mut world = World::pool(4);
    world.put_pod(replica("a", 0));
    world.ask(0, Cause::Manual, None);
    world.settle();
    world.put_pod(pending(replica("b", 0)));
    world.delete::<Record>("", "r0");
    world.pass(2);
    assert_eq!(world.fenced(), NONE);
    world.put_pod(Pod { ready: false, bound_at: world.now, ..replica("b", 0) });
    world.ask(0, Cause::Manual, None);
    assert_eq!(world.fenced(), NONE);
    world.put_pod(replica("b", 0));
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
