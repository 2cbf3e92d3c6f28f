//! Which notifications a drain leads to, whoever leads and however it ends.

use jiff::Timestamp;

use super::{
    notification::{Notification, Stages},
    outbox::Outbox,
};
use crate::{
    cluster::Pod,
    disruption::{DisruptionAction, DrainOutcome, NoticeOrigin, Phase, Record, Stage},
    jobs::{Action, Observation, Plan, Situation, View},
    kernel::{
        Cause, History, Outcome, Subject, Update,
        time::{after, seconds},
    },
    nth::NthEvent,
    testing::*,
};

/// One leader's outbox, beside the world that it follows.
struct Leader {
    outbox: Outbox,
    unanswered: Vec<Notification>,
}

impl Leader {
    fn new(stages: Stages) -> Self {
        Self { outbox: Outbox::new(stages), unanswered: Vec::new() }
    }

    fn plan(&mut self, world: &World) -> Plan {
        let mut plan = world.plan();
        let situation = Situation::new(&world.view, &world.history, &world.settings, world.now);
        self.unanswered.extend(self.outbox.follow(situation.shared(), &world.subject, &mut plan));
        plan
    }

    /// Carries out one planned action, if any is left that the server takes.
    fn step(&mut self, world: &mut World) -> bool {
        let is_new = |action: &Action| world.history.last(action.key().step, &action.key().object).is_none();
        let mut actions = self.plan(world).actions.into_iter().chain(world.plan_for(&Subject::Queue).actions);
        let Some(action) =
            actions.find(|action| is_new(action) || world.servers_answer(action) == Outcome::Applied)
        else {
            return false;
        };
        world.finish(&action, world.servers_answer(&action));
        true
    }

    fn work(&mut self, world: &mut World) {
        assert!((0..500).any(|_| !self.step(world)), "it never settles");
    }

    /// Works with a receiver that answers, and returns what that got.
    fn deliver(&mut self, world: &mut World) -> Vec<Notification> {
        let mut delivered = Vec::new();
        loop {
            self.work(world);
            let Some(notification) = self.unanswered.pop() else { return delivered };
            self.outbox.settle(&notification);
            delivered.push(notification);
        }
    }
}

/// `None` is a start.
fn outcomes(notifications: &[Notification]) -> Vec<Option<DrainOutcome>> {
    notifications.iter().map(|notification| notification.drain.end.as_ref().map(|end| end.outcome)).collect()
}

fn blocked(record: Record) -> World {
    let mut world = World::with(record, [pod("a"), pod("held")]);
    world.settings.disruption.drain.overrides_pdbs = false;
    world.put_pdb(pdb("held", 0));
    world.edit_node(|node| node.labels = [("pool", "web")].into_iter().collect());
    world
}

fn delete_record(world: &mut World, name: &str) {
    let meta = world.record(name).meta.clone();
    world.view.observe(Observation::Record(Update::Missing(meta)));
}

#[test]
fn several_records_of_one_node_make_one_start_and_one_end() {
    let (mut world, mut leader) = (blocked(manual()), Leader::new(Stages::Both));
    world.put_pod(Pod { belongs_to_node: true, ..pod("daemon") });
    let start = leader.deliver(&mut world);
    assert_eq!(outcomes(&start), [None]);
    assert_eq!(start[0].record.spec.cause, Cause::Manual);

    world.put_record(spot());
    assert_eq!(leader.deliver(&mut world), []);
    world.put_pdb(pdb("held", 1));
    let end = leader.deliver(&mut world);
    assert_eq!(outcomes(&end), [Some(DrainOutcome::Drained)]);
    assert_eq!(end[0].record.spec.cause, Cause::SpotInterruption);
    assert_eq!(end[0].drain.id, start[0].drain.id);
    assert_eq!(end[0].drain.pods, ["app/a", "app/held"]);
    assert_eq!(end[0].drain.other_pods, ["app/daemon"]);

    world.put_record(record("late", Cause::Manual, None));
    assert_eq!(leader.deliver(&mut world), []);
    assert_eq!(Leader::new(Stages::Both).deliver(&mut world), []);
}

#[test]
fn a_second_leader_keeps_the_end_that_the_first_has_stored() {
    let (mut world, mut slow) = (blocked(manual()), Leader::new(Stages::Both));
    slow.deliver(&mut world);
    world.put_pdb(pdb("held", 1));
    let writes_end = |plan: Plan| {
        plan.actions.iter().filter_map(Action::as_shared).any(|action| {
            matches!(action, DisruptionAction::SetStatus { status, .. }
                if status.notification.as_ref().is_some_and(|drain| drain.end.is_some()))
        })
    };
    while !writes_end(slow.plan(&world)) {
        assert!(slow.step(&mut world), "the drain never ends");
    }
    let ended_at =
        |world: &World| Some(world.record("manual").status.notification.as_ref()?.end.as_ref()?.at);
    assert_eq!(ended_at(&world), None);
    world.pass(1);
    Leader::new(Stages::Both).work(&mut world);
    assert_eq!(ended_at(&world), Some(world.now));
    slow.work(&mut world);
    assert_eq!(ended_at(&world), Some(world.now));
}

