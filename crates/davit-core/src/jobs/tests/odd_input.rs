//! Odd or large input hides no object and stops nothing.

use crate::{
    disruption::{Deadline, NoticeOrigin, Phase},
    jobs::notices::{Message, Notice, Reading, credible_sent_at},
    kernel::{Cause, MessageId, Name, Subject},
    testing::*,
};

const YEAR: i64 = 365 * 24 * 3600;

fn notice(kind: &str, cause: Cause, time: i64, deadline: i64) -> Notice {
    let origin = NoticeOrigin {
        kind: kind.into(),
        time: at(time),
        channel: Some("queue".into()),
        ..NoticeOrigin::default()
    };
    let identity = (cause == Cause::ScheduledMaintenance).then(|| "event".into());
    Notice {
        instance: "i-1".into(),
        cause,
        deadline: Some(at(deadline)),
        identity,
        origin,
        ..Notice::default()
    }
}

fn maintenance(time: i64, start: i64) -> Notice {
    notice("maintenance", Cause::ScheduledMaintenance, time, start)
}

/// Sends the notice now, and returns the name of its record.
fn send(world: &mut World, mut notice: Notice) -> Name {
    notice.correct_times(world.now);
    let (id, name): (MessageId, _) = (world.next_version().to_string().into(), notice.record_name());
    world.subject = Subject::Message(id.clone());
    let (receipt, reading) = (Some("r".into()), Reading::Notices(vec![notice]));
    world.view.receive(Message { id, receipt, sent_at: world.now, received_at: world.now, reading });
    world.settle();
    name
}

#[test]
fn a_spot_notice_with_an_impossible_time_keeps_its_two_minutes_and_its_copies_make_one_record() {
    for (time, deadline) in
        [(3600, 3720), (70 * YEAR, 70 * YEAR + 120), (-YEAR, 120 - YEAR), (0, YEAR), (0, -YEAR)]
    {
        let (mut world, spot) = (World::new(), notice("spot", Cause::SpotInterruption, time, deadline));
        let name = send(&mut world, spot.clone());
        assert_eq!(
            Deadline::of(world.record(&name), world.now).map(|it| it.at),
            Some(at(120)),
            "{time} {deadline}"
        );
        world.advance_to(10);
        assert_eq!(send(&mut world, spot), name);
        assert_eq!(world.record(&name).spec.deadline, Some(at(120)), "a copy moves nothing");
    }
}

#[test]
fn a_notice_that_is_only_late_gets_no_new_deadline() {
    let mut world = World::new();
    let name = send(&mut world, notice("spot", Cause::SpotInterruption, -3600, -3480));
    assert_eq!(world.record(&name).spec.deadline, Some(at(-3480)));
}

#[test]
fn a_notice_from_the_future_hides_no_later_revision() {
    let mut world = World::new();
    let name = send(&mut world, maintenance(70 * YEAR, 90_000));
    world.advance_to(10);
    send(&mut world, maintenance(10, 80_000));
    assert_eq!(world.record(&name).spec.deadline, Some(at(80_000)));

    world.edit_record(&name, |spec| spec.revised_at = Some(at(70 * YEAR)));
    world.advance_to(20);
    send(&mut world, maintenance(20, 70_000));
    send(&mut world, maintenance(15, 60_000));
    assert_eq!(world.record(&name).spec.deadline, Some(at(70_000)), "and order counts again");
}

#[test]
fn a_queues_own_stamp_is_believed_only_if_it_is_possible() {
    let sent_at = |stamp| credible_sent_at(Some(at(stamp)), at(0));
    assert_eq!([-3600, -YEAR, YEAR].map(sent_at), [at(-3600), at(0), at(0)]);
}

#[test]
fn a_notice_that_stops_coming_round_still_waits_for_its_node() {
    let mut world = World::new();
    send(&mut world, Notice { instance: "i-2".into(), ..maintenance(0, 90_000) });
    world.advance_to(150);
    assert!(!world.plan().forgets_subject && world.plan().timer.awaits_view);
    world.advance_to(181);
    assert!(world.plan().forgets_subject);
}

#[test]
fn a_reboot_does_not_return_a_node_whose_host_is_being_retired() {
    let mut retirement = record("r", Cause::ScheduledMaintenance, Some(600));
    let description = Some("instance-retirement".into());
    retirement.spec.notice = Some(NoticeOrigin { description, ..maintenance(0, 600).origin });
    let mut world = World::with(retirement, []);
    world.settle();
    for (second, phase) in [(100, Phase::Drained), (700, Phase::Finished)] {
        world.advance_to(second);
        world.edit_node(|node| {
            (node.boot_id, node.readiness_since) = (Some(second.to_string()), Some(at(second)))
        });
        world.advance_to(second + 550);
        world.settle();
        assert_eq!(world.phase("r"), phase);
    }
}

#[test]
fn a_flap_does_not_end_maintenance_that_has_yet_to_fence() {
    let mut late = record("m", Cause::ScheduledMaintenance, Some(20));
    (late.spec.notice, late.status.boot_id) = (Some(maintenance(0, 20).origin), Some("boot-1".into()));
    let mut world = World::with(late, []);
    world.advance_to(70);
    world.edit_node(|node| node.readiness_since = Some(at(60)));
    world.settle();
    assert_eq!(world.phase("m"), Phase::Drained);
}
