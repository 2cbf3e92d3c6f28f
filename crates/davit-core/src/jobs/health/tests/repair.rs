//! When a repair rule makes a record, and when repair halts.

use serde_json::json;

use crate::{
    cluster::{ConditionStatus, Marker, Node, Pod},
    disruption::{DisruptionAction, Phase, Policy, Record, RepairOrigin},
    jobs::{
        Action, Observation,
        health::{power::Power, settings::HealthMode},
    },
    kernel::{Cause, Key, Outcome, Update},
    testing::*,
};

fn only_record(world: &World) -> &Record {
    let [record] = world.view.records().iter().collect::<Vec<_>>()[..] else {
        panic!("there is not one record")
    };
    record
}

#[test]
fn a_condition_that_outlasts_its_rule_drains_the_node_and_recovery_gives_it_back() {
    let mut world = repairing(5, "KeepFenced");
    world.report(0, "KernelDeadlock", ConditionStatus::True);
    world.advance_to(59);
    assert_eq!(world.fenced(), NONE);
    world.advance_to(60);
    assert_eq!((world.fenced(), only_record(&world).spec.cause), (vec![0], Cause::Unhealthy));
    assert_eq!(world.view.slots().len(), 1, "a Ready node needs a slot");

    // Falling silent is no recovery.
    world.report(0, "Ready", ConditionStatus::False);
    world.report(0, "KernelDeadlock", ConditionStatus::Unknown);
    assert_eq!(world.fenced(), [0]);
    world.report(0, "Ready", ConditionStatus::True);
    assert_eq!((world.fenced(), only_record(&world).status.phase), (vec![], Some(Phase::Finished)));
}

#[test]
fn a_hung_machine_is_drained_past_its_markers_and_then_handed_to_cluster_api() {
    let mut world = repairing(5, "Remediate");
    world.change(0, |node| node.machine = Some(Key::new("fleet", "m0")));
    world.put_pod(with(replica("held", 0), |it| {
        it.marker = Some(Marker::DoNotDisrupt { key: "a-marker", until: None })
    }));
    world.put_pod(Pod { grace_ends: Some(at(30)), ..replica("stuck", 0) });
    world.report(0, "Ready", ConditionStatus::Unknown);
    let is_remediated = |actions: &[Action]| {
        actions.iter().any(|it| matches!(it, Action::Disruption(DisruptionAction::Remediate { .. })))
    };
    world.advance_to(89);
    let applied = world.settle();
    assert!(pod_steps(&applied) == ["evict held"] && !is_remediated(&applied));
    world.advance_to(90);
    assert!(is_remediated(&world.settle()));
    world.advance_to(91);
    world.settle();
    world.report(0, "Ready", ConditionStatus::True);
    assert_eq!(world.fenced(), [0], "it is too late to give it back");
}

#[test]
fn repair_halts_and_says_so_while_too_much_of_the_pool_is_unhealthy() {
    let mut world = repairing(5, "Replace");
    world.report(0, "Ready", ConditionStatus::Unknown);
    world.advance_to(59);
    world.report(1, "KernelDeadlock", ConditionStatus::True);
    world.advance_to(60);
    assert_eq!((world.fenced(), world.view.records().iter().count()), (vec![], 0));
    let halted = &world.policy("all").conditions.as_ref().unwrap()[1];
    assert!(halted.status == "True" && halted.message.starts_with("2 of the 5 nodes"), "{halted:?}");

    world.report(1, "KernelDeadlock", ConditionStatus::False);
    world.put_pod(Pod { grace_ends: Some(at(330)), ..replica("stuck", 0) });
    assert_eq!(world.fenced(), NONE, "it cools down first");
    world.advance_to(360);
    assert_eq!(world.fenced(), [0]);
    world.change(0, |node| node.provider_id = Some("aws:///zone/i-0".into()));
    world.report(1, "KernelDeadlock", ConditionStatus::True);
    world.advance_to(390);
    world.power(0, Power::MaybeOn);
    assert!(
        world
            .settle()
            .iter()
            .all(|action| !matches!(action, Action::Disruption(DisruptionAction::ReplaceMachine { .. })))
    );
    assert!(only_record(&world).status.message.as_ref().unwrap().contains("repair has halted"));
}

