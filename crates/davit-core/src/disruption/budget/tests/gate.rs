//! An exemption from needing a slot lasts only as long as its reason.

use serde_json::json;

use crate::{
    cluster::{Marker, Readiness},
    disruption::record::{Exemption, Phase, Record, RecordSpec},
    kernel::Cause,
    testing::*,
};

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
    world.put_pdb(pdb("web", 0));
    let spec = RecordSpec { cause: Cause::ScaleIn, ..world.record("r0").spec.clone() };
    world.put_record(Record { spec, ..record("scale-in", Cause::ScaleIn, None) });
    assert_eq!((world.fenced(), world.phase("r0")), (vec![0], Phase::Draining));
    world.edit_record("scale-in", |spec| spec.cancelled = true);
    assert_eq!((world.fenced(), world.phase("r0")), (vec![], Phase::Queued));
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
