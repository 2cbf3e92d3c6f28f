//! Drains that something stands in the way of: a deadline is still kept, and a drain ends or names what blocks it.

use crate::{
    cluster::{Attachment, Marker, NodeClaim, Owner, Pdb, Pod, Readiness, Toleration},
    disruption::record::{BlockerReason, Phase, Record, RecordStatus},
    jobs::{Action, Observation, Observed, karpenter::KarpenterMode},
    kernel::{
        ActionKey, Cause, History, Key, Meta, Outcome, Refusal, Step, Subject, Uid, Update, time::seconds,
    },
    testing::*,
};

fn fail<T: Observed>(world: &mut World) {
    world.view.observe(T::observed(Update::Failed("HTTP 500".into())));
}

fn lost() -> Outcome {
    Outcome::Unknown("failed calling webhook".into())
}

fn critical(name: &str) -> Pod {
    Pod { critical: true, ..pod(name) }
}

fn status<'a>(world: &'a World, name: &str) -> &'a RecordStatus {
    &world.record(name).status
}

fn reasons(world: &World, name: &str) -> Vec<BlockerReason> {
    status(world, name).blockers.iter().flatten().map(|blocker| blocker.reason).collect()
}

/// The server says yes, and does nothing.
fn accept_in_vain(world: &mut World, step: Step) -> bool {
    let Some(action) = world.plan().actions.into_iter().find(|action| action.key().step == step) else {
        return false;
    };
    world.history.note(action.key(), Outcome::Applied, world.now);
    true
}

/// Carries out all that is planned but for `step`.
fn settle_without(world: &mut World, step: Step) -> Vec<String> {
    let mut applied = Vec::new();
    let planned = |world: &World| [world.plan().actions, world.plan_for(&Subject::Queue).actions].concat();
    while let Some(action) = planned(world).into_iter().find(|action| action.key().step != step) {
        world.finish(&action, Outcome::Applied);
        applied.push(action);
    }
    pod_steps(&applied)
}

#[test]
fn an_unknown_kind_holds_a_voluntary_drain_by_name_and_no_other() {
    let kinds: [(fn(&mut World), _); 3] =
        [(fail::<Pdb>, "PodDisruptionBudgets"), (fail::<NodeClaim>, "NodeClaims"), (fail::<Pod>, "pods")];
    for (fail, kind) in kinds {
        for record in [manual(), spot(), record("in", Cause::ScaleIn, None)] {
            let (name, can_wait) = (record.meta.key.name.clone(), record.spec.cause.may_be_voluntary());
            let mut world = World::with(record, []);
            world.settings.karpenter = KarpenterMode::Assist;
            world.settle();
            world.put_pod(pod("a"));
            fail(&mut world);
            assert_eq!(pod_steps(&world.settle()).is_empty(), can_wait, "{kind}, {name}");
            if can_wait {
                let message = status(&world, &name).message.clone().unwrap();
                assert!(message.contains(&format!("list of {kind} (HTTP 500)")), "{message}");
                world.heal();
                world.settle();
            }
            assert_eq!(world.phase(&name), Phase::Drained, "{kind}, {name}");
        }
    }
}

#[test]
fn unknown_volumes_keep_only_a_voluntary_drain_from_ending() {
    for (record, phase) in [(manual(), Phase::Draining), (spot(), Phase::Drained)] {
        let name = record.meta.key.name.clone();
        let mut world = World::with(record, [pod("a")]);
        fail::<Attachment>(&mut world);
        world.settle();
        assert_eq!(world.phase(&name), phase);
    }
}

#[test]
fn a_node_whose_pods_cannot_be_listed_is_not_drained_and_says_so() {
    let mut world = World::with(spot(), []);
    fail::<Pod>(&mut world);
    world.settle_with(failing(Step::ListPods, lost()));
    assert_eq!(world.phase("spot"), Phase::Draining);
    assert!(status(&world, "spot").message.as_ref().unwrap().contains("list of pods"));
}

#[test]
fn with_pdbs_unknown_an_eviction_is_asked_for_again_and_its_refusal_is_overridden_in_time() {
    let mut world = World::with(spot(), [pod("a")]);
    world.put_pdb(pdb("a", 0));
    for (second, steps) in [(84, vec![]), (85, vec!["mark a", "delete a"])] {
        world.advance_to(second);
        fail::<Pdb>(&mut world);
        assert_eq!(pod_steps(&world.plan().actions), ["evict a"]);
        assert_eq!(pod_steps(&world.settle()), steps);
    }
}