#[test]
fn a_leader_that_missed_the_end_of_a_drain_keeps_the_later_one_that_another_has_stored() {
    let (mut world, mut leader) = (blocked(manual()), Leader::new(Stages::Both));
    leader.deliver(&mut world);
    let mut record = world.record("manual").clone();
    let later = record.status.notification.as_mut().unwrap();
    (later.id, later.started_at) = ("later".into(), after(later.started_at, seconds(1)));
    world.put_record(record);
    leader.deliver(&mut world);
    assert_eq!(world.record("manual").status.notification.as_ref().unwrap().id, "later");
}

#[test]
fn a_leader_keeps_the_pods_that_another_has_stored_for_the_same_drain() {
    let (mut world, mut leader) = (blocked(manual()), Leader::new(Stages::Both));
    leader.deliver(&mut world);
    let mut record = world.record("manual").clone();
    record.status.notification.as_mut().unwrap().pods = vec!["app/held".into()];
    world.put_record(record);
    leader.deliver(&mut world);
    assert_eq!(world.record("manual").status.notification.as_ref().unwrap().pods, ["app/held"]);
}

#[test]
fn only_the_chosen_stage_is_told() {
    for (stages, stage) in [(Stages::Start, Stage::Start), (Stages::End, Stage::End)] {
        let told = Leader::new(stages).deliver(&mut World::with(manual(), [pod("a")]));
        assert_eq!(told.iter().map(|told| told.stage).collect::<Vec<_>>(), [stage]);
    }
}

#[test]
fn a_drain_ends_while_its_start_is_unanswered_and_the_end_is_told_after_it() {
    let (mut world, mut leader) = (World::with(manual(), [pod("a")]), Leader::new(Stages::Both));
    leader.work(&mut world);
    assert_eq!(world.phase("manual"), Phase::Drained);
    assert_eq!(outcomes(&leader.unanswered), [None]);
    assert_eq!(outcomes(&leader.deliver(&mut world)), [None, Some(DrainOutcome::Drained)]);
}

#[test]
fn a_cancelled_or_deleted_record_is_told_as_cancelled_and_the_next_drain_is_told_too() {
    let cancel: fn(&mut World) = |world| world.edit_record("manual", |spec| spec.cancelled = true);
    for undo in [cancel, |world| delete_record(world, "manual")] {
        let (mut world, mut leader) = (blocked(manual()), Leader::new(Stages::Both));
        let first = leader.deliver(&mut world);
        undo(&mut world);
        let told = leader.deliver(&mut world);
        assert_eq!(outcomes(&told), [Some(DrainOutcome::Cancelled)]);
        assert_eq!(told[0].drain.end.as_ref().unwrap().pods_left, ["app/held"]);
        assert!(world.view.records().iter().all(|record| record.status.notification.is_none()));

        world.advance_to(10);
        world.put_record(spot());
        let second = leader.deliver(&mut world);
        assert_eq!(outcomes(&second), [None]);
        assert_ne!(second[0].id(), first[0].id());
    }
}

#[test]
fn a_deadline_that_passes_with_pods_left_is_the_only_end() {
    let (mut world, mut leader) = (blocked(spot()), Leader::new(Stages::End));
    world.advance_to(119);
    assert_eq!(leader.deliver(&mut world), []);
    assert_eq!(leader.plan(&world).timer.wake_at, Some(at(120)));
    world.advance_to(120);
    let told = leader.deliver(&mut world);
    assert_eq!(outcomes(&told), [Some(DrainOutcome::DeadlinePassed)]);
    assert_eq!(told[0].drain.end.as_ref().unwrap().pods_left, ["app/held"]);
    world.put_pdb(pdb("held", 1));
    assert_eq!(leader.deliver(&mut world), []);
}

#[test]
fn a_drain_that_outlasts_the_nodes_grace_period_ends_then() {
    let (mut world, mut leader) = (blocked(manual()), Leader::new(Stages::End));
    world.settings.disruption.drain.node_grace = Some(seconds(60));
    assert_eq!(leader.deliver(&mut world), []);
    world.advance_to(60);
    assert_eq!(outcomes(&leader.deliver(&mut world)), [Some(DrainOutcome::DeadlinePassed)]);
}

#[test]
fn a_cordon_is_not_told_as_drained_and_the_drain_that_follows_it_is_told_too() {
    let mut advice = record("advice", Cause::Rebalance, None);
    advice.spec.notice = Some(NoticeOrigin::default());
    let (mut world, mut leader) = (World::with(advice, [pod("a")]), Leader::new(Stages::End));
    (world.settings.disruption.causes.cordon_on_rebalance, world.settings.disruption.heeds_policies) =
        (true, false);
    let cordon = leader.deliver(&mut world);
    assert_eq!(outcomes(&cordon), [Some(DrainOutcome::Cordoned)]);

    world.put_record(spot());
    let drain = leader.deliver(&mut world);
    assert_eq!(outcomes(&drain), [Some(DrainOutcome::Drained)]);
    assert_ne!(drain[0].id(), cordon[0].id());
    assert_eq!(Leader::new(Stages::End).deliver(&mut world), []);
}

