//! Scheduled maintenance: when its record is due, and what moves or ends it.

use crate::{
    disruption::{
        action::{DisruptionAction, Revision},
        record::{NoticeOrigin, Phase},
    },
    jobs::{
        Action,
        notices::{Intent, Message, Notice, Reading, store_notice},
    },
    kernel::{Cause, Outcome, Subject, time::seconds},
    testing::*,
};

#[test]
fn maintenance_drains_at_its_lead_time_and_a_pdb_keeps_half_of_that() {
    let mut world = World::with(
        record("m", Cause::ScheduledMaintenance, Some(100_000)),
        [with(pod("a"), |it| it.grace = seconds(3600))],
    );
    world.put_pdb(pdb("a", 0));
    world.settle();
    assert_eq!(
        (world.phase("m"), world.node().cordoned, world.plan().timer.wake_at),
        (Phase::Scheduled, false, Some(at(98_200)))
    );
    world.advance_to(99_099);
    assert_eq!((pod_steps(&world.settle()).len(), world.node().cordoned), (0, true));
    world.advance_to(99_100);
    assert_eq!(pod_steps(&world.settle()), ["mark a", "delete a"]);
}

#[test]
fn a_node_is_given_back_when_its_maintenance_is_postponed_or_its_window_closes() {
    let mut world = World::with(record("m", Cause::ScheduledMaintenance, Some(600)), []);
    world.settle();
    world.edit_record("m", |spec| (spec.deadline, spec.window_end) = (Some(at(9000)), Some(at(9900))));
    for (second, phase) in [(1, Phase::Scheduled), (9899, Phase::Drained), (9900, Phase::Finished)] {
        world.advance_to(second);
        world.settle();
        assert_eq!((world.phase("m"), world.node().cordoned), (phase, phase == Phase::Drained));
    }
}

#[test]
fn an_events_notices_end_the_same_in_any_order() {
    let notice = |time, deadline: Option<i64>| Notice {
        intent: if deadline.is_some() { Intent::Disrupt } else { Intent::Withdraw },
        deadline: deadline.map(at),
        identity: Some("event".into()),
        origin: NoticeOrigin { time: at(time), channel: Some("queue".into()), ..NoticeOrigin::default() },
        ..Notice::default()
    };
    for seed in 0..100 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut notices, is_closed) =
            (vec![notice(1, Some(5000)), notice(2, Some(7000)), notice(3, Some(5000))], rng.bool());
        if is_closed {
            notices.push(notice(4, None));
        }
        notices.extend(notices.clone());
        rng.shuffle(&mut notices);
        let (mut world, name) = (World::new(), notices[0].record_name());
        for notice in &notices {
            if let Some(action) =
                store_notice(&name.clone().into(), notice, world.node(), world.view.records().named(&name))
            {
                assert!(
                    is_closed
                        || !matches!(
                            action,
                            Action::Disruption(DisruptionAction::ReviseRecord {
                                revision: Revision::Cancel,
                                ..
                            })
                        )
                );
                world.finish(&action, Outcome::Applied);
            }
        }
        let spec = &world.record(&name).spec;
        assert!(
            if is_closed { spec.cancelled } else { spec.deadline == Some(at(5000)) },
            "seed {seed}: {spec:?}"
        );
    }
}

#[test]
fn maintenance_that_comes_again_gets_a_new_record_and_the_finished_ones_stay_up_to_a_limit() {
    let notice = Notice {
        instance: "i-1".into(),
        cause: Cause::ScheduledMaintenance,
        deadline: Some(at(90_000)),
        origin: NoticeOrigin { time: at(0), ..NoticeOrigin::default() },
        ..Notice::default()
    };
    let first = notice.record_name();
    let name = |number| if number == 1 { first.to_string() } else { format!("{first}-{number}") };
    let finished = |number| {
        let mut record = record(&name(number), Cause::ScheduledMaintenance, Some(-100));
        (record.status.phase, record.meta.uid) = (Some(Phase::Finished), format!("old-{number}").into());
        record
    };
    for (last, new, count) in [(1, 2, 2), (2, 3, 3), (8, 8, 8)] {
        let mut world = World::with(finished(1), []);
        (2..=last).for_each(|number| world.put_record(finished(number)));
        // The second copy finds the new record.
        for id in ["m", "copy"] {
            world.subject = Subject::Message(id.into());
            world.view.receive(Message {
                id: id.into(),
                receipt: None,
                sent_at: at(0),
                received_at: at(0),
                reading: Reading::Notices(vec![notice.clone()]),
            });
            world.settle();
        }
        let live = world.view.records().iter().filter(|record| !record.has_ended());
        let live: Vec<_> = live.map(|it| (it.meta.key.name.to_string(), it.spec.deadline)).collect();
        assert_eq!(live, [(name(new), Some(at(90_000)))]);
        assert_eq!(world.view.records().iter().count(), count);
    }
}