#[test]
fn a_stale_view_holds_up_a_deadline_only_until_a_live_read() {
    let mut world = World::with(spot(), [pod("a")]);
    world.now = at(30);
    assert_eq!(pod_steps(&world.settle_with(failing(Step::ReadCause, lost()))), NOTHING);
    assert_eq!(pod_steps(&world.settle()), ["evict a"]);
}

#[test]
fn an_eviction_that_fails_without_a_denial_becomes_a_delete_at_the_delete_time() {
    let failures = [Refusal::Throttled, Refusal::Forbidden, Refusal::Outdated].map(refused);
    for outcome in failures.into_iter().chain([lost()]) {
        for overrides in [true, false] {
            let mut world = World::with(spot(), [pod("a")]);
            world.settings.disruption.drain.overrides_pdbs = overrides;
            let mut steps_at = |second| {
                world.advance_to(second);
                pod_steps(&world.settle_with(failing(Step::Evict, outcome.clone())))
            };
            assert_eq!(steps_at(84), NOTHING);
            assert_eq!(
                steps_at(85),
                if overrides { vec!["mark a", "delete a"] } else { vec![] },
                "{outcome:?}"
            );
        }
    }
}

#[test]
fn a_denial_is_never_overridden_and_outlives_a_few_failed_calls() {
    let mut world = World::with(spot(), [pod("a")]);
    let mut steps_at = |second, outcome| {
        world.advance_to(second);
        pod_steps(&world.settle_with(failing(Step::Evict, outcome)))
    };
    assert_eq!(steps_at(85, refused(Refusal::Denied)), NOTHING);
    assert_eq!(steps_at(89, refused(Refusal::Denied)), NOTHING);
    assert_eq!(steps_at(89, lost()), NOTHING);
    assert_eq!(steps_at(118, lost()), NOTHING);
    assert_eq!(steps_at(119, lost()), ["mark a", "delete a"]);
}

#[test]
fn a_denial_outlives_a_restore() {
    let mut world = World::with(spot(), [pod("a")]);
    world.advance_to(89);
    world.settle_with(failing(Step::Evict, refused(Refusal::Denied)));
    world.history.start_over(&History::new(world.now));
    world.advance_to(95);
    assert_eq!(pod_steps(&world.settle_with(failing(Step::Evict, lost()))), NOTHING);
}

#[test]
fn a_failing_annotation_or_condition_does_not_cost_a_pod_its_delete_time() {
    let mut world = World::with(spot(), [Pod { reads_annotations: true, ..pod("a") }]);
    world.put_pdb(pdb("a", 0));
    world.advance_to(85);
    let hangs = |action: &Action| matches!(action.key().step, Step::Annotate | Step::MarkTarget).then(lost);
    assert_eq!(pod_steps(&world.settle_with(hangs)), ["delete a"]);
    for step in [Step::Annotate, Step::MarkTarget] {
        assert_eq!(world.history.last(step, &Uid::from("uid-a")).unwrap().failures, 1);
    }
}

#[test]
fn an_accepted_eviction_that_the_pod_does_not_show_is_repeated_named_and_overridden() {
    for record in [manual(), spot()] {
        let (name, has_deadline) = (record.meta.key.name.clone(), record.spec.deadline.is_some());
        let mut world = World::with(record, [pod("a")]);
        for (second, is_sent) in [(0, true), (1, false), (2, true), (3, true), (85, true)] {
            world.advance_to(second);
            assert_eq!(settle_without(&mut world, Step::Evict), NOTHING);
            assert_eq!(accept_in_vain(&mut world, Step::Evict), is_sent, "at {second}");
        }
        assert_eq!(reasons(&world, &name), [BlockerReason::EvictionFailing]);
        world.advance_to(88);
        assert_eq!(settle_without(&mut world, Step::Evict).contains(&"delete a".into()), has_deadline);
    }
}

fn with_node_claim(mode: KarpenterMode, record: Record) -> World {
    let mut world = World::with(record, [pod("a")]);
    world.settings.karpenter = mode;
    let node_claim = NodeClaim { meta: meta("", "c"), instance: Some("i-1".into()), ..NodeClaim::default() };
    world.view.observe(Observation::NodeClaim(Update::Changed(node_claim)));
    world
}