#[test]
fn a_new_leader_tells_of_a_node_that_is_gone_with_the_pods_and_labels_it_had() {
    let mut world = blocked(spot());
    Leader::new(Stages::Both).deliver(&mut world);
    world.view.observe(Observation::Node(Update::Missing(world.node().meta.clone())));
    let told = Leader::new(Stages::Both).deliver(&mut world);
    assert_eq!(outcomes(&told), [Some(DrainOutcome::NodeGone)]);
    assert_eq!(told[0].drain.pods, ["app/a", "app/held"]);
    assert_eq!(told[0].drain.node_labels, ["pool=web"]);
    assert_eq!(Leader::new(Stages::Both).deliver(&mut world), []);
}

#[test]
fn a_crash_at_any_step_loses_no_notification_and_changes_no_id() {
    for steps in 0..12 {
        let (mut world, mut first) = (World::with(spot(), [pod("a"), pod("b")]), Leader::new(Stages::Both));
        for _ in 0..steps {
            first.step(&mut world);
        }
        world.history = History::new(world.now);
        let told = Leader::new(Stages::Both).deliver(&mut world);
        assert_eq!(outcomes(&told), [None, Some(DrainOutcome::Drained)], "after {steps} steps");
        assert!(first.unanswered.iter().all(|lost| lost.id() == told[0].id()));
    }
}

#[test]
fn a_drain_that_ended_before_the_webhook_was_set_is_not_told() {
    let mut world = World::with(manual(), [pod("a")]);
    world.settle();
    assert_eq!(world.record("manual").status.notification, None);
    let mut leader = Leader::new(Stages::Both);
    assert_eq!(leader.plan(&world).actions, []);
    assert_eq!(leader.unanswered, []);
}

#[test]
fn records_get_the_event_ids_and_kinds_of_nth() {
    let time: Timestamp = "2026-03-05T14:07:09Z".parse().unwrap();
    let event = |cause, channel: &str| {
        let mut record = record("name", cause, None);
        record.spec.deadline = Some(after(time, seconds(120)));
        record.spec.notice = Some(NoticeOrigin {
            time,
            action: Some("terminate".into()),
            channel: Some(channel.into()),
            id: Some("e-1".into()),
            description: Some("system-reboot".into()),
            ..NoticeOrigin::default()
        });
        NthEvent::of(&record)
    };
    for (cause, channel, kind, id) in [
        (Cause::SpotInterruption, "queue", "SPOT_ITN", "spot-itn-event-652d31"),
        (Cause::Rebalance, "queue", "REBALANCE_RECOMMENDATION", "rebalance-recommendation-event-652d31"),
        (Cause::ScheduledMaintenance, "queue", "SCHEDULED_EVENT", "aws-health-scheduled-change-event-652d31"),
        (Cause::ScaleIn, "queue", "ASG_LIFECYCLE", "asg-lifecycle-term-652d31"),
        (Cause::InstanceStopped, "queue", "STATE_CHANGE", "ec2-state-change-event-652d31"),
        (
            Cause::SpotInterruption,
            "imds",
            "SPOT_ITN",
            "spot-itn-1f0ee387e4b81ce8bf56eb35a669d7bb97114f80c7b7d74f683f3ab906d116f2",
        ),
        (
            Cause::Rebalance,
            "imds",
            "REBALANCE_RECOMMENDATION",
            "rebalance-recommendation-cebcd5528c9dad39b294973fa6abb53042e2d4af77428bbd98caecb9fdd94920",
        ),
        (Cause::ScheduledMaintenance, "imds", "SCHEDULED_EVENT", "e-1"),
        (Cause::SpotInterruption, "gce", "SPOT_ITN", "name"),
    ] {
        let event = event(cause, channel);
        assert_eq!((event.kind, &*event.id), (kind, id));
    }
    assert_eq!(
        event(Cause::ScheduledMaintenance, "imds").description,
        "system-reboot will occur between 5 Mar 2026 14:09:09 GMT and  because system-reboot\n"
    );
    assert_eq!(NthEvent::of(&manual()).kind, "MANUAL");
}

#[test]
fn a_drain_is_told_of_while_the_list_of_all_pods_fails() {
    let mut world = World::new();
    let node = world.node().clone();
    world.view = View::default();
    world.view.observe(Observation::Pod(Update::Failed("no".into())));
    world.put_node(node);
    world.put_record(spot());
    world.advance_to(0);
    let told = Leader::new(Stages::Both).deliver(&mut world);
    assert_eq!(outcomes(&told), [None, Some(DrainOutcome::Drained)]);
}

#[test]
fn the_end_names_the_apps_that_are_short_and_why() {
    let owner = Some(crate::cluster::Owner::new("app", "Deployment", "web").into());
    let mut world = World::with(spot(), [Pod { owner, ..pod("web-1") }]);
    let end = Leader::new(Stages::End).deliver(&mut world).remove(0).drain.end.unwrap();
    let told: Vec<_> = end.short_workloads.iter().map(ToString::to_string).collect();
    assert_eq!(told, ["Deployment app/web has 0 of 1 pods Ready, because of SpotInterruption of n"]);
}
