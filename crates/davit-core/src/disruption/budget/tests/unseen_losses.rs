//! Losses that happened before davit had listed the pods, or had written the ledger.

use serde_json::json;

use super::{of, pending, wants};
use crate::{
    cluster::{Node, Pod},
    disruption::record::{Phase, RecordStatus},
    jobs::{Observation, View},
    kernel::{Cause, History, Meta, Outcome, Step, Update},
    testing::*,
};

fn created_at(second: i64, pod: Pod) -> Pod {
    Pod { meta: Meta { created: at(second), ..pod.meta.clone() }, ..pod }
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
fn pods_that_left_before_they_were_listed_are_waited_for_after_a_crash() {
    let mut world = World::pool(3);
    world.put_pod(pending(of("Deployment", "broken", "old", 2)));
    world.view.observe(Observation::Pod(Update::Failed("403".into())));
    world.ask(0, Cause::ScaleIn, None);
    assert_eq!(world.fenced(), [0]);
    world.put_pod(created_at(0, pending(replica("b", 2))));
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
    world.put_pod(created_at(0, pending(replica("b", 2))));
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
fn a_drain_that_was_undone_before_the_ledger_had_it_is_known_by_its_record() {
    let mut world = World::pool(3);
    world.put_pod(replica("a", 0));
    world.ask(0, Cause::ScaleIn, None);
    let unwritable = || failing(Step::WriteLedger, Outcome::Unknown("no answer".into()));
    world.settle_with(unwritable());
    world.put_pod(created_at(0, pending(replica("b", 2))));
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
fn a_short_drain_that_the_ledger_has_seen_does_not_make_a_loss_of_an_app_that_was_never_ready() {
    // The ledger hears of the drain's end last, or the record does.
    for late in [Step::WriteLedger, Step::SetStatus] {
        let mut world = World::pool(3);
        world.ask(0, Cause::Manual, None);
        assert_eq!(world.fenced(), [0]);
        world.put_pod(created_at(0, pending(of("Deployment", "broken", "b", 2))));
        world.pass(5);
        world.cancel(0);
        world.settle_with(failing(late, Outcome::Unknown("no answer".into())));
        world.pass(10);
        if late == Step::SetStatus {
            world.settle();
            assert!(world.record("r0").has_ended());
        }
        world.pass(1);
        world.restart();
        world.ask(1, Cause::Manual, None);
        assert_eq!(world.fenced(), [1], "{late:?}: {}", world.told(1));
    }
}

#[test]
fn the_record_of_a_node_that_may_have_been_another_installations_holds_nothing() {
    let mut world = World::pool(3);
    world.settings.disruption.node_selector = "pool=web".parse().unwrap();
    world.ask(9, Cause::SpotInterruption, Some(120));
    world.ask(0, Cause::Manual, None);
    assert_eq!(world.fenced(), [0]);
}

#[test]
fn a_loss_that_the_ledger_lacks_outlasts_a_restore_but_not_a_late_handover() {
    for (is_handover, expected) in [(false, vec!["n0"]), (true, vec![])] {
        let mut world = World::pool(4);
        // With a selector, a record alone does not show that its node was this installation's.
        world.settings.disruption.node_selector = "pool=web".parse().unwrap();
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