#[test]
fn an_accepted_delete_that_the_node_claim_does_not_show_is_repeated_and_named() {
    let mut world = with_node_claim(KarpenterMode::Replace, spot());
    for (second, is_sent) in [(0, true), (4, false), (5, true), (6, true)] {
        world.advance_to(second);
        settle_without(&mut world, Step::DeleteNodeClaim);
        assert_eq!(accept_in_vain(&mut world, Step::DeleteNodeClaim), is_sent, "at {second}");
    }
    assert!(status(&world, "spot").message.as_ref().unwrap().contains("NodeClaim c to be deleted"));
}

#[test]
fn with_no_deadline_davit_evicts_if_karpenter_does_not_begin() {
    let mut world = with_node_claim(KarpenterMode::Assist, record("stop", Cause::InstanceStopped, None));
    assert_eq!(pod_steps(&world.settle()), NOTHING);
    world.advance_to(60);
    assert_eq!(pod_steps(&world.settle()), ["evict a"]);
}

/// Creates a pod on the node, and returns whether a new leader evicts it.
fn put_back(world: &mut World, second: i64, name: &str, owner: Option<&str>) -> bool {
    world.advance_to(second);
    world.history = History::new(world.now);
    let meta = Meta { uid: format!("{name}@{second}").into(), created: at(second), ..meta("app", name) };
    world.put_pod(Pod {
        meta,
        owner: owner.map(|owner| Owner::new("app", "Engine", owner).into()),
        ..pod(name)
    });
    pod_steps(&world.settle()).contains(&format!("evict {name}"))
}

#[test]
fn a_pod_that_is_put_back_is_evicted_a_few_times_and_then_named_for_good() {
    for (is_renamed, owner, pace, rounds) in
        [(false, None, 1, 4), (true, Some("engine"), 3600, 4), (true, None, 1, 8)]
    {
        let mut world = World::with(manual(), []);
        world.settle();
        let is_evicted = |round: &i64| {
            let name = if is_renamed { format!("a-{round}") } else { "a".into() };
            put_back(&mut world, round * pace, &name, owner)
        };
        assert_eq!((1..50).take_while(is_evicted).count(), rounds);
        assert!(!put_back(&mut world, 1_000_000, if is_renamed { "b" } else { "a" }, owner));
        assert_eq!(
            (world.phase("manual"), reasons(&world, "manual")[0]),
            (Phase::Draining, BlockerReason::Recreated)
        );
        assert_eq!(world.plan().actions, []);
    }
}

#[test]
fn a_loop_does_not_spare_another_workloads_late_pod() {
    let mut world = World::with(manual(), []);
    world.settle();
    assert_eq!((1..50).take_while(|second| put_back(&mut world, *second, "a", None)).count(), 4);
    assert!(put_back(&mut world, 60, "other", None));
}

#[test]
fn a_late_pod_is_evicted_only_once_its_round_is_stored() {
    let mut world = World::with(manual(), []);
    world.settle();
    world.advance_to(5);
    world.put_pod(Pod { meta: Meta { created: at(5), ..meta("app", "a") }, ..pod("a") });
    assert_eq!(pod_steps(&world.settle_with(failing(Step::SetStatus, lost()))), NOTHING);
    assert_eq!(pod_steps(&world.settle()), ["evict a"]);
}

#[test]
fn a_deadline_stops_a_pod_that_is_put_back_without_starting_the_loop_again() {
    let mut world = World::with(spot(), []);
    world.settle();
    assert_eq!((1..50).take_while(|second| put_back(&mut world, *second, "a", None)).count(), 4);
    for second in [85, 115] {
        world.advance_to(second);
        assert_eq!(pod_steps(&world.settle()), ["evict a"]);
        assert!(!put_back(&mut world, second + 1, "a", None));
    }
}

#[test]
fn a_deadline_stops_a_pod_that_tolerates_the_fence() {
    let mut world = World::with(spot(), []);
    world.settle();
    let tolerations = vec![Toleration { operator: "Exists".into(), ..Toleration::default() }];
    world.put_pod(with(Pod { bound_at: at(1), ..pod("a") }, |it| it.tolerations = tolerations));
    for (second, steps) in [(84, vec![]), (85, vec!["evict a"])] {
        world.advance_to(second);
        assert_eq!(pod_steps(&world.settle()), steps);
        assert_eq!(world.phase("spot"), Phase::Drained);
    }
}

