//! From a record's pinning to its end and its collection.

use crate::{
    cluster::Node,
    disruption::{
        action::DisruptionAction,
        record::{
            model::Record,
            spec::{NoticeOrigin, RecordSpec},
            status::Phase,
        },
    },
    jobs::{Action, Observation},
    kernel::{Cause, Meta, Outcome, Step, Subject, Update},
    testing::*,
};

fn hand_written() -> Record {
    let mut record = manual();
    record.spec.node_uid = None;
    record
}

fn noticed(action: &str) -> Record {
    let mut record = spot();
    record.spec.provider_id = Some("aws:///zone-a/i-1".into());
    record.spec.notice = Some(NoticeOrigin {
        kind: "spot".into(),
        time: at(0),
        action: Some(action.into()),
        ..NoticeOrigin::default()
    });
    record
}

#[test]
fn a_hand_written_record_is_pinned_before_anything_else_and_spares_a_successor() {
    let mut world = World::with(hand_written(), []);
    assert!(matches!(
        world.plan().actions[..],
        [Action::Disruption(DisruptionAction::SetStatus { is_urgent: true, .. })]
    ));
    world.settle();
    world.put_node(Node { meta: Meta { uid: "successor".into(), ..meta("", "n") }, ..Node::default() });
    world.settle();
    assert_eq!((world.phase("manual"), world.node().cordoned), (Phase::Finished, false));
}

#[test]
fn a_node_created_after_an_unpinned_record_is_spared() {
    let mut world = World::with(hand_written(), [pod("a")]);
    world.edit_node(|node| node.meta.created = at(0));
    assert_eq!(pod_steps(&world.settle()), NOTHING);
    assert_eq!(world.phase("manual"), Phase::Finished);
}

#[test]
fn a_record_outlives_a_node_that_only_the_view_lacks() {
    let mut world = World::with(spot(), []);
    world.view.observe(Observation::Node(Update::Missing(meta("", "n"))));
    world.settle_with(failing(Step::ReadNode, Outcome::Unknown("lost".into())));
    assert!(!world.record("spot").has_ended());
    world.settle();
    assert_eq!(world.phase("spot"), Phase::Finished);
}

#[test]
fn a_record_for_a_machine_waits_for_its_node() {
    let spec = RecordSpec { provider_id: Some("aws:///zone-b/i-2".into()), ..RecordSpec::default() };
    let mut world = World::with(Record { spec, ..manual() }, []);
    world.subject = Subject::Instance("i-2".into());
    world.settle();
    assert_eq!(world.phase("manual"), Phase::Noted);
    world.edit_node(|node| node.provider_id = Some("aws:///zone-b/i-2".into()));
    world.settle();
    world.subject = Subject::Node("n".into());
    world.settle();
    assert_eq!(world.phase("manual"), Phase::Drained);
}

#[test]
fn a_rebalance_is_only_noted_unless_asked_for() {
    let mut world = World::with(record("hint", Cause::Rebalance, None), [pod("a")]);
    assert!(matches!(world.settle()[..], [Action::Disruption(DisruptionAction::SetStatus { .. })]));
    assert_eq!(world.phase("hint"), Phase::Noted);
    world.settings.disruption.causes.drain_on_rebalance = true;
    assert_eq!(pod_steps(&world.settle()), ["evict a"]);
}

#[test]
fn the_fence_stays_until_the_last_record_ends_and_is_lifted_before_that_one_says_so() {
    let mut world = World::with(spot(), []);
    world.put_record(manual());
    world.settle();
    world.edit_record("spot", |spec| spec.cancelled = true);
    world.settle();
    assert_eq!(
        (world.phase("spot"), &*world.node().own_taint().unwrap().value),
        (Phase::Cancelled, "Manual")
    );
    world.edit_record("manual", |spec| spec.cancelled = true);
    world.settle_with(failing(Step::Unfence, Outcome::Unknown("lost".into())));
    assert_eq!(world.phase("manual"), Phase::Drained);
    world.settle();
    assert_eq!((world.phase("manual"), world.node().cordoned), (Phase::Cancelled, false));
}

#[test]
fn a_stopped_machine_returns_to_service_but_a_terminated_or_hand_drained_one_does_not() {
    for (record, phase) in [
        (noticed("stop"), Phase::Finished),
        (noticed("terminate"), Phase::Drained),
        (manual(), Phase::Drained),
    ] {
        let name = record.meta.key.name.clone();
        let mut world = World::with(record, []);
        world.settle();
        world.edit_node(|node| node.boot_id = Some("boot-2".into()));
        world.settle();
        assert_eq!(world.phase(&name), Phase::Drained, "a reboot before the deadline changes nothing");
        world.advance_to(300);
        world.settle();
        assert_eq!((world.phase(&name), world.node().cordoned), (phase, phase == Phase::Drained));
    }
}

#[test]
fn a_notice_that_arrives_after_its_machine_has_come_back_drains_nothing() {
    let mut world = World::with(noticed("hibernate"), [pod("a")]);
    world.edit_node(|node| node.readiness_since = Some(at(500)));
    world.advance_to(600);
    assert_eq!(pod_steps(&world.settle()), NOTHING);
    assert_eq!(world.phase("spot"), Phase::Finished);
}

#[test]
fn only_a_sources_record_is_collected_and_only_when_no_repeat_could_do_harm() {
    const DAY: i64 = 24 * 3600;
    for (record, has_node, expected) in
        [(noticed("stop"), true, Some(14 * DAY)), (noticed("stop"), false, Some(DAY)), (spot(), false, None)]
    {
        let mut world = World::with(record, []);
        world.edit_record("spot", |spec| spec.cancelled = true);
        world.settle();
        if !has_node {
            world.view.observe(Observation::Node(Update::Missing(meta("", "n"))));
        }
        assert_eq!(world.plan().timer.wake_at, expected.map(at));
        world.advance_to(expected.unwrap_or(100 * DAY));
        assert_eq!(world.settle().len(), usize::from(expected.is_some()));
    }
}

#[test]
fn a_stop_from_before_the_node_registered_drains_nothing() {
    let mut world = World::with(noticed("stopped"), [pod("a")]);
    world.edit_node(|node| (node.meta.created, node.readiness_since) = (at(200), Some(at(200))));
    world.advance_to(210);
    assert_eq!(pod_steps(&world.settle()), NOTHING);
    assert_eq!(world.phase("spot"), Phase::Finished);
}

#[test]
fn an_old_recommendation_is_not_drained_when_rebalance_draining_is_switched_on() {
    let mut world = World::with(record("hint", Cause::Rebalance, None), [pod("a")]);
    world.advance_to(3600);
    world.settle();
    world.settings.disruption.causes.drain_on_rebalance = true;
    assert_eq!(world.settle(), []);
}
