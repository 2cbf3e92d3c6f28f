//! From a message on the queue to its records and its deletion.

use crate::{
    cluster::Node,
    disruption::NoticeOrigin,
    jobs::{
        Action,
        notices::message::{Message, Notice, Reading},
    },
    kernel::{Cause, Outcome, Step, Subject},
    testing::*,
};

fn world_with_notice_for(instance: &str) -> World {
    let origin = NoticeOrigin {
        kind: "spot".into(),
        time: at(0),
        action: Some("terminate".into()),
        ..NoticeOrigin::default()
    };
    let notice = Notice {
        instance: instance.into(),
        cause: Cause::SpotInterruption,
        deadline: Some(at(120)),
        origin,
        ..Notice::default()
    };
    let mut world = World::new();
    world.subject = Subject::Message("m".into());
    world.view.receive(Message {
        id: "m".into(),
        receipt: Some("r".into()),
        sent_at: at(0),
        received_at: at(0),
        reading: Reading::Notices(vec![notice]),
    });
    world
}

fn redeliver(world: &mut World) {
    let message = world.view.message(&"m".into()).unwrap().clone();
    world.view.receive(Message { received_at: world.now, ..message });
}

fn steps(actions: &[Action]) -> Vec<Step> {
    actions.iter().map(|action| action.key().step).collect()
}

#[test]
fn a_message_is_deleted_only_once_its_record_is_known_to_be_stored() {
    let mut world = world_with_notice_for("i-1");
    assert_eq!(world.settle_with(failing(Step::CreateRecord, Outcome::Unknown("lost".into()))), []);
    assert_eq!(steps(&world.settle()), [Step::CreateRecord, Step::DeleteMessage]);
    assert_eq!(world.record("spot-i-1-1800000000").spec.node_uid.as_deref(), Some("uid-n"));
    assert!(world.plan().forgets_subject);
}

#[test]
fn a_notice_is_recorded_the_moment_that_its_node_joins() {
    let mut world = world_with_notice_for("i-2");
    assert_eq!(world.settle(), []);
    world.view.take_outdated();
    world.put_node(Node {
        meta: meta("", "m"),
        provider_id: Some("aws:///zone-b/i-2".into()),
        ..Node::default()
    });
    assert!(world.view.take_outdated().contains(&world.subject));
    assert_eq!(steps(&world.settle())[..2], [Step::CreateRecord, Step::DeleteMessage]);
}

#[test]
fn an_unmatched_notice_is_dropped_only_when_the_watch_has_seen_out_the_wait() {
    let mut world = world_with_notice_for("i-2");
    world.advance_to(179);
    world.now = at(250);
    redeliver(&mut world);
    assert_eq!(world.settle(), []);
    world.advance_to(251);
    assert_eq!(steps(&world.settle()), [Step::DeleteMessage]);
}

#[test]
fn a_notice_for_a_node_outside_the_selector_makes_no_record() {
    let mut world = world_with_notice_for("i-1");
    world.settings.disruption.node_selector = "pool=trial".parse().unwrap();
    assert_eq!(world.settle(), []);
}

#[test]
fn a_message_is_planned_again_when_a_record_of_its_machine_changes() {
    let mut world = world_with_notice_for("i-1");
    world.settle();
    world.view.take_outdated();
    world.edit_record("spot-i-1-1800000000", |spec| spec.cancelled = true);
    assert!(world.view.take_outdated().contains(&world.subject));
}