#[test]
fn a_node_in_other_hands_a_cancelled_repair_and_a_removed_rule_are_left_alone() {
    let due = |prepare: &dyn Fn(&mut World)| {
        let mut world = repairing(5, "KeepFenced");
        prepare(&mut world);
        world.settle();
        world.report(0, "Ready", ConditionStatus::Unknown);
        world.advance_to(60);
        world.settle();
        world
    };
    let is_repaired = |world: World| world.view.records().iter().any(|record| record.spec.repair.is_some());
    assert!(!is_repaired(due(&|world| world.change(0, |node| node.is_rebooting = true))));
    assert!(!is_repaired(due(&|world| world.ask(0, Cause::Manual, None))));
    assert!(!is_repaired(due(&|world| world.settings.health.mode = HealthMode::Off)));

    let mut world = due(&|_| ());
    let name = only_record(&world).meta.key.name.clone();
    world.edit_record(&name, |spec| spec.cancelled = true);
    assert_eq!((world.fenced(), only_record(&world).status.phase), (vec![], Some(Phase::Cancelled)));

    let mut world = due(&|_| ());
    world.put_policy("all", json!({"settleTimeout": "never"}));
    assert_eq!(world.fenced(), [0], "a policy that is invalid has not lost its rule");
    world.delete::<Policy>("", "all");
    assert_eq!(world.fenced(), NONE);
}

#[test]
fn a_node_that_recovers_while_its_replacement_is_ordered_stays_fenced_until_that_cannot_land() {
    let mut world = repairing(5, "Replace");
    let unanswered = |action: &Action| {
        matches!(action, Action::Disruption(DisruptionAction::ReplaceMachine { .. }))
            .then(|| Outcome::Unknown("no answer".into()))
    };
    world.change(0, |node| node.provider_id = Some("aws:///zone/i-0".into()));
    world.report(0, "KernelDeadlock", ConditionStatus::True);
    world.advance_to(60);
    world.settle_with(unanswered);
    world.report(0, "KernelDeadlock", ConditionStatus::False);
    for (second, is_fenced) in [(104, true), (105, false)] {
        world.advance_to(second);
        world.settle_with(unanswered);
        assert_eq!(world.numbered(0).note.is_some(), is_fenced, "at {second} s");
    }
}

#[test]
fn a_view_from_before_the_failure_shows_no_recovery() {
    let mut world = repairing(5, "KeepFenced");
    let repair = Some(Box::new(RepairOrigin { condition: "Ready".into(), status: ConditionStatus::Unknown }));
    let mut made = record("r", Cause::Unhealthy, None);
    (made.meta.created, made.spec.node_name, made.spec.repair) = (at(0), Some("n0".into()), repair);
    made.spec.node_uid = Some(world.numbered(0).meta.uid.clone());
    world.put_record(made);
    world.view.observe(Observation::Node(Update::Current(at(-15))));
    let refuses = |action: &Action| {
        matches!(action, Action::Disruption(DisruptionAction::Fence { .. }))
            .then(|| Outcome::Unknown("no answer".into()))
    };
    world.settle_with(refuses);
    assert!(!only_record(&world).has_ended());
    world.advance_to(1);
    world.settle_with(refuses);
    assert_eq!(only_record(&world).status.phase, Some(Phase::Finished));
}

#[test]
fn repair_stops_taking_machines_from_a_pool_that_gets_none_back() {
    let mut world = repairing(10, "Replace");
    for number in 0..3 {
        world.change(number, |node| node.provider_id = Some(format!("aws:///zone/i-{number}")));
        world.report(number, "Ready", ConditionStatus::Unknown);
        world.pass(60);
        world.power(number, Power::MaybeOn);
        let is_replaced = world
            .settle()
            .iter()
            .any(|it| matches!(it, Action::Disruption(DisruptionAction::ReplaceMachine { .. })));
        assert_eq!(is_replaced, number < 2, "n{number}");
        if is_replaced {
            world.pass(1);
            world.power(number, Power::MaybeOn);
            world.settle();
            world.delete::<Node>("", &format!("n{number}"));
            world.pass(2);
            world.settle();
        }
    }
    let halted = &world.policy("all").conditions.as_ref().unwrap()[1];
    assert!(halted.message.contains("or gone with no replacement (2)"), "{halted:?}");
}

#[test]
fn a_condition_from_a_backup_is_watched_before_it_counts_and_one_from_the_future_still_does() {
    for (since, due) in [(-86_400, 30), (86_400, 60)] {
        let mut world = repairing(5, "KeepFenced");
        world.report(0, "Ready", ConditionStatus::Unknown);
        world.change(0, |node| node.conditions[0].since = Some(at(since)));
        world.advance_to(due - 1);
        assert_eq!(world.fenced(), NONE);
        world.advance_to(due);
        assert_eq!(world.fenced(), [0]);
    }
}