#[test]
fn a_machine_that_outlives_one_deadline_is_still_held_to_the_next() {
    let mut world = World::with(spot(), []);
    world.put_record(record("later", Cause::SpotInterruption, Some(600)));
    world.settle();
    let tolerations = vec![Toleration { operator: "Exists".into(), ..Toleration::default() }];
    let late = Pod { meta: Meta { created: at(200), ..meta("app", "a") }, bound_at: at(200), ..pod("a") };
    world.put_pod(with(late, |it| it.tolerations = tolerations));
    for (second, pressing) in [(564, None), (565, Some(at(600)))] {
        world.advance_to(second);
        assert_eq!(world.plan().actions.iter().find_map(Action::pressing_deadline), pressing);
    }
}

#[test]
fn an_overdue_pod_counts_as_gone_only_once_its_node_has_long_been_unready() {
    for readiness in [Readiness::NotReady, Readiness::Unreachable] {
        let mut world = World::with(manual(), [Pod { grace_ends: Some(at(-3000)), ..pod("a") }]);
        world.settle();
        world.edit_node(|node| (node.readiness, node.readiness_since) = (readiness, Some(at(0))));
        world.advance_to(59);
        world.settle();
        assert_eq!(reasons(&world, "manual"), [BlockerReason::StuckTerminating]);
        world.advance_to(60);
        world.settle();
        assert_eq!(world.phase("manual"), Phase::Drained);
    }
}

#[test]
fn a_critical_pod_stays_until_the_others_have_gone_whatever_keeps_them() {
    let marked =
        with(pod("app"), |it| it.marker = Some(Marker::DoNotDisrupt { key: "a-marker", until: None }));
    let stuck = Pod { grace_ends: Some(at(-3000)), ..pod("app") };
    let protected = Pod { has_local_data: true, ..pod("app") };
    let is_for_app =
        |action: &Action| action.key() == ActionKey { step: Step::Evict, object: "uid-app".into() };
    let answers =
        [refused(Refusal::Denied), refused(Refusal::Pdb), lost()].map(|answer| (pod("app"), answer));
    for (app, answer) in
        answers.into_iter().chain([marked, stuck, protected].map(|app| (app, Outcome::Applied)))
    {
        let mut world = World::with(manual(), [app, critical("mount")]);
        world.settings.disruption.drain.deletes_local_data = false;
        for second in [0, 3600] {
            world.advance_to(second);
            assert_eq!(
                pod_steps(&world.settle_with(|action| is_for_app(action).then(|| answer.clone()))),
                NOTHING
            );
        }
        world.view.observe(Observation::Pod(Update::Missing(meta("app", "app"))));
        assert_eq!(pod_steps(&world.settle()), ["evict mount"]);
    }
}

#[test]
fn at_a_shared_delete_time_pods_are_told_in_order_and_a_denial_holds_up_no_other() {
    let mut world = World::with(spot(), [pod("app"), critical("a-mount")]);
    world.put_pdb(pdb("app", 0));
    world.settle();
    world.advance_to(85);
    assert_eq!(pod_steps(&world.plan().actions), ["mark app"]);
    assert_eq!(pod_steps(&world.settle()), ["mark app", "delete app", "evict a-mount"]);

    let mut world = World::with(spot(), [pod("app"), critical("a-mount")]);
    world.settle_with(failing(Step::Evict, refused(Refusal::Denied)));
    world.advance_to(85);
    assert_eq!(pod_steps(&world.plan().actions), ["evict app", "evict a-mount"]);
}

#[test]
fn davits_own_pod_stays_for_the_delete_time_of_every_other() {
    let mut world = World::with(spot(), [with(pod("app"), |it| it.grace = seconds(5)), pod("own")]);
    world.settings.disruption.drain.own_pod = Some(Key::new("app", "own"));
    world.put_pdb(pdb("app", 0));
    for (second, steps) in [(109, vec![]), (110, vec!["mark app", "delete app", "evict own"])] {
        world.advance_to(second);
        assert_eq!(pod_steps(&world.settle()), steps);
    }
}

#[test]
fn a_failed_delete_is_a_blocker_only_while_it_is_still_tried() {
    let mut world = World::with(record("late", Cause::Rollout, Some(120)), [pod("a")]);
    world.put_pdb(pdb("a", 0));
    world.advance_to(110);

    world.settle_with(failing(Step::DeletePod, lost()));
    assert_eq!(reasons(&world, "late"), [BlockerReason::EvictionRefused]);
    world.edit_record("late", |spec| spec.deadline = None);
    world.settle();
    assert_eq!(reasons(&world, "late"), [BlockerReason::DisruptionBudget]);
}
