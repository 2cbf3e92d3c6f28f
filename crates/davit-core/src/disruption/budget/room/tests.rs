//! A voluntary drain waits for room, asks for it, and goes on when it is there.

use serde_json::json;

use crate::{
    cluster::{Marker, Owner, Pod, Readiness, VolumeClaim},
    disruption::{BlockerReason, DisruptionAction, Phase, QueueReason, Record},
    jobs::{Observation, Situation},
    kernel::{Cause, Refusal, Step, Update},
    testing::*,
    whatif::release,
};

type Change = fn(&mut World);

/// Only `n0` is large enough for the pod `big`, and its drain has been asked for.
fn only_home() -> World {
    let mut world = tight(&[8, 2, 2]);
    world.put_pod(needing(6, "gpu", "big", 0));
    world.ask(0, Cause::Manual, None);
    world
}

fn reason(world: &World, number: usize) -> Option<QueueReason> {
    world.record(&format!("r{number}")).status.queue.as_ref().map(|queue| queue.reason)
}

fn placeholders(world: &mut World) -> usize {
    world.settle();
    world.view.placeholders().count()
}

#[test]
fn a_drain_with_no_room_names_the_pod_takes_no_slot_and_starts_when_room_appears() {
    let mut world = only_home();
    let told = world.told(0);
    assert!(told.contains("room for pod app/big") && told.contains("Insufficient cpu"), "{told}");
    assert_eq!((reason(&world, 0), world.view.slots().len()), (Some(QueueReason::NoRoom), 0));

    world.ask(1, Cause::Manual, None);
    assert_eq!(world.fenced(), [1], "it holds up nobody behind it");
    assert_eq!(placeholders(&mut world), 1);

    world.resize_node(2, 8);
    let steps: Vec<_> = world.settle().iter().map(|action| action.key().step).collect();
    let place = |step| steps.iter().position(|it| *it == step).unwrap();
    assert!(place(Step::DeletePlaceholder) < place(Step::Evict));
    assert_eq!((world.phase("r0"), placeholders(&mut world)), (Phase::Drained, 0));
}

#[test]
fn what_need_not_wait_for_room_does_not() {
    let changes: [(&str, Change); 9] = [
        ("a cordon alone", |world| {
            world.put_policy("all", json!({"causes": [{"cause": "Manual", "action": "Cordon"}]}))
        }),
        ("a notice", |world| world.ask(0, Cause::SpotInterruption, Some(120))),
        ("a deadline that has come near", |world| {
            world.ask(0, Cause::Manual, Some(60));
            world.advance_to(25);
        }),
        ("an overrule", |world| world.edit_record("r0", |spec| spec.ignore_room = true)),
        ("a policy", |world| world.put_policy("all", json!({"drain": {"waitForRoom": false}}))),
        ("a pod that is not Ready", |world| {
            world.put_pod(Pod { ready: false, ..needing(6, "gpu", "big", 0) })
        }),
        ("a Job's pod", |world| {
            let owner = Some(Owner::new("app", "Job", "gpu").into());
            world.put_pod(Pod { owner, ..needing(6, "gpu", "big", 0) });
        }),
        ("a pod that stays", |world| {
            world.put_pod(with(needing(6, "gpu", "big", 0), |it| it.marker = Some(Marker::Skip)));
        }),
        ("a node that is not Ready", |world| world.change(0, |node| node.readiness = Readiness::NotReady)),
    ];
    for (what, change) in changes {
        let mut world = only_home();
        change(&mut world);
        assert_eq!((world.fenced(), world.phase("r0")), (vec![0], Phase::Drained), "{what}");
        assert_eq!(placeholders(&mut world), 0, "{what}");
    }
}

#[test]
fn overruling_room_and_markers_leaves_a_pdb_in_force() {
    let mut world = only_home();
    let marker = Marker::DoNotDisrupt { key: "a-marker", until: None };
    world.put_pod(with(needing(1, "batch", "marked", 0), |it| it.marker = Some(marker)));
    world.put_pod(needing(1, "db", "guarded", 0));
    world.put_pdb(pdb("db", 0));
    world.change(0, |node| node.do_not_disrupt = Some("a-marker"));
    world.edit_record("r0", |spec| spec.ignore_room = true);
    assert_eq!(world.fenced(), NONE, "room is not the only thing to overrule");
    world.edit_record("r0", |spec| spec.ignore_do_not_disrupt = true);
    assert_eq!(pod_steps(&world.settle()), ["evict big", "evict marked"]);
    assert!(world.told(0).contains("PodDisruptionBudget app/db"));
}

#[test]
fn two_drains_do_not_count_on_the_same_room() {
    let mut world = tight(&[4, 4, 4]);
    world.put_policy("all", json!({"budgets": [{"nodes": 3}]}));
    world.put_pod(needing(3, "web", "a", 0));
    world.put_pod(needing(3, "api", "b", 1));
    world.put_pdb(pdb("web", 0));
    (0..2).for_each(|number| world.ask(number, Cause::Manual, None));
    assert_eq!((world.fenced(), reason(&world, 1)), (vec![0], Some(QueueReason::NoRoom)));
}

#[test]
fn room_that_goes_during_a_drain_holds_the_pod_and_is_asked_for() {
    let mut world = only_home();
    world.resize_node(1, 8);
    world.put_pdb(pdb("gpu", 0));
    assert_eq!(world.fenced(), [0]);
    world.put_pod(needing(6, "other", "squatter", 1));
    world.put_pdb(pdb("gpu", 1));
    assert!(world.told(0).contains("It would have no room"));
    assert_eq!(world.record("r0").status.blockers.as_ref().unwrap()[0].reason, BlockerReason::NoRoom);
    assert_eq!(placeholders(&mut world), 1);

    world.delete::<Pod>("app", "squatter");
    assert_eq!(pod_steps(&world.settle()), ["evict big"]);
    assert_eq!(placeholders(&mut world), 0);
}

#[test]
fn a_kind_that_a_verdict_needs_holds_the_drain_by_name() {
    let mut world = tight(&[4, 4]);
    world.put_pod(with(needing(1, "db", "a", 0), |it| it.claims = vec!["data".into()]));
    world.view.observe(Observation::VolumeClaim(Update::<VolumeClaim>::Failed("forbidden".into())));
    world.ask(0, Cause::Manual, None);
    assert_eq!(world.fenced(), NONE);
    assert!(world.told(0).contains("PersistentVolumeClaims"));
}

#[test]
fn every_replica_of_a_workload_that_lacks_room_gets_a_placeholder_which_avoids_the_node() {
    let mut world = tight(&[8, 4]);
    for (cores, app, name) in [(3, "web", "a"), (3, "web", "b"), (0, "tiny", "c")] {
        world.put_pod(needing(cores, app, name, 0));
    }
    world.settings.disruption.room.placeholder_priority_class = Some("low".into());
    world.ask(0, Cause::Manual, None);
    let made = world.settle().into_iter().filter_map(|action| match action.as_shared()? {
        DisruptionAction::CreatePlaceholder(placeholder) => Some(placeholder.clone()),
        _ => None,
    });
    let made: Vec<_> = made.collect();
    assert_eq!(made.iter().map(|it| it.original.to_string()).collect::<Vec<_>>(), ["app/a", "app/b"]);
    let stand_in = &made[0].stand_in;
    assert_eq!((&*made[0].key.namespace, stand_in.priority_class.as_deref()), ("davit", Some("low")));
    assert!(stand_in.anti_affinity[0].selector.matches(&needing(3, "web", "a", 0).labels));
}

#[test]
fn placeholders_go_whatever_ends_the_wait() {
    let endings: [(&str, Change); 6] = [
        ("a cancellation", |world| world.cancel(0)),
        ("a deletion", |world| world.delete::<Record>("", "r0")),
        ("a pause", |world| world.put_policy("all", json!({"paused": true}))),
        ("the pod's going", |world| world.delete::<Pod>("app", "big")),
        ("--placeholders=false", |world| world.settings.disruption.room.makes_placeholders = false),
        ("--policies=false", |world| world.settings.disruption.heeds_policies = false),
    ];
    for (what, end) in endings {
        let mut world = only_home();
        assert_eq!(placeholders(&mut world), 1);
        end(&mut world);
        assert_eq!(placeholders(&mut world), 0, "{what}");
    }
    let mut world = only_home();
    world.settle();
    let undoings = release(Situation::new(&world.view, &world.history, &world.settings, world.now)).undoings;
    assert!(undoings.iter().flatten().any(|action| action.key().step == Step::DeletePlaceholder));
}

#[test]
fn a_request_that_is_not_met_is_withdrawn_and_made_again_later() {
    let mut world = only_home();
    let counts = [0, 599, 600, 1799, 1800].map(|second| {
        world.advance_to(second);
        placeholders(&mut world)
    });
    assert_eq!(counts, [1, 1, 0, 0, 1]);
}

#[test]
fn only_as_many_drains_ask_as_could_go_until_their_requests_are_old() {
    let mut world = tight(&[8, 8, 2]);
    for number in 0..2 {
        world.put_pod(needing(6, "gpu", &format!("big{number}"), number));
        world.ask(number, Cause::Manual, None);
    }
    assert_eq!(placeholders(&mut world), 1);
    world.advance_to(60);
    assert_eq!(placeholders(&mut world), 2);
}

#[test]
fn a_placeholder_that_is_refused_is_named_and_the_drain_still_starts_with_room() {
    let mut world = only_home();
    for _ in 0..2 {
        world.settle_with(failing(Step::CreatePlaceholder, refused(Refusal::Forbidden)));
        world.pass(1);
    }
    let message = world.record("r0").status.message.clone().unwrap();
    assert!(message.contains("could not ask an autoscaler"), "{message}");
    world.resize_node(1, 8);
    assert_eq!(world.fenced(), [0]);
}

#[test]
fn in_a_long_queue_that_lacks_room_each_record_is_judged_again_in_its_turn() {
    const NODES: usize = 200;
    let mut world = tight(&[4; NODES]);
    world.settings.disruption.room.makes_placeholders = false;
    for number in 0..NODES {
        world.put_pod(needing(if number == NODES - 1 { 3 } else { 4 }, "web", &format!("p{number}"), number));
        world.ask(number, Cause::Manual, None);
    }
    let play_queue = |world: &mut World| {
        for action in world.plan_for(&crate::kernel::Subject::Queue).actions {
            world.finish(&action, crate::kernel::Outcome::Applied);
        }
        world.pass(1);
    };
    (0..3).for_each(|_| play_queue(&mut world));
    assert!((0..NODES).all(|number| reason(&world, number) == Some(QueueReason::NoRoom)));
    world.resize_node(0, 7);
    (0..2).for_each(|_| play_queue(&mut world));
    assert_eq!(world.view.slots().iter().map(|slot| &*slot.node).collect::<Vec<_>>(), ["n199"]);
}
